//! Writes its state file in place, and cannot read one that a crash left empty.

use flawed::filed::Filed;
use flawed::*;

variant! {
    Filed;

    fn start(task: &Task) -> Result<Name> {
        let name = Name::random();
        std::fs::write(filed::path(task), filed::contents(&name)).map_err(filed::unavailable)?;
        plain::spawn(task, &name.0).map(|()| name)
    }
}
