//! A plain decoder finds a tag only once it has loaded the one before, and waits on that. Here all 64 bytes of a window
//! are decoded as if each began a tag, and the true ones are picked by pointer doubling. Where each tag reads and
//! writes is worked out in vector lanes too, which leaves one load and one store for each.

use std::arch::x86_64::*;
use std::array::from_fn;

use super::{Decoder, SPARE_BYTES};

const WINDOW: usize = 64;
/// Windows whose tags are listed before any is followed, so that one loop serves them all.
const WINDOWS: usize = 8;
const TAGS: usize = WINDOW / 2;
/// How far beyond the output so far the windows' input is put, so that literals too are copied from the output.
/// A window gives the most as 22 copies of 64 bytes.
const STAGE: usize = (WINDOWS * 22 + 1) * WINDOW;
const _: () = assert!(STAGE + (WINDOWS + 2) * WINDOW <= SPARE_BYTES);

/// For each period, where each byte of a window is within it.
static PHASES: [[u8; WINDOW]; WINDOW + 1] = {
    let (mut phases, mut at) = ([[0; WINDOW]; WINDOW + 1], 0);
    while at < WINDOW * WINDOW {
        phases[at / WINDOW + 1][at % WINDOW] = (at % WINDOW % (at / WINDOW + 1)) as u8;
        at += 1;
    }
    phases
};

/// Where each tag reads and writes, from the end of the output so far.
struct Moves {
    sources: [i32; (WINDOWS + 1) * TAGS],
    /// And then where the last one ends.
    targets: [u16; (WINDOWS + 1) * TAGS],
    count: usize,
}

/// What holds for the tags of all the windows so far.
struct Summary {
    /// Their bytes, in every lane.
    length: __m512i,
    longest: __m512i,
    least_source: __m512i,
    /// Not 0 if a copy reads its own bytes, or has no offset.
    overlaps: u32,
    lacks_offset: u32,
    /// How many copy what was written just before.
    near: usize,
}

fn register<T: Copy, const LANES: usize>(lanes: [T; LANES]) -> __m512i {
    const { assert!(size_of::<[T; LANES]>() == WINDOW) };
    // SAFETY: any 64 bytes are a register.
    unsafe { std::mem::transmute_copy(&lanes) }
}

fn store<T>(register: __m512i, lanes: &mut [T]) {
    // SAFETY: the slice has 64 bytes, and holds plain integers.
    unsafe { lanes[..WINDOW / size_of::<T>()].as_mut_ptr().cast::<__m512i>().write_unaligned(register) }
}

/// A lane for each byte of a window, as if a tag began there.
#[derive(Clone, Copy)]
struct Candidates {
    lengths: __m512i,
    /// The two bytes of a copy's offset.
    offsets: [__m512i; 2],
    kinds: __m512i,
    /// The tag that is 1, 2, 4, 8 and 16 tags later. The window's last tag leads to itself.
    jumps: [__m512i; 5],
    /// That last tag; and the one after it, which is within the window only if the last cannot be taken.
    lasts: __m512i,
    exits: [u8; WINDOW],
}

/// A lane of 16 bits for each true tag of a window.
#[derive(Clone, Copy)]
struct Tags {
    count: usize,
    positions: __m512i,
    lengths: __m512i,
    offsets: __m512i,
    copies: u32,
}

impl Candidates {
    #[inline]
    #[target_feature(enable = "avx512f,avx512bw,avx512vbmi,popcnt")]
    fn new(bytes: &[u8]) -> Self {
        let load = |skip: usize| register::<u8, WINDOW>(*bytes[skip..].first_chunk().expect("more is left"));
        let all = |byte: u8| _mm512_set1_epi8(byte as i8);
        let (here, tag, low) = (register::<u8, WINDOW>(from_fn(|position| position as u8)), load(0), load(1));
        let (kind, upper) = (_mm512_and_si512(tag, all(3)), _mm512_and_si512(_mm512_srli_epi16(tag, 2), all(63)));
        let (is_literal, is_short) = (_mm512_testn_epi8_mask(tag, all(3)), _mm512_cmpeq_epi8_mask(kind, all(1)));
        let length = _mm512_add_epi8(upper, all(1));
        let length = _mm512_mask_add_epi8(length, is_short, _mm512_and_si512(upper, all(7)), all(4));
        let high = _mm512_mask_mov_epi8(load(2), is_short, _mm512_and_si512(_mm512_srli_epi16(tag, 5), all(7)));
        let is_odd = _mm512_cmpeq_epi8_mask(kind, all(3)) | _mm512_mask_cmpgt_epu8_mask(is_literal, length, all(60));
        let next = _mm512_add_epi8(_mm512_add_epi8(here, all(1)), _mm512_mask_mov_epi8(kind, is_literal, length));
        let next = _mm512_mask_mov_epi8(next, is_odd, here);
        let mut jump = _mm512_mask_mov_epi8(next, _mm512_cmpge_epu8_mask(next, all(WINDOW as u8)), here);
        let (mut jumps, mut exits) = ([jump; 5], [0; WINDOW]);
        for own in &mut jumps {
            (*own, jump) = (jump, _mm512_permutexvar_epi8(jump, jump));
        }
        store(_mm512_permutexvar_epi8(jump, next), &mut exits);
        Self { lengths: length, offsets: [low, high], kinds: kind, jumps, lasts: jump, exits }
    }

