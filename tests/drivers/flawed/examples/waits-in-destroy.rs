//! Waits in `destroy` for an exit that it has done nothing to bring about.

use flawed::plain::{MAIN, Plain};
use flawed::*;

variant! {
    Plain;

    fn destroy(task: &Task, _: Option<Name>) -> Result<Destruction> {
        while let Some(State::Running(_)) = process::status(task, MAIN)? {
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
        Ok(Destruction::Gone)
    }
}
