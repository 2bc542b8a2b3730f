//! Splits Parquet files, leaving out the row groups and the pages that cannot match.

use std::fs;
use std::ops::Range;
use std::sync::Arc;

use columnar::source::Zone;
use columnar::{BLOCK_ROWS, Result, Value};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use parquet::file::page_index::offset_index::PageLocation;

use super::chunk::Chunk;
use super::column::PageDecoder;
use super::footer::FileColumn;
use super::{Footer, index, malformed};
use crate::block::Delivery;
use crate::read_ahead::Fetched;
use crate::scan::{DataFile, Reading, Split, Splits, one_piece};
use crate::stored::{Stored, deliver, from_arrow, guarded};

/// Each split of a row group reads the dictionaries again, so none is made smaller than this.
const SPLIT_BLOCKS: usize = 32;

pub(super) struct ScannedFile {
    pub data: Arc<DataFile>,
    footer: Arc<Footer>,
    /// For each slot; `None` where the file lacks it.
    pub columns: Vec<Option<FileColumn>>,
}

impl ScannedFile {
    pub fn zone(&self, group: usize, slot: usize) -> Zone {
        self.columns[slot]
            .as_ref()
            .map_or_else(|| Zone::of_value(&Value::Null), |column| column.zone(&self.footer.groups()[group]))
    }
}

/// What is to be read of a row group.
pub(super) struct Group {
    pub file: Arc<ScannedFile>,
    pub index: usize,
    /// The first row of each block.
    pub blocks: Vec<usize>,
    /// Where each slot's pages are, if that is known.
    pub pages: Vec<Option<Vec<PageLocation>>>,
}

pub(crate) fn split<'a>(
    reading: &Arc<Reading>,
    files: impl Iterator<Item = (&'a Arc<DataFile>, &'a Arc<Footer>)>,
    splits: &mut Splits,
) -> Result<()> {
    let (table, skipped, mut groups) = (&reading.table, &reading.request.counters.skipped_blocks, Vec::new());
    for (data, footer) in files {
        footer.schema.check(&data.file, &table.columns, &table.matching, "")?;
        let columns = reading
            .wanted
            .iter()
            .map(|wanted| footer.column(table, wanted).map_err(|cause| data.file.blame(&wanted.field.name, cause)));
        let file = Arc::new(ScannedFile {
            data: data.clone(),
            footer: footer.clone(),
            columns: columns.collect::<Result<_>>()?,
        });
        for (index, group) in footer.groups().iter().enumerate().filter(|(_, group)| group.num_rows() > 0) {
            if reading.may_match(data, |slot| file.zone(index, slot)) {
                let blocks = (0..group.num_rows() as usize).step_by(BLOCK_ROWS).collect();
                groups.push(Group { file: file.clone(), index, blocks, pages: vec![None; file.columns.len()] });
            } else {
                skipped.add(1);
            }
        }
    }
    if reading.request.pruner.is_some() && !table.tolerance.changes_values() {
        index::apply_bloom_filters(reading, &mut groups)?;
        index::apply_page_indexes(reading, &mut groups)?;
        skipped.add(groups.extract_if(.., |group| group.blocks.is_empty()).count());
    }
    let threads = reading.request.threads;
    let fair_share = (groups.iter().map(|group| group.blocks.len()).sum::<usize>() / threads).max(SPLIT_BLOCKS);
    for group in groups.into_iter().map(Arc::new) {
        let (blocks, ranges) = (group.blocks.len(), group.ranges());
        let step = if threads == 1 {
            blocks
        } else {
            blocks.div_ceil((blocks * 2 / fair_share).clamp(1, blocks.div_ceil(SPLIT_BLOCKS)))
        };
        let part = |first: usize| {
            let (group, own) = (group.clone(), first..blocks.min(first + step));
            let rows = (own.len() * BLOCK_ROWS).min(group.metadata().num_rows() as usize);
            let open = Box::new(move |fetched| {
                let (group, own) = (group.clone(), own.clone());
                one_piece(move |delivery| group.read(own, fetched, delivery))
            });
            Split { rows, readers: 1, open }
        };
        let bytes = ranges.iter().map(|range| range.end - range.start).sum();
        splits.add(&group.file.data, bytes, ranges, (0..blocks).step_by(step).map(part).collect());
    }
    Ok(())
}

enum Decoder {
    Pages(Box<PageDecoder>),
    /// With the row that its next batch starts at.
    Arrow(ParquetRecordBatchReader, usize),
}

impl Group {
    pub fn metadata(&self) -> &RowGroupMetaData {
        &self.file.footer.groups()[self.index]
    }

    /// The chunk of a slot that has just one, and a value in it for each row.
    pub fn chunk(&self, slot: usize) -> Option<&ColumnChunkMetaData> {
        self.file.columns[slot]
            .as_ref()
            .filter(|column| column.plain.is_some())
            .map(|column| self.metadata().column(column.leaves.start))
    }

