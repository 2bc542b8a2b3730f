//! Grouping by keys that seldom repeat. A table of them would miss the cache on every row, and then be merged with the
//! other threads' tables. Instead the rows are dealt into piles by their keys' hash, and each pile is grouped alone.

use std::collections::HashSet;

use columnar::hash::{hash_keys, partition};
use columnar::source::{Consumer, Source, consume_batch};
use columnar::task::checkpoint;
use columnar::{Batch, Result};
use parking_lot::Mutex;
use plan::Aggregate;

use super::table::{GroupTable, Partial};

const PILES: usize = 256;
/// Rows are dealt so many at a time, so that each pile gets a batch worth having.
const DEALT_ROWS: usize = 1 << 17;
/// Once there are so many rows for each key, a table is the cheaper way after all.
const ROWS_PER_KEY: usize = 3;

#[derive(Default)]
struct Pile {
    rows: Vec<Batch>,
    partials: Vec<Batch>,
}

/// One thread's piles.
#[derive(Default)]
pub(super) struct Scattered {
    piles: Vec<Pile>,
    pending: Vec<Batch>,
    pending_rows: usize,
    bytes: usize,
    /// The hashes of the first pile's keys, and how many rows were dealt in all.
    sample: HashSet<u64>,
    dealt_rows: usize,
}

fn grouped<'a>(piles: impl IntoIterator<Item = Pile>, aggregate: &'a Aggregate) -> Result<GroupTable<'a>> {
    let (mut table, mut all) = (GroupTable::new(aggregate), Pile::default());
    piles.into_iter().for_each(|pile| (all.rows.extend(pile.rows), all.partials.extend(pile.partials)).0);
    all.rows.chunks(PILES).try_for_each(|rows| checkpoint().and_then(|()| table.add(&Batch::joined(rows))))?;
    all.partials.iter().try_for_each(|partial| table.merge(&Partial::from_batch(partial, aggregate)))?;
    Ok(table)
}

impl Scattered {
    pub fn memory(&self) -> usize {
        self.bytes
    }

    pub fn rows(&self) -> usize {
        self.dealt_rows
    }

    pub fn keys_repeat(&self) -> bool {
        self.dealt_rows > self.sample.len() * PILES * ROWS_PER_KEY
    }

    fn deal(&mut self, batch: &Batch, keys: usize, side: fn(&mut Pile) -> &mut Vec<Batch>) {
        self.piles.resize_with(PILES, Pile::default);
        let hashes = hash_keys(&batch.columns[..keys], batch.rows);
        let lists = partition(&hashes, PILES);
        self.sample.extend(lists[0].iter().map(|&row| hashes[row as usize]));
        self.dealt_rows += batch.rows;
        for (pile, rows) in self.piles.iter_mut().zip(lists) {
            let piece = batch.take(&rows).owned();
            self.bytes += piece.memory();
            side(pile).extend((piece.rows > 0).then_some(piece));
        }
    }

    pub fn add_table(&mut self, table: GroupTable, aggregate: &Aggregate) {
        self.deal(&table.into_partial().into_batch(), aggregate.keys.len(), |pile| &mut pile.partials);
    }

    pub fn flush(&mut self, aggregate: &Aggregate) {
        if std::mem::take(&mut self.pending_rows) > 0 {
            let rows = Batch::joined(&std::mem::take(&mut self.pending));
            self.deal(&rows, aggregate.keys.len(), |pile| &mut pile.rows);
        }
    }

    pub fn add(&mut self, batch: Batch, aggregate: &Aggregate) {
        self.pending_rows += batch.rows;
        self.pending.push(batch);
        if self.pending_rows >= DEALT_ROWS || self.pending.len() >= 1024 {
            self.flush(aggregate);
        }
    }

    /// Each pile's groups.
    pub fn into_partials(mut self, aggregate: &Aggregate) -> impl Iterator<Item = Result<Batch>> {
        self.flush(aggregate);
        self.piles.into_iter().map(|pile| Ok(grouped([pile], aggregate)?.into_partial().into_batch()))
    }
}

/// Every thread's piles, which are grouped and freed as they are read.
pub(super) struct ScatteredGroups {
    aggregate: Aggregate,
    piles: Vec<Mutex<Vec<Pile>>>,
}

impl ScatteredGroups {
    pub fn new(aggregate: &Aggregate, threads: Vec<Scattered>) -> Self {
        let mut piles: Vec<_> = (0..PILES).map(|_| Mutex::new(Vec::new())).collect();
        threads
            .into_iter()
            .for_each(|own| piles.iter_mut().zip(own.piles).for_each(|(all, pile)| all.get_mut().push(pile)));
        Self { aggregate: aggregate.clone(), piles }
    }
}

impl Source for ScatteredGroups {
    fn morsels(&self) -> usize {
        self.piles.len()
    }

    fn read(&self, morsel: usize, consume: &mut Consumer<'_>) -> Result<()> {
        let piles = std::mem::take(&mut *self.piles[morsel].lock());
        consume_batch(&grouped(piles, &self.aggregate)?.finish()?, consume).map(drop)
    }
}
