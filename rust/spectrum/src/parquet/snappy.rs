//! Decompresses Snappy pages with AVX-512. Other processors leave that to the parquet crate.
//!
//! A Snappy stream is a list of tags, each a literal or a copy of earlier output. A plain decoder finds a tag only
//! once it has loaded the one before, and waits on that. Here all 64 bytes of a window are decoded as if each began
//! a tag, and the true ones are picked by pointer doubling. What is left is one 32-byte move for each tag.

use bytes::Bytes;
use columnar::Result;

use super::malformed;

/// A tag of two bytes gives at most 64.
const GREATEST_RATIO: usize = 32;

pub(super) fn is_available() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("avx512vbmi") && is_x86_feature_detected!("avx512bw");
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// The first `plain` bytes of the page are not compressed.
pub(super) fn decompress(page: &Bytes, plain: usize) -> Result<Bytes> {
    let damaged = || malformed("a page is not valid Snappy");
    let (head, stream) = page.split_at_checked(plain).ok_or_else(damaged)?;
    if stream.is_empty() {
        return Ok(page.clone());
    }
    let length = snap::raw::decompress_len(stream).ok().filter(|&length| length / GREATEST_RATIO <= stream.len());
    let (length, tags) = length.zip(stream.iter().position(|&byte| byte < 0x80)).ok_or_else(damaged)?;
    let mut decoder = Decoder { input: stream, at: tags + 1, out: Vec::with_capacity(plain + length), start: plain };
    decoder.out.extend_from_slice(head);
    decoder.run(plain + length).ok_or_else(damaged)?;
    Ok(decoder.out.into())
}

struct Decoder<'a> {
    input: &'a [u8],
    /// Where the next tag is.
    at: usize,
    out: Vec<u8>,
    /// Where the stream's own output begins.
    start: usize,
}

impl Decoder<'_> {
    fn run(&mut self, end: usize) -> Option<()> {
        // Where windows keep meeting tags that they cannot take, more and more tags are done without them.
        let mut alone = 1;
        while self.at < self.input.len() {
            let before = self.at;
            #[cfg(target_arch = "x86_64")]
            if is_available() {
                // SAFETY: the processor has AVX-512 VBMI and BW.
                unsafe { self.windows() }?;
            }
            alone = if self.at - before < 32 { (alone * 2).min(64) } else { 1 };
            for _ in 0..alone {
                if self.at < self.input.len() {
                    self.tag(end)?;
                }
            }
        }
        (self.out.len() == end).then_some(())
    }

    /// Follows one tag of any kind.
    fn tag(&mut self, end: usize) -> Option<()> {
        let tag = usize::from(self.input[self.at]);
        let extra = [(tag >> 2).saturating_sub(59), 1, 2, 4][tag & 3];
        let bytes = self.input.get(self.at + 1..self.at + 1 + extra)?;
        let number = bytes.iter().rev().fold(0, |number, &byte| number << 8 | usize::from(byte));
        self.at += 1 + extra;
        let (length, offset) = match tag & 3 {
            0 => (1 + if extra == 0 { tag >> 2 } else { number }, None),
            1 => (4 + (tag >> 2 & 7), Some(tag >> 5 << 8 | number)),
            _ => (1 + (tag >> 2), Some(number)),
        };
        let stop = Some(self.out.len() + length).filter(|&stop| stop <= end)?;
        let Some(offset) = offset else {
            self.out.extend_from_slice(self.input.get(self.at..self.at + length)?);
            self.at += length;
            return Some(());
        };
        let first = self.out.len().checked_sub(offset).filter(|&first| first >= self.start && offset > 0)?;
        // A long run is many equal tags, which make one copy.
        let own = &self.input[self.at - 1 - extra..self.at];
        let repeats =
            self.input[self.at..].chunks_exact(own.len()).take_while(|next| next[0] == own[0] && *next == own).count();
        let stop = Some(stop + repeats * length).filter(|&stop| stop <= end)?;
        self.at += repeats * own.len();
        #[cfg(target_arch = "x86_64")]
        if repeats == 0 && self.out.capacity() - self.out.len() >= 64 && is_available() {
            // SAFETY: the processor has AVX-512 VBMI and BW.
            unsafe { self.copy(offset, length) };
        }
        // A copy that overlaps itself repeats a pattern, which doubles each time.
        while self.out.len() < stop {
            self.out.extend_from_within(first..self.out.len().min(first + stop - self.out.len()));
        }
        Some(())
    }
}

