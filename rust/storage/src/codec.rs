//! The bytes of one block of one column.
//!
//! A flags byte (bit 0: has NULLs; bits 1 and 2: compression), then, compressed as a whole if the flags say so:
//! a validity bitmap if there are NULLs, and the values as lists of [`integers`]:
//! - 64-bit values and dictionary codes: one list.
//! - 128-bit values: the low halves, then what the high halves differ by from the low halves' signs.
//! - Floats: a byte `e`, then the values times `10^e`; or 255, then their bits.
//! - Text: the lengths, then the bytes.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use columnar::select::{gather_bits, map};
use columnar::{Array, Dictionary, Layout, Result, Strings, Values, Vector};

use crate::Encoding;
use crate::integers::{self, Integers};
use crate::wire::{Put, Reader, damaged};

const HAS_NULLS: u8 = 1;
const LZ4: u8 = 2;
const ZSTD: u8 = 4;
const FLOAT_BITS: u8 = 255;
/// Runs this long on average are handed on as they are, so that later steps work once per run.
const LONG_RUN: usize = 16;

pub fn encode(array: &Array, encoding: Encoding, out: &mut Vec<u8>) {
    let start = out.len();
    out.push(if array.nulls.is_some() { HAS_NULLS } else { 0 });
    if let Some(nulls) = &array.nulls {
        out.extend_from_slice(&nulls.inner().sliced()[..array.len().div_ceil(8)]);
    }
    encode_values(array, encoding, out);
    let body = &out[start + 1..];
    let (flag, compressed) = match encoding {
        Encoding::Zstd => (ZSTD, zstd::bulk::compress(body, 3).expect("compressing in memory cannot fail")),
        Encoding::Raw | Encoding::Packed | Encoding::Delta => return,
        _ if encoding == Encoding::Lz4 || array.layout() == Layout::Text => (LZ4, lz4_flex::block::compress(body)),
        _ => return,
    };
    let length = body.len();
    if compressed.len() + 4 < length * 7 / 8 {
        out.truncate(start + 1);
        out[start] |= flag;
        out.put_u32(length);
        out.extend(compressed);
    }
}

fn encode_values(array: &Array, encoding: Encoding, out: &mut Vec<u8>) {
    // A NULL repeats the value before it, which widens no range and breaks no run.
    let filled = match &array.nulls {
        Some(nulls) => {
            let mut last = nulls.valid_indices().next().unwrap_or(0) as u32;
            let source = |(valid, row)| {
                last = if valid { row } else { last };
                last
            };
            &array.take(&nulls.iter().zip(0..).map(source).collect::<Vec<_>>())
        }
        None => array,
    };
    let list = |values: Vec<i64>, out: &mut Vec<u8>| integers::encode(&values, encoding, out);
    match &filled.values {
        Values::Int(values) => integers::encode(values, encoding, out),
        Values::Wide(values) => {
            list(values.iter().map(|&value| value as i64).collect(), out);
            list(
                values.iter().map(|&value| (value.wrapping_sub(i128::from(value as i64)) >> 64) as i64).collect(),
                out,
            );
        }
        Values::Float(values) => {
            let scaled = |value: f64, exponent: u8| (value * 10f64.powi(exponent.into())).round() as i64;
            let survives = |value: f64, exponent| {
                (scaled(value, exponent) as f64 / POWERS_OF_TEN[usize::from(exponent)]).to_bits() == value.to_bits()
            };
            let exponent = (0..=9)
                .find(|&exponent| encoding != Encoding::Raw && values.iter().all(|&value| survives(value, exponent)));
            out.push(exponent.unwrap_or(FLOAT_BITS));
            list(
                values
                    .iter()
                    .map(|&value| exponent.map_or(value.to_bits() as i64, |exponent| scaled(value, exponent)))
                    .collect(),
                out,
            );
        }
        Values::Text(_) => {
            let texts =
                array.strings().iter().enumerate().map(|(row, text)| if array.is_valid(row) { text } else { "" });
            list(texts.clone().map(|text| text.len() as i64).collect(), out);
            texts.for_each(|text| out.extend_from_slice(text.as_bytes()));
        }
    }
}

const POWERS_OF_TEN: [f64; 10] = [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9];

/// The flags and the uncompressed body.
fn open<'a>(mut block: Reader<'a>) -> Result<(u8, Cow<'a, [u8]>)> {
    let flags = block.u8()?;
    if flags & (LZ4 | ZSTD) == 0 {
        return Ok((flags, block.0.into()));
    }
    let length = Some(block.u32()?).filter(|&length| length <= i32::MAX as usize).ok_or_else(damaged)?;
    let body = if flags & LZ4 != 0 {
        lz4_flex::block::decompress(block.0, length).ok()
    } else {
        zstd::bulk::decompress(block.0, length).ok()
    };
    Ok((flags, body.ok_or_else(damaged)?.into()))
}

/// Fails unless every code of a block is below `entries`, which [`decode_codes`] takes for granted.
pub fn check_codes(block: Reader, rows: usize, entries: usize) -> Result<()> {
    let greatest = columnar::select::greatest(&Integers::read(&mut Reader(&open(block)?.1), rows)?.codes(None));
    ((greatest as usize) < entries).ok_or_else(damaged)
}

