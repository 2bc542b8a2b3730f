//! Parquet. The parquet crate reads footers and pages; common columns are decoded here so that dictionaries stay coded.

mod chunk;
mod column;
mod footer;
mod hybrid;
mod plain;
mod scan;

pub(crate) use footer::{Footer, footers, infer_fields, statistics};
pub(crate) use scan::ParquetScan;

fn malformed(cause: impl std::fmt::Display) -> columnar::Error {
    columnar::error!(Data, "invalid Parquet data: {cause}")
}
