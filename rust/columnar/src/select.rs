//! Choosing and fetching rows. A selection is an ascending list of row numbers.

use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use bytemuck::Pod;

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

/// The values at each index shifted right by `SHIFT`.
#[inline]
fn fetch<T: Copy, const SHIFT: u32>(values: &[T], indices: &[u32]) -> Vec<T> {
    // One check in vector lanes costs less than one for each index.
    assert!(indices.is_empty() || ((greatest(indices) >> SHIFT) as usize) < values.len(), "a row is out of range");
    // SAFETY: the greatest index was just checked.
    indices.iter().map(|&index| unsafe { *values.get_unchecked((index >> SHIFT) as usize) }).collect()
}

#[inline]
pub fn gather<T: Copy>(values: &[T], rows: &[u32]) -> Vec<T> {
    fetch::<T, 0>(values, rows)
}

/// For each bit's position, its word, in a bitmap that has a word for every 32.
pub fn fetch_words<T: Copy>(words: &[T], bits: &[u32]) -> Vec<T> {
    fetch::<T, 5>(words, bits)
}

vectorized! {
    /// A function of two values side by side, in vector lanes if it has no branch.
    pub fn map_pairs<T: Copy, U: Copy, R: Copy, F: Fn(T, U) -> R>(left: &[T], right: &[U], combine: F) -> Vec<R> {
        let (mut results, right) = (Vec::with_capacity(left.len()), &right[..left.len()]);
        for ((result, &a), &b) in results.spare_capacity_mut().iter_mut().zip(left).zip(right) {
            result.write(combine(a, b));
        }
        // SAFETY: the loop wrote a result for each value.
        unsafe { results.set_len(left.len()) };
        results
    }
}

/// As [`map_pairs`], of one value.
#[inline]
pub fn map<T: Copy, R: Copy>(values: &[T], change: impl Fn(T) -> R) -> Vec<R> {
    map_pairs(values, values, move |value, _| change(value))
}

/// How far each value is above `least`; `last` for those that are below it or further.
pub fn offsets(values: &[i64], least: i64, last: u32) -> Vec<u32> {
    map(values, move |value| (value.wrapping_sub(least) as u64).min(last.into()) as u32)
}

/// The rows whose bit is set in the bitmap. Only fetching the words is done row by row.
pub fn members(bitmap: &[u32], bits: &[u32]) -> Vec<u32> {
    pair_positions(&fetch_words(bitmap, bits), bits, |word, bit| word >> (bit % 32) & 1 == 1)
}

/// The positions of the values that pass `test`, which should have no branch so that it runs in vector lanes.
#[inline]
pub fn positions<T: Copy>(values: &[T], test: impl Fn(T) -> bool) -> Vec<u32> {
    pair_positions(values, values, move |value, _| test(value))
}

/// Starts loading a value's cache line, without waiting for it.
#[inline]
pub fn prefetch<T>(_value: &T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(std::ptr::from_ref(_value).cast());
    }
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

/// The top bit of each byte.
#[inline(always)]
fn top_bits(bytes: [u8; 16]) -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE2.
    return unsafe { std::arch::x86_64::_mm_movemask_epi8(bytemuck::cast(bytes)) } as u64;
    #[cfg(not(target_arch = "x86_64"))]
    {
        let [low, high]: [u64; 2] = bytemuck::cast(bytes);
        let gathered = |word: u64| (word & 0x8080_8080_8080_8080).wrapping_mul(0x0002_0408_1020_4081) >> 56;
        gathered(low) | gathered(high) << 8
    }
}

