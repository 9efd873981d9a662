//! Whether there is an engine, and what jobs' constraints can ask about it.

use outrigger_driver::{Driver, Health, NodeReport, Result};
use serde::Deserialize;

use crate::Docker;
use crate::engine::{Engine, Kind};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Version {
    version: String,
    os: String,
}

pub fn report() -> NodeReport {
    let without_attributes = |health| NodeReport { health, attributes: Vec::new() };
    match Engine::connect().map(|engine| attributes(&engine)) {
        Ok(Ok(attributes)) => NodeReport { health: Health::Healthy, attributes },
        Ok(Err(error)) => without_attributes(Health::Unhealthy(error.message().to_owned())),
        Err(error) => without_attributes(Health::Undetected(error.message().to_owned())),
    }
}

fn attributes(engine: &Engine) -> Result<Vec<(String, String)>> {
    let settings = Docker::settings()?;
    let Version { version, os } = engine.get("/version")?.json("read the engine's version")?;
    let kind = match engine.kind() {
        Kind::Docker => "docker",
        Kind::Podman => "podman",
    };
    let attributes = [
        ("", "1".to_owned()),
        (".engine", kind.to_owned()),
        (".version", version),
        (".os_type", os),
        (".privileged.enabled", settings.allow_privileged.to_string()),
        (".volumes.enabled", settings.volumes.enabled.to_string()),
    ];
    Ok(attributes.map(|(key, value)| (format!("driver.{}{key}", Docker::NAME), value)).into())
}
