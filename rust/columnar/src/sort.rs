//! Sorting rows by several columns, for ORDER BY and for sort keys.
//!
//! Each column becomes unsigned integers that order as it does, in as few bits as its range needs. The leading bits
//! of all those go into one machine word with the row number, so that the sort compares plain integers. Rows that
//! tie are sorted again by the next bits.

use arrow::buffer::ScalarBuffer;
use serde::{Deserialize, Serialize};

use crate::select::{gather, map, min_max};
use crate::task::{Task, checkpoint};
use crate::{Array, Interner, Layout, Result, Strings, Values, Vector, Workers, float_order};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Direction {
    pub descending: bool,
    pub nulls_first: bool,
}

/// Rows that a thread takes at a time.
const STRETCH_ROWS: usize = 1 << 16;
/// Words are first dealt into up to so many buckets, of about so many each, which then sort in cache.
const BUCKETS: usize = 2048;
const BUCKET_ROWS: usize = 2048;

/// Values whose distances from `origin` keep their order, and are below `2^bits`.
struct Codes {
    values: ScalarBuffer<i64>,
    origin: i64,
    bits: u32,
}

impl Codes {
    fn new(values: ScalarBuffer<i64>, descending: bool) -> Self {
        let (least, greatest) = min_max(&values);
        Self { values, origin: if descending { greatest } else { least }, bits: greatest.abs_diff(least).bit_width() }
    }
}

/// The columns' codes, as one long number for each row.
struct Key {
    fields: Vec<Codes>,
    bits: u32,
    row_bits: u32,
}

impl Key {
    fn row(&self, word: u64) -> u32 {
        (word & !(u64::MAX << self.row_bits)) as u32
    }

    /// Puts the key's bits after the first `skipped` above each word's row, as many as fit.
    fn load(&self, words: &mut [u64], skipped: u32) {
        words.iter_mut().for_each(|word| *word = self.row(*word).into());
        let (mut start, end) = (0, self.bits.min(skipped + 64 - self.row_bits));
        for Codes { values, origin, bits } in &self.fields {
            let (first, last) = (start.max(skipped), end.min(start + bits));
            if first < last {
                let (down, mask, up) = (start + bits - last, !(u64::MAX << (last - first)), end - last + self.row_bits);
                words.iter_mut().for_each(|word| {
                    *word |= (values[self.row(*word) as usize].abs_diff(*origin) >> down & mask) << up
                });
            }
            start += bits;
        }
    }

    /// Sorts words that are loaded with the first bits. All ties get their next bits at once, so that the misses overlap.
    fn sort(&self, words: &mut [u64], workers: Workers) -> Result<()> {
        let (mut runs, mut skipped) = (vec![words], 0);
        while !runs.is_empty() {
            for run in &mut runs {
                if run.len() > STRETCH_ROWS { sort(run, workers)? } else { run.sort_unstable() }
            }
            skipped += 64 - self.row_bits;
            if skipped >= self.bits {
                break;
            }
            let ties = runs.into_iter().flat_map(|run| run.chunk_by_mut(|a, b| (a ^ b) >> self.row_bits == 0));
            runs = ties.filter(|tied| tied.len() > 1).collect();
            let mut tied: Vec<_> = runs.iter().flat_map(|run| run.iter().copied()).collect();
            tied.chunks_mut(STRETCH_ROWS).try_for_each(|tied| checkpoint().map(|()| self.load(tied, skipped)))?;
            runs.iter_mut().flat_map(|run| run.iter_mut()).zip(tied).for_each(|(word, loaded)| *word = loaded);
        }
        Ok(())
    }

