//! Aggregates that go back to each row of their group.

use columnar::select::gather;
use columnar::source::{Consumer, Source, consume_batch};
use columnar::task::checkpoint;
use columnar::{Batch, Dictionary, Result, Vector, Workers};
use expr::Column;
use plan::Aggregate;

use super::operands;
use super::spilled::ONE_GROUP;
use super::table::GroupTable;
use crate::Executor;
use crate::collect::Overflow;
use crate::piles::{PILES, Piles, Rule};
use crate::pipeline::Pipeline;
use crate::sort::with_operands;
use crate::spill::{Buckets, Part};
use crate::steps::{Projection, columns_for};

/// If nearly all the rows of so many blocks have keys of their own, one table of them all would miss the cache.
const SAMPLED_BLOCKS: usize = 16;

struct Beside {
    aggregate: Aggregate,
    /// Positions among the rows' columns.
    operands: Vec<usize>,
    passed: Vec<usize>,
}

impl Beside {
    /// A table of the batches, and each row's group in it.
    fn grouped(&self, batches: &[Batch]) -> Result<(GroupTable<'_>, Vec<Vec<u32>>)> {
        let mut table = GroupTable::new(&self.aggregate);
        let groups = batches.iter().map(|rows| checkpoint().and_then(|()| table.update(&rows.project(&self.operands))));
        groups.collect::<Result<_>>().map(|groups| (table, groups))
    }

    /// Each thread groups a share of the rows, and the first share's table takes in the others.
    fn outputs(&self, batches: &[Batch], workers: Workers) -> Result<Vec<Batch>> {
        let shares = if self.aggregate.is_holistic() { 1 } else { workers.threads() };
        let shares = workers.map(batches.chunks(batches.len().div_ceil(shares).max(1)), |share| self.grouped(share))?;
        let mut shares = shares.into_iter();
        let Some((mut table, mut groups)) = shares.next() else { return Ok(Vec::new()) };
        for (other, own) in shares {
            let merged = table.merge(&other.into_partial()?)?;
            groups.extend(workers.map(own, |ids| Ok(gather(&merged, &ids)))?);
        }
        let output = self.finish(table.sorting_with(workers))?;
        Ok(batches.iter().zip(groups).map(|(rows, groups)| output(rows, groups)).collect())
    }

    /// Gives what makes the output from some rows and their groups.
    fn finish(&self, table: GroupTable) -> Result<impl Fn(&Batch, Vec<u32>) -> Batch> {
        let results: Vec<_> = table.finish()?.columns[self.aggregate.keys.len()..]
            .iter()
            .map(|result| Dictionary::new(result.flat()))
            .collect();
        Ok(move |rows: &Batch, groups: Vec<u32>| {
            let (mut output, groups) = (rows.project(&self.passed), arrow::buffer::ScalarBuffer::from(groups));
            output.columns.extend(results.iter().map(|results| Vector::Coded(groups.clone(), results.clone())));
            output
        })
    }
}

/// Each pile is grouped by whoever reads it.
struct Piled(Beside, Piles);

impl Source for Piled {
    fn morsels(&self) -> usize {
        PILES
    }

    fn read(&self, morsel: usize, consume: &mut Consumer<'_>) -> Result<()> {
        let batches = self.0.outputs(&Vec::from_iter(self.1.blocks(morsel)), Workers::ONE)?;
        batches.iter().try_fold(true, |wants_more, rows| Ok(wants_more && consume_batch(rows, consume)?)).map(drop)
    }
}

/// Each part is read twice, so a group may be larger than memory.
struct Spilled(Beside, Buckets, Vec<Part>);

impl Source for Spilled {
    fn morsels(&self) -> usize {
        self.2.len()
    }

    fn read(&self, morsel: usize, consume: &mut Consumer<'_>) -> Result<()> {
        let (Self(beside, buckets, _), part) = (self, &self.2[morsel]);
        let holistic = beside.aggregate.is_holistic();
        let _held = holistic.then(|| buckets.reserve(part, ONE_GROUP)).transpose()?;
        let mut table = GroupTable::new(&beside.aggregate);
        buckets.read(part, &mut |rows, _| {
            checkpoint().and_then(|()| table.update(&rows.project(&beside.operands))).map(|_| true)
        })?;
        let output = beside.finish(table)?;
        // The same keys in the same order get the same numbers.
        let keys = Aggregate { calls: Vec::new(), ..beside.aggregate.clone() };
        let (mut numbers, key_positions) = (GroupTable::new(&keys), &beside.operands[..keys.keys.len()]);
        buckets
            .read(part, &mut |rows, _| {
                consume_batch(&output(&rows, numbers.update(&rows.project(key_positions))?), consume)
            })
            .map(drop)
    }
}

impl Executor<'_> {
    /// The `passed` columns of each row, and then its group's calls.
    pub(crate) fn aggregate_beside(
        &self,
        rows: Pipeline,
        columns: &[Column],
        aggregate: Aggregate,
        passed: &[Column],
    ) -> Result<Pipeline> {
        let (mut exprs, width) = (Vec::new(), passed.len() + aggregate.calls.len());
        let operands = with_operands(&mut exprs, operands(&aggregate));
        let buckets = Buckets::new(&self.budget, operands[..aggregate.keys.len()].to_vec());
        let beside = Beside { aggregate, operands, passed: with_operands(&mut exprs, passed.iter().map(Column::expr)) };
        let (rows, columns) = (rows.then(Projection::new(&exprs, columns)?), columns_for(&exprs));
        let Some((kept, held)) = self.gather(rows, &columns, &Ok, Overflow::Spill(&|kept| buckets.add(kept)))? else {
            let parts = buckets.parts(self.working_bytes());
            return Ok(Pipeline::of_source(Spilled(beside, buckets, parts), width));
        };
        let (batches, keys): (Vec<_>, _) =
            (kept.into_iter().map(|(_, rows)| rows).collect(), beside.aggregate.keys.len());
        let workers = self.workers.for_rows(batches.iter().map(|rows| rows.rows).sum());
        let is_costly = || {
            let some = || {
                batches.iter().flat_map(Batch::blocks).step_by(batches.len() / SAMPLED_BLOCKS + 1).take(SAMPLED_BLOCKS)
            };
            let groups = || beside.grouped(&Vec::from_iter(some())).map_or(0, |(table, _)| table.groups());
            beside.aggregate.is_holistic() || groups() * 10 > some().map(|rows| rows.rows).sum::<usize>() * 9
        };
        // The rule goes by the first columns.
        if keys > 0
            && beside.operands[..keys].iter().copied().eq(0..keys)
            && let Some(rule) = Rule::by_hash(&batches, keys, workers).filter(|_| is_costly())
        {
            return Ok(Pipeline::of_source(Piled(beside, Piles::of(batches, &rule, workers)?), width).holding(held));
        }
        let batches = beside.outputs(&batches, workers)?;
        held.release(held.bytes() / 2);
        Ok(Pipeline::of_batches(&batches, width, self.workers.threads()).holding(held))
    }
}
