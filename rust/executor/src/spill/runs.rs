//! Sorted runs on disk, and their rows in one order.
//!
//! Runs are written in pieces, whose last rows are kept. Sorted together, those rows cut the whole order into ranges,
//! and tell which pieces each range needs. So a range can be put in order by itself, by any thread.

use std::sync::Arc;

use columnar::sort::Direction;
use columnar::{BLOCK_ROWS, Batch, Result, Workers};
use expr::Column;
use parking_lot::Mutex;

use super::file::{Extent, SpillFile};
use crate::collect::{concat, working_size};
use crate::memory::Budget;
use crate::sort::{order_of, permuted};

/// A range holds a piece of every run besides its own, so pieces must be small beside the working memory.
const PIECES_IN_MEMORY: usize = 1024;

pub(crate) struct Runs {
    file: SpillFile,
    /// The keys come first.
    columns: Vec<Column>,
    directions: Vec<Direction>,
    working_bytes: usize,
    /// Each run's pieces, and the keys of their last rows.
    runs: Mutex<Vec<(Vec<Extent>, Batch)>>,
}

pub(crate) struct Ranges {
    runs: Runs,
    /// For each piece of each run, its place in the order of last rows.
    ranks: Vec<Vec<usize>>,
    /// The rank at which each range ends.
    ends: Vec<usize>,
}

impl Runs {
    pub fn new(budget: &Arc<Budget>, columns: &[Column], directions: &[Direction], working_bytes: usize) -> Self {
        Self {
            file: SpillFile::new(budget),
            columns: columns.into(),
            directions: directions.into(),
            working_bytes,
            runs: Mutex::default(),
        }
    }

    pub fn add(&self, batches: Vec<Batch>) -> Result<()> {
        let batch = concat(batches, &self.columns, Workers::ONE)?;
        let order = order_of(&batch, &self.directions, Workers::ONE)?;
        let rows =
            (self.working_bytes / PIECES_IN_MEMORY / working_size(batch.memory(), batch.rows).div_ceil(batch.rows))
                .clamp(64, BLOCK_ROWS);
        let last: Vec<_> = order.chunks(rows).filter_map(<[u32]>::last).copied().collect();
        let keys = batch.project(&(0..self.directions.len()).collect::<Vec<_>>()).take(&last).owned();
        let extents = self.file.write(&batch, order.chunks(rows))?;
        self.runs.lock().push((extents, keys));
        Ok(())
    }

    pub fn into_ranges(self) -> Result<Ranges> {
        let runs = self.runs.lock().clone();
        let keys = concat(
            runs.iter().map(|(_, keys)| keys.clone()).collect(),
            &self.columns[..self.directions.len()],
            Workers::ONE,
        )?;
        let extents: Vec<_> = runs.iter().flat_map(|(extents, _)| extents).collect();
        let (mut ranks, mut ends, mut size, mut count) = (vec![0; keys.rows], Vec::new(), 0, 0);
        for (rank, piece) in
            order_of(&keys, &self.directions, Workers::ONE)?.into_iter().map(|piece| piece as usize).enumerate()
        {
            ranks[piece] = rank;
            (size, count) = (size + working_size(extents[piece].bytes, extents[piece].rows), count + 1);
            if size >= self.working_bytes / 2 && count >= runs.len() || rank + 1 == keys.rows {
                ends.push(rank);
                (size, count) = (0, 0);
            }
        }
        let mut ranks = ranks.into_iter();
        Ok(Ranges {
            ranks: runs.iter().map(|(extents, _)| ranks.by_ref().take(extents.len()).collect()).collect(),
            ends,
            runs: self,
        })
    }
}

impl Ranges {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// The rows after the last one of the range before, up to this range's own.
    pub fn read(&self, range: usize) -> Result<Batch> {
        let (after, end) = (range.checked_sub(1).map(|before| self.ends[before]), self.ends[range]);
        let (mut batches, mut rows, mut bounds) = (Vec::new(), 0, [None; 2]);
        for (run, ranks) in self.ranks.iter().enumerate() {
            let first = ranks.partition_point(|&rank| Some(rank) < after);
            for (piece, &own) in
                ranks.iter().enumerate().take(ranks.partition_point(|&rank| rank < end) + 1).skip(first)
            {
                let extent = self.runs.runs.lock()[run].0[piece];
                batches.push(self.runs.file.read(&extent)?);
                rows += extent.rows as u32;
                bounds
                    .iter_mut()
                    .zip([after, Some(end)])
                    .filter(|(_, rank)| *rank == Some(own))
                    .for_each(|(row, _)| *row = Some(rows - 1));
            }
        }
        // Ties keep the order of the runs here as they did among the last rows, so the bounds cut exactly.
        let batch = concat(batches, &self.runs.columns, Workers::ONE)?;
        let order = order_of(&batch, &self.runs.directions, Workers::ONE)?;
        let [start, stop] = bounds.map(|bound| order.iter().position(|&row| Some(row) == bound).map_or(0, |at| at + 1));
        permuted(&batch, order[start..stop].to_vec(), Workers::ONE)
    }
}
