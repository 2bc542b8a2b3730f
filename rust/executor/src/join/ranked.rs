//! Integer keys that fill a fair part of their range, as a bitmap. A key's id is the number of keys below it.
//!
//! That takes two bits for each value of the range, so it stays in cache where an array or a hash table would not.

use columnar::select::{fetch_words, map_pairs, min_max, offsets};
use columnar::{ABSENT, Array};

/// Up to this range, an array of ids is in cache too, and quicker.
const ARRAY_SPAN: u64 = 1 << 17;
const SPAN_PER_ROW: u64 = 512;

pub(super) struct RankedKeys {
    least: i64,
    /// For each 32 values, which are keys; and above that, how many keys come before. The last value is no key.
    words: Vec<u64>,
}

fn rank(offset: u32, word: u64) -> u32 {
    let up_to = (word as u32) << (31 - offset % 32);
    let id = ((word >> 32) as u32).wrapping_add(up_to.count_ones()).wrapping_sub(1);
    if up_to >> 31 == 1 { id } else { ABSENT }
}

impl RankedKeys {
    /// `None` if another index suits these keys better.
    pub fn new(keys: &Array) -> Option<Self> {
        let valid = keys.without_nulls();
        let (least, greatest) = min_max(valid.ints());
        let span = greatest.abs_diff(least);
        if !(ARRAY_SPAN..(valid.len() as u64 * SPAN_PER_ROW).min(1 << 31)).contains(&span) {
            return None;
        }
        let mut words = vec![0u64; span as usize / 32 + 2];
        for offset in valid.ints().iter().map(|key| key.wrapping_sub(least) as usize) {
            words[offset / 32] |= 1 << (offset % 32);
        }
        let mut before = 0;
        for word in &mut words {
            (*word, before) = (*word | before << 32, before + u64::from(word.count_ones()));
        }
        Some(Self { least, words })
    }

    pub fn len(&self) -> usize {
        (self.words[self.words.len() - 1] >> 32) as usize
    }

    /// Each row's id, or [`ABSENT`].
    pub fn find(&self, keys: &Array) -> Vec<u32> {
        let offsets = offsets(keys.ints(), self.least, (self.words.len() * 32 - 1) as u32);
        let mut ids = map_pairs(&offsets, &fetch_words(&self.words, &offsets), rank);
        keys.null_rows().into_iter().for_each(|row| ids[row as usize] = ABSENT);
        ids
    }
}
