//! The real runner for one case. Whenever a fault kills it, it is opened again.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use outrigger_keeper::ProcessState;
use outrigger_model::attempt::{Status, Stop};
use outrigger_model::driver::Health;
use outrigger_model::{Attempt, State as TaskState, TaskSpec, Termination, Timestamp};
use outrigger_runner::{Call, CallKind, Config, Runner, Timeouts};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::patience::{FOR_FIRST_START, FOR_REQUEST, FOR_WORKLOAD, Patience};
use crate::examiner::{Examiners, token};
use crate::journal::{Cue, DriverCall, Entry, is_unavailable};
use crate::lifecycle::Workload;
use crate::plan::Trial;
use crate::site::When;
use crate::stage::{Halt, Host, Sight, Stage, State};
use crate::witness::Look;

/// The runner's own deadlines never come. The test has shorter ones, and knows what to blame.
const NEVER: Duration = Duration::from_hours(1);

pub(super) struct TestHost {
    pub stage: Arc<Stage>,
    pub data_dir: PathBuf,
    pub runner: Option<Runner>,
    statuses: Option<watch::Receiver<Status>>,
    restarts: usize,
    drill: Option<AbortOnDropHandle<()>>,
    patience: Patience,
    interrupt: CancellationToken,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Waited {
    Enough,
    InVain,
}

impl TestHost {
    pub fn new(
        stage: Arc<Stage>,
        data_dir: PathBuf,
        patience: Patience,
        interrupt: CancellationToken,
    ) -> Self {
        let (runner, statuses, drill) = (None, None, None);
        Self { stage, data_dir, runner, statuses, restarts: 0, drill, patience, interrupt }
    }

    pub fn patience(&self) -> Patience {
        self.patience
    }

    pub fn runner(&self) -> Result<&Runner, Halt> {
        self.runner.as_ref().ok_or_else(|| Halt::trouble("the test's host is not open"))
    }

    pub fn status(&self) -> Option<Status> {
        self.statuses.as_ref().map(|statuses| statuses.borrow().clone())
    }

    /// What a call about the task is made with, under the present runner.
    pub fn context(&self) -> Option<Call> {
        let context = self.stage.read(|state| state.context.clone())?;
        let task = self.runner.as_ref().and_then(|runner| runner.task(&self.stage.task_id));
        Some(Call { task: task.or(context.task.clone()), ..context })
    }

    async fn open(&mut self) -> Result<Runner, Halt> {
        let timeouts = Timeouts { call: NEVER, start: NEVER, orphan: NEVER };
        let config = Config { timeouts, ..Config::transient(self.data_dir.clone()) };
        let runner = Runner::open(config, Arc::new(Examiners(self.stage.clone()))).await;
        Ok(self.runner.insert(runner.map_err(Halt::trouble)?).clone())
    }

    async fn watch(&mut self) -> Result<(), Halt> {
        let statuses = self.runner()?.watch(&self.stage.task_id).await;
        self.statuses = Some(statuses.map_err(Halt::trouble)?);
        Ok(())
    }

    /// Opens the host, loads the driver and stores the attempt.
    pub async fn start(&mut self, spec: TaskSpec) -> Result<(), Halt> {
        let (runner, subject) = (self.open().await?, &self.stage.subject);
        let (build, name) = (self.stage.lifecycle().first_build, subject.name().to_owned());
        let options = subject.driver_options().clone();
        let load = async move { runner.load(token(build), Some(name), options).await };
        let loaded = self.carry_out(load).await?.transpose().map_err(Halt::trouble)?;
        if let Some(health) = loaded.as_ref().and_then(|driver| driver.health())
            && *health != Health::Healthy
        {
            return Err(Halt::Trouble(format!(
                "the driver's fingerprint says that it is {health}"
            )));
        }
        let attempt = Attempt::new(self.stage.task_id.clone(), spec, Timestamp::now());
        let stored = self.runner()?.store().write(|tx| tx.insert_attempt(attempt)).await;
        stored.map_err(Halt::trouble)?;
        self.watch().await
    }

    pub async fn restart(&mut self, absence: impl Future<Output = ()>) -> Result<(), Halt> {
        if let Some(runner) = self.runner.take() {
            runner.shutdown().await;
        }
        self.interrupt.run_until_cancelled(absence).await;
        self.restarts += 1;
        self.stage.change(|state| {
            state.host = Host::Up;
            state.add(Entry::Cue(Cue::HostReturns));
        });
        self.open().await?;
        self.watch().await
    }

    pub async fn stop(&mut self, cue: Cue, stop: Stop) -> Result<(), Halt> {
        self.wait(Duration::ZERO, |_, _| true).await?;
        self.stage.cue(cue);
        self.runner()?.stop(&self.stage.task_id, stop).await.map_err(Halt::trouble)
    }

    /// Has the runner recover the task.
    pub fn drill(&mut self) -> Result<(), Halt> {
        let (runner, name) = (self.runner()?.clone(), self.stage.subject.name().to_owned());
        let drill = async move { _ = runner.crash_driver(&name).await };
        self.drill = Some(AbortOnDropHandle::new(tokio::spawn(drill)));
        Ok(())
    }

