//! The recovery table: from the answers of `recover` and `destroy` to one of four outcomes.

use std::fmt;

use serde::{Deserialize, Serialize};

/// How every recovery ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// The task runs on, under control.
    Reattached,
    /// The task had ended, or had never started.
    Gone,
    /// The task could not be recovered, and was removed by force.
    Destroyed,
    /// Nobody can tell. The task may still run, and is left alone.
    Leaked,
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// How often `recover` or `destroy` may crash before that counts as its answer.
pub const CRASHES_ALLOWED: u32 = 3;

/// What `recover` came to, after its retries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Recovered {
    Reattached,
    Gone,
    /// `failed`, `invalid`, or too many crashes.
    Failed,
    /// `unavailable` for too long, no answer, `denied`, or a driver that will not load.
    Outage,
}

/// What `destroy` came to, after its retries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Removed {
    Destroyed,
    Gone,
    /// `leaked`, any error, or too many crashes.
    Failed,
}

/// What the keeper saw of the task's processes once `recover` had answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Witness {
    SawRunning,
    SawNoneRunning,
}

/// The table. `None` means that the outcome hangs on `destroy`, which has not been called yet.
pub fn outcome(recover: Recovered, destroy: Option<Removed>, keeper: Witness) -> Option<Outcome> {
    Some(match (recover, destroy, keeper) {
        (Recovered::Reattached, ..) => Outcome::Reattached,
        (Recovered::Outage, ..) => Outcome::Leaked,
        (_, None, _) => return None,
        (_, Some(Removed::Failed), _) => Outcome::Leaked,
        (_, _, Witness::SawRunning) => Outcome::Destroyed,
        (Recovered::Failed, Some(Removed::Destroyed), _) => Outcome::Destroyed,
        (Recovered::Failed, Some(Removed::Gone), _) | (Recovered::Gone, ..) => Outcome::Gone,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The outcomes for no `destroy` yet, then for `destroyed`, `gone` and a failure.
    fn row(recover: Recovered, keeper: Witness) -> [String; 4] {
        [None, Some(Removed::Destroyed), Some(Removed::Gone), Some(Removed::Failed)].map(
            |destroy| outcome(recover, destroy, keeper).map_or("-".into(), |it| it.to_string()),
        )
    }

    #[test]
    fn every_pair_of_answers() {
        let row = |recover| row(recover, Witness::SawNoneRunning);
        assert_eq!(row(Recovered::Reattached), ["reattached"; 4]);
        assert_eq!(row(Recovered::Gone), ["-", "gone", "gone", "leaked"]);
        assert_eq!(row(Recovered::Failed), ["-", "destroyed", "gone", "leaked"]);
        assert_eq!(row(Recovered::Outage), ["leaked"; 4]);
    }

    #[test]
    fn a_task_that_the_keeper_saw_running_is_never_gone() {
        let row = |recover| row(recover, Witness::SawRunning);
        assert_eq!(row(Recovered::Reattached), ["reattached"; 4]);
        assert_eq!(row(Recovered::Gone), ["-", "destroyed", "destroyed", "leaked"]);
        assert_eq!(row(Recovered::Failed), ["-", "destroyed", "destroyed", "leaked"]);
        assert_eq!(row(Recovered::Outage), ["leaked"; 4]);
    }
}
