//! Grouping by keys that seldom repeat. A table of them would miss the cache on every row, and then be merged with the
//! other threads' tables. Instead the rows are dealt into piles by their keys' hash, and each pile is grouped alone.

use std::collections::HashSet;

use columnar::hash::hash_keys;
use columnar::source::{Consumer, Source, consume_batch};
use columnar::task::checkpoint;
use columnar::{Array, BLOCK_ROWS, Batch, Result, Strings, Vector, Workers};
use plan::Aggregate;

use super::summed;
use super::table::{GroupTable, Partial};

const PILES: usize = 256;
/// Rows are dealt so many at a time: few enough to stay in cache, and enough to give each pile a stretch.
const DEALT_ROWS: usize = 1 << 16;
/// Once there are so many rows for each key, a table is the cheaper way after all.
const ROWS_PER_KEY: usize = 6;

/// Rows in the order of their piles, and where each pile starts.
struct Dealt {
    rows: Batch,
    starts: Vec<u32>,
}

impl Dealt {
    /// Also gives the hashes of the first pile's keys.
    fn new(rows: &Batch, keys: usize) -> (Self, Vec<u64>) {
        let hashes = hash_keys(&rows.columns[..keys], rows.rows);
        let pile = |hash: u64| (hash >> 56) as usize;
        let (mut next, mut starts) = ([0; PILES], vec![0]);
        hashes.iter().for_each(|&hash| next[pile(hash)] += 1);
        for next in &mut next {
            let start = starts[starts.len() - 1];
            starts.push(start + std::mem::replace(next, start));
        }
        let mut order = vec![0; rows.rows];
        for (&hash, row) in hashes.iter().zip(0..) {
            order[next[pile(hash)] as usize] = row;
            next[pile(hash)] += 1;
        }
        // Text is copied too, so that a pile's bytes lie together.
        let column =
            |column: &Vector| column.take(&order).flat().map_strings(|texts| Strings::concat([texts].into_iter()));
        let sample = columnar::select::gather(&hashes, &order[..starts[1] as usize]);
        (Self { rows: Batch::from_arrays(rows.columns.iter().map(column), rows.rows), starts }, sample)
    }
}

/// One pile of each, joined into blocks.
fn pile(all: &[Dealt], pile: usize) -> impl Iterator<Item = Batch> {
    let span =
        move |dealt: &Dealt| (dealt.starts[pile] as usize, (dealt.starts[pile + 1] - dealt.starts[pile]) as usize);
    all.chunks(BLOCK_ROWS * PILES / DEALT_ROWS * 4).flat_map(move |some| {
        let column = |column: usize| {
            let parts = some.iter().map(|dealt| (dealt.rows.columns[column].entries(), span(dealt)));
            let parts: Vec<_> = parts.map(|(values, (start, rows))| values.slice(start, rows)).collect();
            Array::concat(parts[0].layout(), &parts)
        };
        let rows = some.iter().map(|dealt| span(dealt).1).sum();
        Batch::from_arrays((0..some[0].rows.columns.len()).map(column), rows).blocks().collect::<Vec<_>>()
    })
}

/// The piles of one thread, or of all.
#[derive(Default)]
pub(super) struct Scattered {
    rows: Vec<Dealt>,
    partials: Vec<Dealt>,
    pending: Vec<Batch>,
    pending_rows: usize,
    bytes: usize,
    /// The hashes of the first pile's keys, and how many rows were dealt in all.
    sample: HashSet<u64>,
    dealt_rows: usize,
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

    fn deal(&mut self, batch: &Batch, aggregate: &Aggregate) -> Dealt {
        let (dealt, sample) = Dealt::new(batch, aggregate.keys.len());
        self.sample.extend(sample);
        self.dealt_rows += batch.rows;
        self.bytes += dealt.rows.memory();
        dealt
    }

    pub fn add_table(&mut self, table: GroupTable, aggregate: &Aggregate) -> Result<()> {
        let dealt = self.deal(&table.into_partial()?.into_batch(), aggregate);
        self.partials.push(dealt);
        Ok(())
    }

    pub fn flush(&mut self, aggregate: &Aggregate) {
        if std::mem::take(&mut self.pending_rows) > 0 {
            let rows = Batch::joined(&std::mem::take(&mut self.pending));
            let dealt = self.deal(&rows, aggregate);
            self.rows.push(dealt);
        }
    }

    pub fn add(&mut self, mut batch: Batch, aggregate: &Aggregate) {
        summed(aggregate).for_each(|position| batch.columns[position] = batch.columns[position].clone().widened());
        self.pending_rows += batch.rows;
        self.pending.push(batch);
        if self.pending_rows >= DEALT_ROWS || self.pending.len() >= 1024 {
            self.flush(aggregate);
        }
    }

    fn grouped<'a>(&self, number: usize, aggregate: &'a Aggregate) -> Result<GroupTable<'a>> {
        let mut table = GroupTable::new(aggregate);
        table.expect_keys(self.sample.len());
        pile(&self.rows, number).try_for_each(|rows| checkpoint().and_then(|()| table.add(&rows)))?;
        pile(&self.partials, number).try_for_each(|partial| table.merge(&Partial::from_batch(&partial, aggregate)))?;
        Ok(table)
    }

    /// Each pile's groups.
    pub fn into_partials(mut self, aggregate: &Aggregate) -> impl Iterator<Item = Result<Batch>> {
        self.flush(aggregate);
        (0..PILES).map(move |pile| Ok(self.grouped(pile, aggregate)?.into_partial()?.into_batch()))
    }
}

/// Every thread's piles, which are grouped as they are read.
pub(super) struct ScatteredGroups(Aggregate, Scattered);

impl ScatteredGroups {
    pub fn new(aggregate: &Aggregate, threads: Vec<Scattered>) -> Self {
        let mut all = Scattered::default();
        for own in threads {
            all.rows.extend(own.rows);
            all.partials.extend(own.partials);
            all.sample.extend(own.sample);
        }
        Self(aggregate.clone(), all)
    }

    /// For calls that need a group's rows at once, which stay in their order.
    pub fn of_rows(aggregate: &Aggregate, mut batches: Vec<Batch>, workers: Workers) -> Result<Self> {
        let size = batches.len().div_ceil(workers.threads() * 4).max(1);
        let shares = workers.map(batches.chunks_mut(size), |batches| {
            let mut own = Scattered::default();
            batches.iter_mut().try_for_each(|batch| {
                let rows = Batch { columns: std::mem::take(&mut batch.columns), rows: batch.rows };
                checkpoint().map(|()| own.add(rows, aggregate))
            })?;
            own.flush(aggregate);
            Ok(own)
        })?;
        Ok(Self::new(aggregate, shares))
    }
}

impl Source for ScatteredGroups {
    fn morsels(&self) -> usize {
        PILES
    }

    fn read(&self, morsel: usize, consume: &mut Consumer<'_>) -> Result<()> {
        consume_batch(&self.1.grouped(morsel, &self.0)?.finish()?, consume).map(drop)
    }
}