    /// Deals words into buckets by their leading bits. Returns where each bucket ends.
    fn deal(&self, words: &mut Vec<u64>, workers: Workers) -> Result<Vec<usize>> {
        // Bounds come from a sample, so that uneven keys fill the buckets evenly; a table finds them without a search.
        let shift = (self.bits + self.row_bits).min(64).saturating_sub(18).max(self.row_bits);
        let mut bucket_of = vec![0u16; 1 << ((self.bits + self.row_bits).min(64) - shift)];
        let mut sample: Vec<_> = words
            .iter()
            .step_by(BUCKET_ROWS.max(words.len() / BUCKETS) / 8 + 1)
            .map(|word| (word >> shift) as usize)
            .collect();
        sample.sort_unstable();
        sample.iter().step_by(8).for_each(|&head| bucket_of[head] = 1);
        let mut count = 0;
        bucket_of.iter_mut().for_each(|bucket| *bucket = (count += *bucket, count).1);
        let bucket = |word: u64| usize::from(bucket_of[(word >> shift) as usize]);
        let shares: Vec<_> = words.chunks(words.len().div_ceil(workers.threads()).min(1 << 22)).collect();
        let counts = workers.map(&shares, |share| {
            let mut counts = vec![0; usize::from(count) + 1];
            share.iter().for_each(|&word| counts[bucket(word)] += 1);
            Ok(counts)
        })?;
        let (mut dealt, mut ends) = (vec![0; words.len()], Vec::new());
        let (mut rest, mut places) = (dealt.as_mut_slice(), Vec::from_iter(shares.iter().map(|_| Vec::new())));
        for bucket in 0..=usize::from(count) {
            for (places, counts) in places.iter_mut().zip(&counts) {
                places.push(rest.split_off_mut(..counts[bucket]).unwrap_or_default().iter_mut());
            }
            ends.push(words.len() - rest.len());
        }
        workers.map(shares.iter().zip(places), |(share, mut places)| {
            share.iter().for_each(|&word| places[bucket(word)].next().into_iter().for_each(|place| *place = word));
            Ok(())
        })?;
        *words = dealt;
        Ok(ends)
    }
}

