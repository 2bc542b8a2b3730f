//! Aggregates that keep a fixed state per group.

use arrow::buffer::NullBuffer;
use columnar::moments::Moments;
use columnar::select::gather;
use columnar::sort::head;
use columnar::{Array, Layout, Result, SqlType, Strings, Vector};
use expr::decimal::out_of_range;
use plan::{AggregateCall, AggregateFunction as Function};

use super::folds::{Folder, State, fit, with_fold};
use super::sum::{FEW_GROUPS, Sum, total_of_group};

/// Each row's group, and how many groups there are so far.
#[derive(Clone, Copy)]
pub(super) struct Groups<'a> {
    pub ids: &'a [u32],
    pub count: usize,
    /// Whether every row is known to be in one group, whose state can then stay in a register.
    pub single: bool,
}

pub(super) trait Accumulator: Send {
    /// `values` is `None` for COUNT(*).
    fn update(&mut self, groups: Groups, values: Option<&Vector>) -> Result<()>;

    /// Takes in another accumulator's [`Self::state`].
    fn merge(&mut self, groups: Groups, state: &[Array]) -> Result<()>;

    fn state(self: Box<Self>, groups: usize) -> Result<Vec<Array>>;

    fn finish(self: Box<Self>, groups: usize) -> Result<Array>;
}

/// `None` for a holistic call.
pub(super) fn accumulator(call: &AggregateCall, ty: SqlType) -> Option<Box<dyn Accumulator>> {
    let input = call.arg.as_ref().map_or(SqlType::BigInt, |arg| arg.ty);
    match &call.function {
        Function::Count | Function::Total => {
            Some(Box::new(Count { counts: Vec::new(), sums: call.function == Function::Total }))
        }
        Function::Min | Function::Max if input.layout() == Layout::Text => Some(Box::new(TextExtreme {
            best: Vec::new(),
            heads: Vec::new(),
            greatest: call.function == Function::Max,
        })),
        &Function::Variance { sample } => Some(Box::new(Variance { moments: Vec::new(), sample })),
        Function::Sum if input.is_float() => Some(Box::new(Sum::<f64>::new(ty, false))),
        // The sum of a part may be out of range although the whole is not.
        Function::Sum => Some(Box::new(Sum::<i64>::new(ty, ty.layout() == Layout::Wide || input == SqlType::BigInt))),
        function => with_fold(function, input, ty, ByGroup(ty)),
    }
}

/// How many arrays a call's state has.
pub(super) fn state_width(call: &AggregateCall) -> usize {
    if let Function::Variance { .. } = call.function { 3 } else { 1 }
}

impl Groups<'_> {
    /// Runs `job` on the groups and values of the rows that are not NULL.
    pub fn without_nulls<T>(self, values: &Vector, job: impl FnOnce(Groups, &Vector) -> T) -> T {
        if values.entries().nulls.is_none() {
            return job(self, values);
        }
        let (entries, rows) = (values.entries(), values.valid_rows());
        let valid = entries.clone().with_nulls(None);
        let valid = match values {
            Vector::Coded(codes, _) => valid.take(&gather(codes, &rows)),
            _ => valid.take(&rows),
        };
        job(Groups { ids: &gather(self.ids, &rows), ..self }, &Vector::Flat(valid))
    }
}

/// Which groups have had a value.
#[derive(Default)]
pub(super) struct Seen {
    /// `None` while no NULL has come, since every group has a row.
    flags: Option<Vec<bool>>,
    groups: usize,
}

impl Seen {
    /// `valid` are the groups of those `values` that are not NULL.
    pub fn note(&mut self, valid: Groups, values: &Vector) {
        if values.entries().nulls.is_some() {
            self.flags.get_or_insert_with(|| vec![true; self.groups]);
        }
        self.groups = valid.count;
        if let Some(flags) = &mut self.flags {
            flags.resize(valid.count, false);
            valid.ids.iter().take(if valid.single { 1 } else { usize::MAX }).for_each(|&id| flags[id as usize] = true);
        }
    }

    pub fn into_nulls(self, groups: usize) -> Option<NullBuffer> {
        if self.groups < groups { Some(NullBuffer::new_null(groups)) } else { self.flags.map(NullBuffer::from) }
    }
}

/// Combines values into a state; `combine` gives `None` on overflow.
struct Fold<S, V, F> {
    states: Vec<S>,
    seen: Seen,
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
        Box::new(Fold { states: Vec::new(), seen: Seen::default(), identity, combine, values: V::slice, ty: self.0 })
    }
}

