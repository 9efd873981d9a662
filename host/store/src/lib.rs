//! Internal to Outrigger: the SQLite store.
