use foldhash::fast::RandomState;

use crate::strings::INLINE_BYTES;
use crate::{ABSENT, Strings, StringsBuilder};

const WARMED_ROWS: usize = 128;

/// Numbers distinct strings from 0, in the order first seen.
#[derive(Debug)]
pub struct Interner {
    /// Open addressing; a slot is 32 bits of hash above `id + 1`, or 0 when free.
    slots: Vec<u64>,
    entries: StringsBuilder,
    hasher: RandomState,
}

impl Default for Interner {
    fn default() -> Self {
        Self { slots: vec![0; 64], entries: StringsBuilder::default(), hasher: RandomState::default() }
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
        self.slots.len() * 8 + self.entries.memory()
    }

    pub fn finish(self) -> Strings {
        self.entries.finish()
    }

    pub fn insert(&mut self, strings: &Strings) -> Vec<u32> {
        let mut ids = self.hashes(strings);
        for (ids, first) in ids.chunks_mut(WARMED_ROWS).zip((0..).step_by(WARMED_ROWS)) {
            self.warm(ids);
            for (id, row) in ids.iter_mut().zip(first..) {
                let hash = *id;
                *id = self.probe(hash, strings, row).unwrap_or_else(|slot| self.add(slot, hash, strings, row));
            }
        }
        ids
    }

    /// The id of each string, or [`ABSENT`].
    pub fn find(&self, strings: &Strings) -> Vec<u32> {
        let mut ids = self.hashes(strings);
        for (ids, first) in ids.chunks_mut(WARMED_ROWS).zip((0..).step_by(WARMED_ROWS)) {
            self.warm(ids);
            ids.iter_mut().zip(first..).for_each(|(id, row)| *id = self.probe(*id, strings, row).unwrap_or(ABSENT));
        }
        ids
    }

    /// Touches the slots, then the views, then the bytes that probes will read, so that each kind's misses overlap.
    fn warm(&self, hashes: &[u32]) {
        if self.len() < 1 << 15 {
            return;
        }
        let candidate = |&hash: &u32| {
            let held = self.slots[hash as usize & (self.slots.len() - 1)];
            std::hint::select_unpredictable((held >> 32) as u32 == hash, (held as u32).saturating_sub(1), 0) as usize
        };
        let ids: Vec<_> = hashes.iter().map(candidate).collect();
        if ids.iter().fold(0, |longest, &id| longest.max(self.entries.views()[id] as u32)) as usize > INLINE_BYTES {
            let ends =
                |&id: &usize| Some(self.entries.bytes(id)).and_then(|bytes| Some(bytes.first()? ^ bytes.last()?));
            std::hint::black_box(ids.iter().filter_map(ends).fold(0, |sum, byte| sum ^ byte));
        }
    }

    /// A pass of its own, so that the cache misses of the probes that follow overlap.
    fn hashes(&self, strings: &Strings) -> Vec<u32> {
        // Multiplying spreads keys that differ in a few bytes, which linear probing needs.
        let hash = |row| (strings.hash(row, &self.hasher).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) as u32;
        (0..strings.len()).map(hash).collect()
    }

    /// The string's id, or the free slot where it belongs.
    #[inline(always)]
    fn probe(&self, hash: u32, strings: &Strings, row: usize) -> Result<u32, usize> {
        let mask = self.slots.len() - 1;
        let mut slot = hash as usize & mask;
        loop {
            let held = self.slots[slot];
            if held == 0 {
                return Err(slot);
            }
            if (held >> 32) as u32 == hash && self.entries.equals(held as u32 as usize - 1, strings, row) {
                return Ok(held as u32 - 1);
            }
            slot = (slot + 1) & mask;
        }
    }

    fn add(&mut self, slot: usize, hash: u32, strings: &Strings, row: usize) -> u32 {
        self.entries.push_from(strings, row);
        let count = self.len();
        self.slots[slot] = u64::from(hash) << 32 | count as u64;
        // While it fits in cache a sparse table is free, and spares the mispredicted second probe.
        let sparseness = if count < 1 << 10 {
            16
        } else if count < 1 << 15 {
            4
        } else {
            2
        };
        if count * sparseness > self.slots.len() {
            let mut slots = vec![0; self.slots.len() * 2];
            let mask = slots.len() - 1;
            for &held in self.slots.iter().filter(|&&held| held != 0) {
                let mut slot = (held >> 32) as usize & mask;
                while slots[slot] != 0 {
                    slot = (slot + 1) & mask;
                }
                slots[slot] = held;
            }
            self.slots = slots;
        }
        count as u32 - 1
    }
}
