//! The hashed side of a join.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::buffer::ScalarBuffer;
use columnar::select::{gather, has};
use columnar::{ABSENT, Array, Batch, Dictionary, Result, Vector, Workers};
use plan::Movement;

use super::Blueprint;
use super::alternatives::ByAlternative;
use super::bands::Bands;
use super::index::Index;
use super::lists::Lists;

/// Its columns are dictionaries, so a match is just a row number, and work further up
/// the pipeline is done once per hashed row.
pub(super) struct JoinTable {
    pub rows: usize,
    /// If the join pads left rows, each ends with a NULL, at position `rows`.
    columns: Vec<Payload>,
    pub index: Index,
    /// `None` if each key is one row's, with its number.
    pub lists: Option<Lists>,
    pub bands: Option<Bands>,
    pub alternatives: Vec<ByAlternative>,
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

impl JoinTable {
    pub fn new(batch: Batch, blueprint: &Blueprint, workers: Workers) -> Result<Self> {
        let &Blueprint { kept, ref keys, ref key_positions, ref join, ref inequalities, ref alternatives, .. } =
            blueprint;
        let workers = workers.for_rows(batch.rows);
        let (kind, key_values) = (&join.kind, batch.project(key_positions));
        let merges = matches!(join.movement, Movement::Collocated { merge: true, .. });
        let (index, ids, distinct) = Index::new(&key_values, keys, merges, workers)?;
        let mut rows = batch.project(&Vec::from_iter(0..kept));
        let only_exists = kept == 0 && !kind.yields_right();
        let needs_lists = has(&ids, ABSENT) || distinct < batch.rows && !only_exists;
        if !needs_lists && kept > 0 && !ids.is_sorted() {
            // In the order of their ids, the rows need no list.
            let mut order = vec![0; batch.rows];
            ids.iter().zip(0..).for_each(|(&id, row)| order[id as usize] = row);
            rows.columns = workers.map(&rows.columns, |column| Ok(column.take(&order)))?;
        }
        let (bands, lists) =
            inequalities.clone().and_then(|inequalities| Bands::new(inequalities, &rows, &ids, distinct)).unzip();
        let pads = kind.keeps_unmatched_left() && kind.yields_right();
        let flags = if kind.keeps_unmatched_right() || !kind.yields_left() { batch.rows } else { 0 };
        Ok(Self {
            rows: batch.rows,
            columns: rows.columns.iter().map(|values| Payload::new(values, pads)).collect(),
            lists: lists.or_else(|| needs_lists.then(|| Lists::new(&ids, distinct, 0..batch.rows as u32))),
            bands,
            alternatives: alternatives
                .clone()
                .map_or(Ok(Vec::new()), |alternatives| alternatives.index(&rows, workers))?,
            index,
            matched: (0..flags).map(|_| AtomicBool::new(false)).collect(),
        })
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
