//! All that one call to a driver may see and do.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use outrigger_model::Grants;
use outrigger_model::grants::Settings;

use crate::Task;

#[derive(Clone)]
pub struct Call {
    pub kind: CallKind,
    /// The name that the driver is loaded under.
    pub driver: String,
    /// The only task that the call can reach.
    pub task: Option<Arc<Task>>,
    pub grants: Arc<Grants>,
    /// Like `settings`, pinned for each attempt, so it stands in for `grants.allow_socket`.
    pub sockets: BTreeMap<String, PathBuf>,
    pub settings: Settings,
    pub owner: String,
    /// Holds the directories of the host's tasks, which the driver can write in other calls.
    pub allocs_dir: Option<PathBuf>,
    pub is_live: Arc<dyn Fn(&str) -> bool + Send + Sync>,
    /// How long the guest itself may compute.
    pub cpu_limit: Duration,
    /// The runner sets none. The crash test adds one on the way to the driver.
    pub interceptor: Option<Arc<dyn Interceptor>>,
}

impl Call {
    /// The most that a guest is ever allowed to compute.
    pub(crate) const MAX_CPU: Duration = Duration::from_secs(10);

    /// A call to a driver that is not loaded under any name: no task, and nothing granted.
    pub fn bare(kind: CallKind) -> Self {
        Self {
            kind,
            driver: String::new(),
            task: None,
            grants: Arc::default(),
            sockets: BTreeMap::new(),
            settings: Settings::new(),
            owner: String::new(),
            allocs_dir: None,
            is_live: Arc::new(|_| false),
            cpu_limit: Self::MAX_CPU,
            interceptor: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CallKind {
    Describe,
    Fingerprint,
    Start,
    Recover,
    Wait,
    Stop,
    Destroy,
    Follow,
    Sweep,
    Signal,
    Sample,
    Enter,
}

impl CallKind {
    /// Its name in the WIT.
    pub fn name(self) -> &'static str {
        match self {
            Self::Describe => "describe",
            Self::Fingerprint => "fingerprint",
            Self::Start => "start",
            Self::Recover => "recover",
            Self::Wait => "wait",
            Self::Stop => "stop",
            Self::Destroy => "destroy",
            Self::Follow => "follow",
            Self::Sweep => "sweep",
            Self::Signal => "signal",
            Self::Sample => "sample",
            Self::Enter => "enter",
        }
    }
}

impl fmt::Display for CallKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Sees a driver's calls to the host: all of `outrigger:driver`, HTTP requests, and changes to
/// files.
#[async_trait]
pub trait Interceptor: Send + Sync {
    /// Called before and after each one. The driver waits for the answer, for ever if need be.
    async fn intercept(&self, call: &HostCall, phase: Phase<'_>) -> Option<Fault>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostCall {
    /// Such as `process.spawn`, `task.config`, `http.request` or `file.write`.
    pub name: &'static str,
    /// What it is about, for people: a process's name, a path, a method and URL.
    pub detail: String,
    pub failure: Failure,
}

/// Whether a host call has a way to return an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    Possible,
    Impossible,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase<'a> {
    Before,
    /// It has had its effect, or failed with `error`.
    After {
        error: Option<&'a str>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Trap,
    /// The host call returns `unavailable`, an I/O error or a lost connection. It has no effect
    /// on one that cannot fail.
    Error,
}
