//! Grouping. Each thread aggregates into a table of its own, and the tables are then merged.

mod accumulators;
mod beside;
mod folds;
mod holistic;
mod scattered;
mod spilled;
mod sum;
mod table;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};

use columnar::hash::{hash_keys, partition};
use columnar::source::Origin;
use columnar::{Array, Batch, Layout, Result, Vector};
use expr::Expr;
pub(crate) use folds::{Folder, State, fit, with_fold};
use plan::{Aggregate, Phase, Plan};
use scattered::{Scattered, ScatteredGroups};
use spilled::SpilledGroups;
use table::{GroupTable, Partial};

use crate::collect::Overflow;
use crate::memory::Reservation;
use crate::piles::{Piles, Rule};
use crate::pipeline::{Pipeline, Sink};
use crate::spill::Buckets;
use crate::steps::{Projection, columns_for, columns_read};

use crate::Executor;

/// Fewer groups than this are merged by one thread.
const SERIAL_MERGE_GROUPS: usize = 1 << 17;
/// With less memory for each thread, rows are not scattered: their groups take less.
const SCATTERING_BYTES: usize = 128 << 20;

/// The keys as the key index takes them, then the argument of each call that has one.
fn operands(aggregate: &Aggregate) -> Vec<Expr> {
    let keys = aggregate.keys.iter().map(|(_, key)| key.padded());
    keys.chain(aggregate.calls.iter().flat_map(|(_, call)| call.exprs())).cloned().collect()
}

/// The positions of the operands that are wide decimals to sum. They may come in 64 bits, unless rows are kept.
fn summed(aggregate: &Aggregate) -> impl Iterator<Item = usize> {
    let applies = aggregate.phase != Phase::Final && !aggregate.is_holistic();
    let calls = aggregate.calls.iter().filter(move |(_, call)| applies && call.arg.is_some());
    calls.zip(aggregate.keys.len()..).filter(|((_, call), _)| call.is_wide_sum()).map(|(_, position)| position)
}

/// How many columns partial groups have.
pub(crate) fn state_width(aggregate: &Aggregate) -> usize {
    aggregate.keys.len() + aggregate.calls.iter().map(|(_, call)| accumulators::state_width(call)).sum::<usize>()
}

/// Where every thread's groups go once any has run out of memory.
struct Overflowing<'a> {
    buckets: &'a Buckets,
    has_spilled: AtomicBool,
    working_bytes: usize,
    on_partial: &'a (dyn Fn(usize) + Sync),
}

struct Tables<'a> {
    aggregate: &'a Aggregate,
    /// By slice if groups stay within slices, else just one.
    tables: BTreeMap<usize, GroupTable<'a>>,
    /// Takes the place of the tables once those have proved too large for the cache, while keys seldom repeat.
    scattered: Option<Scattered>,
    held: Reservation,
    overflow: &'a Overflowing<'a>,
}

impl Tables<'_> {
    fn scatter(&mut self) -> Result<&mut Scattered> {
        let scattered = self.scattered.get_or_insert_default();
        std::mem::take(&mut self.tables)
            .into_values()
            .try_for_each(|table| scattered.add_table(table, self.aggregate))?;
        Ok(scattered)
    }

    fn spill(&mut self) -> Result<()> {
        self.overflow.has_spilled.store(true, Ordering::Relaxed);
        for table in std::mem::take(&mut self.tables).into_values() {
            (self.overflow.on_partial)(table.groups());
            self.overflow.buckets.add(vec![(0, table.into_partial()?.into_batch())])?;
        }
        let mut partials =
            self.scattered.take().into_iter().flat_map(|scattered| scattered.into_partials(self.aggregate)).peekable();
        while partials.peek().is_some() {
            let some = partials.by_ref().take(32).map(|partial| Ok((0, partial?))).collect::<Result<Vec<_>>>()?;
            (self.overflow.on_partial)(some.iter().map(|(_, partial)| partial.rows).sum());
            self.overflow.buckets.add(some)?;
        }
        self.held.release(self.held.bytes());
        Ok(())
    }
}

