use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::buffer::ScalarBuffer;
use columnar::select::gather;
use columnar::{ABSENT, Array, BLOCK_ROWS, Batch, Dictionary, Layout, Result, Vector};
use expr::Op;
use plan::{Join, JoinKey, Movement};

use super::ranked::RankedKeys;
use super::sorted::SortedKeys;
use crate::keys::{KeyCache, KeyIndex};

/// The hashed side of a join. Its columns are dictionaries, so a match is just a row number, and work further up
/// the pipeline is done once per hashed row.
pub(super) struct JoinTable {
    pub rows: usize,
    /// If the join pads left rows, each ends with a NULL, at position `rows`.
    columns: Vec<Payload>,
    index: Index,
    /// The rows of key `id` are `rows[starts[id]..starts[id + 1]]`. `None` if each key is one row's, with its number.
    pub lists: Option<Lists>,
    /// Empty unless the join reports on right rows.
    matched: Vec<AtomicBool>,
}

/// A column of the hashed rows.
struct Payload {
    /// Each row's entry, if rows share them.
    codes: Option<ScalarBuffer<u32>>,
    dictionary: Arc<Dictionary>,
}

impl Payload {
    fn new(values: &Vector, ends_in_null: bool) -> Self {
        let padded =
            |entries: &Array| Dictionary::new(if ends_in_null { entries.with_null_entry() } else { entries.clone() });
        match values {
            Vector::Coded(codes, dictionary) if dictionary.entries.len() * 2 <= codes.len() => {
                let null = ends_in_null.then_some(dictionary.entries.len() as u32);
                let dictionary = if ends_in_null { padded(&dictionary.entries) } else { dictionary.clone() };
                Self { codes: Some(codes.iter().copied().chain(null).collect()), dictionary }
            }
            _ => Self { codes: None, dictionary: padded(&values.flat()) },
        }
    }
}

enum Index {
    Hashed(KeyIndex),
    Ranked(RankedKeys),
    Sorted(SortedKeys),
}

pub(super) struct Lists {
    pub starts: Vec<u32>,
    pub rows: Vec<u32>,
}

impl Index {
    /// Also gives each row's id.
    fn new(values: &Batch, keys: &[JoinKey], join: &Join) -> Result<(Self, Vec<u32>)> {
        if let Movement::Collocated { merge: true, .. } = join.movement {
            let (sorted, ids) = SortedKeys::new(values.columns[0].entries());
            return Ok((Self::Sorted(sorted), ids));
        }
        let ranked = match keys {
            [key] if key.right.ty.layout() == Layout::Int && !key.nulls_match => {
                RankedKeys::new(values.columns[0].entries())
            }
            _ => None,
        };
        // Either side may ask for blanks to be ignored: a CHAR has none of its own.
        let hashed =
            || KeyIndex::new(keys.iter().map(|key| if key.left.op == Op::Unpadded { &key.left } else { &key.right }));
        let (mut index, mut ids) =
            (ranked.map_or_else(|| Self::Hashed(hashed()), Self::Ranked), Vec::with_capacity(values.rows));
        // The more keys a hashed index sees at once, the better it can lay them out.
        let step = if let Self::Hashed(_) = index { 1 << 21 } else { BLOCK_ROWS };
        for start in (0..values.rows).step_by(step) {
            columnar::task::checkpoint()?;
            let Batch { columns, rows } = values.slice(start, step.min(values.rows - start));
            ids.extend(match &mut index {
                Self::Hashed(index) => index.insert(&columns, rows, &mut KeyCache::default()),
                other => other.find(&columns, rows, &mut KeyCache::default()),
            });
        }
        Ok((index, ids))
    }

    fn find(&self, keys: &[Vector], rows: usize, cache: &mut KeyCache) -> Vec<u32> {
        match self {
            Self::Hashed(index) => index.find(keys, rows, cache),
            Self::Ranked(ranked) => ranked.find(&keys[0].flat()),
            Self::Sorted(sorted) => sorted.find(&keys[0].flat()),
        }
    }
}

