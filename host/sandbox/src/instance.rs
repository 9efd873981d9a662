//! The fresh instance that each call gets, and what its end means.

use std::sync::Arc;

use outrigger_runner::{Call, Crash, CrashKind, inherited_env};
use wasmtime::component::{ResourceTable, ResourceTableError};
use wasmtime::{Store, Trap, WasmBacktrace};
use wasmtime_wasi::{I32Exit, WasiCtx, WasiCtxView, WasiView};
use wasmtime_wasi_http::{WasiHttpCtx, WasiHttpCtxView, WasiHttpView};

use crate::Shared;
use crate::convert::bounded;
use crate::gate::Gate;
use crate::imports::{Files, Http};
use crate::limits::{self, CpuMeter, Growth, HANDLES, TRANSFER_BYTES};
use crate::output::Output;

const BACKTRACE_FRAMES: usize = 24;

/// The host's side of one instance.
pub struct Instance {
    pub gate: Arc<Gate>,
    pub table: ResourceTable,
    pub files: Files,
    /// What the commands in `table` add up to.
    pub command_bytes: usize,
    pub output: Output,
    wasi: WasiCtx,
    http: WasiHttpCtx,
    pub http_hooks: Http,
    growth: Growth,
}

impl Instance {
    pub fn store(shared: &Shared, call: Call, meter: CpuMeter) -> Store<Self> {
        let output = Output::new(&call.driver, call.task.as_ref().map(|task| task.id()));
        let mut wasi = WasiCtx::builder();
        wasi.allow_tcp(false).allow_udp(false).allow_ip_name_lookup(false);
        wasi.max_random_size(TRANSFER_BYTES as u64).stdout(output.clone()).stderr(output.clone());
        wasi.envs(&inherited_env().into_iter().collect::<Vec<_>>());
        let files = Files::preopen(&mut wasi, &call, shared.empty_root.as_ref());
        let mut table = ResourceTable::new();
        table.set_max_capacity(HANDLES);
        let gate = Gate::new(call);
        let instance = Self {
            http_hooks: Http { gate: gate.clone(), sender: Vec::new() },
            gate,
            table,
            files,
            command_bytes: 0,
            output,
            wasi: wasi.build(),
            http: WasiHttpCtx::new(),
            growth: Growth::default(),
        };
        let mut store = Store::new(&shared.engine, instance);
        store.limiter(|instance| &mut instance.growth);
        store.set_hostcall_fuel(TRANSFER_BYTES);
        store.set_epoch_deadline(1);
        store.epoch_deadline_callback(move |_| meter.at_epoch());
        store
    }

    /// Names what ended a call.
    pub fn crash(&self, error: &wasmtime::Error) -> Crash {
        let mut crash = if let Some(crash) = error.downcast_ref::<Crash>() {
            crash.clone()
        } else if let Some(ResourceTableError::Full) = error.downcast_ref() {
            limits::reached(format!("it reached its limit of {HANDLES} handles"))
        } else if let Some(Trap::StackOverflow) = error.downcast_ref() {
            limits::reached("it reached its stack limit")
        } else {
            let (kind, what) = match error.downcast_ref::<I32Exit>() {
                Some(I32Exit(status)) => {
                    (CrashKind::Exit, format!("it exited with status {status}"))
                }
                None => (CrashKind::Trap, bounded(error.root_cause().to_string())),
            };
            let message = match self.output.last_words() {
                words if words.is_empty() => what,
                words => format!("{what}, after it wrote: {words}"),
            };
            Crash::new(kind, self.gate.explain(message))
        };
        crash.backtrace = error.downcast_ref().map(frames).unwrap_or_default();
        crash
    }
}

/// Only the backtrace's text has the names demangled. A frame there is `N: ADDRESS - MODULE!NAME`.
pub fn frames(backtrace: &WasmBacktrace) -> Vec<String> {
    let text = backtrace.to_string();
    let names = text.lines().filter_map(|line| Some(line.split_once('!')?.1));
    names.take(BACKTRACE_FRAMES).map(|name| bounded(name.to_owned())).collect()
}

impl WasiView for Instance {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.table }
    }
}

impl WasiHttpView for Instance {
    fn http(&mut self) -> WasiHttpCtxView<'_> {
        WasiHttpCtxView { hooks: &mut self.http_hooks, table: &mut self.table, ctx: &mut self.http }
    }
}
