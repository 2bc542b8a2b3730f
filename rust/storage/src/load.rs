//! Writes rows into new segments: spreads them over slices, sorts each slice, and encodes.
//!
//! A slice's rows wait in memory up to its share of the budget. A sorted load that outgrows it is written as
//! several sorted runs, which are merged at the end.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use columnar::hash::{hash_vector, partition};
use columnar::select::gather;
use columnar::{Array, BLOCK_ROWS, Batch, Layout, Result, Value, Vector, Workers, task};
use parking_lot::Mutex;

use crate::order::key_order;
use crate::segment::EncodedColumn;
use crate::{Contents, Curve, Distribution, HotTable, Part, Segment, SegmentStore, dictionary};

pub(crate) const SEGMENT_ROWS: usize = 1 << 20;
/// Decoded bytes at which a segment of wide rows is cut short.
const SEGMENT_BYTES: usize = 256 << 20;
/// Row numbers within a run are 32-bit.
const RUN_ROWS: usize = 1 << 30;

#[derive(Clone, Debug)]
pub struct LoadSettings {
    pub store: SegmentStore,
    pub workers: Workers,
    /// Bytes that a load may use for the rows that it sorts.
    pub memory: usize,
}

type Run = Vec<Arc<Segment>>;

#[derive(Default)]
struct SliceBuffer {
    /// Each with the thread that pushed it.
    batches: Vec<(usize, Batch)>,
    rows: usize,
    bytes: usize,
    runs: Vec<Run>,
}

impl SliceBuffer {
    /// A thread reads its input in order, so keeping its rows together keeps zone maps narrow.
    fn drain(&mut self) -> Vec<Batch> {
        (self.rows, self.bytes) = (0, 0);
        self.batches.sort_by_key(|(thread, _)| *thread);
        self.batches.drain(..).map(|(_, batch)| batch).collect()
    }
}

/// Any number of threads may push rows. Nothing is visible until the contents from [`Self::finish`] are committed.
pub struct Loader<'a> {
    table: &'a HotTable,
    settings: &'a LoadSettings,
    slices: Vec<Mutex<SliceBuffer>>,
    /// Rows dealt out so far, which is where the round robin stands.
    dealt: AtomicUsize,
    curve: OnceLock<Arc<Curve>>,
}

impl<'a> Loader<'a> {
    pub fn new(table: &'a HotTable, settings: &'a LoadSettings) -> Self {
        Self {
            table,
            settings,
            slices: (0..table.layout.slices).map(|_| Mutex::default()).collect(),
            dealt: table.contents.stored_rows().into(),
            curve: table.contents.curve.clone().map(OnceLock::from).unwrap_or_default(),
        }
    }

    /// Takes a batch with the table's columns.
    pub fn push(&self, batch: &Batch) -> Result<()> {
        let slices = self.slices.len();
        match self.table.layout.distribution {
            _ if batch.rows == 0 => Ok(()),
            Distribution::All => self.push_to(0, batch.clone()),
            Distribution::Key(column) => {
                let parts = partition(&hash_vector(&batch.columns[column]), slices);
                parts.iter().enumerate().try_for_each(|(slice, rows)| self.push_to(slice, batch.take(rows)))
            }
            Distribution::Even => {
                // Each slice gets as many rows as dealing one by one would give it, but in one piece.
                let first = self.dealt.fetch_add(batch.rows, Ordering::Relaxed);
                let mut start = 0;
                (0..slices).try_for_each(|turn| {
                    let rows = (batch.rows + slices - 1 - turn) / slices;
                    start += rows;
                    self.push_to((first + turn) % slices, batch.slice(start - rows, rows))
                })
            }
        }
    }

    pub(crate) fn push_to(&self, slice: usize, mut batch: Batch) -> Result<()> {
        if batch.rows == 0 {
            return Ok(());
        }
        for column in &mut batch.columns {
            if column.entries().layout() != Layout::Text || !matches!(column, Vector::Coded(..)) {
                *column = Vector::Flat(column.owned());
            }
        }
        // Sorting and encoding need about twice again what the rows take.
        let share = self.settings.memory / 3 / self.slices.len();
        let (row_limit, byte_limit) =
            if self.is_sorted() { (RUN_ROWS, share) } else { (SEGMENT_ROWS - BLOCK_ROWS, share.min(SEGMENT_BYTES)) };
        let mut buffer = self.slices[slice].lock();
        buffer.rows += batch.rows;
        buffer.bytes += batch.memory();
        buffer.batches.push((Workers::current_thread(), batch));
        if buffer.rows >= row_limit || buffer.bytes >= byte_limit {
            let batches = buffer.drain();
            drop(buffer);
            let run = self.write_run(slice, batches, Workers::ONE)?;
            self.slices[slice].lock().runs.push(run);
        }
        Ok(())
    }

