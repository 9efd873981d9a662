//! What an operator can ask about a task, or do to it.

use std::path::PathBuf;
use std::sync::Arc;

use futures::future::join_all;
use outrigger_keeper::{ExecSession, TerminalSize};
use outrigger_model::attempt::{Status, Stop};
use outrigger_model::task::Usage;
use outrigger_model::{Attempt, EventKind, Handle, Signal, State, TaskSpec, Timestamp, text};
use tokio::sync::{oneshot, watch};

use crate::data_dir::remove_tree;
use crate::registry::blocking;
use crate::supervisor::Request;
use crate::{Call, CallKind, CallResult, Driver, Error, Export, Runner, Task, new_id};

/// What becomes of a task that `destroy` still cannot remove.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remains {
    StayLeaked,
    Forget,
}

impl Runner {
    pub async fn attempt(&self, id: &str) -> Result<Attempt, Error> {
        let wanted = id.to_owned();
        self.store().read(move |db| db.attempt(&wanted)).await?.ok_or_else(|| no_task(id))
    }

    /// Stores a new attempt, for a caller with nothing else to commit. It starts once its driver
    /// is healthy.
    pub async fn start(&self, spec: TaskSpec) -> Result<Attempt, Error> {
        let attempt = Attempt::new(new_id(), spec, Timestamp::now());
        Ok(self.store().write(|tx| tx.insert_attempt(attempt)).await?)
    }

    /// Stores a stop, for a caller with nothing else to commit.
    pub async fn stop(&self, id: &str, stop: Stop) -> Result<(), Error> {
        let wanted = id.to_owned();
        let change = |status: &mut Status| status.request_stop(stop);
        let stored = self.store().write(move |tx| tx.update_attempt(&wanted, change)).await?;
        stored.map(drop).ok_or_else(|| no_task(id))
    }

    /// The attempt's status and each change to it. The channel closes once it has finished.
    pub async fn watch(&self, id: &str) -> Result<watch::Receiver<Status>, Error> {
        match self.task(id) {
            Some(task) => Ok(task.status.subscribe()),
            None => Ok(watch::channel(self.attempt(id).await?.status).1),
        }
    }

    /// Waits until `reached` holds of the attempt, or it has finished.
    pub async fn wait_until(
        &self,
        id: &str,
        reached: impl Fn(&Status) -> bool,
    ) -> Result<Status, Error> {
        let mut statuses = self.watch(id).await?;
        let status = statuses.wait_for(|status| reached(status) || status.is_finished()).await;
        status.map(|status| status.clone()).map_err(|_| outrigger_store::StoreError::Closed.into())
    }

    pub async fn signal(&self, id: &str, signal: Signal) -> Result<(), Error> {
        let task = self.running(id).await?;
        let how = (Export::Signals, CallKind::Signal);
        self.ask(&task, how, move |it, call, handle| it.signal(call, handle, signal)).await?;
        task.note(EventKind::Signalled, format!("sent {signal}"));
        Ok(())
    }

    /// Runs `argv` in the task's context. It ends when the session is dropped.
    pub async fn exec(
        &self,
        id: &str,
        argv: Vec<String>,
        terminal: Option<TerminalSize>,
    ) -> Result<ExecSession, Error> {
        let (task, tty) = (self.running(id).await?, terminal.is_some());
        let how = (Export::ExecCommand, CallKind::Enter);
        let command =
            self.ask(&task, how, move |it, call, handle| it.enter(call, handle, argv, tty));
        Ok(task.processes().exec(command.await?, terminal).await?)
    }

    /// From the driver if it measures, and otherwise from the processes that the host spawned.
    pub async fn usage(&self, id: &str) -> Result<Usage, Error> {
        let task = self.running(id).await?;
        let build = self.inner.slot(&task.spec().driver)?.state.borrow().build();
        if build.is_some_and(|build| build.driver.exports(Export::Stats)) {
            let how = (Export::Stats, CallKind::Sample);
            return self.ask(&task, how, |it, call, handle| it.sample(call, handle)).await;
        }
        Ok(task.processes().usage().await)
    }

