//! Says that the task is gone when it could not look.

use flawed::plain::Plain;
use flawed::*;

variant! {
    Plain;

    fn recover(task: &Task, handle: Option<Name>) -> Result<Recovery> {
        Ok(Plain::recover(task, handle).unwrap_or(Recovery::Gone(None)))
    }
}
