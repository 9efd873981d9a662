//! What a driver is: `wit/driver.wit`, as the runner sees it.

use std::borrow::Cow;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use outrigger_keeper::Command;
use outrigger_model::driver::{
    Description, Destruction, NodeReport, Progress, Recovery, StopRequest,
};
use outrigger_model::task::Usage;
use outrigger_model::{DriverError, Grants, Handle, Signal};
use sha2::{Digest, Sha256};

use crate::{Call, Error};

/// One build of a driver. It keeps nothing between calls, and a call may be dropped at any point.
#[async_trait]
pub trait Driver: Send + Sync {
    fn description(&self) -> &Description;
    /// The interfaces that it imports.
    fn imports(&self) -> &[String];
    fn exports(&self, export: Export) -> bool;

    async fn fingerprint(&self, call: Call) -> CallResult<NodeReport>;
    async fn start(&self, call: Call) -> CallResult<Handle>;
    async fn recover(&self, call: Call, handle: Option<Handle>) -> CallResult<Recovery>;
    async fn wait(&self, call: Call, handle: Handle) -> CallResult<Progress>;
    async fn stop(&self, call: Call, handle: Handle, request: StopRequest) -> CallResult<()>;
    async fn destroy(&self, call: Call, handle: Option<Handle>) -> CallResult<Destruction>;

    /// `Some` is when to call again.
    async fn follow(
        &self,
        call: Call,
        handle: Handle,
        cursor: Option<String>,
    ) -> CallResult<Option<Duration>>;
    async fn sweep(&self, call: Call) -> CallResult<Vec<String>>;
    async fn signal(&self, call: Call, handle: Handle, signal: Signal) -> CallResult<()>;
    async fn sample(&self, call: Call, handle: Handle) -> CallResult<Usage>;
    /// The command has passed the driver's grants.
    async fn enter(
        &self,
        call: Call,
        handle: Handle,
        argv: Vec<String>,
        tty: bool,
    ) -> CallResult<Command>;
}

/// Turns components into drivers.
#[async_trait]
pub trait Loader: Send + Sync {
    async fn load(&self, component: &Component) -> Result<Arc<dyn Driver>, Error>;
    /// Refuses grants that are malformed, or that would let a driver out of its sandbox.
    fn check_grants(&self, grants: &Grants) -> Result<(), Error>;
}

/// The optional interfaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Export {
    Logs,
    Cleanup,
    Signals,
    Stats,
    ExecCommand,
}

impl Export {
    pub const ALL: [Self; 5] =
        [Self::Logs, Self::Cleanup, Self::Signals, Self::Stats, Self::ExecCommand];

    /// Its name in the WIT.
    pub fn name(self) -> &'static str {
        match self {
            Self::Logs => "logs",
            Self::Cleanup => "cleanup",
            Self::Signals => "signals",
            Self::Stats => "stats",
            Self::ExecCommand => "exec-command",
        }
    }
}

pub type CallResult<T> = Result<T, CallError>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum CallError {
    /// The driver answered, with an error.
    #[error(transparent)]
    Driver(#[from] DriverError),
    #[error(transparent)]
    Crash(#[from] Crash),
}

/// A call that ended without an answer. One that the host cancels is no crash.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Crash {
    pub kind: CrashKind,
    pub message: String,
    /// The guest's frames, innermost first.
    pub backtrace: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CrashKind {
    Trap,
    Exit,
    Limit,
    Deadline,
    /// An [`Interceptor`](crate::Interceptor) or a drill asked for it.
    Injected,
}

impl Crash {
    pub fn new(kind: CrashKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), backtrace: Vec::new() }
    }
}

/// The bytes of a `.wasm` file, not yet checked.
#[derive(Clone)]
pub struct Component {
    bytes: Arc<Cow<'static, [u8]>>,
    digest: String,
}

impl Component {
    /// Several times a driver with a whole language runtime inside.
    pub const MAX_BYTES: u64 = 128 << 20;

    pub fn new(bytes: impl Into<Cow<'static, [u8]>>) -> Self {
        let bytes = bytes.into();
        Self { digest: format!("{:x}", Sha256::digest(&bytes)), bytes: Arc::new(bytes) }
    }

    pub fn read(path: &Path) -> Result<Self, Error> {
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(Self::MAX_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| Error::io("read", path, &error))?;
        if bytes.len() as u64 > Self::MAX_BYTES {
            let (path, limit) = (path.display(), Self::MAX_BYTES >> 20);
            return Err(Error::Invalid(format!(
                "{path} is over the {limit} MiB limit for a driver"
            )));
        }
        Ok(Self::new(bytes))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// SHA-256, in hex.
    pub fn digest(&self) -> &str {
        &self.digest
    }
}
