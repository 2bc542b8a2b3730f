//! Bit packing in Parquet's layout, which segments use too: value `i` occupies bits `i * width..(i + 1) * width`,
//! counted from the least significant bit of the first byte. Any one value can be read without its neighbours.

pub fn width_of(greatest: u64) -> u32 {
    u64::BITS - greatest.leading_zeros()
}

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

/// Fills `out` with the values from number `first` on, for widths up to 32.
pub fn unpack(bytes: &[u8], width: u32, first: usize, out: &mut [u32]) {
    // Groups of eight values start on a byte.
    let head = (first.next_multiple_of(8) - first).min(out.len());
    let groups = bytes.get((first + head) / 8 * width as usize..).unwrap_or_default();
    let done = head + unpack_groups(groups, width, &mut out[head..]);
    for index in (0..head).chain(done..out.len()) {
        out[index] = get(bytes, width, first + index) as u32;
    }
}

/// Unpacks as many whole groups as vector instructions can, and returns how many values that was.
fn unpack_groups(bytes: &[u8], width: u32, out: &mut [u32]) -> usize {
    #[cfg(target_arch = "x86_64")]
    if width <= avx2::MAX_WIDTH && is_x86_feature_detected!("avx2") {
        // SAFETY: the processor has AVX2.
        return unsafe { avx2::unpack_groups(bytes, width, out) };
    }
    let mask = !u64::MAX.unbounded_shl(width);
    let mut done = 0;
    for (index, group) in out.as_chunks_mut::<8>().0.iter_mut().enumerate() {
        let Some(window) = bytes.get(index * width as usize..).and_then(<[u8]>::first_chunk::<40>) else { break };
        for (lane, value) in group.iter_mut().enumerate() {
            let bit = lane * width as usize % 256;
            let word = u64::from_le_bytes(*window[bit / 8..].first_chunk().expect("eight bytes"));
            *value = (word >> (bit % 8) & mask) as u32;
        }
        done += 8;
    }
    done
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::*;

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
    pub fn unpack_groups(bytes: &[u8], width: u32, out: &mut [u32]) -> usize {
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
            *group = cast(_mm256_and_si256(_mm256_srlv_epi32(_mm256_shuffle_epi8(halves, shuffle), shifts), mask));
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
            for first in (0..10).filter(|_| width <= 32) {
                let mut out = vec![0; values.len() - first];
                unpack(&bytes, width, first, &mut out);
                assert!(out.iter().zip(&values[first..]).all(|(&a, &b)| u64::from(a) == b), "width {width}");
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
