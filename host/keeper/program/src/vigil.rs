//! The keeper's one way to wait: with output flowing, and no timer while the process runs.

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fd::BorrowedFd;

use crate::output::{BUSY_BYTES, Output};

/// After a small write, more may gather for this long. A wake-up for each would slow the task.
const GATHERING: Timespec = Timespec { tv_sec: 0, tv_nsec: 200_000 };

pub struct Vigil<'a> {
    pub output: Option<Output<'a>>,
    /// Becomes readable when the process must be killed.
    pub tether: Option<BorrowedFd<'a>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wake {
    /// The descriptor is readable, or the time is up.
    Event,
    /// Reported once.
    Abandoned,
}

impl Vigil<'_> {
    /// Waits for `event` to be readable. With a `timeout`, output too ends the wait.
    pub fn wait(&mut self, event: BorrowedFd<'_>, timeout: Option<&Timespec>) -> Wake {
        loop {
            let fifo = |channel| self.output.as_ref().map(|output| output.fifo(channel));
            // `event` stands in for whatever is absent.
            let mut fds = [Some(event), self.tether, fifo(0), fifo(1)]
                .map(|fd| PollFd::from_borrowed_fd(fd.unwrap_or(event), PollFlags::IN));
            let _ = poll(&mut fds, timeout);
            let [happened, abandoned, readable @ ..] = fds.map(|fd| !fd.revents().is_empty());
            let stored = self.store(readable);
            if abandoned && self.tether.take().is_some() {
                return Wake::Abandoned;
            }
            if happened || timeout.is_some() {
                return Wake::Event;
            }
            if stored < BUSY_BYTES {
                let _ = poll(&mut [PollFd::new(&event, PollFlags::IN)], Some(&GATHERING));
            }
        }
    }

    /// Stores what the FIFOs hold now. It does not wait for writers to close them.
    pub fn drain(&mut self) {
        self.store([true; 2]);
    }

    fn store(&mut self, channels: [bool; 2]) -> usize {
        let Some(output) = &mut self.output else { return 0 };
        (0..2).filter(|channel| channels[*channel]).map(|channel| output.store(channel)).sum()
    }
}
