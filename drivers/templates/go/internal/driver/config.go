package driver

import (
	"encoding/json"
	"path"

	host "example.com/driver/imports/outrigger_driver_host"
	process "example.com/driver/imports/outrigger_driver_process"
	"example.com/driver/internal/abi"
)

const taskSchema = `{
	"type": "object",
	"properties": {
		"command": {"type": "string", "minLength": 1, "description": "The program."},
		"args": {"type": "array", "items": {"type": "string"}, "description": "Its arguments."},
		"work_dir": {"type": "string", "description": "The absolute path to run it in."}
	},
	"required": ["command"],
	"additionalProperties": false
}`

const settingsSchema = `{"type": "object", "additionalProperties": false}`

// config is a task's `config` block. The host has checked it against taskSchema.
type config struct {
	Command string   `json:"command"`
	Args    []string `json:"args"`
	WorkDir string   `json:"work_dir"`
}

func readConfig(task *host.Task) (config, error) {
	var c config
	if err := json.Unmarshal([]byte(task.Config()), &c); err != nil {
		return c, abi.Invalid("cannot read the task's config: %v", err)
	}
	if c.WorkDir != "" && !path.IsAbs(c.WorkDir) {
		return c, abi.Invalid("work_dir must be an absolute path")
	}
	return c, nil
}

func (c config) prepare(program string, args []string) *process.Command {
	command := process.MakeCommand(program, args)
	if c.WorkDir != "" {
		command.SetCwd(c.WorkDir)
	}
	return command
}
