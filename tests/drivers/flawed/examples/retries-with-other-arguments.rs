//! Retries a `spawn` under a new name, which is in its arguments too.

use flawed::plain::Plain;
use flawed::*;

variant! {
    Plain;

    fn start(task: &Task) -> Result<Name> {
        let Config { command, args } = Config::of(task)?;
        let spawn = |name: &str| {
            let args = [&[format!("UNIT={name}"), command.clone()], &args[..]].concat();
            process::spawn(task, name, Command::new("/usr/bin/env", &args))
                .map(|()| Name(name.to_owned()))
        };
        spawn("main").or_else(|_| spawn("retry"))
    }
}
