//! Where partitions, and groups of peers, begin in sorted rows.

use std::ops::Range;

use columnar::select::positions;
use columnar::{Array, Values, Vector, float_order};

/// Marks the rows that differ from the row before.
fn mark_changes(key: &Array, changed: &mut [bool]) {
    fn mark<T: PartialEq>(values: impl Iterator<Item = T> + Clone, key: &Array, changed: &mut [bool]) {
        let pairs = changed.iter_mut().skip(1).zip(values.clone().zip(values.skip(1)));
        match &key.nulls {
            None => pairs.for_each(|(changed, (before, own))| *changed |= before != own),
            Some(nulls) => pairs.enumerate().for_each(|(row, (changed, (before, own)))| {
                *changed |= nulls.is_valid(row) != nulls.is_valid(row + 1) || nulls.is_valid(row) && before != own;
            }),
        }
    }
    match &key.values {
        Values::Int(values) => mark(values.iter(), key, changed),
        Values::Wide(values) => mark(values.iter(), key, changed),
        Values::Float(values) => mark(values.iter().map(|&value| float_order(value)), key, changed),
        Values::Text(values) => mark(values.iter(), key, changed),
    }
}

/// The first row of each run of equal keys, and then the number of rows.
pub(super) struct Runs(Vec<u32>);

impl Runs {
    pub fn new(keys: &[Vector], rows: usize) -> Self {
        let mut changed = vec![false; rows + 1];
        keys.iter().for_each(|key| mark_changes(&key.flat(), &mut changed[..rows]));
        (changed[0], changed[rows]) = (true, true);
        Self(positions(&changed, |changed| changed))
    }

    pub fn iter(&self) -> impl Iterator<Item = Range<usize>> {
        self.0.windows(2).map(|pair| pair[0] as usize..pair[1] as usize)
    }

    /// Where the run with this row starts.
    pub fn start_of(&self, row: usize) -> usize {
        self.0[self.0.partition_point(|&start| start as usize <= row) - 1] as usize
    }

    /// For each row, where its run ends.
    pub fn ends(&self) -> impl Iterator<Item = usize> {
        self.iter().flat_map(|run| std::iter::repeat_n(run.end, run.len()))
    }
}
