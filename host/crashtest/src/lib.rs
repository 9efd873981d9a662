//! Internal to Outrigger: the crash test for drivers.
