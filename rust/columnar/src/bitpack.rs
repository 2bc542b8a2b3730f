//! Bit packing in Parquet's layout, which segments use too: value `i` occupies bits `i * width..(i + 1) * width`,
//! counted from the least significant bit of the first byte. Any one value can be read without its neighbours.

use std::mem::MaybeUninit;

use crate::select::{map, prefetch};
use crate::vectorized;

/// The most bytes that are read for a group of eight values.
const GROUP_WINDOW: usize = 40;

pub fn packed_bytes(values: usize, width: u32) -> usize {
    (values * width as usize).div_ceil(8)
}

/// Appends values, each below `2^width`.
pub fn pack(values: impl ExactSizeIterator<Item = u64>, width: u32, out: &mut Vec<u8>) {
    out.reserve(packed_bytes(values.len(), width) + 8);
    let (mut pending, mut bits) = (0u64, 0);
    for value in values {
        pending |= value << bits;
        bits += width;
        if bits >= 64 {
            out.extend_from_slice(&pending.to_le_bytes());
            bits -= 64;
            pending = value.unbounded_shr(width - bits);
        }
    }
    out.extend_from_slice(&pending.to_le_bytes()[..bits.div_ceil(8) as usize]);
}

/// Value number `index`. Bits past the end read as zero.
#[inline]
pub fn get(bytes: &[u8], width: u32, index: usize) -> u64 {
    let bit = index * width as usize;
    let mask = !u64::MAX.unbounded_shl(width);
    let rest = bytes.get(bit / 8..).unwrap_or_default();
    if let Some(&word) = rest.first_chunk().filter(|_| width <= 56) {
        return u64::from_le_bytes(word) >> (bit % 8) & mask;
    }
    let word = rest.first_chunk().map_or_else(|| last_word(rest), |&word| u128::from_le_bytes(word));
    (word >> (bit % 8)) as u64 & mask
}

#[cold]
fn last_word(bytes: &[u8]) -> u128 {
    bytes.iter().rev().fold(0, |word, &byte| word << 8 | u128::from(byte))
}

/// The values of some rows. No read waits for another, so their cache misses overlap.
pub fn get_each<T>(bytes: &[u8], width: u32, rows: &[u32], convert: impl Fn(u64) -> T) -> Vec<T> {
    let Some(last) = bytes.len().checked_sub(8).filter(|_| width <= 56) else {
        return rows.iter().map(|&row| convert(get(bytes, width, row as usize))).collect();
    };
    let value = |&row: &u32| {
        let bit = row as usize * width as usize;
        let start = (bit / 8).min(last);
        let word = u64::from_le_bytes(*bytes[start..].first_chunk().expect("eight bytes are left"));
        convert(word.wrapping_shr((bit - start * 8) as u32) & !(u64::MAX << width))
    };
    rows.iter().map(value).collect()
}

/// Appends `count` values from number `first` on, for widths up to 32.
pub fn unpack(bytes: &[u8], width: u32, first: usize, count: usize, out: &mut Vec<u32>) {
    // Groups of eight values start on a byte.
    let head = (first.next_multiple_of(8) - first).min(count);
    out.extend((first..first + head).map(|index| get(bytes, width, index) as u32));
    let groups = bytes.get((first + head) / 8 * width as usize..).unwrap_or_default();
    #[cfg(target_arch = "x86_64")]
    if avx512::is_available() {
        // SAFETY: the processor has the instructions.
        return unsafe { avx512::unpack(groups, width, count - head, out) };
    }
    unpack_plainly(groups, width, count - head, out);
}

