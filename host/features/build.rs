//! Only here so that cargo honours the `build-dependencies` of the manifest.

fn main() {}
