//! Rust: cargo builds the component by itself.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::Deserialize;

use super::project::Project;
use super::tool::WASM_TARGET;

/// One of cargo's `compiler-artifact` messages.
#[derive(Deserialize)]
struct Artifact {
    manifest_path: PathBuf,
    filenames: Vec<PathBuf>,
}

/// Returns where cargo put the component, which depends on the package's name, its workspace and
/// the user's settings.
pub(super) fn build(project: &Project) -> Result<PathBuf> {
    let mut cargo = project.command("cargo");
    cargo.args(["build", "--release", "--target", WASM_TARGET]);
    let messages = project.output(cargo.arg("--message-format=json-render-diagnostics"))?;
    (messages.lines().filter_map(|line| serde_json::from_str::<Artifact>(line).ok()))
        .filter(|artifact| artifact.manifest_path == project.path("Cargo.toml"))
        .flat_map(|artifact| artifact.filenames)
        .find(|file| file.extension().is_some_and(|extension| extension == "wasm"))
        .context("cargo made no component: Cargo.toml needs `crate-type = [\"cdylib\"]` in `[lib]`")
}
