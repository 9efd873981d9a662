//! One run of a task: what is desired of it, and apart from that, what was observed.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::grants::Settings;
use crate::recovery::{Recovered, Witness};
use crate::task::{LogPosition, Mount};
use crate::{DriverError, Exit, Handle, Outcome, Signal, TaskSpec, after};

/// A restart is a new attempt with a new id.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attempt {
    /// Given by the store, in order of creation.
    pub seq: u64,
    pub id: String,
    pub spec: Arc<TaskSpec>,
    pub status: Status,
}

/// All about an attempt that changes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    /// The desired state: `None` is to run.
    pub stop: Option<Stop>,
    pub state: State,
    pub cleanup: Cleanup,
    /// Set as the attempt starts.
    pub pinned: Option<Arc<Pinned>>,
    pub handle: Option<Handle>,
    /// It holds only if `log_append`, where there is one, has reached the log.
    pub log_cursor: Option<String>,
    pub log_append: Option<LogAppend>,
    pub pid: Option<u32>,
    /// Stored as soon as it is seen, which can be before the state is `Ended`.
    pub exit: Option<Exit>,
    pub start_error: Option<DriverError>,
    /// The outcome of the latest recovery.
    pub recovery: Option<Outcome>,
    pub leftovers: Vec<String>,
    pub created_at: Timestamp,
    /// The attempt stays pending until then: a restart's delay.
    pub not_before: Option<Timestamp>,
    pub started_at: Option<Timestamp>,
    pub leaked_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
}

/// The latest write of a driver to the task's log. It is stored before it is made, so that after a
/// crash the log itself says which cursor holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogAppend {
    pub at: LogPosition,
    pub bytes: u64,
    pub cursor_before: Option<String>,
}

/// What was observed. It only advances, apart from `Leaked`, which means "cannot tell".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Pending,
    Starting,
    Running,
    Ended,
    Leaked,
}

impl State {
    pub const ALL: [Self; 5] =
        [Self::Pending, Self::Starting, Self::Running, Self::Ended, Self::Leaked];

    pub fn may_become(self, next: Self) -> bool {
        match (self, next) {
            _ if self == next => true,
            (Self::Ended, _) | (_, Self::Pending) => false,
            (Self::Pending, _) => matches!(next, Self::Starting | Self::Ended),
            _ => next != Self::Starting,
        }
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What depends on the driver's build and options, as it was at the start. It is kept for the
/// whole attempt.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pinned {
    /// The task's config, converted to the schema's types and with its defaults.
    pub config: serde_json::Value,
    pub mounts: Vec<Mount>,
    pub settings: Settings,
    pub sockets: BTreeMap<String, PathBuf>,
}

/// A request to stop. Its times are absolute, so they run on through a restart or a swap.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stop {
    pub reason: String,
    /// `None` leaves the choice to the driver.
    pub signal: Option<Signal>,
    pub signal_at: Timestamp,
    pub force_at: Timestamp,
    pub stage: StopStage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StopStage {
    Requested,
    /// The polite signal was delivered. Many programs take a second one as a demand.
    Signalled,
    Forced,
}

impl Stop {
    /// After `delay` the task gets its signal, and then all of its `kill_timeout`.
    pub fn graceful(spec: &TaskSpec, reason: &str, now: Timestamp, delay: Duration) -> Self {
        let signal_at = after(now, delay);
        Self {
            reason: reason.to_owned(),
            signal: spec.kill_signal,
            signal_at,
            force_at: after(signal_at, spec.kill_timeout),
            stage: StopStage::Requested,
        }
    }

    pub fn forced(reason: &str, now: Timestamp) -> Self {
        let reason = reason.to_owned();
        Self { reason, signal: None, signal_at: now, force_at: now, stage: StopStage::Requested }
    }
}

/// Where the attempt stands with `destroy`, which follows every `start`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cleanup {
    NotDue,
    /// Stored before `destroy` is called. From here on the attempt is not recovered.
    Due(Verdict),
    Done,
}

/// Why an attempt is to be destroyed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Exited,
    StartFailed,
    /// A recovery came to this, or the task outlived a forced stop.
    Recovery {
        recover: Recovered,
        keeper: Witness,
        why: String,
    },
}

impl Attempt {
    pub fn new(id: String, spec: TaskSpec, now: Timestamp) -> Self {
        let status = Status {
            stop: None,
            state: State::Pending,
            cleanup: Cleanup::NotDue,
            pinned: None,
            handle: None,
            log_cursor: None,
            log_append: None,
            pid: None,
            exit: None,
            start_error: None,
            recovery: None,
            leftovers: Vec::new(),
            created_at: now,
            not_before: None,
            started_at: None,
            leaked_at: None,
            ended_at: None,
        };
        Self { seq: 0, id, spec: Arc::new(spec), status }
    }

    /// Ended and cleaned up, as far as it ever will be. Only now may another attempt follow.
    pub fn is_finished(&self) -> bool {
        self.status.is_finished()
    }

    /// The exit, once the attempt has ended. `None` also if it never started.
    pub fn exit(&self) -> Option<&Exit> {
        self.status.exit.as_ref().filter(|_| self.status.state == State::Ended)
    }

    /// Whether its start failed in a way that another attempt would only repeat.
    pub fn is_hopeless(&self) -> bool {
        self.status.is_hopeless()
    }
}

impl Status {
    pub fn is_finished(&self) -> bool {
        self.state == State::Ended && self.cleanup == Cleanup::Done
    }

    pub fn is_hopeless(&self) -> bool {
        matches!(self.start_error, Some(DriverError::Invalid(_) | DriverError::Denied(_)))
    }

    /// Records a stop. A second one keeps the first reason, and can only bring the times forward.
    pub fn request_stop(&mut self, stop: Stop) {
        match &mut self.stop {
            _ if self.state == State::Ended => {}
            None => self.stop = Some(stop),
            Some(first) => {
                first.signal_at = first.signal_at.min(stop.signal_at);
                first.force_at = first.force_at.min(stop.force_at);
            }
        }
    }

    pub fn end(&mut self, now: Timestamp) {
        self.state = State::Ended;
        self.pid = None;
        self.leaked_at = None;
        let ended_at = self.exit.as_ref().and_then(|exit| exit.at).unwrap_or(now);
        self.ended_at = Some(ended_at);
        // A quick task can end before its start has been noted.
        self.started_at = self.started_at.map(|started_at| started_at.min(ended_at));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn states_only_advance_but_a_leak_may_resolve() {
        use State::*;
        let next = |from: State| -> Vec<State> {
            State::ALL.into_iter().filter(|to| *to != from && from.may_become(*to)).collect()
        };
        assert_eq!(next(Pending), [Starting, Ended]);
        assert_eq!(next(Starting), [Running, Ended, Leaked]);
        assert_eq!(next(Running), [Ended, Leaked]);
        assert_eq!(next(Leaked), [Running, Ended]);
        assert_eq!(next(Ended), []);
    }

    #[test]
    fn a_second_stop_never_extends_the_first() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let spec = TaskSpec::new("t", "d", serde_json::Value::Null, "/a".into());
        let mut status = Attempt::new("id".into(), spec.clone(), at(0)).status;
        status.request_stop(Stop::graceful(&spec, "first", at(10), Duration::ZERO));
        status.request_stop(Stop::graceful(&spec, "second", at(12), Duration::ZERO));
        assert_eq!(status.stop.as_ref().unwrap().force_at, at(15));
        status.request_stop(Stop::forced("third", at(13)));
        let stop = status.stop.unwrap();
        assert_eq!((stop.reason.as_str(), stop.force_at), ("first", at(13)));
    }
}
