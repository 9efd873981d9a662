//! Output that a driver copies to the task's logs, kept in step with the driver's cursor.

use std::sync::Arc;

use outrigger_model::DriverError;
use outrigger_model::attempt::{LogAppend, Status};
use outrigger_model::task::Channel;

use super::Task;

impl Task {
    pub async fn write_log(
        self: &Arc<Self>,
        channel: Channel,
        bytes: Vec<u8>,
        cursor: Option<String>,
    ) -> Result<(), DriverError> {
        let (task, turn) = (self.clone(), self.log_write.clone().lock_owned().await);
        // On its own, so that a call cut off between the bytes and the cursor repeats no line.
        let written = tokio::spawn(async move {
            let _turn = turn;
            task.append(channel, &bytes, cursor).await
        });
        written.await.map_err(unavailable)?
    }

    pub(crate) async fn log_cursor(&self) -> Option<String> {
        let _no_write_in_flight = self.log_write.lock().await;
        self.cursor_reached().await
    }

    async fn append(
        &self,
        channel: Channel,
        bytes: &[u8],
        cursor: Option<String>,
    ) -> Result<(), DriverError> {
        let write = async || self.processes.write_log(channel, bytes).await.map_err(unavailable);
        let Some(cursor) = cursor else { return write().await };
        match self.processes.log_end(channel).await.map_err(unavailable)? {
            Some(at) => {
                let cursor_before = self.cursor_reached().await;
                let append = LogAppend { at, bytes: bytes.len() as u64, cursor_before };
                self.store_cursor(cursor, Some(append)).await?;
                write().await
            }
            // A pipe cannot be asked what it got, and a repeat is better than a gap.
            None => {
                write().await?;
                self.store_cursor(cursor, None).await
            }
        }
    }

    async fn store_cursor(
        &self,
        cursor: String,
        append: Option<LogAppend>,
    ) -> Result<(), DriverError> {
        let advance = move |status: &mut Status| {
            (status.log_cursor, status.log_append) = (Some(cursor), append)
        };
        self.write(advance, Vec::new()).await.map_err(unavailable)
    }

    async fn cursor_reached(&self) -> Option<String> {
        let (cursor, append) = {
            let status = self.status.borrow();
            (status.log_cursor.clone(), status.log_append.clone())
        };
        let Some(LogAppend { at, bytes, cursor_before }) = append else { return cursor };
        match self.processes.log_has_grown(at, bytes).await {
            Ok(true) => cursor,
            Ok(false) | Err(_) => cursor_before,
        }
    }
}

fn unavailable(error: impl ToString) -> DriverError {
    DriverError::Unavailable(error.to_string())
}
