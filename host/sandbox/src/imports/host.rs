//! `outrigger:driver/host`.

use std::convert::Infallible;
use std::sync::Arc;

use outrigger_model::task::Channel;
use outrigger_model::{DriverError, Handle};
use outrigger_runner::{CallKind, Task};
use wasmtime::Result;
use wasmtime::component::Resource;

use crate::bindings::{host, types};
use crate::convert::bounded;
use crate::instance::Instance;
use crate::limits::CURSOR_BYTES;

/// The `task` resource. It holds nothing, as an instance can reach one task only.
pub struct TheTask;

type This = Resource<TheTask>;

impl TheTask {
    pub fn own() -> This {
        Resource::new_own(0)
    }
}

impl Instance {
    /// A guest cannot make a `task`, so one that has it is in a call about a task.
    pub(super) fn task(&self) -> Result<Arc<Task>> {
        self.gate.call.task.clone().ok_or_else(|| wasmtime::format_err!("this call has no task"))
    }
}

impl types::Host for Instance {}

impl host::Host for Instance {
    async fn settings(&mut self) -> Result<String> {
        self.gate.tell("host.settings", serde_json::to_string(&self.gate.call.settings)?).await
    }

    async fn owner(&mut self) -> Result<String> {
        self.gate.tell("host.owner", self.gate.call.owner.clone()).await
    }

    async fn is_live(&mut self, id: String) -> Result<bool> {
        self.gate.tell("host.is-live", (self.gate.call.is_live)(&id)).await
    }
}

impl host::HostTask for Instance {
    async fn id(&mut self, _: This) -> Result<String> {
        self.gate.tell("task.id", self.task()?.id().to_owned()).await
    }

    async fn name(&mut self, _: This) -> Result<String> {
        self.gate.tell("task.name", self.task()?.spec().name.clone()).await
    }

    async fn job(&mut self, _: This) -> Result<String> {
        self.gate.tell("task.job", self.task()?.spec().job.clone()).await
    }

    async fn config(&mut self, _: This) -> Result<String> {
        let task = self.task()?;
        let config =
            task.pinned().as_ref().map_or(&task.spec().config, |it| &it.config).to_string();
        self.gate.tell("task.config", config).await
    }

    async fn env(&mut self, _: This) -> Result<Vec<(String, String)>> {
        self.gate.tell("task.env", self.task()?.spec().env.clone().into_iter().collect()).await
    }

    async fn user(&mut self, _: This) -> Result<Option<String>> {
        self.gate.tell("task.user", self.task()?.spec().user.clone()).await
    }

    async fn dir(&mut self, _: This) -> Result<String> {
        self.gate.tell("task.dir", self.task()?.spec().dir().to_string_lossy().into_owned()).await
    }

    async fn cpu_mhz(&mut self, _: This) -> Result<u32> {
        self.gate.tell("task.cpu-mhz", self.task()?.spec().resources.cpu_mhz).await
    }

    async fn memory_bytes(&mut self, _: This) -> Result<u64> {
        self.gate.tell("task.memory-bytes", self.task()?.spec().resources.memory_bytes).await
    }

    async fn ports(&mut self, _: This) -> Result<Vec<host::Port>> {
        let ports = self.task()?.spec().ports.clone().into_iter();
        let ports = ports.map(|it| host::Port {
            label: it.label,
            host_ip: it.host_ip,
            host: it.host,
            to: it.to,
        });
        self.gate.tell("task.ports", ports.collect()).await
    }

    async fn mounts(&mut self, _: This) -> Result<Vec<host::Mount>> {
        let pinned = self.task()?.pinned();
        let mounts = pinned.iter().flat_map(|pinned| &pinned.mounts).map(|mount| host::Mount {
            host_path: mount.host_path.to_string_lossy().into_owned(),
            task_path: mount.task_path.to_string_lossy().into_owned(),
            options: mount.options.clone(),
        });
        let mounts = mounts.collect();
        self.gate.tell("task.mounts", mounts).await
    }

    async fn checkpoint(
        &mut self,
        _: This,
        handle: types::Handle,
    ) -> Result<Result<(), types::Error>> {
        let (task, kind) = (self.task()?, self.gate.call.kind);
        let store = async {
            if kind != CallKind::Start {
                return Err(DriverError::Denied(format!(
                    "only `start` may checkpoint, not `{kind}`"
                )));
            }
            let handle =
                Handle::try_from(handle).map_err(|limit| DriverError::Invalid(limit.message))?;
            task.checkpoint(handle).await
        };
        Ok(self.gate.pass("task.checkpoint", "", store).await?.map_err(Into::into))
    }

    async fn report(&mut self, _: This, message: String) -> Result<()> {
        let (task, message) = (self.task()?, bounded(message));
        let report = async {
            task.report(&message).await;
            Ok::<_, Infallible>(())
        };
        let Ok(()) = self.gate.pass("task.report", &message, report).await?;
        Ok(())
    }

    async fn write_log(
        &mut self,
        _: This,
        channel: host::Channel,
        bytes: Vec<u8>,
        cursor: Option<String>,
    ) -> Result<Result<(), types::Error>> {
        let task = self.task()?;
        let (channel, name) = match channel {
            host::Channel::Stdout => (Channel::Stdout, "stdout"),
            host::Channel::Stderr => (Channel::Stderr, "stderr"),
        };
        let allowed = self.may_change("write logs");
        let write = async {
            allowed?;
            if cursor.as_ref().is_some_and(|cursor| cursor.len() > CURSOR_BYTES) {
                return Err(DriverError::Invalid(format!(
                    "a cursor has at most {CURSOR_BYTES} bytes"
                )));
            }
            task.write_log(channel, bytes, cursor).await
        };
        Ok(self.gate.pass("task.write-log", name, write).await?.map_err(Into::into))
    }

    async fn drop(&mut self, _: This) -> Result<()> {
        Ok(())
    }
}
