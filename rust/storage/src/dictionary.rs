//! Builds the sorted dictionaries that a segment's blocks share.

use std::sync::Arc;

use columnar::select::{gather, min_max, positions};
use columnar::sort::{Direction, ascending_rows, sorted_rows};
use columnar::task::checkpoint;
use columnar::{ABSENT, Array, Dictionary, Interner, Layout, Result, Values, Vector, Workers};
use foldhash::HashMap;

/// Strings to look at before judging whether they repeat.
const TRIAL_ROWS: usize = 1 << 16;

/// Puts the entries in `order` and a NULL last if any code is [`ABSENT`], and renumbers the codes.
fn sorted(mut codes: Vec<u32>, entries: &Array, order: Vec<u32>) -> Vector {
    let mut renumbered = vec![order.len() as u32; order.len() + 1];
    order.iter().zip(0..).for_each(|(&old, new)| renumbered[old as usize] = new);
    let entries = if codes.contains(&ABSENT) { entries.take(&order).with_null_entry() } else { entries.take(&order) };
    codes.iter_mut().for_each(|code| *code = renumbered[(*code as usize).min(order.len())]);
    Vector::Coded(codes.into(), Dictionary::new(entries))
}

fn hide_nulls(mut codes: Vec<u32>, array: &Array) -> Vec<u32> {
    array.nulls.iter().for_each(|nulls| (!nulls.inner()).set_indices().for_each(|row| codes[row] = ABSENT));
    codes
}

/// Joins the pieces of a column. Text that repeats comes back coded, in a sorted dictionary.
pub fn assemble(pieces: &[&Vector], layout: Layout) -> Result<Vector> {
    let flat = || Ok(Vector::Flat(Array::concat(layout, &pieces.iter().map(|piece| piece.flat()).collect::<Vec<_>>())));
    let rows: usize = pieces.iter().map(|piece| piece.len()).sum();
    if layout != Layout::Text {
        return flat();
    }
    let mut interner = Interner::default();
    let mut translations: HashMap<u64, Vec<u32>> = HashMap::default();
    let mut codes = Vec::with_capacity(rows);
    // Of the rows that came without a dictionary: how many there were, and how many of them were new.
    let (mut tried, mut new) = (0, 0);
    for piece in pieces {
        checkpoint()?;
        let known = interner.len();
        let mut intern = |array: &Array| hide_nulls(interner.insert(array.strings()), array);
        match piece {
            Vector::Coded(old, dictionary) if dictionary.entries.len() <= rows / 2 => {
                codes.extend(gather(
                    translations.entry(dictionary.id()).or_insert_with(|| intern(&dictionary.entries)),
                    old,
                ));
            }
            _ => {
                codes.extend(intern(&piece.flat()));
                (tried, new) = (tried + piece.len(), new + interner.len() - known);
            }
        }
        if tried >= TRIAL_ROWS && new > tried / 10 * 9 || interner.len() > (rows / 2).max(TRIAL_ROWS) {
            return flat();
        }
    }
    let entries = Array::from(interner.finish());
    Ok(sorted(codes, &entries, sorted_rows(&[(entries.clone(), Direction::default())], entries.len(), Workers::ONE)?))
}

/// Keeps only the entries that `codes` use, in their order.
pub fn used_entries(codes: &[u32], dictionary: &Arc<Dictionary>) -> Vector {
    let mut used = vec![false; dictionary.entries.len()];
    codes.iter().for_each(|&code| used[code as usize] = true);
    let kept = positions(&used, |used| used);
    let mut renumbered = vec![0; used.len()];
    kept.iter().zip(0..).for_each(|(&old, new)| renumbered[old as usize] = new);
    Vector::Coded(gather(&renumbered, codes).into(), Dictionary::new(dictionary.entries.take(&kept)))
}

/// Whether numbers with this many distinct values take clearly fewer bits as codes than as offsets.
pub fn pays_for_numbers(array: &Array, distinct: f64) -> bool {
    let plain_width = match &array.values {
        Values::Int(values) if !values.is_sorted() => {
            let (least, greatest) = min_max(values);
            greatest.abs_diff(least).bit_width()
        }
        Values::Float(_) => 32,
        _ => 0,
    };
    distinct * 16.0 < array.len() as f64 && distinct < 8192.0 && (distinct as u64).bit_width() + 5 <= plain_width
}

pub fn code_numbers(array: &Array) -> Vector {
    let bits = |row: usize| match &array.values {
        Values::Float(values) => values[row].to_bits().into(),
        _ => array.exact(row),
    };
    let mut known: HashMap<i128, u32> = HashMap::default();
    let mut firsts = Vec::new();
    let code = |row: usize| match array.is_valid(row) {
        true => *known.entry(bits(row)).or_insert_with(|| {
            firsts.push(row as u32);
            firsts.len() as u32 - 1
        }),
        false => ABSENT,
    };
    let codes = (0..array.len()).map(code).collect();
    let entries = array.take(&firsts);
    sorted(codes, &entries, ascending_rows(&entries))
}
