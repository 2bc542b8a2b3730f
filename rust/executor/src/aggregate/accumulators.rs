//! Aggregates that keep a fixed state per group.

use arrow::buffer::NullBuffer;
use columnar::moments::Moments;
use columnar::select::gather;
use columnar::{Array, Layout, Result, SqlType, Strings, Vector};
use expr::decimal::out_of_range;
use plan::{AggregateCall, AggregateFunction as Function};

use super::folds::{Folder, State, fit, with_fold};

/// Each row's group, and how many groups there are so far.
#[derive(Clone, Copy)]
pub(super) struct Groups<'a> {
    pub ids: &'a [u32],
    pub count: usize,
    /// Whether every row is known to be in one group, whose state can then stay in a register.
    pub single: bool,
    /// Each group's rows, if the groups are so few that this keeps their states in registers too.
    pub members: Option<&'a [Vec<u32>]>,
}

pub(super) trait Accumulator: Send {
    /// `values` is `None` for COUNT(*).
    fn update(&mut self, groups: Groups, values: Option<&Vector>) -> Result<()>;

    /// Takes in another accumulator's [`Self::state`].
    fn merge(&mut self, groups: Groups, state: &[Array]) -> Result<()>;

    fn state(self: Box<Self>, groups: usize) -> Vec<Array>;

    fn finish(self: Box<Self>, groups: usize) -> Result<Array>;
}

/// `None` for a holistic call.
pub(super) fn accumulator(call: &AggregateCall, ty: SqlType) -> Option<Box<dyn Accumulator>> {
    let input = call.arg.as_ref().map_or(SqlType::BigInt, |arg| arg.ty);
    match &call.function {
        Function::Count | Function::Total => {
            Some(Box::new(Count { counts: Vec::new(), sums: call.function == Function::Total }))
        }
        Function::Min | Function::Max if input.layout() == Layout::Text => {
            Some(Box::new(TextExtreme { best: Vec::new(), greatest: call.function == Function::Max }))
        }
        &Function::Variance { sample } => Some(Box::new(Variance { moments: Vec::new(), sample })),
        function => with_fold(function, input, ty, ByGroup(ty)),
    }
}

/// Runs `job` on the groups and values of the rows that are not NULL.
fn without_nulls<T>(ids: &[u32], values: &Vector, job: impl FnOnce(&[u32], &Vector) -> T) -> T {
    let entries = values.entries();
    let rows = match values {
        _ if entries.nulls.is_none() => return job(ids, values),
        // The usual dictionary has one NULL, at its end.
        Vector::Coded(codes, _) if entries.null_count() == 1 && !entries.is_valid(entries.len() - 1) => {
            let null = entries.len() as u32 - 1;
            columnar::select::positions(codes, |code| code != null)
        }
        _ => values.flat().valid_rows(),
    };
    let values = match values.take(&rows) {
        Vector::Constant(..) => Vector::Flat(Array::empty(entries.layout())),
        taken => taken,
    };
    job(&gather(ids, &rows), &values)
}

/// Combines values of type `V` into a state of type `S`; `combine` gives `None` on overflow.
struct Fold<S, V, F> {
    states: Vec<S>,
    /// Which groups have had a value. `None` while no NULL has come, since every group has a row.
    seen: Option<Vec<bool>>,
    identity: S,
    combine: F,
    values: fn(&Array) -> &[V],
    ty: SqlType,
}

/// Has the result's type.
struct ByGroup(SqlType);

impl Folder for ByGroup {
    type Output = Box<dyn Accumulator>;

    fn fold<S: State + From<V>, V: State>(
        self,
        identity: S,
        combine: impl Fn(S, S) -> Option<S> + Send + 'static,
    ) -> Self::Output {
        Box::new(Fold { states: Vec::new(), seen: None, identity, combine, values: V::slice, ty: self.0 })
    }
}

