// Package driver runs a task as a process on the node.
package driver

import (
	"errors"

	wit "go.bytecodealliance.org/pkg/wit/types"

	host "example.com/driver/imports/outrigger_driver_host"
	lifecycle "example.com/driver/imports/outrigger_driver_lifecycle"
	process "example.com/driver/imports/outrigger_driver_process"
	types "example.com/driver/imports/outrigger_driver_types"
	"example.com/driver/internal/abi"
)

const (
	driverName        = "__NAME__"
	driverVersion     = "0.1.0"
	defaultStopSignal = "SIGINT"
)

// Describe names the driver, and says what a job and an operator may set.
func Describe() lifecycle.Description {
	return lifecycle.Description{
		Name:           driverName,
		Version:        driverVersion,
		TaskSchema:     taskSchema,
		SettingsSchema: settingsSchema,
	}
}

// Fingerprint says whether the driver can run tasks on this node.
func Fingerprint() lifecycle.NodeReport {
	return lifecycle.NodeReport{
		Health:     lifecycle.MakeHealthHealthy(),
		Attributes: []wit.Tuple2[string, string]{{F0: "driver." + driverName, F1: "1"}},
	}
}

// Start starts the task's process.
func Start(task *host.Task) (types.Handle, error) {
	c, err := readConfig(task)
	if err != nil {
		return types.Handle{}, err
	}
	if err := abi.Check(process.Spawn(task, mainProcess, c.prepare(c.Command, c.Args))); err != nil {
		return types.Handle{}, err
	}
	return writeHandle(mainProcess)
}

// Recover finds the process after a crash, an agent restart or a swap, and changes nothing.
func Recover(task *host.Task, handle wit.Option[types.Handle]) (lifecycle.Recovery, error) {
	name, err := readOptionalHandle(handle)
	if err != nil {
		return lifecycle.Recovery{}, err
	}
	state, err := abi.Value(process.Status(task, name))
	switch {
	case err != nil:
		return lifecycle.Recovery{}, abi.CannotTell(err)
	case state.IsNone():
		return lifecycle.MakeRecoveryGone(wit.None[types.Exit]()), nil
	case isRunning(state):
		current, err := writeHandle(name)
		return lifecycle.MakeRecoveryReattached(current), err
	default:
		return lifecycle.MakeRecoveryGone(wit.Some(state.Some().Exited())), nil
	}
}

// Wait reports the exit, if there has been one.
func Wait(task *host.Task, handle types.Handle) (lifecycle.Progress, error) {
	name, err := readHandle(handle)
	if err != nil {
		return lifecycle.Progress{}, err
	}
	state, err := abi.Value(process.Status(task, name))
	switch {
	case err != nil:
		return lifecycle.Progress{}, err
	case state.IsNone():
		return lifecycle.Progress{}, errors.New("the host has no record of the task's process")
	case isRunning(state):
		// With no time given, the host calls again when the process has ended.
		return lifecycle.MakeProgressRunning(wit.None[uint32]()), nil
	default:
		return lifecycle.MakeProgressExited(state.Some().Exited()), nil
	}
}

// Stop asks or forces the process to end.
func Stop(task *host.Task, handle types.Handle, request lifecycle.StopRequest) error {
	if request.Tag() == lifecycle.StopRequest_Graceful {
		return Signal(task, handle, request.Graceful().Signal.SomeOr(defaultStopSignal))
	}
	name, err := readHandle(handle)
	if err != nil {
		return err
	}
	return abi.Check(process.Kill(task, name))
}

// Destroy removes all that the task left, by force.
func Destroy(task *host.Task, handle wit.Option[types.Handle]) (lifecycle.Destruction, error) {
	name, err := readOptionalHandle(handle)
	if err != nil {
		return lifecycle.Destruction{}, err
	}
	state, err := abi.Value(process.Status(task, name))
	if err != nil {
		return lifecycle.Destruction{}, abi.CannotTell(err)
	}
	// Even after an exit: a descendant may have been slow to die.
	if err := abi.Check(process.Kill(task, name)); err != nil {
		return lifecycle.Destruction{}, abi.CannotTell(err)
	}
	if isRunning(state) {
		return lifecycle.MakeDestructionDestroyed(), nil
	}
	return lifecycle.MakeDestructionGone(), nil
}

// Signal delivers a signal, such as "SIGHUP", to the process.
func Signal(task *host.Task, handle types.Handle, signal string) error {
	name, err := readHandle(handle)
	if err != nil {
		return err
	}
	return abi.Check(process.Signal(task, name, signal))
}

// Enter returns the command that runs argv in the task's context.
func Enter(task *host.Task, argv []string) (*process.Command, error) {
	if len(argv) == 0 {
		return nil, abi.Invalid("there is no command to run")
	}
	c, err := readConfig(task)
	if err != nil {
		return nil, err
	}
	return c.prepare(argv[0], argv[1:]), nil
}

func isRunning(state wit.Option[process.State]) bool {
	return state.IsSome() && state.Some().Tag() == process.State_Running
}
