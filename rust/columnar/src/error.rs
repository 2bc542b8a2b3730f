use serde::{Deserialize, Serialize};
use std::fmt;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The classes of PEP 249.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorKind {
    /// The statement is wrong: bad syntax, an unknown name, mismatched types.
    Programming,
    /// A value or a file's content is wrong.
    Data,
    Integrity,
    /// The environment failed: a disk, a bucket, a limit.
    Operational,
    /// Another transaction got there first; running again may succeed.
    Conflict,
    NotSupported,
    Interface,
    Internal,
}

/// Why a value does not fit its type, where a reader of files may be told to forgive that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Misfit {
    TooLong,
    NotUtf8,
    OutOfRange,
}

/// Boxed, so that a `Result` in a per-row loop stays in registers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Details {
    kind: ErrorKind,
    message: String,
    misfit: Option<Misfit>,
    /// The line and the column of the SQL, from 1.
    position: Option<(u64, u64)>,
}

impl Error {
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details { kind, message: message.into(), misfit: None, position: None }))
    }

    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Says where the error happened: `"{place}: {message}"`.
    pub fn within(self, place: impl fmt::Display) -> Self {
        self.reworded(|message| format!("{place}: {message}"))
    }

    pub fn reworded(mut self, change: impl FnOnce(&str) -> String) -> Self {
        self.0.message = change(&self.0.message);
        self
    }

    /// Points a mistake in a statement at a place in its SQL, unless a narrower one is known.
    pub fn at(mut self, position: (u64, u64)) -> Self {
        self.0.position =
            self.0.position.or((self.kind() == ErrorKind::Programming && position.0 > 0).then_some(position));
        self
    }

    pub fn take_position(&mut self) -> Option<(u64, u64)> {
        self.0.position.take()
    }

    pub fn because(mut self, misfit: Misfit) -> Self {
        self.0.misfit = Some(misfit);
        self
    }

    pub fn misfit(&self) -> Option<Misfit> {
        self.0.misfit
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        error.downcast().unwrap_or_else(|error: std::io::Error| Self::new(ErrorKind::Operational, error.to_string()))
    }
}

impl From<arrow::error::ArrowError> for Error {
    fn from(error: arrow::error::ArrowError) -> Self {
        Self::new(ErrorKind::Data, error.to_string())
    }
}

/// `error!(Data, "bad {value}")` makes an [`Error`] of that kind.
#[macro_export]
macro_rules! error {
    ($kind:ident, $($message:tt)*) => {
        $crate::Error::new($crate::ErrorKind::$kind, format!($($message)*))
    };
}

/// Returns an [`error!`].
#[macro_export]
macro_rules! bail {
    ($($error:tt)*) => {
        return Err($crate::error!($($error)*))
    };
}

/// Returns a `NotSupported` error that names the feature.
#[macro_export]
macro_rules! unsupported {
    ($($feature:tt)*) => {
        $crate::bail!(NotSupported, "{} is not supported", format_args!($($feature)*))
    };
}