impl<S: State, V, F: Fn(S, S) -> Option<S>> Fold<S, V, F> {
    #[inline]
    fn apply(&mut self, ids: &[u32], single: bool, mut values: impl Iterator<Item = S>) -> Option<()> {
        if let Some(&id) = ids.first().filter(|_| single) {
            let only = &mut self.states[id as usize];
            *only = values.try_fold(*only, &self.combine)?;
            return Some(());
        }
        let states = self.states.as_mut_slice();
        for (&id, value) in ids.iter().zip(values) {
            states[id as usize] = (self.combine)(states[id as usize], value)?;
        }
        Some(())
    }

    fn add<T: Copy>(&mut self, groups: Groups, values: &Vector, slice: fn(&Array) -> &[T]) -> Result<()>
    where
        S: From<T>,
    {
        if values.entries().nulls.is_some() {
            self.seen.get_or_insert_with(|| vec![true; self.states.len()]);
        }
        self.states.resize(groups.count, self.identity);
        if let (Some(members), None, Vector::Flat(values)) = (groups.members, &self.seen, values) {
            let values = slice(values);
            for (state, rows) in self.states.iter_mut().zip(members) {
                let total = rows.iter().map(|&row| values[row as usize].into()).try_fold(*state, &self.combine);
                *state = total.ok_or_else(|| out_of_range(self.ty))?;
            }
            return Ok(());
        }
        let applied = without_nulls(groups.ids, values, |ids, values| {
            if let Some(seen) = &mut self.seen {
                seen.resize(groups.count, false);
                ids.iter().for_each(|&id| seen[id as usize] = true);
            }
            let entries = slice(values.entries());
            match values {
                Vector::Flat(_) => self.apply(ids, groups.single, entries.iter().map(|&value| value.into())),
                Vector::Coded(codes, _) => {
                    self.apply(ids, groups.single, codes.iter().map(|&code| entries[code as usize].into()))
                }
                Vector::Constant(_, rows) => {
                    self.apply(ids, groups.single, std::iter::repeat_n(entries[0].into(), *rows))
                }
            }
        });
        applied.ok_or_else(|| out_of_range(self.ty))
    }
}

impl<S: State + From<V>, V: State, F: Fn(S, S) -> Option<S> + Send> Accumulator for Fold<S, V, F> {
    fn update(&mut self, groups: Groups, values: Option<&Vector>) -> Result<()> {
        self.add(groups, values.expect("only COUNT has no argument"), self.values)
    }

    fn merge(&mut self, groups: Groups, state: &[Array]) -> Result<()> {
        self.add::<S>(groups, &Vector::Flat(state[0].clone()), S::slice)
    }

    fn state(mut self: Box<Self>, groups: usize) -> Vec<Array> {
        let seen = if self.states.len() < groups { Some(vec![false; groups]) } else { self.seen };
        self.states.resize(groups, self.identity);
        vec![S::array(self.states).with_nulls(seen.map(NullBuffer::from))]
    }

    fn finish(self: Box<Self>, groups: usize) -> Result<Array> {
        let ty = self.ty;
        fit(self.state(groups).remove(0), ty)
    }
}

struct Count {
    counts: Vec<i64>,
    /// Whether the values are counts to add up.
    sums: bool,
}

impl Accumulator for Count {
    fn update(&mut self, groups: Groups, values: Option<&Vector>) -> Result<()> {
        self.counts.resize(groups.count, 0);
        let counts = self.counts.as_mut_slice();
        let mut count = |ids: &[u32]| match ids.first() {
            Some(&id) if groups.single => counts[id as usize] += ids.len() as i64,
            _ if let Some(members) = groups.members.filter(|_| ids.len() == groups.ids.len()) => {
                counts.iter_mut().zip(members).for_each(|(count, rows)| *count += rows.len() as i64)
            }
            _ => ids.iter().for_each(|&id| counts[id as usize] += 1),
        };
        match values {
            Some(values) if self.sums => return self.merge(groups, &[values.flat()]),
            Some(values) => without_nulls(groups.ids, values, |ids, _| count(ids)),
            None => count(groups.ids),
        }
        Ok(())
    }