#[cfg(target_arch = "x86_64")]
mod avx512 {
    use std::arch::x86_64::*;
    use std::hint::select_unpredictable;

    use super::Decoder;

    const WINDOW: usize = 64;
    /// Windows that are parsed before any is copied, so that their parsing overlaps.
    const WINDOWS: usize = 8;
    /// What every tag moves, and so the longest that a window takes.
    const MOVE: usize = 32;
    const TAGS: usize = WINDOW / 2;

    #[derive(Clone, Copy)]
    struct Window {
        count: usize,
        /// Whether its tags are all short, and several copy what was written just before, as in a list of ids.
        is_chained: bool,
        positions: [u8; WINDOW],
        lengths: [u8; WINDOW],
        /// 0 for a literal.
        offsets: [u16; TAGS],
    }

    impl Window {
        /// The tags from `entry` on, and where the next one is: within the window only if it cannot be taken.
        #[inline]
        #[target_feature(enable = "avx512f,avx512bw,avx512vbmi,popcnt")]
        fn parse(bytes: &[u8], entry: u8) -> (Self, u8) {
            let load = |skip: usize| register(*bytes[skip..].first_chunk().expect("a window and more is left"));
            let all = |byte: u8| _mm512_set1_epi8(byte as i8);
            let here = register(std::array::from_fn(|position| position as u8));
            let (tag, low) = (load(0), load(1));
            let (kind, upper) = (_mm512_and_si512(tag, all(3)), _mm512_and_si512(_mm512_srli_epi16(tag, 2), all(63)));
            let (is_literal, is_short) = (_mm512_testn_epi8_mask(tag, all(3)), _mm512_cmpeq_epi8_mask(kind, all(1)));
            let length = _mm512_add_epi8(upper, all(1));
            let length = _mm512_mask_add_epi8(length, is_short, _mm512_and_si512(upper, all(7)), all(4));
            let high = _mm512_mask_mov_epi8(load(2), is_short, _mm512_and_si512(_mm512_srli_epi16(tag, 5), all(7)));
            let overlaps = !is_literal
                & _mm512_testn_epi8_mask(high, high)
                & _mm512_cmplt_epu8_mask(low, _mm512_max_epu8(length, all(4)));
            let is_odd =
                _mm512_cmpeq_epi8_mask(kind, all(3)) | _mm512_cmpgt_epu8_mask(length, all(MOVE as u8)) | overlaps;
            let next = _mm512_add_epi8(_mm512_add_epi8(here, all(1)), _mm512_mask_mov_epi8(kind, is_literal, length));
            let next = _mm512_mask_mov_epi8(next, is_odd, here);
            // The window's last tag leads to itself. Lane `k` takes a jump of `2^b` tags for each bit `b` of `k`.
            let mut jump = _mm512_mask_mov_epi8(next, _mm512_cmpge_epu8_mask(next, all(WINDOW as u8)), here);
            let mut positions = all(entry);
            for lanes in [0xAAAA_AAAA, 0xCCCC_CCCC, 0xF0F0_F0F0, 0xFF00_FF00, 0xFFFF_0000] {
                positions = _mm512_mask_permutexvar_epi8(positions, lanes, positions, jump);
                jump = _mm512_permutexvar_epi8(jump, jump);
            }
            let exit = bytes_of(_mm512_permutexvar_epi8(jump, next))[usize::from(entry) % WINDOW];
            let before_last = _mm512_cmpneq_epi8_mask(positions, _mm512_permutexvar_epi8(all(entry), jump)) as u32;
            let of_copies = |bytes| {
                let picked = _mm512_permutexvar_epi8(positions, _mm512_maskz_mov_epi8(!is_literal, bytes));
                _mm512_cvtepu8_epi16(_mm512_castsi512_si256(picked))
            };
            let count = before_last.count_ones() as usize + usize::from(usize::from(exit) >= WINDOW);
            let (own, lengths) = (!(u64::MAX << count), _mm512_permutexvar_epi8(positions, length));
            let offsets = _mm512_or_si512(of_copies(low), _mm512_slli_epi16(of_copies(high), 8));
            let near = _mm512_cmplt_epu16_mask(_mm512_sub_epi16(offsets, _mm512_set1_epi16(1)), _mm512_set1_epi16(16));
            let is_chained = (near & own as u32).count_ones() > 4 && _mm512_cmpgt_epu8_mask(lengths, all(8)) & own == 0;
            let (positions, lengths, offsets) =
                (bytes_of(positions), bytes_of(lengths), bytemuck::cast(bytes_of(offsets)));
            let window = Self { count, is_chained, positions, lengths, offsets };
            (window, exit)
        }

