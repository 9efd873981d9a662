//! Spawns even if the checkpoint of the name that it made up has failed.

use flawed::plain::Plain;
use flawed::*;

variant! {
    Plain;

    fn start(task: &Task) -> Result<Name> {
        let name = Name::random();
        let _ = name.checkpoint(task);
        plain::spawn(task, &name.0).map(|()| name)
    }
}
