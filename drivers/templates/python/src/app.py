"""The __NAME__ driver: runs a task as a process on the node."""

import json
from dataclasses import dataclass, field

from componentize_py_types import Err
from wit_world import exports
from wit_world.exports import lifecycle
from wit_world.imports import process
from wit_world.imports.host import Task
from wit_world.imports.types import (
    Error,
    Error_Denied,
    Error_Failed,
    Error_Invalid,
    Error_Unavailable,
    Handle,
)

NAME = "__NAME__"
VERSION = "0.1.0"
DEFAULT_STOP_SIGNAL = "SIGINT"

# Raise this when the handle's format changes, and keep reading the earlier ones.
HANDLE_VERSION = 1
# `start` always uses this name, so `recover` and `destroy` know where to look without a handle.
MAIN_PROCESS = "main"

TASK_SCHEMA = {
    "type": "object",
    "properties": {
        "command": {"type": "string", "minLength": 1, "description": "The program."},
        "args": {"type": "array", "items": {"type": "string"}, "description": "Its arguments."},
        "work_dir": {"type": "string", "description": "The absolute path to run it in."},
    },
    "required": ["command"],
    "additionalProperties": False,
}
SETTINGS_SCHEMA = {"type": "object", "additionalProperties": False}


@dataclass
class Config:
    """A task's `config` block. The host has checked it against TASK_SCHEMA."""

    command: str
    args: list[str] = field(default_factory=list)
    work_dir: str = ""

    @classmethod
    def of(cls, task: Task) -> "Config":
        return cls(**json.loads(task.config()))

    def prepare(self, program: str, args: list[str]) -> process.Command:
        command = process.Command(program, args)
        if self.work_dir:
            if not self.work_dir.startswith("/"):
                raise Err(Error_Invalid("work_dir must be an absolute path"))
            command.set_cwd(self.work_dir)
        return command


def write_handle(name: str) -> Handle:
    return Handle(HANDLE_VERSION, json.dumps({"process": name}).encode())


def read_handle(handle: Handle | None) -> str:
    """The name of the task's process."""
    if handle is None:
        return MAIN_PROCESS
    try:
        state = json.loads(handle.state)
    except ValueError:
        state = None
    match state:
        case {"process": str(name)} if handle.version == HANDLE_VERSION:
            return name
    raise Err(Error_Failed(f"cannot read a handle of version {handle.version}"))


def cannot_tell(error: Error) -> Err[Error]:
    """A failure to look says nothing about the task, so have the host ask again."""
    return Err(error if isinstance(error, Error_Denied) else Error_Unavailable(error.value))


class Lifecycle(exports.Lifecycle):
    def describe(self) -> lifecycle.Description:
        return lifecycle.Description(
            name=NAME,
            version=VERSION,
            task_schema=json.dumps(TASK_SCHEMA),
            settings_schema=json.dumps(SETTINGS_SCHEMA),
            features=[],
        )

    def fingerprint(self) -> lifecycle.NodeReport:
        return lifecycle.NodeReport(lifecycle.Health_Healthy(), [(f"driver.{NAME}", "1")])

    def start(self, task: Task) -> Handle:
        config = Config.of(task)
        process.spawn(task, MAIN_PROCESS, config.prepare(config.command, config.args))
        return write_handle(MAIN_PROCESS)

    def recover(self, task: Task, handle: Handle | None) -> lifecycle.Recovery:
        name = read_handle(handle)
        try:
            state = process.status(task, name)
        except Err as error:
            raise cannot_tell(error.value) from None
        match state:
            case process.State_Running():
                return lifecycle.Recovery_Reattached(write_handle(name))
            case process.State_Exited(ended):
                return lifecycle.Recovery_Gone(ended)
            case None:
                return lifecycle.Recovery_Gone(None)

    def wait(self, task: Task, handle: Handle) -> lifecycle.Progress:
        match process.status(task, read_handle(handle)):
            case process.State_Running():
                # The host calls again when the process has ended.
                return lifecycle.Progress_Running(None)
            case process.State_Exited(ended):
                return lifecycle.Progress_Exited(ended)
            case None:
                raise Err(Error_Failed("the host has no record of the task's process"))

    def stop(self, task: Task, handle: Handle, request: lifecycle.StopRequest) -> None:
        match request:
            case lifecycle.StopRequest_Graceful(grace):
                process.signal(task, read_handle(handle), grace.signal or DEFAULT_STOP_SIGNAL)
            case lifecycle.StopRequest_Force():
                process.kill(task, read_handle(handle))

    def destroy(self, task: Task, handle: Handle | None) -> lifecycle.Destruction:
        name = read_handle(handle)
        try:
            state = process.status(task, name)
            process.kill(task, name)
        except Err as error:
            raise cannot_tell(error.value) from None
        if isinstance(state, process.State_Running):
            return lifecycle.Destruction_Destroyed()
        return lifecycle.Destruction_Gone()


class Signals(exports.Signals):
    def signal(self, task: Task, handle: Handle, signal: str) -> None:
        process.signal(task, read_handle(handle), signal)


class ExecCommand(exports.ExecCommand):
    def enter(self, task: Task, handle: Handle, argv: list[str], tty: bool) -> process.Command:
        if not argv:
            raise Err(Error_Invalid("there is no command to run"))
        return Config.of(task).prepare(argv[0], argv[1:])
