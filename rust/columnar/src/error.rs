use std::fmt;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The classes of PEP 249.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

/// Boxed, so that a `Result` in a per-row loop stays in registers.
#[derive(Clone, Debug)]
pub struct Error(Box<(ErrorKind, String)>);

impl Error {
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new((kind, message.into())))
    }

    pub fn kind(&self) -> ErrorKind {
        self.0.0
    }

    /// Says where the error happened: `"{place}: {message}"`.
    pub fn within(self, place: impl fmt::Display) -> Self {
        Self::new(self.kind(), format!("{place}: {self}"))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.1)
    }
}

impl std::error::Error for Error {}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::new(ErrorKind::Operational, error.to_string())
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
