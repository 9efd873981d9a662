//! Kills its container in `destroy`, and leaves removing it to `sweep`.

use flawed::engine::Engine;
use flawed::*;

variant! {
    Engine;

    fn destroy(task: &Task, handle: Option<Name>) -> Result<Destruction> {
        let Some((container, _)) = engine::find(task, handle)? else {
            return Ok(Destruction::Gone);
        };
        engine::kill(&container, "KILL").map(|()| Destruction::Destroyed)
    }
}
