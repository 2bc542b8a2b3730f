//! Parquet's mix of runs and bit-packed groups, which holds dictionary codes and definition levels.

use bytes::Bytes;
use columnar::{Result, bitpack};

use super::malformed;
use super::plain::word;

#[derive(Clone, Copy)]
enum Run {
    Repeated(u32),
    /// Where the groups start, and how many of their values have been read.
    Packed {
        start: usize,
        done: usize,
    },
}

pub(super) struct Hybrid {
    bytes: Bytes,
    width: u32,
    /// Where the next run's header is.
    next: usize,
    run: Run,
    left: usize,
}

impl Hybrid {
    pub fn new(bytes: Bytes, width: u8) -> Result<Self> {
        if width > 32 {
            return Err(malformed("codes are wider than 32 bits"));
        }
        Ok(Self { bytes, width: width.into(), next: 0, run: Run::Repeated(0), left: 0 })
    }

    fn start_run(&mut self) -> Result<()> {
        let ends_early = || malformed("a page ends before its codes do");
        let mut header = 0;
        for shift in (0..35).step_by(7) {
            let byte = *self.bytes.get(self.next).ok_or_else(ends_early)?;
            self.next += 1;
            header |= usize::from(byte & 0x7F) << shift;
            if byte < 0x80 {
                break;
            }
        }
        let (start, count) = (self.next, header / 2);
        if header % 2 == 1 {
            // Some writers leave out the padding of the last group.
            let present = ((self.bytes.len() - start) * 8).checked_div(self.width as usize).unwrap_or(usize::MAX);
            (self.run, self.left) = (Run::Packed { start, done: 0 }, present.min(count * 8));
            self.next += count * self.width as usize;
        } else {
            self.next += self.width.div_ceil(8) as usize;
            let value = self.bytes.get(start..self.next).ok_or_else(ends_early)?;
            (self.run, self.left) =
                (Run::Repeated(value.iter().rev().fold(0, |value, &byte| value << 8 | u32::from(byte))), count);
        }
        Ok(())
    }

    /// Moves past `count` values, showing `visit` each stretch of a run.
    #[inline]
    fn advance(&mut self, mut count: usize, mut visit: impl FnMut(Run, usize, &[u8])) -> Result<()> {
        while count > 0 {
            if self.left == 0 {
                self.start_run()?;
            }
            let taken = count.min(self.left);
            visit(self.run, taken, &self.bytes);
            if let Run::Packed { done, .. } = &mut self.run {
                *done += taken;
            }
            self.left -= taken;
            count -= taken;
        }
        Ok(())
    }

    /// Whether the next `count` values are one run of `value`.
    pub fn repeats(&mut self, value: u32, count: usize) -> bool {
        (self.left > 0 || self.start_run().is_ok())
            && matches!(self.run, Run::Repeated(own) if own == value)
            && self.left >= count
    }

    pub fn skip(&mut self, count: usize) -> Result<()> {
        self.advance(count, |_, _, _| {})
    }

    /// Appends `count` values.
    pub fn read(&mut self, count: usize, out: &mut Vec<u32>) -> Result<()> {
        let width = self.width;
        self.advance(count, |run, count, bytes| match run {
            Run::Repeated(value) => out.resize(out.len() + count, value),
            Run::Packed { start, done } => bitpack::unpack(&bytes[start..], width, done, count, out),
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