/// Where a byte is. For short text with several, this beats a call to `memchr` for each.
#[inline]
pub fn byte_positions(text: &[u8], byte: u8) -> impl Iterator<Item = usize> {
    let (mut next, mut mask) = (0, 0u64);
    let matches = move |chunk: &[u8; 16]| top_bits(chunk.map(|own| if own == byte { 0xFF } else { 0 }));
    std::iter::from_fn(
        #[inline(always)]
        move || {
            while mask == 0 {
                let rest = text.get(next..).filter(|rest| !rest.is_empty())?;
                mask = match (rest.first_chunk(), text.last_chunk()) {
                    (Some(chunk), _) => matches(chunk),
                    (None, Some(last)) => matches(last) >> (16 - rest.len()),
                    _ => rest.iter().rev().fold(0, |mask, &own| mask << 1 | u64::from(own == byte)),
                };
                next += 16;
            }
            let at = next - 16 + mask.trailing_zeros() as usize;
            mask &= mask - 1;
            Some(at)
        },
    )
}

vectorized! {
    /// As [`positions`], of two values side by side.
    pub fn pair_positions<T: Copy, U: Copy, F: Fn(T, U) -> bool>(left: &[T], right: &[U], test: F) -> Vec<u32> {
        let ((chunks, rest), (other_chunks, other_rest)) = (left.as_chunks::<64>(), right[..left.len()].as_chunks::<64>());
        let mut masks = vec![0; chunks.len() + 1];
        for ((mask, chunk), other_chunk) in masks.iter_mut().zip(chunks).zip(other_chunks) {
            let mut flags = [0u8; 64];
            for ((flag, &value), &other) in flags.iter_mut().zip(chunk).zip(other_chunk) {
                *flag = if test(value, other) { 0xFF } else { 0 };
            }
            let [a, b, c, d] = bytemuck::cast(flags);
            *mask = top_bits(a) | top_bits(b) << 16 | top_bits(c) << 32 | top_bits(d) << 48;
        }
        for (bit, (&value, &other)) in rest.iter().zip(other_rest).enumerate() {
            masks[chunks.len()] |= u64::from(test(value, other)) << bit;
        }
        set_bits(&masks)
    }
}

/// The positions of the bits that are set.
pub fn set_bits(masks: &[u64]) -> Vec<u32> {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx512vbmi2") {
        // SAFETY: the processor has AVX-512 VBMI2, and with it the older extensions.
        return unsafe { compress_bits(masks) };
    }
    look_up_bits(masks)
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f,avx512bw,avx512vbmi2,popcnt")]
fn compress_bits(masks: &[u64]) -> Vec<u32> {
    use std::arch::x86_64::*;
    let mut total = 0;
    for mask in masks {
        total += mask.count_ones() as usize;
    }
    let mut rows: Vec<u32> = Vec::with_capacity(total + 16);
    let lanes: [u8; 64] = std::array::from_fn(|lane| lane as u8);
    // SAFETY: the load reads the 64 bytes of `lanes`.
    let lanes = unsafe { _mm512_loadu_si512(lanes.as_ptr().cast()) };
    let (mut count, mut base) = (0, _mm512_setzero_si512());
    for &mask in masks {
        let (mut bits, end) = (_mm512_maskz_compress_epi8(mask, lanes), count + mask.count_ones() as usize);
        loop {
            let positions = _mm512_add_epi32(_mm512_cvtepu8_epi32(_mm512_castsi512_si128(bits)), base);
            // SAFETY: `count` is at most `total`, and there is room for 16 more.
            unsafe { _mm512_storeu_si512(rows.as_mut_ptr().add(count).cast(), positions) };
            count += 16;
            if count >= end {
                break;
            }
            bits = _mm512_alignr_epi32::<4>(bits, bits);
        }
        (count, base) = (end, _mm512_add_epi32(base, _mm512_set1_epi32(64)));
    }
    // SAFETY: each mask's positions were stored where the mask before it ended.
    unsafe { rows.set_len(total) };
    rows
}

