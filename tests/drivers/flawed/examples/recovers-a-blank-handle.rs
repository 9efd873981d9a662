//! Finds its process without a handle, but then returns the handle that it did not get.

use flawed::plain::Plain;
use flawed::*;

variant! {
    Plain;

    fn recover(task: &Task, handle: Option<Name>) -> Result<Recovery> {
        Ok(match Plain::recover(task, None)? {
            Recovery::Reattached(_) => Recovery::Reattached(handle.unwrap_or(Name(String::new()))),
            gone => gone,
        })
    }
}
