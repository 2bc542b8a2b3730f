//! A segment: up to about a million rows of one slice, column by column. It never changes once written.
//!
//! ```text
//! "SLHS", version: u32
//! per column: [dictionary piece], a piece per block, an index piece
//! directory piece: rows: u32, columns: u32, per column { id: u32, span of its index }
//! span of the directory
//! ```
//! A piece is followed by its XXH3 checksum; a span is `start: u64, length: u32`. An index holds the number of
//! dictionary entries (0 for none) and their span, each block's span, and then four encoded arrays, each behind its
//! length: the blocks' minimums, maximums and NULL counts, and the registers of a distinct-count sketch.

use std::fs::{self, File};
use std::io::Write;
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use columnar::source::Zone;
use columnar::{Array, BLOCK_ROWS, Dictionary, Error, Layout, Result, Value, Vector, bail, error};
use memmap2::Mmap;

use crate::sketch::Sketch;
use crate::wire::{Put, Reader, Span, damaged};
use crate::{Encoding, FORMAT_VERSION, StoredColumn, codec, dictionary};

const MAGIC: &[u8; 4] = b"SLHS";
/// Smaller segments live in the catalog, where committing them costs no file of their own.
const INLINE_LIMIT: usize = 64 << 10;

/// The folder that holds segment files.
#[derive(Clone, Debug)]
pub struct SegmentStore {
    pub folder: PathBuf,
    /// Whether files must reach the disk before they are committed.
    pub durable: bool,
}

impl SegmentStore {
    pub fn path(&self, id: &str) -> PathBuf {
        self.folder.join(format!("{id}.seg"))
    }

    fn save(&self, id: &str, bytes: &[u8]) -> std::io::Result<()> {
        fs::create_dir_all(&self.folder)?;
        let mut file = File::create_new(self.path(id))?;
        file.write_all(bytes)?;
        if self.durable {
            file.sync_all()?;
            #[cfg(unix)]
            File::open(&self.folder)?.sync_all()?;
        }
        Ok(())
    }
}

#[derive(Debug)]
enum Content {
    Inline(Arc<[u8]>),
    Mapped(Mmap),
}

impl Deref for Content {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Inline(bytes) => bytes,
            Self::Mapped(bytes) => bytes,
        }
    }
}

#[derive(Debug)]
struct Opened {
    content: Content,
    columns: Vec<(u32, Span, OnceLock<ColumnIndex>)>,
}

#[derive(Debug)]
pub struct Segment {
    pub id: String,
    pub slice: usize,
    pub rows: usize,
    pub bytes: usize,
    /// The bytes of a segment that has no file.
    pub inline: Option<Arc<[u8]>>,
    pub(crate) path: PathBuf,
    /// Until a catalog lists the file, dropping the segment removes it.
    owns_file: AtomicBool,
    opened: OnceLock<Opened>,
}

#[derive(Debug)]
pub(crate) struct ColumnIndex {
    dictionary: Option<(usize, Span, OnceLock<Arc<Dictionary>>)>,
    /// Each block's span, and whether its checksum has been verified.
    blocks: Vec<(Span, AtomicBool)>,
    pub zones: Vec<Zone>,
    pub zone: Zone,
    pub nulls: usize,
    pub sketch: Sketch,
}

/// One block of one column, for system views.
pub struct BlockInfo {
    pub rows: usize,
    pub bytes: usize,
    pub zone: Zone,
}

/// A column's bytes, with spans relative to their start.
pub(crate) struct EncodedColumn {
    bytes: Vec<u8>,
    dictionary: (usize, Span),
    blocks: Vec<Span>,
    summary: Vec<u8>,
}

