//! A compiled component as a [`Driver`]: each call instantiates it, calls one export and drops it.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use outrigger_keeper::Command;
use outrigger_model::driver::{
    Description, Destruction, Health, NodeReport, Progress, Recovery, StopRequest,
};
use outrigger_model::task::Usage;
use outrigger_model::{DriverError, Handle, Signal, text};
use outrigger_runner::{Call, CallKind, CallResult, Crash, CrashKind, Driver, Error, Export};
use wasmtime::Store;
use wasmtime::component::{Component, InstancePre};

use crate::bindings::{cleanup, exec_command, lifecycle, logs, signals, stats, types};
use crate::convert::{self, bounded, bounded_list};
use crate::imports::TheTask;
use crate::instance::Instance;
use crate::limits::{CpuMeter, LIST_LENGTH};
use crate::program::Role;
use crate::{Shared, refusal};

const DESCRIBE_TIMEOUT: Duration = Duration::from_secs(30);

pub struct WasmDriver {
    code: Code,
    description: Description,
    imports: Vec<String>,
}

/// A linked component, and where its exports are.
struct Code {
    shared: Arc<Shared>,
    linked: InstancePre<Instance>,
    lifecycle: lifecycle::GuestIndices,
    logs: Option<logs::GuestIndices>,
    cleanup: Option<cleanup::GuestIndices>,
    signals: Option<signals::GuestIndices>,
    stats: Option<stats::GuestIndices>,
    exec: Option<exec_command::GuestIndices>,
}

/// One call in progress.
struct Guest<'a> {
    store: &'a mut Store<Instance>,
    instance: wasmtime::component::Instance,
}

type Answer<T> = wasmtime::Result<Result<T, types::Error>>;

impl WasmDriver {
    pub async fn new(shared: Arc<Shared>, component: &Component) -> Result<Self, Error> {
        let shape = component.component_type();
        let imports = shape.imports(&shared.engine).map(|(name, _)| name.to_owned()).collect();
        let exports: Vec<_> =
            shape.exports(&shared.engine).map(|(name, _)| name.to_owned()).collect();
        if !exports.iter().any(|name| name.starts_with("outrigger:driver/lifecycle")) {
            return Err(Error::Invalid(format!(
                "this component was built for another world: it exports [{}], and a driver \
                 exports outrigger:driver/lifecycle",
                text::escape(&bounded(exports.join(", "))),
            )));
        }
        let code = Code::link(shared, component, &exports).map_err(|error| {
            refusal("this component was built for another world, or another version of it", &error)
        })?;
        let described = tokio::time::timeout(DESCRIBE_TIMEOUT, code.describe()).await;
        let description = described
            .unwrap_or_else(|_| Err(Crash::new(CrashKind::Deadline, "it gave no answer").into()))
            .map_err(|error| format!("`describe` failed: {error}"))
            .and_then(Description::try_from)
            .map_err(|why| {
                Error::Invalid(format!("the driver is broken: {}", text::escape(&why)))
            })?;
        Ok(Self { code, description, imports })
    }
}

impl Code {
    fn link(
        shared: Arc<Shared>,
        component: &Component,
        exports: &[String],
    ) -> wasmtime::Result<Self> {
        let linked = shared.linker.instantiate_pre(component)?;
        let has = |export: Export| {
            let interface = format!("outrigger:driver/{}@", export.name());
            exports.iter().any(|name| name.starts_with(&interface))
        };
        Ok(Self {
            lifecycle: lifecycle::GuestIndices::new(&linked)?,
            logs: has(Export::Logs).then(|| logs::GuestIndices::new(&linked)).transpose()?,
            cleanup: has(Export::Cleanup)
                .then(|| cleanup::GuestIndices::new(&linked))
                .transpose()?,
            signals: has(Export::Signals)
                .then(|| signals::GuestIndices::new(&linked))
                .transpose()?,
            stats: has(Export::Stats).then(|| stats::GuestIndices::new(&linked)).transpose()?,
            exec: has(Export::ExecCommand)
                .then(|| exec_command::GuestIndices::new(&linked))
                .transpose()?,
            shared,
            linked,
        })
    }

