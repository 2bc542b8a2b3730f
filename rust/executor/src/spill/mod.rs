//! Rows that do not fit in memory: in buckets by the hash of their keys, or in sorted runs.

mod buckets;
mod file;
mod runs;

pub(crate) use buckets::{Buckets, Part};
pub(crate) use runs::{Ranges, Runs};
