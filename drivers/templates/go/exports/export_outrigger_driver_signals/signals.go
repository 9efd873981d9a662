// Package export_outrigger_driver_signals is where the bindings look for `signals`.
package export_outrigger_driver_signals

import (
	wit "go.bytecodealliance.org/pkg/wit/types"

	signals "example.com/driver/imports/outrigger_driver_signals"
	"example.com/driver/internal/abi"
	"example.com/driver/internal/driver"
)

func Signal(task *signals.Task, handle signals.Handle, signal string) abi.Result[wit.Unit] {
	return abi.Done(driver.Signal(task, handle, signal))
}
