//! Aggregates that go back to each row of their group.

use columnar::source::{Consumer, Source, consume_batch};
use columnar::task::checkpoint;
use columnar::{Batch, Dictionary, Result, Vector};
use expr::Column;
use plan::Aggregate;

use super::operands;
use super::spilled::ONE_GROUP;
use super::table::GroupTable;
use crate::Executor;
use crate::collect::Overflow;
use crate::pipeline::Pipeline;
use crate::sort::with_operands;
use crate::spill::{Buckets, Part};
use crate::steps::{Projection, columns_for};

struct Beside {
    aggregate: Aggregate,
    /// Positions among the rows' columns.
    operands: Vec<usize>,
    passed: Vec<usize>,
}

impl Beside {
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
        let mut table = GroupTable::new(&beside.aggregate).sorting_with(self.workers);
        let groups =
            kept.iter().map(|(_, rows)| checkpoint().and_then(|()| table.update(&rows.project(&beside.operands))));
        let groups = groups.collect::<Result<Vec<_>>>()?;
        let output = beside.finish(table)?;
        let batches: Vec<_> = kept.iter().zip(groups).map(|((_, rows), groups)| output(rows, groups)).collect();
        held.release(held.bytes() / 2);
        Ok(Pipeline::of_batches(&batches, width, self.workers.threads()).holding(held))
    }
}
