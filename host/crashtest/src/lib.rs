//! The crash test: leads a driver through each lifecycle on the real runner, then again with a
//! fault at every host call, and holds it to the contract. `docs/crash-test.md` is its manual.
//!
//! A [`campaign`] runs the cases that the [`plan`] derives from fault-free recordings. In each
//! [`case`], the [`examiner`] stands between the runner and the driver and the [`tap`] between the
//! driver and the host. Both write a [`journal`], which the [`judge`] reads.
//!
//! Internal to Outrigger: only the `outrigger` package is public API.

#![allow(rustdoc::private_intra_doc_links)]

mod campaign;
mod case;
mod examiner;
mod journal;
mod judge;
mod lifecycle;
mod plan;
mod profile;
mod report;
mod rule;
mod site;
mod stage;
mod subject;
mod tap;
mod witness;

use std::num::NonZeroUsize;
use std::path::PathBuf;

use outrigger_model::grants::DriverOptions;

pub use self::campaign::Progress;
pub use self::report::Report;
pub use self::subject::Subject;

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub component: PathBuf,
    /// By default, `driver-test.hcl` beside the component.
    pub spec: Option<PathBuf>,
    /// An earlier build, to start tasks on and swap from.
    pub from: Option<PathBuf>,
    pub driver: DriverOptions,
    /// The id of the only case to run, or the beginning of ids followed by `*`.
    pub case: Option<String>,
    pub depth: Depth,
    /// How many cases run at once.
    pub jobs: Option<NonZeroUsize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Depth {
    #[default]
    Full,
    /// Of the faults that leave the same state behind, only one.
    Quick,
}
