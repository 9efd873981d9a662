//! Internal to Outrigger: Nomad HCL into the model.
