//! A driver's stdout and stderr, which go to the host's log a line at a time.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use outrigger_model::text;
use parking_lot::Mutex;
use tokio::io::AsyncWrite;
use wasmtime_wasi::cli::{IsTerminal, StdoutStream};
use wasmtime_wasi::p2::{OutputStream, Pollable, StreamResult};

/// What one call may log. The rest is dropped.
const LOGGED_BYTES: usize = 64 << 10;
const LAST_WORDS_BYTES: usize = 600;

#[derive(Clone)]
pub struct Output(Arc<Mutex<Lines>>);

struct Lines {
    driver: String,
    task: Option<String>,
    written: Vec<u8>,
    /// How much of `written` is in the log.
    logged: usize,
}

impl Output {
    pub fn new(driver: &str, task: Option<&str>) -> Self {
        let (driver, task) = (driver.to_owned(), task.map(str::to_owned));
        Self(Arc::new(Mutex::new(Lines { driver, task, written: Vec::new(), logged: 0 })))
    }

    /// The end of the output on one line. Before a trap it usually says why.
    pub fn last_words(&self) -> String {
        let written = &self.0.lock().written;
        let tail =
            String::from_utf8_lossy(&written[written.len().saturating_sub(LAST_WORDS_BYTES)..]);
        let lines = tail.lines().filter(|line| !line.starts_with("note: run with `RUST_BACKTRACE"));
        lines.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ")
    }

    fn append(&self, bytes: &[u8]) {
        let mut lines = self.0.lock();
        let from = lines.written.len();
        let kept = &bytes[..bytes.len().min(LOGGED_BYTES - from)];
        lines.written.extend(kept);
        if let Some(newline) = kept.iter().rposition(|byte| *byte == b'\n') {
            lines.log_up_to(from + newline + 1);
        }
    }
}

impl Lines {
    fn log_up_to(&mut self, end: usize) {
        let fresh = String::from_utf8_lossy(&self.written[self.logged..end]);
        for line in fresh.lines().filter(|line| !line.is_empty()) {
            tracing::info!(driver = self.driver, task = self.task, "{}", text::escape(line));
        }
        self.logged = end;
    }
}

impl Drop for Lines {
    fn drop(&mut self) {
        self.log_up_to(self.written.len());
    }
}

impl IsTerminal for Output {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for Output {
    fn async_stream(&self) -> Box<dyn AsyncWrite + Send + Sync> {
        Box::new(self.clone())
    }

    /// The default would spawn a task for each stream, and lose what precedes a trap.
    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }
}

#[async_trait::async_trait]
impl Pollable for Output {
    async fn ready(&mut self) {}
}

impl OutputStream for Output {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        self.append(&bytes);
        Ok(())
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(LOGGED_BYTES)
    }
}

impl AsyncWrite for Output {
    fn poll_write(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.append(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
