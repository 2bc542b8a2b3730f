//! Decompresses Snappy pages.
//!
//! A Snappy stream is a list of tags, each a literal or a copy of earlier output. Most are taken many at a time, by
//! `windows` with AVX-512 and otherwise by [`stretches`]. The others, and those at the end, are followed here one by one.

mod stretches;
#[cfg(target_arch = "x86_64")]
mod windows;

use bytes::Bytes;
use columnar::Result;

use super::malformed;

/// A tag of two bytes gives at most 64.
const GREATEST_RATIO: usize = 32;
/// Room after the output, in which windows and stretches work.
const SPARE_BYTES: usize = 13 << 10;

/// Follows as many tags as it can.
type FastWay = fn(&mut Decoder, usize) -> Option<()>;

const BY_STRETCHES: FastWay = |decoder, end| decoder.stretches(end);

fn fastest_way() -> FastWay {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx512vbmi") && is_x86_feature_detected!("avx512bw") {
        // SAFETY: the processor has AVX-512 VBMI and BW.
        return |decoder, end| unsafe { decoder.windows(end) };
    }
    BY_STRETCHES
}

/// The first `plain` bytes of the page are not compressed.
pub(super) fn decompress(page: &Bytes, plain: usize) -> Result<Bytes> {
    decompress_by(fastest_way(), page, plain)
}

fn decompress_by(way: FastWay, page: &Bytes, plain: usize) -> Result<Bytes> {
    let damaged = || malformed("a page is not valid Snappy");
    let (head, stream) = page.split_at_checked(plain).ok_or_else(damaged)?;
    if stream.is_empty() {
        return Ok(page.clone());
    }
    let length = snap::raw::decompress_len(stream).ok().filter(|&length| length / GREATEST_RATIO <= stream.len());
    let (length, tags) = length.zip(stream.iter().position(|&byte| byte < 0x80)).ok_or_else(damaged)?;
    let mut decoder =
        Decoder { input: stream, at: tags + 1, out: Vec::with_capacity(plain + length + SPARE_BYTES), start: plain };
    decoder.out.extend_from_slice(head);
    decoder.run(way, plain + length).ok_or_else(damaged)?;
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
    fn run(&mut self, way: FastWay, end: usize) -> Option<()> {
        // Where windows keep meeting tags that they cannot take, more and more tags are done without them.
        let mut alone = 1;
        while self.at < self.input.len() {
            let before = self.at;
            way(self, end)?;
            alone = if self.at - before < 256 { (alone * 2).min(64) } else { 1 };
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
        // A copy that overlaps itself repeats a pattern, which doubles each time.
        while self.out.len() < stop {
            self.out.extend_from_within(first..self.out.len().min(first + stop - self.out.len()));
        }
        Some(())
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
            for way in [fastest_way(), BY_STRETCHES] {
                assert_eq!(
                    decompress_by(way, &page.clone().into(), 6).unwrap(),
                    [b"levels".as_slice(), &sample].concat()
                );
            }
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
                for way in [fastest_way(), BY_STRETCHES] {
                    assert_eq!(
                        decompress_by(way, &damaged.clone().into(), 0).ok().map(Vec::from),
                        expected,
                        "seed {seed}"
                    );
                }
            }
        }
    }

    /// Compressors write only some of the tags that the format allows.
    #[test]
    fn it_follows_every_kind_of_tag() {
        for seed in 0..300 {
            let mut draws = (0..).map(|draw| mix(mix(seed) + draw) as usize);
            let mut below = |limit: usize| draws.next().unwrap() % limit;
            let (longest, farthest) = ([3, 8, 16, 32, 64][below(5)], [4, 12, 70, 600, 65_535][below(5)]);
            let (mut tags, mut expected) = (vec![0, 7], vec![7]);
            while expected.len() < 1 << 14 {
                let (kind, offset) = (below(4), 1 + below(farthest.min(expected.len())));
                let (length, offset) =
                    if kind == 1 { (4 + below(8), offset.min(2047)) } else { (1 + below(longest), offset) };
                match kind {
                    0 if length > 60 => tags.extend([60 << 2, length as u8 - 1]),
                    1 => tags.push((offset >> 8 << 5 | (length - 4) << 2 | 1) as u8),
                    _ => tags.push(((length - 1) << 2 | kind) as u8),
                }
                tags.extend(&offset.to_le_bytes()[..[0, 1, 2, 4][kind]]);
                for _ in 0..length {
                    expected.push(if kind == 0 { below(256) as u8 } else { expected[expected.len() - offset] });
                    tags.extend(expected.last().filter(|_| kind == 0));
                }
            }
            let length = [expected.len() as u8 | 0x80, (expected.len() >> 7) as u8 | 0x80, 1];
            let stream = Bytes::from([&length[..], &tags].concat());
            assert_eq!(snap::raw::Decoder::new().decompress_vec(&stream).unwrap(), expected, "seed {seed}");
            for way in [fastest_way(), BY_STRETCHES] {
                assert_eq!(decompress_by(way, &stream, 0).unwrap(), expected, "seed {seed}");
            }
        }
    }
}
