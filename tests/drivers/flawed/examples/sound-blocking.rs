//! Checkpoints a name that it makes up, and blocks in `wait` and in `stop`.

use flawed::plain::Plain;
use flawed::*;

variant! {
    Plain;

    fn start(task: &Task) -> Result<Name> {
        let name = Name::random();
        name.checkpoint(task)?;
        plain::spawn(task, &name.0).map(|()| name)
    }

    fn wait(task: &Task, handle: Name) -> Result<Progress> {
        loop {
            match Plain::wait(task, handle.clone())? {
                Progress::Running(_) => std::thread::sleep(std::time::Duration::from_millis(15)),
                exited => return Ok(exited),
            }
        }
    }

    fn stop(task: &Task, handle: Name, request: StopRequest) -> Result<()> {
        Plain::stop(task, handle.clone(), request)?;
        Self::wait(task, handle).map(drop)
    }
}
