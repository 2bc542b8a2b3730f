//! ORDER BY.

use arrow::buffer::ScalarBuffer;
use columnar::sort::{Direction, sortable, sorted_rows};
use columnar::source::{Consumer, Source, consume_batch};
use columnar::{Batch, Dictionary, Result, Vector, Workers};
use expr::{Column, Expr};
use plan::{Plan, SortKey};

use crate::Executor;
use crate::collect::{Kept, Overflow, concat};
use crate::memory::Reservation;
use crate::open::picked;
use crate::piles::{PILES, Piles, Rule};
use crate::pipeline::Pipeline;
use crate::spill::{Ranges, Runs};
use crate::steps::columns_for;

/// For more rows than this, keeping the best so far costs more than sorting everything.
const TOP_LIMIT: usize = 1 << 18;

/// The rows of a batch in the order of its first columns.
pub(crate) fn order_of(batch: &Batch, directions: &[Direction], workers: Workers) -> Result<Vec<u32>> {
    let key = |(key, &direction): (&Vector, &Direction)| Ok((sortable(key, workers)?, direction));
    sorted_rows(&workers.for_rows(batch.rows).map(batch.columns.iter().zip(directions), key)?, batch.rows, workers)
}

/// The rows at `order`. Values are not copied: whoever reads them gathers what it needs, in parallel and in cache.
pub(crate) fn permuted(batch: &Batch, order: Vec<u32>, workers: Workers) -> Result<Batch> {
    let order = ScalarBuffer::from(order);
    let column = |column: &Vector| match column {
        Vector::Flat(values) => Ok(Vector::Coded(order.clone(), Dictionary::new(values.clone()))),
        coded => Ok(coded.take(&order)),
    };
    Ok(Batch { columns: workers.for_rows(order.len()).map(&batch.columns, column)?, rows: order.len() })
}

pub(crate) enum Sorted {
    InMemory(Batch, Reservation),
    InPiles(SortedPiles, Reservation),
    OnDisk(Ranges),
}

/// Each pile is sorted by whoever reads it.
pub(crate) struct SortedPiles(Piles, Vec<Direction>);

impl SortedPiles {
    pub fn pile(&self, pile: usize) -> Result<Option<Batch>> {
        let sorted = |rows: Batch| permuted(&rows, order_of(&rows, &self.1, Workers::ONE)?, Workers::ONE);
        self.0.whole(pile).map(sorted).transpose()
    }
}

impl Source for SortedPiles {
    fn morsels(&self) -> usize {
        PILES
    }

    fn read(&self, morsel: usize, consume: &mut Consumer<'_>) -> Result<()> {
        self.pile(morsel)?.map_or(Ok(()), |rows| consume_batch(&rows, consume).map(drop))
    }
}

impl Source for Ranges {
    fn morsels(&self) -> usize {
        self.len()
    }

    fn read(&self, morsel: usize, consume: &mut Consumer<'_>) -> Result<()> {
        consume_batch(&self.read(morsel)?, consume).map(drop)
    }
}

/// Sort keys and then other values, each once. Returns where the others are.
pub(crate) fn with_operands(exprs: &mut Vec<Expr>, others: impl IntoIterator<Item = Expr>) -> Vec<usize> {
    let position = |other: Expr| {
        exprs.iter().position(|known| known.same_value(&other)).unwrap_or_else(|| {
            exprs.push(other);
            exprs.len() - 1
        })
    };
    others.into_iter().map(position).collect()
}

impl Executor<'_> {
    /// Sorts a pipeline's rows by its first columns. Of the first `grouped` of those, only equal values need be together.
    pub(crate) fn sorted(
        &self,
        pipeline: Pipeline,
        columns: &[Column],
        directions: &[Direction],
        grouped: Option<usize>,
    ) -> Result<Sorted> {
        let runs = Runs::new(&self.budget, columns, directions, self.working_bytes());
        let batches = |kept: Kept<Batch>| kept.into_iter().map(|(_, batch)| batch).collect::<Vec<_>>();
        let Some((kept, held)) =
            self.gather(pipeline, columns, &Ok, Overflow::Spill(&|kept| runs.add(batches(kept))))?
        else {
            return runs.into_ranges().map(Sorted::OnDisk);
        };
        columnar::task::begin_stage("Sorting", 0);
        let batches = batches(kept);
        let rule = match grouped {
            Some(keys) => Rule::by_hash(&batches, keys, self.workers),
            None => Rule::by_ranges(&batches, directions[0], self.workers),
        };
        let sorted = if let Some(rule) = rule {
            Sorted::InPiles(SortedPiles(Piles::of(batches, &rule, self.workers)?, directions.into()), held)
        } else {
            let all = concat(batches, columns, self.workers)?;
            Sorted::InMemory(permuted(&all, order_of(&all, directions, self.workers)?, self.workers)?, held)
        };
        if let Sorted::InMemory(_, held) | Sorted::InPiles(_, held) = &sorted {
            held.release(held.bytes() / 2);
        }
        Ok(sorted)
    }

    pub(crate) fn sort(
        &self,
        input: &Plan,
        keys: &[SortKey],
        limit: Option<usize>,
        wanted: &[Column],
    ) -> Result<Pipeline> {
        let mut exprs: Vec<_> = keys.iter().map(|key| key.expr.clone()).collect();
        let outputs = with_operands(&mut exprs, wanted.iter().map(Column::expr));
        let columns = columns_for(&exprs);
        let directions: Vec<_> = keys.iter().map(|key| key.direction).collect();
        let rows = match limit.filter(|limit| (1..=TOP_LIMIT).contains(limit)) {
            None => self.computed(input, &exprs)?,
            Some(limit) => Pipeline::of_batches(
                &self.top(input, &exprs, &directions, limit)?,
                columns.len(),
                self.workers.threads(),
            ),
        };
        let sorted = match self.sorted(rows, &columns, &directions, None)? {
            Sorted::InMemory(all, held) => {
                let first = all.slice(0, all.rows.min(limit.unwrap_or(usize::MAX)));
                Pipeline::of_batches(&[first], columns.len(), self.workers.threads()).holding(held)
            }
            Sorted::InPiles(piles, held) => Pipeline::of_source(piles, columns.len()).holding(held),
            Sorted::OnDisk(ranges) => Pipeline::of_source(ranges, columns.len()),
        };
        picked(sorted, &columns, &outputs.into_iter().map(|position| columns[position].clone()).collect::<Vec<_>>())
    }
}
