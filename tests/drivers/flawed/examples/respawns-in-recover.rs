//! Finishes in `recover` what `start` had not got to.

use flawed::plain::{MAIN, Plain};
use flawed::*;

variant! {
    Plain;

    fn recover(task: &Task, handle: Option<Name>) -> Result<Recovery> {
        if process::status(task, MAIN)?.is_none() {
            plain::spawn(task, MAIN)?;
        }
        Plain::recover(task, handle)
    }
}
