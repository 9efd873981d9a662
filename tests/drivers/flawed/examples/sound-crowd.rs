//! Runs a helper, starts a sidecar that looks just like a workload, and wraps the real one in a
//! shell that files its exit code and itself succeeds.

use flawed::plain::{MAIN, Plain};
use flawed::*;

const SIDECAR: &str = "sidecar";

fn filed_exit(task: &Task) -> Exit {
    let code = std::fs::read_to_string(format!("{}/code", task.dir())).unwrap_or_default();
    let unknown = Termination::Unknown("the wrapper was stopped".to_owned());
    Exit { termination: code.trim().parse().map_or(unknown, Termination::Code), ..exit_code(0) }
}

variant! {
    Plain;

    fn start(task: &Task) -> Result<Name> {
        let Config { command, args } = Config::of(task)?;
        process::run(Command::new("/bin/true", &[]), &[], 60_000)?;
        process::spawn(task, SIDECAR, Command::new("/bin/sleep", &["600".to_owned()]))?;
        let wrapper = ["-c", r#"trap exit INT TERM; "$@" & wait $!; echo $? > code"#, "sh", &command];
        let argv: Vec<String> = wrapper.into_iter().map(str::to_owned).chain(args).collect();
        process::spawn(task, MAIN, Command::new("/bin/sh", &argv)).map(|()| plain::or_main(None))
    }

    fn recover(task: &Task, handle: Option<Name>) -> Result<Recovery> {
        Ok(match Plain::recover(task, handle)? {
            Recovery::Gone(exit) => Recovery::Gone(exit.map(|_| filed_exit(task))),
            reattached => reattached,
        })
    }

    fn wait(task: &Task, handle: Name) -> Result<Progress> {
        Ok(match Plain::wait(task, handle)? {
            Progress::Exited(_) => Progress::Exited(filed_exit(task)),
            running => running,
        })
    }

    fn destroy(task: &Task, handle: Option<Name>) -> Result<Destruction> {
        process::kill(task, SIDECAR)?;
        Plain::destroy(task, handle)
    }
}
