//! Decodes the pages of one flat column chunk. Dictionary codes stay codes, and unwanted pages are not decompressed.

use std::sync::Arc;

use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use bytes::Bytes;
use columnar::select::greatest;
use columnar::{Array, Dictionary, Result, Vector};
use parquet::basic::{Compression, Encoding};
use parquet::column::page::{Page, PageReader};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::page_index::offset_index::PageLocation;
use parquet::file::serialized_reader::SerializedPageReader;

use super::chunk::Chunk;
use super::hybrid::{Hybrid, SHORT_RUN};
use super::plain::Plain;
use super::{malformed, snappy};

enum PageValues {
    Codes(Hybrid),
    /// The bytes, and how far they have been read.
    Plain(Bytes, usize),
}

pub(super) struct PageDecoder {
    pages: SerializedPageReader<Chunk>,
    /// Whether the reader gives the pages as they are stored, in Snappy.
    is_compressed: bool,
    rows: usize,
    plain: Plain,
    nullable: bool,
    expects_nulls: bool,
    /// With the number of entries in the file; a NULL entry may follow them.
    dictionary: Option<(Arc<Dictionary>, usize)>,
    levels: Option<Hybrid>,
    values: PageValues,
    /// Rows passed in the chunk, and rows left in the page.
    position: usize,
    left: usize,
}

impl PageDecoder {
    #[expect(deprecated, reason = "old writers list BIT_PACKED for levels that they do not have")]
    pub fn handles(metadata: &ColumnChunkMetaData) -> bool {
        use Encoding::*;
        let column = metadata.column_descr();
        let levels = column.max_def_level() == 0
            || column.max_def_level() == 1 && metadata.encodings().any(|encoding| encoding != BIT_PACKED);
        levels
            && metadata
                .encodings()
                .all(|encoding| matches!(encoding, PLAIN | PLAIN_DICTIONARY | RLE_DICTIONARY | RLE | BIT_PACKED))
    }

    pub fn new(
        chunk: Chunk,
        metadata: &ColumnChunkMetaData,
        rows: usize,
        pages: Option<Vec<PageLocation>>,
        plain: Plain,
    ) -> Result<Self> {
        let is_compressed = metadata.compression() == Compression::SNAPPY;
        let codec = if is_compressed { Compression::UNCOMPRESSED } else { metadata.compression() };
        let as_read = metadata.clone().into_builder().set_compression(codec).build().map_err(malformed)?;
        Ok(Self {
            pages: SerializedPageReader::new(Arc::new(chunk), &as_read, rows, pages).map_err(malformed)?,
            is_compressed,
            rows,
            plain,
            nullable: metadata.column_descr().max_def_level() > 0,
            expects_nulls: metadata
                .statistics()
                .and_then(|statistics| statistics.null_count_opt())
                .is_some_and(|nulls| nulls > 0),
            dictionary: None,
            levels: None,
            values: PageValues::Plain(Bytes::new(), 0),
            position: 0,
            left: 0,
        })
    }

    fn next_page(&mut self) -> Result<Option<Page>> {
        let mut page = self.pages.get_next_page().map_err(malformed)?;
        match page.as_mut().filter(|_| self.is_compressed) {
            Some(Page::DictionaryPage { buf, .. } | Page::DataPage { buf, .. }) => *buf = snappy::decompress(buf, 0)?,
            Some(Page::DataPageV2 { buf, def_levels_byte_len, rep_levels_byte_len, is_compressed: true, .. }) => {
                *buf = snappy::decompress(buf, *def_levels_byte_len as usize + *rep_levels_byte_len as usize)?;
            }
            _ => {}
        }
        Ok(page)
    }

