package driver

import (
	"encoding/json"
	"fmt"

	wit "go.bytecodealliance.org/pkg/wit/types"

	types "example.com/driver/imports/outrigger_driver_types"
)

const (
	// Raise this when the handle's format changes, and keep reading the earlier ones.
	handleVersion = 1
	// Start always uses this name, so Recover and Destroy know where to look without a handle.
	mainProcess = "main"
)

// spawned is all that the driver remembers about a task.
type spawned struct {
	Process string `json:"process"`
}

func writeHandle(name string) (types.Handle, error) {
	state, err := json.Marshal(spawned{Process: name})
	return types.Handle{Version: handleVersion, State: state}, err
}

// readHandle returns the name of the task's process.
func readHandle(handle types.Handle) (string, error) {
	var s spawned
	if handle.Version != handleVersion || json.Unmarshal(handle.State, &s) != nil || s.Process == "" {
		return "", fmt.Errorf("cannot read a handle of version %d", handle.Version)
	}
	return s.Process, nil
}

func readOptionalHandle(handle wit.Option[types.Handle]) (string, error) {
	if handle.IsNone() {
		return mainProcess, nil
	}
	return readHandle(handle.Some())
}
