//! Sleeping until a time on the wall clock. A monotonic sleep would be wrong after the clock is
//! set or the machine is suspended, unless it woke from time to time to check.

use std::io;
use std::os::fd::OwnedFd;

use outrigger_model::Timestamp;
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

pub(crate) struct Alarm(AsyncFd<OwnedFd>);

impl Alarm {
    pub fn new() -> io::Result<Self> {
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        let timer = timerfd_create(TimerfdClockId::Realtime, flags)?;
        // SAFETY: an `OwnedFd` keeps its descriptor open, and the same, for as long as it lives,
        // and nothing here takes it out of the `AsyncFd`.
        Ok(Self(unsafe { AsyncFd::register_with_interest(timer, Interest::READABLE) }?))
    }

    /// With no time, it never returns.
    pub async fn sleep_until(&self, time: Option<Timestamp>) -> io::Result<()> {
        let never = Timespec::default();
        let it_value = time.map_or(never, |time| Timespec {
            tv_sec: time.as_second(),
            tv_nsec: time.subsec_nanosecond().into(),
        });
        let setting = Itimerspec { it_interval: never, it_value };
        timerfd_settime(&self.0, TimerfdTimerFlags::ABSTIME, &setting)?;
        let read = |timer: &OwnedFd| Ok(rustix::io::read(timer, &mut [0; 8]).map(drop)?);
        self.0.async_io(Interest::READABLE, read).await
    }
}
