// Package export_outrigger_driver_lifecycle is where the bindings look for `lifecycle`.
package export_outrigger_driver_lifecycle

import (
	wit "go.bytecodealliance.org/pkg/wit/types"

	lifecycle "example.com/driver/imports/outrigger_driver_lifecycle"
	"example.com/driver/internal/abi"
	"example.com/driver/internal/driver"
)

type (
	task   = lifecycle.Task
	handle = lifecycle.Handle
)

func Describe() lifecycle.Description {
	return driver.Describe()
}

func Fingerprint() lifecycle.NodeReport {
	return driver.Fingerprint()
}

func Start(t *task) abi.Result[handle] {
	return abi.Return(driver.Start(t))
}

func Recover(t *task, h wit.Option[handle]) abi.Result[lifecycle.Recovery] {
	return abi.Return(driver.Recover(t, h))
}

func Wait(t *task, h handle) abi.Result[lifecycle.Progress] {
	return abi.Return(driver.Wait(t, h))
}

func Stop(t *task, h handle, request lifecycle.StopRequest) abi.Result[wit.Unit] {
	return abi.Done(driver.Stop(t, h, request))
}

func Destroy(t *task, h wit.Option[handle]) abi.Result[lifecycle.Destruction] {
	return abi.Return(driver.Destroy(t, h))
}
