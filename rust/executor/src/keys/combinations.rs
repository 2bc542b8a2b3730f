//! Keys of several columns that each take few values within a batch are looked up once per combination.

use columnar::select::{gather, min_max, positions};
use columnar::{ABSENT, Values, Vector, vectorized};

/// Rows for each possible combination, below which numbering them costs more than it saves.
const ROWS_PER_COMBINATION: usize = 4;

/// A column's values as numbers from 0.
enum Digits<'a> {
    Codes(&'a [u32]),
    Offsets(&'a [i64], i64),
}

vectorized! {
    fn append(numbers: &mut [u32], digits: &Digits, radix: u32) {
        match *digits {
            Digits::Codes(codes) => {
                for (number, &code) in numbers.iter_mut().zip(codes) {
                    *number = number.wrapping_mul(radix).wrapping_add(code);
                }
            }
            Digits::Offsets(values, least) => {
                for (number, &value) in numbers.iter_mut().zip(values) {
                    *number = number.wrapping_mul(radix).wrapping_add(value.wrapping_sub(least) as u32);
                }
            }
        }
    }
}

/// Each row's combination, and how many there can be; `None` if too many.
fn number(keys: &[Vector], rows: usize) -> Option<(Vec<u32>, usize)> {
    // One column's dictionary is cached by the index, across batches.
    if keys.len() < 2 || rows < ROWS_PER_COMBINATION {
        return None;
    }
    let (mut columns, mut count) = (Vec::new(), 1usize);
    for key in keys {
        let (digits, radix) = match key {
            Vector::Constant(..) => continue,
            Vector::Coded(codes, dictionary) => (Digits::Codes(codes), dictionary.entries.len()),
            Vector::Flat(array) => {
                let (Values::Int(values), None) = (&array.values, &array.nulls) else { return None };
                let (least, greatest) = min_max(values);
                (Digits::Offsets(values, least), usize::try_from(greatest.abs_diff(least)).ok()?.checked_add(1)?)
            }
        };
        count = count.checked_mul(radix).filter(|&count| count <= rows / ROWS_PER_COMBINATION)?;
        columns.push((digits, radix));
    }
    let mut numbers = vec![0; rows];
    columns.iter().for_each(|(digits, radix)| append(&mut numbers, digits, *radix as u32));
    Some((numbers, count))
}

/// The first row of each combination that occurs, by its number, given the rows that may be one.
fn first_rows(numbers: &[u32], count: usize, rows: impl DoubleEndedIterator<Item = u32>) -> Vec<u32> {
    let mut firsts = vec![ABSENT; count];
    rows.rev().for_each(|row| firsts[numbers[row as usize] as usize] = row);
    firsts.retain(|&row| row != ABSENT);
    firsts
}

fn take(keys: &[Vector], rows: &[u32]) -> Vec<Vector> {
    keys.iter().map(|key| key.take(rows)).collect()
}

/// Each row's id. `find` gets every distinct key, in the order first seen.
pub(crate) fn lookup(keys: &[Vector], rows: usize, mut find: impl FnMut(&[Vector], usize) -> Vec<u32>) -> Vec<u32> {
    let Some((numbers, count)) = number(keys, rows) else { return find(keys, rows) };
    let mut firsts = first_rows(&numbers, count, 0..rows as u32);
    firsts.sort_unstable();
    let mut ids = vec![ABSENT; count];
    let found = find(&take(keys, &firsts), firsts.len());
    firsts.iter().zip(found).for_each(|(&row, id)| ids[numbers[row as usize] as usize] = id);
    gather(&ids, &numbers)
}

vectorized! {
    fn run_starts(numbers: &[u32]) -> Vec<u32> {
        let mut changes = Vec::with_capacity(numbers.len());
        changes.push(true);
        changes.extend(numbers.iter().zip(&numbers[1..]).map(|(before, number)| before != number));
        positions(&changes, |changed| changed)
    }
}

/// Keys that stand for all the rows, and how many rows each stands for.
pub(crate) fn tally(keys: &[Vector], rows: usize) -> Option<(Vec<Vector>, Vec<i64>)> {
    let (numbers, count) = number(keys, rows)?;
    let (starts, mut counts) = (run_starts(&numbers), vec![0; count]);
    let mut end = rows as u32;
    for &start in starts.iter().rev() {
        counts[numbers[start as usize] as usize] += i64::from(std::mem::replace(&mut end, start) - start);
    }
    let firsts = first_rows(&numbers, count, starts.into_iter());
    counts.retain(|&count| count > 0);
    Some((take(keys, &firsts), counts))
}
