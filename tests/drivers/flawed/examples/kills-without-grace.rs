//! Makes no difference between a graceful stop and a forced one.

use flawed::plain::Plain;
use flawed::*;

variant! {
    Plain;

    fn stop(task: &Task, handle: Name, _: StopRequest) -> Result<()> {
        process::kill(task, &handle.0)
    }
}
