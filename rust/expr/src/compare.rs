//! Comparison kernels. They yield the rows for which the comparison is true.

use std::cmp::Ordering;

use columnar::select::{complement, pair_positions, positions, rows_where};
use columnar::{Array, Strings, Values, Vector, float_order};

use crate::Comparison;

pub(crate) fn keep_valid(mut rows: Vec<u32>, array: &Array) -> Vec<u32> {
    if let Some(nulls) = &array.nulls {
        let mut kept = 0;
        for index in 0..rows.len() {
            rows[kept] = rows[index];
            kept += usize::from(nulls.is_valid(rows[index] as usize));
        }
        rows.truncate(kept);
    }
    rows
}

/// Takes flat or constant vectors of one layout.
pub(crate) fn select(comparison: Comparison, left: &Vector, right: &Vector) -> Vec<u32> {
    let is_never_null = |side: &Vector| side.entries().nulls.is_none();
    if comparison == Comparison::Same && (is_never_null(left) || is_never_null(right)) {
        return select(Comparison::Eq, left, right);
    } else if comparison == Comparison::Same {
        let (left_array, right_array) = (left.flat(), right.flat());
        let mut different = vec![true; left.len()];
        select(Comparison::Eq, left, right).iter().for_each(|&row| different[row as usize] = false);
        return rows_where(left.len(), |row| {
            !different[row] || !(left_array.is_valid(row) || right_array.is_valid(row))
        });
    }
    let left = left.flat();
    let rows = match right {
        Vector::Constant(value, _) if !value.is_valid(0) => return Vec::new(),
        Vector::Constant(value, _) => with_constant(comparison, &left, value),
        _ => keep_valid(with_array(comparison, &left, right.entries()), right.entries()),
    };
    keep_valid(rows, &left)
}

/// Which of less, equal and greater satisfy the comparison, as bits 0 to 2.
fn accepted(comparison: Comparison) -> u8 {
    match comparison {
        Comparison::Lt => 0b001,
        Comparison::Eq | Comparison::Same => 0b010,
        Comparison::LtEq => 0b011,
        Comparison::Gt => 0b100,
        Comparison::NotEq => 0b101,
        Comparison::GtEq => 0b110,
    }
}

#[inline]
fn by_ordering(comparison: Comparison, rows: usize, order: impl Fn(usize) -> Ordering) -> Vec<u32> {
    let accepted = accepted(comparison);
    rows_where(rows, |row| accepted >> (order(row) as i8 + 1) & 1 == 1)
}

fn with_constant(comparison: Comparison, left: &Array, constant: &Array) -> Vec<u32> {
    // Every comparison of integers is a test for being inside or outside a range.
    let range = |bound: i64| match comparison {
        Comparison::Lt => (bound, i64::MAX, false),
        Comparison::GtEq => (bound, i64::MAX, true),
        Comparison::Gt => (i64::MIN, bound, false),
        Comparison::LtEq => (i64::MIN, bound, true),
        _ => (bound, bound, comparison != Comparison::NotEq),
    };
    match &left.values {
        Values::Int(values) => {
            let (low, high, inside) = range(constant.ints()[0]);
            positions(values, |value| ((value >= low) & (value <= high)) == inside)
        }
        Values::Float(values) => {
            let (low, high, inside) = range(float_order(constant.floats()[0]));
            positions(values, |value| (low..=high).contains(&float_order(value)) == inside)
        }
        Values::Wide(values) => {
            let bound = constant.wides()[0];
            by_ordering(comparison, values.len(), |row| values[row].cmp(&bound))
        }
        Values::Text(values) => text_with_constant(comparison, values, constant.strings()),
    }
}

fn text_with_constant(comparison: Comparison, values: &Strings, constant: &Strings) -> Vec<u32> {
    let (text, view) = (constant.get(0), constant.views()[0]);
    match comparison {
        Comparison::Eq => {
            // The low half of a view is the length and the first four bytes.
            let mut rows = positions(values.views(), |candidate| candidate as u64 == view as u64);
            rows.retain(|&row| {
                values.views()[row as usize] == view && text.len() <= 12 || values.get(row as usize) == text
            });
            rows
        }
        Comparison::NotEq => complement(&text_with_constant(Comparison::Eq, values, constant), values.len()),
        _ => {
            // The first four bytes are in the view, and mostly decide.
            let head = |view: u128| ((view >> 32) as u32).swap_bytes();
            let order = |row: usize| head(values.views()[row]).cmp(&head(view)).then_with(|| values.get(row).cmp(text));
            by_ordering(comparison, values.len(), order)
        }
    }
}

fn with_array(comparison: Comparison, left: &Array, right: &Array) -> Vec<u32> {
    let rows = left.len();
    match &left.values {
        Values::Int(left) => {
            let [less, equal, greater] = [0, 1, 2].map(|bit| accepted(comparison) >> bit & 1 == 1);
            pair_positions(left, right.ints(), |a, b| less & (a < b) | equal & (a == b) | greater & (a > b))
        }
        Values::Wide(left) => by_ordering(comparison, rows, |row| left[row].cmp(&right.wides()[row])),
        Values::Float(left) => {
            by_ordering(comparison, rows, |row| float_order(left[row]).cmp(&float_order(right.floats()[row])))
        }
        Values::Text(left) => by_ordering(comparison, rows, |row| left.get(row).cmp(right.strings().get(row))),
    }
}
