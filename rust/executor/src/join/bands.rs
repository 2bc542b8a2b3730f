//! Narrows the rows that a left row could match by the join's inequalities, as in `day BETWEEN first AND last`.
//!
//! Each key's rows are sorted by one operand. For `right <= left`, no row matches from where the least of all later
//! values is above the left one; for `right >= left`, none before the greatest so far reaches it. Both are found by
//! bisection. The join still tests each pair that is left.

use columnar::select::gather;
use columnar::sort::{Direction, ascending_rows};
use columnar::{Array, Batch, Result, Vector};
use expr::{Column, Comparison, Expr, Op};

use super::lists::Lists;
use crate::places::Places;
use crate::steps::Projection;

/// With fewer rows for each key, testing them all is as quick.
const ROWS_PER_KEY: usize = 16;

/// The operands of the conditions that compare a value of the left input with one of the right.
#[derive(Clone)]
pub(super) struct Inequalities {
    left: Projection,
    right: Projection,
    /// For each, whether the right value must be the lesser.
    right_is_less: Vec<bool>,
}

impl Inequalities {
    pub fn of(conditions: &[Expr], left: &[Column], right: &[Column]) -> Result<Option<Self>> {
        let mut found = Vec::new();
        for condition in conditions.iter().filter(|condition| !condition.is_volatile()) {
            let (lesser, greater) = match (&condition.op, condition.args.as_slice()) {
                (Op::Compare(Comparison::Lt | Comparison::LtEq), [a, b]) => (a, b),
                (Op::Compare(Comparison::Gt | Comparison::GtEq), [a, b]) => (b, a),
                _ => continue,
            };
            let ways = [(greater, lesser, true), (lesser, greater, false)];
            found.extend(ways.into_iter().find(|(own, other, _)| own.is_of(left) && other.is_of(right)));
        }
        let inequalities = || {
            Ok(Self {
                left: Projection::new(found.iter().map(|(own, ..)| *own), left)?,
                right: Projection::new(found.iter().map(|(_, other, _)| *other), right)?,
                right_is_less: found.iter().map(|(.., is_less)| *is_less).collect(),
            })
        };
        (!found.is_empty()).then(inequalities).transpose()
    }

    /// NULL matches nothing, so it goes to the end where it rules out most. `None` if an operand fails, as it may on a
    /// row that another condition would have dropped.
    fn places(&mut self, rows: &Batch, of_right: bool) -> Option<Vec<Vec<i64>>> {
        let values = if of_right { &mut self.right } else { &mut self.left }.evaluate(rows).ok()?;
        let places = |(values, &right_is_less): (&Vector, &bool)| {
            Places::new(Direction { descending: false, nulls_first: right_is_less != of_right }).of(values)
        };
        Some(values.iter().zip(&self.right_is_less).map(places).collect())
    }
}

/// For each inequality, the running least or greatest right value, in the order of the lists.
pub(super) struct Bands(Vec<Vec<i64>>);

impl Bands {
    /// With the lists of the rows that have `ids`, of so many `keys`. `None` if it would not pay.
    pub fn new(mut inequalities: Inequalities, rows: &Batch, ids: &[u32], keys: usize) -> Option<(Self, Lists)> {
        let places = (rows.rows >= keys * ROWS_PER_KEY).then(|| inequalities.places(rows, true))??;
        let lists = Lists::new(ids, keys, ascending_rows(&Array::from(places[0].clone())).into_iter());
        let running = |(places, &right_is_less): (&Vec<i64>, &bool)| {
            let mut places = gather(places, &lists.rows);
            for list in lists.starts.array_windows().map(|&[start, end]| start as usize..end as usize) {
                match right_is_less {
                    true => list.rev().fold(i64::MAX, |least, at| (places[at] = places[at].min(least), places[at]).1),
                    false => list.fold(i64::MIN, |most, at| (places[at] = places[at].max(most), places[at]).1),
                };
            }
            places
        };
        Some((Self(places.iter().zip(&inequalities.right_is_less).map(running).collect()), lists))
    }

    /// Takes the stretch of the lists that each of some left `rows` may match.
    pub fn narrow(
        &self,
        inequalities: &mut Inequalities,
        left: &Batch,
        rows: &[u32],
        [starts, ends]: &mut [Vec<u32>; 2],
    ) {
        let Some(places) = inequalities.places(left, false) else { return };
        for ((running, places), &right_is_less) in self.0.iter().zip(places).zip(&inequalities.right_is_less) {
            for ((start, end), place) in starts.iter_mut().zip(ends.iter_mut()).zip(gather(&places, rows)) {
                let open = &running[*start as usize..*end as usize];
                match right_is_less {
                    true => *end = *start + open.partition_point(|&least| least <= place) as u32,
                    false => *start += open.partition_point(|&most| most < place) as u32,
                }
            }
        }
    }
}