    fn merge(&mut self, groups: Groups, state: &[Array]) -> Result<()> {
        self.counts.resize(groups.count, 0);
        without_nulls(groups.ids, &Vector::Flat(state[0].clone()), |ids, counts| {
            ids.iter().zip(counts.entries().ints()).for_each(|(&id, count)| self.counts[id as usize] += count);
        });
        Ok(())
    }

    fn state(mut self: Box<Self>, groups: usize) -> Vec<Array> {
        self.counts.resize(groups, 0);
        vec![self.counts.into()]
    }

    fn finish(self: Box<Self>, groups: usize) -> Result<Array> {
        Ok(self.state(groups).remove(0))
    }
}

struct TextExtreme {
    best: Vec<Option<String>>,
    greatest: bool,
}

impl Accumulator for TextExtreme {
    fn update(&mut self, groups: Groups, values: Option<&Vector>) -> Result<()> {
        self.best.resize(groups.count, None);
        without_nulls(groups.ids, values.expect("only COUNT has no argument"), |ids, values| {
            for (&id, text) in ids.iter().zip(values.flat().strings().iter()) {
                match &mut self.best[id as usize] {
                    Some(best) if text == best || (text > best.as_str()) != self.greatest => {}
                    best => text.clone_into(best.get_or_insert_default()),
                }
            }
        });
        Ok(())
    }

    fn merge(&mut self, groups: Groups, state: &[Array]) -> Result<()> {
        self.update(groups, Some(&Vector::Flat(state[0].clone())))
    }

    fn state(mut self: Box<Self>, groups: usize) -> Vec<Array> {
        self.best.resize(groups, None);
        let texts: Strings = self.best.iter().map(|best| best.as_deref().unwrap_or_default()).collect();
        vec![Array::from(texts).with_nulls(Some(self.best.iter().map(Option::is_some).collect()))]
    }

    fn finish(self: Box<Self>, groups: usize) -> Result<Array> {
        Ok(self.state(groups).remove(0))
    }
}

struct Variance {
    moments: Vec<Moments>,
    sample: bool,
}

impl Variance {
    fn add(&mut self, ids: &[u32], groups: usize, moments: impl Iterator<Item = Moments>) {
        self.moments.resize(groups, Moments::default());
        ids.iter()
            .zip(moments)
            .for_each(|(&id, more)| self.moments[id as usize] = self.moments[id as usize].merged(more));
    }
}

impl Accumulator for Variance {
    fn update(&mut self, groups: Groups, values: Option<&Vector>) -> Result<()> {
        without_nulls(groups.ids, values.expect("only COUNT has no argument"), |ids, values| {
            self.add(ids, groups.count, values.flat().floats().iter().copied().map(Moments::of));
        });
        Ok(())
    }

    fn merge(&mut self, groups: Groups, state: &[Array]) -> Result<()> {
        self.add(
            groups.ids,
            groups.count,
            (0..groups.ids.len()).map(|row| Moments([0, 1, 2].map(|moment| state[moment].floats()[row]))),
        );
        Ok(())
    }

    fn state(mut self: Box<Self>, groups: usize) -> Vec<Array> {
        self.moments.resize(groups, Moments::default());
        (0..3).map(|moment| self.moments.iter().map(|moments| moments.0[moment]).collect::<Vec<_>>().into()).collect()
    }

    fn finish(mut self: Box<Self>, groups: usize) -> Result<Array> {
        self.moments.resize(groups, Moments::default());
        Ok(Array::from_values(
            Layout::Float,
            &self.moments.iter().map(|moments| moments.variance(self.sample).into()).collect::<Vec<_>>(),
        ))
    }
}
