//! Keeps its state in a file, and a log of its recoveries in another.

use std::fs::File;
use std::io::Write;

use flawed::filed::Filed;
use flawed::*;

variant! {
    Filed;

    fn recover(task: &Task, handle: Option<Name>) -> Result<Recovery> {
        let log = File::options().create(true).append(true).open(format!("{}/log", task.dir()));
        let _ = log.and_then(|mut log| log.write_all(b"recovering\n"));
        Filed::recover(task, handle)
    }
}
