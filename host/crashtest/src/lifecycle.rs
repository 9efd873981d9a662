//! The lives that the test leads a task through.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Lifecycle {
    /// The build that starts the task. After the old one, there is a swap.
    pub first_build: Build,
    pub course: Course,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Build {
    New,
    Old,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Course {
    Exit,
    Force,
    Stop,
    /// A graceful stop for which the job names the signal.
    Signal,
    Away,
    Destroy,
    /// `start` runs without its grants to spawn and to send requests.
    Refused,
    /// A graceful stop of a workload that is frozen, and so has to be forced.
    Overdue,
}

/// The two blocks of the spec.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Workload {
    Exits,
    RunsForever,
}

impl Lifecycle {
    /// The first two show what the driver's workloads look like, which the rest rely on.
    pub fn all(first_build: Build) -> impl Iterator<Item = Self> {
        use Course::{Away, Destroy, Exit, Force, Overdue, Refused, Signal, Stop};
        let courses: &[Course] = match first_build {
            Build::New => &[Exit, Force, Stop, Signal, Away, Destroy, Refused, Overdue],
            Build::Old => &[Exit, Force, Stop, Away, Destroy],
        };
        courses.iter().map(move |&course| Self { course, first_build })
    }

    pub fn workload(self) -> Workload {
        match self.course {
            Course::Exit | Course::Away => Workload::Exits,
            _ => Workload::RunsForever,
        }
    }

    pub fn title(self) -> String {
        let course = match self.course {
            Course::Exit => "run to exit",
            Course::Force => "stop by force",
            Course::Stop => "stop gracefully",
            Course::Signal => "stop with the job's signal",
            Course::Away => "exit while the host is away",
            Course::Destroy => "destroy while running",
            Course::Refused => "fail to start",
            Course::Overdue => "stop gracefully, then by force",
        };
        match self.first_build {
            Build::New => course.to_owned(),
            Build::Old => format!("swap, then {course}"),
        }
    }
}

/// Its name in a case's id.
impl fmt::Display for Lifecycle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.first_build == Build::Old {
            f.write_str("swap-")?;
        }
        f.write_str(match self.course {
            Course::Exit => "exit",
            Course::Force => "force",
            Course::Stop => "stop",
            Course::Signal => "signal",
            Course::Away => "away",
            Course::Destroy => "destroy",
            Course::Refused => "refused",
            Course::Overdue => "overdue",
        })
    }
}
