//! Takes the lack of a handle for proof that there is nothing to destroy.

use flawed::plain::Plain;
use flawed::*;

variant! {
    Plain;

    fn destroy(task: &Task, handle: Option<Name>) -> Result<Destruction> {
        handle.map_or(Ok(Destruction::Gone), |name| Plain::destroy(task, Some(name)))
    }
}
