//! Drivers as sandboxed components. No other crate sees wasmtime.
//!
//! Internal to Outrigger: only the `outrigger` package is public API.

mod bindings;
mod cache;
mod convert;
mod driver;
mod gate;
mod grants;
mod imports;
mod instance;
mod limits;
mod output;
mod program;
mod ticker;

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use outrigger_model::{Grants, text};
use outrigger_runner::{Component, Driver, Error, Loader};
use wasmtime::component::Linker;
use wasmtime::{Config, Engine, WasmBacktraceDetails};

use crate::cache::Cache;
use crate::driver::WasmDriver;
use crate::imports::EmptyRoot;
use crate::instance::Instance;
use crate::ticker::Ticker;

/// Loads components as drivers. Clones share one engine.
#[derive(Clone)]
pub struct Sandbox(Arc<Shared>);

struct Shared {
    engine: Engine,
    linker: Linker<Instance>,
    cache: Cache,
    ticker: Ticker,
    empty_root: Option<EmptyRoot>,
}

impl Sandbox {
    /// Without a usable `cache_dir`, every load compiles.
    pub fn new(cache_dir: Option<PathBuf>) -> Result<Self, Error> {
        let failed =
            |error: wasmtime::Error| Error::Failed(format!("cannot set up wasmtime: {error:#}"));
        let mut config = Config::new();
        config.epoch_interruption(true).wasm_backtrace_details(WasmBacktraceDetails::Disable);
        config.wasm_function_references(true).wasm_gc(true).wasm_exceptions(true);
        let engine = Engine::new(&config).map_err(failed)?;
        Ok(Self(Arc::new(Shared {
            linker: imports::linker(&engine).map_err(failed)?,
            cache: Cache::new(cache_dir),
            ticker: Ticker::start(engine.clone()).map_err(|error| failed(error.into()))?,
            empty_root: EmptyRoot::new(),
            engine,
        })))
    }

    /// `OUTRIGGER_CACHE_DIR`, or else the user's cache by the XDG rules.
    pub fn default_cache_dir() -> Option<PathBuf> {
        let variable = |name| std::env::var_os(name).filter(|it| !it.is_empty()).map(PathBuf::from);
        variable("OUTRIGGER_CACHE_DIR").or_else(|| {
            let cache =
                variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
            Some(cache?.join("outrigger/compiled"))
        })
    }
}

#[async_trait]
impl Loader for Sandbox {
    async fn load(&self, component: &Component) -> Result<Arc<dyn Driver>, Error> {
        check_header(component.bytes()).map_err(|why| Error::Invalid(why.to_owned()))?;
        let (shared, component) = (self.0.clone(), component.clone());
        let compiled =
            tokio::task::spawn_blocking(move || shared.cache.get(&shared.engine, &component))
                .await
                .unwrap_or_else(|panic| Err(panic.into()))
                .map_err(|error| refusal("the component is truncated or damaged", &error))?;
        Ok(Arc::new(WasmDriver::new(self.0.clone(), &compiled).await?))
    }

    fn check_grants(&self, grants: &Grants) -> Result<(), Error> {
        grants::check(grants, self.0.cache.dir()).map_err(Error::Invalid)
    }
}

fn check_header(bytes: &[u8]) -> Result<(), &'static str> {
    match bytes {
        [0, b'a', b's', b'm', 1, 0, 0, 0, ..] => Err(
            "this is a core WebAssembly module, not a component. Build it for wasm32-wasip2, or \
             wrap it with `wasm-tools component new`",
        ),
        [0, b'a', b's', b'm', ..] => Ok(()),
        [] => Err("the file is empty, not a WebAssembly component"),
        _ => Err("this is not a WebAssembly component. `outrigger driver build` makes one"),
    }
}

/// Wasmtime's errors quote names from the component.
fn refusal(what: &str, error: &wasmtime::Error) -> Error {
    let detail = text::shorten(format!("{error:#}"), 1024);
    Error::Invalid(format!("{what}: {}", text::escape(&detail)))
}
