//! Processes, as the kernel sees them.

use std::fs;
use std::path::Path;
use std::process::Command;

use rustix::process::{Pid, PidfdFlags, Signal, geteuid, pidfd_open, pidfd_send_signal};
use serde_json::Value;

use crate::wait;

/// One process. A later one with the same pid is never taken for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process {
    pub pid: u32,
    started: u64,
}

impl Process {
    /// `None` if it has ended, even if it has not been reaped.
    pub fn find(pid: u32) -> Option<Self> {
        Some(Self { pid, started: Stat::read(pid)?.started })
    }

    /// The main process of a running task, from its JSON.
    #[track_caller]
    pub fn of(task: &Value) -> Self {
        let pid = task["pid"].as_u64().and_then(|pid| u32::try_from(pid).ok());
        pid.and_then(Self::find).unwrap_or_else(|| panic!("no process runs for {task:#}"))
    }

    /// Waits for a workload to write its pid and a newline to `file`. It must still run.
    #[track_caller]
    pub fn named_in(file: &Path) -> Self {
        let text = wait::for_text(file, "\n");
        let pid = text.lines().next().and_then(|line| line.trim().parse().ok());
        pid.and_then(Self::find).unwrap_or_else(|| panic!("no process has the pid {text:?}"))
    }

    pub fn is_alive(self) -> bool {
        Self::find(self.pid) == Some(self)
    }

    /// For a task's main process, its keeper.
    #[track_caller]
    pub fn parent(self) -> Self {
        self.parent_pid().and_then(Self::find).expect("the process and its parent run")
    }

    /// Does nothing if it has ended.
    pub fn signal(self, signal: Signal) {
        let pid = Pid::from_raw(self.pid.cast_signed());
        let handle = pid.and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
        if let Some(handle) = handle.filter(|_| self.is_alive()) {
            let _may_have_ended = pidfd_send_signal(handle, signal);
        }
    }

    /// Sends SIGKILL, and waits for its end.
    #[track_caller]
    pub fn kill(self) {
        self.signal(Signal::KILL);
        self.wait_for_end();
    }

    #[track_caller]
    pub fn wait_for_end(self) {
        wait::until(&format!("the end of process {}", self.pid), || !self.is_alive());
    }

    pub(crate) fn parent_pid(self) -> Option<u32> {
        Some(Stat::read(self.pid)?.parent)
    }
}

struct Stat {
    parent: u32,
    started: u64,
}

impl Stat {
    fn read(pid: u32) -> Option<Self> {
        let text = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let text = String::from_utf8_lossy(&text);
        // From the third field on: the second is a name that may hold anything.
        let fields: Vec<&str> = text.rsplit_once(')')?.1.split_whitespace().collect();
        fields.first().filter(|state| !matches!(**state, "Z" | "X"))?;
        Some(Self { parent: fields.get(1)?.parse().ok()?, started: fields.get(19)?.parse().ok()? })
    }
}

pub fn is_root() -> bool {
    geteuid().is_root()
}

/// The user that the tests run as.
pub fn user_name() -> String {
    let output = Command::new("id").arg("-un").output().expect("`id` runs");
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}
