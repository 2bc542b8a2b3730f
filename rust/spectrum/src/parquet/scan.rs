//! Splits Parquet files, leaving out the row groups and the pages that cannot match.

use std::fs;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use columnar::source::Zone;
use columnar::{BLOCK_ROWS, Result, Value};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use parquet::file::page_index::offset_index::PageLocation;

use super::chunk::Chunk;
use super::column::PageDecoder;
use super::elements::{deliver_elements, wanted_leaves};
use super::footer::FileColumn;
use super::{Footer, index, malformed};
use crate::block::Delivery;
use crate::columns::Wanted;
use crate::read_ahead::Fetched;
use crate::scan::{DataFile, Reading, Split, Splits, one_piece};
use crate::stored::{Stored, deliver, from_arrow, guarded};

/// Each split of a row group reads the dictionaries again, so none is made smaller than this.
const SPLIT_BLOCKS: usize = 32;
/// The same, where threads would otherwise have nothing to do.
const IDLE_SPLIT_BLOCKS: usize = 12;

pub(super) struct ScannedFile {
    pub data: Arc<DataFile>,
    footer: Arc<Footer>,
    /// For each slot; `None` where the file lacks it.
    pub columns: Vec<Option<FileColumn>>,
    /// Which slots are parts of an array's elements, and so have no column of their own; and that array's leaves.
    in_element: Vec<bool>,
    element_leaves: Vec<usize>,
}

impl ScannedFile {
    pub fn zone(&self, group: usize, slot: usize) -> Zone {
        if self.in_element[slot] {
            return Zone::default();
        }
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
        let column = |wanted: &Wanted| match wanted.in_element {
            Some(_) => Ok(None),
            None => footer.column(table, wanted).map_err(|cause| data.file.blame(&wanted.field.name, cause)),
        };
        let leaves = |array: &Wanted| {
            wanted_leaves(footer, reading, array).map_err(|cause| data.file.blame(&array.field.name, cause))
        };
        let file = Arc::new(ScannedFile {
            data: data.clone(),
            footer: footer.clone(),
            columns: reading.wanted.iter().map(column).collect::<Result<_>>()?,
            in_element: reading.wanted.iter().map(|wanted| wanted.in_element.is_some()).collect(),
            element_leaves: reading.unnested.as_ref().map(leaves).transpose()?.unwrap_or_default(),
        });
        if reading.unnested.is_some() && file.element_leaves.is_empty() {
            continue;
        }
        let own = footer.groups().iter().enumerate().filter(|(index, _)| data.file.part.contains(&(*index as u64)));
        for (index, group) in own.filter(|(_, group)| group.num_rows() > 0) {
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
    let fair_share = groups.iter().map(|group| group.blocks.len()).sum::<usize>().div_ceil(threads);
    let least = fair_share.clamp(IDLE_SPLIT_BLOCKS, SPLIT_BLOCKS);
    for group in groups.into_iter().map(Arc::new) {
        let (blocks, ranges) = (group.blocks.len(), group.ranges());
        let step = if threads == 1 {
            blocks
        } else {
            blocks.div_ceil((blocks * 2 / fair_share.max(least)).clamp(1, blocks.div_ceil(least)))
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
        let index = group.index as u64;
        splits.add(&group.file.data, index..index + 1, bytes, ranges, (0..blocks).step_by(step).map(part).collect());
    }
    Ok(())
}

enum Decoder {
    Pages(Box<PageDecoder>),
    Arrow(ArrowColumn),
}

/// With the row that its next batch starts at.
struct ArrowColumn(ParquetRecordBatchReader, usize);

impl ArrowColumn {
    fn block(&mut self, start: usize) -> Result<ArrayRef> {
        let skipped = (start - std::mem::replace(&mut self.1, start + BLOCK_ROWS)) / BLOCK_ROWS;
        Ok(self.0.nth(skipped).transpose()?.ok_or_else(|| malformed("a column ends early"))?.column(0).clone())
    }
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

    fn chunk_ranges(&self, leaves: impl Iterator<Item = usize>) -> impl Iterator<Item = Range<u64>> {
        leaves.map(|leaf| self.metadata().column(leaf).byte_range()).map(|(start, length)| start..start + length)
    }

    fn ranges(&self) -> Vec<Range<u64>> {
        let mut ranges: Vec<_> = self.chunk_ranges(self.file.element_leaves.iter().copied()).collect();
        for (slot, column) in
            self.file.columns.iter().enumerate().filter_map(|(slot, column)| Some((slot, column.as_ref()?)))
        {
            let Some(pages) = self.chosen_pages(slot) else {
                ranges.extend(self.chunk_ranges(column.leaves.clone()));
                continue;
            };
            let mut needed: Vec<_> =
                self.blocks.iter().flat_map(|&start| index::pages_of(pages, start..start + BLOCK_ROWS)).collect();
            needed.dedup();
            // Before the first page lies the dictionary.
            ranges.extend(
                self.chunk_ranges(column.leaves.clone())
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
        self.arrow_reader(column.leaves.clone(), chunk, start).map(Decoder::Arrow)
    }

    fn arrow_reader(&self, leaves: impl Iterator<Item = usize>, chunk: Chunk, start: usize) -> Result<ArrowColumn> {
        let metadata = &self.file.footer.metadata;
        let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(chunk, metadata.clone())
            .with_row_groups(vec![self.index])
            .with_projection(ProjectionMask::leaves(metadata.parquet_schema(), leaves))
            .with_batch_size(BLOCK_ROWS)
            .with_offset(start);
        Ok(ArrowColumn(reader.build().map_err(malformed)?, start))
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
        let chunk = |leaves: &mut dyn Iterator<Item = usize>| {
            Chunk::new(
                self.chunk_ranges(leaves).map(|range| range.end).max().unwrap_or(0),
                local.clone(),
                fetched.clone(),
                counters.clone(),
            )
        };
        let mut decoders: Vec<Option<Decoder>> = self.file.columns.iter().map(|_| None).collect();
        let mut decode = |slot: usize, rows: Range<usize>| -> Result<Stored> {
            let Some(column) = &self.file.columns[slot] else { return Ok(None) };
            if decoders[slot].is_none() {
                decoders[slot] = Some(self.open(slot, column, chunk(&mut column.leaves.clone()), rows.start)?);
            }
            match decoders[slot].as_mut().expect("it was just opened") {
                Decoder::Pages(pages) => Ok(Some((pages.read(rows.start, rows.len())?, column.stored))),
                Decoder::Arrow(reader) => from_arrow(&reader.block(rows.start)?, &reading.wanted[slot].path),
            }
        };
        let (starts, rows) = (&self.blocks[blocks], self.metadata().num_rows() as usize);
        let Some(array) = &reading.unnested else {
            return deliver(delivery, starts.iter().copied(), rows, |slot, rows| guarded(|| decode(slot, rows)));
        };
        let (leaves, blame) =
            (|| self.file.element_leaves.iter().copied(), |cause| data.file.blame(&array.field.name, cause));
        let mut arrays = self.arrow_reader(leaves(), chunk(&mut leaves()), starts[0]).map_err(blame)?;
        starts.iter().try_fold(true, |wants_more, &start| {
            let outer = |slot| guarded(|| decode(slot, start..rows.min(start + BLOCK_ROWS)));
            Ok(wants_more
                && deliver_elements(&guarded(|| arrays.block(start)).map_err(blame)?, array, delivery, outer)?)
        })
    }
}
