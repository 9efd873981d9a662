//! Builds the built-in drivers and those that only tests use.

use std::path::Path;

fn main() -> Result<(), String> {
    // Both land in one directory.
    outrigger_build::components(Path::new("../../drivers"))?;
    let components = outrigger_build::components(Path::new("../drivers"))?;
    println!("cargo::rustc-env=COMPONENTS_DIR={}", components.display());
    Ok(())
}
