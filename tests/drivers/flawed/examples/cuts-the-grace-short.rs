//! Kills right after the signal, which a workload that ends at once never notices.

use flawed::plain::Plain;
use flawed::*;

variant! {
    Plain;

    fn stop(task: &Task, handle: Name, request: StopRequest) -> Result<()> {
        Plain::stop(task, handle.clone(), request)?;
        std::thread::sleep(std::time::Duration::from_millis(100));
        process::kill(task, &handle.0)
    }
}
