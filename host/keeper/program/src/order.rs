//! The host's request, and the socket on which it waits for an answer.

use core::ffi::CStr;
use core::mem::MaybeUninit;
use core::{ptr, slice};

use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::fs::{self, FlockOperation};
use rustix::io::{self, Errno, IoSlice, IoSliceMut};
use rustix::mm::{self, MapFlags, ProtFlags};
use rustix::net::{self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};

use crate::shared::request::{Key, READY, Refusal, Request, Role, Sender, Step};

pub type Outcome<T> = Result<T, Refusal<'static>>;

/// Says what an error was about.
pub trait During<T>: Sized {
    fn about(self, step: Step, subject: &'static CStr) -> Outcome<T>;

    fn during(self, step: Step) -> Outcome<T> {
        self.about(step, c"")
    }
}

impl<T> During<T> for io::Result<T> {
    fn about(self, step: Step, subject: &'static CStr) -> Outcome<T> {
        self.map_err(|errno| Refusal { step, errno, subject: subject.to_bytes() })
    }
}

pub struct Order {
    pub request: Request<'static>,
    descriptors: [Option<OwnedFd>; Role::COUNT],
}

impl Order {
    pub fn receive() -> io::Result<Self> {
        let mut roles = [0; Role::COUNT];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(Role::COUNT))];
        let mut ancillary = RecvAncillaryBuffer::new(&mut space);
        let mut payload = [IoSliceMut::new(&mut roles)];
        let sent = net::recvmsg(socket(), &mut payload, &mut ancillary, RecvFlags::CMSG_CLOEXEC)?;
        let mut descriptors = [const { None }; Role::COUNT];
        if let Some(RecvAncillaryMessage::ScmRights(fds)) = ancillary.drain().next() {
            for (role, fd) in roles.into_iter().zip(fds) {
                *descriptors.get_mut(usize::from(role)).ok_or(Errno::BADMSG)? = Some(fd);
            }
        }
        if descriptors.iter().flatten().count() != sent.bytes {
            return Err(Errno::MFILE);
        }
        let file = descriptors[Role::Request as usize].take().ok_or(Errno::BADMSG)?;
        let len = fs::fstat(&file)?.st_size as usize;
        // SAFETY: the host has finished with the file, and the mapping is never undone.
        let request = unsafe {
            let start = mm::mmap(ptr::null_mut(), len, ProtFlags::READ, MapFlags::PRIVATE, file, 0);
            Request(slice::from_raw_parts(start?.cast(), len))
        };
        Ok(Self { request, descriptors })
    }

    pub fn descriptor(&self, role: Role) -> Option<BorrowedFd<'_>> {
        self.descriptors[role as usize].as_ref().map(AsFd::as_fd)
    }

    pub fn require(&self, role: Role) -> Outcome<BorrowedFd<'_>> {
        self.descriptor(role).ok_or(Errno::BADF).during(Step::Prepare)
    }

    /// The host's pidfd, if the process must not outlive the host.
    pub fn tether(&self) -> Option<BorrowedFd<'_>> {
        self.descriptor(Role::Host).filter(|_| self.request.has(Key::EndWithHost))
    }

    /// Gives up the task's lock, which came with the request, and tells the host.
    pub fn ready(&self) {
        self.lock(FlockOperation::Unlock);
        answer(READY, b"");
    }

    /// Runs `work` while no host reads the task's records and no other keeper starts or ends.
    pub fn locked(&self, work: impl FnOnce()) {
        self.lock(FlockOperation::LockExclusive);
        work();
        self.lock(FlockOperation::Unlock);
    }

    fn lock(&self, operation: FlockOperation) {
        if let Some(records) = self.descriptor(Role::Records) {
            // The host has locked this very descriptor, so it can be locked.
            let _ = io::retry_on_intr(|| fs::flock(records, operation));
        }
    }
}

pub fn socket() -> BorrowedFd<'static> {
    // SAFETY: the host opened it, and the keeper never closes it.
    unsafe { rustix::stdio::stdin() }
}

/// A host that has stopped listening finds out from the records instead.
pub fn send(message: &[u8]) {
    let _ = io::write(socket(), message);
}

pub fn refuse(refusal: Refusal<'_>) {
    let subject = refusal.subject.get(..4096).unwrap_or(refusal.subject);
    answer(&refusal.header(), subject);
}

fn answer(header: &[u8], subject: &[u8]) {
    let sender: Sender = rustix::process::getpid().as_raw_pid().to_le_bytes();
    let _ = io::writev(socket(), &[&sender, header, subject].map(IoSlice::new));
}
