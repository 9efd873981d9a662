//! Refuses to stop a task that has ended.

use flawed::plain::Plain;
use flawed::*;

variant! {
    Plain;

    fn stop(task: &Task, handle: Name, request: StopRequest) -> Result<()> {
        match process::status(task, &handle.0)? {
            Some(State::Running(_)) => Plain::stop(task, handle, request),
            _ => Err(Error::Failed("it is not running".to_owned())),
        }
    }
}
