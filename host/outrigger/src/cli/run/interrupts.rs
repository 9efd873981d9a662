//! The signals that ask `run` to stop.

use std::time::Duration;
use std::{fs, io};

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{Instant, sleep_until};

/// `timeout` signals its child and then its whole group. Signals this close are one request.
const ECHO: Duration = Duration::from_millis(50);

pub struct Interrupts {
    interrupt: Signal,
    terminate: Signal,
    /// `None` under `nohup`.
    hangup: Option<Signal>,
    /// A signal that was heard, and when its echoes are over.
    heard: Option<(&'static str, Instant)>,
    count: u32,
}

impl Interrupts {
    pub fn catch() -> io::Result<Self> {
        let hangup = SignalKind::hangup();
        Ok(Self {
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
            hangup: (!is_ignored(hangup)).then(|| signal(hangup)).transpose()?,
            heard: None,
            count: 0,
        })
    }

    /// The name of the next one. A call that is dropped loses nothing.
    pub async fn next(&mut self) -> &'static str {
        loop {
            let quiet_at = self.heard.map_or_else(Instant::now, |(_, at)| at);
            let name = tokio::select! {
                biased;
                _ = self.interrupt.recv() => "SIGINT",
                _ = self.terminate.recv() => "SIGTERM",
                // A terminal that closes can send two, and neither is a demand.
                Some(()) = async { self.hangup.as_mut()?.recv().await }, if self.count == 0 => "SIGHUP",
                Some((name, _)) = async { sleep_until(quiet_at).await; self.heard }, if self.heard.is_some() => {
                    (self.heard, self.count) = (None, self.count + 1);
                    return name;
                }
            };
            self.heard.get_or_insert((name, Instant::now() + ECHO));
        }
    }

    /// How many [`Self::next`] has returned.
    pub fn count(&self) -> u32 {
        self.count
    }
}

fn is_ignored(kind: SignalKind) -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (kind.as_raw_value() - 1) & 1 == 1)
}
