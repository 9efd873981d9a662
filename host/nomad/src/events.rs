//! The runner's events, passed on to the allocations that they are about.
//!
//! Nomad drops an event about an allocation that it has not restored yet. So a task's events wait
//! in the store until Nomad has a call open about that task.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt};
use outrigger_model::{Attempt, Event, EventKind, TaskSpec, Timestamp};
use outrigger_runner::Runner;
use parking_lot::Mutex;
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::mpsc;
use tokio::time::Instant;
use tonic::Status;

use crate::wire::driver::TaskEvent;
use crate::wire::timestamp;

const BACKLOG: usize = 4096;
/// Events travel on a stream of their own, and one that Nomad reads after the task's end may
/// never reach its servers.
const HEAD_START: Duration = Duration::from_millis(200);

pub struct Relay {
    /// Earlier events were for an earlier process to pass on.
    since: Timestamp,
    tasks: Mutex<HashMap<String, Audience>>,
    outbox: mpsc::Sender<TaskEvent>,
    queue: Arc<tokio::sync::Mutex<mpsc::Receiver<TaskEvent>>>,
}

struct Audience {
    spec: Arc<TaskSpec>,
    open_calls: usize,
    last_seq: u64,
    last_sent: Option<Instant>,
}

/// While this lives, Nomad has a call open about the task.
pub struct Attendance<'a> {
    relay: &'a Relay,
    runner: &'a Runner,
    id: String,
}

impl Relay {
    pub fn new() -> Self {
        let (outbox, queue) = mpsc::channel(BACKLOG);
        let queue = Arc::new(tokio::sync::Mutex::new(queue));
        Self { since: Timestamp::now(), tasks: Mutex::default(), outbox, queue }
    }

    pub fn stream(&self) -> BoxStream<'static, Result<TaskEvent, Status>> {
        let next = |queue: Arc<tokio::sync::Mutex<mpsc::Receiver<_>>>| async move {
            let event = queue.lock().await.recv().await?;
            Some((Ok(event), queue))
        };
        stream::unfold(self.queue.clone(), next).boxed()
    }

    pub async fn attend<'a>(&'a self, runner: &'a Runner, attempt: &Attempt) -> Attendance<'a> {
        let (id, spec) = (attempt.id.clone(), attempt.spec.clone());
        let audience = Audience { spec, open_calls: 0, last_seq: 0, last_sent: None };
        self.tasks.lock().entry(id.clone()).or_insert(audience).open_calls += 1;
        let attendance = Attendance { relay: self, runner, id };
        self.catch_up(runner, &attempt.id).await;
        attendance
    }

    /// Nomad is done with the task.
    pub fn forget(&self, id: &str) {
        self.tasks.lock().remove(id);
    }

    /// Adds a line of the plugin's own to an allocation's events.
    pub fn tell(&self, spec: &TaskSpec, message: impl AsRef<str>) {
        self.send(spec, &Event::new(Timestamp::now(), EventKind::Driver, message));
    }

    pub async fn run(&self, runner: &Runner) {
        let mut events = runner.events();
        loop {
            match events.recv().await {
                Ok(event) if event.kind == EventKind::DriverSwapped => {
                    for task in self.tasks.lock().values().filter(|task| task.open_calls > 0) {
                        self.send(&task.spec, &event);
                    }
                }
                Ok(Event { task: Some(id), kind, .. }) if is_news(kind) => {
                    self.catch_up(runner, &id).await;
                }
                Ok(_) => {}
                Err(RecvError::Lagged(_)) => {
                    let ids: Vec<String> = self.tasks.lock().keys().cloned().collect();
                    for id in ids {
                        self.catch_up(runner, &id).await;
                    }
                }
                Err(RecvError::Closed) => return,
            }
        }
    }

    async fn catch_up(&self, runner: &Runner, id: &str) {
        let wanted = id.to_owned();
        let events = runner.store().read(move |db| db.events_of_task(&wanted)).await;
        let mut tasks = self.tasks.lock();
        let Some(task) = tasks.get_mut(id).filter(|task| task.open_calls > 0) else { return };
        for event in events.iter().flatten() {
            let is_due = event.seq > task.last_seq && event.at >= self.since && is_news(event.kind);
            if is_due && self.send(&task.spec, event) {
                (task.last_seq, task.last_sent) = (event.seq, Some(Instant::now()));
            }
        }
    }

    /// Returns whether there was room for it.
    fn send(&self, spec: &TaskSpec, event: &Event) -> bool {
        let event = TaskEvent {
            alloc_id: spec.alloc.clone(),
            task_name: spec.name.clone(),
            timestamp: Some(timestamp(event.at)),
            message: event.message.clone(),
            annotations: [("kind".to_owned(), event.kind.to_string())].into(),
        };
        self.outbox.try_send(event).is_ok()
    }
}

impl Attendance<'_> {
    /// Sends what is left, ahead of an answer that ends the task for Nomad.
    pub async fn conclude(self) {
        self.relay.catch_up(self.runner, &self.id).await;
        let last_sent = self.relay.tasks.lock().get(&self.id).and_then(|task| task.last_sent);
        if let Some(last_sent) = last_sent {
            tokio::time::sleep_until(last_sent + HEAD_START).await;
        }
    }
}

impl Drop for Attendance<'_> {
    fn drop(&mut self) {
        if let Some(task) = self.relay.tasks.lock().get_mut(&self.id) {
            task.open_calls = task.open_calls.saturating_sub(1);
        }
    }
}

/// Nomad keeps ten events for a task, so it is not told what it records itself.
fn is_news(kind: EventKind) -> bool {
    use EventKind::{Cancelled, Exited, Signalled, StartFailed, Started, Stopping};
    !matches!(kind, Started | StartFailed | Signalled | Stopping | Exited | Cancelled)
}
