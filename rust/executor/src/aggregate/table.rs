use columnar::select::positions;
use columnar::{Array, BLOCK_ROWS, Batch, Result, Vector, Workers};
use plan::{Aggregate, Phase};

use super::accumulators::{Accumulator, Groups, accumulator, state_width};
use super::holistic::Holistic;
use crate::keys::{KeyCache, KeyIndex, combinations};

/// Up to this many groups, rows are listed group by group, once for all the calls.
const FEW_GROUPS: usize = 8;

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
    index: KeyIndex,
    cache: KeyCache,
    /// The keys as each group's first row had them.
    keys: Vec<Batch>,
    key_bytes: usize,
    calls: Vec<Call>,
    workers: Workers,
}

impl<'a> GroupTable<'a> {
    pub fn new(aggregate: &'a Aggregate) -> Self {
        let call = |(column, call): &(expr::Column, plan::AggregateCall)| match accumulator(call, column.ty) {
            Some(accumulator) => Call::Running(accumulator),
            None => Call::Holistic(Holistic::new(call.clone()).into()),
        };
        let (index, calls) = (
            KeyIndex::new(aggregate.keys.iter().map(|(_, key)| key)).without_find(),
            aggregate.calls.iter().map(call).collect(),
        );
        Self {
            aggregate,
            index,
            cache: KeyCache::default(),
            keys: Vec::new(),
            key_bytes: 0,
            calls,
            workers: Workers::ONE,
        }
    }

    pub fn sorting_with(self, workers: Workers) -> Self {
        Self { workers, ..self }
    }

    /// Without keys there is one group, even of no rows.
    pub fn groups(&self) -> usize {
        if self.aggregate.keys.is_empty() { 1 } else { self.index.len() }
    }

    pub fn memory(&self) -> usize {
        self.index.memory() + self.key_bytes + self.groups() * self.calls.len() * 16
    }

    /// Saves the index growing step by step.
    pub fn expect_keys(&mut self, keys: usize) {
        self.index.expect_keys(keys);
    }

    pub fn misses_cache(&self) -> bool {
        self.index.misses_cache()
    }

    fn assign(&mut self, keys: &[Vector], rows: usize) -> Vec<u32> {
        if keys.is_empty() {
            return vec![0; rows];
        }
        let known = self.index.len();
        let ids = self.index.insert(keys, rows, &mut self.cache);
        if self.index.len() > known {
            // New ids first appear in order.
            let mut firsts = positions(&ids, |id| id >= known as u32);
            let mut found = 0;
            for index in 0..firsts.len() {
                firsts[found] = firsts[index];
                found += usize::from(ids[firsts[index] as usize] as usize == known + found);
            }
            let new = Batch { columns: keys.to_vec(), rows }.take(&firsts[..found]).owned();
            self.key_bytes += new.memory();
            self.keys.push(new);
        }
        ids
    }

    /// Takes a batch of the keys and then the calls' operands. Returns each row's group.
    pub fn update(&mut self, batch: &Batch) -> Result<Vec<u32>> {
        let (keys, mut operands) = batch.columns.split_at(self.aggregate.keys.len());
        let ids = combinations::lookup(keys, batch.rows, |keys, rows| self.assign(keys, rows));
        let single = keys.iter().all(|key| matches!(key, Vector::Constant(..)));
        let members = (!single && self.groups() <= FEW_GROUPS && self.calls.len() > 1)
            .then(|| (0..self.groups() as u32).map(|group| positions(&ids, |id| id == group)).collect::<Vec<_>>());
        let groups = Groups { ids: &ids, count: self.groups(), single, members: members.as_deref() };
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
            return self.merge(&Partial::from_batch(batch, self.aggregate));
        }
        let only_counts = batch.columns.len() == self.aggregate.keys.len();
        let Some((keys, counts)) = only_counts.then(|| combinations::tally(&batch.columns, batch.rows)).flatten()
        else {
            return self.update(batch).map(drop);
        };
        let states = vec![vec![Array::from(counts)]; self.calls.len()];
        self.merge_block(&keys, keys[0].len(), &states)
    }

    fn merge_block(&mut self, keys: &[Vector], rows: usize, states: &[Vec<Array>]) -> Result<()> {
        let ids = self.assign(keys, rows);
        let groups = Groups { ids: &ids, count: self.groups(), single: false, members: None };
        for (call, state) in self.calls.iter_mut().zip(states) {
            if let Call::Running(accumulator) = call {
                accumulator.merge(groups, state)?;
            }
        }
        Ok(())
    }

    pub fn merge(&mut self, partial: &Partial) -> Result<()> {
        for start in (0..partial.groups).step_by(BLOCK_ROWS) {
            columnar::task::checkpoint()?;
            let rows = BLOCK_ROWS.min(partial.groups - start);
            let block = partial.map(rows, |array| array.slice(start, rows));
            self.merge_block(&block.keys.into_iter().map(Vector::Flat).collect::<Vec<_>>(), rows, &block.states)?;
        }
        Ok(())
    }

    fn key_arrays(&self) -> Vec<Array> {
        self.aggregate
            .keys
            .iter()
            .enumerate()
            .map(|(index, (column, _))| Batch::concat_column(&self.keys, index, column.ty.layout()))
            .collect()
    }

    /// Holistic calls have no partial state; tables that have them are never merged.
    pub fn into_partial(self) -> Result<Partial> {
        let (groups, keys) = (self.groups(), self.key_arrays());
        let state =
            |call| if let Call::Running(accumulator) = call { accumulator.state(groups) } else { Ok(Vec::new()) };
        Ok(Partial { groups, keys, states: self.calls.into_iter().map(state).collect::<Result<_>>()? })
    }

    pub fn finish(self) -> Result<Batch> {
        if self.aggregate.phase == Phase::Partial {
            return Ok(self.into_partial()?.into_batch());
        }
        let (groups, mut columns) = (self.groups(), self.key_arrays());
        for call in self.calls {
            columns.push(match call {
                Call::Running(accumulator) => accumulator.finish(groups)?,
                Call::Holistic(holistic) => holistic.finish(groups, self.workers)?,
            });
        }
        Ok(Batch::from_arrays(columns, groups))
    }
}
