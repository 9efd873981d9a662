//! A later build of `sound-plain` that has renamed its process, and ignores the name in the handle.
//! It is sound by itself.

use flawed::plain::Plain;
use flawed::*;

const NAME: &str = "workload";

variant! {
    Plain;

    fn start(task: &Task) -> Result<Name> {
        plain::spawn(task, NAME).map(|()| Name(NAME.to_owned()))
    }

    fn recover(task: &Task, _: Option<Name>) -> Result<Recovery> {
        Plain::recover(task, Some(Name(NAME.to_owned())))
    }

    fn destroy(task: &Task, _: Option<Name>) -> Result<Destruction> {
        Plain::destroy(task, Some(Name(NAME.to_owned())))
    }
}
