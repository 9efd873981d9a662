//! Pauses between retries.

use std::time::Duration;

/// Doubles, up to a cap.
pub(crate) struct Backoff {
    first: Duration,
    next: Duration,
    cap: Duration,
}

impl Backoff {
    pub fn new(first: Duration, cap: Duration) -> Self {
        let first = first.min(cap);
        Self { first, next: first, cap }
    }

    /// For retries that have a deadline, or that someone waits for.
    pub fn brisk() -> Self {
        Self::new(Duration::from_millis(10), Duration::from_secs(1))
    }

    pub fn advance(&mut self) -> Duration {
        let pause = self.next;
        self.next = pause.saturating_mul(2).min(self.cap);
        pause
    }

    pub async fn pause(&mut self) {
        tokio::time::sleep(self.advance()).await;
    }

    pub fn reset(&mut self) {
        self.next = self.first;
    }
}
