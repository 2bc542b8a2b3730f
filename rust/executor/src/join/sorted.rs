//! The right side of a merge join: its distinct keys in order, which the left side's keys are walked along.

use columnar::select::gather;
use columnar::sort::ascending_rows;
use columnar::{ABSENT, Array};

/// A key's id is its position.
pub(super) struct SortedKeys(Vec<i64>);

impl SortedKeys {
    /// Also returns each row's id. Only rows from an unsorted region need sorting.
    pub fn new(keys: &Array) -> (Self, Vec<u32>) {
        let (values, mut rows) = (keys.ints(), keys.valid_rows());
        if !rows.is_sorted_by_key(|&row| values[row as usize]) {
            rows = gather(&rows, &ascending_rows(&keys.take(&rows)));
        }
        let (mut distinct, mut ids) = (Vec::with_capacity(rows.len()), vec![ABSENT; values.len()]);
        for row in rows.into_iter().map(|row| row as usize) {
            if distinct.last() != Some(&values[row]) {
                distinct.push(values[row]);
            }
            ids[row] = distinct.len() as u32 - 1;
        }
        (Self(distinct), ids)
    }

    /// Each row's id, or [`ABSENT`].
    pub fn find(&self, keys: &Array) -> Vec<u32> {
        let (values, own) = (keys.ints(), self.0.as_slice());
        let (least, greatest) = columnar::select::min_max(values);
        let (mut at, end) = (own.partition_point(|&key| key < least), own.partition_point(|&key| key <= greatest));
        let mut ids = vec![ABSENT; values.len()];
        if values.is_sorted() && end - at <= values.len() * 8 {
            let mut row = 0;
            // Which side is behind is as good as random, so this does not branch on it.
            while row < values.len() && at < end {
                let (value, key) = (values[row], own[at]);
                ids[row] = std::hint::select_unpredictable(value == key, at as u32, ABSENT);
                (row, at) = (row + usize::from(value <= key), at + usize::from(value > key));
            }
        } else {
            ids.iter_mut().zip(values).for_each(|(id, value)| {
                *id = own[at..end].binary_search(value).map_or(ABSENT, |found| (at + found) as u32)
            });
        }
        keys.null_rows().into_iter().for_each(|row| ids[row as usize] = ABSENT);
        ids
    }
}
