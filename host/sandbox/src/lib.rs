//! Internal to Outrigger: drivers as sandboxed components.
