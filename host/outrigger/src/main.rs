//! The `outrigger` executable.

mod authoring;
mod builtin;
#[allow(dead_code)]
mod cli;

fn main() -> std::process::ExitCode {
    cli::main()
}
