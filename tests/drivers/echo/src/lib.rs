//! `echo`: its task prints the config and the settings that the driver got, as JSON, and then
//! waits to be killed. Its schema has a key of each shape, and it exports no optional interface.

use std::collections::BTreeMap;

use outrigger_driver::process::{self, Command, State};
use outrigger_driver::{
    Destruction, Driver, Error, Handle, Progress, Recovery, Result, StopRequest, Task,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const PROCESS: &str = "main";

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
struct Shapes {
    text: Option<String>,
    flag: bool,
    count: u8,
    ratios: Vec<f64>,
    labels: BTreeMap<String, String>,
    root: Option<Mount>,
    mount: Vec<Mount>,
    by_name: BTreeMap<String, Mount>,
    extra: Value,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Mount {
    target: String,
    #[serde(default)]
    readonly: bool,
}

#[derive(Serialize, Deserialize)]
struct Spawned;

impl Handle for Spawned {
    const VERSION: u32 = 1;
}

struct Echo;

impl Driver for Echo {
    const NAME: &'static str = "echo";
    const VERSION: &'static str = "1.0.0";

    type Config = Shapes;
    type Settings = Shapes;
    type Handle = Spawned;

    fn start(task: &Task<Self>) -> Result<Spawned> {
        let seen = json!({"config": task.config()?, "settings": Self::settings()?}).to_string();
        let args = ["-c", r#"printf '%s\n' "$0"; exec sleep 600"#, &seen].map(str::to_owned);
        process::spawn(task, PROCESS, Command::new("/bin/sh", &args)).map(|()| Spawned)
    }

    fn recover(task: &Task<Self>, _: Option<Spawned>) -> Result<Recovery<Spawned>> {
        Ok(match process::status(task, PROCESS).map_err(Error::into_unavailable)? {
            Some(State::Running(_)) => Recovery::Reattached(Spawned),
            Some(State::Exited(exit)) => Recovery::Gone(Some(exit)),
            None => Recovery::Gone(None),
        })
    }

    fn wait(task: &Task<Self>, _: Spawned) -> Result<Progress> {
        Ok(match process::status(task, PROCESS)? {
            Some(State::Exited(exit)) => Progress::Exited(exit),
            _ => Progress::Running(None),
        })
    }

    fn stop(task: &Task<Self>, _: Spawned, _: StopRequest) -> Result<()> {
        process::kill(task, PROCESS)
    }

    fn destroy(task: &Task<Self>, _: Option<Spawned>) -> Result<Destruction> {
        process::kill(task, PROCESS).map(|()| Destruction::Destroyed)
    }
}

outrigger_driver::export!(Echo);
