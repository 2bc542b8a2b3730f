//! A table of keys made of 64-bit words.
//!
//! Each word is stored as its offset in the range seen so far, in as few bits as that needs, and these are packed
//! together. While the packed keys are dense enough they index an array; otherwise they are hashed. When a value
//! falls outside its range, the range grows with room to spare and the keys are packed again.

use std::borrow::Cow;
use std::hint::select_unpredictable;

use columnar::hash::mix;
use columnar::select::{gather, greatest, map, min_max, offsets, positions};
use columnar::slots::{TaggedSlots, WARMED_ROWS};
use columnar::{ABSENT, BLOCK_ROWS, vectorized};

/// An array of up to this many bits is always used; a larger one only if it is not too sparse.
const SMALL_ARRAY_BITS: u32 = 17;
const LARGEST_ARRAY_BITS: u32 = 28;
const SLOTS_PER_KEY: usize = 32;
const CACHED_SLOTS: usize = 1 << 22;
/// One word's values for each row. `None` is all zeros.
pub(super) type Word<'a> = Option<Cow<'a, [i64]>>;

#[derive(Clone, Copy, Default)]
struct Field {
    seen: Option<(i64, i64)>,
    base: i64,
    bits: u32,
    /// Where it lies in a packed key.
    part: usize,
    shift: u32,
    /// Kept if keys may be sealed, and while no batch has had a value below an earlier batch's: the least of the latest.
    floor: Option<i64>,
}

impl Field {
    fn mask(&self) -> u64 {
        !u64::MAX.unbounded_shl(self.bits)
    }

    fn value(&self, key: &[u64]) -> i64 {
        self.base.wrapping_add((key[self.part] >> self.shift & self.mask()) as i64)
    }

    fn holds(&self, value: i64) -> bool {
        value.wrapping_sub(self.base) as u64 <= self.mask()
    }

    /// Takes in a range of values. Returns whether the field had to change.
    fn cover(&mut self, (least, greatest): (i64, i64)) -> bool {
        let first = self.seen.is_none();
        self.floor = self.floor.and(self.seen.is_none_or(|(_, high)| least >= high).then_some(least));
        let (least, greatest) = self.seen.map_or((least, greatest), |(low, high)| (low.min(least), high.max(greatest)));
        self.seen = Some((least, greatest));
        let span = greatest.abs_diff(least);
        if !first && span <= self.mask() && self.holds(least) && self.holds(greatest) {
            return false;
        }
        self.bits = span.saturating_add(if first { 0 } else { span / 4 }).bit_width().max(self.bits);
        let from_zero = least >= 0 && greatest as u64 <= self.mask();
        self.base = if from_zero { 0 } else { least.wrapping_sub(((self.mask() - span) / 2).min(span / 8) as i64) };
        true
    }
}

enum Slots {
    /// Each id plus one, by packed key; 0 when free.
    Array(Vec<u32>),
    Hashed(TaggedSlots),
}

pub(super) struct WordTable {
    fields: Vec<Field>,
    /// 64-bit parts in a packed key, and bits in all of them.
    parts: usize,
    bits: u32,
    /// The packed keys, by id.
    keys: Vec<u64>,
    slots: Slots,
    /// The first keys have no slots: they are below this field's floor, so that no row can have them.
    sealed: Option<(usize, usize)>,
    /// How many rows of the last batch had a key that was new in it.
    new_rows: usize,
    /// How many keys to make room for at once.
    pub expected: usize,
}

vectorized! {
    /// Adds a field to packed keys of one part. A value out of range makes its row's id [`ABSENT`].
    fn pack_field(packed: &mut [u64], ids: &mut [u32], values: &[i64], base: i64, mask: u64, shift: u32) {
        for ((packed, id), &value) in packed.iter_mut().zip(ids).zip(values) {
            let offset = value.wrapping_sub(base) as u64;
            *packed |= (offset & mask) << shift;
            *id |= if offset > mask { ABSENT } else { 0 };
        }
    }
}

/// Finds or adds the keys of some rows. It is inlined, so that each usual length of a key has a loop of its own.
#[inline(always)]
fn enter(
    slots: &mut TaggedSlots,
    keys: &mut Vec<u64>,
    parts: usize,
    tag_is_key: bool,
    (packed, tags): (&[u64], &[u32]),
    rows: &[u32],
    ids: &mut [u32],
) {
    let mut count = keys.len() / parts;
    keys.resize((count + rows.len()) * parts, 0);
    let stored = keys.as_mut_slice();
    for rows in rows.chunks(WARMED_ROWS) {
        slots.warm(rows.iter().map(|&row| tags[row as usize]));
        for row in rows.iter().map(|&row| row as usize) {
            let key = &packed[row * parts..][..parts];
            stored[count * parts..][..parts].copy_from_slice(key);
            let is_key =
                |id: u32| tag_is_key || stored[id as usize * parts..][..parts].iter().zip(key).all(|(a, b)| a == b);
            ids[row] = slots.find_or_insert(tags[row], count as u32, is_key);
            count += usize::from(ids[row] as usize == count);
        }
    }
    keys.truncate(count * parts);
}

