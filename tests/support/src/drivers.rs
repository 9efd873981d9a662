//! The components built from `drivers/` and `tests/drivers/`.

use std::path::{Path, PathBuf};

/// The file of a component, such as "raw_exec" or "unruly".
///
/// `tests/drivers/unruly/shared/src/lib.rs` says how to make `unruly` misbehave.
pub fn path(name: &str) -> PathBuf {
    let built = Path::new(env!("COMPONENTS_DIR"));
    let paths = ["examples", ""].map(|dir| built.join(dir).join(name).with_extension("wasm"));
    paths.into_iter().find(|path| path.is_file()).unwrap_or_else(|| panic!("{name} was not built"))
}

/// [`path`] as text, for an argument.
pub fn file(name: &str) -> String {
    path(name).display().to_string()
}

/// The flags that let a driver run any program as any user.
pub const ALLOW_ALL: [&str; 4] = ["--allow-spawn", "*", "--allow-user", "*"];
