//! The command line. `docs/cli.md` is its reference.

pub mod data_dir;
mod driver;
mod driver_test;
pub mod grants;
pub mod logging;
mod nomad;
pub mod output;
pub mod progress;
pub mod runtime;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

/// The help's last section, from lines that each follow `outrigger`.
macro_rules! examples {
    ($($line:literal),+ $(,)?) => { concat!("Examples:", $("\n  outrigger ", $line),+) };
}
pub(crate) use examples;

/// Runs tasks through drivers that are sandboxed WebAssembly components.
#[derive(Debug, Parser)]
#[command(
    name = "outrigger",
    version = version(),
    after_help = examples!("run hello.nomad.hcl", "agent", "job run web.nomad.hcl", "task list"),
)]
struct Cli {
    /// The agent's data directory [default: /var/lib/outrigger for root, otherwise
    /// ~/.local/share/outrigger]
    #[arg(long, global = true, value_name = "DIR", env = data_dir::VARIABLE, display_order = 900)]
    data_dir: Option<std::ffi::OsString>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Load, swap, inspect, write and test drivers
    #[command(subcommand, after_help = examples!("driver list", "driver new mine --lang rust"))]
    Driver(driver::Command),
    /// Run drivers on a Nomad cluster
    #[command(subcommand, after_help = examples!("nomad install mine.wasm --plugin-dir plugins"))]
    Nomad(nomad::Command),
    /// Print a shell's completion script
    #[command(after_help = examples!("completions bash > /etc/bash_completion.d/outrigger"))]
    Completions { shell: clap_complete::Shell },
}

pub fn main() -> ExitCode {
    nomad::act_as_plugin();
    let Cli { data_dir, command } = Cli::parse();
    command.run(data_dir.map(PathBuf::from)).unwrap_or_else(|error| {
        output::error(&error);
        ExitCode::FAILURE
    })
}

impl Command {
    fn run(self, data_dir: Option<PathBuf>) -> Result<ExitCode> {
        match self {
            Self::Driver(command) => command.run(),
            Self::Nomad(command) => command.run(data_dir),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "outrigger", &mut script);
                output::write(&script).map(done)
            }
        }
    }
}

/// For a command that either succeeds or returns an error.
pub fn done<T>(_: T) -> ExitCode {
    ExitCode::SUCCESS
}

fn version() -> &'static str {
    let wit = include_str!("../../../../wit/driver.wit");
    let package = wit.lines().find_map(|line| line.strip_prefix("package ")?.strip_suffix(';'));
    let (ours, store) = (env!("CARGO_PKG_VERSION"), outrigger_store::VERSION);
    format!("{ours} (WIT {}, store version {store})", package.unwrap_or_default()).leak()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_has_an_example_of_itself() {
        fn check(command: &clap::Command, path: &str) {
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            assert!(help.contains(&format!("\n  {path} ")) || help.ends_with(path), "{path}");
            for inner in command.get_subcommands().filter(|inner| !inner.is_hide_set()) {
                check(inner, &format!("{path} {}", inner.get_name()));
            }
        }
        Cli::command().debug_assert();
        check(&Cli::command(), "outrigger");
    }
}
