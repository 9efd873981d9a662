//! `outrigger driver`.

use std::process::ExitCode;

use anyhow::Result;

use super::{done, examples};
use crate::authoring;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Make the folder of a new driver, ready to build
    #[command(after_help = examples!("driver new mine --lang python"))]
    New(authoring::new::Args),
    /// Build a driver's folder into driver.wasm
    #[command(after_help = examples!("driver build", "driver build mine"))]
    Build(authoring::build::Args),
    /// Crash a driver at every step, and check that no task is lost, doubled or misreported
    #[command(after_help = examples!(
        "driver test driver.wasm --allow-spawn '*'",
        "driver test new.wasm --from old.wasm --junit results.xml --allow-spawn '*'",
    ))]
    Test(super::driver_test::Args),
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::New(args) => authoring::new::run(&args).map(done),
            Self::Build(args) => authoring::build::run(&args).map(done),
            Self::Test(args) => args.run(),
        }
    }
}
