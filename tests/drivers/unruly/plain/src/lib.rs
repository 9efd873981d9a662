//! `unruly`: misbehaves as its config and settings say. The crate `unruly-shared` lists the keys.

use unruly_shared::{Build, Config, Unruly};

struct Plain;

impl Build for Plain {
    const VERSION: &'static str = "1.0.0";
    type Config = Config;
}

outrigger_driver::export!(Unruly<Plain>, signals, exec);
