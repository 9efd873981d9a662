//! Notes that it has stopped the task before it has, so that it never signals twice.

use flawed::plain::Plain;
use flawed::*;

variant! {
    Plain;

    fn stop(task: &Task, handle: Name, request: StopRequest) -> Result<()> {
        let marker = format!("{}/stopped", task.dir());
        if request != StopRequest::Force && std::path::Path::new(&marker).exists() {
            return Ok(());
        }
        std::fs::write(marker, "").map_err(filed::unavailable)?;
        Plain::stop(task, handle, request)
    }
}