    fn is_sorted(&self) -> bool {
        !self.table.layout.sort_key.columns.is_empty()
    }

    /// The table's contents with the new rows.
    pub fn finish(self) -> Result<Contents> {
        let buffers: Vec<_> = self.slices.iter().map(|slice| std::mem::take(&mut *slice.lock())).collect();
        let workers = self
            .settings
            .workers
            .for_rows(buffers.iter().map(|buffer| buffer.rows + buffer.runs.len() * SEGMENT_ROWS).sum());
        if buffers.iter().any(|buffer| buffer.rows > 0) {
            self.curve(buffers.iter().flat_map(|buffer| &buffer.batches).map(|(_, batch)| batch));
        }
        task::begin_stage(format!("Writing {}", self.table.layout.name), 0);
        let written = workers.map(buffers.into_iter().enumerate(), |(slice, mut buffer)| {
            if buffer.rows > 0 {
                let run = self.write_run(slice, buffer.drain(), workers)?;
                buffer.runs.push(run);
            }
            if self.is_sorted() && buffer.runs.len() > 1 {
                self.merge(slice, &buffer.runs, workers)
            } else {
                Ok(buffer.runs.concat())
            }
        })?;
        let mut contents = Contents { curve: self.curve.get().cloned(), ..(*self.table.contents).clone() };
        for segments in written.into_iter().filter(|segments| !segments.is_empty()) {
            let sorted = self.is_sorted() && self.continues_sorted_region(&segments[0])?;
            contents.parts.extend(segments.into_iter().map(|segment| Part { segment, deleted: None, sorted }));
        }
        contents.parts.sort_by_key(|part| part.segment.slice);
        Ok(contents)
    }

    fn continues_sorted_region(&self, first: &Arc<Segment>) -> Result<bool> {
        let key = &self.table.layout.sort_key;
        let Some(last) = self.table.contents.parts.iter().rfind(|part| part.segment.slice == first.slice) else {
            return Ok(true);
        };
        let key_at = |segment: &Arc<Segment>, row: usize| -> Result<Vec<Value>> {
            let whole = Part { segment: segment.clone(), deleted: None, sorted: true };
            let block = self.table.read_block(&whole, row / BLOCK_ROWS, &key.columns)?;
            Ok(block.slice(row % BLOCK_ROWS, 1).columns.iter().map(|column| column.flat().value(0)).collect())
        };
        Ok(last.sorted && !key.interleaved && key_at(&last.segment, last.segment.rows - 1)? <= key_at(first, 0)?)
    }

