//! Why the store could not answer, in words that say what to do.

use rusqlite::ErrorCode;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    #[error("the disk that holds the data directory is full: free some space, then try again")]
    Full,
    #[error(
        "the store is damaged ({0}). It was left as it is, and running tasks were not touched. \
         Restore it from a backup, or end the tasks and move the data directory aside"
    )]
    Damaged(String),
    #[error(
        "the store has version {found}, from a later Outrigger; this one reads up to version {}. \
         It was left as it is. Run the later Outrigger",
        crate::VERSION
    )]
    TooNew { found: u32 },
    #[error("the store cannot be used: {0}")]
    Io(String),
    /// The caller asked for a change that the rules forbid.
    #[error("the store refused a change: {0}")]
    Refused(String),
    #[error("the store is closed")]
    Closed,
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        use rusqlite::Error::{
            FromSqlConversionFailure, IntegralValueOutOfRange, InvalidColumnType, SqliteFailure,
        };
        match &error {
            SqliteFailure(failure, _) => match failure.code {
                ErrorCode::DiskFull => Self::Full,
                ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase => {
                    Self::Damaged(error.to_string())
                }
                ErrorCode::ConstraintViolation => Self::Refused(error.to_string()),
                _ => Self::Io(error.to_string()),
            },
            FromSqlConversionFailure(..) | IntegralValueOutOfRange(..) | InvalidColumnType(..) => {
                Self::Damaged(error.to_string())
            }
            _ => Self::Io(error.to_string()),
        }
    }
}

impl From<std::io::Error> for StoreError {
    fn from(error: std::io::Error) -> Self {
        match error.kind() {
            std::io::ErrorKind::StorageFull => Self::Full,
            _ => Self::Io(error.to_string()),
        }
    }
}
