//! Some segments of a table, as a worker that sees the warehouse's folder gets them.

use std::path::PathBuf;
use std::sync::Arc;

use columnar::{Result, packed};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::{Contents, HotTable, Part, Segment, SegmentStore, TableLayout};

#[derive(Serialize, Deserialize)]
struct SentPart {
    folder: PathBuf,
    id: String,
    slice: usize,
    rows: usize,
    bytes: usize,
    inline: Option<ByteBuf>,
    deleted: Option<Arc<[u64]>>,
    sorted: bool,
}

pub(crate) fn pack(layout: &TableLayout, parts: &[&Part]) -> Result<Vec<u8>> {
    let sent = |Part { segment, deleted, sorted }: &&Part| SentPart {
        folder: segment.path.with_file_name(""),
        id: segment.id.clone(),
        slice: segment.slice,
        rows: segment.rows,
        bytes: segment.bytes,
        inline: segment.inline.as_deref().map(ByteBuf::from),
        deleted: deleted.clone(),
        sorted: *sorted,
    };
    packed::pack(&(layout, parts.iter().map(sent).collect::<Vec<_>>()))
}

impl HotTable {
    pub fn from_share(bytes: &[u8]) -> Result<Self> {
        let (layout, parts): (_, Vec<_>) = packed::unpack(bytes)?;
        let part = |SentPart { folder, id, slice, rows, bytes, inline, deleted, sorted }| {
            let (store, inline) = (SegmentStore { folder, durable: false }, inline.map(|bytes| bytes[..].into()));
            Part { segment: Arc::new(Segment::stored(&store, id, slice, rows, bytes, inline)), deleted, sorted }
        };
        Ok(Self::new(layout, Contents { parts: parts.into_iter().map(part).collect(), ..Contents::default() }))
    }
}
