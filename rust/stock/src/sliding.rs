//! Aggregates over a frame whose start moves, where a value cannot be taken out again.
//!
//! DataFusion subtracts each value that leaves the frame, which lets floats drift and one NaN spoil every later row.
//! Here the rows are cut into stretches as long as the frame, so that every frame is the end of one stretch and the
//! start of the next, and nothing is subtracted.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, Int64Array};
use arrow::datatypes::{Float64Type, Int64Type};
use columnar::moments::Moments;
use plan::AggregateFunction;

pub fn handles(function: &AggregateFunction, arg: Option<&expr::Expr>) -> bool {
    use AggregateFunction::*;
    matches!(function, Variance { .. } | BitAnd | BitOr) || *function == Sum && arg.is_some_and(|arg| arg.ty.is_float())
}

/// `start` and `end` count rows after the current one.
pub fn evaluate(function: &AggregateFunction, values: &ArrayRef, start: i64, end: Option<i64>) -> ArrayRef {
    let floats = || values.as_primitive::<Float64Type>().iter();
    let bits = |combine| {
        Arc::new(
            frames(values.as_primitive::<Int64Type>().iter().collect(), start, end, combine).collect::<Int64Array>(),
        )
    };
    match *function {
        AggregateFunction::BitAnd => bits(|a, b| a & b),
        AggregateFunction::BitOr => bits(|a, b| a | b),
        AggregateFunction::Variance { sample } => {
            let moments = frames(floats().map(|value| value.map(Moments::of)).collect(), start, end, Moments::merged);
            Arc::new(moments.map(|moments| moments?.variance(sample)).collect::<Float64Array>())
        }
        _ => Arc::new(frames(floats().collect(), start, end, |a, b| a + b).collect::<Float64Array>()),
    }
}

fn frames<T: Copy>(
    values: Vec<Option<T>>,
    start: i64,
    end: Option<i64>,
    combine: fn(T, T) -> T,
) -> impl Iterator<Item = Option<T>> {
    let rows = values.len() as i64;
    let (start, end) = (start.clamp(-rows, rows), end.unwrap_or(rows).clamp(-rows, rows));
    let length = (end - start + 1).max(1) as usize;
    let join = move |a: Option<T>, b: Option<T>| a.zip(b).map(|(a, b)| combine(a, b)).or(a).or(b);
    let (mut from_start, mut to_end) = (values.clone(), values);
    for (heads, tails) in from_start.chunks_mut(length).zip(to_end.chunks_mut(length)) {
        (1..heads.len()).for_each(|row| heads[row] = join(heads[row - 1], heads[row]));
        (1..tails.len()).rev().for_each(|row| tails[row - 1] = join(tails[row - 1], tails[row]));
    }
    (0..rows).map(move |row| {
        let (first, last) = ((row + start).max(0) as usize, usize::try_from((row + end).min(rows - 1)).ok()?);
        match () {
            () if first > last => None,
            () if first / length != last / length => join(to_end[first], from_start[last]),
            () if first.is_multiple_of(length) => from_start[last],
            () => to_end[first],
        }
    })
}
