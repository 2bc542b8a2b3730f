//! Grouping. Each thread aggregates into a table of its own, and the tables are then merged.

mod accumulators;
mod holistic;
mod table;

use std::collections::BTreeMap;

use columnar::hash::{hash_array, mix, partition};
use columnar::{Array, Batch, Layout, Result};
use expr::Expr;
use plan::{Aggregate, Plan};
use table::{GroupTable, Partial};

use crate::pipeline::{Origin, Sink};
use crate::steps::Projection;
use crate::{Executor, Input, Limits};

/// Fewer groups than this are merged by one thread.
const SERIAL_MERGE_GROUPS: usize = 1 << 17;

/// The keys as the key index takes them, then the argument of each call that has one.
fn operands(aggregate: &Aggregate) -> Vec<Expr> {
    let keys = aggregate.keys.iter().map(|(_, key)| key.padded());
    keys.chain(aggregate.calls.iter().flat_map(|(_, call)| call.exprs())).cloned().collect()
}

struct Tables<'a> {
    aggregate: &'a Aggregate,
    limits: Limits,
    threads: usize,
    /// By slice if groups stay within slices, else just one.
    tables: BTreeMap<usize, GroupTable<'a>>,
}

impl Sink for Tables<'_> {
    fn push(&mut self, batch: Batch, origin: Origin) -> Result<bool> {
        let slice = if self.aggregate.per_slice { origin.slice } else { 0 };
        self.tables.entry(slice).or_insert_with(|| GroupTable::new(self.aggregate)).add(&batch)?;
        Ok(true)
    }

    fn end_morsel(&mut self) -> Result<()> {
        self.limits.check_memory(self.tables.values().map(GroupTable::memory).sum::<usize>() * self.threads)
    }
}

impl Executor<'_> {
    /// `on_partial` is told how many groups each thread found.
    pub(crate) fn aggregate(
        &self,
        input: &Plan,
        aggregate: &Aggregate,
        on_partial: &dyn Fn(usize),
    ) -> Result<Vec<Batch>> {
        let operands = operands(aggregate);
        if aggregate.calls.iter().any(|(_, call)| call.is_holistic()) {
            let rows = self.input(input, crate::steps::columns_read(&[], &operands))?;
            return Ok(vec![self.group_in_memory(&rows, aggregate)?.0]);
        }
        let new_tables =
            || Ok(Tables { aggregate, limits: self.limits, threads: self.workers.threads(), tables: BTreeMap::new() });
        let mut by_slice: BTreeMap<usize, Vec<GroupTable>> = BTreeMap::new();
        for (slice, table) in
            self.run(self.computed(input, &operands)?, new_tables)?.into_iter().flat_map(|sink| sink.tables)
        {
            on_partial(table.groups());
            by_slice.entry(slice).or_default().push(table);
        }
        if by_slice.is_empty() {
            return Ok(vec![GroupTable::new(aggregate).finish()?]);
        }
        let workers = self.workers.for_rows(by_slice.values().flatten().map(GroupTable::groups).sum());
        Ok(workers.map(by_slice.into_values(), |tables| self.merge(aggregate, tables))?.concat())
    }

    fn merge(&self, aggregate: &Aggregate, mut tables: Vec<GroupTable>) -> Result<Vec<Batch>> {
        tables.sort_by_key(GroupTable::groups);
        let (all, largest) = (tables.iter().map(GroupTable::groups).sum::<usize>(), tables[tables.len() - 1].groups());
        // One thread need only insert the smaller tables; together they must insert everything, and first partition it.
        if all - largest < SERIAL_MERGE_GROUPS.max(all * 3 / 2 / self.workers.threads()) {
            let mut merged = tables.pop().expect("there is a table");
            tables.into_iter().try_for_each(|table| merged.merge(&table.into_partial()))?;
            return Ok(vec![merged.finish()?]);
        }
        let parts = self.workers.threads() * 2;
        let partials = self.workers.map(tables, |table| {
            let partial = table.into_partial();
            Ok((partition(&partition_hashes(&partial), parts), partial))
        })?;
        self.workers.map(0..parts, |part| {
            let mut merged = GroupTable::new(aggregate);
            partials.iter().try_for_each(|(rows, partial)| merged.merge(&partial.take(&rows[part])))?;
            merged.finish()
        })
    }

    /// Groups rows on one thread. Returns the groups, and each row's group, batch by batch.
    pub(crate) fn group_in_memory(&self, rows: &Input, aggregate: &Aggregate) -> Result<(Batch, Vec<Vec<u32>>)> {
        let mut projection = Projection::new(&operands(aggregate), &rows.columns)?;
        let mut table = GroupTable::new(aggregate).sorting_with(self.workers);
        let ids = rows
            .batches
            .iter()
            .map(|batch| table.update(&Batch { columns: projection.evaluate(batch)?, rows: batch.rows }))
            .collect::<Result<_>>()?;
        Ok((table.finish()?, ids))
    }
}

fn partition_hashes(partial: &Partial) -> Vec<u64> {
    let mut hashes = vec![0; partial.groups];
    for key in &partial.keys {
        // Neighbouring integers stay together, so that each part's keys are still dense where they were.
        let coarse = match key.layout() {
            Layout::Int if partial.keys.len() == 1 => {
                &Array::from(key.ints().iter().map(|value| value >> 10).collect::<Vec<_>>())
                    .with_nulls(key.nulls.clone())
            }
            _ => key,
        };
        hashes.iter_mut().zip(hash_array(coarse)).for_each(|(hash, own)| *hash = mix(*hash ^ own));
    }
    hashes
}
