//! What can go wrong, by what the caller should do about it.

use std::fmt::Display;
use std::io;
use std::path::Path;

use rustix::io::Errno;

use crate::shared::request::{Refusal, Step};

/// No error ever means that a process has ended.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum KeeperError {
    /// The request is wrong, and would be wrong again.
    #[error("{0}")]
    Invalid(String),
    /// Cannot do it, or cannot tell, for now.
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    Failed(String),
}

pub(crate) type Result<T, E = KeeperError> = std::result::Result<T, E>;

/// Whether the node is short of something that it may have again.
fn is_shortage(error: &io::Error) -> bool {
    let shortages = [
        Errno::AGAIN,
        Errno::DQUOT,
        Errno::MFILE,
        Errno::NFILE,
        Errno::NOBUFS,
        Errno::NOMEM,
        Errno::NOSPC,
        Errno::TOOMANYREFS,
    ];
    Errno::from_io_error(error).is_some_and(|errno| shortages.contains(&errno))
}

pub(crate) trait Context<T> {
    /// For an action that failed.
    fn cannot(self, action: impl Display) -> Result<T>;
    /// For a question that remains open.
    fn cannot_tell(self, action: impl Display) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn cannot(self, action: impl Display) -> Result<T> {
        self.map_err(Into::into).map_err(|error| {
            let kind =
                if is_shortage(&error) { KeeperError::Unavailable } else { KeeperError::Failed };
            kind(format!("cannot {action}: {error}"))
        })
    }

    fn cannot_tell(self, action: impl Display) -> Result<T> {
        self.map_err(|error| KeeperError::Unavailable(format!("cannot {action}: {}", error.into())))
    }
}

impl From<Refusal<'_>> for KeeperError {
    fn from(Refusal { step, errno, subject }: Refusal<'_>) -> Self {
        let subject = String::from_utf8_lossy(subject);
        let action = match step {
            Step::Prepare => "prepare the process".to_owned(),
            Step::Record => "write the process's record".to_owned(),
            Step::Cgroup => format!("set up the cgroup {subject:?}"),
            Step::Network => "enter the task's network namespace".to_owned(),
            Step::User => format!("become the user with id {subject}"),
            Step::Directory => format!("enter the working directory {subject:?}"),
            Step::Execute => format!("execute {subject:?}"),
        };
        let hint = match (step, errno) {
            (Step::Execute, Errno::NOENT) if Path::new(&*subject).exists() => {
                ". The program exists, so its interpreter does not"
            }
            (Step::Execute, Errno::NOEXEC) => ". A script needs a first line such as #!/bin/sh",
            (Step::User, Errno::PERM) => ". Only root can run a task as another user",
            _ => "",
        };
        let error = io::Error::from(errno);
        let message = format!("cannot {action}: {error}{hint}");
        match step {
            _ if is_shortage(&error) || errno == Errno::TXTBSY => Self::Unavailable(message),
            Step::User | Step::Directory | Step::Execute => Self::Invalid(message),
            _ => Self::Failed(message),
        }
    }
}
