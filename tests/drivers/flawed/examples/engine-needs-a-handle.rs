//! Looks for its container only by the id in the handle.

use flawed::engine::Engine;
use flawed::*;

variant! {
    Engine;

    fn recover(task: &Task, handle: Option<Name>) -> Result<Recovery> {
        handle.map_or(Ok(Recovery::Gone(None)), |id| Engine::recover(task, Some(id)))
    }
}
