//! A task-driver plugin host whose drivers are sandboxed WebAssembly components.