impl Sink for Tables<'_> {
    fn push(&mut self, batch: Batch, origin: Origin) -> Result<bool> {
        let slice = if self.aggregate.per_slice { origin.slice } else { 0 };
        if let Some(scattered) = self.scattered.as_mut().filter(|scattered| !scattered.keys_repeat()) {
            scattered.add(batch, self.aggregate);
        } else {
            let table = self.tables.entry(slice).or_insert_with(|| GroupTable::new(self.aggregate));
            let known = table.groups();
            table.add(&batch)?;
            let has_room =
                self.overflow.working_bytes >= SCATTERING_BYTES && !self.overflow.has_spilled.load(Ordering::Relaxed);
            if has_room && self.scattered.is_none() && table.misses_cache() && (table.groups() - known) * 5 > batch.rows
            {
                self.scatter()?;
            }
        }
        // A table that grows, or is merged, is there twice for a while.
        let needed = self.tables.values().map(GroupTable::memory).sum::<usize>() * 2
            + self.scattered.as_ref().map_or(0, Scattered::memory);
        let fits = match needed.checked_sub(self.held.bytes()) {
            _ if self.aggregate.keys.is_empty() => true,
            _ if self.overflow.has_spilled.load(Ordering::Relaxed) => needed <= self.overflow.working_bytes,
            Some(more @ 1..) => self.held.try_grow(more + needed / 8),
            _ => true,
        };
        if fits { Ok(true) } else { self.spill().map(|()| true) }
    }
}

