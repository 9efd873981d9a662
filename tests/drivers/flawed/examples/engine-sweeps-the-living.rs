//! Sweeps away all of its containers, without asking whether their tasks are live.

use flawed::engine::Engine;
use flawed::*;

variant! {
    Engine;

    fn sweep() -> Result<Vec<String>> {
        let containers = engine::list()?.into_iter();
        containers.map(|(container, _)| engine::remove(&container).map(|()| container.0)).collect()
    }
}
