//! Drives one attempt until it has finished. Each step stores its intent before it acts, so after
//! a crash the stored status alone says which step comes next.

mod destroy;
mod leaked;
mod logs;
mod recover;
mod start;
mod stop;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use outrigger_model::attempt::{Cleanup, StopStage, Verdict};
use outrigger_model::{Outcome, State, Timestamp, until};
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::Instant;

pub(crate) use self::destroy::kill_processes;
pub(crate) use self::start::admit;
use crate::backoff::Backoff;
use crate::runner::Inner;
use crate::slot::{Caller, Slot};
use crate::{CallKind, Crash, CrashKind, Remains, Task};

/// The longest pause between tries at a driver that keeps failing.
const MAX_RETRY_PAUSE: Duration = Duration::from_secs(30);

/// Each sender is dropped once the attempt has come to rest again.
pub(crate) enum Request {
    Drill(oneshot::Sender<()>),
    Reclaim(Remains, oneshot::Sender<()>),
}

enum Step {
    Start,
    /// Wait for the exit, after this pause, and carry out any stop.
    Watch(Duration),
    /// With the reason, and the pause before the next `wait`.
    Recover(&'static str, Duration),
    Destroy(Verdict),
    Leaked(Leak),
    Reclaim(Remains),
    Finished,
}

/// Whether asking a leaked task's driver again could help.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Leak {
    /// The driver could not tell for now.
    Outage,
    /// The driver has failed at it. It takes a new build or a person.
    Stuck,
}

struct Supervisor {
    host: Arc<Inner>,
    task: Arc<Task>,
    slot: Arc<Slot>,
    memory: Mutex<Memory>,
    /// A `stop` has answered or the log has ended, so `wait` may have news.
    ask_wait_again: Notify,
}

/// What is kept between steps and need not outlive the host.
struct Memory {
    wait_retries: Backoff,
    outage_retries: Backoff,
    /// Ahead of the store when the disk is full.
    stop_stage: Option<StopStage>,
    forced_at: Option<Instant>,
    /// The slot's generation when `recover` was last asked.
    asked_generation: u64,
    /// The slot's generation when the task was leaked.
    leaked_generation: u64,
    /// The host itself has signalled or killed the leaked task's processes.
    ended_by_host: bool,
    log_has_ended: bool,
}

struct Inbox {
    requests: mpsc::UnboundedReceiver<Request>,
    waiting: Vec<oneshot::Sender<()>>,
}

impl Inbox {
    async fn next(&mut self) -> Request {
        match self.requests.recv().await {
            Some(request) => request,
            None => std::future::pending().await,
        }
    }

    /// A reclaim that comes here finds the task no longer leaked, and needs nothing done.
    async fn drill(&mut self) {
        loop {
            if let Request::Drill(done) = self.next().await {
                return self.waiting.push(done);
            }
        }
    }
}

pub(crate) async fn run(
    host: Arc<Inner>,
    task: Arc<Task>,
    requests: mpsc::UnboundedReceiver<Request>,
    rested: oneshot::Sender<()>,
) {
    let mut inbox = Inbox { requests, waiting: vec![rested] };
    let memory = Mutex::new(Memory {
        wait_retries: Backoff::new(Duration::from_millis(50), MAX_RETRY_PAUSE),
        outage_retries: Backoff::new(Duration::from_millis(250), MAX_RETRY_PAUSE),
        stop_stage: None,
        forced_at: None,
        asked_generation: 0,
        leaked_generation: 0,
        ended_by_host: false,
        log_has_ended: false,
    });
    let slot = host.slot_or_stand_in(&task.spec().driver);
    let status = task.status();
    let it = Supervisor { host, task, slot, memory, ask_wait_again: Notify::new() };
    let mut step = match (status.state, status.cleanup) {
        (State::Pending, _) => Step::Start,
        (_, Cleanup::Due(verdict)) => Step::Destroy(verdict),
        (State::Ended, _) => Step::Destroy(Verdict::Exited),
        _ => Step::Recover("the host restarted", Duration::ZERO),
    };
    loop {
        if matches!(step, Step::Start | Step::Watch(_) | Step::Leaked(_)) {
            inbox.waiting.clear();
        }
        // Boxed, so that an idle task holds only the state of the step that it is in.
        step = match step {
            Step::Start => Box::pin(it.start(&mut inbox)).await,
            Step::Watch(pause) => Box::pin(it.watch(pause, &mut inbox)).await,
            Step::Recover(cause, pause) => Box::pin(it.recover(cause, pause)).await,
            Step::Destroy(verdict) => Box::pin(it.destroy(verdict)).await,
            Step::Leaked(leak) => Box::pin(it.leaked(leak, &mut inbox)).await,
            Step::Reclaim(remains) => Box::pin(it.reclaim(remains)).await,
            Step::Finished => return,
        };
    }
}

impl Supervisor {
    fn call_timeout(&self) -> Duration {
        self.host.config.timeouts.call
    }

    fn count(&self, outcome: Outcome) {
        self.host.metrics.count_recovery(outcome);
    }

    fn report_drill(&self, caller: &Caller<'_>, kind: CallKind) {
        let crash = Crash::new(CrashKind::Injected, "trapped on purpose, as a drill");
        caller.report_crash(kind, Some(&self.task), &crash);
    }
}

/// Stored times are the wall clock's, since they have to outlast the host.
async fn sleep_until(time: Timestamp) {
    let remaining = until(Timestamp::now(), time);
    if !remaining.is_zero() {
        tokio::time::sleep(remaining).await;
    }
}