impl EncodedColumn {
    /// A coded `values` must have a sorted dictionary.
    pub fn new(values: &Vector, encoding: Encoding) -> Self {
        let mut sketch = Sketch::default();
        let may_code = !matches!(encoding, Encoding::Raw | Encoding::Packed | Encoding::Delta);
        let values = match values {
            Vector::Coded(codes, dictionary) => dictionary::used_entries(codes, dictionary),
            _ => values.clone(),
        };
        (0..values.entries().len()).step_by(BLOCK_ROWS).for_each(|start| {
            sketch.add(&values.entries().slice(start, BLOCK_ROWS.min(values.entries().len() - start)));
        });
        let wanted = |pays: bool| may_code && (pays || encoding == Encoding::Dictionary);
        let values = match &values {
            Vector::Coded(codes, dictionary) if wanted(dictionary.entries.len() <= codes.len() / 2) => values,
            Vector::Flat(array)
                if array.layout() != Layout::Text && wanted(dictionary::pays_for_numbers(array, sketch.estimate())) =>
            {
                dictionary::code_numbers(array)
            }
            _ => Vector::Flat(values.flat()),
        };

        let mut column =
            Self { bytes: Vec::new(), dictionary: (0, Span::default()), blocks: Vec::new(), summary: Vec::new() };
        if let Vector::Coded(_, dictionary) = &values {
            let general = if encoding == Encoding::Zstd { encoding } else { Encoding::Auto };
            column.dictionary = (
                dictionary.entries.len(),
                column.bytes.put_piece(|out| codec::encode(&dictionary.entries, general, out)),
            );
        }
        let (mut zones, mut null_counts) = (Vec::new(), Vec::new());
        for start in (0..values.len()).step_by(BLOCK_ROWS) {
            let (block, zone, nulls) = Self::block(values.slice(start, BLOCK_ROWS.min(values.len() - start)));
            column.blocks.push(column.bytes.put_piece(|out| codec::encode(&block, encoding, out)));
            zones.push(zone);
            null_counts.push(nulls as i64);
        }
        let bounds =
            |bound: fn(&Zone) -> &Value| Array::from_values(values.entries().layout(), zones.iter().map(bound));
        for array in [bounds(|zone| &zone.min), bounds(|zone| &zone.max), null_counts.into(), sketch.registers().into()]
        {
            let mut bytes = Vec::new();
            codec::encode(&array, Encoding::Auto, &mut bytes);
            column.summary.put_u32(bytes.len());
            column.summary.extend(bytes);
        }
        column
    }

    /// What to store for a block, its zone, and how many NULLs it has.
    fn block(values: Vector) -> (Array, Zone, usize) {
        let Vector::Coded(codes, dictionary) = &values else {
            return (values.flat(), Zone::of(values.entries()), values.entries().null_count());
        };
        let entries = &dictionary.entries;
        let null_code = (entries.len() - entries.null_count()) as u32;
        let valid = || codes.iter().copied().filter(|&code| code != null_code);
        let bounds: Vec<_> = valid().min().into_iter().chain(valid().max()).collect();
        (
            codes.iter().map(|&code| i64::from(code)).collect::<Vec<_>>().into(),
            Zone::of(&entries.take(&bounds)),
            codes.len() - valid().count(),
        )
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }
}

impl Segment {
    /// A segment that a catalog lists.
    pub fn stored(
        store: &SegmentStore,
        id: String,
        slice: usize,
        rows: usize,
        bytes: usize,
        inline: Option<Arc<[u8]>>,
    ) -> Self {
        Self { path: store.path(&id), id, slice, rows, bytes, inline, owns_file: false.into(), opened: OnceLock::new() }
    }

    pub(crate) fn write(
        store: &SegmentStore,
        slice: usize,
        rows: usize,
        columns: Vec<(u32, EncodedColumn)>,
    ) -> Result<Self> {
        let mut bytes =
            Vec::with_capacity(columns.iter().map(|(_, column)| column.size() + column.summary.len() + 4096).sum());
        bytes.extend(MAGIC);
        bytes.put_u32(FORMAT_VERSION as usize);
        let mut directory = Vec::new();
        directory.put_u32(rows);
        directory.put_u32(columns.len());
        for (id, column) in columns {
            let origin = bytes.len();
            bytes.extend(column.bytes);
            directory.put_u32(id as usize);
            directory.put_span(bytes.put_piece(|out| {
                out.put_u32(column.dictionary.0);
                for span in [column.dictionary.1].iter().chain(&column.blocks) {
                    out.put_span(Span { start: origin + span.start, ..*span });
                }
                out.extend(column.summary);
            }));
        }
        let span = bytes.put_piece(|out| out.extend(directory));
        bytes.put_span(span);

        let id = uuid::Uuid::new_v4().simple().to_string();
        let segment =
            Self::stored(store, id, slice, rows, bytes.len(), (bytes.len() < INLINE_LIMIT).then(|| bytes[..].into()));
        if segment.inline.is_none() {
            segment.owns_file.store(true, Ordering::Relaxed);
            store
                .save(&segment.id, &bytes)
                .map_err(|cause| error!(Operational, "cannot write {}: {cause}", segment.path.display()))?;
        }
        Ok(segment)
    }