impl JoinTable {
    pub fn new(batch: Batch, kept: usize, keys: &[JoinKey], key_positions: &[usize], join: &Join) -> Result<Self> {
        let (kind, key_values) = (&join.kind, batch.project(key_positions));
        let (index, mut ids) = Index::new(&key_values, keys, join)?;
        let distinct = ids.iter().map(|id| id.wrapping_add(1)).max().unwrap_or(0) as usize;
        let null_keys = keys.iter().zip(&key_values.columns).filter(|(key, _)| !key.nulls_match);
        let null_rows: Vec<_> = null_keys.flat_map(|(_, values)| values.null_rows()).collect();
        null_rows.iter().for_each(|&row| ids[row as usize] = ABSENT);
        let mut rows = batch.project(&Vec::from_iter(0..kept));
        let only_exists = kept == 0 && !kind.yields_right();
        let needs_lists = !null_rows.is_empty() || distinct < batch.rows && !only_exists;
        if !needs_lists && kept > 0 && !ids.is_sorted() {
            // In the order of their ids, the rows need no list.
            let mut order = vec![0; batch.rows];
            ids.iter().zip(0..).for_each(|(&id, row)| order[id as usize] = row);
            rows = rows.take(&order);
        }
        let pads = kind.keeps_unmatched_left() && kind.yields_right();
        let flags = if kind.keeps_unmatched_right() || !kind.yields_left() { batch.rows } else { 0 };
        Ok(Self {
            rows: batch.rows,
            columns: rows.columns.iter().map(|values| Payload::new(values, pads)).collect(),
            lists: needs_lists.then(|| Lists::new(&ids, distinct)),
            index,
            matched: (0..flags).map(|_| AtomicBool::new(false)).collect(),
        })
    }

    /// Each row's key id, or [`ABSENT`].
    pub fn find(&self, keys: &[Vector], rows: usize, cache: &mut KeyCache) -> Vec<u32> {
        self.index.find(keys, rows, cache)
    }

    /// One column of some rows.
    pub fn values(&self, column: usize, rows: &ScalarBuffer<u32>) -> Vector {
        let Payload { codes, dictionary } = &self.columns[column];
        match codes {
            _ if dictionary.entries.len() == 1 => Vector::Constant(dictionary.entries.clone(), rows.len()),
            Some(codes) => Vector::Coded(gather(codes, rows).into(), dictionary.clone()),
            None => Vector::Coded(rows.clone(), dictionary.clone()),
        }
    }

    pub fn is_matched(&self, row: u32) -> bool {
        self.matched[row as usize].load(Ordering::Relaxed)
    }

    pub fn note_matches(&self, rows: &[u32]) {
        if !self.matched.is_empty() {
            // Reading first keeps threads from taking a popular row's cache line from one another.
            rows.iter()
                .filter(|&&row| !self.is_matched(row))
                .for_each(|&row| self.matched[row as usize].store(true, Ordering::Relaxed));
        }
    }

    pub fn rows_by_match(&self, matched: bool) -> Vec<u32> {
        columnar::select::rows_where(self.rows, |row| self.is_matched(row as u32) == matched)
    }
}

impl Lists {
    /// A counting sort of the rows by key.
    fn new(ids: &[u32], keys: usize) -> Self {
        let linked = || ids.iter().zip(0..ids.len() as u32).filter(|&(&id, _)| id != ABSENT);
        let mut starts = vec![0; keys + 1];
        linked().for_each(|(&id, _)| starts[id as usize] += 1);
        let mut end = 0;
        for start in &mut starts {
            end += *start;
            *start = end;
        }
        let mut rows = vec![0; end as usize];
        for (&id, row) in linked().rev() {
            starts[id as usize] -= 1;
            rows[starts[id as usize] as usize] = row;
        }
        Self { starts, rows }
    }

    /// Each of `rows` with each row that has its id; `None` if that makes more than `limit` pairs.
    pub fn pairs(&self, rows: &[u32], ids: &[u32], limit: usize) -> Option<(Vec<u32>, Vec<u32>)> {
        let (starts, ends) = (gather(&self.starts, ids), gather(&self.starts[1..], ids));
        let total = starts.iter().zip(&ends).map(|(start, end)| (end - start) as usize).sum();
        if total > limit {
            return None;
        }
        // Writing whole strides whatever the length spares most lists a mispredicted loop.
        const STRIDE: usize = 8;
        let (mut left, mut places, mut count) = (vec![0; total + STRIDE], vec![0; total + STRIDE], 0);
        for ((&row, &start), &end) in rows.iter().zip(&starts).zip(&ends) {
            for (first, at) in (start..end).step_by(STRIDE).zip((count..).step_by(STRIDE)) {
                left[at..at + STRIDE].fill(row);
                places[at..at + STRIDE]
                    .copy_from_slice(&std::array::from_fn::<_, STRIDE, _>(|lane| first + lane as u32));
            }
            count += (end - start) as usize;
        }
        left.truncate(total);
        Some((left, gather(&self.rows, &places[..total])))
    }

    #[inline]
    pub fn of(&self, id: u32) -> &[u32] {
        &self.rows[self.starts[id as usize] as usize..self.starts[id as usize + 1] as usize]
    }
}