    /// Called with nothing granted. It also checks the types of all exports, once.
    async fn describe(&self) -> CallResult<lifecycle::Description> {
        self.run(Call::bare(CallKind::Describe), async |Guest { store, instance }| {
            self.logs.as_ref().map(|it| it.load(&mut *store, &instance)).transpose()?;
            self.cleanup.as_ref().map(|it| it.load(&mut *store, &instance)).transpose()?;
            self.signals.as_ref().map(|it| it.load(&mut *store, &instance)).transpose()?;
            self.stats.as_ref().map(|it| it.load(&mut *store, &instance)).transpose()?;
            self.exec.as_ref().map(|it| it.load(&mut *store, &instance)).transpose()?;
            self.lifecycle.load(&mut *store, &instance)?.call_describe(store).await.map(Ok)
        })
        .await
    }

    async fn run<T>(
        &self,
        call: Call,
        export: impl AsyncFnOnce(Guest<'_>) -> Answer<T>,
    ) -> CallResult<T> {
        let meter = CpuMeter::new(call.cpu_limit);
        let mut store = Instance::store(&self.shared, call, meter.clone());
        let gate = store.data().gate.clone();
        let answer = async {
            let instance = self.linked.instantiate_async(&mut store).await?;
            export(Guest { store: &mut store, instance }).await
        };
        let answer = tokio::select! {
            biased;
            crash = gate.trapped() => return Err(crash.into()),
            answer = meter.measure(&self.shared.ticker, answer) => answer,
        };
        let answer = answer.map_err(|error| store.data().crash(&error))?;
        Ok(answer.map_err(|error| convert::error(error, |why| gate.explain(why)))?)
    }
}

fn exported<T>(indices: Option<&T>, export: Export) -> Result<&T, DriverError> {
    indices.ok_or_else(|| DriverError::Invalid(format!("it does not export `{}`", export.name())))
}

#[async_trait]
impl Driver for WasmDriver {
    fn description(&self) -> &Description {
        &self.description
    }

    fn imports(&self) -> &[String] {
        &self.imports
    }

    fn exports(&self, export: Export) -> bool {
        match export {
            Export::Logs => self.code.logs.is_some(),
            Export::Cleanup => self.code.cleanup.is_some(),
            Export::Signals => self.code.signals.is_some(),
            Export::Stats => self.code.stats.is_some(),
            Export::ExecCommand => self.code.exec.is_some(),
        }
    }

    async fn fingerprint(&self, call: Call) -> CallResult<NodeReport> {
        let report = self.code.run(call, async |Guest { store, instance }| {
            let report = self
                .code
                .lifecycle
                .load(&mut *store, &instance)?
                .call_fingerprint(&mut *store)
                .await?;
            let explain = |why| store.data().gate.explain(bounded(why));
            let health = match report.health {
                lifecycle::Health::Healthy => Health::Healthy,
                lifecycle::Health::Unhealthy(why) => Health::Unhealthy(explain(why)),
                lifecycle::Health::Undetected(why) => Health::Undetected(explain(why)),
            };
            let attributes = report.attributes.into_iter().take(LIST_LENGTH);
            let attributes =
                attributes.map(|(key, value)| (bounded(key), bounded(value))).collect();
            Ok(Ok(NodeReport { health, attributes }))
        });
        report.await
    }

    async fn start(&self, call: Call) -> CallResult<Handle> {
        let handle = self.code.run(call, async |Guest { store, instance }| {
            self.code
                .lifecycle
                .load(&mut *store, &instance)?
                .call_start(store, TheTask::own())
                .await
        });
        Ok(handle.await?.try_into()?)
    }

    async fn recover(&self, call: Call, handle: Option<Handle>) -> CallResult<Recovery> {
        let recovery = self.code.run(call, async |Guest { store, instance }| {
            let guest = self.code.lifecycle.load(&mut *store, &instance)?;
            guest.call_recover(store, TheTask::own(), handle.map(Into::into).as_ref()).await
        });
        Ok(recovery.await?.try_into()?)
    }

