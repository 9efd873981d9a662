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

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Second {
        id: String,
    }

    impl Handle for Second {
        const VERSION: u32 = 2;

        fn migrate(version: u32, json: &[u8]) -> Option<Self> {
            (version == 1).then(|| serde_json::from_slice(json).ok())?.map(|id| Self { id })
        }
    }

    fn read(version: u32, json: &str) -> Result<Second> {
        decode(Stored { version, state: json.into() })
    }

    #[test]
    fn a_handle_is_stored_as_json_with_its_version() {
        let stored = encode(&Second { id: "a".into() });
        assert_eq!(stored, Ok(Stored { version: 2, state: br#"{"id":"a"}"#.into() }));
        assert_eq!(stored.and_then(decode), Ok(Second { id: "a".into() }));
    }

    #[test]
    fn an_earlier_version_is_migrated() {
        assert_eq!(read(1, r#""a""#), Ok(Second { id: "a".into() }));
    }

    #[test]
    fn a_later_version_is_refused_even_if_it_would_parse() {
        let why = "cannot read a handle of version 3: this build has version 2";
        assert_eq!(read(3, r#"{"id":"a"}"#), Err(Error::Failed(why.into())));
    }

    #[test]
    fn a_damaged_handle_is_an_error() {
        assert!(matches!(read(2, r#"{"id":"#), Err(Error::Failed(_))));
    }
}
