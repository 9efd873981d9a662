//! Disk space that is set aside, so that a task that fills the disk can still be stopped and its
//! exit stored.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rustix::fs::{FallocateFlags, fallocate, fstatvfs};

const WHOLE: u64 = 2 << 20;
/// Enough for a few commits. Whatever is filling the disk may take the rest of a slice.
const SLICE: u64 = WHOLE / 8;

pub(crate) struct Reserve(File);

impl Reserve {
    pub fn open(path: &Path) -> io::Result<Self> {
        let mut options = OpenOptions::new();
        options.write(true).create(true).mode(0o600).open(path).map(Self)
    }

    /// Gives up a slice if the disk is full, and takes all back once there is plenty.
    pub fn adjust(&self) -> io::Result<()> {
        let (disk, held) = (fstatvfs(&self.0)?, self.0.metadata()?.len());
        let free = disk.f_bavail.saturating_mul(disk.f_frsize);
        if free < SLICE / 2 {
            self.0.set_len(held.saturating_sub(SLICE))?;
        } else if held < WHOLE && free > 2 * WHOLE {
            fallocate(&self.0, FallocateFlags::empty(), 0, WHOLE)?;
        }
        Ok(())
    }
}
