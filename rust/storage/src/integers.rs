//! Encodings of a list of integers, on which every other encoding is built. A tag byte comes first.
//!
//! | Tag | Then | Value `i` is |
//! |---|---|---|
//! | 0, packed | `base: i64`, `step: i64`, `width: u8`, bits | `base + step * bits[i]`; width 0 is a constant |
//! | 1, delta | `first: i64`, a list of differences | `first` plus differences `0..i` |
//! | 2, runs | `count: u32`, a list of values, a list of lengths | the value of the run that holds `i` |

use columnar::bitpack::{self, packed_bytes};
use columnar::select::{gather, min_max};
use columnar::{Result, vectorized};

use crate::Encoding;
use crate::wire::{Put, Reader, damaged};

const PACKED: u8 = 0;
const DELTA: u8 = 1;
const RUNS: u8 = 2;

struct Frame {
    base: i64,
    step: u64,
    width: u32,
}

impl Frame {
    /// The step finds, for example, timestamps in whole seconds.
    fn fit(values: &[i64]) -> Self {
        let (base, greatest) = if values.is_empty() { (0, 0) } else { min_max(values) };
        let span = greatest.abs_diff(base);
        let mut step = span;
        for value in values {
            if step <= 1 {
                break;
            }
            let mut other = value.abs_diff(base) % step;
            while other != 0 {
                (step, other) = (other, step % other);
            }
        }
        Self { base, step: step.max(1), width: (span / step.max(1)).bit_width() }
    }

    fn write(&self, values: &[i64], out: &mut Vec<u8>) {
        out.push(PACKED);
        out.put_i64(self.base);
        out.put_i64(self.step as i64);
        out.push(self.width as u8);
        let offsets = values.iter().map(|value| value.wrapping_sub(self.base) as u64);
        match self.step {
            1 => bitpack::pack(offsets, self.width, out),
            step => bitpack::pack(offsets.map(|offset| offset / step), self.width, out),
        }
    }
}

fn write_packed(values: &[i64], out: &mut Vec<u8>) {
    Frame::fit(values).write(values, out);
}

pub fn encode(values: &[i64], encoding: Encoding, out: &mut Vec<u8>) {
    let frame = Frame::fit(values);
    let differences = || values.windows(2).map(|pair| pair[1].wrapping_sub(pair[0])).collect::<Vec<_>>();
    let chosen = match encoding {
        Encoding::Raw | Encoding::Packed | Encoding::Delta | Encoding::RunLength => encoding,
        _ => {
            // Packed values can be read one by one, so another encoding has to be clearly smaller.
            let packed = values.len() * frame.width as usize * 2 / 3;
            let runs =
                (values.windows(2).filter(|pair| pair[0] != pair[1]).count() + 1) * (frame.width as usize + 10) + 200;
            let delta = if values.is_sorted() {
                values.len() * Frame::fit(&differences()).width as usize + 100
            } else {
                usize::MAX
            };
            match runs.min(delta) {
                least if least >= packed => Encoding::Packed,
                least if least == runs => Encoding::RunLength,
                _ => Encoding::Delta,
            }
        }
    };
    match chosen {
        Encoding::Raw => {
            let fits = |width: u32| values.iter().all(|value| matches!(value >> (width - 1), 0 | -1));
            let width = if fits(32) { 32 } else { 64 };
            Frame { base: -1 << (width - 1), step: 1, width }.write(values, out);
        }
        Encoding::Delta if !values.is_empty() => {
            out.push(DELTA);
            out.put_i64(values[0]);
            write_packed(&differences(), out);
        }
        Encoding::RunLength => {
            let (values, lengths): (Vec<_>, Vec<_>) =
                values.chunk_by(i64::eq).map(|run| (run[0], run.len() as i64)).unzip();
            out.push(RUNS);
            out.put_u32(values.len());
            write_packed(&values, out);
            write_packed(&lengths, out);
        }
        _ => frame.write(values, out),
    }
}

pub enum Integers<'a> {
    Packed { base: i64, step: i64, width: u32, bits: &'a [u8], count: usize },
    Plain(Vec<i64>),
    Runs { values: Vec<i64>, lengths: Vec<i64> },
}

