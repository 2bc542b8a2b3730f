//! External tables: files on disk or on S3, listed, split and decoded.

mod convert;
mod file;
mod lake;
mod parquet;
mod read_ahead;
mod s3;
mod table;
mod text;

pub use convert::Converter;
pub use file::File;
pub use lake::Lake;
pub use s3::{AwsAccess, Credentials};
pub use table::{ExternalTable, Files, Format};
pub use text::{Compression, Mismatch, Quoting, TextFormat};
