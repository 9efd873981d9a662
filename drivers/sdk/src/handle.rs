use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::host::Handle as Stored;
use crate::{Error, Result};

/// All that a driver remembers about one task. The host stores it as JSON, with its version.
///
/// A call whose handle this build cannot read answers `failed`, so the host refuses to swap to it.
pub trait Handle: Serialize + DeserializeOwned {
    /// Raise this when the format changes, and read the earlier ones in [`Handle::migrate`].
    const VERSION: u32;

    /// Reads the JSON of a handle of another version. `None`: this build cannot.
    fn migrate(version: u32, json: &[u8]) -> Option<Self> {
        let _ = (version, json);
        None
    }
}

pub(crate) fn encode<H: Handle>(handle: &H) -> Result<Stored> {
    let state = serde_json::to_vec(handle)
        .map_err(|error| Error::Failed(format!("cannot write the handle: {error}")))?;
    Ok(Stored { version: H::VERSION, state })
}

pub(crate) fn decode<H: Handle>(Stored { version, state }: Stored) -> Result<H> {
    let handle = if version == H::VERSION {
        serde_json::from_slice(&state).map_err(|error| error.to_string())
    } else {
        H::migrate(version, &state).ok_or_else(|| format!("this build has version {}", H::VERSION))
    };
    handle.map_err(|why| Error::Failed(format!("cannot read a handle of version {version}: {why}")))
}
