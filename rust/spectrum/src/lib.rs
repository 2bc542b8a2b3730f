//! External tables: files on disk or in an object store, listed, split, decoded and written.
//!
//! Every format cuts its files into [`scan::Split`]s that yield [`block::Rows`]. What follows from there, such as
//! partition values, bad rows and error messages, is written once, and COPY uses all of it.

mod avro;
mod block;
mod bucket;
mod cloud;
mod codec;
mod columns;
mod file;
mod footers;
mod hadoop;
pub mod hive;
mod infer;
mod io;
mod journal;
mod lake;
mod listing;
mod orc;
mod parquet;
mod read_ahead;
mod scan;
mod share;
mod stored;
mod table;
mod text;
pub mod write;

pub use cloud::{Access, CloudAccess, Credentials};
pub use codec::Compression;
pub use columns::{Matching, Step};
pub use file::File;
pub use infer::{Hints, Inferred, infer, time_format};
pub use journal::{Entries, Fault, Journal, Remedy, Tolerance};
pub use lake::{Lake, with_slash};
pub use listing::{Listing, Observed};
pub use table::{Description, ExternalTable, Format, Partition};
pub use text::{Layout, Mismatch, Quoting, TextFormat, encoding_named, single_byte};