impl WordTable {
    pub fn new(words: usize) -> Self {
        Self {
            fields: vec![Field::default(); words],
            parts: 1,
            bits: 0,
            keys: Vec::new(),
            slots: Slots::Array(vec![0; 2]),
            sealed: None,
            new_rows: usize::MAX,
            expected: 0,
        }
    }

    /// Keeps the slots in cache for sorted input. [`Self::find`] must not be used after this.
    pub fn seal_passed_keys(&mut self) {
        self.fields.iter_mut().for_each(|field| field.floor = Some(i64::MIN));
    }

    pub fn len(&self) -> usize {
        self.keys.len() / self.parts
    }

    /// How many keys have slots that lie far apart, and are not met in their order.
    pub fn scattered_keys(&self) -> usize {
        match &self.slots {
            Slots::Hashed(_) => self.len() - self.sealed_keys(),
            Slots::Array(slots)
                if slots.len() > CACHED_SLOTS
                    && self.fields.iter().all(|field| field.bits == 0 || field.floor.is_none()) =>
            {
                self.len()
            }
            Slots::Array(_) => 0,
        }
    }

    fn sealed_keys(&self) -> usize {
        self.sealed.map_or(0, |(keys, _)| keys)
    }

    fn seal(&mut self) {
        let passed = |(position, field): (usize, &Field)| {
            let floor = field.floor.filter(|_| self.sealed.is_none_or(|(_, by)| by == position))?;
            let open = self.keys.chunks_exact(self.parts).skip(self.sealed_keys());
            Some((self.sealed_keys() + open.take_while(|key| field.value(key) < floor).count(), position))
        };
        self.sealed = self.fields.iter().enumerate().filter_map(passed).max().filter(|&(keys, _)| keys > 0);
    }

    pub fn memory(&self) -> usize {
        self.keys.len() * 8
            + match &self.slots {
                Slots::Array(slots) => slots.len() * 4,
                Slots::Hashed(slots) => slots.memory(),
            }
    }

    /// The packed keys, row by row; and for each row 0, or [`ABSENT`] if it cannot be in the table.
    fn pack(&self, words: &[Word], rows: usize) -> (Vec<u64>, Vec<u32>) {
        let (mut packed, mut ids) = (vec![0; rows * self.parts], vec![0; rows]);
        for (field, word) in self.fields.iter().zip(words) {
            let values = match word {
                None if field.base == 0 => continue,
                None => &vec![0; rows][..],
                Some(values) => values,
            };
            if self.parts == 1 {
                pack_field(&mut packed, &mut ids, values, field.base, field.mask(), field.shift);
            } else {
                let mut part = vec![0; rows];
                pack_field(&mut part, &mut ids, values, field.base, field.mask(), field.shift);
                packed.chunks_exact_mut(self.parts).zip(part).for_each(|(key, part)| key[field.part] |= part);
            }
        }
        (packed, ids)
    }

    /// Lays the fields out anew, and packs the keys that the `old` fields described again.
    fn repack(&mut self, old: &[Field]) {
        let (count, old_parts, mut used) = (self.len(), self.parts, 0);
        (self.parts, self.bits) = (1, 0);
        for field in self.fields.iter_mut().filter(|field| field.bits > 0) {
            if used + field.bits > 64 {
                (self.parts, used) = (self.parts + 1, 0);
            }
            (field.part, field.shift) = (self.parts - 1, used);
            used += field.bits;
            self.bits += field.bits;
        }
        let repacked = |table: &Self, keys: &[u64]| {
            let unpacked = |field: &Field| {
                (field.bits > 0 || field.base != 0)
                    .then(|| keys.chunks_exact(old_parts).map(|key| field.value(key)).collect())
            };
            table.pack(&old.iter().map(unpacked).collect::<Vec<_>>(), keys.len() / old_parts).0
        };
        // Keys never get shorter, so going backwards by blocks works in place.
        self.keys.resize(count * self.parts, 0);
        for start in (0..count).step_by(BLOCK_ROWS).rev() {
            let block = repacked(self, &self.keys[start * old_parts..count.min(start + BLOCK_ROWS) * old_parts]);
            self.keys[start * self.parts..][..block.len()].copy_from_slice(&block);
        }
    }

