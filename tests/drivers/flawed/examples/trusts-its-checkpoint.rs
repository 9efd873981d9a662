//! Takes a checkpoint for proof that the spawn after it happened.

use flawed::plain::Plain;
use flawed::*;

variant! {
    Plain;

    fn start(task: &Task) -> Result<Name> {
        plain::or_main(None).checkpoint(task)?;
        Plain::start(task)
    }

    fn recover(task: &Task, handle: Option<Name>) -> Result<Recovery> {
        match (Plain::recover(task, handle.clone())?, handle) {
            (Recovery::Gone(None), Some(name)) => Ok(Recovery::Reattached(name)),
            (recovery, _) => Ok(recovery),
        }
    }
}
