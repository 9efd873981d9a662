//! Checkpoints the name that it made up only after the spawn.

use flawed::plain::Plain;
use flawed::*;

variant! {
    Plain;

    fn start(task: &Task) -> Result<Name> {
        let name = Name::random();
        plain::spawn(task, &name.0)?;
        name.checkpoint(task).map(|()| name)
    }
}
