//! A table's physical design.

use columnar::{Field, Value};
use serde::{Deserialize, Serialize};

/// What a column's blocks may be stored as.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Encoding {
    /// The smallest of the encodings that are quick to read, block by block.
    Auto,
    Raw,
    /// Frame of reference, bit-packed.
    Packed,
    Delta,
    RunLength,
    Dictionary,
    /// `Auto`, then general compression where it saves space.
    Lz4,
    Zstd,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredColumn {
    /// Names the column inside segments, and outlives renames.
    pub id: u32,
    pub field: Field,
    pub encoding: Encoding,
    /// What segments written before the column was added read as.
    pub missing: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Distribution {
    /// One copy, in slice 0, which every slice of the process reads.
    All,
    Even,
    /// By the hash of the column at this position.
    Key(usize),
}

/// Column positions. No columns means no order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SortKey {
    pub columns: Vec<usize>,
    pub interleaved: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TableLayout {
    pub id: u32,
    pub name: String,
    pub columns: Vec<StoredColumn>,
    pub distribution: Distribution,
    pub sort_key: SortKey,
    pub slices: usize,
}
