//! What a driver has to keep to.

use std::fmt;

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Rule {
    StartStarts,
    OneCopy,
    KeepsRunning,
    RecoverTellsTheTruth,
    RecoverChangesNothing,
    TrueExit,
    StopStops,
    Repeatable,
    NothingRemains,
    NoCrash,
    Answers,
    TakesOver,
}

impl Rule {
    pub fn statement(self) -> &'static str {
        match self {
            Self::StartStarts => "`start` starts the workload, or says that it did not",
            Self::OneCopy => "there is never a second copy of the workload",
            Self::KeepsRunning => "only `stop` and `destroy` end a workload",
            Self::RecoverTellsTheTruth => {
                "`recover` tells the truth about a running, an ended and a never-started workload, \
                 with a handle and without"
            }
            Self::RecoverChangesNothing => "`recover` changes nothing",
            Self::TrueExit => "the exit is the true one, by every route",
            Self::StopStops => "`stop` stops the workload, in the way that was asked",
            Self::Repeatable => {
                "`stop` and `destroy` can be repeated, and succeed when there is nothing left to do"
            }
            Self::NothingRemains => {
                "nothing remains after `destroy`, so the host never has to clean up"
            }
            Self::NoCrash => "the driver does not crash in a call that had no fault injected",
            Self::Answers => "every call comes to an end",
            Self::TakesOver => "the new build takes over the tasks that the old one started",
        }
    }

    pub fn broken(self, message: impl Into<String>) -> Violation {
        let (message, backtrace) = (message.into(), Vec::new());
        Violation { rule: self, message, evidence: Evidence::Certain, backtrace }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Violation {
    pub rule: Rule,
    pub message: String,
    pub evidence: Evidence,
    /// Of the crash, if that is the violation.
    pub backtrace: Vec<String>,
}

/// All but `Certain` could be the fault of a busy machine or engine, and have to happen again in
/// a run of that case alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Evidence {
    Certain,
    Error,
    TimeOut,
}

impl Violation {
    pub fn resting_on(self, evidence: Evidence) -> Self {
        Self { evidence, ..self }
    }
}
