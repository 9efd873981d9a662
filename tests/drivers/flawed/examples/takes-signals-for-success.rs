//! Defaults to code 0 for a process that has none, because a signal ended it.

use flawed::plain::Plain;
use flawed::*;

variant! {
    Plain;

    fn wait(task: &Task, handle: Name) -> Result<Progress> {
        Ok(match Plain::wait(task, handle)? {
            Progress::Exited(Exit { termination: Termination::Signal(_), .. }) => {
                Progress::Exited(exit_code(0))
            }
            progress => progress,
        })
    }
}
