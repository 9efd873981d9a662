//! Internal to Outrigger: Nomad's task-driver plugin protocol.
