//! Internal to Outrigger: jobs to attempts, and the HTTP API.
