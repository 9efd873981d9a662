//! Builds the built-in drivers and those that only tests use.

use std::path::Path;

fn main() -> Result<(), String> {
    // Both land in one directory.
    outrigger_build::components(Path::new("../../drivers"))?;
    let build = ["build", "--workspace", "--lib", "--examples"];
    let components = outrigger_build::cargo(Path::new("../drivers"), "wasm32-wasip2", &build)?;
    println!("cargo::rustc-env=COMPONENTS_DIR={}", components.display());
    Ok(())
}
