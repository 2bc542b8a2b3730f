//! Sorting rows by several columns, for ORDER BY and for sort keys.
//!
//! Each column becomes unsigned integers that order as it does, in as few bits as its range needs. Those are packed
//! with the row number into one machine word where they fit, so that the sort compares plain integers.

use crate::bitpack::width_of;
use crate::select::min_max;
use crate::task::{Task, checkpoint};
use crate::{Array, Interner, Result, Strings, Values, Workers, float_order};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Direction {
    pub descending: bool,
    pub nulls_first: bool,
}

/// Order-preserving codes below `2^bits`.
struct Codes {
    codes: Vec<u64>,
    bits: u32,
}

impl Codes {
    fn new(values: &[i64], descending: bool) -> Self {
        let (least, greatest) = min_max(values);
        let origin = if descending { greatest } else { least };
        Self {
            codes: values.iter().map(|value| value.abs_diff(origin)).collect(),
            bits: width_of(greatest.abs_diff(least)),
        }
    }
}

/// Splitting at medians lets each thread run the standard library's sort on parts that end soon enough to be stopped.
fn sort<T: Ord + Send>(values: &mut [T], workers: Workers) -> Result<()> {
    const PART_ROWS: usize = 1 << 20;
    let workers = workers.for_rows(values.len());
    let part_rows = values.len().div_ceil(workers.threads()).clamp(1 << 14, PART_ROWS);
    if values.is_sorted() {
        return Ok(());
    }
    let mut parts = vec![values];
    while parts[0].len() > part_rows {
        let halves = workers.map(parts, |part| {
            let (low, _, high) = part.select_nth_unstable(part.len() / 2);
            Ok([low, high])
        });
        parts = halves?.into_iter().flatten().collect();
    }
    workers
        .map(parts, |part| {
            part.sort_unstable();
            Ok(())
        })
        .map(drop)
}

/// The place of each string among the distinct strings.
fn ranks(strings: &Strings, workers: Workers) -> Result<Vec<i64>> {
    let mut interner = Interner::default();
    let mut ids = Vec::with_capacity(strings.len());
    for start in (0..strings.len()).step_by(1 << 16) {
        checkpoint()?;
        ids.extend(interner.insert(&strings.slice(start, (strings.len() - start).min(1 << 16))));
    }
    let distinct = interner.finish();
    let head = |text: &str| text.bytes().chain([0; 8]).take(8).fold(0u64, |head, byte| head << 8 | u64::from(byte));
    let mut sorted: Vec<_> = distinct.iter().zip(0u32..).map(|(text, id)| (head(text), text, id)).collect();
    sort(&mut sorted, workers)?;
    let mut rank_of = vec![0; sorted.len()];
    sorted.iter().zip(0..).for_each(|(&(.., id), rank)| rank_of[id as usize] = rank);
    Ok(crate::select::gather(&rank_of, &ids))
}

fn encode(array: &Array, direction: Direction, workers: Workers) -> Result<Vec<Codes>> {
    checkpoint()?;
    let codes = |values: &[i64]| Codes::new(values, direction.descending);
    let Some(nulls) = &array.nulls else {
        return Ok(match &array.values {
            Values::Int(values) => vec![codes(values)],
            Values::Float(values) => vec![codes(&values.iter().map(|&value| float_order(value)).collect::<Vec<_>>())],
            Values::Text(values) => vec![codes(&ranks(values, workers)?)],
            Values::Wide(values) => {
                let half = |half: fn(i128) -> i64| codes(&values.iter().map(|&value| half(value)).collect::<Vec<_>>());
                vec![half(|value| (value >> 64) as i64), half(|value| value as i64 ^ i64::MIN)]
            }
        });
    };
    let flags = nulls.iter().map(|valid| u64::from(valid == direction.nulls_first)).collect();
    let mut fields = vec![Codes { codes: flags, bits: 1 }];
    for field in encode(&array.without_nulls(), direction, workers)? {
        fields.push(Codes { codes: crate::select::spread(&field.codes, nulls, 0), bits: field.bits });
    }
    Ok(fields)
}

