//! One thread's groups: their keys, and each call's state.

use columnar::{Array, BLOCK_ROWS, Batch, Result, Vector, Workers};
use plan::{Aggregate, Phase};

use super::accumulators::{Accumulator, Groups, accumulator, state_width};
use super::holistic::Holistic;
use crate::keys::{GroupKeys, combinations};

/// Groups with their unfinished aggregates.
pub(super) struct Partial {
    pub groups: usize,
    pub keys: Vec<Array>,
    states: Vec<Vec<Array>>,
}

impl Partial {
    fn map(&self, groups: usize, change: impl Fn(&Array) -> Array) -> Self {
        Self {
            groups,
            keys: self.keys.iter().map(&change).collect(),
            states: self.states.iter().map(|state| state.iter().map(&change).collect()).collect(),
        }
    }

    /// The keys, and then every array of every state.
    pub fn into_batch(self) -> Batch {
        Batch::from_arrays(self.keys.into_iter().chain(self.states.into_iter().flatten()), self.groups)
    }

    pub fn from_batch(batch: &Batch, aggregate: &Aggregate) -> Self {
        let mut arrays = batch.columns.iter().map(Vector::flat);
        let keys = arrays.by_ref().take(aggregate.keys.len()).collect();
        let widths = aggregate.calls.iter().map(|(_, call)| state_width(call));
        Self { groups: batch.rows, keys, states: widths.map(|width| arrays.by_ref().take(width).collect()).collect() }
    }

    pub fn take(&self, groups: &[u32]) -> Self {
        self.map(groups.len(), |array| array.take(groups))
    }
}

enum Call {
    Running(Box<dyn Accumulator>),
    Holistic(Box<Holistic>),
}

pub(super) struct GroupTable<'a> {
    aggregate: &'a Aggregate,
    keys: GroupKeys<'a>,
    calls: Vec<Call>,
    workers: Workers,
}

impl<'a> GroupTable<'a> {
    pub fn new(aggregate: &'a Aggregate) -> Self {
        let call = |(column, call): &(expr::Column, plan::AggregateCall)| match accumulator(call, column.ty) {
            Some(accumulator) => Call::Running(accumulator),
            None => Call::Holistic(Holistic::new(call.clone()).into()),
        };
        let keys = GroupKeys::new(aggregate.keys.iter().map(|(_, key)| key).collect());
        Self { aggregate, keys, calls: aggregate.calls.iter().map(call).collect(), workers: Workers::ONE }
    }

    pub fn sorting_with(self, workers: Workers) -> Self {
        Self { workers, ..self }
    }

    /// Without keys there is one group, even of no rows.
    pub fn groups(&self) -> usize {
        if self.aggregate.keys.is_empty() { 1 } else { self.keys.len() }
    }

    pub fn memory(&self) -> usize {
        self.keys.memory() + self.groups() * self.calls.len() * 16
    }

    /// Saves the index growing step by step.
    pub fn expect_keys(&mut self, keys: usize) {
        self.keys.expect(keys);
    }

    pub fn misses_cache(&self) -> bool {
        self.keys.misses_cache()
    }

    fn assign(&mut self, keys: &[Vector], rows: usize) -> Vec<u32> {
        if keys.is_empty() { vec![0; rows] } else { self.keys.assign(keys, rows) }
    }

    /// Takes a batch of the keys and then the calls' operands. Returns each row's group.
    pub fn update(&mut self, batch: &Batch) -> Result<Vec<u32>> {
        let (keys, mut operands) = batch.columns.split_at(self.aggregate.keys.len());
        let ids = combinations::lookup(keys, batch.rows, |keys, rows| self.assign(keys, rows));
        let single = keys.iter().all(|key| matches!(key, Vector::Constant(..)));
        let groups = Groups { ids: &ids, count: self.groups(), single };
        for (call, (_, written)) in self.calls.iter_mut().zip(&self.aggregate.calls) {
            let own = operands.split_off(..written.exprs().count()).expect("the batch has every operand");
            match call {
                Call::Running(accumulator) => accumulator.update(groups, own.first())?,
                Call::Holistic(holistic) => holistic.update(&ids, own),
            }
        }
        Ok(ids)
    }

    /// Like [`Self::update`], where no row's group is needed.
    pub fn add(&mut self, batch: &Batch) -> Result<()> {
        if self.aggregate.phase == Phase::Final {
            return self.merge(&Partial::from_batch(batch, self.aggregate)).map(drop);
        }
        let only_counts = batch.columns.len() == self.aggregate.keys.len();
        let Some((keys, counts)) = only_counts.then(|| combinations::tally(&batch.columns, batch.rows)).flatten()
        else {
            return self.update(batch).map(drop);
        };
        let states = vec![vec![Array::from(counts)]; self.calls.len()];
        self.merge_block(&keys, keys[0].len(), &states).map(drop)
    }

    fn merge_block(&mut self, keys: &[Vector], rows: usize, states: &[Vec<Array>]) -> Result<Vec<u32>> {
        let ids = self.assign(keys, rows);
        let groups = Groups { ids: &ids, count: self.groups(), single: false };
        for (call, state) in self.calls.iter_mut().zip(states) {
            if let Call::Running(accumulator) = call {
                accumulator.merge(groups, state)?;
            }
        }
        Ok(ids)
    }

    /// Returns the group that each of the partial's has joined.
    pub fn merge(&mut self, partial: &Partial) -> Result<Vec<u32>> {
        let mut ids = Vec::with_capacity(partial.groups);
        for start in (0..partial.groups).step_by(BLOCK_ROWS) {
            columnar::task::checkpoint()?;
            let rows = BLOCK_ROWS.min(partial.groups - start);
            let block = partial.map(rows, |array| array.slice(start, rows));
            ids.extend(self.merge_block(
                &block.keys.into_iter().map(Vector::Flat).collect::<Vec<_>>(),
                rows,
                &block.states,
            )?);
        }
        Ok(ids)
    }

    /// Holistic calls have no partial state; tables that have them are never merged.
    pub fn into_partial(self) -> Result<Partial> {
        let (groups, keys) = (self.groups(), self.keys.finish());
        let state =
            |call| if let Call::Running(accumulator) = call { accumulator.state(groups) } else { Ok(Vec::new()) };
        Ok(Partial { groups, keys, states: self.calls.into_iter().map(state).collect::<Result<_>>()? })
    }

    pub fn finish(self) -> Result<Batch> {
        if self.aggregate.phase == Phase::Partial {
            return Ok(self.into_partial()?.into_batch());
        }
        let (groups, mut columns) = (self.groups(), self.keys.finish());
        for call in self.calls {
            columns.push(match call {
                Call::Running(accumulator) => accumulator.finish(groups)?,
                Call::Holistic(holistic) => holistic.finish(groups, self.workers)?,
            });
        }
        Ok(Batch::from_arrays(columns, groups))
    }
}