    async fn wait(&self, call: Call, handle: Handle) -> CallResult<Progress> {
        let progress = self.code.run(call, async |Guest { store, instance }| {
            let guest = self.code.lifecycle.load(&mut *store, &instance)?;
            guest.call_wait(store, TheTask::own(), &handle.into()).await
        });
        Ok(progress.await?.into())
    }

    async fn stop(&self, call: Call, handle: Handle, request: StopRequest) -> CallResult<()> {
        let stopped = self.code.run(call, async |Guest { store, instance }| {
            let guest = self.code.lifecycle.load(&mut *store, &instance)?;
            guest.call_stop(store, TheTask::own(), &handle.into(), &request.into()).await
        });
        stopped.await
    }

    async fn destroy(&self, call: Call, handle: Option<Handle>) -> CallResult<Destruction> {
        let destruction = self.code.run(call, async |Guest { store, instance }| {
            let guest = self.code.lifecycle.load(&mut *store, &instance)?;
            guest.call_destroy(store, TheTask::own(), handle.map(Into::into).as_ref()).await
        });
        Ok(destruction.await?.into())
    }

    async fn follow(
        &self,
        call: Call,
        handle: Handle,
        cursor: Option<String>,
    ) -> CallResult<Option<Duration>> {
        let logs = exported(self.code.logs.as_ref(), Export::Logs)?;
        let again_in = self.code.run(call, async |Guest { store, instance }| {
            let guest = logs.load(&mut *store, &instance)?;
            guest.call_follow(store, TheTask::own(), &handle.into(), cursor.as_deref()).await
        });
        Ok(again_in.await?.map(convert::milliseconds))
    }

    async fn sweep(&self, call: Call) -> CallResult<Vec<String>> {
        let cleanup = exported(self.code.cleanup.as_ref(), Export::Cleanup)?;
        let removed = self.code.run(call, async |Guest { store, instance }| {
            cleanup.load(&mut *store, &instance)?.call_sweep(store).await
        });
        Ok(bounded_list(removed.await?))
    }

    async fn signal(&self, call: Call, handle: Handle, signal: Signal) -> CallResult<()> {
        let signals = exported(self.code.signals.as_ref(), Export::Signals)?;
        let sent = self.code.run(call, async |Guest { store, instance }| {
            let guest = signals.load(&mut *store, &instance)?;
            guest.call_signal(store, TheTask::own(), &handle.into(), &signal.to_string()).await
        });
        sent.await
    }

    async fn sample(&self, call: Call, handle: Handle) -> CallResult<Usage> {
        let stats = exported(self.code.stats.as_ref(), Export::Stats)?;
        let figures = self.code.run(call, async |Guest { store, instance }| {
            stats
                .load(&mut *store, &instance)?
                .call_sample(store, TheTask::own(), &handle.into())
                .await
        });
        let figures = figures.await?;
        let figure = |wanted: &str| figures.iter().find(|(name, _)| name == wanted).map(|it| it.1);
        Ok(Usage { cpu_ns: figure("cpu-ns"), memory_bytes: figure("memory-bytes") })
    }

    async fn enter(
        &self,
        call: Call,
        handle: Handle,
        argv: Vec<String>,
        tty: bool,
    ) -> CallResult<Command> {
        let exec = exported(self.code.exec.as_ref(), Export::ExecCommand)?;
        let draft = self.code.run(call.clone(), async |Guest { store, instance }| {
            let guest = exec.load(&mut *store, &instance)?;
            match guest.call_enter(&mut *store, TheTask::own(), &handle.into(), &argv, tty).await? {
                Ok(command) => store.data_mut().take_command(command).map(Ok),
                Err(error) => Ok(Err(error)),
            }
        });
        Ok(draft.await?.authorize(Role::OfTask, &call)?)
    }
}
