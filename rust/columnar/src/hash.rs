//! The stable hash behind distribution keys and distinct counts. It is part of the stored format.

use arrow::buffer::ScalarBuffer;
use foldhash::fast::FixedState;
use xxhash_rust::xxh3::xxh3_64;

use crate::select::{gather, map, map_pairs, positions};
use crate::{Array, Values, Vector, float_order, trim_blanks};

/// The finalizer of SplitMix64.
#[inline]
pub fn mix(value: u64) -> u64 {
    let value = (value ^ value >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let value = (value ^ value >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
    value ^ value >> 31
}

/// Values that SQL calls equal hash alike, whatever their width or trailing blanks. NULL hashes to 0.
pub fn hash_array(array: &Array) -> Vec<u64> {
    let mut hashes: Vec<u64> = match &array.values {
        Values::Int(values) => map(values, |value| mix(value as u64)),
        Values::Wide(values) => {
            let excess = |value: i128| (value.wrapping_sub(i128::from(value as i64)) >> 64) as u64;
            values.iter().map(|&value| mix(value as u64 ^ mix(excess(value)))).collect()
        }
        Values::Float(values) => values.iter().map(|&value| mix(float_order(value) as u64)).collect(),
        Values::Text(values) => values.iter().map(|text| xxh3_64(trim_blanks(text).as_bytes())).collect(),
    };
    array.null_rows().into_iter().for_each(|row| hashes[row as usize] = 0);
    hashes
}

pub fn hash_vector(vector: &Vector) -> Vec<u64> {
    match vector {
        Vector::Coded(codes, dictionary) if dictionary.entries.len() < codes.len() => {
            gather(&hash_array(&dictionary.entries), codes)
        }
        _ => hash_array(&vector.flat()),
    }
}

/// For each of `parts` parts, the rows whose hashes fall in it.
pub fn partition(hashes: &[u64], parts: usize) -> Vec<Vec<u32>> {
    let part_of = |hash: u64| ((hash >> 32) * parts as u64) >> 32;
    if parts <= 8 {
        return (0..parts as u64).map(|part| positions(hashes, |hash| part_of(hash) == part)).collect();
    }
    let mut rows: Vec<_> = (0..parts).map(|_| Vec::with_capacity(hashes.len() / parts * 9 / 8)).collect();
    for (&hash, row) in hashes.iter().zip(0..) {
        rows[part_of(hash) as usize].push(row);
    }
    rows
}

/// A word for each value, the same for those that SQL calls equal.
pub fn key_words(key: &Vector) -> ScalarBuffer<i64> {
    let array = match key {
        Vector::Coded(codes, dictionary) if dictionary.entries.len() < codes.len() => {
            return gather(&key_words(&Vector::Flat(dictionary.entries.clone())), codes).into();
        }
        _ => key.flat(),
    };
    let mut words: Vec<i64> = match &array.values {
        Values::Int(values) if array.nulls.is_none() => return values.clone(),
        Values::Int(values) => values.to_vec(),
        Values::Wide(values) => values.iter().map(|&value| value as i64).collect(),
        Values::Float(values) => values.iter().map(|&value| float_order(value)).collect(),
        Values::Text(values) => {
            let (values, hasher) = (values.without_trailing_blanks(), FixedState::default());
            (0..values.len()).map(|row| values.hash(row, &hasher) as i64).collect()
        }
    };
    array.null_rows().into_iter().for_each(|row| words[row as usize] = i64::MIN);
    words.into()
}

/// Of several columns together. It is not part of the stored format.
pub fn hash_keys(keys: &[Vector], rows: usize) -> Vec<u64> {
    // Started from 0, one integer would hash as the tables that it is then looked up in hash it.
    let start = vec![0x9E37_79B9_7F4A_7C15; rows];
    keys.iter().fold(start, |hashes, key| map_pairs(&hashes, &key_words(key), |hash, word| mix(hash ^ word as u64)))
}
