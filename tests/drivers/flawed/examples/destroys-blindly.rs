//! Without a handle it only tries to kill, and ignores a failure. That takes two faults to show.

use flawed::plain::Plain;
use flawed::*;

variant! {
    Plain;

    fn destroy(task: &Task, handle: Option<Name>) -> Result<Destruction> {
        match handle {
            Some(name) => Plain::destroy(task, Some(name)),
            None => Plain::destroy(task, None).or(Ok(Destruction::Gone)),
        }
    }
}
