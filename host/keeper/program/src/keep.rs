//! Starts a process and sees it to its end, as its parent.

use rustix::fd::{AsFd, OwnedFd};
use rustix::fs::CWD;
use rustix::io::{self, Errno, Result};
use rustix::process::{self, Pid, Signal, WaitOptions};

use crate::ledger::Ledger;
use crate::order::{self, During, Order, Outcome};
use crate::output::{self, Output};
use crate::shared::files;
use crate::shared::procfs::{self, Identity, Stat};
use crate::shared::record::{End, Slot, Stage, Start};
use crate::shared::request::{Key, Request, Role, Step};
use crate::vigil::{Vigil, Wake};
use crate::{cgroups, child, sys};

/// A process of the task, with a record and logs.
pub fn recorded(order: &Order) -> Outcome<()> {
    keep_recorded(order).inspect_err(|_| {
        Ledger::withdraw(order);
        cgroups::remove(order.request);
    })
}

/// Fails only before the program executes.
fn keep_recorded(order: &Order) -> Outcome<()> {
    let request = order.request;
    let ledger = Ledger::claim(order).during(Step::Record)?;
    let fifos = order.descriptor(Role::Logs).map(|_| output::make_fifos(order));
    let fifos = fifos.transpose().during(Step::Record)?;
    let output = Output::open(order, &ledger, 0).during(Step::Record)?;
    let family = Family::prepare(request)?;
    let stdio = match &fifos {
        Some([stdout, stderr]) => [Some(stdout.as_fd()), Some(stderr.as_fd())],
        None => [order.descriptor(Role::Stdout), order.descriptor(Role::Stderr)],
    };
    let main = child::start(order, stdio, &|| {
        ledger.write(&Start {
            boot: request.text(Key::Boot),
            process: Identity::own()?,
            sequence: request.number(Key::Sequence).ok_or(Errno::BADMSG)?,
            oom_kills: family.oom_kills,
            cgroup_parent: request.text(Key::CgroupParent),
        })?;
        ledger.publish(Stage::Claimed, Stage::Running)
    })?;
    order.ready();
    drop(fifos);
    let end = family.see_out(main, Vigil { output, tether: order.tether() });
    ledger.close(order, end);
    Ok(())
}

/// A command that lasts only while the host holds the socket.
pub fn attached(order: &Order) -> Outcome<()> {
    let stdio = [order.descriptor(Role::Stdout), order.descriptor(Role::Stderr)];
    let (family, main) = Family::prepare(order.request)
        .and_then(|family| Ok((family, child::start(order, stdio, &|| Ok(()))?)))
        .inspect_err(|_| cgroups::remove(order.request))?;
    order.ready();
    let end = family.see_out(main, Vigil { output: None, tether: Some(order::socket()) });
    order.locked(|| cgroups::remove(order.request));
    order::send(end.encode().during(Step::Record)?.as_bytes());
    Ok(())
}

/// How a process ended, given the cgroup's count of kills when it started.
pub fn end(request: Request<'_>, status: Option<i32>, at_ms: Option<i64>, oom_kills: u64) -> End {
    // A process that lost a child to the limit and still succeeded did not end for lack of memory.
    let out_of_memory = status != Some(0) && cgroups::oom_kills(request) > oom_kills;
    End { status, out_of_memory, at_ms }
}

/// The main process and all its descendants. As their subreaper, the keeper is the parent of
/// every orphan among them, so none is left once it has no children.
struct Family {
    request: Request<'static>,
    signals: OwnedFd,
    oom_kills: u64,
}

impl Family {
    fn prepare(request: Request<'static>) -> Outcome<Self> {
        process::set_child_subreaper(Some(process::getpid())).during(Step::Prepare)?;
        let signals = sys::child_signals().during(Step::Prepare)?;
        cgroups::make(request)?;
        Ok(Self { request, signals, oom_kills: cgroups::oom_kills(request) })
    }

    fn see_out(&self, main: Pid, mut vigil: Vigil<'_>) -> End {
        let mut status = None;
        while status.is_none() {
            if vigil.wait(self.signals.as_fd(), None) == Wake::Abandoned {
                // Not yet reaped, so the pid is still its own.
                let _ = process::kill_process(main, Signal::KILL);
            }
            self.reap(|pid, reaped| status = status.or((pid == main).then_some(reaped)));
        }
        let end = end(self.request, status, sys::unix_milliseconds(), self.oom_kills);
        while self.reap(|_, _| ()) {
            cgroups::kill_at_once(self.request);
            let _ = kill_children();
            // A grandchild becomes a child without a signal if its parent was not ours.
            vigil.wait(self.signals.as_fd(), Some(&sys::milliseconds(100)));
        }
        vigil.drain();
        end
    }

    /// Reaps the children that have ended, and says whether others remain.
    fn reap(&self, mut reaped: impl FnMut(Pid, i32)) -> bool {
        let _ = io::read(&self.signals, &mut [0; 128]);
        loop {
            match process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) => reaped(pid, status.as_raw()),
                Ok(None) => return true,
                Err(_) => return false,
            }
        }
    }
}

/// A child's pid is its own until it is reaped, so these signals reach no stranger.
fn kill_children() -> Result<()> {
    let kill = |pid: u32| {
        let _ = Pid::from_raw(pid as i32).map(|pid| process::kill_process(pid, Signal::KILL));
    };
    if let Ok(list) = files::read(CWD, c"/proc/thread-self/children", &mut [0; 4096]) {
        procfs::pids(list).for_each(kill);
        return Ok(());
    }
    let keeper = Identity::own()?.pid;
    each_process(|stat| {
        if stat.parent == keeper {
            kill(stat.identity.pid);
        }
    })
}

pub fn each_process(mut visit: impl FnMut(Stat)) -> Result<()> {
    files::each_name(files::open_dir(CWD, c"/proc")?, |name| {
        if let Ok(Ok(Some(stat))) = name.parse().map(Stat::of) {
            visit(stat);
        }
    })
}
