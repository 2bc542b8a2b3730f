//! SUM. While the values' sizes prove that no group can overflow, they are added in 64 bits without a check.

use std::ops::Add;

use columnar::select::{magnitude_bound, map_pairs};
use columnar::{Array, Layout, Result, SqlType, Vector, vectorized};
use expr::decimal::out_of_range;

use super::accumulators::{Accumulator, Groups, Seen};
use super::folds::{State, add_floats, fit};

pub(super) trait Addend: State + Default + Add<Output = Self> {
    /// What sums are held in once they may be large.
    type Total: State + Default + From<Self>;
    /// How far from zero an unchecked sum may get.
    const ROOM: f64;

    /// At least the sum of the values' absolute values.
    fn magnitude(values: &[Self]) -> f64;
    fn total_of_group(values: &[Self], ids: &[u32], group: u32) -> Self;
    fn checked_add(a: Self::Total, b: Self::Total) -> Option<Self::Total>;
}

impl Addend for i64 {
    type Total = i128;
    const ROOM: f64 = 9e18;

    fn magnitude(values: &[Self]) -> f64 {
        magnitude_bound(values) as f64 * values.len() as f64
    }

    fn total_of_group(values: &[Self], ids: &[u32], group: u32) -> Self {
        total_of_group(values, ids, group, |value| value)
    }

    fn checked_add(a: i128, b: i128) -> Option<i128> {
        a.checked_add(b)
    }
}

impl Addend for f64 {
    type Total = Self;
    const ROOM: f64 = 1e300;

    fn magnitude(values: &[Self]) -> f64 {
        float_total(values, Self::abs)
    }

    fn total_of_group(values: &[Self], ids: &[u32], group: u32) -> Self {
        float_total(&map_pairs(values, ids, move |value, id| if id == group { value } else { 0.0 }), |value| value)
    }

    fn checked_add(a: Self, b: Self) -> Option<Self> {
        add_floats(a, b)
    }
}

/// Up to this many groups, a pass in vector lanes for each is quicker than one pass that adds to memory.
pub(super) const FEW_GROUPS: usize = 6;

vectorized! {
    /// The sum of the terms of one group's rows.
    pub(super) fn total_of_group<T: Copy, F: Fn(T) -> i64>(values: &[T], ids: &[u32], group: u32, term: F) -> i64 {
        let mut total = 0;
        for (&value, &id) in values.iter().zip(ids) {
            total += term(value) & -i64::from(id == group);
        }
        total
    }
}

vectorized! {
    /// Sums in lanes, so that no addition waits for the one before.
    fn float_total<F: Fn(f64) -> f64>(values: &[f64], term: F) -> f64 {
        let ((chunks, rest), mut lanes) = (values.as_chunks::<32>(), [0.0; 32]);
        for chunk in chunks {
            for (lane, &value) in lanes.iter_mut().zip(chunk) {
                *lane += term(value);
            }
        }
        rest.iter().map(|&value| term(value)).chain(lanes).fold(0.0, f64::add)
    }
}

pub(super) struct Sum<T: Addend> {
    /// A group's sum is its entry here plus its entry in `totals`, where it has them.
    unchecked: Vec<T>,
    totals: Vec<T::Total>,
    /// The magnitude of all that went into `unchecked`, and how many rows that was.
    used: f64,
    rows: usize,
    seen: Seen,
    ty: SqlType,
    /// Whether partial sums are handed on in 128 bits.
    has_wide_state: bool,
}

impl<T: Addend> Sum<T> {
    pub fn new(ty: SqlType, has_wide_state: bool) -> Self {
        let (unchecked, totals, used, rows, seen) = Default::default();
        Self { unchecked, totals, used, rows, seen, ty, has_wide_state }
    }

    fn add_checked(&mut self, groups: usize, terms: impl Iterator<Item = (u32, T::Total)>) -> Result<()> {
        self.totals.resize(groups, T::Total::default());
        for (id, term) in terms {
            let total = &mut self.totals[id as usize];
            *total = T::checked_add(*total, term).ok_or_else(|| out_of_range(self.ty))?;
        }
        Ok(())
    }

    fn settle(&mut self, groups: usize) -> Result<()> {
        let unchecked = std::mem::take(&mut self.unchecked);
        (self.used, self.rows) = (0.0, 0);
        self.add_checked(groups, (0..).zip(unchecked.into_iter().map(Into::into)))
    }

    fn add_valid(&mut self, groups: Groups, values: &Array) -> Result<()> {
        if values.layout() == Layout::Wide {
            return self
                .add_checked(groups.count, groups.ids.iter().copied().zip(T::Total::slice(values).iter().copied()));
        }
        let values = T::slice(values);
        let magnitude = T::magnitude(values);
        // Making room takes a pass over the groups, which enough rows must have paid for.
        if self.used + magnitude > T::ROOM && self.rows >= groups.count {
            self.settle(groups.count)?;
        }
        if magnitude.is_nan() || self.used + magnitude > T::ROOM {
            return self
                .add_checked(groups.count, groups.ids.iter().copied().zip(values.iter().map(|&value| value.into())));
        }
        (self.used, self.rows) = (self.used + magnitude, self.rows + values.len());
        self.unchecked.resize(groups.count, T::default());
        let sums = self.unchecked.as_mut_slice();
        match groups.ids.first() {
            Some(&id) if groups.single => {
                sums[id as usize] = sums[id as usize] + T::total_of_group(values, groups.ids, id)
            }
            _ if groups.count <= FEW_GROUPS => sums
                .iter_mut()
                .zip(0..)
                .for_each(|(sum, group)| *sum = *sum + T::total_of_group(values, groups.ids, group)),
            _ => groups.ids.iter().zip(values).for_each(|(&id, &value)| sums[id as usize] = sums[id as usize] + value),
        }
        Ok(())
    }

    /// The sums in 64 bits if none has needed more.
    fn sums(mut self, groups: usize) -> Result<Array> {
        let sums = if self.totals.is_empty() {
            self.unchecked.resize(groups, T::default());
            T::array(self.unchecked)
        } else {
            self.settle(groups)?;
            T::Total::array(self.totals)
        };
        Ok(sums.with_nulls(self.seen.into_nulls(groups)))
    }
}

impl<T: Addend> Accumulator for Sum<T> {
    fn update(&mut self, groups: Groups, values: Option<&Vector>) -> Result<()> {
        let values = values.expect("only COUNT has no argument");
        groups.without_nulls(values, |groups, valid| {
            self.seen.note(groups, values);
            let valid = valid.flat();
            self.add_valid(groups, &valid.narrowed().unwrap_or(valid))
        })
    }

    fn merge(&mut self, groups: Groups, state: &[Array]) -> Result<()> {
        self.update(groups, Some(&Vector::Flat(state[0].clone())))
    }

    fn state(self: Box<Self>, groups: usize) -> Result<Vec<Array>> {
        let (ty, is_wide) = (self.ty, self.has_wide_state);
        Ok(vec![if is_wide { self.sums(groups)?.widened() } else { fit(self.sums(groups)?, ty)? }])
    }

    fn finish(self: Box<Self>, groups: usize) -> Result<Array> {
        let ty = self.ty;
        fit(self.sums(groups)?, ty).map(|sums| if ty.layout() == Layout::Wide { sums.widened() } else { sums })
    }
}
