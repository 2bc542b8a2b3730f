//! Groups that do not fit in memory. They are in buckets, and each part of those is finished alone.

use columnar::source::{Consumer, Source, consume_batch};
use columnar::{Batch, Result};
use plan::Aggregate;

use super::table::{GroupTable, Partial};
use crate::spill::{Buckets, Part};

pub(super) const ONE_GROUP: &str = "the values of one group of a median, a percentile or a LISTAGG";

pub(super) struct SpilledGroups {
    pub aggregate: Aggregate,
    pub buckets: Buckets,
    pub parts: Vec<Part>,
    /// Whether the buckets hold the rows themselves, and not partial aggregates.
    pub has_rows: bool,
}

impl Source for SpilledGroups {
    fn morsels(&self) -> usize {
        self.parts.len()
    }

    fn read(&self, morsel: usize, consume: &mut Consumer<'_>) -> Result<()> {
        let (mut table, part) = (GroupTable::new(&self.aggregate), &self.parts[morsel]);
        let _held = self.has_rows.then(|| self.buckets.reserve(part, ONE_GROUP)).transpose()?;
        let mut add = |batch: Batch, _| match self.has_rows {
            true => table.update(&batch).map(|_| true),
            false => table.merge(&Partial::from_batch(&batch, &self.aggregate)).map(drop).map(|()| true),
        };
        self.buckets.read(part, &mut add)?;
        consume_batch(&table.finish()?, consume).map(drop)
    }
}