    /// Makes slots with room for `more` keys, and enters those that there are.
    fn rebuild(&mut self, more: usize, keeps_tags: bool) {
        let expected = self.expected.max(self.len() + more);
        if self.bits <= SMALL_ARRAY_BITS
            || self.bits <= LARGEST_ARRAY_BITS && 1 << self.bits <= expected * SLOTS_PER_KEY
        {
            let mut slots = vec![0; (1 << self.bits) + 1];
            self.keys.iter().zip(1..).for_each(|(&key, id)| slots[key as usize] = id);
            (self.slots, self.sealed) = (Slots::Array(slots), None);
            return;
        }
        let open_from = self.sealed_keys();
        self.seal();
        let (sealed, room) = (self.sealed_keys(), expected - self.sealed_keys());
        self.slots = Slots::Hashed(match &self.slots {
            Slots::Hashed(slots) if keeps_tags && sealed == open_from => slots.grown(room),
            _ => {
                let mut slots = TaggedSlots::with_room(room);
                slots.extend(&self.tags(&self.keys[sealed * self.parts..]), sealed as u32);
                slots
            }
        });
    }

    /// Keys of up to 32 bits are scrambled without loss, so that equal tags need no look at the keys.
    fn tags(&self, packed: &[u64]) -> Vec<u32> {
        let scramble = |key: u32| {
            let key = (key ^ key >> 16).wrapping_mul(0x7FEB_352D);
            let key = (key ^ key >> 15).wrapping_mul(0x846C_A68B);
            key ^ key >> 16
        };
        match self.parts {
            1 if self.bits <= 32 => map(packed, |key| scramble(key as u32)),
            1 => map(packed, |key| mix(key) as u32),
            2 => map(packed.as_chunks().0, |[first, second]| mix(mix(first) ^ second) as u32),
            parts => {
                packed.chunks_exact(parts).map(|key| key.iter().fold(0, |hash, part| mix(hash ^ part)) as u32).collect()
            }
        }
    }

    /// Each key's id or [`ABSENT`].
    fn find_hashed(&self, slots: &TaggedSlots, packed: &[u64], tags: &[u32]) -> Vec<u32> {
        let mut ids = slots.candidates(tags);
        if self.bits > 32 {
            let (found, parts) = (positions(&ids, |id| id != ABSENT), self.parts);
            let differences = |part: usize| {
                let differs = |&row: &u32| {
                    self.keys[ids[row as usize] as usize * parts + part] ^ packed[row as usize * parts + part]
                };
                found.iter().map(differs).fold(0, |any, bits| any | bits)
            };
            // Two keys have the same tag.
            if (0..parts).any(|part| differences(part) != 0) {
                for row in found.into_iter().map(|row| row as usize) {
                    ids[row] = slots.find(tags[row], |id| {
                        self.keys[id as usize * parts..][..parts] == packed[row * parts..][..parts]
                    });
                }
            }
        }
        ids
    }

    /// Looks keys of a single word up in the array as they are, with nothing to pack.
    fn find_directly(&self, words: &[Word]) -> Option<Vec<u32>> {
        let (Slots::Array(slots), [Some(values), rest @ ..], [field, others @ ..]) =
            (&self.slots, words, self.fields.as_slice())
        else {
            return None;
        };
        let alone = rest.iter().all(Option::is_none) && others.iter().all(|other| other.base == 0 && other.bits == 0);
        let found = || {
            // One slot more than the keys need stays free, for the values that are out of range.
            map(&gather(slots, &offsets(values, field.base, slots.len() as u32 - 1)), |id| id.wrapping_sub(1))
        };
        alone.then(found)
    }

    pub fn insert(&mut self, words: &[Word], rows: usize) -> Vec<u32> {
        if rows == 0 {
            return Vec::new();
        }
        // Once keys have stopped coming, most batches bring none.
        if self.new_rows == 0
            && let Some(ids) = self.find_directly(words).filter(|ids| greatest(ids) != ABSENT)
        {
            return ids;
        }
        let known = self.len();
        let ids = self.insert_packed(words, rows);
        self.new_rows = ids.iter().filter(|&&id| id >= known as u32).count();
        ids
    }

