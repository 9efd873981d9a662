//! The SQLite store: schema, migrations and transactions. No other crate has SQL.
//!
//! Internal to Outrigger: only the `outrigger` package is public API.

mod attempts;
mod drivers;
mod error;
mod events;
mod open;
mod transaction;
mod worker;

pub use drivers::{DriverOrigin, DriverRecord};
pub use error::StoreError;
pub use events::EventFilter;
pub use open::{Durability, VERSION};
pub use transaction::{Changes, Db, Tx};
pub use worker::Store;
