//! SQLSTATE codes, by which drivers choose the class of their exceptions.

use columnar::{Error, ErrorKind, Misfit};

/// How a message starts, what else it has, and its code. The first that fits is taken.
const BY_WORDS: [(&str, &str, &str); 27] = [
    ("syntax error", "", "42601"),
    ("column", "does not exist", "42703"),
    ("column", "ambiguous", "42702"),
    ("column", "must appear in the GROUP BY", "42803"),
    ("column", "already exists", "42701"),
    ("relation", "does not exist", "42P01"),
    ("table", "does not exist", "42P01"),
    ("view", "does not exist", "42P01"),
    ("relation", "already exists", "42P07"),
    ("schema", "does not exist", "3F000"),
    ("schema", "already exists", "42P06"),
    ("database", "does not exist", "3D000"),
    ("function", "does not exist", "42883"),
    ("operator does not exist", "", "42883"),
    ("prepared statement", "does not exist", "26000"),
    ("portal", "does not exist", "34000"),
    ("cursor", "does not exist", "34000"),
    ("the current transaction is aborted", "", "25P02"),
    ("the statement was cancelled", "", "57014"),
    ("the statement needs more than the memory_limit", "", "53200"),
    ("password authentication failed", "", "28P01"),
    ("this server takes only TLS", "", "28000"),
    ("too many connections", "", "53300"),
    ("cannot drop", "depend", "2BP01"),
    ("", "inside a transaction block", "25001"),
    ("", "read-only", "25006"),
    ("", "outside the folders", "42501"),
];

pub(crate) fn sql_state(cause: &Error) -> &'static str {
    let message = cause.to_string();
    let by_words = || {
        BY_WORDS
            .iter()
            .find(|(start, part, _)| message.starts_with(start) && message.contains(part))
            .map(|(.., code)| *code)
    };
    match (cause.kind(), cause.misfit()) {
        (ErrorKind::Data, Some(Misfit::TooLong)) => "22001",
        (ErrorKind::Data, Some(Misfit::NotUtf8)) => "22021",
        (ErrorKind::Data, Some(Misfit::OutOfRange)) => "22003",
        (ErrorKind::Data, _) if message.contains("division by zero") => "22012",
        (ErrorKind::Data, _) if message.contains("invalid input syntax") => "22P02",
        (ErrorKind::Data, _) => "22000",
        (ErrorKind::Programming, _) => by_words().unwrap_or("42000"),
        (ErrorKind::Operational, _) => by_words().unwrap_or("58000"),
        (ErrorKind::Integrity, _) => "23502",
        (ErrorKind::Conflict, _) => "40001",
        (ErrorKind::NotSupported, _) => "0A000",
        (ErrorKind::Interface, _) => "08P01",
        (ErrorKind::Internal, _) => "XX000",
    }
}