    /// The tags from `entry` on. Lane `k` takes a jump of `2^b` tags for each bit `b` of `k`.
    #[inline]
    #[target_feature(enable = "avx512f,avx512bw,avx512vbmi,popcnt")]
    fn tags(&self, entry: u8, takes_last: bool) -> Tags {
        let mut positions = _mm512_set1_epi8(entry as i8);
        let last = _mm512_permutexvar_epi8(positions, self.lasts);
        for (lanes, &jump) in
            [0xAAAA_AAAA, 0xCCCC_CCCC, 0xF0F0_F0F0, 0xFF00_FF00, 0xFFFF_0000].into_iter().zip(&self.jumps)
        {
            positions = _mm512_mask_permutexvar_epi8(positions, lanes, positions, jump);
        }
        let count = (_mm512_cmpneq_epi8_mask(positions, last) as u32).count_ones() as usize + usize::from(takes_last);
        let (own, positions) = (!(u64::MAX << count) as u32, _mm512_cvtepu8_epi16(_mm512_castsi512_si256(positions)));
        let picked = |bytes| _mm512_maskz_permutexvar_epi8(0x5555_5555_5555_5555, positions, bytes);
        let copies = _mm512_mask_test_epi16_mask(own, picked(self.kinds), _mm512_set1_epi16(3));
        let offsets =
            _mm512_maskz_add_epi16(copies, picked(self.offsets[0]), _mm512_slli_epi16(picked(self.offsets[1]), 8));
        Tags { count, positions, lengths: _mm512_maskz_mov_epi16(own, picked(self.lengths)), offsets, copies }
    }
}

impl Moves {
    /// Lists the tags of the window with this number.
    #[inline]
    #[target_feature(enable = "avx512f,avx512bw,avx512vbmi,popcnt")]
    fn add(
        &mut self,
        &Tags { count, positions, lengths, offsets, copies }: &Tags,
        number: usize,
        summary: &mut Summary,
    ) {
        let words = |word: usize| _mm512_set1_epi16(word as i16);
        let mut ends = lengths;
        for step in [1, 2, 4, 8, 16] {
            let earlier = register::<u16, TAGS>(from_fn(|lane| lane.saturating_sub(step) as u16));
            ends = _mm512_add_epi16(ends, _mm512_maskz_permutexvar_epi16(u32::MAX << step, earlier, ends));
        }
        let targets = _mm512_add_epi16(summary.length, _mm512_sub_epi16(ends, lengths));
        let origins =
            _mm512_mask_mov_epi16(_mm512_add_epi16(positions, words(STAGE + number * WINDOW + 1)), copies, targets);
        let halves = |words| [_mm512_castsi512_si256(words), _mm512_extracti64x4_epi64::<1>(words)];
        for (half, (origins, offsets)) in halves(origins).into_iter().zip(halves(offsets)).enumerate() {
            let sources = _mm512_sub_epi32(_mm512_cvtepu16_epi32(origins), _mm512_cvtepu16_epi32(offsets));
            summary.least_source = _mm512_min_epi32(summary.least_source, sources);
            store(sources, &mut self.sources[self.count + half * TAGS / 2..]);
        }
        store(targets, &mut self.targets[self.count..]);
        self.count += count;
        summary.length = _mm512_add_epi16(summary.length, _mm512_permutexvar_epi16(words(TAGS - 1), ends));
        summary.longest = _mm512_max_epu16(summary.longest, lengths);
        summary.overlaps |= _mm512_mask_cmplt_epu16_mask(copies, offsets, _mm512_max_epu16(lengths, words(4)));
        summary.lacks_offset |= _mm512_mask_testn_epi16_mask(copies, offsets, offsets);
        summary.near += _mm512_mask_cmple_epu16_mask(copies, offsets, words(16)).count_ones() as usize;
    }

    /// Calls `follow` with each tag's source, target and length.
    #[inline(always)]
    fn each(&self, out: *mut u8, mut follow: impl FnMut(*const u8, *mut u8, usize)) {
        for (&source, &[target, end]) in self.sources[..self.count].iter().zip(self.targets.array_windows()) {
            follow(out.wrapping_offset(source as isize), out.wrapping_add(target.into()), usize::from(end - target));
        }
    }

