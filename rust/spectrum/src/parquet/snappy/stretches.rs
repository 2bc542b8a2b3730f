//! A plain decoder branches on the kind of each tag, and often guesses wrong. Here every byte of a stretch is first
//! decoded as if it began a tag, in whatever vector lanes there are. Following a tag then takes three look-ups and a move.

use std::hint::select_unpredictable as pick;

use columnar::vectorized;

use super::{Decoder, SPARE_BYTES};

/// So short that the position after any of its tags fits in a byte.
const STRETCH: usize = 192;
/// The most that a copy or a usual literal gives.
const LONGEST: usize = 64;
const _: () = assert!((STRETCH / 3 + 2) * LONGEST <= SPARE_BYTES);
/// In place of the length of a tag that is no plain move.
const ODD: u8 = u8::MAX;
/// One in so many stretches decides how wide the moves are.
const STRETCHES_PER_SAMPLE: usize = 64;

type Stretch = [u8; STRETCH];
/// A stretch, and what its last literal may need.
type Input = [u8; STRETCH + LONGEST];

/// For each byte, as if a tag began there.
#[repr(C, align(64))]
struct Candidates {
    /// Where the next tag is. The padding is for [`look_ahead`].
    nexts: [u8; STRETCH + 64],
    /// Where the one after that is, or 0 if unknown. With it, only every other tag waits for a look-up.
    after_nexts: Stretch,
    lengths: Stretch,
    /// 0 for a literal.
    offsets: [u16; STRETCH],
}

static POSITIONS: Stretch = {
    let (mut positions, mut at) = ([0; STRETCH], 0);
    while at < STRETCH {
        positions[at] = at as u8;
        at += 1;
    }
    positions
};

#[inline(always)]
fn length_of(tag: u8) -> u8 {
    pick(tag & 3 == 1, 4 + (tag >> 2 & 7), 1 + (tag >> 2))
}

vectorized! {
    /// `farthest` is the greatest high byte of an offset that is sure to lead to the output.
    #[inline(never)]
    fn decode(candidates: &mut Candidates, tags: &Stretch, seconds: &Stretch, thirds: &Stretch, farthest: u8) {
        // Words are made in a loop of their own, so that this one fills its registers with bytes.
        let (mut lows, mut highs) = ([0; STRETCH], [0; STRETCH]);
        for at in 0..STRETCH {
            let (tag, kind, low) = (tags[at], tags[at] & 3, seconds[at]);
            let (length, high) = (length_of(tag), pick(kind == 1, tag >> 5, thirds[at]));
            let is_odd_copy = (kind == 3) | (high == 0) & (low < length.max(4)) | (high > farthest);
            candidates.nexts[at] = POSITIONS[at].wrapping_add(1 + pick(kind == 0, length, kind));
            candidates.lengths[at] = pick(pick(kind == 0, length > 60, is_odd_copy), ODD, length);
            (lows[at], highs[at]) = (pick(kind == 0, 0, low), pick(kind == 0, 0, high));
        }
        for at in 0..STRETCH {
            candidates.offsets[at] = u16::from_le_bytes([lows[at], highs[at]]);
        }
    }
}

/// Looks each next tag up among the 32 candidates that start with its predecessor's 16.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn look_ahead(candidates: &mut Candidates) {
    use std::arch::x86_64::*;

    let all = |byte: i8| _mm256_set1_epi8(byte);
    // A shuffle gives 0 where an index has its top bit, which this sets from 16 on.
    let look_up = |table, indices| _mm256_shuffle_epi8(table, _mm256_adds_epu8(indices, all(0x70)));
    for (after_nexts, at) in candidates.after_nexts.as_chunks_mut::<32>().0.iter_mut().zip((0..).step_by(32)) {
        let load = |bytes: &[u8]| bytemuck::pod_read_unaligned::<__m256i>(&bytes[at..at + 32]);
        let (own, later) = (load(&candidates.nexts), load(&candidates.nexts[16..]));
        let indices = _mm256_sub_epi8(own, _mm256_and_si256(load(&POSITIONS), all(-16)));
        let found = _mm256_or_si256(look_up(own, indices), look_up(later, _mm256_sub_epi8(indices, all(16))));
        *after_nexts = bytemuck::cast(found);
    }
}

