//! Rows that do not fit in memory: in buckets by the hash of their keys, in sorted runs, or as they came.

mod buckets;
mod file;
mod runs;
mod spool;

pub(crate) use buckets::{Buckets, Part};
pub(crate) use runs::{Ranges, Runs};
pub(crate) use spool::Spool;