        /// Writes the tags' bytes after the `done` that `out` has, and says how many it then has.
        ///
        /// # Safety
        /// `MOVE` bytes must be readable at each position from `literals`, and writable for each tag.
        #[inline(always)]
        unsafe fn follow<const CHAINED: bool>(
            &self,
            literals: *const u8,
            out: *mut u8,
            mut done: usize,
        ) -> Option<usize> {
            for ((&offset, &position), &length) in
                self.offsets[..self.count].iter().zip(&self.positions).zip(&self.lengths)
            {
                let copied = out.wrapping_add(done.checked_sub(offset.into())?).cast_const();
                let source = select_unpredictable(offset == 0, literals.wrapping_add(position.into()), copied);
                // SAFETY: a copy starts within the output, and its `length` bytes, and at least four, are written already.
                unsafe {
                    if CHAINED {
                        // A load that spans two recent stores would wait for both to reach the cache.
                        let half = |at: u8| u64::from(source.add(at.into()).cast::<u32>().read_unaligned()) << (at * 8);
                        out.add(done).cast::<u64>().write_unaligned(half(0) | half(length.saturating_sub(4)));
                    } else {
                        std::ptr::copy(source, out.add(done), MOVE);
                    }
                }
                done += usize::from(length);
            }
            Some(done)
        }
    }

    fn register(bytes: [u8; WINDOW]) -> __m512i {
        // SAFETY: any 64 bytes are a register.
        unsafe { std::mem::transmute(bytes) }
    }

    fn bytes_of(register: __m512i) -> [u8; WINDOW] {
        // SAFETY: a register is 64 bytes.
        unsafe { std::mem::transmute(register) }
    }

    /// For each period, where each byte of a window is within it.
    static PHASES: [[u8; WINDOW]; WINDOW + 1] = {
        let (mut phases, mut at) = ([[0; WINDOW]; WINDOW + 1], 0);
        while at < WINDOW * WINDOW {
            phases[at / WINDOW + 1][at % WINDOW] = (at % WINDOW % (at / WINDOW + 1)) as u8;
            at += 1;
        }
        phases
    };

    impl Decoder<'_> {
        /// Follows one copy, which may overlap itself. The output must have room for a window.
        #[target_feature(enable = "avx512f,avx512bw,avx512vbmi")]
        pub(super) fn copy(&mut self, offset: usize, length: usize) {
            let (done, period) = (self.out.len(), offset.min(WINDOW));
            let pattern = &self.out[done - offset..][..period];
            // SAFETY: the mask keeps the load within the pattern.
            let pattern = unsafe { _mm512_maskz_loadu_epi8(u64::MAX >> (WINDOW - period), pattern.as_ptr().cast()) };
            self.out.extend_from_slice(&bytes_of(_mm512_permutexvar_epi8(register(PHASES[period]), pattern)));
            self.out.truncate(done + length);
        }

