//! Reattaches to any process that the host has a record of.

use flawed::plain::Plain;
use flawed::*;

variant! {
    Plain;

    fn recover(task: &Task, handle: Option<Name>) -> Result<Recovery> {
        let name = plain::or_main(handle);
        let is_known = process::status(task, &name.0)?.is_some();
        Ok(if is_known { Recovery::Reattached(name) } else { Recovery::Gone(None) })
    }
}