    /// Hands the file over to the catalog that now lists it.
    pub fn keep_file(&self) {
        self.owns_file.store(false, Ordering::Relaxed);
    }

    /// Takes the file's pages out of the process's resident memory. They stay in the system's cache.
    pub(crate) fn release_pages(&self) {
        #[cfg(unix)]
        if let Some(Opened { content: Content::Mapped(map), .. }) = self.opened.get() {
            // SAFETY: the mapping is of a file that never changes, so a later read finds the same bytes.
            let _ = unsafe { map.unchecked_advise(memmap2::UncheckedAdvice::DontNeed) };
        }
    }

    pub fn blocks(&self) -> usize {
        self.rows.div_ceil(BLOCK_ROWS)
    }

    pub fn block_rows(&self, block: usize) -> usize {
        BLOCK_ROWS.min(self.rows - block * BLOCK_ROWS)
    }

    /// Says which table and file an error in reading is about.
    pub(crate) fn blame(&self, table: &str, cause: Error) -> Error {
        let place =
            if self.inline.is_some() { format!("{} in the catalog", self.id) } else { self.path.display().to_string() };
        cause.within(format_args!("segment {place} of table \"{table}\" is damaged or unreadable"))
    }

    fn opened(&self) -> Result<&Opened> {
        once(&self.opened, || {
            let content = match &self.inline {
                Some(bytes) => Content::Inline(bytes.clone()),
                // SAFETY: a segment file is written once, before anything maps it, and is never changed.
                None => Content::Mapped(unsafe { Mmap::map(&File::open(&self.path)?)? }),
            };
            let mut header = Reader(&content);
            if content.len() != self.bytes || header.bytes(4)? != MAGIC || header.u32()? != FORMAT_VERSION as usize {
                bail!(Operational, "its size or header is not what was written");
            }
            let mut directory =
                Reader(&content[content.len().saturating_sub(Span::BYTES)..]).span()?.checked(&content)?;
            if directory.u32()? != self.rows {
                return Err(damaged());
            }
            let columns =
                (0..directory.u32()?).map(|_| Ok((directory.u32()? as u32, directory.span()?, OnceLock::new())));
            Ok(Opened { columns: columns.collect::<Result<_>>()?, content })
        })
    }

    /// `None` if the column was added after the segment was written.
    pub(crate) fn index(&self, column: &StoredColumn) -> Result<Option<&ColumnIndex>> {
        let opened = self.opened()?;
        let Ok(at) = opened.columns.binary_search_by_key(&column.id, |(id, ..)| *id) else { return Ok(None) };
        let (_, span, index) = &opened.columns[at];
        once(index, || self.read_index(span.checked(&opened.content)?, column.field.ty.layout())).map(Some)
    }

    fn read_index(&self, mut reader: Reader, layout: Layout) -> Result<ColumnIndex> {
        let dictionary = Some((reader.u32()?, reader.span()?, OnceLock::new())).filter(|(entries, ..)| *entries > 0);
        if dictionary.as_ref().is_some_and(|(entries, ..)| *entries > self.rows + 1) {
            return Err(damaged());
        }
        let blocks = (0..self.blocks()).map(|_| Ok((reader.span()?, AtomicBool::new(false)))).collect::<Result<_>>()?;
        let mut array = |layout, rows| {
            let length = reader.u32()?;
            codec::decode(Reader(reader.bytes(length)?), layout, rows, None).map(|values| values.flat())
        };
        let (mins, maxes) = (array(layout, self.blocks())?, array(layout, self.blocks())?);
        let nulls = array(Layout::Int, self.blocks())?;
        let sketch = Sketch::from_registers(array(Layout::Int, Sketch::REGISTERS)?.ints());
        let zone_of = |block| Zone {
            min: mins.value(block),
            max: maxes.value(block),
            may_have_nulls: nulls.ints()[block] > 0,
            may_have_values: mins.is_valid(block),
        };
        let zones: Vec<_> = (0..self.blocks()).map(zone_of).collect();
        let mut zone = Zone::EMPTY;
        zones.iter().for_each(|block| zone.include(block));
        Ok(ColumnIndex { dictionary, blocks, zones, zone, nulls: nulls.ints().iter().sum::<i64>() as usize, sketch })
    }