        /// Goes on until a tag that is long or overlaps itself, or until the input or the output is near its end.
        #[target_feature(enable = "avx512f,avx512bw,avx512vbmi,popcnt")]
        pub(super) fn windows(&mut self) -> Option<()> {
            let mut windows = [const { std::mem::MaybeUninit::<Window>::uninit() }; WINDOWS];
            loop {
                let by_input = (self.input.len() - self.at).saturating_sub(MOVE) / WINDOW;
                let room = WINDOWS.min(by_input).min((self.out.capacity() - self.out.len()) / (TAGS * MOVE));
                let (input, mut parsed, mut exit) = (&self.input[self.at..], 0, WINDOW as u8);
                while parsed < room && usize::from(exit) >= WINDOW {
                    let window;
                    (window, exit) = Window::parse(&input[parsed * WINDOW..], exit - WINDOW as u8);
                    windows[parsed].write(window);
                    parsed += 1;
                }
                let mut done = self.out.len() - self.start;
                // SAFETY: `start` is within the output.
                let out = unsafe { self.out.as_mut_ptr().add(self.start) };
                for (window, bytes) in windows[..parsed].iter().zip(input.chunks(WINDOW)) {
                    // SAFETY: the first `parsed` windows were written.
                    let window = unsafe { window.assume_init_ref() };
                    let literals = input.as_ptr().with_addr(bytes.as_ptr().addr() + 1);
                    // SAFETY: `room` leaves `MOVE` bytes of input after each window, and of output for each tag.
                    done = unsafe {
                        if window.is_chained {
                            window.follow::<true>(literals, out, done)
                        } else {
                            window.follow::<false>(literals, out, done)
                        }
                    }?;
                }
                // SAFETY: the tags wrote these bytes, within the capacity.
                unsafe { self.out.set_len(self.start + done) };
                self.at = self.at + parsed * WINDOW + usize::from(exit) - WINDOW;
                if parsed == 0 || usize::from(exit) < WINDOW {
                    return Some(());
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use columnar::hash::mix;

    use super::*;

    fn samples() -> impl Iterator<Item = Vec<u8>> {
        let numbers = |value: fn(u64) -> u64| (0..20_000).flat_map(|index| value(index).to_le_bytes()).collect();
        let words = |kinds: u64, repeats: usize| {
            let word =
                move |index| format!("{:x} ", mix(mix(index) % kinds) >> (mix(index) % kinds % 60)).repeat(repeats);
            (0..9000).flat_map(|index| word(index).into_bytes()).collect()
        };
        let runs = |index: u64| mix(index / (1 + mix(index / 64) % 9)) % 3;
        let numbers =
            [mix, |index| mix(index) % 100_000, |index| index * 3, runs, |index| mix(index) % 7 / 6 * mix(index)]
                .map(numbers);
        numbers.into_iter().chain([words(5, 1), words(3000, 1), words(300, 4), vec![0; 100_000], vec![7], Vec::new()])
    }

    #[test]
    fn it_reads_what_snap_writes() {
        for sample in samples() {
            let page = [b"levels".as_slice(), &snap::raw::Encoder::new().compress_vec(&sample).unwrap()].concat();
            assert_eq!(decompress(&page.into(), 6).unwrap(), [b"levels".as_slice(), &sample].concat());
        }
    }

    #[test]
    fn it_agrees_with_snap_on_damaged_streams() {
        for sample in samples() {
            let stream = snap::raw::Encoder::new().compress_vec(&sample[..sample.len().min(20_000)]).unwrap();
            for seed in 0..500 {
                let (mut damaged, at) = (stream.clone(), mix(seed) as usize % stream.len());
                damaged[at] = mix(seed + 1) as u8;
                damaged.truncate(if seed % 10 == 0 { at + 1 } else { usize::MAX });
                let expected = snap::raw::Decoder::new().decompress_vec(&damaged).ok();
                assert_eq!(decompress(&damaged.into(), 0).ok().map(Vec::from), expected, "seed {seed}");
            }
        }
    }
}
