//! Fails if the state file that it is to remove is not there.

use flawed::filed::Filed;
use flawed::plain::Plain;
use flawed::*;

variant! {
    Filed;

    fn destroy(task: &Task, _: Option<Name>) -> Result<Destruction> {
        Plain::destroy(task, filed::read(task)?)?;
        std::fs::remove_file(filed::path(task)).map_err(|error| Error::Failed(error.to_string()))?;
        Ok(Destruction::Destroyed)
    }
}