vectorized! {
    fn look_up_bits(masks: &[u64]) -> Vec<u32> {
        let mut total = 0;
        for mask in masks {
            total += mask.count_ones() as usize;
        }
        let mut rows = vec![0; total + 8];
        let mut count = 0;
        for (&(mut mask), base) in masks.iter().zip((0..).step_by(64)) {
            let set = mask.count_ones() as usize;
            if set <= 8 {
                // Always eight, so that the loop is never mispredicted.
                for row in &mut rows[count..count + 8] {
                    *row = base + mask.trailing_zeros();
                    mask &= mask.wrapping_sub(1);
                }
                count += set;
                continue;
            }
            for (byte, base) in mask.to_le_bytes().into_iter().zip((base..).step_by(8)) {
                rows[count..count + 8].copy_from_slice(&SET_BITS[usize::from(byte)].map(|bit| base + bit));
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

pub fn gather_bits(bits: &BooleanBuffer, rows: &[u32]) -> BooleanBuffer {
    let (bytes, offset) = (&bits.values()[bits.offset() / 8..], bits.offset() as u32 % 8);
    let places = map(rows, move |row| row + offset);
    let flags =
        map_pairs(&fetch::<_, 3>(bytes, &places), &places, |byte, place| (u32::from(byte) << (7 - place % 8)) as u8);
    let ((chunks, rest), mut last) = (flags.as_chunks::<16>(), [0; 16]);
    last[..rest.len()].copy_from_slice(rest);
    let bits: Vec<u16> = chunks.iter().chain([&last]).map(|&chunk| (top_bits(chunk) as u16).to_le()).collect();
    BooleanBuffer::new(Buffer::from_vec(bits), 0, flags.len())
}

pub fn true_rows(bits: &BooleanBuffer) -> Vec<u32> {
    set_bits(&bits.bit_chunks().iter_padded().collect::<Vec<_>>())
}

/// Puts one value in each valid row of `nulls`, and `filler` in the others.
pub fn spread<T: Pod>(values: &[T], nulls: &NullBuffer, filler: T) -> Vec<T> {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx512bw") && matches!(size_of::<T>(), 4 | 8) {
        // SAFETY: the processor has AVX-512 BW, and with it the older extensions.
        return unsafe { expand(values, nulls, filler) };
    }
    spread_plainly(values, nulls, filler)
}

fn spread_plainly<T: Copy>(values: &[T], nulls: &NullBuffer, filler: T) -> Vec<T> {
    let mut spread = vec![filler; nulls.len()];
    true_rows(nulls.inner()).iter().zip(values).for_each(|(&row, &value)| spread[row as usize] = value);
    spread
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f,avx512bw,popcnt")]
fn expand<T: Pod>(mut values: &[T], nulls: &NullBuffer, filler: T) -> Vec<T> {
    use std::arch::x86_64::*;
    let lanes = 64 / size_of::<T>();
    // SAFETY: 16 values of four bytes or more fill a register.
    let fillers = unsafe { _mm512_loadu_si512([filler; 16].as_ptr().cast()) };
    let mut spread = Vec::<T>::with_capacity(nulls.len() / 64 * 64 + 64);
    let words = nulls.inner().bit_chunks();
    for (room, word) in spread.spare_capacity_mut().as_chunks_mut::<64>().0.iter_mut().zip(words.iter_padded()) {
        for (index, room) in room.chunks_exact_mut(lanes).enumerate() {
            let valid = word >> (index * lanes) & !(u64::MAX << lanes);
            let readable = !u64::MAX.unbounded_shl(size_of_val(values).min(64) as u32);
            // SAFETY: the mask keeps to the values that are left.
            let next = unsafe { _mm512_maskz_loadu_epi8(readable, values.as_ptr().cast()) };
            let placed = match lanes {
                16 => _mm512_mask_expand_epi32(fillers, valid as u16, next),
                _ => _mm512_mask_expand_epi64(fillers, valid as u8, next),
            };
            // SAFETY: `room` is 64 bytes.
            unsafe { _mm512_storeu_si512(room.as_mut_ptr().cast(), placed) };
            values = &values[values.len().min(valid.count_ones() as usize)..];
        }
    }
    // SAFETY: there was a word, and room, for every 64 rows and for the rest.
    unsafe { spread.set_len(nulls.len()) };
    spread
}

/// The rows below `rows` that `selection` leaves out.
pub fn complement(selection: &[u32], rows: usize) -> Vec<u32> {
    let mut left_out = vec![true; rows];
    selection.iter().for_each(|&row| left_out[row as usize] = false);
    positions(&left_out, |left_out| left_out)
}

// Plain loops, unlike iterator adapters, are sure to be compiled for each instruction set.
vectorized! {
    /// The smallest range that holds every code.
    pub fn code_range(codes: &[u32]) -> std::ops::Range<usize> {
        let (mut least, mut greatest) = (u32::MAX, 0);
        for &code in codes {
            least = if code < least { code } else { least };
            greatest = if code > greatest { code } else { greatest };
        }
        least.min(greatest) as usize..greatest as usize + 1
    }
}

vectorized! {
    /// The least and greatest value; `(i64::MAX, i64::MIN)` for none.
    pub fn min_max(values: &[i64]) -> (i64, i64) {
        let (mut least, mut greatest) = (i64::MAX, i64::MIN);
        for &value in values {
            least = if value < least { value } else { least };
            greatest = if value > greatest { value } else { greatest };
        }
        (least, greatest)
    }
}

vectorized! {
    /// At least each value's distance from zero, and at most twice the greatest, or 1. Before AVX-512, that is
    /// much quicker to find than [`min_max`].
    pub fn magnitude_bound(values: &[i64]) -> u64 {
        let mut bits = 0;
        for &value in values {
            bits |= value ^ value >> 63;
        }
        bits as u64 + 1
    }
}

vectorized! {
    pub fn greatest(values: &[u32]) -> u32 {
        let mut greatest = 0;
        for &value in values {
            greatest = if value > greatest { value } else { greatest };
        }
        greatest
    }
}

vectorized! {
    /// Like `contains`, but in vector lanes to the end.
    pub fn has(values: &[u32], wanted: u32) -> bool {
        let mut nearest = u32::MAX;
        for &value in values {
            nearest = nearest.min(value ^ wanted);
        }
        nearest == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_ways_spread_alike() {
        for rows in [0, 1, 15, 64, 65, 128, 1000] {
            let all: NullBuffer = (0..rows + 3).map(|row| !crate::hash::mix(row as u64).is_multiple_of(3)).collect();
            let nulls = all.slice(3, rows);
            let codes: Vec<u32> = (1..=(rows - nulls.null_count()) as u32).collect();
            let numbers = map(&codes, |code| -i64::from(code));
            assert_eq!(spread(&codes, &nulls, 7), spread_plainly(&codes, &nulls, 7));
            assert_eq!(spread(&numbers, &nulls, 7), spread_plainly(&numbers, &nulls, 7));
        }
    }

    #[test]
    fn both_ways_find_the_same_bits() {
        let masks: Vec<u64> = (0..500)
            .map(|seed| (0..seed % 6).fold(u64::MAX, |mask, round| mask & crate::hash::mix(seed * 7 + round)))
            .collect();
        let expected: Vec<u32> =
            (0..masks.len() as u32 * 64).filter(|bit| masks[*bit as usize / 64] >> (bit % 64) & 1 == 1).collect();
        assert_eq!(set_bits(&masks), expected);
        assert_eq!(look_up_bits(&masks), expected);
    }

    #[test]
    fn magnitudes_are_bounded_within_a_factor_of_two() {
        let edges = [0, 1, -1, 2, -2, 255, 256, -256, -257, i64::MAX, i64::MIN];
        for pair in edges.into_iter().flat_map(|first| edges.map(|second| [first, second])) {
            let greatest = pair[0].unsigned_abs().max(pair[1].unsigned_abs());
            assert!((greatest..=greatest.saturating_mul(2).max(1)).contains(&magnitude_bound(&pair)), "{pair:?}");
        }
    }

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
