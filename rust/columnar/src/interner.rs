use foldhash::fast::RandomState;

use crate::select::{positions, prefetch, rows_where};
use crate::slots::{TaggedSlots, WARMED_ROWS};
use crate::{ABSENT, BLOCK_ROWS, Strings, StringsBuilder};

/// Numbers distinct strings from 0, in the order first seen.
#[derive(Debug)]
pub struct Interner {
    slots: TaggedSlots,
    entries: StringsBuilder,
    hasher: RandomState,
    /// Whether most of the latest strings were known.
    mostly_finds: bool,
}

impl Default for Interner {
    fn default() -> Self {
        let (entries, hasher, mostly_finds) = Default::default();
        Self { slots: TaggedSlots::with_room(0), entries, hasher, mostly_finds }
    }
}

impl Interner {
    pub fn len(&self) -> usize {
        self.entries.views().len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn memory(&self) -> usize {
        self.slots.memory() + self.entries.memory()
    }

    pub fn finish(self) -> Strings {
        self.entries.finish()
    }

    pub fn insert(&mut self, strings: &Strings) -> Vec<u32> {
        let mut ids = Vec::with_capacity(strings.len());
        for start in (0..strings.len()).step_by(BLOCK_ROWS) {
            ids.extend(self.insert_block(&strings.slice(start, BLOCK_ROWS.min(strings.len() - start))));
        }
        ids
    }

    fn insert_block(&mut self, strings: &Strings) -> Vec<u32> {
        let (tags, known) = (self.tags(strings), self.len());
        let mut ids = if self.mostly_finds { self.find_tagged(strings, &tags) } else { vec![ABSENT; tags.len()] };
        for rows in positions(&ids, |id| id == ABSENT).chunks(WARMED_ROWS) {
            if !self.slots.has_room(self.len() + rows.len()) {
                self.slots = self.slots.grown(self.len() + rows.len());
            }
            self.slots.warm(rows.iter().map(|&row| tags[row as usize]));
            for row in rows.iter().map(|&row| row as usize) {
                let next = self.len() as u32;
                let is_key = |id| id == next || self.entries.equals(id as usize, strings, row);
                ids[row] = self.slots.find_or_insert(tags[row], next, is_key);
                if ids[row] == next {
                    self.entries.push_from(strings, row);
                }
            }
        }
        self.mostly_finds = (self.len() - known) * 3 < tags.len() * 2;
        ids
    }

    /// The id of each string, or [`ABSENT`].
    pub fn find(&self, strings: &Strings) -> Vec<u32> {
        self.find_tagged(strings, &self.tags(strings))
    }

    /// Reads the slots, then the views, then the bytes, each for all rows, so that each kind's misses overlap.
    fn find_tagged(&self, strings: &Strings, tags: &[u32]) -> Vec<u32> {
        let mut ids = self.slots.candidates(tags);
        let (own, theirs) = (self.entries.views(), strings.views());
        let Some(last) = own.len().checked_sub(1) else { return ids };
        let open = rows_where(ids.len(), |row| {
            (ids[row] != ABSENT) & Strings::may_differ(own[last.min(ids[row] as usize)], theirs[row])
        });
        for rows in open.chunks(WARMED_ROWS) {
            let stored = rows.iter().map(|&row| self.entries.bytes(ids[row as usize] as usize));
            stored.flat_map(|bytes| bytes.first().into_iter().chain(bytes.last())).for_each(prefetch);
            for row in rows.iter().map(|&row| row as usize) {
                let is_key = |id: u32| self.entries.equals(id as usize, strings, row);
                if !is_key(ids[row]) {
                    ids[row] = self.slots.find(tags[row], is_key);
                }
            }
        }
        ids
    }

    fn tags(&self, strings: &Strings) -> Vec<u32> {
        // Multiplying spreads keys that differ in a few bytes, which linear probing needs.
        let hash = |row| (strings.hash(row, &self.hasher).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) as u32;
        (0..strings.len()).map(hash).collect()
    }
}
