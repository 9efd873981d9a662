//! Leaves it to `wait` to find out that the spawn failed.

use flawed::plain::Plain;
use flawed::*;

variant! {
    Plain;

    fn start(task: &Task) -> Result<Name> {
        match Plain::start(task) {
            Err(Error::Unavailable(_)) => Ok(plain::or_main(None)),
            started => started,
        }
    }
}
