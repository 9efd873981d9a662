//! The keeper, which is each task process's parent, and its client.
//!
//! Internal to Outrigger: only the `outrigger` package is public API.

use std::path::{Path, PathBuf};
use std::time::Duration;

use outrigger_model::task::{Channel, Usage};
use outrigger_model::{Exit, Signal, TaskSpec};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifetime {
    OutliveHost,
    EndWithHost,
}

#[derive(Clone, Debug)]
pub struct KeeperConfig {
    pub records_dir: PathBuf,
    pub logs_dir: PathBuf,
    pub cgroup_parent: String,
    pub lifetime: Lifetime,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum KeeperError {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    Failed(String),
}

fn unbuilt<T>() -> Result<T, KeeperError> {
    Err(KeeperError::Unavailable("this build has no keeper".into()))
}

pub fn raise_descriptor_limit() {}

#[derive(Clone)]
pub struct Keepers(KeeperConfig);

impl Keepers {
    pub fn open(config: KeeperConfig) -> Result<Self, KeeperError> {
        Ok(Self(config))
    }
    pub fn not_enforced(&self) -> Vec<String> {
        Vec::new()
    }
    pub fn recorded_ids(&self) -> Result<Vec<String>, KeeperError> {
        unbuilt()
    }
    pub fn task(&self, _id: &str, _spec: &TaskSpec) -> TaskProcesses {
        TaskProcesses(watch::Sender::new(0))
    }
    pub fn log_dir(&self, id: &str) -> PathBuf {
        self.0.logs_dir.join(id)
    }
    pub async fn close(&self) {}
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Command {
    pub program: PathBuf,
    pub argv: Vec<String>,
    pub env: Vec<(String, String)>,
    pub cwd: PathBuf,
    pub user: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ProcessState {
    Running(u32),
    Exited(Exit),
}

#[derive(Clone)]
pub struct TaskProcesses(watch::Sender<u64>);

impl TaskProcesses {
    pub async fn spawn(&self, _name: &str, _command: Command) -> Result<(), KeeperError> {
        unbuilt()
    }
    pub async fn status(&self, _name: &str) -> Result<Option<ProcessState>, KeeperError> {
        unbuilt()
    }
    pub async fn signal(&self, _name: &str, _signal: Signal) -> Result<(), KeeperError> {
        unbuilt()
    }
    pub async fn kill(&self, _name: &str) -> Result<(), KeeperError> {
        unbuilt()
    }
    pub async fn list(&self) -> Result<Vec<(String, ProcessState)>, KeeperError> {
        unbuilt()
    }
    pub fn exits(&self) -> watch::Receiver<u64> {
        self.0.subscribe()
    }
    pub async fn usage(&self) -> Usage {
        Usage::default()
    }
    pub async fn write_log(&self, _channel: Channel, _bytes: &[u8]) -> Result<(), KeeperError> {
        unbuilt()
    }
    pub async fn dropped_log_bytes(&self) -> u64 {
        0
    }
    pub async fn exec(
        &self,
        _command: Command,
        _terminal: Option<TerminalSize>,
    ) -> Result<ExecSession, KeeperError> {
        unbuilt()
    }
    pub async fn remove(&self) -> Result<(), KeeperError> {
        unbuilt()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TerminalSize {
    pub rows: u16,
    pub columns: u16,
}

/// A command run beside a task. Its parts may be moved apart.
pub struct ExecSession {
    /// Dropping it is the end of input.
    pub stdin: Box<dyn AsyncWrite + Send + Unpin>,
    pub stdout: Box<dyn AsyncRead + Send + Unpin>,
    /// Empty with a terminal.
    pub stderr: Box<dyn AsyncRead + Send + Unpin>,
    pub process: ExecProcess,
}

/// Dropping it kills the command and its descendants.
pub struct ExecProcess(());

impl ExecProcess {
    pub fn resize(&self, _size: TerminalSize) -> Result<(), KeeperError> {
        unbuilt()
    }
    pub async fn wait(&self) -> Exit {
        Exit::unknown("this build has no keeper")
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Output {
    pub exit: Exit,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

pub async fn run_helper(
    _command: Command,
    _stdin: Vec<u8>,
    _timeout: Duration,
) -> Result<Output, KeeperError> {
    unbuilt()
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Account {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    pub home: Option<PathBuf>,
    pub groups: Vec<u32>,
}

pub fn account(_user: Option<&str>) -> Result<Account, KeeperError> {
    unbuilt()
}

pub struct LogReader(());

impl LogReader {
    pub fn new(_log_dir: &Path, _channel: Channel) -> Self {
        Self(())
    }
    /// Skips to the last `lines` lines. Call it before reading.
    pub async fn tail(&mut self, _lines: usize) -> Result<(), KeeperError> {
        unbuilt()
    }
    /// The next bytes, or `None` at the present end.
    pub async fn read(&mut self) -> Result<Option<Vec<u8>>, KeeperError> {
        unbuilt()
    }
    /// The next bytes, waiting for them. `None` once `finished` is cancelled and all is read.
    pub async fn follow(
        &mut self,
        _finished: &CancellationToken,
    ) -> Result<Option<Vec<u8>>, KeeperError> {
        unbuilt()
    }
}
