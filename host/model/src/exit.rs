//! How a task or a process ended.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Signal;

/// There is no default: a status that nobody saw is `Unknown`, with the reason.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Termination {
    Code(i32),
    Signal(Signal),
    Unknown(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exit {
    pub termination: Termination,
    /// From the kernel's or the engine's own count, never from the code.
    pub out_of_memory: bool,
    pub at: Option<Timestamp>,
}

impl Exit {
    pub fn unknown(reason: impl Into<String>) -> Self {
        Self { termination: Termination::Unknown(reason.into()), out_of_memory: false, at: None }
    }

    pub fn is_success(&self) -> bool {
        self.termination == Termination::Code(0)
    }

    pub fn was_seen(&self) -> bool {
        !matches!(self.termination, Termination::Unknown(_))
    }

    /// The status that a shell would show. A failure never wraps round to 0.
    pub fn shell_status(&self) -> Option<u8> {
        match self.termination {
            Termination::Code(code) => Some(u8::try_from(code).unwrap_or(u8::MAX)),
            Termination::Signal(signal) => u8::try_from(128 + signal.number()).ok(),
            Termination::Unknown(_) => None,
        }
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.termination {
            Termination::Code(code) => write!(f, "exit code {code}")?,
            Termination::Signal(signal) => write!(f, "signal {signal}")?,
            Termination::Unknown(reason) => write!(f, "an unknown exit ({reason})")?,
        }
        if self.out_of_memory {
            f.write_str(", out of memory")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_code_zero_gives_status_zero() {
        let status = |termination| Exit { termination, ..Exit::unknown("") }.shell_status();
        assert_eq!(status(Termination::Code(0)), Some(0));
        assert_eq!(status(Termination::Code(256)), Some(255));
        assert_eq!(status(Termination::Code(-1)), Some(255));
        assert_eq!(status(Termination::Signal(Signal::KILL)), Some(137));
        assert_eq!(status(Termination::Unknown("rebooted".into())), None);
    }
}