/// Follows one tag by a move of `WIDTH` bytes if that is enough, and advances `out`. Returns whether it could.
///
/// # Safety
/// As for [`follow`].
#[inline(always)]
unsafe fn take<const WIDTH: usize>(candidates: &Candidates, input: &Input, at: usize, out: &mut *mut u8) -> bool {
    let (mut length, offset) = (usize::from(candidates.lengths[at]), usize::from(candidates.offsets[at]));
    let source = pick(offset == 0, input.as_ptr().wrapping_add(at + 1), out.wrapping_sub(offset));
    // SAFETY: the caller's promise. What is read as a number lies in the input or before `out`, and so is written.
    unsafe {
        if length <= WIDTH && WIDTH == 8 {
            // As in a list of ids. A load that spans two recent stores would wait for both to reach the cache.
            let half = |at: usize| u64::from(u32::from_le(source.add(at).cast::<u32>().read_unaligned())) << (at * 8);
            out.cast::<u64>().write_unaligned((half(0) | half(length.saturating_sub(4))).to_le());
        } else if length <= WIDTH {
            std::ptr::copy(source, *out, WIDTH);
        } else if length <= LONGEST {
            std::ptr::copy(source, *out, LONGEST);
        } else if (8..LONGEST).contains(&offset) && input[at] & 3 != 3 {
            // A copy that overlaps itself, but not within a word.
            length = length_of(input[at]).into();
            for step in (0..LONGEST).step_by(8) {
                std::ptr::copy(source.add(step), out.add(step), 8);
            }
        } else {
            return false;
        }
        *out = out.add(length);
    }
    true
}

vectorized! {
    /// Follows tags from `at` to the end of the stretch, or to one that it cannot take. Returns that position, and
    /// the bytes written.
    ///
    /// # Safety
    /// The candidates must be the input's. `start` must be the end of an output that is as long as [`decode`] was told,
    /// with the spare room after it.
    unsafe fn follow<const WIDTH: usize>(candidates: &Candidates, input: &Input, mut at: usize, start: *mut u8) -> (usize, usize) {
        let mut out = start;
        // SAFETY: the caller's promise, and the spare room holds all that a stretch can give.
        unsafe {
            while at < STRETCH && take::<WIDTH>(candidates, input, at, &mut out) {
                let after_next = candidates.after_nexts[at];
                at = candidates.nexts[at].into();
                if after_next == 0 {
                    std::hint::cold_path();
                } else if at < STRETCH && take::<WIDTH>(candidates, input, at, &mut out) {
                    at = after_next.into();
                } else {
                    break;
                }
            }
        }
        (at, out.addr() - start.addr())
    }
}

type Follow = unsafe fn(&Candidates, &Input, usize, *mut u8) -> (usize, usize);

impl Candidates {
    /// The moves that suit the stretch's own tags.
    fn best_follow(&self) -> Follow {
        let (mut at, mut all, mut over_8, mut over_16, mut near) = (0, 0, 0, 0, 0);
        while let Some(&length) = self.lengths.get(at).filter(|&&length| length != ODD) {
            all += 1;
            over_8 += usize::from(length > 8);
            over_16 += usize::from(length > 16);
            near += usize::from((1..=16).contains(&self.offsets[at]));
            at = self.nexts[at].into();
        }
        if over_16 * 16 > all {
            follow::<32>
        } else if over_8 * 16 <= all && near * 6 >= all {
            follow::<8>
        } else {
            follow::<16>
        }
    }
}

impl Decoder<'_> {
    /// Goes on until the input is near its end.
    pub(super) fn stretches(&mut self, end: usize) -> Option<()> {
        let mut candidates = Candidates { nexts: [0; _], after_nexts: [0; _], lengths: [0; _], offsets: [0; _] };
        let (mut stretches, mut follow): (_, Follow) = (0, follow::<16>);
        while let Some(input) = self.input[self.at..].first_chunk::<{ size_of::<Input>() }>() {
            let Some(farthest) = ((self.out.len() - self.start) >> 8).checked_sub(1) else {
                self.tag(end)?;
                continue;
            };
            let (first, from) = (self.at, |skip: usize| input[skip..].first_chunk().expect("more is left"));
            decode(&mut candidates, from(0), from(1), from(2), farthest.try_into().unwrap_or(u8::MAX));
            #[cfg(target_arch = "x86_64")]
            if is_x86_feature_detected!("avx2") {
                // SAFETY: the processor has AVX2.
                unsafe { look_ahead(&mut candidates) };
            }
            if stretches % STRETCHES_PER_SAMPLE == 0 {
                follow = candidates.best_follow();
            }
            stretches += 1;
            while self.at < first + STRETCH {
                let room = self.out.as_mut_ptr().wrapping_add(self.out.len());
                // SAFETY: the output has not passed `end`, so the spare room is still after it.
                let (at, written) = unsafe { follow(&candidates, input, self.at - first, room) };
                let length = Some(self.out.len() + written).filter(|&length| length <= end)?;
                // SAFETY: those bytes were written.
                unsafe { self.out.set_len(length) };
                self.at = first + at;
                if at < STRETCH {
                    self.tag(end)?;
                }
            }
        }
        Some(())
    }
}