impl<S: State, V, F: Fn(S, S) -> Option<S>> Fold<S, V, F> {
    fn add<T: Copy + Into<S>>(&mut self, groups: Groups, values: &Vector, slice: fn(&Array) -> &[T]) -> Result<()> {
        self.states.resize(groups.count, self.identity);
        let applied = groups.without_nulls(values, |groups, valid| {
            self.seen.note(groups, values);
            let (valid, states) = (valid.flat(), self.states.as_mut_slice());
            let mut terms = slice(&valid).iter().map(|&value| value.into());
            if let Some(&id) = groups.ids.first().filter(|_| groups.single) {
                return terms.try_fold(states[id as usize], &self.combine).map(|state| states[id as usize] = state);
            }
            groups.ids.iter().zip(terms).try_for_each(|(&id, term)| {
                (self.combine)(states[id as usize], term).map(|state| states[id as usize] = state)
            })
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

    fn state(mut self: Box<Self>, groups: usize) -> Result<Vec<Array>> {
        self.states.resize(groups, self.identity);
        Ok(vec![S::array(self.states).with_nulls(self.seen.into_nulls(groups))])
    }

    fn finish(self: Box<Self>, groups: usize) -> Result<Array> {
        let ty = self.ty;
        fit(self.state(groups)?.remove(0), ty)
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
            _ if groups.count <= FEW_GROUPS => {
                counts.iter_mut().zip(0..).for_each(|(count, group)| *count += total_of_group(ids, ids, group, |_| 1))
            }
            _ => ids.iter().for_each(|&id| counts[id as usize] += 1),
        };
        match values {
            Some(values) if self.sums => return self.merge(groups, &[values.flat()]),
            Some(values) if values.entries().nulls.is_some() => count(&gather(groups.ids, &values.valid_rows())),
            _ => count(groups.ids),
        }
        Ok(())
    }

    fn merge(&mut self, groups: Groups, state: &[Array]) -> Result<()> {
        self.counts.resize(groups.count, 0);
        groups.without_nulls(&Vector::Flat(state[0].clone()), |Groups { ids, .. }, counts| {
            ids.iter().zip(counts.entries().ints()).for_each(|(&id, count)| self.counts[id as usize] += count);
        });
        Ok(())
    }

    fn state(mut self: Box<Self>, groups: usize) -> Result<Vec<Array>> {
        self.counts.resize(groups, 0);
        Ok(vec![self.counts.into()])
    }

    fn finish(self: Box<Self>, groups: usize) -> Result<Array> {
        Ok(self.state(groups)?.remove(0))
    }
}

struct TextExtreme {
    best: Vec<Option<String>>,
    /// The [`head`] of each, turned so that a greater one is better. Most rows lose by that alone.
    heads: Vec<i64>,
    greatest: bool,
}

impl Accumulator for TextExtreme {
    fn update(&mut self, groups: Groups, values: Option<&Vector>) -> Result<()> {
        self.best.resize(groups.count, None);
        self.heads.resize(groups.count, i64::MIN);
        groups.without_nulls(values.expect("only COUNT has no argument"), |Groups { ids, .. }, values| {
            for (&id, text) in ids.iter().zip(values.flat().strings().iter()) {
                let head = head(text.as_bytes()) ^ -i64::from(!self.greatest);
                if head < self.heads[id as usize] {
                    continue;
                }
                self.heads[id as usize] = head;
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

    fn state(mut self: Box<Self>, groups: usize) -> Result<Vec<Array>> {
        self.best.resize(groups, None);
        let texts: Strings = self.best.iter().map(|best| best.as_deref().unwrap_or_default()).collect();
        Ok(vec![Array::from(texts).with_nulls(Some(self.best.iter().map(Option::is_some).collect()))])
    }

    fn finish(self: Box<Self>, groups: usize) -> Result<Array> {
        Ok(self.state(groups)?.remove(0))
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
        groups.without_nulls(values.expect("only COUNT has no argument"), |Groups { ids, .. }, values| {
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

    fn state(mut self: Box<Self>, groups: usize) -> Result<Vec<Array>> {
        self.moments.resize(groups, Moments::default());
        Ok((0..3)
            .map(|moment| self.moments.iter().map(|moments| moments.0[moment]).collect::<Vec<_>>().into())
            .collect())
    }

    fn finish(mut self: Box<Self>, groups: usize) -> Result<Array> {
        self.moments.resize(groups, Moments::default());
        Ok(Array::from_values(
            Layout::Float,
            &self.moments.iter().map(|moments| moments.variance(self.sample).into()).collect::<Vec<_>>(),
        ))
    }
}
