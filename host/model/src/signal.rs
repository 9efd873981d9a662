//! Linux signals, by name and by number.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// In order from 1, as numbered on x86, Arm and RISC-V.
const NAMES: [&str; 31] = [
    "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2",
    "PIPE", "ALRM", "TERM", "STKFLT", "CHLD", "CONT", "STOP", "TSTP", "TTIN", "TTOU", "URG",
    "XCPU", "XFSZ", "VTALRM", "PROF", "WINCH", "IO", "PWR", "SYS",
];
const REALTIME_MIN: i32 = 34;
const REALTIME_MAX: i32 = 64;

/// A valid signal. It parses from `SIGUSR1`, `usr1` or `10`, and prints as the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Signal(i32);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a signal: give a name such as SIGTERM, or a number from 1 to 64")]
pub struct UnknownSignal(String);

impl Signal {
    pub const INT: Self = Self(2);
    pub const KILL: Self = Self(9);
    pub const USR1: Self = Self(10);
    pub const TERM: Self = Self(15);
    pub const STOP: Self = Self(19);

    pub fn from_number(number: i32) -> Option<Self> {
        (1..=REALTIME_MAX).contains(&number).then_some(Self(number))
    }

    pub fn number(self) -> i32 {
        self.0
    }
}

impl FromStr for Signal {
    type Err = UnknownSignal;

    fn from_str(text: &str) -> Result<Self, UnknownSignal> {
        let upper = text.to_ascii_uppercase();
        let name = upper.strip_prefix("SIG").unwrap_or(&upper);
        let offset = |rest: &str| rest.parse::<u8>().ok().map(i32::from);
        let number = match name {
            "IOT" => Some(6),
            "RTMIN" => Some(REALTIME_MIN),
            "RTMAX" => Some(REALTIME_MAX),
            _ => match name.strip_prefix("RTMIN+") {
                Some(rest) => offset(rest).map(|offset| REALTIME_MIN + offset),
                None => (1..).zip(NAMES).find(|(_, known)| *known == name).map(|(n, _)| n),
            },
        };
        number
            .or_else(|| offset(name))
            .and_then(Self::from_number)
            .ok_or_else(|| UnknownSignal(text.to_owned()))
    }
}

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (1..).zip(NAMES).find(|(number, _)| *number == self.0) {
            Some((_, name)) => write!(f, "SIG{name}"),
            None if self.0 >= REALTIME_MIN => write!(f, "SIGRTMIN+{}", self.0 - REALTIME_MIN),
            None => write!(f, "SIG{}", self.0),
        }
    }
}

impl TryFrom<String> for Signal {
    type Error = UnknownSignal;

    fn try_from(text: String) -> Result<Self, UnknownSignal> {
        text.parse()
    }
}

impl From<Signal> for String {
    fn from(signal: Signal) -> Self {
        signal.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_signal_parses_from_its_own_name() {
        for signal in (1..=64).filter_map(Signal::from_number) {
            assert_eq!(signal.to_string().parse(), Ok(signal));
        }
    }

    #[test]
    fn three_spellings_agree_and_the_rest_are_refused() {
        for text in ["SIGUSR1", "usr1", "10"] {
            assert_eq!(text.parse::<Signal>().unwrap().number(), 10);
        }
        for text in ["", "0", "65", "-9", "SIG", "SIGNOPE", "RTMIN+31"] {
            assert!(text.parse::<Signal>().is_err(), "{text}");
        }
    }
}