fn unpack_plainly(bytes: &[u8], width: u32, count: usize, out: &mut Vec<u32>) {
    out.reserve(count);
    let room = &mut out.spare_capacity_mut()[..count];
    let mut done = unpack_groups(bytes, width, room);
    if count - done >= 8 {
        // Groups are read with the bytes after them, and the last few bytes may hold hundreds of values.
        let (rest, mut padded) = (bytes.get(done / 8 * width as usize..).unwrap_or_default(), [0; 2 * GROUP_WINDOW]);
        padded[..rest.len()].copy_from_slice(rest);
        done += unpack_groups(&padded, width, &mut room[done..]);
    }
    // SAFETY: so many values were written.
    unsafe { out.set_len(out.len() + done) };
    out.extend((done..count).map(|index| get(bytes, width, index) as u32));
}

/// `base + step * value` for the first `count` values.
pub fn unpack_scaled(bytes: &[u8], width: u32, count: usize, base: i64, step: i64) -> Vec<i64> {
    #[cfg(target_arch = "x86_64")]
    if avx512::is_available() {
        // SAFETY: the processor has the instructions.
        return unsafe { avx512::unpack_scaled(bytes, width, count, base, step) };
    }
    if width > 32 {
        return unpack_wide(bytes, width, count, base, step);
    }
    let mut offsets = Vec::new();
    unpack_plainly(bytes, width, count, &mut offsets);
    scale(&offsets, base, step)
}

vectorized! {
    /// As [`unpack_scaled`], for any width. In each group of eight, a value lies at the same place.
    fn unpack_wide(bytes: &[u8], width: u32, count: usize, base: i64, step: i64) -> Vec<i64> {
        let (mut out, mask, mut done) = (vec![0; count], !u64::MAX.unbounded_shl(width), 0);
        let scaled = |value: u64| base.wrapping_add(step.wrapping_mul(value as i64));
        for (index, group) in out.as_chunks_mut::<8>().0.iter_mut().enumerate() {
            let Some(window) = bytes.get(index * width as usize..).and_then(<[u8]>::first_chunk::<80>) else { break };
            prefetch(bytes.get(index * width as usize + 2048).unwrap_or(&window[0]));
            let word = |at: usize| u64::from_le_bytes(*window[at..].first_chunk().expect("eight bytes"));
            for (lane, value) in group.iter_mut().enumerate() {
                let (at, shift) = (lane * width as usize / 8 % 64, lane as u32 * width % 8);
                let beyond = if width > 56 { word(at + 8) << 1 << (63 - shift) } else { 0 };
                *value = scaled((word(at) >> shift | beyond) & mask);
            }
            done += 8;
        }
        (done..count).for_each(|index| out[index] = scaled(get(bytes, width, index)));
        out
    }
}

pub fn scale(offsets: &[u32], base: i64, step: i64) -> Vec<i64> {
    match step {
        1 => map(offsets, move |offset| base.wrapping_add(offset.into())),
        _ => map(offsets, move |offset| base.wrapping_add(step.wrapping_mul(offset.into()))),
    }
}

/// Unpacks as many whole groups as vector instructions can, and returns how many values that was.
fn unpack_groups(bytes: &[u8], width: u32, out: &mut [MaybeUninit<u32>]) -> usize {
    #[cfg(target_arch = "x86_64")]
    if width <= avx2::MAX_WIDTH && is_x86_feature_detected!("avx2") {
        // SAFETY: the processor has AVX2.
        return unsafe { avx2::unpack_groups(bytes, width, out) };
    }
    let mask = !u64::MAX.unbounded_shl(width);
    let mut done = 0;
    for (index, group) in out.as_chunks_mut::<8>().0.iter_mut().enumerate() {
        let Some(window) = bytes.get(index * width as usize..).and_then(<[u8]>::first_chunk::<GROUP_WINDOW>) else {
            break;
        };
        for (lane, value) in group.iter_mut().enumerate() {
            let bit = lane * width as usize % 256;
            let word = u64::from_le_bytes(*window[bit / 8..].first_chunk().expect("eight bytes"));
            value.write((word >> (bit % 8) & mask) as u32);
        }
        done += 8;
    }
    done
}

/// Each lane takes the word in which its value starts and the word after that, and shifts the pair into place.
#[cfg(target_arch = "x86_64")]
mod avx512 {
    use std::arch::x86_64::*;

