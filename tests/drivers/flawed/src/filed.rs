//! A sound process driver that makes up a name, and files it before it spawns.

use std::fs;
use std::io::{self, ErrorKind};

use crate::plain::{self, Plain};
use crate::{Destruction, Error, Name, Recovery, Result, Task, Variant};

pub struct Filed;

pub fn path(task: &Task) -> String {
    format!("{}/state.json", task.dir())
}

pub fn unavailable(error: io::Error) -> Error {
    Error::Unavailable(error.to_string())
}

pub fn contents(name: &Name) -> String {
    format!("{:?}", name.0)
}

pub fn write(task: &Task, name: &Name) -> Result<()> {
    let (path, draft) = (path(task), format!("{}/state.draft", task.dir()));
    fs::write(&draft, contents(name)).and_then(|()| fs::rename(draft, path)).map_err(unavailable)
}

pub fn read(task: &Task) -> Result<Option<Name>> {
    match fs::read(path(task)) {
        Ok(json) => serde_json::from_slice(&json).map_err(|error| Error::Failed(error.to_string())),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(unavailable(error)),
    }
}

pub fn remove(task: &Task) -> Result<()> {
    match fs::remove_file(path(task)) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(unavailable(error)),
        _ => Ok(()),
    }
}

impl Variant for Filed {
    type Base = Plain;

    fn start(task: &Task) -> Result<Name> {
        let name = Name::random();
        write(task, &name)?;
        plain::spawn(task, &name.0).map(|()| name)
    }

    fn recover(task: &Task, _: Option<Name>) -> Result<Recovery> {
        read(task)?.map_or(Ok(Recovery::Gone(None)), |name| Plain::recover(task, Some(name)))
    }

    fn destroy(task: &Task, _: Option<Name>) -> Result<Destruction> {
        let Some(name) = read(task)? else { return Ok(Destruction::Gone) };
        Plain::destroy(task, Some(name))?;
        remove(task).map(|()| Destruction::Destroyed)
    }
}
