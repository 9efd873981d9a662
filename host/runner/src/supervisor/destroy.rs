//! The second half of the recovery table, and the end of every attempt: `destroy`.

use outrigger_keeper::KeeperError;
use outrigger_model::attempt::{Cleanup, Status, Verdict};
use outrigger_model::driver::Destruction;
use outrigger_model::recovery::{self, CRASHES_ALLOWED, Recovered, Removed, Witness};
use outrigger_model::{DriverError, Event, EventKind, Exit, Outcome, State, Timestamp};
use tokio::time::Instant;

use super::{Leak, Step, Supervisor};
use crate::backoff::Backoff;
use crate::slot::Caller;
use crate::task::Census;
use crate::{CallError, CallKind, Task};

/// Why something may remain.
struct Remnant {
    leak: Leak,
    why: String,
    /// As the driver named them. After an error nobody knows.
    things: Vec<String>,
}

impl Remnant {
    fn unnamed(leak: Leak, why: String) -> Self {
        Self { leak, why, things: Vec::new() }
    }
}

/// Kills what the host spawned for a task. Returns what was running, and how things stand now.
pub(crate) async fn kill_processes(task: &Task) -> Result<(Vec<String>, Census), KeeperError> {
    let before = task.census().await?;
    if before.pid().is_none() {
        return Ok((Vec::new(), before));
    }
    for (name, pid) in before.running() {
        if let Err(error) = task.processes().kill(name).await {
            tracing::warn!(task = task.id(), pid, "cannot kill the process: {error}");
        }
    }
    Ok((before.leftovers(), task.census().await?))
}

impl Supervisor {
    pub(super) async fn destroy(&self, verdict: Verdict) -> Step {
        let status = self.task.settled_status().await;
        if let (Some(handle), Some(_)) = (&status.handle, &status.exit) {
            self.drain_logs(handle).await;
        }
        let mut removal = match self.slot.firm_lease(&self.host).await {
            Ok(lease) => self.call_destroy(&lease).await,
            Err(why) => Err(Remnant::unnamed(Leak::Outage, why)),
        };
        // What the driver is done with, or has seen end, the host need not leave running.
        let processes = if removal.is_ok() || verdict == Verdict::Exited {
            kill_processes(&self.task).await
        } else {
            self.task.census().await.map(|census| (Vec::new(), census))
        };
        let (killed, census) = processes.unwrap_or_else(|error| {
            removal = Err(Remnant::unnamed(Leak::Outage, error.to_string()));
            Default::default()
        });
        if !killed.is_empty() {
            let message =
                format!("the driver left {} running, so the host killed it", killed.join(", "));
            self.task.note(EventKind::HostKilled, message);
        }
        if removal.is_ok() && census.pid().is_some() {
            removal = Err(Remnant::unnamed(Leak::Outage, "a process will not die".to_owned()));
        }
        if verdict != Verdict::Exited {
            self.slot.expect_strays.notify_one();
        }

        let outcome = match &verdict {
            Verdict::Exited | Verdict::StartFailed => None,
            Verdict::Recovery { recover, keeper, .. } => {
                let keeper = if killed.is_empty() { *keeper } else { Witness::SawRunning };
                let removed = *removal.as_ref().unwrap_or(&Removed::Failed);
                recovery::outcome(*recover, Some(removed), keeper)
            }
        };
        match removal {
            Err(remnant) if may_still_run(&status, &verdict, &remnant, &census) => {
                let why = match &verdict {
                    Verdict::Recovery { why, recover: Recovered::Failed, .. } => {
                        format!("{why}, and {}", remnant.why)
                    }
                    _ => remnant.why,
                };
                self.leak(remnant.leak, &why, remnant.things).await
            }
            removal => self.finish(&verdict, outcome, removal.err(), &census).await,
        }
    }

    async fn call_destroy(&self, caller: &Caller<'_>) -> Result<Removed, Remnant> {
        let handle = self.task.status.borrow().handle.clone();
        let _alone = self.task.calls.write().await;
        let (began, mut backoff, mut crashes) = (Instant::now(), Backoff::brisk(), 0);
        loop {
            let handle = handle.clone();
            let destroy = caller
                .call(CallKind::Destroy, Some(&self.task), |it, call| it.destroy(call, handle));
            match destroy.await {
                Ok(Destruction::Destroyed) => return Ok(Removed::Destroyed),
                Ok(Destruction::Gone) => return Ok(Removed::Gone),
                Ok(Destruction::Leaked(things)) => {
                    let why = "`destroy` could not remove all of it".to_owned();
                    return Err(Remnant { leak: Leak::Stuck, why, things });
                }
                Err(CallError::Driver(error)) => {
                    let outage = matches!(error, DriverError::Unavailable(_));
                    if !outage || began.elapsed() >= self.call_timeout() {
                        let leak = if outage { Leak::Outage } else { Leak::Stuck };
                        return Err(Remnant::unnamed(leak, format!("`destroy` answered {error}")));
                    }
                }
                Err(CallError::Crash(crash)) => {
                    crashes += 1;
                    if crashes == CRASHES_ALLOWED {
                        let why = format!("`destroy` crashed {crashes} times: {crash}");
                        return Err(Remnant::unnamed(Leak::Stuck, why));
                    }
                }
            }
            backoff.pause().await;
        }
    }

