//! Makes and removes the cgroups that the host has planned.

use core::ffi::CStr;

use rustix::fs::{self, CWD, Mode};
use rustix::io::{Errno, Result};

use crate::order::{During, Outcome};
use crate::shared::request::{Key, Request, Step};
use crate::shared::{cgroup, files};

/// Another host may remove an unused parent at any moment, even one that was just made.
const TRIES: usize = 100;

pub fn make(request: Request<'static>) -> Outcome<()> {
    let mut made = make_own(request);
    for _ in 0..TRIES {
        let missing = made.is_err_and(|why| matches!(why.errno, Errno::NOENT | Errno::NODEV));
        if !missing || !request.has(Key::Parent) {
            break;
        }
        made = make_parents(request).and_then(|()| make_own(request));
    }
    made
}

fn make_own(request: Request<'static>) -> Outcome<()> {
    for path in request.all(Key::Make) {
        make_dir(path, Mode::from_raw_mode(0o755)).about(Step::Cgroup, path)?;
    }
    for ((key, path), (_, value)) in request.entries().zip(request.entries().skip(1)) {
        let optional = key == Key::SetIfPresent as u8;
        if optional || key == Key::Set as u8 {
            match files::write(CWD, path, value.to_bytes()) {
                Err(Errno::NOENT) if optional => {}
                written => written.about(Step::Cgroup, path)?,
            }
        }
    }
    Ok(())
}

fn make_parents(request: Request<'static>) -> Outcome<()> {
    let mut parent = c"";
    for (key, value) in request.entries() {
        if key == Key::Parent as u8 {
            parent = value;
            make_dir(parent, cgroup::PARENT_MODE).about(Step::Cgroup, parent)?;
        } else if key == Key::Controllers as u8 {
            files::open_dir(CWD, parent)
                .and_then(|dir| files::write(dir, c"cgroup.subtree_control", value.to_bytes()))
                .about(Step::Cgroup, parent)?;
        }
    }
    Ok(())
}

fn make_dir(path: &CStr, mode: Mode) -> Result<()> {
    fs::mkdir(path, mode).or_else(|error| if error == Errno::EXIST { Ok(()) } else { Err(error) })
}

/// Removes those that no other process of the task is in. Call it under the task's lock.
pub fn remove(request: Request<'_>) {
    for path in request.all(Key::Make).rev() {
        let _ = fs::rmdir(path);
    }
    if request.has(Key::EndWithHost) {
        request.all(Key::Parent).rev().for_each(cgroup::remove_parent);
    }
}

pub fn oom_kills(request: Request<'_>) -> u64 {
    request.get(Key::Memory).and_then(cgroup::oom_kills).unwrap_or(0)
}

/// Kills the process's own cgroup in one step, which no fork can outrun. Only version 2 can.
pub fn kill_at_once(request: Request<'_>) {
    if let Some(path) = request.get(Key::ProcessCgroup) {
        let _ = files::open_dir(CWD, path).and_then(|dir| files::write(dir, c"cgroup.kill", b"1"));
    }
}
