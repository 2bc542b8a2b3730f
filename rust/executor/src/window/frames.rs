//! Aggregates over frames.
//!
//! Subtracting the values that leave a frame would let floats drift, and one NaN spoil every later row. Instead the
//! rows are cut into stretches as long as the frame, so that every frame is the end of one stretch and the start of
//! the next.

use std::any::Any;
use std::ops::Range;

use arrow::buffer::{BooleanBuffer, NullBuffer};
use columnar::moments::Moments;
use columnar::{Array, Result, SqlType, Value};
use expr::decimal::out_of_range;
use plan::{AggregateFunction, Frame};

use super::functions::{Stretch, counts_before};
use crate::aggregate::{Folder, State, fit, with_fold};

/// What a frame without a start has seen of the rows before a stretch.
#[derive(Default)]
pub(super) struct Seed {
    pub count: usize,
    state: Option<Box<dyn Any + Send>>,
    /// For a function whose result is one of the values.
    pub picked: Value,
}

impl Seed {
    /// `before` counts the values before each row.
    pub fn count_in(&mut self, before: &[u32], carried: &Range<usize>) {
        self.count =
            (before[carried.end] - before[carried.start]) as usize + if carried.start == 0 { self.count } else { 0 };
    }
}

pub(super) struct Frames<'a, 'b> {
    pub stretch: &'a Stretch<'b>,
    pub frame: Frame,
    /// Each row's frame.
    pub bounds: Vec<Range<u32>>,
    pub values: Option<Array>,
    pub ty: SqlType,
    pub seed: &'a mut Seed,
}

/// Turns each state into the total so far.
fn accumulate<'a, S: Copy + 'a>(
    states: impl IntoIterator<Item = &'a mut S>,
    start: S,
    combine: impl Fn(S, S) -> Option<S>,
) -> Option<S> {
    states.into_iter().try_fold(start, |total, state| combine(total, *state).inspect(|total| *state = *total))
}

impl Frames<'_, '_> {
    /// How many values each frame has.
    fn counts(&mut self) -> Vec<i64> {
        let (before, carried) = (counts_before(self.values.as_ref(), self.bounds.len()), &self.stretch.carried);
        let count = |rows: &Range<u32>| i64::from(before[rows.end as usize] - before[rows.start as usize]);
        let mut counts: Vec<_> = self.bounds.iter().map(count).collect();
        if self.frame.is_running() {
            let first = self.stretch.partitions.iter().next().unwrap_or_default();
            counts[first].iter_mut().for_each(|count| *count += self.seed.count as i64);
            self.seed.count_in(&before, carried);
        }
        counts
    }

    /// Each frame's state, from each row's. `None` on overflow.
    fn combined<S: Copy + Send + 'static>(
        &mut self,
        own: impl Iterator<Item = S>,
        identity: S,
        combine: impl Fn(S, S) -> Option<S>,
    ) -> Option<Vec<S>> {
        let mut heads: Vec<_> = own.collect();
        if let Some(nulls) = self.values.as_ref().and_then(|values| values.nulls.as_ref()) {
            heads.iter_mut().zip(nulls).filter(|(_, valid)| !valid).for_each(|(state, _)| *state = identity);
        }
        let Frame::Rows(Some(start), end) = self.frame else {
            let seed = self.seed.state.take().and_then(|seed| seed.downcast().ok()).map_or(identity, |seed| *seed);
            let seed_of = |partition: usize| if partition == 0 { seed } else { identity };
            let mut states = Vec::with_capacity(heads.len());
            let through = |heads: &[S], rows: Range<usize>| {
                if rows.is_empty() { seed_of(rows.start) } else { heads[rows.end - 1] }
            };
            for partition in self.stretch.partitions.iter() {
                accumulate(&mut heads[partition.clone()], seed_of(partition.start), &combine)?;
                states.extend(
                    self.bounds[partition].iter().map(|rows| through(&heads, rows.start as usize..rows.end as usize)),
                );
            }
            self.seed.state = Some(Box::new(through(&heads, self.stretch.carried.clone())));
            return Some(states);
        };
        let length =
            end.map_or(usize::MAX, |end| end.abs_diff(start).saturating_add(1) as usize).min(heads.len().max(1));
        let (mut tails, mut states) = (heads.clone(), Vec::with_capacity(heads.len()));
        for partition in self.stretch.partitions.iter() {
            for (heads, tails) in
                heads[partition.clone()].chunks_mut(length).zip(tails[partition.clone()].chunks_mut(length))
            {
                accumulate(heads, identity, &combine)?;
                accumulate(tails.iter_mut().rev(), identity, &combine)?;
            }
            // Where the stretch of the frame's first row starts.
            let mut cut = partition.start;
            for rows in &self.bounds[partition] {
                let (first, end) = (rows.start as usize, rows.end as usize);
                while first >= cut + length {
                    cut += length;
                }
                states.push(match () {
                    () if first >= end => identity,
                    () if end > cut + length => combine(tails[first], heads[end - 1])?,
                    () if first == cut => heads[end - 1],
                    () => tails[first],
                });
            }
        }
        Some(states)
    }

    pub fn aggregate(mut self, function: &AggregateFunction, input: SqlType) -> Result<Array> {
        let (counts, ty) = (self.counts(), self.ty);
        let Some(values) = self.values.clone().filter(|_| *function != AggregateFunction::Count) else {
            return Ok(counts.into());
        };
        let present =
            |least: i64| Some(NullBuffer::new(BooleanBuffer::collect_bool(counts.len(), |row| counts[row] >= least)));
        if let &AggregateFunction::Variance { sample } = function {
            let moments =
                self.combined(values.floats().iter().copied().map(Moments::of), Moments::default(), |a, b| {
                    Some(a.merged(b))
                });
            let variances: Vec<_> =
                moments.into_iter().flatten().map(|moments| moments.variance(sample).unwrap_or_default()).collect();
            return Ok(Array::from(variances).with_nulls(present(1 + i64::from(sample))));
        }
        match with_fold(function, input, ty, &mut self) {
            Some(folded) => fit(folded.ok_or_else(|| out_of_range(ty))?.with_nulls(present(1)), ty),
            // The least or the greatest text: a state is the row that has it.
            None => {
                let (none, greatest) = (counts.len() as u32, *function == AggregateFunction::Max);
                let all = Array::concat(
                    values.layout(),
                    &[values, Array::from_values(ty.layout(), [&Value::Null, &self.seed.picked])],
                );
                let text = |row: u32| all.strings().get(row as usize);
                let better = |a: u32, b: u32| {
                    Some(if a == none || b != none && (text(b) > text(a)) == greatest { b } else { a })
                };
                self.seed.state = Some(Box::new(none + u32::from(!self.seed.picked.is_null())));
                let rows = self.combined(0..none, none, better).unwrap_or_default();
                let carried = self.seed.state.as_ref().and_then(|row| row.downcast_ref::<u32>());
                self.seed.picked = carried.map(|&row| all.value(row as usize)).unwrap_or_default();
                Ok(all.take(&rows))
            }
        }
    }
}

impl Folder for &mut Frames<'_, '_> {
    type Output = Option<Array>;

    fn fold<S: State + From<V>, V: State>(
        self,
        identity: S,
        combine: impl Fn(S, S) -> Option<S> + Send + 'static,
    ) -> Option<Array> {
        let values = self.values.clone().expect("only COUNT has no argument");
        self.combined(V::slice(&values).iter().map(|&value| value.into()), identity, combine).map(S::array)
    }
}
