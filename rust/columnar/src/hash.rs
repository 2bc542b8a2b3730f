//! The stable hash behind distribution keys and distinct counts. It is part of the stored format.

use xxhash_rust::xxh3::xxh3_64;

use crate::select::gather;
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
        Values::Int(values) => values.iter().map(|&value| mix(value as u64)).collect(),
        Values::Wide(values) => {
            let excess = |value: i128| (value.wrapping_sub(i128::from(value as i64)) >> 64) as u64;
            values.iter().map(|&value| mix(value as u64 ^ mix(excess(value)))).collect()
        }
        Values::Float(values) => values.iter().map(|&value| mix(float_order(value) as u64)).collect(),
        Values::Text(values) => values.iter().map(|text| xxh3_64(trim_blanks(text).as_bytes())).collect(),
    };
    if let Some(nulls) = &array.nulls {
        (!nulls.inner()).set_indices().for_each(|row| hashes[row] = 0);
    }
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
    let mut rows: Vec<_> = (0..parts).map(|_| Vec::with_capacity(hashes.len() / parts * 9 / 8)).collect();
    for (&hash, row) in hashes.iter().zip(0..) {
        rows[(((hash >> 32) * parts as u64) >> 32) as usize].push(row);
    }
    rows
}

/// Of several columns together. It is not part of the stored format.
pub fn hash_keys(keys: &[Vector], rows: usize) -> Vec<u64> {
    let mut hashes = vec![0; rows];
    keys.iter()
        .for_each(|key| hashes.iter_mut().zip(hash_vector(key)).for_each(|(hash, own)| *hash = mix(*hash ^ own)));
    hashes
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Strings;

    #[test]
    fn hashes_never_change() {
        assert_eq!(hash_array(&vec![1i64].into()), [0x5692_161D_100B_05E5]);
        assert_eq!(hash_array(&["  "].into_iter().collect::<Strings>().into()), [0x2D06_8005_38D3_94C2]);
    }

    #[test]
    fn width_does_not_matter() {
        assert_eq!(hash_array(&vec![-5i64, 7].into()), hash_array(&vec![-5i128, 7].into()));
    }
}
