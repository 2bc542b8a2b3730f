//! Parquet's mix of runs and bit-packed groups, which holds dictionary codes and definition levels.

use bytes::Bytes;
use columnar::{Result, bitpack};

use super::malformed;
use super::plain::word;

/// Runs of up to so many values are decoded as if they had that many, so that no loop depends on their lengths.
pub(super) const SHORT_RUN: usize = 32;

#[derive(Clone, Copy)]
enum Run {
    Repeated(u32),
    /// Where the groups start, and how many of their values have been read.
    Packed {
        start: usize,
        done: usize,
    },
}

#[derive(Clone, Copy)]
struct Cursor {
    run: Run,
    left: usize,
    /// Where the next run's header is.
    next: usize,
}

pub(super) struct Hybrid {
    bytes: Bytes,
    width: u32,
    cursor: Cursor,
}

/// A header of several bytes, and how many those are.
fn long_header(bytes: &[u8]) -> Option<(usize, usize)> {
    let length = bytes.iter().take(5).position(|&byte| byte < 0x80)? + 1;
    Some((bytes[..length].iter().rev().fold(0, |header, &byte| header << 7 | usize::from(byte & 0x7F)), length))
}

impl Cursor {
    /// At the start of the run whose header is at `at`. `None` if the bytes end before it.
    #[inline(always)]
    fn at(bytes: &[u8], at: usize, width: u32) -> Option<Self> {
        let (header, length) = match *bytes.get(at)? {
            byte @ ..0x80 => (usize::from(byte), 1),
            _ => long_header(&bytes[at..])?,
        };
        let (start, count) = (at + length, header / 2);
        if header % 2 == 1 {
            let next = start + count * width as usize;
            // Some writers leave out the padding of the last group.
            let left = if next > bytes.len() { (bytes.len() - start) * 8 / width as usize } else { count * 8 };
            return Some(Self { run: Run::Packed { start, done: 0 }, left, next });
        }
        let size = width.div_ceil(8);
        let value = u64::from_le_bytes(word(&bytes[start..])) & !(u64::MAX << (size * 8));
        let next = Some(start + size as usize).filter(|&next| next <= bytes.len())?;
        Some(Self { run: Run::Repeated(value as u32), left: count, next })
    }
}

impl Hybrid {
    pub fn new(bytes: Bytes, width: u8) -> Result<Self> {
        if width > 32 {
            return Err(malformed("codes are wider than 32 bits"));
        }
        Ok(Self { bytes, width: width.into(), cursor: Cursor { run: Run::Repeated(0), left: 0, next: 0 } })
    }

    /// Moves past `count` values, showing `visit` each stretch of a run.
    #[inline(always)]
    fn advance(&mut self, mut count: usize, mut visit: impl FnMut(Run, usize, &[u8])) -> Result<()> {
        let (bytes, mut cursor) = (&self.bytes[..], self.cursor);
        while count > 0 {
            if cursor.left == 0 {
                let next = Cursor::at(bytes, cursor.next, self.width);
                cursor = next.ok_or_else(|| malformed("a page ends before its codes do"))?;
            }
            let taken = count.min(cursor.left);
            visit(cursor.run, taken, bytes);
            if let Run::Packed { done, .. } = &mut cursor.run {
                *done += taken;
            }
            cursor.left -= taken;
            count -= taken;
        }
        self.cursor = cursor;
        Ok(())
    }

    /// Whether the first `count` values are one run of `value`.
    pub fn repeats(&self, value: u32, count: usize) -> bool {
        Cursor::at(&self.bytes, 0, self.width)
            .is_some_and(|first| matches!(first.run, Run::Repeated(own) if own == value) && first.left >= count)
    }

    pub fn skip(&mut self, count: usize) -> Result<()> {
        self.advance(count, |_, _, _| {})
    }

    /// Appends `count` values.
    pub fn read(&mut self, count: usize, out: &mut Vec<u32>) -> Result<()> {
        let width = self.width;
        self.advance(count, |run, count, bytes| {
            let end = out.len() + count;
            match run {
                Run::Repeated(value) if count <= SHORT_RUN => out.extend_from_slice(&[value; SHORT_RUN]),
                Run::Repeated(value) => out.resize(end, value),
                Run::Packed { start, done } => bitpack::unpack(&bytes[start..], width, done, count.max(SHORT_RUN), out),
            }
            out.truncate(end);
        })
    }

    /// Reads levels of one bit, and returns how many are 0. Each of those sets its bit of `out`, counted from `first`.
    /// `out` needs a word to spare.
    pub fn read_zeros(&mut self, count: usize, out: &mut [u64], mut first: usize) -> Result<usize> {
        const STEP: usize = 56;
        let mut zeros = 0;
        self.advance(count, |run, count, bytes| {
            for skipped in (0..count).step_by(STEP) {
                let levels = match run {
                    Run::Repeated(0) => 0,
                    Run::Repeated(_) => break,
                    Run::Packed { start, done } => {
                        u64::from_le_bytes(word(&bytes[start + (done + skipped) / 8..])) >> ((done + skipped) % 8)
                    }
                };
                let (bits, at) = (!levels & !(u64::MAX << STEP.min(count - skipped)), first + skipped);
                out[at / 64] |= bits << (at % 64);
                out[at / 64 + 1] |= bits >> 1 >> (63 - at % 64);
                zeros += bits.count_ones() as usize;
            }
            first += count;
        })?;
        Ok(zeros)
    }
}
