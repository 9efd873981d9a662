//! Takes a container that was only created for one that runs.

use flawed::engine::{Engine, Phase};
use flawed::*;

variant! {
    Engine;

    fn recover(task: &Task, handle: Option<Name>) -> Result<Recovery> {
        match engine::find(task, handle.clone())? {
            Some((container, Phase::Created)) => Ok(Recovery::Reattached(container)),
            _ => Engine::recover(task, handle),
        }
    }
}