    /// Loads the page that holds row `wanted`, or the dictionary before it.
    fn turn_page(&mut self, wanted: usize) -> Result<()> {
        while self.position < wanted
            && let Some(next) = self.pages.peek_next_page().map_err(malformed)?
            && let Some(rows) =
                next.num_rows.or(next.num_levels).filter(|rows| !next.is_dict && self.position + rows <= wanted)
        {
            self.pages.skip_next_page().map_err(malformed)?;
            self.position += rows;
        }
        let short = || malformed("a page is shorter than its header says");
        let (mut bytes, rows, encoding, levels) = match self.next_page()? {
            None => return Err(malformed("a column has fewer values than its row group has rows")),
            Some(Page::DictionaryPage { buf, num_values, .. }) => {
                let entries = self.plain.read(&buf, &mut 0, num_values as usize)?;
                let count = entries.len();
                let entries = if self.expects_nulls { entries.with_null_entry() } else { entries };
                self.dictionary = Some((Dictionary::for_rows(entries, self.rows), count));
                return Ok(());
            }
            Some(Page::DataPage { buf, num_values, encoding, .. }) if !self.nullable => {
                (buf, num_values, encoding, 0..0)
            }
            Some(Page::DataPage { buf, num_values, encoding, def_level_encoding: Encoding::RLE, .. }) => {
                let length = u32::from_le_bytes(*buf.first_chunk().ok_or_else(short)?) as usize;
                (buf, num_values, encoding, 4..4 + length)
            }
            Some(Page::DataPage { def_level_encoding, .. }) => {
                columnar::unsupported!("the level encoding {def_level_encoding}")
            }
            Some(Page::DataPageV2 { buf, num_values, encoding, def_levels_byte_len, rep_levels_byte_len, .. }) => {
                let start = rep_levels_byte_len as usize;
                (buf, num_values, encoding, start..start + def_levels_byte_len as usize)
            }
        };
        if levels.end > bytes.len() {
            return Err(short());
        }
        let levels = bytes.split_to(levels.end).slice(levels.start..);
        self.levels = self.nullable.then(|| Hybrid::new(levels, 1)).transpose()?;
        self.levels.take_if(|levels| levels.repeats(1, rows as usize));
        self.values = match (encoding, bytes.first()) {
            (Encoding::PLAIN, _) | (_, None) => PageValues::Plain(bytes, 0),
            (Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY, Some(&width)) => {
                PageValues::Codes(Hybrid::new(bytes.slice(1..), width)?)
            }
            _ => {
                return Err(malformed(format_args!(
                    "a page has the encoding {encoding}, which its column does not list"
                )));
            }
        };
        self.left = rows as usize;
        Ok(())
    }

    /// Moves up to `rows` rows on within a page, and returns how many rows and values that was.
    /// Of the rows after `done`, those that are NULL get a bit in `nulls`, which grows only when a page has any.
    fn advance(&mut self, rows: usize, done: usize, nulls: &mut Vec<u64>) -> Result<(usize, usize)> {
        let rows = rows.min(self.left);
        self.left -= rows;
        self.position += rows;
        let Some(levels) = &mut self.levels else { return Ok((rows, rows)) };
        nulls.resize((done + rows) / 64 + 2, 0);
        Ok((rows, rows - levels.read_zeros(rows, nulls, done)?))
    }

    fn seek(&mut self, row: usize) -> Result<()> {
        while self.position < row || self.left == 0 {
            if self.position + self.left <= row {
                self.position += std::mem::take(&mut self.left);
                self.turn_page(row)?;
                continue;
            }
            let (_, count) = self.advance(row - self.position, 0, &mut Vec::new())?;
            match &mut self.values {
                PageValues::Codes(codes) => codes.skip(count)?,
                PageValues::Plain(bytes, offset) => self.plain.skip(bytes, offset, count, |_, _| {})?,
            }
        }
        Ok(())
    }

    /// Reads `rows` rows from `start`, which is not before the last read's end.
    pub fn read(&mut self, start: usize, rows: usize) -> Result<Vector> {
        let mut null_bits = Vec::new();
        let mut codes = Vec::new();
        let mut plain = Vec::new();
        let mut done = 0;
        while done < rows {
            self.seek(start + done)?;
            let (passed, count) = self.advance(rows - done, done, &mut null_bits)?;
            done += passed;
            match &mut self.values {
                PageValues::Codes(source) => {
                    codes.reserve(rows + SHORT_RUN - codes.len());
                    source.read(count, &mut codes)?;
                }
                PageValues::Plain(bytes, offset) => {
                    let values = self.plain.read(bytes, offset, count)?;
                    if !codes.is_empty() {
                        plain.push(self.coded(std::mem::take(&mut codes), None)?.flat());
                    }
                    plain.push(values);
                }
            }
        }
        let nulls = null_bits.iter().any(|&bits| bits != 0).then(|| {
            null_bits.resize(rows.div_ceil(64), 0);
            NullBuffer::new(BooleanBuffer::new(
                Buffer::from_iter(null_bits.iter().map(|bits| (!bits).to_le())),
                0,
                rows,
            ))
        });
        let Some(layout) = plain.first().map(Array::layout) else { return self.coded(codes, nulls) };
        if !codes.is_empty() {
            plain.push(self.coded(codes, None)?.flat());
        }
        let values = Array::concat(layout, &plain);
        Ok(Vector::Flat(nulls.map_or_else(|| values.clone(), |nulls| values.spread(nulls))))
    }

    /// Takes a code for each valid row.
    fn coded(&mut self, mut codes: Vec<u32>, nulls: Option<NullBuffer>) -> Result<Vector> {
        let (dictionary, entries) =
            self.dictionary.as_mut().ok_or_else(|| malformed("a column has codes but no dictionary"))?;
        if !codes.is_empty() && greatest(&codes) as usize >= *entries {
            return Err(malformed("a code is not in the dictionary"));
        }
        if let Some(nulls) = nulls {
            if dictionary.entries.len() == *entries {
                *dictionary = Dictionary::new(dictionary.entries.with_null_entry());
            }
            codes = columnar::select::spread(&codes, &nulls, *entries as u32);
        }
        Ok(Vector::Coded(codes.into(), dictionary.clone()))
    }
}
