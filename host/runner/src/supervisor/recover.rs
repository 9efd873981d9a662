//! The first half of the recovery table: asking `recover`.

use std::time::Duration;

use outrigger_model::attempt::{Cleanup, Status, Verdict};
use outrigger_model::driver::Recovery;
use outrigger_model::recovery::{self, CRASHES_ALLOWED, Recovered, Witness};
use outrigger_model::{DriverError, EventKind, Exit, Handle, Outcome, State, Timestamp};
use tokio::time::Instant;

use super::{Leak, Step, Supervisor};
use crate::backoff::Backoff;
use crate::slot::{Caller, Lease};
use crate::{CallError, CallKind, CrashKind};

/// What `recover` came to, after its retries.
pub(super) enum Answer {
    Reattached(Handle),
    Gone(Option<Exit>),
    Failed(String),
    Outage(String),
}

impl Supervisor {
    pub(super) async fn recover(&self, cause: &str, pause: Duration) -> Step {
        let (answer, _lease) = self.ask_recover().await;
        self.conclude(answer, cause, pause).await
    }

    /// The lease comes back with the answer, so that no swap falls between it and its storing.
    pub(super) async fn ask_recover(&self) -> (Answer, Option<Lease<'_>>) {
        loop {
            let generation = self.slot.state.borrow().generation;
            self.memory.lock().asked_generation = generation;
            let lease = match self.slot.lease(&self.host).await {
                Ok(lease) => lease,
                Err(why) => return (Answer::Outage(why), None),
            };
            self.memory.lock().asked_generation = self.slot.state.borrow().generation;
            let answer = tokio::select! {
                biased;
                () = lease.recalled() => continue,
                answer = self.call_recover(&lease) => answer,
            };
            return (answer, Some(lease));
        }
    }

    async fn call_recover(&self, caller: &Caller<'_>) -> Answer {
        let _alone = self.task.calls.write().await;
        let status = self.task.settled_status().await;
        // A task that is leaked already has had its time.
        let patience =
            if status.state == State::Leaked { Duration::ZERO } else { self.call_timeout() };
        let (began, mut backoff, mut crashes) = (Instant::now(), Backoff::brisk(), 0);
        loop {
            let handle = status.handle.clone();
            let recover = caller
                .call(CallKind::Recover, Some(&self.task), |it, call| it.recover(call, handle));
            match recover.await {
                Ok(Recovery::Reattached(handle)) => return Answer::Reattached(handle),
                Ok(Recovery::Gone(exit)) => return Answer::Gone(exit),
                Err(CallError::Driver(error)) => {
                    let why = format!("`recover` answered {error}");
                    match error {
                        DriverError::Failed(_) | DriverError::Invalid(_) => {
                            return Answer::Failed(why);
                        }
                        DriverError::Denied(_) => return Answer::Outage(why),
                        DriverError::Unavailable(_) => {
                            self.slot.doubt_health.notify_one();
                            if began.elapsed() >= patience {
                                return Answer::Outage(why);
                            }
                        }
                    }
                }
                Err(CallError::Crash(crash)) if crash.kind == CrashKind::Deadline => {
                    return Answer::Outage(format!("`recover` was asked, and {crash}"));
                }
                Err(CallError::Crash(crash)) => {
                    crashes += 1;
                    if crashes == CRASHES_ALLOWED {
                        return Answer::Failed(format!(
                            "`recover` crashed {crashes} times: {crash}"
                        ));
                    }
                }
            }
            backoff.pause().await;
        }
    }

    pub(super) async fn conclude(&self, answer: Answer, cause: &str, pause: Duration) -> Step {
        match answer {
            Answer::Reattached(handle) => self.reattach(handle, cause, pause).await,
            Answer::Gone(exit) => {
                self.condemn(Recovered::Gone, exit, format!("after {cause}")).await
            }
            Answer::Failed(why) => self.condemn(Recovered::Failed, None, why).await,
            Answer::Outage(why) => self.leak(Leak::Outage, &why, Vec::new()).await,
        }
    }

    async fn reattach(&self, handle: Handle, cause: &str, pause: Duration) -> Step {
        let task = &self.task;
        let pid = task.census().await.unwrap_or_default().pid();
        let message = format!("reattached after {cause}: the task runs on");
        let mut events = vec![task.event(EventKind::Reattached, message)];
        if task.status.borrow().started_at.is_none() {
            events.push(task.event(EventKind::Started, "found running"));
        }
        let resume = move |status: &mut Status| {
            (status.state, status.handle, status.pid) = (State::Running, Some(handle), pid);
            (status.recovery, status.leaked_at) = (Some(Outcome::Reattached), None);
            (status.start_error, status.leftovers) = (None, Vec::new());
            status.started_at.get_or_insert_with(Timestamp::now);
        };
        task.record(resume, events).await;
        self.count(Outcome::Reattached);
        self.memory.lock().outage_retries.reset();
        Step::Watch(pause)
    }

    /// Stores the decision to destroy, with the exit that the driver gave unless the keeper
    /// contradicts it.
    pub(super) async fn condemn(
        &self,
        recover: Recovered,
        exit: Option<Exit>,
        why: String,
    ) -> Step {
        debug_assert!(recovery::outcome(recover, None, Witness::SawNoneRunning).is_none());
        let running = match self.task.census().await {
            Ok(census) => census.pid(),
            Err(error) => return self.leak(Leak::Outage, &error.to_string(), Vec::new()).await,
        };
        let (keeper, exit, why) = match (running, recover) {
            (None, _) => (Witness::SawNoneRunning, exit, why),
            (Some(pid), Recovered::Gone) => (
                Witness::SawRunning,
                None,
                format!("the driver called it gone while pid {pid} ran"),
            ),
            (Some(_), _) => (Witness::SawRunning, None, why),
        };
        let verdict = Verdict::Recovery { recover, keeper, why };
        self.store_verdict(verdict.clone(), exit).await;
        Step::Destroy(verdict)
    }

    pub(super) async fn store_verdict(&self, verdict: Verdict, exit: Option<Exit>) {
        let decide = move |status: &mut Status| {
            (status.cleanup, status.exit) = (Cleanup::Due(verdict), exit);
        };
        self.task.record(decide, Vec::new()).await;
    }
}