    /// Kills what the host spawned for a leaked task and destroys it again. Returns the attempt as
    /// it is afterwards, which may be leaked still.
    pub async fn reclaim(&self, id: &str, remains: Remains) -> Result<Attempt, Error> {
        let mut attempt = self.attempt(id).await?;
        match (attempt.status.state, self.inner.live(id)) {
            (State::Leaked, Some(live)) => {
                let (done, finished) = oneshot::channel();
                let _ = live.requests.send(Request::Reclaim(remains, done));
                let _closes_when_done = finished.await;
                attempt.status = live.task.status();
                Ok(attempt)
            }
            (State::Ended, _) if remains == Remains::Forget => Ok(attempt),
            (state, _) => Err(Error::Refused(format!("task {id} is {state}, not leaked"))),
        }
    }

    /// A drill: cuts off the driver's calls as a trap would, and recovers each of its tasks.
    /// Returns the tasks that had started, oldest first, once each has an outcome.
    pub async fn crash_driver(&self, name: &str) -> Result<Vec<Attempt>, Error> {
        self.inner.slot(name)?;
        let mut tasks = self.inner.tasks(|spec| spec.driver == name);
        tasks.retain(|live| !matches!(live.task.status().state, State::Pending | State::Ended));
        let outcomes = join_all(tasks.iter().map(|live| async {
            let before = self.attempt(live.task.id()).await?;
            let (done, finished) = oneshot::channel();
            let _ = live.requests.send(Request::Drill(done));
            let _closes_when_done = finished.await;
            Ok::<_, Error>(Attempt { status: live.task.status(), ..before })
        }));
        let mut attempts: Vec<Attempt> = outcomes.await.into_iter().flatten().collect();
        attempts.sort_by_key(|attempt| attempt.seq);
        Ok(attempts)
    }

    pub fn log_dir(&self, id: &str) -> PathBuf {
        self.keepers().log_dir(id)
    }

    /// Deletes a finished attempt's logs. It can be repeated.
    pub async fn remove_logs(&self, id: &str) -> Result<(), Error> {
        remove(self.log_dir(id)).await
    }

    /// Deletes the directory of an allocation whose attempts have finished. It can be repeated.
    pub async fn remove_alloc_dir(&self, alloc: &str) -> Result<(), Error> {
        remove(self.data_dir().alloc_dir(alloc)).await
    }

    async fn running(&self, id: &str) -> Result<Arc<Task>, Error> {
        match self.task(id) {
            Some(task) => {
                // Its process can show signs of life before its start is stored.
                let starting = task.when(|it| (it.state != State::Starting).then_some(()));
                let _ = tokio::time::timeout(self.inner.config.timeouts.call, starting).await;
                handle_of_running(&task).map(|_| task)
            }
            None => Err(not_running(id, self.attempt(id).await?.status.state)),
        }
    }

    /// Calls an optional export. A crash there fails only this call.
    async fn ask<T>(
        &self,
        task: &Arc<Task>,
        (export, kind): (Export, CallKind),
        make: impl FnOnce(&dyn Driver, Call, Handle) -> futures::future::BoxFuture<'_, CallResult<T>>,
    ) -> Result<T, Error> {
        let slot = self.inner.slot(&task.spec().driver)?;
        let lease = slot.firm_lease(&self.inner).await.map_err(Error::Failed)?;
        if !lease.build.driver.exports(export) {
            let (name, export) = (&slot.name, export.name());
            return Err(Error::Refused(format!(
                "driver {name} cannot do that: it does not export `{export}`"
            )));
        }
        let _beside_other_calls = task.calls.read().await;
        let handle = handle_of_running(task)?;
        lease.call(kind, Some(task), |it, call| make(it, call, handle)).await.map_err(|error| {
            let error = error.to_string();
            Error::Failed(format!("`{kind}` of driver {}: {}", slot.name, text::escape(&error)))
        })
    }
}

fn handle_of_running(task: &Task) -> Result<Handle, Error> {
    match task.status() {
        Status { state: State::Running, handle: Some(handle), .. } => Ok(handle),
        Status { state, .. } => Err(not_running(task.id(), state)),
    }
}

fn not_running(id: &str, state: State) -> Error {
    Error::Refused(format!("task {id} is not running: it is {state}"))
}

fn no_task(id: &str) -> Error {
    Error::NotFound(format!("there is no task {id:?}"))
}

async fn remove(dir: PathBuf) -> Result<(), Error> {
    blocking(move || remove_tree(&dir).map_err(|error| Error::io("remove", &dir, &error))).await
}
