//! Says that nothing was there, whatever it has just killed.

use flawed::plain::Plain;
use flawed::*;

variant! {
    Plain;

    fn destroy(task: &Task, handle: Option<Name>) -> Result<Destruction> {
        Plain::destroy(task, handle).map(|_| Destruction::Gone)
    }
}