    /// The curve of an interleaved key. A table without one gets it from the first rows that are sorted.
    fn curve<'b>(&self, batches: impl Iterator<Item = &'b Batch> + Clone) -> Option<&Curve> {
        let key = &self.table.layout.sort_key;
        let measure = || {
            let step = batches.clone().map(|batch| batch.rows).sum::<usize>().div_ceil(Curve::SAMPLE_ROWS);
            let thinned: Vec<_> = batches
                .clone()
                .map(|batch| {
                    batch.project(&key.columns).take(&(0..batch.rows as u32).step_by(step).collect::<Vec<_>>())
                })
                .collect();
            let sample =
                |(index, &column): (usize, &usize)| Batch::concat_column(&thinned, index, self.layout_of(column));
            Arc::new(Curve::measure(&key.columns.iter().enumerate().map(sample).collect::<Vec<_>>()))
        };
        key.interleaved.then(|| &**self.curve.get_or_init(measure))
    }

    fn layout_of(&self, column: usize) -> Layout {
        self.table.layout.columns[column].field.ty.layout()
    }

    fn assemble(&self, batches: &[Batch], column: usize) -> Result<Vector> {
        dictionary::assemble(
            &batches.iter().map(|batch| &batch.columns[column]).collect::<Vec<_>>(),
            self.layout_of(column),
        )
    }

    fn order(&self, batches: &[Batch], workers: Workers) -> Result<Vec<u32>> {
        let keys: Vec<_> = self
            .table
            .layout
            .sort_key
            .columns
            .iter()
            .map(|&column| self.assemble(batches, column))
            .collect::<Result<_>>()?;
        key_order(&keys, self.curve(batches.iter()), workers)
    }

    fn write_run(&self, slice: usize, batches: Vec<Batch>, workers: Workers) -> Result<Run> {
        let order = self.is_sorted().then(|| self.order(&batches, workers)).transpose()?;
        self.write(slice, &batches, order.as_deref(), workers)
    }

    /// Writes the rows at `order`, or all as they come. It goes column by column, to hold one decoded at a time.
    fn write(&self, slice: usize, batches: &[Batch], order: Option<&[u32]>, workers: Workers) -> Result<Run> {
        let (held, bytes) =
            batches.iter().fold((0, 0), |(rows, bytes), batch| (rows + batch.rows, bytes + batch.memory()));
        let rows = order.map_or(held, <[u32]>::len);
        let step =
            (SEGMENT_BYTES / bytes.div_ceil(held).max(1)).next_multiple_of(BLOCK_ROWS).clamp(BLOCK_ROWS, SEGMENT_ROWS);
        let ranges: Vec<_> = (0..rows).step_by(step).map(|start| start..rows.min(start + step)).collect();
        let mut columns = workers.map(self.table.layout.columns.iter().enumerate(), |(position, column)| {
            let values = self.assemble(batches, position)?;
            let encoded = workers.map(&ranges, |range| {
                let values = order
                    .map_or_else(|| values.slice(range.start, range.len()), |order| values.take(&order[range.clone()]));
                Ok((column.id, EncodedColumn::new(&values, column.encoding)))
            });
            encoded.map(Vec::into_iter)
        })?;
        let segments: Vec<_> =
            ranges.iter().map(|range| (range.len(), columns.iter_mut().filter_map(Iterator::next).collect())).collect();
        workers
            .map(segments, |(rows, columns)| Segment::write(&self.settings.store, slice, rows, columns).map(Arc::new))
    }

    /// Holds a window of each run, and writes the rows that no unread row can precede.
    fn merge(&self, slice: usize, runs: &[Run], workers: Workers) -> Result<Run> {
        let columns: Vec<_> = (0..self.table.layout.columns.len()).collect();
        let blocks = |segment: &Arc<Segment>| {
            let (part, columns) = (Part { segment: segment.clone(), deleted: None, sorted: true }, &columns);
            (0..segment.blocks()).map(move |block| self.table.read_block(&part, block, columns))
        };
        let mut readers: Vec<_> = runs.iter().map(|run| run.iter().flat_map(blocks).peekable()).collect();
        let window = runs.iter().map(|run| run.iter().map(|segment| segment.rows).sum::<usize>()).max().unwrap_or(0)
            / runs.len()
            + 1;
        let mut windows: Vec<Vec<Batch>> = vec![Vec::new(); runs.len()];
        let mut merged = Vec::new();
        loop {
            let (mut run_of, mut frontier) = (Vec::new(), Vec::new());
            for (run, (held, reader)) in windows.iter_mut().zip(&mut readers).enumerate() {
                let mut rows: usize = held.iter().map(|batch| batch.rows).sum();
                while rows < window
                    && let Some(batch) = reader.next().transpose()?
                {
                    rows += batch.rows;
                    held.push(batch);
                }
                run_of.resize(run_of.len() + rows, run as u32);
                frontier.extend(reader.peek().map(|_| run_of.len() as u32 - 1));
            }
            if run_of.is_empty() {
                return Ok(merged);
            }
            runs.iter().flatten().for_each(|segment| segment.release_pages());
            let batches = windows.concat();
            let mut order = self.order(&batches, workers)?;
            order.truncate(
                order.iter().position(|row| frontier.binary_search(row).is_ok()).map_or(order.len(), |last| last + 1),
            );
            merged.extend(self.write(slice, &batches, Some(&order), workers)?);
            let mut written = vec![0; runs.len()];
            gather(&run_of, &order).iter().for_each(|&run| written[run as usize] += 1);
            for (held, mut written) in windows.iter_mut().zip(written) {
                held.retain_mut(|batch| {
                    let dropped = batch.rows.min(written);
                    written -= dropped;
                    *batch = batch.slice(dropped, batch.rows - dropped);
                    batch.rows > 0
                });
            }
        }
    }
}

/// The stored size of a column's values under an encoding.
pub(crate) fn encoded_size(values: &Array, encoding: crate::Encoding) -> Result<usize> {
    Ok(EncodedColumn::new(&dictionary::assemble(&[&Vector::Flat(values.clone())], values.layout())?, encoding).size())
}