    pub fn is_available() -> bool {
        is_x86_feature_detected!("avx512vbmi2") && is_x86_feature_detected!("avx512dq")
    }

    /// Appends `count` values. `convert` makes a register of them from `step` bytes. Bytes past the end read as zero.
    #[inline]
    #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vbmi2")]
    fn extend<T: bytemuck::Pod>(
        out: &mut Vec<T>,
        count: usize,
        bytes: &[u8],
        step: usize,
        convert: impl Fn(__m512i) -> __m512i,
    ) {
        let lanes = 64 / size_of::<T>();
        out.reserve(count);
        let (start, whole) = (out.len(), (count / lanes).min(bytes.len().saturating_sub(64) / step.max(1)));
        let (source, target) = (bytes.as_ptr(), out.spare_capacity_mut().as_mut_ptr());
        for index in 0..whole {
            // Stored blocks come from main memory, a page at a time, where the processor does not look ahead itself.
            _mm_prefetch::<_MM_HINT_T0>(source.wrapping_add(index * step + 2048).cast());
            // SAFETY: `whole` leaves 64 bytes to read, and room for a register.
            unsafe {
                _mm512_storeu_si512(
                    target.add(index * lanes).cast(),
                    convert(_mm512_loadu_si512(source.add(index * step).cast())),
                );
            }
        }
        let first_bytes = |count: usize| !u64::MAX.unbounded_shl(count.min(64) as u32);
        for index in whole..count.div_ceil(lanes) {
            let rest = bytes.get(index * step..).unwrap_or_default();
            // SAFETY: the masks keep to the bytes that there are, and to the room that was reserved.
            unsafe {
                let values = convert(_mm512_maskz_loadu_epi8(first_bytes(rest.len()), rest.as_ptr().cast()));
                let room = first_bytes((count - index * lanes) * size_of::<T>());
                _mm512_mask_storeu_epi8(target.add(index * lanes).cast(), room, values);
            }
        }
        // SAFETY: the loops wrote `count` values.
        unsafe { out.set_len(start + count) };
    }

    #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vbmi2")]
    pub fn unpack(bytes: &[u8], width: u32, count: usize, out: &mut Vec<u32>) {
        let lanes = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
        let bits = _mm512_mullo_epi32(lanes, _mm512_set1_epi32(width as i32));
        let (own, mask) = (_mm512_srli_epi32(bits, 5), _mm512_set1_epi32(!u32::MAX.unbounded_shl(width) as i32));
        let next = _mm512_add_epi32(own, _mm512_set1_epi32(1));
        extend(out, count, bytes, width as usize * 2, |words| {
            let (low, high) = (_mm512_permutexvar_epi32(own, words), _mm512_permutexvar_epi32(next, words));
            _mm512_and_si512(_mm512_shrdv_epi32(low, high, bits), mask)
        });
    }

    #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vbmi2")]
    pub fn unpack_scaled(bytes: &[u8], width: u32, count: usize, base: i64, step: i64) -> Vec<i64> {
        let bits = _mm512_mullo_epi64(_mm512_setr_epi64(0, 1, 2, 3, 4, 5, 6, 7), _mm512_set1_epi64(width.into()));
        let (own, mask) = (_mm512_srli_epi64(bits, 6), _mm512_set1_epi64(!u64::MAX.unbounded_shl(width) as i64));
        let (next, mut out) = (_mm512_add_epi64(own, _mm512_set1_epi64(1)), Vec::new());
        extend(&mut out, count, bytes, width as usize, |words| {
            let (low, high) = (_mm512_permutexvar_epi64(own, words), _mm512_permutexvar_epi64(next, words));
            let values = _mm512_and_si512(_mm512_shrdv_epi64(low, high, bits), mask);
            _mm512_add_epi64(_mm512_mullo_epi64(values, _mm512_set1_epi64(step)), _mm512_set1_epi64(base))
        });
        out
    }
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::*;
    use std::mem::MaybeUninit;