/// Decodes the selected rows of a block of `rows` dictionary codes.
pub fn decode_codes(
    block: Reader,
    rows: usize,
    selection: Option<&[u32]>,
    dictionary: &Arc<Dictionary>,
) -> Result<Vector> {
    let (_, body) = open(block)?;
    let codes = Integers::read(&mut Reader(&body), rows)?;
    Ok(match codes.constant() {
        Some(code) => {
            Vector::Constant(dictionary.entries.slice(code as u32 as usize, 1), selection.map_or(rows, <[u32]>::len))
        }
        None => Vector::Coded(codes.codes(selection).into(), dictionary.clone()),
    })
}

/// Decodes the selected rows of a block of `rows` values.
pub fn decode(block: Reader, layout: Layout, rows: usize, selection: Option<&[u32]>) -> Result<Vector> {
    let (flags, body) = open(block)?;
    let mut reader = Reader(&body);
    let validity = (flags & HAS_NULLS != 0).then(|| reader.bytes(rows.div_ceil(8))).transpose()?;
    let nulls = validity.map(|bits| BooleanBuffer::new(Buffer::from(bits), 0, rows));
    let nulls = nulls.map(|bits| selection.map_or_else(|| bits.clone(), |rows| gather_bits(&bits, rows)));
    let array: Array = match layout {
        Layout::Int => match Integers::read(&mut reader, rows)? {
            values
                if nulls.is_none()
                    && let Some(value) = values.constant() =>
            {
                return Ok(Vector::Constant(vec![value].into(), selection.map_or(rows, <[u32]>::len)));
            }
            Integers::Runs { values, lengths } if nulls.is_none() && values.len() * LONG_RUN <= rows => {
                return Ok(Vector::Coded(integers::expand(0.., &lengths).into(), Dictionary::new(values.into()))
                    .select(selection));
            }
            values => values.values(selection).into(),
        },
        Layout::Wide => {
            let low = Integers::read(&mut reader, rows)?.values(selection);
            let excess = Integers::read(&mut reader, rows)?.values(selection);
            low.iter()
                .zip(excess)
                .map(|(&low, excess)| i128::from(low).wrapping_add(i128::from(excess) << 64))
                .collect::<Vec<_>>()
                .into()
        }
        Layout::Float => {
            let exponent = reader.u8()?;
            let values = Integers::read(&mut reader, rows)?.values(selection);
            match POWERS_OF_TEN.get(usize::from(exponent)) {
                Some(&power) => map(&values, move |scaled| scaled as f64 / power).into(),
                None if exponent == FLOAT_BITS => bytemuck::cast_vec::<_, f64>(values).into(),
                None => return Err(damaged()),
            }
        }
        Layout::Text => {
            let lengths = Integers::read(&mut reader, rows)?.values(None);
            integers::total(&lengths).filter(|&bytes| bytes <= reader.0.len()).ok_or_else(damaged)?;
            let mut end = body.len() - reader.0.len();
            let spans = lengths.iter().map(|&length| {
                end += length as usize;
                (end - length as usize, length as usize)
            });
            let buffer = Buffer::from_vec(body.into_owned());
            let strings = match selection {
                Some(rows) => {
                    let spans: Vec<_> = spans.collect();
                    Strings::from_spans(buffer, rows.iter().map(|&row| spans[row as usize]))
                }
                None => Strings::from_spans(buffer, spans),
            };
            strings.map_err(|_| damaged())?.into()
        }
    };
    Ok(Vector::Flat(array.with_nulls(nulls.map(NullBuffer::new))))
}

#[cfg(test)]
mod tests {
    use columnar::Value;
    use columnar::hash::mix;

    use super::*;

    #[test]
    fn every_encoding_round_trips() {
        use Encoding::*;
        let shapes: [fn(u64) -> i64; 6] = [
            |_| 7,
            |row| row as i64 / 50,
            |row| row as i64 * 1000 - 9,
            |row| mix(row) as i64,
            |row| mix(row) as i64 % 5 * 60,
            |row| [i64::MIN, i64::MAX][row as usize % 2],
        ];
        let value = |layout, number: i64| match layout {
            Layout::Int => Value::Int(number),
            Layout::Wide => Value::Wide(i128::from(number) * 1_000_003),
            Layout::Float => Value::Float(number as f64 / 100.0),
            Layout::Text => format!("é{number}").into(),
        };
        for layout in [Layout::Int, Layout::Wide, Layout::Float, Layout::Text] {
            for (shape, null_every, rows) in
                shapes.iter().flat_map(|shape| [(shape, 1, 9), (shape, 3, 300), (shape, 999, 300), (shape, 999, 1)])
            {
                let values: Vec<_> = (0..rows)
                    .map(|row| if (row + 1) % null_every == 0 { Value::Null } else { value(layout, shape(row)) })
                    .collect();
                for encoding in [Auto, Raw, Packed, Delta, RunLength, Lz4, Zstd] {
                    let mut bytes = Vec::new();
                    encode(&Array::from_values(layout, &values), encoding, &mut bytes);
                    for step in [1, 2, 7] {
                        let selection: Vec<u32> = (0..rows as u32).step_by(step).collect();
                        let decoded = decode(Reader(&bytes), layout, values.len(), (step > 1).then_some(&selection))
                            .unwrap()
                            .flat();
                        let decoded = (0..decoded.len()).map(|row| decoded.value(row));
                        assert!(decoded.eq(values.iter().step_by(step).cloned()), "{layout:?} {encoding:?}");
                    }
                }
            }
        }
    }
}
