//! What the script of a case and the driver's calls share.

use std::sync::Arc;
use std::time::Duration;

use outrigger_runner::{Call, CallKind};
use tokio::sync::watch;

use crate::journal::{Asker, Cue, DriverCall, Entry, Journal, Reply};
use crate::judge::Judge;
use crate::lifecycle::Lifecycle;
use crate::plan::{Case, Trial};
use crate::profile::Profile;
use crate::rule::Violation;
use crate::site::{FaultKind, Injection, Step};
use crate::subject::Subject;
use crate::witness::Look;

pub(crate) struct Stage {
    pub subject: Arc<Subject>,
    pub profile: Arc<Profile>,
    pub case: Case,
    pub aim: Aim,
    pub cpu_limit: Duration,
    pub task_id: String,
    /// Pairs of a text that differs between cases and its stand-in, the longest first.
    pub variables: Vec<(String, &'static str)>,
    pub state: watch::Sender<State>,
}

/// How a fault finds its site.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Aim {
    Exact,
    /// By counting host calls of its name, for a driver whose details differ with each run.
    ByCount,
}

pub(crate) struct State {
    pub journal: Journal,
    pub judge: Judge,
    /// How many of the case's faults have landed.
    pub landed: usize,
    pub host: Host,
    /// The first reason not to go on.
    pub halt: Option<Halt>,
    /// The host has been given the exit.
    pub is_exit_known: bool,
    /// What the host last passed to the driver about the task.
    pub context: Option<Call>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Host {
    Up,
    /// No call gets any further, until the script has restarted the host.
    Dead,
    /// The case is over, and nothing more is judged.
    Leaving,
}

#[derive(Clone, Debug)]
pub(crate) enum Halt {
    Broken(Violation),
    /// The test itself cannot go on.
    Trouble(String),
    Interrupted,
    /// The attempt has finished, or is leaked.
    Over,
}

impl Halt {
    pub fn trouble(error: impl std::fmt::Display) -> Self {
        Self::Trouble(format!("{error:#}"))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sight {
    Processes,
    WithProbe,
}

impl Stage {
    pub fn lifecycle(&self) -> Lifecycle {
        self.case.lifecycle
    }

    pub fn is_fault_free(&self) -> bool {
        !matches!(self.case.trial, Trial::Faults(_))
    }

    pub fn read<T>(&self, read: impl FnOnce(&State) -> T) -> T {
        read(&self.state.borrow())
    }

    pub fn change<T: Default>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut result = T::default();
        self.state.send_modify(|state| result = change(state));
        result
    }

    pub async fn until(&self, holds: impl FnMut(&State) -> bool) {
        // The sender is in `self`, so this cannot fail.
        let _ = self.state.subscribe().wait_for(holds).await;
    }

    pub fn cue(&self, cue: Cue) {
        self.change(|state| state.add(Entry::Cue(cue)));
    }

    /// The fault that is to land next.
    pub fn armed(&self, state: &State) -> Option<&Injection> {
        self.case.faults().get(state.landed)
    }

    pub fn is_armed_for(&self, state: &State, steps: &[Step]) -> bool {
        self.armed(state).is_some_and(|fault| steps.contains(&fault.site.step))
    }

    /// Puts stand-ins in place of the task's id and directories.
    pub fn generalise(&self, text: &str) -> String {
        let replace = |text: String, (value, name): &(String, &str)| text.replace(value, name);
        self.variables.iter().fold(text.to_owned(), replace)
    }

    pub async fn look(&self, call: &Call, sight: Sight) -> Result<Look, Halt> {
        let processes = match &call.task {
            Some(task) => task.processes().list().await.map_err(Halt::trouble)?,
            None => return Ok(Look::default()),
        };
        let things = match (&self.subject.probe, sight) {
            (Some(probe), Sight::WithProbe) => {
                Some(probe.things(&self.task_id).await.map_err(Halt::trouble)?)
            }
            _ => None,
        };
        Ok(Look { processes, things })
    }
}

impl State {
    pub fn add(&mut self, entry: Entry) {
        if self.halt.is_some() || self.host == Host::Leaving {
            return;
        }
        self.journal.entries.push(entry);
        if let Some(entry) = self.journal.entries.last() {
            self.halt = self.judge.see(&self.journal, entry).err().map(Halt::Broken);
        }
    }

    pub fn is_going_on(&self) -> bool {
        self.host == Host::Up && self.halt.is_none()
    }

    /// Whether the call that the latest fault landed in has yet to return.
    pub fn is_unwinding(&self) -> bool {
        let struck =
            self.journal.passages().filter(|it| it.fault == Some(FaultKind::Restart)).last();
        struck.is_some_and(|passage| self.journal.calls[passage.call].is_open())
    }

    pub fn is_stopping(&self) -> bool {
        self.journal.has_cue(Cue::StopGracefully) || self.journal.has_cue(Cue::StopByForce)
    }

    /// The host's latest `wait`, unless a recovery has come since.
    pub fn current_wait(&self) -> Option<&DriverCall> {
        let kinds = [CallKind::Start, CallKind::Recover, CallKind::Wait];
        let mut calls = self.journal.calls.iter().filter(|call| call.asker == Asker::Host);
        calls.rfind(|call| kinds.contains(&call.kind())).filter(|it| it.kind() == CallKind::Wait)
    }

    /// Whether the last `stop` has yet to succeed.
    pub fn is_stop_under_way(&self) -> bool {
        let last = self.journal.calls_of(CallKind::Stop).next_back();
        last.is_some_and(|stop| stop.reply() != Some(&Reply::Done))
    }
}
