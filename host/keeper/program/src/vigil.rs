//! The keeper's one way to wait: with output flowing, and no timer while the process runs.

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fd::BorrowedFd;

use crate::output::Output;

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
            if let Some(output) = &mut self.output {
                (0..2).filter(|channel| readable[*channel]).for_each(|one| output.store(one));
            }
            if abandoned && self.tether.take().is_some() {
                return Wake::Abandoned;
            }
            if happened || timeout.is_some() {
                return Wake::Event;
            }
        }
    }

    /// Stores what the FIFOs hold now. It does not wait for writers to close them.
    pub fn drain(&mut self) {
        if let Some(output) = &mut self.output {
            (0..2).for_each(|channel| output.store(channel));
        }
    }
}
