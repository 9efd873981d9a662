// Package export_outrigger_driver_exec_command is where the bindings look for `exec-command`.
package export_outrigger_driver_exec_command

import (
	exec "example.com/driver/imports/outrigger_driver_exec_command"
	"example.com/driver/internal/abi"
	"example.com/driver/internal/driver"
)

func Enter(task *exec.Task, _ exec.Handle, argv []string, _ bool) abi.Result[*exec.Command] {
	return abi.Return(driver.Enter(task, argv))
}