    async fn finish(
        &self,
        verdict: &Verdict,
        outcome: Option<Outcome>,
        remnant: Option<Remnant>,
        census: &Census,
    ) -> Step {
        let status = self.task.status();
        let exit = final_exit(&status, verdict, outcome, census);
        let mut events = Vec::new();
        let mut start_error = status.start_error.clone();
        if let (Some(outcome), Verdict::Recovery { why, .. }) = (outcome, verdict) {
            events.push(self.outcome_event(outcome, why, exit.as_ref()));
            if exit.is_none() && status.stop.is_none() && start_error.is_none() {
                start_error = Some(DriverError::Failed(format!("it was found not started {why}")));
            }
        }
        if let (Some(exit), false) = (&exit, status.state == State::Ended) {
            events.extend(self.exit_events(exit).await);
        }
        let mut leftovers = Vec::new();
        if let Some(Remnant { why, things, .. }) = remnant {
            leftovers = self.leftovers(things, census);
            let message = format!("its clean-up failed: {why}. Left: {}", leftovers.join(", "));
            events.push(self.task.event(EventKind::CleanupFailed, message));
        }
        let end = move |status: &mut Status| {
            (status.exit, status.start_error, status.leftovers) = (exit, start_error, leftovers);
            (status.cleanup, status.recovery) = (Cleanup::Done, outcome.or(status.recovery));
            status.end(status.ended_at.unwrap_or_else(Timestamp::now));
        };
        self.task.record(end, events).await;
        outcome.into_iter().for_each(|outcome| self.count(outcome));
        Step::Finished
    }

    fn outcome_event(&self, outcome: Outcome, why: &str, exit: Option<&Exit>) -> Event {
        let message = match (outcome, exit) {
            (Outcome::Destroyed, _) => format!("destroyed by force, because {why}"),
            (Outcome::Leaked, _) => "the task has ended, but leaked what it had made".to_owned(),
            (_, None) => format!("found gone {why}: it had never started"),
            (_, Some(exit)) if why.starts_with("after ") => {
                format!("found gone {why}: it had ended with {exit}")
            }
            (_, Some(exit)) => format!("found gone when {why}: it had ended with {exit}"),
        };
        self.task.event(outcome.into(), message)
    }

    /// Never empty, so that a person has somewhere to start looking.
    pub(super) fn leftovers(&self, mut things: Vec<String>, census: &Census) -> Vec<String> {
        things.extend(census.leftovers());
        if things.is_empty() {
            things.push(format!(
                "whatever driver {} made for task {}",
                self.slot.name,
                self.task.id()
            ));
        }
        things
    }
}

/// After a failed `destroy`: whether the attempt has to count as leaked.
fn may_still_run(status: &Status, verdict: &Verdict, remnant: &Remnant, census: &Census) -> bool {
    // A driver that was refused before it made or stored anything will be refused in `destroy` too.
    let refused_outright = status.is_hopeless()
        && status.handle.is_none()
        && remnant.leak == Leak::Stuck
        && remnant.things.is_empty()
        && census.is_empty();
    let has_ended = status.exit.as_ref().is_some_and(|exit| {
        exit.was_seen() || *verdict == Verdict::Exited || census.exit().is_some()
    });
    !has_ended && !refused_outright
}

/// The exit that anyone saw. `None` only if the workload is known never to have started.
fn final_exit(
    status: &Status,
    verdict: &Verdict,
    outcome: Option<Outcome>,
    census: &Census,
) -> Option<Exit> {
    // If there was still something to destroy, a process that had succeeded had only launched it.
    let only_launched = |exit: &Exit| {
        exit.is_success()
            && outcome == Some(Outcome::Destroyed)
            && matches!(verdict, Verdict::Recovery { keeper: Witness::SawNoneRunning, .. })
    };
    let by_keeper = census.exit().filter(|exit| !only_launched(exit));
    match (&status.exit, verdict) {
        (_, Verdict::StartFailed) => None,
        (Some(exit), Verdict::Recovery { .. }) if !exit.was_seen() => {
            by_keeper.filter(Exit::was_seen).or_else(|| Some(exit.clone()))
        }
        (Some(exit), _) => Some(exit.clone()),
        _ if by_keeper.is_some() => by_keeper,
        (None, Verdict::Recovery { recover: Recovered::Gone, .. })
            if status.started_at.is_none() && outcome == Some(Outcome::Gone) =>
        {
            None
        }
        _ if outcome == Some(Outcome::Destroyed) => Some(Exit::unknown("it was destroyed")),
        _ => Some(Exit::unknown("it was gone, and nobody saw it end")),
    }
}
