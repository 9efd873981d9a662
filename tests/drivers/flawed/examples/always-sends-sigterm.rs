//! Ignores the job's signal.

use flawed::plain::Plain;
use flawed::*;

variant! {
    Plain;

    fn stop(task: &Task, handle: Name, request: StopRequest) -> Result<()> {
        match request {
            StopRequest::Graceful(_) => process::signal(task, &handle.0, "SIGTERM"),
            force => Plain::stop(task, handle, force),
        }
    }
}