    fn insert_packed(&mut self, words: &[Word], rows: usize) -> Vec<u32> {
        let old = self.fields.clone();
        let changed = self
            .fields
            .iter_mut()
            .zip(words)
            .fold(false, |changed, (field, word)| changed | field.cover(word.as_deref().map_or((0, 0), min_max)));
        if changed {
            self.repack(&old);
        }
        let reopened = self.sealed.take_if(|(_, by)| self.fields[*by].floor.is_none()).is_some();
        let needed = self.len() - self.sealed_keys() + rows;
        if changed || reopened || matches!(&self.slots, Slots::Hashed(slots) if !slots.has_room(needed)) {
            self.rebuild(rows, !changed && !reopened);
        }
        let (packed, mut ids) = self.pack(words, rows);
        let tags = if let Slots::Hashed(_) = self.slots { self.tags(&packed) } else { Vec::new() };
        let open = match &self.slots {
            Slots::Hashed(slots) if self.new_rows < rows / 8 => {
                ids = self.find_hashed(slots, &packed, &tags);
                positions(&ids, |id| id == ABSENT)
            }
            Slots::Hashed(_) => (0..rows as u32).collect(),
            Slots::Array(_) => Vec::new(),
        };
        let (mut count, keys) = (self.len() as u32, &mut self.keys);
        match &mut self.slots {
            Slots::Array(slots) => {
                ids = map(&gather(slots, &map(&packed, |key| key as u32)), |id| id.wrapping_sub(1));
                if greatest(&ids) == ABSENT {
                    // Whether a key is new is as good as random, so this does not branch on it.
                    keys.resize(count as usize + rows, 0);
                    for (id, &key) in ids.iter_mut().zip(&packed) {
                        let held = slots[key as usize];
                        keys[count as usize] = key;
                        count += u32::from(held == 0);
                        let held = select_unpredictable(held == 0, count, held);
                        (slots[key as usize], *id) = (held, held - 1);
                    }
                    keys.truncate(count as usize);
                }
            }
            Slots::Hashed(slots) => match self.parts {
                1 if self.bits <= 32 => enter(slots, keys, 1, true, (&packed, &tags), &open, &mut ids),
                1 => enter(slots, keys, 1, false, (&packed, &tags), &open, &mut ids),
                2 => enter(slots, keys, 2, false, (&packed, &tags), &open, &mut ids),
                parts => enter(slots, keys, parts, false, (&packed, &tags), &open, &mut ids),
            },
        }
        ids
    }

    pub fn find(&self, words: &[Word], rows: usize) -> Vec<u32> {
        if let Some(ids) = self.find_directly(words) {
            return ids;
        }
        let (packed, mut ids) = self.pack(words, rows);
        match &self.slots {
            Slots::Array(slots) => {
                ids.iter_mut().zip(&packed).for_each(|(id, &key)| *id |= slots[key as usize].wrapping_sub(1))
            }
            Slots::Hashed(slots) => {
                let found = self.find_hashed(slots, &packed, &self.tags(&packed));
                ids.iter_mut().zip(found).for_each(|(id, found)| *id |= found);
            }
        }
        ids
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn ascending_keys_are_sealed_and_still_found_when_they_return() {
        let (mut table, mut expected) = (WordTable::new(2), HashMap::new());
        table.seal_passed_keys();
        for batch in (0..300).chain([7, 299, 300]) {
            let times: Vec<i64> = (0..=100).map(|row| (batch * 100 + row) / 7 * 1_000_000).collect();
            let codes: Vec<i64> = (0..=100).map(|row| row % 3).collect();
            let ids = table.insert(&[Some(times[..].into()), Some(codes[..].into())], times.len());
            let number = |key| {
                let next = expected.len() as u32;
                *expected.entry(key).or_insert(next)
            };
            assert!(ids.into_iter().eq(times.into_iter().zip(codes).map(number)), "batch {batch}");
            assert!(batch != 298 || table.sealed_keys() > table.len() / 2);
        }
    }

    #[test]
    fn ids_match_a_hash_map_as_ranges_grow() {
        for seed in 0..40u64 {
            let (mut table, mut expected) = (WordTable::new(3), HashMap::new());
            for batch in 0..12 {
                let spread = (mix(seed) % 6 * batch).min(63) as u32;
                let word = |word: u64| {
                    (0..200).map(|row| (mix(mix(seed + word) + row * batch) as i64 % 9) << spread).collect::<Vec<_>>()
                };
                let columns = [word(0), word(1), if batch % 3 == 0 { vec![0; 200] } else { word(2) }];
                let words = [
                    Some(columns[0][..].into()),
                    Some(columns[1][..].into()),
                    (batch % 3 != 0).then(|| columns[2][..].into()),
                ];
                let keys = || (0..200).map(|row| columns.each_ref().map(|column| column[row]));
                assert!(
                    table
                        .find(&words, 200)
                        .into_iter()
                        .eq(keys().map(|key| expected.get(&key).copied().unwrap_or(ABSENT)))
                );
                let number = |key| {
                    let next = expected.len() as u32;
                    *expected.entry(key).or_insert(next)
                };
                assert!(table.insert(&words, 200).into_iter().eq(keys().map(number)), "seed {seed}");
            }
        }
    }
}
