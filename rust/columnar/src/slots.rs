//! The slots of a hash table with linear probing. Each is a 32-bit tag above an id plus one, or 0 when free.
//! A tag's low bits say where it belongs. Whoever owns the table keeps the keys, and compares them.

use std::hint::select_unpredictable;

use crate::ABSENT;
use crate::select::{gather, map, map_pairs, pair_positions, prefetch};

/// Rows whose slots are fetched together, and are still in cache when they are probed.
pub const WARMED_ROWS: usize = 256;

#[derive(Debug)]
pub struct TaggedSlots(Vec<u64>);

fn id_if_tagged(held: u64, tag: u32) -> u32 {
    select_unpredictable((held >> 32) as u32 == tag, (held as u32).wrapping_sub(1), ABSENT)
}

/// Whether the slot is another key's.
fn is_in_the_way(held: u64, tag: u32) -> bool {
    ((held >> 32) as u32 != tag) & (held != 0)
}

impl TaggedSlots {
    /// While it fits in cache a sparse table is free, and spares the mispredicted second probe.
    pub fn with_room(keys: usize) -> Self {
        Self(vec![0; (keys * 2).max((keys * 6).min(1 << 16)).max(16).next_power_of_two()])
    }

    pub fn memory(&self) -> usize {
        self.0.len() * 8
    }

    pub fn has_room(&self, keys: usize) -> bool {
        keys * if self.0.len() < 1 << 16 { 6 } else { 3 } <= self.0.len() * 2
    }

    /// The same entries, with room for so many. They move in the order of their slots, so nothing misses the cache.
    pub fn grown(&self, keys: usize) -> Self {
        let mut grown = Self::with_room(keys);
        for slots in self.0.chunks(crate::BLOCK_ROWS) {
            gather(slots, &crate::select::positions(slots, |held| held != 0))
                .into_iter()
                .for_each(|held| grown.place(held));
        }
        grown
    }

    #[inline]
    fn place(&mut self, entry: u64) {
        let mask = self.0.len() - 1;
        let mut slot = (entry >> 32) as usize & mask;
        while self.0[slot] != 0 {
            slot = (slot + 1) & mask;
        }
        self.0[slot] = entry;
    }

    /// Enters keys that are all new, under the ids from `first` on.
    pub fn extend(&mut self, tags: &[u32], first: u32) {
        for (tags, first) in tags.chunks(WARMED_ROWS).zip((u64::from(first) + 1..).step_by(WARMED_ROWS)) {
            self.warm(tags.iter().copied());
            tags.iter().zip(first..).for_each(|(&tag, id)| self.place(u64::from(tag) << 32 | id));
        }
    }

    /// Asks for the tags' slots, so that their cache misses overlap.
    #[inline]
    pub fn warm(&self, tags: impl Iterator<Item = u32>) {
        if self.0.len() > 1 << 15 {
            tags.for_each(|tag| prefetch(&self.0[tag as usize & (self.0.len() - 1)]));
        }
    }

    /// For each tag, the first id that has it, or [`ABSENT`]. All try a slot, and then those still open try the next,
    /// so no branch is mispredicted.
    pub fn candidates(&self, tags: &[u32]) -> Vec<u32> {
        let mask = self.0.len() as u32 - 1;
        let fetch = |tags: &[u32], distance: u32| gather(&self.0, &map(tags, |tag| tag.wrapping_add(distance) & mask));
        let held = fetch(tags, 0);
        let (mut ids, mut open) = (map_pairs(&held, tags, id_if_tagged), pair_positions(&held, tags, is_in_the_way));
        for distance in 1.. {
            if open.is_empty() {
                break;
            }
            let tags = gather(tags, &open);
            let held = fetch(&tags, distance);
            open.iter().zip(map_pairs(&held, &tags, id_if_tagged)).for_each(|(&row, id)| ids[row as usize] = id);
            open = gather(&open, &pair_positions(&held, &tags, is_in_the_way));
        }
        ids
    }

    /// The id that has the tag and passes `is_key`, or [`ABSENT`].
    #[inline]
    pub fn find(&self, tag: u32, is_key: impl Fn(u32) -> bool) -> u32 {
        let slots = (tag as usize..).map(|slot| self.0[slot & (self.0.len() - 1)]).take_while(|&held| held != 0);
        slots.map(|held| id_if_tagged(held, tag)).find(|&id| id != ABSENT && is_key(id)).unwrap_or(ABSENT)
    }

    /// The key's id. If it has none it gets `next`, which `is_key` must accept too: that way nothing branches on
    /// whether a key is new, which is as good as random.
    #[inline(always)]
    pub fn find_or_insert(&mut self, tag: u32, next: u32, is_key: impl Fn(u32) -> bool) -> u32 {
        let (mask, new) = (self.0.len() - 1, u64::from(tag) << 32 | u64::from(next + 1));
        let mut slot = tag as usize & mask;
        loop {
            let entry = select_unpredictable(self.0[slot] == 0, new, self.0[slot]);
            if (entry >> 32) as u32 == tag && is_key(entry as u32 - 1) {
                self.0[slot] = entry;
                return entry as u32 - 1;
            }
            slot = (slot + 1) & mask;
        }
    }
}
