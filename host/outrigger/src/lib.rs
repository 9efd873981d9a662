//! Embeds Outrigger's host in a program: load a driver, start a task, get its outcome.
//!
//! This is the same runner, sandbox and keeper as in the `outrigger` executable. It needs a Tokio
//! runtime with I/O and time enabled.
//!
//! ```no_run
#![doc = include_str!("../../../examples/embed.rs")]
//! ```

mod crash_test;
mod error;
mod grants;
mod host;
mod task;

pub use crash_test::{CrashReport, CrashTest};
pub use error::Error;
pub use grants::Grants;
pub use host::Host;
pub use outrigger_model::Outcome;
pub use task::{End, Exit, Task, TaskSpec};
