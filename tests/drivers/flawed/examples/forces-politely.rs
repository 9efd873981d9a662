//! Its force is a SIGTERM, which ends most workloads.

use flawed::plain::Plain;
use flawed::*;

variant! {
    Plain;

    fn stop(task: &Task, handle: Name, request: StopRequest) -> Result<()> {
        match request {
            StopRequest::Force => process::signal(task, &handle.0, "SIGTERM"),
            graceful => Plain::stop(task, handle, graceful),
        }
    }
}
