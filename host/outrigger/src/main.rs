//! The `outrigger` executable.

mod authoring;
#[allow(dead_code)]
mod cli;

fn main() -> std::process::ExitCode {
    cli::main()
}