    pub fn is_thinned(&self) -> bool {
        self.blocks.len() * BLOCK_ROWS < self.metadata().num_rows() as usize
    }

    /// Where a slot's pages are, if only some of them are to be read.
    fn chosen_pages(&self, slot: usize) -> Option<&Vec<PageLocation>> {
        self.pages[slot].as_ref().filter(|_| self.is_thinned() && self.chunk(slot).is_some_and(PageDecoder::handles))
    }

    fn chunk_ranges(&self, column: &FileColumn) -> impl Iterator<Item = Range<u64>> {
        column
            .leaves
            .clone()
            .map(|leaf| self.metadata().column(leaf).byte_range())
            .map(|(start, length)| start..start + length)
    }

    fn ranges(&self) -> Vec<Range<u64>> {
        let mut ranges = Vec::new();
        for (slot, column) in
            self.file.columns.iter().enumerate().filter_map(|(slot, column)| Some((slot, column.as_ref()?)))
        {
            let Some(pages) = self.chosen_pages(slot) else {
                ranges.extend(self.chunk_ranges(column));
                continue;
            };
            let mut needed: Vec<_> =
                self.blocks.iter().flat_map(|&start| index::pages_of(pages, start..start + BLOCK_ROWS)).collect();
            needed.dedup();
            // Before the first page lies the dictionary.
            ranges.extend(
                self.chunk_ranges(column)
                    .map(|chunk| chunk.start..pages[0].offset as u64)
                    .filter(|range| !range.is_empty()),
            );
            ranges.extend(
                needed
                    .iter()
                    .map(|&page| &pages[page])
                    .map(|page| page.offset as u64..(page.offset + i64::from(page.compressed_page_size)) as u64),
            );
        }
        ranges
    }

    fn open(&self, slot: usize, column: &FileColumn, chunk: Chunk, start: usize) -> Result<Decoder> {
        if let Some((plain, metadata)) = column.plain.zip(self.chunk(slot).filter(|chunk| PageDecoder::handles(chunk)))
        {
            let (rows, pages) = (self.metadata().num_rows() as usize, self.chosen_pages(slot).cloned());
            return Ok(Decoder::Pages(Box::new(PageDecoder::new(chunk, metadata, rows, pages, plain)?)));
        }
        let metadata = &self.file.footer.metadata;
        let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(chunk, metadata.clone())
            .with_row_groups(vec![self.index])
            .with_projection(ProjectionMask::leaves(metadata.parquet_schema(), column.leaves.clone()))
            .with_batch_size(BLOCK_ROWS)
            .with_offset(start);
        Ok(Decoder::Arrow(reader.build().map_err(malformed)?, start))
    }

    fn read(&self, blocks: Range<usize>, fetched: Fetched, delivery: &mut Delivery) -> Result<bool> {
        let (reading, data) = (delivery.reading, delivery.data);
        let counters = &reading.request.counters;
        counters.bytes.add(if blocks.start == 0 { fetched.bytes() } else { 0 });
        // A top-N's bound has risen since the scan was planned.
        if !reading.may_match(data, |slot| self.file.zone(self.index, slot)) {
            counters.skipped_blocks.add(usize::from(blocks.start == 0));
            return Ok(true);
        }
        let local: Option<Arc<fs::File>> = data.file.open_local()?.map(Arc::new);
        let mut decoders: Vec<Option<Decoder>> = self.file.columns.iter().map(|_| None).collect();
        let mut decode = |slot: usize, rows: Range<usize>| -> Result<Stored> {
            let Some(column) = &self.file.columns[slot] else { return Ok(None) };
            if decoders[slot].is_none() {
                let end = self.chunk_ranges(column).map(|range| range.end).max().unwrap_or(0);
                decoders[slot] = Some(self.open(
                    slot,
                    column,
                    Chunk::new(end, local.clone(), fetched.clone(), counters.clone()),
                    rows.start,
                )?);
            }
            match decoders[slot].as_mut().expect("it was just opened") {
                Decoder::Pages(pages) => Ok(Some((pages.read(rows.start, rows.len())?, column.stored))),
                Decoder::Arrow(reader, next) => {
                    let skipped = (rows.start - std::mem::replace(next, rows.start + BLOCK_ROWS)) / BLOCK_ROWS;
                    let batch = reader.nth(skipped).transpose()?.ok_or_else(|| malformed("a column ends early"))?;
                    from_arrow(batch.column(0), &reading.wanted[slot].path)
                }
            }
        };
        deliver(delivery, self.blocks[blocks].iter().copied(), self.metadata().num_rows() as usize, |slot, rows| {
            guarded(|| decode(slot, rows))
        })
    }
}
