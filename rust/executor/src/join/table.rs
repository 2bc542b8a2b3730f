use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use columnar::{ABSENT, Batch, Dictionary, Result, Vector};
use plan::{Join, JoinKey, Movement};

use super::sorted::SortedKeys;
use crate::keys::{KeyCache, KeyIndex};

/// Between checkpoints. The more keys the index sees at once, the better it can lay them out.
const INSERTED_ROWS: usize = 1 << 21;

/// The hashed side of a join. Its columns are dictionaries, so a match is just a row number, and work further up
/// the pipeline is done once per hashed row.
pub(super) struct JoinTable {
    pub rows: usize,
    /// If the join pads left rows, each ends with a NULL, at position `rows`.
    pub columns: Vec<Arc<Dictionary>>,
    index: Index,
    /// The rows of key `id` are `rows[starts[id]..starts[id + 1]]`. `None` if each key is one row's, with its number.
    pub lists: Option<Lists>,
    /// Empty unless the join reports on right rows.
    matched: Vec<AtomicBool>,
}

enum Index {
    Hashed(KeyIndex),
    Sorted(SortedKeys),
}

pub(super) struct Lists {
    pub starts: Vec<u32>,
    pub rows: Vec<u32>,
}

impl JoinTable {
    pub fn new(batch: Batch, kept: usize, keys: &[JoinKey], key_positions: &[usize], join: &Join) -> Result<Self> {
        let kind = &join.kind;
        let key_values = batch.project(key_positions).columns;
        let (index, mut ids) = if let Movement::Collocated { merge: true, .. } = join.movement {
            let (sorted, ids) = SortedKeys::new(key_values[0].entries());
            (Index::Sorted(sorted), ids)
        } else {
            // Either side may ask for blanks to be ignored: a CHAR has none of its own.
            let mut index = KeyIndex::new(
                keys.iter().map(|key| if key.left.op == expr::Op::Unpadded { &key.left } else { &key.right }),
            );
            let mut insert = |start: usize| -> Result<_> {
                columnar::task::checkpoint()?;
                let rows = INSERTED_ROWS.min(batch.rows - start);
                Ok(index.insert(
                    &key_values.iter().map(|key| key.slice(start, rows)).collect::<Vec<_>>(),
                    rows,
                    &mut KeyCache::default(),
                ))
            };
            let mut ids = insert(0)?;
            (INSERTED_ROWS..batch.rows)
                .step_by(INSERTED_ROWS)
                .try_for_each(|start| insert(start).map(|more| ids.extend(more)))?;
            (Index::Hashed(index), ids)
        };
        let distinct = ids.iter().filter(|&&id| id != ABSENT).max().map_or(0, |&last| last as usize + 1);
        let mut unique = ids.iter().zip(0..).all(|(&id, row)| id == row);
        for nulls in keys
            .iter()
            .zip(&key_values)
            .filter(|(key, _)| !key.nulls_match)
            .filter_map(|(_, values)| values.entries().nulls.as_ref())
        {
            (!nulls.inner()).set_indices().for_each(|row| ids[row] = ABSENT);
            unique = false;
        }
        let pads = kind.keeps_unmatched_left() && kind.yields_right();
        let column =
            |values: &Vector| Dictionary::new(if pads { values.flat().with_null_entry() } else { values.flat() });
        let flags = if kind.keeps_unmatched_right() || !kind.yields_left() { batch.rows } else { 0 };
        Ok(Self {
            rows: batch.rows,
            columns: batch.columns[..kept].iter().map(column).collect(),
            lists: (!unique).then(|| Lists::new(&ids, distinct)),
            index,
            matched: (0..flags).map(|_| AtomicBool::new(false)).collect(),
        })
    }

    /// Each row's key id, or [`ABSENT`].
    pub fn find(&self, keys: &[Vector], rows: usize, cache: &mut KeyCache) -> Vec<u32> {
        match &self.index {
            Index::Hashed(index) => index.find(keys, rows, cache),
            Index::Sorted(sorted) => sorted.find(&keys[0].flat()),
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

    #[inline]
    pub fn of(&self, id: u32) -> &[u32] {
        &self.rows[self.starts[id as usize] as usize..self.starts[id as usize + 1] as usize]
    }
}