/// Row numbers in sorted order; ties keep their order.
pub fn sorted_rows(keys: &[(Array, Direction)], rows: usize, workers: Workers) -> Result<Vec<u32>> {
    if rows <= 1 {
        return Ok((0..rows as u32).collect());
    }
    let fields = workers
        .for_rows(rows)
        .map(keys, |(array, direction)| encode(array, *direction, workers))?
        .into_iter()
        .flatten();
    let mut words: Vec<Codes> = Vec::new();
    for field in fields.filter(|field| field.bits > 0) {
        match words.last_mut() {
            Some(word) if word.bits + field.bits <= 64 => {
                word.codes.iter_mut().zip(&field.codes).for_each(|(word, code)| *word = *word << field.bits | code);
                word.bits += field.bits;
            }
            _ => words.push(field),
        }
    }
    let row_bits = width_of(rows as u64);
    Ok(match words.as_mut_slice() {
        [] => (0..rows as u32).collect(),
        [word] if word.bits + row_bits <= 64 => {
            word.codes.iter_mut().zip(0..).for_each(|(code, row)| *code = *code << row_bits | row);
            sort(&mut word.codes, workers)?;
            word.codes.iter().map(|code| (code & ((1 << row_bits) - 1)) as u32).collect()
        }
        [first, rest @ ..] => {
            let keyed = |code: u64, row: u32| u128::from(code) << 32 | u128::from(row);
            let mut order: Vec<u128> = first.codes.iter().zip(0..).map(|(&code, row)| keyed(code, row)).collect();
            sort(&mut order, workers)?;
            let break_ties = |tied: &mut [u128]| {
                let key = |entry: u128| rest.iter().map(move |word| word.codes[entry as u32 as usize]);
                tied.sort_by(|&a, &b| key(a).cmp(key(b)));
            };
            let ties = |a: &u128, b: &u128| a >> 32 == b >> 32;
            if !rest.is_empty() {
                let mut stretches = Vec::new();
                let mut left = order.as_mut_slice();
                while !left.is_empty() {
                    let last = left[left.len().min(1 << 16) - 1];
                    stretches.extend(left.split_off_mut(..left.partition_point(|entry| entry >> 32 <= last >> 32)));
                }
                workers.map(stretches, |stretch| {
                    stretch.chunk_by_mut(ties).for_each(break_ties);
                    Ok(())
                })?;
            }
            order.iter().map(|&entry| entry as u32).collect()
        }
    })
}

/// [`sorted_rows`] of one column that is too short to be worth threads or a checkpoint.
pub fn ascending_rows(values: &Array) -> Vec<u32> {
    let sort = || sorted_rows(&[(values.clone(), Direction::default())], values.len(), Workers::ONE);
    Task::help(None, sort).expect("only a task can be stopped")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hash::mix;
    use crate::{Layout, Value};

    #[test]
    fn order_matches_a_plain_sort() {
        let value = |layout, seed: u64| match (layout, mix(seed) as i64 % 7) {
            (_, 0) => Value::Null,
            (Layout::Int, number) => Value::Int(number << 60),
            (Layout::Wide, number) => Value::Wide(i128::from(number) << 62),
            (Layout::Float, number) => Value::Float(1.0 / (number - 1) as f64),
            (Layout::Text, number) => format!("a common prefix {number}").into(),
        };
        let layouts = [Layout::Text, Layout::Int, Layout::Float, Layout::Wide];
        for (rows, count) in [(100, 1), (100, 4), (40_000, 1), (40_000, 4)] {
            let column = |index: usize| (0..rows).map(|row| value(layouts[index], row * 4 + index as u64)).collect();
            let columns: Vec<Vec<Value>> = (0..count).map(column).collect();
            let keys: Vec<_> = (columns.iter().zip(layouts))
                .map(|(values, layout)| (Array::from_values(layout, values), Direction::default()))
                .collect();
            let mut expected: Vec<u32> = (0..rows as u32).collect();
            expected.sort_by_cached_key(|&row| columns.iter().map(|values| &values[row as usize]).collect::<Vec<_>>());
            assert_eq!(sorted_rows(&keys, rows as usize, Workers::new(Some(2))).unwrap(), expected);
        }
    }
}
