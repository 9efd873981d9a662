//! `unruly_fixed`: a later build of `unruly` that takes the same keys and never misbehaves.

use unruly_shared::{Build, Config, Unruly};

struct Fixed;

impl Build for Fixed {
    const VERSION: &'static str = "2.0.0";
    const MISBEHAVES: bool = false;
    type Config = Config;
}

outrigger_driver::export!(Unruly<Fixed>, signals, exec);