impl Executor<'_> {
    /// The keys and then the calls. `on_partial` is told how many groups each thread found.
    pub(crate) fn aggregate(
        &self,
        input: &Plan,
        aggregate: &Aggregate,
        on_partial: &(dyn Fn(usize) + Sync),
    ) -> Result<Pipeline> {
        let operands = operands(aggregate);
        let columns = columns_read(&[], &operands);
        let mut projection = Projection::new(&operands, &columns)?;
        summed(aggregate).for_each(|position| projection.narrow(position));
        self.group(self.open(input, &columns)?.then(projection), aggregate, on_partial)
    }

    /// As [`Self::aggregate`], of rows that are its operands; or its partial groups, in the final phase.
    pub(crate) fn group(
        &self,
        rows: Pipeline,
        aggregate: &Aggregate,
        on_partial: &(dyn Fn(usize) + Sync),
    ) -> Result<Pipeline> {
        let width = if aggregate.phase == Phase::Partial {
            state_width(aggregate)
        } else {
            aggregate.keys.len() + aggregate.calls.len()
        };
        let buckets = Buckets::new(&self.budget, (0..aggregate.keys.len()).collect());
        let in_memory = |batches: &[Batch]| Pipeline::of_batches(batches, width, self.workers.threads());
        let on_disk = |buckets: Buckets, has_rows| {
            let parts =
                if aggregate.keys.is_empty() { buckets.parts(usize::MAX) } else { buckets.parts(self.working_bytes()) };
            Ok(Pipeline::of_source(SpilledGroups { aggregate: aggregate.clone(), parts, buckets, has_rows }, width))
        };
        if aggregate.is_holistic() {
            let columns = columns_for(&operands(aggregate));
            let Some((kept, held)) = self.gather(rows, &columns, &Ok, Overflow::Spill(&|kept| buckets.add(kept)))?
            else {
                return on_disk(buckets, true);
            };
            let (batches, keys): (Vec<_>, _) =
                (kept.into_iter().map(|(_, batch)| batch).collect(), aggregate.keys.len());
            if let Some(rule) = Rule::by_hash(&batches, keys, self.workers) {
                let piles = Scattered::of(Piles::of(batches, &rule, self.workers)?);
                return Ok(Pipeline::of_source(ScatteredGroups(aggregate.clone(), piles), width).holding(held));
            }
            let mut table = GroupTable::new(aggregate).sorting_with(self.workers);
            batches
                .into_iter()
                .try_for_each(|batch| columnar::task::checkpoint().and_then(|()| table.update(&batch).map(drop)))?;
            return Ok(in_memory(&[table.finish()?]));
        }
        let overflow = Overflowing {
            buckets: &buckets,
            has_spilled: false.into(),
            working_bytes: self.working_bytes(),
            on_partial,
        };
        let sinks = self.run(rows, || {
            Ok(Tables {
                aggregate,
                tables: BTreeMap::new(),
                scattered: None,
                held: self.budget.reservation(),
                overflow: &overflow,
            })
        })?;
        if overflow.has_spilled.load(Ordering::Relaxed) {
            self.workers.map(sinks, |mut sink| sink.spill())?;
            return on_disk(buckets, false);
        }
        if sinks.iter().any(|sink| sink.scattered.is_some()) {
            let finish = |mut sink: Tables| {
                sink.scatter()?.flush(aggregate);
                Ok((sink.scattered.unwrap_or_default(), sink.held))
            };
            let (threads, held): (Vec<_>, Vec<_>) = self.workers.map(sinks, finish)?.into_iter().unzip();
            threads.iter().for_each(|scattered| on_partial(scattered.rows()));
            let groups =
                ScatteredGroups(aggregate.clone(), threads.into_iter().fold(Scattered::default(), Scattered::and));
            return Ok(held.into_iter().fold(Pipeline::of_source(groups, width), Pipeline::holding));
        }
        let (mut by_slice, mut held) = (BTreeMap::<usize, Vec<GroupTable>>::new(), Vec::new());
        for sink in sinks {
            held.push(sink.held);
            for (slice, table) in sink.tables {
                on_partial(table.groups());
                by_slice.entry(slice).or_default().push(table);
            }
        }
        if by_slice.is_empty() {
            return Ok(in_memory(&[GroupTable::new(aggregate).finish()?]));
        }
        let workers = self.workers.for_rows(by_slice.values().flatten().map(GroupTable::groups).sum());
        let groups = workers.map(by_slice.into_values(), |tables| self.merge(aggregate, tables))?.concat();
        held.iter().for_each(|held| held.release(held.bytes() / 4 * 3));
        Ok(held.into_iter().fold(in_memory(&groups), Pipeline::holding))
    }

    fn merge(&self, aggregate: &Aggregate, mut tables: Vec<GroupTable>) -> Result<Vec<Batch>> {
        tables.sort_by_key(GroupTable::groups);
        let (all, largest) = (tables.iter().map(GroupTable::groups).sum::<usize>(), tables[tables.len() - 1].groups());
        // One thread need only insert the smaller tables; together they must insert everything, and first partition it.
        if all - largest < SERIAL_MERGE_GROUPS.max(all * 3 / 2 / self.workers.threads()) {
            let mut merged = tables.pop().expect("there is a table");
            tables.into_iter().try_for_each(|table| merged.merge(&table.into_partial()?).map(drop))?;
            return Ok(vec![merged.finish()?]);
        }
        let parts = self.workers.threads() * 2;
        let partials = self.workers.map(tables, |table| {
            let partial = table.into_partial()?;
            Ok((partition(&partition_hashes(&partial), parts), partial))
        })?;
        self.workers.map(0..parts, |part| {
            let mut merged = GroupTable::new(aggregate);
            partials.iter().try_for_each(|(rows, partial)| merged.merge(&partial.take(&rows[part])).map(drop))?;
            merged.finish()
        })
    }
}

fn partition_hashes(partial: &Partial) -> Vec<u64> {
    let key = |key: &Array| match key.layout() {
        // Neighbouring integers stay together, so that each part's keys are still dense where they were.
        Layout::Int if partial.keys.len() == 1 => {
            Array::from(key.ints().iter().map(|value| value >> 10).collect::<Vec<_>>()).with_nulls(key.nulls.clone())
        }
        _ => key.clone(),
    };
    hash_keys(&Vec::from_iter(partial.keys.iter().map(key).map(Vector::Flat)), partial.groups)
}
