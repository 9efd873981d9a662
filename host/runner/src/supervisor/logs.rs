//! Logs of workloads that the host did not spawn.

use std::time::Duration;

use outrigger_model::{EventKind, Handle};

use super::watch::MIN_POLL;
use super::{MAX_RETRY_PAUSE, Supervisor};
use crate::backoff::Backoff;
use crate::slot::Caller;
use crate::{CallError, CallKind, Export};

/// How many times `call_timeout` a copy that keeps moving may hold up `destroy`.
const DRAIN_PERIODS: u32 = 10;

impl Supervisor {
    /// Returns once the driver says that the workload has ended and all is copied.
    pub(super) async fn copy_logs(&self, caller: &Caller<'_>, handle: &Handle) {
        let mut backoff = Backoff::new(Duration::from_millis(50), MAX_RETRY_PAUSE);
        let mut last_error = None;
        loop {
            let (handle, cursor) = (handle.clone(), self.task.log_cursor().await);
            let follow = caller.call(CallKind::Follow, Some(&self.task), |it, call| {
                it.follow(call, handle, cursor)
            });
            let pause = match follow.await {
                Ok(None) => return,
                Ok(Some(pause)) => {
                    backoff.reset();
                    pause.max(MIN_POLL)
                }
                Err(CallError::Driver(error)) if last_error.as_ref() != Some(&error) => {
                    self.task.note(EventKind::DriverFailed, format!("`follow` answered {error}"));
                    last_error = Some(error);
                    backoff.advance()
                }
                Err(_) => backoff.advance(),
            };
            tokio::time::sleep(pause).await;
        }
    }

    /// Copies what an ended workload left, for as long as the copy keeps moving.
    pub(super) async fn drain_logs(&self, handle: &Handle) {
        let copy = async {
            while let Ok(lease) = self.slot.lease(&self.host).await
                && lease.build.driver.exports(Export::Logs)
            {
                tokio::select! {
                    biased;
                    () = lease.recalled() => {}
                    () = self.copy_logs(&lease, handle) => return,
                }
            }
        };
        let stalled = async {
            self.slot.loaded().await;
            let mut before = None;
            for _ in 0..DRAIN_PERIODS {
                let cursor = Some(self.task.status.borrow().log_cursor.clone());
                if std::mem::replace(&mut before, cursor) == before {
                    return;
                }
                tokio::time::sleep(self.call_timeout()).await;
            }
        };
        tokio::select! {
            biased;
            () = copy => {}
            () = stalled => {
                let message = "the log may lack its end: the driver did not finish copying it";
                self.task.note(EventKind::LogsDropped, message);
            }
        }
    }
}
