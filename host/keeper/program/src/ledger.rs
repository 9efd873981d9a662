//! The keeper's side of a process's record.

use rustix::fd::{BorrowedFd, OwnedFd};
use rustix::fs::{self, AtFlags, OFlags};
use rustix::io::{self, Errno, Result};

use crate::order::Order;
use crate::shared::files;
use crate::shared::procfs::{self, Identity};
use crate::shared::record::{End, FILE_BYTES, Keeper, Slot, Stage};
use crate::shared::request::{Key, Role};
use crate::{cgroups, sys};

pub struct Ledger<'a> {
    dir: BorrowedFd<'a>,
    name: &'a str,
    file: OwnedFd,
}

impl<'a> Ledger<'a> {
    /// Makes the record, with all the space that it will ever need.
    pub fn claim(order: &'a Order) -> Result<Self> {
        let ledger = Self::open(order, Stage::Claimed, OFlags::CREATE)?;
        ledger.write_at(&[0; FILE_BYTES], 0)?;
        ledger.write(&Keeper(Identity::own()?))?;
        Ok(ledger)
    }

    /// Opens the record of a process whose keeper was killed.
    pub fn take_over(order: &'a Order) -> Result<Self> {
        let ledger = Self::open(order, Stage::Running, OFlags::empty())?;
        ledger.write(&Keeper(Identity::own()?))?;
        Ok(ledger)
    }

    fn open(order: &'a Order, stage: Stage, flags: OFlags) -> Result<Self> {
        let dir = order.descriptor(Role::Records).ok_or(Errno::BADF)?;
        let name = order.request.text(Key::Name);
        let file = files::open(dir, &*stage.file_name(name)?, flags | OFlags::RDWR)?;
        Ok(Self { dir, name, file })
    }

    /// Removes the record of a process that never executed its program.
    pub fn withdraw(order: &Order) {
        let Some(dir) = order.descriptor(Role::Records) else { return };
        for stage in [Stage::Running, Stage::Claimed] {
            let file = stage.file_name(order.request.text(Key::Name));
            let _ = file.and_then(|file| fs::unlinkat(dir, &*file, AtFlags::empty()));
        }
    }

    pub fn read<'b>(&self, buffer: &'b mut [u8; FILE_BYTES]) -> Result<&'b [u8]> {
        let len = io::pread(&self.file, &mut *buffer, 0)?;
        Ok(&buffer[..len])
    }

    pub fn write<'b, S: Slot<'b>>(&self, slot: &S) -> Result<()> {
        self.write_at(slot.encode()?.padded(), S::OFFSET)
    }

    fn write_at(&self, bytes: &[u8], offset: usize) -> Result<()> {
        let written = io::pwrite(&self.file, bytes, offset as u64)?;
        if written == bytes.len() { Ok(()) } else { Err(Errno::NOSPC) }
    }

    pub fn publish(&self, from: Stage, to: Stage) -> Result<()> {
        fs::renameat(self.dir, &*from.file_name(self.name)?, self.dir, &*to.file_name(self.name)?)
    }

    /// Whether no other process of the task is running.
    pub fn is_alone(&self) -> bool {
        let mut alone = true;
        let listed = files::each_name(self.dir, |file| {
            alone &= Stage::Running.process_of(file).is_none_or(|name| name == self.name);
        });
        listed.is_ok() && alone
    }

    /// Records the end, and removes the cgroups.
    pub fn close(&self, order: &Order, end: End) {
        // A copy-on-write file system may want space even to overwrite or rename.
        let is_full = |result| matches!(result, Err(Errno::NOSPC | Errno::DQUOT));
        let host_is_gone = || order.descriptor(Role::Host).is_none_or(procfs::has_ended);
        loop {
            let mut result = self.write(&end);
            order.locked(|| {
                cgroups::remove(order.request);
                result = result.and_then(|()| self.publish(Stage::Running, Stage::Exited));
            });
            if !is_full(result) || order.tether().is_some_and(procfs::has_ended) {
                break;
            }
            sys::sleep(sys::milliseconds(1000));
        }
        // A live host is about to store the exit durably itself, and waits for this keeper to end.
        if order.tether().is_none() && host_is_gone() {
            let _ = fs::fsync(&self.file).and_then(|()| fs::fsync(self.dir));
        }
    }
}
