//! The `outrigger` executable.

mod authoring;
mod builtin;
mod cli;

fn main() -> std::process::ExitCode {
    cli::main()
}
