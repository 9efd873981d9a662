//! Builds the keeper program, which the client embeds.

use std::env;
use std::path::Path;

fn main() -> Result<(), String> {
    let variable = |name: &str| env::var(name).map_err(|error| format!("{name}: {error}"));
    let workspace = Path::new(&variable("CARGO_MANIFEST_DIR")?).join("program");
    let artifacts =
        outrigger_build::cargo(&workspace, &variable("TARGET")?, &["build", "--examples"])?;
    println!(
        "cargo::rustc-env=KEEPER_PROGRAM={}",
        artifacts.join("examples/outrigger-keeper").display()
    );
    Ok(())
}
