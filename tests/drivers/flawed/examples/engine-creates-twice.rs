//! Repeats a create whose answer was lost.

use flawed::engine::Engine;
use flawed::*;

variant! {
    Engine;

    fn start(task: &Task) -> Result<Name> {
        let container = engine::create(task).or_else(|_| engine::create(task))?;
        engine::run(&container).map(|()| container)
    }
}
