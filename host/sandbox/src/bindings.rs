//! Generated from `wit/`.

wasmtime::component::bindgen!({
    path: "../../wit",
    world: "full-driver",
    // Even the getters: the gate may hold up or trap any of them.
    imports: { default: async | trappable },
    exports: { default: async },
    with: {
        "outrigger:driver/host.task": crate::imports::TheTask,
        "outrigger:driver/process.command": crate::program::Draft,
    },
});

pub use self::exports::outrigger::driver::{
    cleanup, exec_command, lifecycle, logs, signals, stats,
};
pub use self::outrigger::driver::{host, process, types};
