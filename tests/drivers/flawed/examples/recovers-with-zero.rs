//! Reports success for whatever ended while nobody was waiting.

use flawed::plain::Plain;
use flawed::*;

variant! {
    Plain;

    fn recover(task: &Task, handle: Option<Name>) -> Result<Recovery> {
        Ok(match Plain::recover(task, handle)? {
            Recovery::Gone(Some(_)) => Recovery::Gone(Some(exit_code(0))),
            recovery => recovery,
        })
    }
}