/// Splitting at medians lets each thread run the standard library's sort on parts that end soon enough to be stopped.
fn sort<T: Ord + Send>(values: &mut [T], workers: Workers) -> Result<()> {
    const PART_ROWS: usize = 1 << 18;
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

fn break_ties(mut ties: Vec<&mut [u32]>, strings: &Strings, workers: Workers) -> Result<()> {
    let by_text = |tied: &mut &mut [u32]| {
        let mut texts: Vec<_> = tied.iter().map(|&id| (strings.get(id as usize), id)).collect();
        if texts.len() > BUCKET_ROWS {
            sort(&mut texts, workers)?
        } else {
            texts.sort_unstable()
        }
        tied.iter_mut().zip(texts).for_each(|(place, (_, id))| *place = id);
        Ok(())
    };
    let share = ties.len() / 256 + 1;
    workers.for_rows(strings.len()).map(ties.chunks_mut(share), |ties| ties.iter_mut().try_for_each(by_text)).map(drop)
}

/// Numbers that order as the strings do. Strings that repeat are sorted only once.
fn ranks(strings: &Strings, workers: Workers) -> Result<Vec<i64>> {
    let (mut interner, mut ids) = (Interner::default(), Vec::new());
    let step = (strings.len() / 8).clamp(1 << 10, STRETCH_ROWS);
    for start in (0..strings.len()).step_by(step) {
        checkpoint()?;
        ids.extend(interner.insert(&strings.slice(start, (strings.len() - start).min(step))));
        if start == 0 && interner.len() * 100 > ids.len() * 99 {
            return ranks_by_sorting(strings, workers);
        }
    }
    Ok(gather(&ranks_by_sorting(&interner.finish(), workers)?, &ids))
}

fn ranks_by_sorting(strings: &Strings, workers: Workers) -> Result<Vec<i64>> {
    // Sixteen bytes after those that all have in common decide between most strings.
    let (first, bytes) = (strings.iter().next().unwrap_or_default().as_bytes(), || strings.iter().map(str::as_bytes));
    let common =
        bytes().fold(first.len(), |common, text| text.iter().zip(&first[..common]).take_while(|(a, b)| a == b).count());
    let heads = workers.for_rows(strings.len()).map([common, common + 8], |start| {
        let heads: Vec<_> = bytes().map(|text| head(text.get(start..).unwrap_or_default())).collect();
        Ok((Array::from(heads), Direction::default()))
    })?;
    let mut order = sorted_rows(&heads, strings.len(), workers)?;
    let [high, low] = [0, 1].map(|word| heads[word].0.ints());
    let heads_tie = |a: u32, b: u32| high[a as usize] == high[b as usize] && low[a as usize] == low[b as usize];
    let ties: Vec<_> = order.chunk_by_mut(|&a, &b| heads_tie(a, b)).filter(|tied| tied.len() > 1).collect();
    let has_ties = !ties.is_empty();
    break_ties(ties, strings, workers)?;
    let mut ranks = vec![0; order.len()];
    let are_equal =
        |&a: &u32, &b: &u32| has_ties && heads_tie(a, b) && strings.get(a as usize) == strings.get(b as usize);
    for (equal, rank) in order.chunk_by(are_equal).zip(0..) {
        equal.iter().for_each(|&row| ranks[row as usize] = rank);
    }
    Ok(ranks)
}

/// A number that orders as the first eight bytes do.
#[inline]
pub fn head(text: &[u8]) -> i64 {
    let short = || (0..8).fold(0, |head, at| head << 8 | i64::from(text.get(at).copied().unwrap_or(0)));
    text.first_chunk().map_or_else(short, |&head| i64::from_be_bytes(head)) ^ i64::MIN
}

/// Values that sort as the key does. Coded text is ranked by entry, not by row.
pub fn sortable(key: &Vector, workers: Workers) -> Result<Array> {
    Ok(match key {
        Vector::Coded(codes, dictionary)
            if dictionary.entries.layout() == Layout::Text && dictionary.entries.len() < codes.len() =>
        {
            Array::from(ranks(dictionary.entries.strings(), workers)?)
                .with_nulls(dictionary.entries.nulls.clone())
                .take(codes)
        }
        _ => key.flat(),
    })
}

fn encode(array: &Array, direction: Direction, workers: Workers) -> Result<Vec<Codes>> {
    checkpoint()?;
    let codes = |values: ScalarBuffer<i64>| Codes::new(values, direction.descending);
    let Some(nulls) = &array.nulls else {
        return Ok(match &array.values {
            Values::Int(values) => vec![codes(values.clone())],
            Values::Float(values) => vec![codes(map(values, float_order).into())],
            Values::Text(values) => vec![codes(ranks(values, workers)?.into())],
            Values::Wide(values) => {
                let half = |half: fn(i128) -> i64| codes(values.iter().map(|&value| half(value)).collect());
                vec![half(|value| (value >> 64) as i64), half(|value| value as i64 ^ i64::MIN)]
            }
        });
    };
    let flags = nulls.iter().map(|valid| i64::from(valid == direction.nulls_first)).collect();
    let mut fields = vec![Codes { values: flags, origin: 0, bits: 1 }];
    for field in encode(&array.without_nulls(), direction, workers)? {
        fields.push(Codes { values: crate::select::spread(&field.values, nulls, field.origin).into(), ..field });
    }
    Ok(fields)
}

/// Row numbers in sorted order; ties keep their order.
pub fn sorted_rows(keys: &[(Array, Direction)], rows: usize, workers: Workers) -> Result<Vec<u32>> {
    if rows <= 1 {
        return Ok((0..rows as u32).collect());
    }
    let workers = workers.for_rows(rows);
    let fields: Vec<_> =
        workers.map(keys, |(array, direction)| encode(array, *direction, workers))?.into_iter().flatten().collect();
    let key = Key { bits: fields.iter().map(|field| field.bits).sum(), fields, row_bits: rows.bit_width() };
    let (mut words, mut order) = (vec![0; rows], vec![0; rows]);
    workers.map(words.chunks_mut(STRETCH_ROWS).zip((0..).step_by(STRETCH_ROWS)), |(words, first)| {
        words.iter_mut().zip(first..).for_each(|(word, row)| *word = row);
        words.chunks_mut(BUCKET_ROWS).for_each(|words| key.load(words, 0));
        Ok(())
    })?;
    let ends = if rows < STRETCH_ROWS / 2 || words.is_sorted() { vec![rows] } else { key.deal(&mut words, workers)? };
    let (mut rest, mut start) = ((words.as_mut_slice(), order.as_mut_slice()), 0);
    let buckets = ends.into_iter().filter_map(|end| {
        let length = end - std::mem::replace(&mut start, end);
        rest.0.split_off_mut(..length).zip(rest.1.split_off_mut(..length))
    });
    workers.map(buckets.collect::<Vec<_>>(), |(words, order)| {
        key.sort(words, workers)?;
        order.iter_mut().zip(words).for_each(|(row, word)| *row = key.row(*word));
        Ok(())
    })?;
    Ok(order)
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
            (Layout::Text, number) => format!("a common prefix {} and what ties with it {number}", number % 2).into(),
        };
        let layouts = [Layout::Text, Layout::Int, Layout::Float, Layout::Wide];
        for (rows, count) in [(100, 1), (100, 4), (40_000, 1), (40_000, 4), (150_000, 3)] {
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
