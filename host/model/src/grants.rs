//! What the operator lets a driver do.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// In `allow_spawn` or `allow_user`: every one.
pub const ANY: &str = "*";

/// The default grants nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Grants {
    /// Globs of absolute paths.
    pub allow_spawn: Vec<String>,
    pub allow_user: Vec<String>,
    pub allow_read: Vec<PathBuf>,
    pub allow_write: Vec<PathBuf>,
    /// Origins, such as `https://example.com:8443`.
    pub allow_http: Vec<String>,
    /// Host names that reach a Unix socket.
    pub allow_socket: BTreeMap<String, PathBuf>,
}

impl Grants {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The names of the fields that grant something.
    pub fn kinds(&self) -> Vec<&'static str> {
        let counts = [
            ("allow_spawn", self.allow_spawn.len()),
            ("allow_user", self.allow_user.len()),
            ("allow_read", self.allow_read.len()),
            ("allow_write", self.allow_write.len()),
            ("allow_http", self.allow_http.len()),
            ("allow_socket", self.allow_socket.len()),
        ];
        counts.into_iter().filter_map(|(kind, count)| (count > 0).then_some(kind)).collect()
    }

    /// A writable directory that holds `dir` or lies in it. `resolve` takes the links out of a path.
    pub fn writable_overlapping(
        &self,
        dir: &Path,
        resolve: impl Fn(&Path) -> PathBuf,
    ) -> Option<PathBuf> {
        let mut writable = self.allow_write.iter().map(|granted| resolve(granted));
        writable.find(|granted| dir.starts_with(granted) || granted.starts_with(dir))
    }
}

/// The operator's settings for a driver, to be checked against its settings schema.
pub type Settings = serde_json::Map<String, serde_json::Value>;

/// What the operator said about a driver. A part left `None` stays as it was.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DriverOptions {
    pub grants: Option<Grants>,
    pub settings: Option<Settings>,
}

impl DriverOptions {
    #[must_use]
    pub fn or(self, fallback: &Self) -> Self {
        Self {
            grants: self.grants.or_else(|| fallback.grants.clone()),
            settings: self.settings.or_else(|| fallback.settings.clone()),
        }
    }
}
