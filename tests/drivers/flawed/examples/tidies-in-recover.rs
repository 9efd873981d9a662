//! Deletes the state file of an ended task in `recover`, and so forgets its exit.

use flawed::filed::Filed;
use flawed::*;

variant! {
    Filed;

    fn recover(task: &Task, handle: Option<Name>) -> Result<Recovery> {
        let recovery = Filed::recover(task, handle)?;
        if matches!(recovery, Recovery::Gone(Some(_))) {
            filed::remove(task)?;
        }
        Ok(recovery)
    }
}
