//! Starts a second process beside the workload, and never ends it.

use flawed::plain::Plain;
use flawed::*;

variant! {
    Plain;

    fn start(task: &Task) -> Result<Name> {
        process::spawn(task, "sidecar", Command::new("/bin/sleep", &["3600".to_owned()]))?;
        Plain::start(task)
    }
}
