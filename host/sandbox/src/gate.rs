//! The one way from a driver to the host's own imports, to HTTP and to changing files.

use std::fmt::Display;
use std::sync::Arc;

use outrigger_model::{DriverError, text};
use outrigger_runner::{Call, Crash, CrashKind, Failure, Fault, HostCall, Phase};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::convert::bounded;

/// The error of a host call, of which the gate can make one up.
pub trait HostError: Display + Sized {
    /// `None` for a host call that cannot fail.
    fn injected() -> Option<Self>;
}

impl HostError for std::convert::Infallible {
    fn injected() -> Option<Self> {
        None
    }
}

impl HostError for DriverError {
    fn injected() -> Option<Self> {
        Some(Self::Unavailable("an injected fault".to_owned()))
    }
}

/// Shared by an instance and the requests that it has in flight.
pub struct Gate {
    pub call: Call,
    /// WASI's errors carry no text, so a cause such as a missing grant is noted here.
    cause: Mutex<Option<String>>,
    trap: watch::Sender<Option<Crash>>,
}

impl Gate {
    pub fn new(call: Call) -> Arc<Self> {
        Arc::new(Self { call, cause: Mutex::new(None), trap: watch::Sender::new(None) })
    }

    /// Does `work` on the driver's behalf. The outer error traps the guest.
    pub async fn pass<T, E: HostError>(
        &self,
        name: &'static str,
        detail: impl Display,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<Result<T, E>, Crash> {
        let Call { driver, kind, interceptor, .. } = &self.call;
        tracing::trace!(driver, call = %kind, "{name}");
        let Some(interceptor) = interceptor else { return Ok(work.await) };

        let failure = if E::injected().is_some() { Failure::Possible } else { Failure::Impossible };
        let host_call = HostCall { name, detail: detail.to_string(), failure };
        let apply = |fault, when: &str| match fault {
            Some(Fault::Trap) => {
                Err(Crash::new(CrashKind::Injected, format!("an injected trap {when} {name}")))
            }
            Some(Fault::Error) => Ok(E::injected()),
            None => Ok(None),
        };
        if let Some(error) =
            apply(interceptor.intercept(&host_call, Phase::Before).await, "before")?
        {
            return Ok(Err(error));
        }
        let result = work.await;
        let error = result.as_ref().err().map(E::to_string);
        let fault =
            interceptor.intercept(&host_call, Phase::After { error: error.as_deref() }).await;
        Ok(apply(fault, "after")?.map_or(result, Err))
    }

    /// For an import that only reads what the call was given.
    pub async fn tell<T>(&self, name: &'static str, value: T) -> wasmtime::Result<T> {
        let Ok(value) =
            self.pass(name, "", async { Ok::<_, std::convert::Infallible>(value) }).await?;
        Ok(value)
    }

    pub fn note(&self, cause: String) {
        tracing::debug!(driver = self.call.driver, "{}", text::escape(&cause));
        *self.cause.lock() = Some(bounded(cause));
    }

    /// Adds the latest cause to the driver's own account of a failure.
    pub fn explain(&self, message: String) -> String {
        match &*self.cause.lock() {
            Some(cause) => format!("{message} ({cause})"),
            None => message,
        }
    }

    /// Ends the call from outside the guest's stack.
    pub fn trap(&self, crash: Crash) {
        self.trap.send_replace(Some(crash));
    }

    pub async fn trapped(&self) -> Crash {
        let mut trap = self.trap.subscribe();
        loop {
            if let Some(crash) = trap.borrow_and_update().clone() {
                return crash;
            }
            let _sender_is_in_self = trap.changed().await;
        }
    }
}
