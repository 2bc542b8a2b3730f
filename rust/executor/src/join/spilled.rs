//! A join whose right side does not fit in memory. Both sides are in buckets, and each part of those is joined alone.

use std::sync::Arc;

use columnar::source::{Consumer, Source};
use columnar::{Result, Workers};

use super::probe::Probe;
use super::table::JoinTable;
use super::{Blueprint, Remainder};
use crate::collect::concat;
use crate::pipeline::Step;
use crate::spill::{Buckets, Part};

pub(super) struct SpilledJoin {
    pub blueprint: Blueprint,
    pub left: Buckets,
    pub right: Buckets,
    pub parts: Vec<Part>,
}

impl Source for SpilledJoin {
    fn morsels(&self) -> usize {
        self.parts.len()
    }

    fn read(&self, morsel: usize, consume: &mut Consumer<'_>) -> Result<()> {
        let (blueprint, part) = (&self.blueprint, &self.parts[morsel]);
        let _held = self.right.reserve(part, "the rows of a join that share one key")?;
        let tables: Arc<[JoinTable]> = Arc::new([JoinTable::new(
            concat(self.right.batches(part)?, &blueprint.hashed, Workers::ONE)?,
            blueprint,
            Workers::ONE,
        )?]);
        let mut probe = Probe::new(blueprint, tables.clone());
        let wants_more = self.left.read(part, &mut |batch, slice| {
            probe.push(batch, slice, &mut |batch| Buckets::deliver(batch, slice, consume))
        })?;
        Remainder::of(blueprint, tables).filter(|_| wants_more).map_or(Ok(()), |rest| rest.read(0, consume))
    }
}