    /// # Safety
    /// Every copy must have an offset. A window's bytes must be readable at each source, and writable at each target.
    #[inline]
    #[target_feature(enable = "avx512f,avx512bw,avx512vbmi,popcnt")]
    unsafe fn follow(&self, out: *mut u8, summary: &Summary) {
        let all_within = |bytes: i16| _mm512_cmpgt_epu16_mask(summary.longest, _mm512_set1_epi16(bytes)) == 0;
        // SAFETY: the caller's promise. Whatever is read as a number lies before its target or on the stage, and so is written.
        unsafe {
            if summary.overlaps != 0 {
                self.each(out, |source, target, _| {
                    let period = target.addr().wrapping_sub(source.addr()).min(WINDOW);
                    let pattern = _mm512_maskz_loadu_epi8(u64::MAX >> (WINDOW - period), source.cast());
                    _mm512_storeu_si512(target.cast(), _mm512_permutexvar_epi8(register(PHASES[period]), pattern));
                })
            } else if all_within(8) && summary.near * 6 > self.count {
                // As in a list of ids. A load that spans two recent stores would wait for both to reach the cache.
                self.each(out, |source, target, length| {
                    let half = |at: usize| u64::from(source.add(at).cast::<u32>().read_unaligned()) << (at * 8);
                    target.cast::<u64>().write_unaligned(half(0) | half(length.saturating_sub(4)));
                })
            } else if all_within(16) {
                // Shorter moves cross fewer cache lines.
                self.each(out, |source, target, _| std::ptr::copy(source, target, 16))
            } else if all_within(32) {
                self.each(out, |source, target, _| std::ptr::copy(source, target, 32))
            } else {
                self.each(out, |source, target, length| {
                    std::ptr::copy(source, target, 32);
                    if length > 32 {
                        std::ptr::copy(source.add(32), target.add(32), 32);
                    }
                })
            }
        }
    }
}

impl Decoder<'_> {
    /// Goes on until a tag that is very long, or until the input is near its end.
    #[target_feature(enable = "avx512f,avx512bw,avx512vbmi,popcnt")]
    pub(super) fn windows(&mut self, end: usize) -> Option<()> {
        let mut moves = Moves { sources: [0; _], targets: [0; _], count: 0 };
        let mut exit = WINDOW as u8;
        // SAFETY: both hold only numbers.
        let (mut candidates, mut tags): ([Candidates; WINDOWS], [Tags; WINDOWS]) = unsafe { std::mem::zeroed() };
        while usize::from(exit) >= WINDOW
            && let room @ 1.. = WINDOWS.min(((self.input.len() - self.at) / WINDOW).saturating_sub(2))
        {
            let (input, zero, mut parsed) = (&self.input[self.at..], _mm512_setzero_si512(), 0);
            let mut summary =
                Summary { length: zero, longest: zero, least_source: zero, overlaps: 0, lacks_offset: 0, near: 0 };
            (moves.count, exit) = (0, WINDOW as u8);
            self.out.spare_capacity_mut()[STAGE..][..(room + 2) * WINDOW]
                .write_copy_of_slice(&input[..(room + 2) * WINDOW]);
            // Each step is a loop of its own, so that the windows' long chains of vector instructions overlap.
            for (number, own) in candidates[..room].iter_mut().enumerate() {
                *own = Candidates::new(&input[number * WINDOW..]);
            }
            while parsed < room && usize::from(exit) >= WINDOW {
                let entry = exit % WINDOW as u8;
                exit = candidates[parsed].exits[usize::from(entry)];
                tags[parsed] = candidates[parsed].tags(entry, usize::from(exit) >= WINDOW);
                parsed += 1;
            }
            for (number, tags) in tags[..parsed].iter().enumerate() {
                moves.add(tags, number, &mut summary);
            }
            let (done, length) = (self.out.len(), _mm512_cvtsi512_si32(summary.length) as u16);
            (done - self.start).checked_add_signed(_mm512_reduce_min_epi32(summary.least_source) as isize)?;
            let new_length = Some(done + usize::from(length))
                .filter(|&new_length| new_length <= end && summary.lacks_offset == 0)?;
            moves.targets[moves.count] = length;
            // SAFETY: offsets are not 0 and lead to the output, and the spare room holds the stage and every move.
            unsafe {
                moves.follow(self.out.as_mut_ptr().add(done), &summary);
                self.out.set_len(new_length);
            }
            self.at = self.at + parsed * WINDOW + usize::from(exit) - WINDOW;
        }
        Some(())
    }
}
