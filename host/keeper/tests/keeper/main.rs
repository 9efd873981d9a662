//! The keeper and its client, with real processes.

#![allow(clippy::unwrap_used, reason = "the helpers of tests may panic as tests do")]

mod spawning;
mod support;
