//! Grouping by keys that seldom repeat. A table of them would miss the cache on every row, and then be merged with the
//! other threads' tables. Instead the rows are dealt into piles by their keys' hash, and each pile is grouped alone.

use std::collections::HashSet;

use columnar::source::{Consumer, Source, consume_batch};
use columnar::task::checkpoint;
use columnar::{Batch, Result};
use plan::Aggregate;

use super::summed;
use super::table::{GroupTable, Partial};
use crate::piles::{PILES, Piles, Rule};

/// Once there are so many rows for each key, a table is the cheaper way after all.
const ROWS_PER_KEY: usize = 6;

/// The piles of one thread, or of all.
#[derive(Default)]
pub(super) struct Scattered {
    rows: Piles,
    partials: Piles,
    /// The hashes of the first pile's keys.
    sample: HashSet<u64>,
}

impl Scattered {
    pub fn of(rows: Piles) -> Self {
        Self { rows, ..Self::default() }
    }

    /// Both must have been flushed.
    pub fn and(mut self, other: Self) -> Self {
        self.sample.extend(other.sample);
        Self { rows: self.rows.and(other.rows), partials: self.partials.and(other.partials), sample: self.sample }
    }

    pub fn memory(&self) -> usize {
        self.rows.bytes + self.partials.bytes
    }

    pub fn rows(&self) -> usize {
        self.rows.rows + self.partials.rows
    }

    pub fn keys_repeat(&self) -> bool {
        self.rows() > self.sample.len() * PILES * ROWS_PER_KEY
    }

    pub fn add_table(&mut self, table: GroupTable, aggregate: &Aggregate) -> Result<()> {
        self.partials.add(table.into_partial()?.into_batch(), &Rule::Hash(aggregate.keys.len()));
        self.flush(aggregate);
        Ok(())
    }

    pub fn flush(&mut self, aggregate: &Aggregate) {
        for piles in [&mut self.rows, &mut self.partials] {
            piles.flush(&Rule::Hash(aggregate.keys.len()));
            self.sample.extend(piles.sample.drain(..));
        }
    }

    pub fn add(&mut self, mut batch: Batch, aggregate: &Aggregate) {
        summed(aggregate).for_each(|position| batch.columns[position] = batch.columns[position].clone().widened());
        self.rows.add(batch, &Rule::Hash(aggregate.keys.len()));
        self.sample.extend(self.rows.sample.drain(..));
    }

    fn grouped<'a>(&self, pile: usize, aggregate: &'a Aggregate) -> Result<GroupTable<'a>> {
        let mut table = GroupTable::new(aggregate);
        table.expect_keys(self.sample.len());
        self.rows.blocks(pile).try_for_each(|rows| checkpoint().and_then(|()| table.add(&rows)))?;
        self.partials
            .blocks(pile)
            .try_for_each(|partial| table.merge(&Partial::from_batch(&partial, aggregate)).map(drop))?;
        Ok(table)
    }

    /// Each pile's groups.
    pub fn into_partials(mut self, aggregate: &Aggregate) -> impl Iterator<Item = Result<Batch>> {
        self.flush(aggregate);
        (0..PILES).map(move |pile| Ok(self.grouped(pile, aggregate)?.into_partial()?.into_batch()))
    }
}

/// Piles that are grouped as they are read.
pub(super) struct ScatteredGroups(pub Aggregate, pub Scattered);

impl Source for ScatteredGroups {
    fn morsels(&self) -> usize {
        PILES
    }

    fn read(&self, morsel: usize, consume: &mut Consumer<'_>) -> Result<()> {
        consume_batch(&self.1.grouped(morsel, &self.0)?.finish()?, consume).map(drop)
    }
}
