//! `unruly_strict`: a later build of `unruly` that requires a key that earlier configs lack.

use schemars::JsonSchema;
use serde::Deserialize;
use unruly_shared::{Build, Config, Unruly};

#[derive(Deserialize, JsonSchema)]
struct ZonedConfig {
    #[serde(flatten)]
    earlier: Config,
    #[serde(rename = "zone")]
    _zone: String,
}

impl From<ZonedConfig> for Config {
    fn from(config: ZonedConfig) -> Self {
        config.earlier
    }
}

struct Strict;

impl Build for Strict {
    const VERSION: &'static str = "4.0.0";
    type Config = ZonedConfig;
}

outrigger_driver::export!(Unruly<Strict>, signals, exec);
