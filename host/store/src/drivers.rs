//! Which build of each driver is in force.

use outrigger_model::grants::DriverOptions;
use serde::{Deserialize, Serialize};

use crate::transaction::{from_json, to_json};
use crate::{Db, StoreError, Tx};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DriverRecord {
    pub name: String,
    /// SHA-256 of the component, in hex. It names the copy in the data directory.
    pub digest: String,
    pub origin: DriverOrigin,
    /// What was given with `load` or `swap`. The configuration supplies the rest.
    pub options: DriverOptions,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DriverOrigin {
    /// It came with the host, and is swapped for the build that a new host brings.
    Builtin,
    /// The operator chose this build.
    Loaded,
}

impl Db<'_> {
    pub fn drivers(&self) -> Result<Vec<DriverRecord>, StoreError> {
        self.all("SELECT record FROM drivers ORDER BY name", [], |row| from_json(row, 0))
    }
}

impl Tx<'_> {
    pub fn put_driver(&mut self, record: &DriverRecord) -> Result<(), StoreError> {
        self.run("REPLACE INTO drivers VALUES (?, ?)", [&record.name, &to_json(record)?]).map(drop)
    }

    pub fn delete_driver(&mut self, name: &str) -> Result<(), StoreError> {
        self.run("DELETE FROM drivers WHERE name = ?", [name]).map(drop)
    }
}
