//! `outrigger:driver/process`.

use outrigger_keeper::ProcessState;
use outrigger_model::{DriverError, Signal};
use outrigger_runner::CallKind;
use wasmtime::Result;
use wasmtime::component::Resource;

use super::TheTask;
use crate::bindings::{process, types};
use crate::convert::{keeper_error, milliseconds};
use crate::instance::Instance;
use crate::limits::{self, COMMAND_BYTES};
use crate::program::{Draft, Role};

type Answer<T> = Result<Result<T, types::Error>>;

impl Instance {
    pub fn take_command(&mut self, command: Resource<Draft>) -> Result<Draft> {
        let draft = self.table.delete(command)?;
        self.command_bytes -= draft.bytes();
        Ok(draft)
    }

    async fn edit_command(
        &mut self,
        name: &'static str,
        command: &Resource<Draft>,
        edit: impl FnOnce(&mut Draft),
    ) -> Result<()> {
        let draft = self.table.get_mut(command)?;
        self.command_bytes -= draft.bytes();
        edit(draft);
        self.command_bytes += draft.bytes();
        if self.command_bytes > COMMAND_BYTES {
            let limit = COMMAND_BYTES >> 20;
            return Err(limits::reached(format!(
                "its commands reached their limit of {limit} MiB"
            ))
            .into());
        }
        self.gate.tell(name, ()).await
    }

    /// `recover` changes nothing, so that a swap can try it on a build that it may yet refuse.
    pub(super) fn may_change(&self, action: &str) -> Result<(), DriverError> {
        match self.gate.call.kind {
            CallKind::Recover => Err(DriverError::Denied(format!("`recover` may not {action}"))),
            _ => Ok(()),
        }
    }
}

impl process::HostCommand for Instance {
    async fn new(&mut self, program: String, args: Vec<String>) -> Result<Resource<Draft>> {
        let empty = Draft::default();
        self.command_bytes += empty.bytes();
        let command = self.table.push(empty)?;
        self.edit_command("command.new", &command, |it| (it.program, it.args) = (program, args))
            .await?;
        Ok(command)
    }

    async fn set_env(
        &mut self,
        command: Resource<Draft>,
        env: Vec<(String, String)>,
    ) -> Result<()> {
        self.edit_command("command.set-env", &command, |draft| draft.env = Some(env)).await
    }

    async fn set_cwd(&mut self, command: Resource<Draft>, path: String) -> Result<()> {
        self.edit_command("command.set-cwd", &command, |draft| draft.cwd = Some(path)).await
    }

    async fn set_user(&mut self, command: Resource<Draft>, user: String) -> Result<()> {
        self.edit_command("command.set-user", &command, |draft| draft.user = Some(user)).await
    }

    async fn drop(&mut self, command: Resource<Draft>) -> Result<()> {
        self.take_command(command).map(drop)
    }
}

impl process::Host for Instance {
    async fn spawn(
        &mut self,
        _: Resource<TheTask>,
        name: String,
        command: Resource<Draft>,
    ) -> Answer<()> {
        let (task, draft, allowed) =
            (self.task()?, self.take_command(command)?, self.may_change("spawn"));
        let (detail, call) = (format!("{name}: {}", draft.line()), &self.gate.call);
        let spawn = async {
            let command = allowed.and_then(|()| draft.authorize(Role::OfTask, call))?;
            task.spawn(&name, command).await.map_err(keeper_error)
        };
        Ok(self.gate.pass("process.spawn", detail, spawn).await?.map_err(Into::into))
    }

    async fn status(
        &mut self,
        _: Resource<TheTask>,
        name: String,
    ) -> Answer<Option<process::State>> {
        let task = self.task()?;
        let status = async {
            Ok(task.processes().status(&name).await.map_err(keeper_error)?.map(
                |state| match state {
                    ProcessState::Running(pid) => process::State::Running(pid),
                    ProcessState::Exited(exit) => process::State::Exited(exit.into()),
                },
            ))
        };
        Ok(self.gate.pass("process.status", &name, status).await?.map_err(DriverError::into))
    }

    async fn signal(&mut self, _: Resource<TheTask>, name: String, signal: String) -> Answer<()> {
        let (task, allowed) = (self.task()?, self.may_change("signal"));
        let detail = format!("{name} {signal}");
        let send = async {
            allowed?;
            let signal = signal
                .parse::<Signal>()
                .map_err(|error| DriverError::Invalid(error.to_string()))?;
            task.processes().signal(&name, signal).await.map_err(keeper_error)
        };
        Ok(self.gate.pass("process.signal", detail, send).await?.map_err(Into::into))
    }

    async fn kill(&mut self, _: Resource<TheTask>, name: String) -> Answer<()> {
        let (task, allowed) = (self.task()?, self.may_change("kill"));
        let kill = async {
            allowed?;
            task.processes().kill(&name).await.map_err(keeper_error)
        };
        Ok(self.gate.pass("process.kill", &name, kill).await?.map_err(Into::into))
    }

    async fn run(
        &mut self,
        command: Resource<Draft>,
        stdin: Vec<u8>,
        timeout_ms: u32,
    ) -> Answer<process::Output> {
        let draft = self.take_command(command)?;
        let (line, call) = (draft.line(), &self.gate.call);
        let run = async {
            let helper = outrigger_keeper::run_helper(
                draft.authorize(Role::Helper, call)?,
                stdin,
                milliseconds(timeout_ms),
            );
            let output = helper.await.map_err(keeper_error)?;
            Ok(process::Output {
                exit: output.exit.into(),
                stdout: output.stdout,
                stderr: output.stderr,
            })
        };
        Ok(self.gate.pass("process.run", line, run).await?.map_err(DriverError::into))
    }
}
