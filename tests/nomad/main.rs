//! The plugin under a real Nomad. It needs root, and `.ci/install/nomad.sh`.
//!
//! Nomad is slow to start, so most tests are a list of scenes that share one cluster.
//! `SCENE=text` plays only the scenes whose names hold that text.

#![allow(clippy::unwrap_used, reason = "a test's helpers fail it by panicking")]

mod bad_input;
mod cluster;
mod install;
mod operating;
mod portable;
mod starting;
mod survival;
mod workload;

use std::panic::{AssertUnwindSafe, catch_unwind};

use outrigger_test_support::nomad::{Client, Nomad};

type Scene = fn(&Nomad, &mut Client<'_>);

macro_rules! scenes {
    ($($scene:path),+ $(,)?) => { &[$((stringify!($scene), $scene as crate::Scene)),+] };
}
use scenes;

/// Plays every scene, even after one has failed.
fn play(nomad: &Nomad, client: &mut Client<'_>, scenes: &[(&str, Scene)]) {
    let wanted = std::env::var("SCENE").unwrap_or_default();
    let mut failed = Vec::new();
    for (name, scene) in scenes.iter().filter(|(name, _)| name.contains(&wanted)) {
        eprintln!("-- {name}");
        if catch_unwind(AssertUnwindSafe(|| scene(nomad, client))).is_err() {
            client.print_log();
            failed.push(name);
        }
    }
    assert!(failed.is_empty(), "these scenes failed: {failed:#?}");
}
