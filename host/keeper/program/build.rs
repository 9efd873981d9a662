//! Links the keeper with no C library and no loader, so that it starts at once and stays small.

fn main() {
    for argument in ["-nostartfiles", "-nostdlib", "-static", "-no-pie"] {
        println!("cargo::rustc-link-arg-examples={argument}");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
