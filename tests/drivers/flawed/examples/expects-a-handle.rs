//! Panics when `recover` gets no handle.

use flawed::plain::Plain;
use flawed::*;

variant! {
    Plain;

    fn recover(task: &Task, handle: Option<Name>) -> Result<Recovery> {
        Plain::recover(task, Some(handle.expect("`start` always returns a handle")))
    }
}
