//! Numbers integer keys that come in order. A new key is one that differs from the row before, so there is no table.

use std::collections::BTreeMap;

use columnar::select::pair_positions;

/// A batch with more ascending stretches than this is taken to be in no order.
const STRETCHES: usize = 4;

/// Keys that came one after another, from the one that it is filed under.
struct Run {
    first_id: u32,
    last: i64,
    last_id: u32,
}

/// Runs may come in any order, as a thread's morsels do, as long as they overlap at most in their ends.
#[derive(Default)]
pub(super) struct AscendingKeys {
    runs: BTreeMap<i64, Run>,
    count: u32,
}

impl AscendingKeys {
    pub fn len(&self) -> usize {
        self.count as usize
    }

    /// Each row's id. After `None`, which says that the keys are out of order, it is of no more use.
    pub fn insert(&mut self, keys: &[i64]) -> Option<Vec<u32>> {
        let Some(later) = keys.get(1..) else { return Some(Vec::new()) };
        let ends =
            Some(pair_positions(later, keys, |key, before| key < before)).filter(|ends| ends.len() < STRETCHES)?;
        let mut ids = Vec::with_capacity(keys.len());
        for end in ends.into_iter().map(|row| row as usize + 1).chain([keys.len()]) {
            self.add_stretch(&keys[ids.len()..end], &mut ids)?;
        }
        Some(ids)
    }

    fn add_stretch(&mut self, keys: &[i64], ids: &mut Vec<u32>) -> Option<()> {
        let (first, last) = (keys[0], keys[keys.len() - 1]);
        let before = self.runs.range(..=first).next_back().filter(|(_, run)| run.last >= first);
        let after = self.runs.range(first..=last).find(|&(&start, _)| start > first);
        if before.is_some_and(|(_, run)| run.last > first) || after.is_some_and(|(&start, _)| start < last) {
            return None;
        }
        // Rows that repeat the end of the run before, or the start of the run after, have its ids.
        let head = before.map_or(0, |_| keys.partition_point(|&key| key == first));
        let tail = after.map_or(keys.len(), |_| keys.partition_point(|&key| key < last));
        let start = ids.len();
        ids.resize(start + head, before.map_or(0, |(_, run)| run.last_id));
        let (mut count, mut previous) = (self.count, keys.get(head).map_or(0, |key| !key));
        ids.extend(keys[head..tail].iter().map(|&key| {
            count += u32::from(std::mem::replace(&mut previous, key) != key);
            count - 1
        }));
        ids.resize(start + keys.len(), after.map_or(0, |(_, run)| run.first_id));
        let (filed, first_id) = before.map_or((first, ids[start]), |(&filed, run)| (filed, run.first_id));
        self.runs.insert(filed, Run { first_id, last, last_id: ids[ids.len() - 1] });
        self.count = count;
        Some(())
    }
}
