//! What one statement met in the lake: its requests, and the rows and values that did not fit.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use columnar::source::Counter;
use columnar::{Error, Field, Misfit, Result, bail};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// As many as MAXERROR can allow.
const LOGGED_FAULTS: usize = 100_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Remedy {
    #[default]
    Fail,
    SetToNull,
    DropRow,
    Truncate,
    /// Puts this for each byte that is not UTF-8.
    Replace(char),
}

/// What to do about each kind of fault.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Tolerance {
    pub too_long: Remedy,
    pub too_many_bytes: Remedy,
    pub not_utf8: Remedy,
    pub out_of_range: Remedy,
    pub other: Remedy,
    /// The number of faults at which the statement fails.
    pub limit: Option<usize>,
    /// Whether COPY is reading, so that errors name its options and not table properties.
    pub for_copy: bool,
}

impl Tolerance {
    pub(crate) fn remedy(&self, cause: &Error, field: &Field) -> Remedy {
        match cause.misfit() {
            Some(Misfit::TooLong) if field.ty.is_text() => self.too_long,
            Some(Misfit::TooLong) => self.too_many_bytes,
            Some(Misfit::NotUtf8) => self.not_utf8,
            Some(Misfit::OutOfRange) => self.out_of_range,
            None => self.other,
        }
    }

    pub(crate) fn drops_rows(&self) -> bool {
        [self.too_long, self.too_many_bytes, self.not_utf8, self.out_of_range, self.other].contains(&Remedy::DropRow)
    }

    pub(crate) fn changes_values(&self) -> bool {
        let remedies = [self.too_long, self.too_many_bytes, self.not_utf8, self.out_of_range];
        remedies.iter().any(|remedy| !matches!(remedy, Remedy::Fail | Remedy::DropRow))
    }

    pub(crate) fn option<'a>(&self, of_copy: &'a str, of_table: &'a str) -> &'a str {
        if self.for_copy { of_copy } else { of_table }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fault {
    pub file: Arc<str>,
    /// From 1, in formats that have lines.
    pub line: Option<usize>,
    pub raw_line: String,
    /// The column and its value as the file has it, unless the whole line is wrong.
    pub value: Option<(Field, String)>,
    /// How many bytes of the line come before the value.
    pub position: Option<usize>,
    /// Redshift's number for it.
    pub code: u16,
    pub reason: String,
    pub remedy: Remedy,
}

#[derive(Debug, Default)]
pub struct Journal {
    pub requests: Counter,
    /// Requests that failed for a passing reason.
    pub retries: Counter,
    forgiven: AtomicUsize,
    faults: Mutex<Vec<Fault>>,
}

#[derive(Serialize, Deserialize)]
pub struct Entries {
    requests: u64,
    pub retries: u64,
    forgiven: usize,
    faults: Vec<Fault>,
}

impl Journal {
    /// Counts a forgiven fault, and says whether that reaches the limit.
    pub(crate) fn reaches(&self, limit: usize) -> bool {
        self.forgiven.fetch_add(1, Ordering::Relaxed) + 1 >= limit
    }

    pub(crate) fn is_full(&self) -> bool {
        self.faults.lock().len() >= LOGGED_FAULTS
    }

    pub(crate) fn log(&self, fault: Fault) {
        self.faults.lock().push(fault);
    }

    /// What a worker hands to the leader.
    pub fn take_entries(&self) -> Entries {
        let forgiven = self.forgiven.load(Ordering::Relaxed);
        Entries { requests: self.requests.get(), retries: self.retries.get(), forgiven, faults: self.take_faults() }
    }

    /// Takes in a worker's entries. Fails if the faults of all workers together reach the limit.
    pub fn absorb(&self, entries: Entries, limit: Option<usize>) -> Result<()> {
        self.requests.add(entries.requests as usize);
        self.retries.add(entries.retries as usize);
        let forgiven = self.forgiven.fetch_add(entries.forgiven, Ordering::Relaxed) + entries.forgiven;
        let last = entries.faults.last().map(|fault| format!("file {}: {}; ", fault.file, fault.reason));
        let mut faults = self.faults.lock();
        faults.extend(entries.faults);
        faults.truncate(LOGGED_FAULTS);
        if let Some(limit) = limit.filter(|&limit| entries.forgiven > 0 && forgiven >= limit) {
            bail!(Data, "{}the errors have reached the spectrum_query_maxerror of {limit}", last.unwrap_or_default());
        }
        Ok(())
    }

    pub fn take_faults(&self) -> Vec<Fault> {
        let mut faults = std::mem::take(&mut *self.faults.lock());
        faults.sort_by(|a, b| (&a.file, a.line).cmp(&(&b.file, b.line)));
        faults
    }
}