    /// Runs an operation on the runner. `None` if the host died under it.
    pub async fn carry_out<T: Send + 'static>(
        &mut self,
        operation: impl Future<Output = T> + Send + 'static,
    ) -> Result<Option<T>, Halt> {
        let (stage, restarts) = (self.stage.clone(), self.restarts);
        let result = Arc::new(parking_lot::Mutex::new(None));
        let _operation = AbortOnDropHandle::new(tokio::spawn({
            let result = result.clone();
            async move {
                let done = operation.await;
                *result.lock() = Some(done);
                stage.change(|_| {});
            }
        }));
        self.demand_of(|_, _| result.lock().is_some()).await?;
        Ok(result.lock().take().filter(|_| self.restarts == restarts))
    }

    /// Waits for something that has to happen. If it does not, that is the driver's fault.
    pub async fn demand(&mut self, holds: impl Fn(&State, &Status) -> bool) -> Result<(), Halt> {
        self.demand_of(|state, status| status.is_some_and(|status| holds(state, status))).await
    }

    async fn demand_of(
        &mut self,
        holds: impl Fn(&State, Option<&Status>) -> bool,
    ) -> Result<(), Halt> {
        let (began, mut has_had_cause) = (Instant::now(), false);
        loop {
            let limit = self.patience.usual(&self.stage.profile);
            if self.wait_for(limit, &holds).await? == Waited::Enough {
                return Ok(());
            }
            let look = match self.context() {
                Some(context) => self.stage.look(&context, Sight::Processes).await?,
                None => Look::default(),
            };
            let waited = began.elapsed();
            // When the cause for patience has only just passed, the driver still gets its time.
            let has_cause = waited < self.stage.read(|state| self.allowance(state, &look));
            if !has_cause && !has_had_cause {
                let delay = |it: &State| it.judge.explain_delay(&it.journal, &look, waited);
                return Err(Halt::Broken(self.stage.read(delay)));
            }
            has_had_cause = has_cause;
        }
    }

    /// How long a step may take, if there is a cause for more than the usual.
    fn allowance(&self, state: &State, look: &Look) -> Duration {
        let (stage, journal) = (&self.stage, &state.journal);
        let is_recording = stage.case.trial == Trial::Recording;
        let is_remote = journal.passages().any(|passage| passage.site.import.is_remote());
        let is_starting = journal.calls_of(CallKind::Start).any(DriverCall::is_open);
        let may_be_fetching = journal.passages().any(|passage| passage.site.import.is_request())
            || journal
                .passages()
                .last()
                .is_some_and(|last| last.site.import.is_remote() && last.site.when == When::Before);
        let is_unseen = stage.subject.probe.is_some() && look.processes.is_empty();
        let is_put_off =
            journal.calls.iter().rev().find_map(DriverCall::answer).is_some_and(is_unavailable);
        let spec_exit = Termination::Code(stage.subject.spec.exit_code);
        let is_done = |(_, it): &(String, ProcessState)| matches!(it, ProcessState::Exited(exit) if exit.termination == spec_exit);
        let still_runs = stage.lifecycle().workload() == Workload::Exits
            && !is_starting
            && !look.running().is_empty()
            && !look.processes.iter().any(is_done);
        if is_put_off && state.judge.may_await_request() {
            FOR_REQUEST
        } else if let Some(limit) = stage.subject.spec.start_timeout.filter(|_| is_starting) {
            limit
        } else if is_recording && is_starting && may_be_fetching {
            FOR_FIRST_START
        } else if stage.profile.pace.is_none() && still_runs {
            FOR_WORKLOAD
        } else if stage.profile.pace.is_none() && (is_remote || is_unseen) {
            self.patience.unrecorded_remote()
        } else {
            Duration::ZERO
        }
    }

    /// Waits for something that need not happen.
    pub async fn wait(
        &mut self,
        limit: Duration,
        holds: impl Fn(&State, &Status) -> bool,
    ) -> Result<Waited, Halt> {
        self.wait_for(limit, &|state, status| status.is_some_and(|it| holds(state, it))).await
    }

    async fn wait_for(
        &mut self,
        limit: Duration,
        holds: &impl Fn(&State, Option<&Status>) -> bool,
    ) -> Result<Waited, Halt> {
        let mut states = self.stage.state.subscribe();
        let mut deadline = Instant::now() + limit;
        loop {
            let status = self.statuses.as_mut().map(|it| it.borrow_and_update().clone());
            let is_over = |it: &Status| it.is_finished() || it.state == TaskState::Leaked;
            let host = {
                let state = states.borrow_and_update();
                match (&state.halt, state.host) {
                    (Some(halt), _) => return Err(halt.clone()),
                    _ if self.interrupt.is_cancelled() => return Err(Halt::Interrupted),
                    (_, Host::Up) if status.as_ref().is_some_and(is_over) => {
                        return Err(Halt::Over);
                    }
                    (_, Host::Up) if holds(&state, status.as_ref()) => return Ok(Waited::Enough),
                    // The trap that goes with the host's death is still on its way.
                    (_, Host::Dead) if state.is_unwinding() && Instant::now() < deadline => {
                        Host::Up
                    }
                    (_, host) => host,
                }
            };
            if host == Host::Dead {
                self.restart(async {}).await?;
                deadline = Instant::now() + limit;
                continue;
            }
            if Instant::now() >= deadline {
                return Ok(Waited::InVain);
            }
            let status_changed = async {
                match &mut self.statuses {
                    Some(statuses) => statuses.changed().await.ok(),
                    None => None,
                }
            };
            tokio::select! {
                _ = states.changed() => {}
                Some(()) = status_changed => {}
                () = self.interrupt.cancelled() => {}
                () = sleep_until(deadline) => {}
            }
        }
    }
}
