//! A driver as it was written against version 0.1.0 of the contract, with its own copy of that WIT
//! and no SDK. Every later host must run it, so neither this file nor `wit/` may change.
//!
//! It runs the task's `SCRIPT` variable in a shell, and implements every export of that version.

wit_bindgen::generate!({ path: "wit", world: "full-driver" });

use exports::outrigger::driver::lifecycle::{
    Description, Destruction, Health, NodeReport, Progress, Recovery, StopRequest,
};
use exports::outrigger::driver::{cleanup, exec_command, lifecycle, logs, signals, stats};
use outrigger::driver::host::{self, Channel, Task};
use outrigger::driver::process::{self, Command, State};
use outrigger::driver::types::{Error, Handle};

const NO_KEYS: &str = r#"{"type": "object", "properties": {}, "additionalProperties": false}"#;
const PROCESS: &str = "shell";

struct Frozen;

fn own_handle() -> Handle {
    Handle { version: 7, state: PROCESS.into() }
}

fn check(handle: &Handle) -> Result<(), Error> {
    if handle.version == 7 && handle.state == PROCESS.as_bytes() {
        return Ok(());
    }
    Err(Error::Invalid("the handle has changed".to_owned()))
}

impl lifecycle::Guest for Frozen {
    fn describe() -> Description {
        Description {
            name: "frozen".to_owned(),
            version: "1".to_owned(),
            task_schema: NO_KEYS.to_owned(),
            settings_schema: NO_KEYS.to_owned(),
            features: Vec::new(),
        }
    }

    fn fingerprint() -> NodeReport {
        let ran = process::run(Command::new("/bin/sh", &[]), b"echo works", 60_000);
        let health = match ran {
            Ok(output) if output.stdout == b"works\n" => Health::Healthy,
            other => Health::Unhealthy(format!("{other:?}")),
        };
        NodeReport { health, attributes: Vec::new() }
    }

    fn start(task: Task) -> Result<Handle, Error> {
        let (id, name, job, config) = (task.id(), task.name(), task.job(), task.config());
        let (user, cpu, memory) = (task.user(), task.cpu_mhz(), task.memory_bytes());
        let (ports, mounts, settings) = (task.ports().len(), task.mounts().len(), host::settings());
        let (live, owned) = (host::is_live(&id), !host::owner().is_empty());
        task.report(&format!(
            "{job} {name} {config} {user:?} {cpu} {memory} {ports} {mounts} {settings} {live} {owned}"
        ));
        task.checkpoint(&own_handle())?;
        let command = Command::new("/bin/sh", &["-c".to_owned(), "eval \"$SCRIPT\"".to_owned()]);
        command.set_env(&task.env());
        command.set_cwd(&task.dir());
        user.iter().for_each(|user| command.set_user(user));
        process::spawn(&task, PROCESS, command).map(|()| own_handle())
    }

    fn recover(task: Task, handle: Option<Handle>) -> Result<Recovery, Error> {
        handle.iter().try_for_each(check)?;
        Ok(match process::status(&task, PROCESS)? {
            Some(State::Running(_)) => Recovery::Reattached(own_handle()),
            Some(State::Exited(exit)) => Recovery::Gone(Some(exit)),
            None => Recovery::Gone(None),
        })
    }

    fn wait(task: Task, handle: Handle) -> Result<Progress, Error> {
        check(&handle)?;
        Ok(match process::status(&task, PROCESS)? {
            Some(State::Exited(exit)) => Progress::Exited(exit),
            _ => Progress::Running(None),
        })
    }

    fn stop(task: Task, _: Handle, request: StopRequest) -> Result<(), Error> {
        match request {
            StopRequest::Force => process::kill(&task, PROCESS),
            StopRequest::Graceful(grace) => {
                process::signal(&task, PROCESS, grace.signal.as_deref().unwrap_or("SIGINT"))
            }
        }
    }

    fn destroy(task: Task, _: Option<Handle>) -> Result<Destruction, Error> {
        process::kill(&task, PROCESS).map(|()| Destruction::Destroyed)
    }
}

impl logs::Guest for Frozen {
    fn follow(task: Task, _: Handle, cursor: Option<String>) -> Result<Option<u32>, Error> {
        if cursor.is_none() {
            task.write_log(Channel::Stderr, b"from the driver\n", Some("written"))?;
        }
        Ok(None)
    }
}

impl cleanup::Guest for Frozen {
    fn sweep() -> Result<Vec<String>, Error> {
        Ok(Vec::new())
    }
}

impl signals::Guest for Frozen {
    fn signal(task: Task, _: Handle, signal: String) -> Result<(), Error> {
        process::signal(&task, PROCESS, &signal)
    }
}

impl stats::Guest for Frozen {
    fn sample(_: Task, _: Handle) -> Result<Vec<(String, u64)>, Error> {
        Ok(Vec::new())
    }
}

impl exec_command::Guest for Frozen {
    fn enter(_: Task, _: Handle, argv: Vec<String>, _: bool) -> Result<Command, Error> {
        let (program, args) = argv.split_first().ok_or(Error::Invalid("no command".to_owned()))?;
        Ok(Command::new(program, args))
    }
}

export!(Frozen);
