//! Helpers and misbehaving drivers for the end-to-end tests.

pub mod drivers;
