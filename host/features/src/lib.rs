//! Cargo picks a dependency's features from the packages that a command names, and another pick
//! anywhere beneath wasmtime compiles it again. Every host crate depends on this one, whose
//! manifest asks for all that any of them uses, so `build`, `test -p` and `install` agree.
