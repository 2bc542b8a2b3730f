//! Choosing and fetching rows. A selection is an ascending list of row numbers.

use arrow::buffer::NullBuffer;

/// Compiles a function once per instruction set, and picks the best at run time.
#[macro_export]
macro_rules! vectorized {
    ($function:item) => {
        #[multiversion::multiversion(targets(
            "x86_64+avx512f+avx512bw+avx512dq+avx512vl+avx2+bmi1+bmi2+popcnt+lzcnt",
            "x86_64+avx2+bmi1+bmi2+popcnt+lzcnt"
        ))]
        $function
    };
}

#[inline]
pub fn gather<T: Copy>(values: &[T], rows: &[u32]) -> Vec<T> {
    // Clamping, unlike a bounds check, leaves the loop without a branch. Callers pass rows in range.
    let Some(last) = values.len().checked_sub(1) else {
        assert!(rows.is_empty(), "rows taken from no values");
        return Vec::new();
    };
    rows.iter().map(|&row| values[(row as usize).min(last)]).collect()
}

/// For each byte, the positions of its set bits.
static SET_BITS: [[u32; 8]; 256] = {
    let mut table = [[0; 8]; 256];
    let mut index = 0;
    while index < 256 * 8 {
        let (byte, bit) = (index / 8, index % 8);
        if byte >> bit & 1 == 1 {
            table[byte][(byte & ((1 << bit) - 1)).count_ones() as usize] = bit as u32;
        }
        index += 1;
    }
    table
};

vectorized! {
    /// The positions of the values that pass `test`, which should have no branch so that it runs in vector lanes.
    pub fn positions<T: Copy, F: Fn(T) -> bool>(values: &[T], test: F) -> Vec<u32> {
        let mask_of = |chunk: &[T]| chunk.iter().enumerate().fold(0, |mask, (bit, &value)| mask | u64::from(test(value)) << bit);
        let (chunks, rest) = values.as_chunks::<64>();
        let mut masks: Vec<u64> = Vec::with_capacity(chunks.len() + 1);
        for chunk in chunks {
            let mut mask = 0;
            for (bit, &value) in chunk.iter().enumerate() {
                mask |= u64::from(test(value)) << bit;
            }
            masks.push(mask);
        }
        masks.push(mask_of(rest));
        set_bits(&masks)
    }
}

vectorized! {
    pub fn set_bits(masks: &[u64]) -> Vec<u32> {
        let total: usize = masks.iter().map(|mask| mask.count_ones() as usize).sum();
        let mut rows = vec![0; total + 8];
        let mut count = 0;
        if total < masks.len() {
            for (&(mut mask), base) in masks.iter().zip((0..).step_by(64)) {
                while mask != 0 {
                    rows[count] = base + mask.trailing_zeros();
                    count += 1;
                    mask &= mask - 1;
                }
            }
        } else {
            for (index, &byte) in bytemuck::cast_slice::<_, u8>(masks).iter().enumerate() {
                rows[count..count + 8].copy_from_slice(&SET_BITS[usize::from(byte)].map(|bit| index as u32 * 8 + bit));
                count += byte.count_ones() as usize;
            }
        }
        rows.truncate(total);
        rows
    }
}

/// The rows below `rows` that pass `test`, for tests that look something up and so cannot run in lanes.
#[inline]
pub fn rows_where(rows: usize, mut test: impl FnMut(usize) -> bool) -> Vec<u32> {
    let mut selected = vec![0; rows];
    let mut count = 0;
    for row in 0..rows {
        selected[count] = row as u32;
        count += usize::from(test(row));
    }
    selected.truncate(count);
    selected
}

/// Puts one value in each valid row of `nulls`, and `filler` in the others.
pub fn spread<T: Copy>(values: &[T], nulls: &NullBuffer, filler: T) -> Vec<T> {
    let mut spread = vec![filler; nulls.len()];
    let valid = set_bits(&nulls.inner().bit_chunks().iter_padded().collect::<Vec<_>>());
    valid.iter().zip(values).for_each(|(&row, &value)| spread[row as usize] = value);
    spread
}

/// The rows below `rows` that `selection` leaves out.
pub fn complement(selection: &[u32], rows: usize) -> Vec<u32> {
    let mut left_out = vec![true; rows];
    selection.iter().for_each(|&row| left_out[row as usize] = false);
    positions(&left_out, |left_out| left_out)
}

vectorized! {
    /// The least and greatest value; `(i64::MAX, i64::MIN)` for none.
    pub fn min_max(values: &[i64]) -> (i64, i64) {
        values.iter().fold((i64::MAX, i64::MIN), |(least, greatest), &value| (least.min(value), greatest.max(value)))
    }
}

vectorized! {
    pub fn greatest(values: &[u32]) -> u32 {
        values.iter().fold(0, |greatest, &value| greatest.max(value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn positions_match_a_plain_filter() {
        for length in [0, 1, 63, 64, 65, 1000] {
            let values: Vec<u32> = (0..length).map(|value| value * 7919 % 1009).collect();
            for limit in [0, 5, 500, 2000] {
                let expected: Vec<u32> = (0..length).filter(|&row| values[row as usize] < limit).collect();
                assert_eq!(positions(&values, |value| value < limit), expected);
                assert_eq!(rows_where(values.len(), |row| values[row] < limit), expected);
            }
        }
    }
}