vectorized! {
    /// Repeats each value as often as its run is long.
    pub fn expand<T: Copy + Default, I: Iterator<Item = T>>(values: I, lengths: &[i64]) -> Vec<T> {
        // Writing whole strides whatever the length spares most runs a mispredicted loop.
        const STRIDE: usize = 32;
        let total = lengths.iter().sum::<i64>() as usize;
        let mut expanded = vec![T::default(); total + STRIDE];
        let mut end = 0;
        for (value, &length) in values.zip(lengths) {
            let mut start = end;
            end += length as usize;
            while start < end {
                expanded[start..start + STRIDE].copy_from_slice(&[value; STRIDE]);
                start += STRIDE;
            }
        }
        expanded.truncate(total);
        expanded
    }
}

/// The sum of lengths, unless one is negative or absurd.
pub fn total(lengths: &[i64]) -> Option<usize> {
    let (sum, bits) = lengths.iter().fold((0i64, 0), |(sum, bits), &length| (sum.wrapping_add(length), bits | length));
    (bits >> 31 == 0).then_some(sum as usize)
}

fn selected<T: Copy>(values: Vec<T>, selection: Option<&[u32]>) -> Vec<T> {
    match selection {
        Some(rows) => gather(&values, rows),
        None => values,
    }
}

/// The selected rows, if they are so few that they are best read where they lie. Many are unpacked together.
fn few(selection: Option<&[u32]>, count: usize) -> Option<&[u32]> {
    selection.filter(|rows| rows.len() < count / 8)
}

/// Offsets of up to 32 bits.
fn unpack(bits: &[u8], width: u32, count: usize, selection: Option<&[u32]>) -> Vec<u32> {
    if let Some(rows) = few(selection, count) {
        return bitpack::get_each(bits, width, rows, |offset| offset as u32);
    }
    let mut offsets = Vec::new();
    bitpack::unpack(bits, width, 0, count, &mut offsets);
    selected(offsets, selection)
}

impl<'a> Integers<'a> {
    pub fn read(reader: &mut Reader<'a>, count: usize) -> Result<Self> {
        let inner = |reader: &mut Reader<'a>, count| match reader.0.first() {
            Some(&PACKED) => Self::read(reader, count).map(|list| list.values(None)),
            _ => Err(damaged()),
        };
        match reader.u8()? {
            PACKED if let (base, step, width @ ..=64) = (reader.i64()?, reader.i64()?, reader.u8()?.into()) => {
                Ok(Self::Packed { base, step, width, bits: reader.bytes(packed_bytes(count, width))?, count })
            }
            DELTA if count > 0 => {
                let mut value = reader.i64()?;
                let mut values = inner(reader, count - 1)?;
                values.iter_mut().for_each(|slot| value = value.wrapping_add(std::mem::replace(slot, value)));
                values.push(value);
                Ok(Self::Plain(values))
            }
            RUNS if let runs = reader.u32()?
                && runs <= count =>
            {
                let (values, lengths) = (inner(reader, runs)?, inner(reader, runs)?);
                (total(&lengths) == Some(count)).then_some(Self::Runs { values, lengths }).ok_or_else(damaged)
            }
            _ => Err(damaged()),
        }
    }

    pub fn constant(&self) -> Option<i64> {
        match self {
            Self::Packed { base, width: 0, .. } => Some(*base),
            Self::Runs { values, .. } if values.len() == 1 => Some(values[0]),
            _ => None,
        }
    }

    pub fn values(self, selection: Option<&[u32]>) -> Vec<i64> {
        match self {
            Self::Packed { base, step, width, bits, count } => match few(selection, count) {
                Some(rows) => {
                    bitpack::get_each(bits, width, rows, |offset| base.wrapping_add(step.wrapping_mul(offset as i64)))
                }
                None if selection.is_some() && width <= 32 => {
                    bitpack::scale(&unpack(bits, width, count, selection), base, step)
                }
                None => selected(bitpack::unpack_scaled(bits, width, count, base, step), selection),
            },
            Self::Plain(values) => selected(values, selection),
            Self::Runs { values, lengths } => selected(expand(values.into_iter(), &lengths), selection),
        }
    }

    /// The values as dictionary codes.
    pub fn codes(self, selection: Option<&[u32]>) -> Vec<u32> {
        match self {
            Self::Packed { base, step: 1, width: width @ ..=32, bits, count } => {
                let mut codes = unpack(bits, width, count, selection);
                if base != 0 {
                    codes.iter_mut().for_each(|code| *code = code.wrapping_add(base as u32));
                }
                codes
            }
            Self::Runs { values, lengths } => {
                selected(expand(values.iter().map(|&code| code as u32), &lengths), selection)
            }
            _ => self.values(selection).iter().map(|&code| code as u32).collect(),
        }
    }
}
