//! What every layer shares: SQL types, arrays, encoded vectors, and the contract between a table and a scan.

mod array;
pub mod arrow_io;
pub mod bitpack;
mod concat;
mod error;
pub mod hash;
mod interner;
pub mod moments;
pub mod packed;
mod process;
pub mod select;
mod shape;
pub mod slots;
pub mod sort;
pub mod source;
mod strings;
mod suggest;
pub mod task;
mod turns;
mod types;
mod value;
mod vector;
mod workers;

pub use array::{Array, Values};
pub use error::{Error, ErrorKind, Misfit, Result};
pub use interner::Interner;
pub use process::PerProcess;
pub use shape::Shape;
pub use strings::{Strings, StringsBuilder, trim_blanks};
pub use suggest::{near_spellings, suggestion};
pub use types::{Field, Layout, SqlType};
pub use value::{Value, float_at, float_order};
pub use vector::{Batch, Dictionary, Vector};
pub use workers::Workers;

/// Rows in a stored block and in a batch: few enough that a pipeline's vectors stay in cache.
pub const BLOCK_ROWS: usize = 4096;

/// Stands for "no such row, group or entry" in a list of ids.
pub const ABSENT: u32 = u32::MAX;
