//! Internal to Outrigger: the keeper and its client.
