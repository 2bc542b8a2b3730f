//! Rows on disk, by the hash of their keys. An operator then works through a few buckets at a time.

use std::ops::Range;
use std::sync::Arc;

use columnar::hash::{hash_keys, partition};
use columnar::source::{Consumer, Displaced, Origin};
use columnar::{BLOCK_ROWS, Batch, Result};
use parking_lot::Mutex;

use super::file::{Extent, SpillFile};
use crate::collect::{Kept, working_size};
use crate::memory::{Budget, Reservation};

const BUCKETS: usize = 512;

pub(crate) struct Buckets {
    file: SpillFile,
    budget: Arc<Budget>,
    keys: Vec<usize>,
    /// Each extent with the slice that its rows came from.
    extents: Mutex<Vec<Vec<(usize, Extent)>>>,
}

/// Neighbouring buckets.
pub(crate) type Part = Range<usize>;

impl Buckets {
    /// `keys` are positions among the batches' columns.
    pub fn new(budget: &Arc<Budget>, keys: Vec<usize>) -> Self {
        Self {
            file: SpillFile::new(budget),
            budget: budget.clone(),
            keys,
            extents: Mutex::new(vec![Vec::new(); BUCKETS]),
        }
    }

    pub fn add(&self, mut batches: Kept<Batch>) -> Result<()> {
        batches.sort_by_key(|(slice, _)| *slice);
        while let Some(&(slice, _)) = batches.last() {
            let own: Vec<_> =
                batches.drain(batches.partition_point(|(other, _)| *other < slice)..).map(|(_, batch)| batch).collect();
            let batch = Batch::joined(&own);
            drop(own);
            let lists = partition(&hash_keys(&batch.project(&self.keys).columns, batch.rows), BUCKETS);
            let pieces = || {
                lists
                    .iter()
                    .enumerate()
                    .flat_map(|(bucket, rows)| rows.chunks(BLOCK_ROWS).map(move |rows| (bucket, rows)))
            };
            let (written, mut extents) =
                (self.file.write(&batch, pieces().map(|(_, rows)| rows))?, self.extents.lock());
            pieces().zip(written).for_each(|((bucket, _), extent)| extents[bucket].push((slice, extent)));
        }
        Ok(())
    }

    fn size(&self, part: Part) -> usize {
        self.extents.lock()[part].iter().flatten().map(|(_, extent)| working_size(extent.bytes, extent.rows)).sum()
    }

    /// All the buckets, in parts that each take about `bytes` to work on.
    pub fn parts(&self, bytes: usize) -> Vec<Part> {
        let (mut parts, mut size) = (Vec::<Part>::new(), 0);
        for bucket in 0..BUCKETS {
            let own = self.size(bucket..bucket + 1);
            match parts.last_mut().filter(|_| size + own <= bytes) {
                Some(part) => (part.end, size) = (bucket + 1, size + own),
                None => (_, size) = (parts.push(bucket..bucket + 1), own),
            }
        }
        parts
    }

    /// Reserves what it takes to hold a part. That fails where too many rows share a key, which `what` says.
    pub fn reserve(&self, part: &Part, what: &str) -> Result<Reservation> {
        let reservation = self.budget.reservation();
        reservation.require(self.size(part.clone()), what).map(|()| reservation)
    }

    /// Hands over a part's rows in blocks, each with its slice, until no more are wanted.
    pub fn read(&self, part: &Part, consume: &mut dyn FnMut(Batch, usize) -> Result<bool>) -> Result<bool> {
        let mut extents: Vec<_> = self.extents.lock()[part.clone()].concat();
        extents.sort_by_key(|(slice, _)| *slice);
        let (mut held, mut rows) = (Vec::new(), 0);
        for (index, (slice, extent)) in extents.iter().enumerate() {
            held.push(self.file.read(extent)?);
            rows += extent.rows;
            if extents.get(index + 1).is_none_or(|(next, extent)| next != slice || rows + extent.rows > BLOCK_ROWS) {
                let batch = Batch::joined(&held);
                (held, rows) = (Vec::new(), 0);
                if !consume(batch, *slice)? {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    pub fn batches(&self, part: &Part) -> Result<Vec<Batch>> {
        let mut batches = Vec::new();
        self.read(part, &mut |batch, _| Ok((batches.push(batch), true).1)).map(|_| batches)
    }

    /// Gives a consumer rows that still belong to the slice that they came from.
    pub fn deliver(batch: Batch, slice: usize, consume: &mut Consumer<'_>) -> Result<bool> {
        consume(&mut Displaced(batch, |origin| Origin { slice, ..origin }))
    }
}