    /// Asks for the start of a block, whose address then need not be translated while a scan waits.
    pub(crate) fn prefetch(&self, column: &StoredColumn, block: usize) {
        if let (Ok(Some(index)), Ok(opened)) = (self.index(column), self.opened())
            && let Some(bytes) = index.blocks.get(block).and_then(|(span, _)| span.unchecked(&opened.content).ok())
        {
            bytes.0.iter().step_by(4096).take(4).for_each(columnar::select::prefetch);
        }
    }

    /// Decodes the selected rows of a block, and says how many bytes it has.
    pub(crate) fn read(
        &self,
        column: &StoredColumn,
        block: usize,
        selection: Option<&[u32]>,
    ) -> Result<(Vector, usize)> {
        let (layout, rows) = (column.field.ty.layout(), self.block_rows(block));
        let Some(index) = self.index(column)? else {
            return Ok((Vector::constant(layout, &column.missing, selection.map_or(rows, <[u32]>::len)), 0));
        };
        let content = &self.opened()?.content;
        let (span, verified) = &index.blocks[block];
        if !verified.load(Ordering::Relaxed) {
            let piece = span.checked(content)?;
            index.dictionary.as_ref().map(|(entries, ..)| codec::check_codes(piece, rows, *entries)).transpose()?;
            verified.store(true, Ordering::Relaxed);
        }
        let values = match &index.dictionary {
            Some((entries, dictionary_span, dictionary)) => {
                let decode = || {
                    Ok(Dictionary::lasting(
                        codec::decode(dictionary_span.checked(content)?, layout, *entries, None)?.flat(),
                    ))
                };
                codec::decode_codes(span.unchecked(content)?, rows, selection, once(dictionary, decode)?)?
            }
            None => codec::decode(span.unchecked(content)?, layout, rows, selection)?,
        };
        Ok((values, span.length))
    }

    /// The first block's size includes the column's dictionary.
    pub fn block_infos(&self, column: &StoredColumn) -> Result<Vec<BlockInfo>> {
        let Some(index) = self.index(column)? else { return Ok(Vec::new()) };
        let mut shared = index.dictionary.as_ref().map_or(0, |(_, span, _)| span.length);
        let info = |(block, zone): (usize, &Zone)| BlockInfo {
            rows: self.block_rows(block),
            bytes: index.blocks[block].0.length + std::mem::take(&mut shared),
            zone: zone.clone(),
        };
        Ok(index.zones.iter().enumerate().map(info).collect())
    }
}

/// Fills a cell on first use. A failure is not remembered.
pub(crate) fn once<T>(cell: &OnceLock<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(value) => Ok(value),
        None => make().map(|value| cell.get_or_init(|| value)),
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        if *self.owns_file.get_mut() {
            self.opened.take();
            // A file that stays is swept up with other leftovers.
            let _ = fs::remove_file(&self.path);
        }
    }
}

#[cfg(test)]
mod tests {
    use columnar::{Field, SqlType};

    use super::*;

    #[test]
    fn damage_to_any_byte_is_reported_or_harmless() {
        let folder = tempfile::tempdir().unwrap();
        let store = SegmentStore { folder: folder.path().into(), durable: false };
        let column = StoredColumn {
            id: 3,
            field: Field::new("a", SqlType::BigInt),
            encoding: Encoding::Auto,
            missing: Value::Null,
        };
        let values: Vec<i64> = (0..100).map(|row| row * row).collect();
        let encoded = EncodedColumn::new(&Vector::Flat(values.clone().into()), Encoding::Auto);
        let written = Segment::write(&store, 0, values.len(), vec![(column.id, encoded)]).unwrap();
        let read = |bytes: &[u8]| {
            let segment = Segment::stored(&store, "s".into(), 0, values.len(), written.bytes, Some(bytes.into()));
            segment.read(&column, 0, None).map(|(values, _)| values.flat().ints().to_vec())
        };
        let bytes = written.inline.as_deref().unwrap();
        assert_eq!(read(bytes).unwrap(), values);
        for at in 0..bytes.len() {
            let mut flipped = bytes.to_vec();
            flipped[at] ^= 0x10;
            assert!(read(&flipped).is_err(), "a flip at byte {at}");
            assert!(read(&bytes[..at]).is_err(), "a cut at byte {at}");
        }
    }
}
