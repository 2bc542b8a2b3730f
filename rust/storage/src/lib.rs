//! Hot tables: immutable, checksummed column segments spread over slices. `docs/storage.md` describes the format.

mod codec;
mod dictionary;
mod integers;
mod layout;
mod load;
mod order;
mod scan;
mod segment;
mod share;
mod sketch;
mod table;
mod upkeep;
mod wire;

pub use layout::{Distribution, Encoding, SortKey, StoredColumn, TableLayout};
pub use load::{LoadSettings, Loader};
pub use order::Curve;
pub use segment::{BlockInfo, Segment, SegmentStore};
pub use table::{Analysis, Contents, Deletions, HotTable, Part};
pub use upkeep::Vacuum;

/// The version of the segment format and of the catalog that lists segments.
pub const FORMAT_VERSION: u32 = 1;
