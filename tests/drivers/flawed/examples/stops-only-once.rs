//! Notes that it has stopped the task, and then skips the force too.

use flawed::plain::Plain;
use flawed::*;

variant! {
    Plain;

    fn stop(task: &Task, handle: Name, request: StopRequest) -> Result<()> {
        let note = format!("{}/stopping", task.dir());
        if std::path::Path::new(&note).exists() {
            return Ok(());
        }
        Plain::stop(task, handle, request)?;
        std::fs::write(note, "").map_err(|error| Error::Unavailable(error.to_string()))
    }
}
