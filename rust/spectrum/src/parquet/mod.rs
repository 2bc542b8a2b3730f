//! Parquet. The parquet crate reads footers and pages; common columns are decoded here so that dictionaries stay coded.

mod chunk;
mod column;
mod elements;
mod footer;
mod hybrid;
mod index;
mod plain;
mod scan;
mod snappy;

pub(crate) use footer::{Footer, least_text, statistics, summary};
pub(crate) use scan::split;

fn malformed(cause: impl std::fmt::Display) -> columnar::Error {
    columnar::error!(Data, "invalid Parquet data: {cause}")
}
