//! Starts in `recover` a container that was only created.

use flawed::engine::{Engine, Phase};
use flawed::*;

variant! {
    Engine;

    fn recover(task: &Task, handle: Option<Name>) -> Result<Recovery> {
        if let Some((container, Phase::Created)) = engine::find(task, handle.clone())? {
            engine::run(&container)?;
        }
        Engine::recover(task, handle)
    }
}
