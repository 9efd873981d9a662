//! A valid component that is no driver: its world is `wasi:cli/command`.

fn main() {}
