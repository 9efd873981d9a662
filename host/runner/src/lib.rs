//! Internal to Outrigger: one attempt from start to destroy.
