//! What a runner is opened with.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use outrigger_keeper::Lifetime;
use outrigger_model::grants::DriverOptions;
use outrigger_store::Durability;

use crate::Component;

#[derive(Clone)]
pub struct Config {
    pub data_dir: PathBuf,
    pub durability: Durability,
    pub lifetime: Lifetime,
    pub cgroup_parent: String,
    pub timeouts: Timeouts,
    pub builtins: Vec<Builtin>,
    /// The configuration's options, by driver name. Those given to `load` or `swap` come before
    /// them, and a built-in driver's defaults after.
    pub drivers: BTreeMap<String, DriverOptions>,
}

impl Config {
    /// For a host whose tasks outlive it.
    pub fn durable(data_dir: PathBuf) -> Self {
        Self {
            data_dir,
            durability: Durability::PowerLoss,
            lifetime: Lifetime::OutliveHost,
            cgroup_parent: "outrigger".to_owned(),
            timeouts: Timeouts::default(),
            builtins: Vec::new(),
            drivers: BTreeMap::new(),
        }
    }

    /// For a host whose tasks and data directory end with it.
    pub fn transient(data_dir: PathBuf) -> Self {
        Self {
            durability: Durability::ProcessDeath,
            lifetime: Lifetime::EndWithHost,
            ..Self::durable(data_dir)
        }
    }

    pub(crate) fn builtin(&self, name: &str) -> Option<&Builtin> {
        self.builtins.iter().find(|builtin| builtin.name == name)
    }

    /// The options in force for a driver that was given `own`.
    pub(crate) fn options(&self, name: &str, own: &DriverOptions) -> DriverOptions {
        let fallbacks = [self.drivers.get(name), self.builtin(name).map(|it| &it.defaults)];
        fallbacks.into_iter().flatten().fold(own.clone(), DriverOptions::or)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timeouts {
    /// For every call but `start`, `wait`, `stop` and `follow`.
    pub call: Duration,
    pub start: Duration,
    /// How long a task stays leaked before it is forgotten.
    pub orphan: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            call: Duration::from_secs(30),
            start: Duration::from_mins(15),
            orphan: Duration::from_hours(24),
        }
    }
}

/// A driver that comes with the host.
#[derive(Clone)]
pub struct Builtin {
    pub name: String,
    pub component: Component,
    pub defaults: DriverOptions,
}
