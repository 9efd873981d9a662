//! `unruly_amnesiac`: a later build of `unruly` that cannot read the other builds' handles.

use unruly_shared::{Build, Config, Unruly};

struct Amnesiac;

impl Build for Amnesiac {
    const VERSION: &'static str = "3.0.0";
    type Config = Config;
    const HANDLE_VERSION: u32 = 2;
}

outrigger_driver::export!(Unruly<Amnesiac>, signals, exec);
