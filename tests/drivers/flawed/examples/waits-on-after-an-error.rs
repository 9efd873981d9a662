//! Takes an error from `status` for a task that runs, and is never asked again.

use flawed::plain::Plain;
use flawed::*;

variant! {
    Plain;

    fn wait(task: &Task, handle: Name) -> Result<Progress> {
        Plain::wait(task, handle).or(Ok(Progress::Running(None)))
    }
}
