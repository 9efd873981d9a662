//! Deadlines: short, so that a broken driver fails fast, and scaled to what was recorded.

use std::time::Duration;

use crate::profile::Profile;

const FLOOR: Duration = Duration::from_secs(2);
/// Before anything is recorded, for a driver whose work is done elsewhere.
const FLOOR_IF_REMOTE: Duration = Duration::from_secs(8);
const CONFIRMING: u32 = 3;
const MAX_SLACK: u32 = 8;

/// For as long as the host knows that the `exits` workload is still running.
pub(super) const FOR_WORKLOAD: Duration = Duration::from_mins(2);
/// For a first `start`, which may have to fetch an image.
pub(super) const FOR_FIRST_START: Duration = Duration::from_mins(10);
/// For `unavailable` while a request could still land: what an agent would allow, and a little more.
pub(super) const FOR_REQUEST: Duration = Duration::from_secs(35);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Patience {
    /// How many cases share the machine.
    crowd: u32,
    slack: u32,
    purpose: Purpose,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Purpose {
    FirstTry,
    Confirming,
}

impl Patience {
    pub fn new() -> Self {
        Self { crowd: 1, slack: 1, purpose: Purpose::FirstTry }
    }

    pub fn among(self, cases: usize) -> Self {
        Self { crowd: u32::try_from(cases).unwrap_or(u32::MAX).min(64), ..self }
    }

    /// For running a case again, alone.
    pub fn confirming(self) -> Self {
        Self { crowd: 1, slack: self.slack * CONFIRMING, purpose: Purpose::Confirming }
    }

    /// After a time-out that was not the driver's fault.
    pub fn relaxed(self) -> Self {
        Self { slack: (self.slack * 2).min(MAX_SLACK), ..self }
    }

    pub(super) fn is_confirming(self) -> bool {
        self.purpose == Purpose::Confirming
    }

    /// For one step that has to happen.
    pub(super) fn usual(self, profile: &Profile) -> Duration {
        let work = profile.pace.unwrap_or_default() * (4 + self.crowd);
        (FLOOR + profile.time_to_exit * 2 + work) * self.slack
    }

    /// Of the guest's own computing in one call, which takes milliseconds in any language.
    pub(super) fn cpu_limit(self) -> Duration {
        FLOOR / 2 * self.slack
    }

    pub(super) fn unrecorded_remote(self) -> Duration {
        FLOOR_IF_REMOTE * self.slack
    }

    /// For something that may never happen, through no fault of the driver.
    pub(super) fn brief(self, profile: &Profile) -> Duration {
        self.usual(profile) / 2
    }
}
