//! Takes over a process whose keeper was killed. It is init's child by now, so its exit and its
//! descendants must be found by other means than `wait`.

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fd::BorrowedFd;
use rustix::io::Errno;
use rustix::process::{Signal, pidfd_send_signal};

use crate::ledger::Ledger;
use crate::order::{During, Order, Outcome};
use crate::output::Output;
use crate::shared::cgroup;
use crate::shared::procfs::{self, Identity, Stat};
use crate::shared::record::{Dropped, FILE_BYTES, Slot, Start};
use crate::shared::request::{Key, Request, Role, Step};
use crate::vigil::{Vigil, Wake};
use crate::{cgroups, keep, sys};

pub fn adopt(order: &Order) -> Outcome<()> {
    let request = order.request;
    let ledger = Ledger::take_over(order).during(Step::Record)?;
    let mut buffer = [0; FILE_BYTES];
    let record = ledger.read(&mut buffer).during(Step::Record)?;
    let start = Start::read(record).map_err(|_| Errno::BADMSG).during(Step::Record)?;
    let dropped = Dropped::read(record).map_or(0, |dropped| dropped.0);
    let output = match Output::open(order, &ledger, dropped) {
        // Without its FIFOs the process still needs a keeper.
        Err(Errno::NOENT) => None,
        output => output.during(Step::Record)?,
    };
    let mut vigil = Vigil { output, tether: order.tether() };
    let orphan = order.descriptor(Role::Orphan);
    let running = orphan.filter(|pidfd| !procfs::has_ended(pidfd));
    order.ready();

    let at_ms = running.and_then(|pidfd| {
        while vigil.wait(pidfd, None) == Wake::Abandoned {
            let _ = pidfd_send_signal(pidfd, Signal::KILL);
        }
        sys::unix_milliseconds()
    });
    let status = orphan.and_then(|pidfd| exit_status(pidfd, start.process));
    let end = keep::end(request, status, at_ms, start.oom_kills);
    // Long after the process has gone, its pid may have named another session.
    let session = orphan.map(|_| start.process);
    let mut pause = 1;
    while kill_leftovers(request, &ledger, session) {
        vigil.drain();
        sys::sleep(sys::milliseconds(pause));
        pause = (pause * 2).min(1000);
    }
    vigil.drain();
    ledger.close(order, end);
    Ok(())
}

fn exit_status(pidfd: BorrowedFd<'_>, process: Identity) -> Option<i32> {
    let of_zombie = || Stat::of(process.pid).ok()?.filter(|stat| stat.identity == process)?.status;
    of_zombie().or_else(|| sys::reaped_status(pidfd)).or_else(|| {
        // A pidfd hangs up when its process is reaped.
        let mut fds = [PollFd::from_borrowed_fd(pidfd, PollFlags::empty())];
        let _ = poll(&mut fds, Some(&sys::milliseconds(2000)));
        sys::reaped_status(pidfd)
    })
}

/// Says whether any descendant was still alive.
fn kill_leftovers(request: Request<'_>, ledger: &Ledger<'_>, session: Option<Identity>) -> bool {
    let kill_members = |path| cgroup::kill_members(path) == Ok(true);
    if let Some(path) = request.get(Key::ProcessCgroup) {
        cgroups::kill_at_once(request);
        return kill_members(path);
    }
    let in_cgroups = ledger.is_alone() && request.all(Key::TaskCgroup).any(kill_members);
    in_cgroups || session.is_some_and(kill_session)
}

fn kill_session(leader: Identity) -> bool {
    // A pid is not given out again while a session bears it, so this one is not ours.
    if Stat::of(leader.pid).is_ok_and(|stat| stat.is_some_and(|stat| stat.identity != leader)) {
        return false;
    }
    let mut found = false;
    let _ = keep::each_process(|stat| {
        if stat.session == leader.pid
            && let Ok(Some(pidfd)) = stat.identity.open()
            && !procfs::has_ended(&pidfd)
        {
            found = true;
            let _ = pidfd_send_signal(pidfd, Signal::KILL);
        }
    });
    found
}
