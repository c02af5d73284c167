//! What can go wrong inside, sorted by its remedy.

use godel_events::{Code, Error};
use rusqlite::ErrorCode;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// The file must be rebuilt.
    #[error("{0}")]
    Unusable(String),
    /// The file was discarded or closed since the caller last looked.
    #[error("the read models are being rebuilt or closed")]
    Replaced,
    #[error("the disk is full")]
    Full,
    /// The file and the journal's next record do not fit together. Either may be to blame.
    #[error("{0}")]
    Mismatch(String),
    #[error(transparent)]
    Other(#[from] Error),
}

pub type Outcome<T> = Result<T, Fault>;

impl From<rusqlite::Error> for Fault {
    fn from(cause: rusqlite::Error) -> Self {
        use rusqlite::Error as E;
        let no_room_for_index =
            cause.sqlite_error().is_some_and(|error| error.extended_code.get() == rusqlite::ffi::SQLITE_IOERR_SHMSIZE);
        let holds_nonsense = matches!(
            cause,
            E::FromSqlConversionFailure(..)
                | E::IntegralValueOutOfRange(..)
                | E::Utf8Error(..)
                | E::InvalidColumnType(..)
        );
        match cause.sqlite_error_code() {
            code if code == Some(ErrorCode::DiskFull) || no_room_for_index => Self::Full,
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase | ErrorCode::ReadOnly) => {
                Self::Unusable(cause.to_string())
            }
            Some(ErrorCode::ConstraintViolation) => Self::Mismatch(cause.to_string()),
            _ if holds_nonsense => Self::Unusable(cause.to_string()),
            _ => Error::internal(format_args!("the read models' SQLite file: {cause}")).into(),
        }
    }
}

impl From<godel_journal::Error> for Fault {
    fn from(cause: godel_journal::Error) -> Self {
        match cause {
            godel_journal::Error::Full => Self::Full,
            _ => Error::new(Code::Unavailable, format_args!("cannot read the journal: {cause}")).into(),
        }
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Unusable(_) | Fault::Mismatch(_) => Self::internal(fault),
            Fault::Replaced => Self::new(Code::Unavailable, format_args!("{fault}; try again shortly")),
            Fault::Full => Self::storage_full("write the read models"),
            Fault::Other(error) => error,
        }
    }
}
