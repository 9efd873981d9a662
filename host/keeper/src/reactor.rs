//! Waiting on descriptors.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

pub(crate) type Registered = AsyncFd<Arc<OwnedFd>>;

pub(crate) fn register(fd: impl Into<Arc<OwnedFd>>, interest: Interest) -> io::Result<Registered> {
    // SAFETY: the `Arc` keeps this one descriptor open for as long as it is registered.
    Ok(unsafe { AsyncFd::register_with_interest(fd.into(), interest) }?)
}

/// Returns early if the descriptor cannot be watched.
pub(crate) async fn readable(fd: &Arc<OwnedFd>) {
    if let Ok(fd) = register(Arc::clone(fd), Interest::READABLE) {
        let _ = fd.readable().await;
    }
}
