//! Logs of workloads that the host did not spawn.

use std::time::Duration;

use outrigger_model::{EventKind, Handle, spoken};

use super::watch::MIN_POLL;
use super::{MAX_RETRY_PAUSE, Supervisor};
use crate::backoff::Backoff;
use crate::slot::Caller;
use crate::{CallError, CallKind};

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
    pub(super) async fn drain_logs(&self, caller: &Caller<'_>, handle: &Handle) {
        let stalled = async {
            let mut before = self.task.log_cursor().await;
            loop {
                tokio::time::sleep(self.call_timeout()).await;
                let now = self.task.status.borrow().log_cursor.clone();
                if std::mem::replace(&mut before, now) == before {
                    return;
                }
            }
        };
        tokio::select! {
            () = self.copy_logs(caller, handle) => {}
            () = stalled => {
                let patience = spoken(self.call_timeout());
                let message = format!("the log may lack its end: the driver copied nothing for {patience}");
                self.task.note(EventKind::LogsDropped, message);
            }
        }
    }
}
