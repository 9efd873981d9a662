//! A valid component that is no driver: its world is `wasi:cli/command`.

struct Command;

impl wasip2::exports::cli::run::Guest for Command {
    fn run() -> Result<(), ()> {
        Ok(())
    }
}

wasip2::cli::command::export!(Command);
