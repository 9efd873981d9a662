//! All that a driver can import. Guests import much of WASI that they never use, so all of it is
//! linked, and grants are checked at the call.

mod files;
mod host;
mod http;
mod process;

use wasmtime::Engine;
use wasmtime::component::{HasSelf, Linker};

pub use self::files::{EmptyRoot, Files};
pub use self::host::TheTask;
pub use self::http::Http;
use crate::bindings::FullDriver;
use crate::instance::Instance;

pub fn linker(engine: &Engine) -> wasmtime::Result<Linker<Instance>> {
    let mut linker = Linker::new(engine);
    wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
    wasmtime_wasi_http::p2::add_only_http_to_linker_async(&mut linker)?;
    FullDriver::add_to_linker::<_, HasSelf<_>>(&mut linker, |instance| instance)?;
    files::route_through_gate(&mut linker)?;
    http::note_senders(&mut linker)?;
    Ok(linker)
}