    use bytemuck::{cast, pod_read_unaligned};

    /// A value and its offset within a byte must fit in a 32-bit lane.
    pub const MAX_WIDTH: u32 = 25;

    /// Per width: which bytes each lane takes from its half of the group, and how far it shifts them.
    static LANES: [([u32; 8], [u32; 8]); MAX_WIDTH as usize + 1] = {
        let mut table = [([0; 8], [0; 8]); MAX_WIDTH as usize + 1];
        let mut index = 0;
        while index < table.len() * 8 {
            let (width, lane) = (index / 8, index % 8);
            let bit = (lane * width - lane / 4 * (width / 2 * 8)) as u32;
            table[width].0[lane] = bit / 8 * 0x0101_0101 + 0x0302_0100;
            table[width].1[lane] = bit % 8;
            index += 1;
        }
        table
    };

    #[target_feature(enable = "avx2")]
    pub fn unpack_groups(bytes: &[u8], width: u32, out: &mut [MaybeUninit<u32>]) -> usize {
        let width = width.min(MAX_WIDTH) as usize;
        let (shuffle, shifts): (__m256i, __m256i) = (cast(LANES[width].0), cast(LANES[width].1));
        let mask = _mm256_set1_epi32((1 << width) - 1);
        let mut done = 0;
        for (index, group) in out.as_chunks_mut::<8>().0.iter_mut().enumerate() {
            let Some(window) = bytes.get(index * width..index * width + 32) else { break };
            // Stored blocks come from main memory, a page at a time, where the processor does not look ahead itself.
            _mm_prefetch::<_MM_HINT_T0>(window.as_ptr().wrapping_add(2048).cast());
            let (low, high) = (&window[..16], &window[width / 2..width / 2 + 16]);
            let halves = _mm256_set_m128i(pod_read_unaligned(high), pod_read_unaligned(low));
            let values = _mm256_and_si256(_mm256_srlv_epi32(_mm256_shuffle_epi8(halves, shuffle), shifts), mask);
            *group = cast::<_, [u32; 8]>(values).map(MaybeUninit::new);
            done += 8;
        }
        done
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_width_round_trips_from_every_offset() {
        for width in 0..=64 {
            let values: Vec<u64> = (1..=333).map(|index| crate::hash::mix(index).unbounded_shr(64 - width)).collect();
            let mut bytes = Vec::new();
            pack(values.iter().copied(), width, &mut bytes);
            assert_eq!(bytes.len(), packed_bytes(values.len(), width));
            assert!((0..values.len()).all(|index| get(&bytes, width, index) == values[index]), "width {width}");
            let rows: Vec<_> = (0..values.len() as u32).collect();
            assert_eq!(get_each(&bytes, width, &rows, |value| value), values, "width {width}");
            let scaled: Vec<_> = values.iter().map(|&value| (value as i64).wrapping_mul(3).wrapping_sub(7)).collect();
            assert_eq!(unpack_scaled(&bytes, width, values.len(), -7, 3), scaled, "width {width}");
            assert_eq!(unpack_wide(&bytes, width, values.len(), -7, 3), scaled, "width {width}");
            for first in (0..10).filter(|_| width <= 32) {
                let (mut out, mut plain) = (Vec::new(), Vec::new());
                unpack(&bytes, width, first, values.len() - first, &mut out);
                unpack_plainly(&bytes, width, values.len(), &mut plain);
                assert!(out.iter().map(|&value| u64::from(value)).eq(values[first..].iter().copied()), "width {width}");
                assert_eq!(out, plain[first..], "width {width}");
            }
        }
    }

    #[test]
    fn layout_is_parquets() {
        let mut bytes = Vec::new();
        pack((0..8u32).map(u64::from), 3, &mut bytes);
        assert_eq!(bytes, [0b1000_1000, 0b1100_0110, 0b1111_1010]);
    }
}
