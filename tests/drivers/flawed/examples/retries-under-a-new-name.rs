//! Takes an error from `spawn` for proof that nothing started.

use flawed::plain::Plain;
use flawed::*;

variant! {
    Plain;

    fn start(task: &Task) -> Result<Name> {
        Plain::start(task).or_else(|_| {
            let name = Name("retry".to_owned());
            name.checkpoint(task)?;
            plain::spawn(task, &name.0).map(|()| name)
        })
    }
}
