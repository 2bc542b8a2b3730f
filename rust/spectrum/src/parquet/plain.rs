//! Parquet's PLAIN encoding, which data pages, dictionaries and statistics share.

use arrow::buffer::Buffer;
use arrow::datatypes::{DataType, TimeUnit};
use bytes::Bytes;
use columnar::arrow_io::{hex, narrow, sql_type, to_micros};
use columnar::{Array, Layout, Result, SqlType, Strings, Values, error};
use expr::calendar::{JULIAN_EPOCH, MICROS_PER_DAY};
use parquet::basic::Type;
use parquet::schema::types::ColumnDescriptor;

use super::malformed;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Plain {
    Int32,
    Int64,
    Ticks(TimeUnit),
    /// Nanoseconds of the day, then the Julian day.
    Int96,
    Float,
    Double,
    Text,
    /// Held as hex digits.
    Bytes,
    /// A decimal in so many bytes.
    BigEndian {
        bytes: usize,
        ty: SqlType,
    },
}

fn each<const N: usize, T: Copy>(bytes: &[u8], decode: impl Fn([u8; N]) -> T) -> Vec<T> {
    columnar::select::map(bytes.as_chunks().0, decode)
}

impl Plain {
    pub fn of(column: &ColumnDescriptor, data_type: &DataType, as_text: bool) -> Option<Self> {
        use DataType::*;
        let ty = sql_type(data_type).ok()?;
        Some(match (column.physical_type(), data_type) {
            (Type::INT32, Int8 | Int16 | Int32 | UInt8 | UInt16 | Date32 | Decimal128(..)) => Self::Int32,
            (Type::INT64, Int64 | Decimal128(..)) => Self::Int64,
            (Type::INT64, Timestamp(unit, _) | Time64(unit)) => Self::Ticks(*unit),
            (Type::INT96, _) => Self::Int96,
            (Type::FLOAT, _) => Self::Float,
            (Type::DOUBLE, _) => Self::Double,
            (Type::BYTE_ARRAY, Utf8 | Binary) if as_text => Self::Text,
            (Type::BYTE_ARRAY, Utf8 | Binary) => Self::Bytes,
            (Type::FIXED_LEN_BYTE_ARRAY, Decimal128(..)) if (1..=16).contains(&column.type_length()) => {
                Self::BigEndian { bytes: column.type_length() as usize, ty }
            }
            _ => return None,
        })
    }

    fn width(self) -> Option<usize> {
        Some(match self {
            Self::Int32 | Self::Float => 4,
            Self::Int64 | Self::Ticks(_) | Self::Double => 8,
            Self::Int96 => 12,
            Self::BigEndian { bytes, .. } => bytes,
            Self::Text | Self::Bytes => return None,
        })
    }

    pub fn statistic(self, bytes: &[u8]) -> Option<Array> {
        match self {
            Self::Int96 | Self::Bytes => None,
            Self::Text => Some([str::from_utf8(bytes).ok()?].into_iter().collect::<Strings>().into()),
            _ => self.read(&Bytes::copy_from_slice(bytes), &mut 0, 1).ok(),
        }
    }

    /// Moves `offset` past `count` values, calling `visit` with the span of each string.
    pub fn skip(
        self,
        page: &[u8],
        offset: &mut usize,
        count: usize,
        mut visit: impl FnMut(usize, usize),
    ) -> Result<()> {
        match self.width() {
            Some(width) => *offset += count * width,
            None => {
                for _ in 0..count {
                    let length =
                        u32::from_le_bytes(*page.get(*offset..).and_then(<[u8]>::first_chunk).ok_or_else(ends_early)?)
                            as usize;
                    visit(*offset + 4, length);
                    *offset += 4 + length;
                }
            }
        }
        if *offset > page.len() { Err(ends_early()) } else { Ok(()) }
    }

    pub fn read(self, page: &Bytes, offset: &mut usize, count: usize) -> Result<Array> {
        let start = *offset;
        let mut spans = Vec::new();
        if self != Self::Text {
            self.skip(page, offset, count, |start, length| spans.push((start, length)))?;
        }
        let bytes = page.get(start..*offset).ok_or_else(ends_early)?;
        Ok(match self {
            Self::Int32 => each(bytes, |value| i64::from(i32::from_le_bytes(value))).into(),
            // A dictionary is a whole page, which can be used as it is.
            Self::Int64 if bytes.len() == page.len() && page.as_ptr().cast::<i64>().is_aligned() => {
                Array { values: Values::Int(Buffer::from(page.clone()).into()), nulls: None }
            }
            Self::Int64 => each(bytes, i64::from_le_bytes).into(),
            Self::Ticks(unit) => to_micros(&each(bytes, i64::from_le_bytes).into(), unit)?,
            Self::Float => each(bytes, |value| f64::from(f32::from_le_bytes(value))).into(),
            Self::Double => each(bytes, f64::from_le_bytes).into(),
            Self::Int96 => each(bytes, |[nanos @ .., a, b, c, d]: [u8; 12]| {
                let days = i64::from(i32::from_le_bytes([a, b, c, d])) - JULIAN_EPOCH;
                days.wrapping_mul(MICROS_PER_DAY).wrapping_add(i64::from_le_bytes(nanos) / 1000)
            })
            .into(),
            Self::BigEndian { bytes: width, ty } => big_endian(&page[start..], width, count, ty)?,
            Self::Bytes => {
                spans.iter().map(|&(start, length)| hex(&page[start..start + length])).collect::<Strings>().into()
            }
            Self::Text => read_texts(page, offset, count)?,
        })
    }
}

fn read_texts(page: &Bytes, offset: &mut usize, count: usize) -> Result<Array> {
    let (bytes, first) = (&page[..], *offset);
    let length_at = |at: usize| {
        bytes
            .get(at..at + 4)
            .map_or(bytes.len(), |length| u32::from_le_bytes(length.try_into().expect("it has four bytes")) as usize)
    };
    let (buffer, step) = (Buffer::from(page.clone()), length_at(first) + 4);
    if count > bytes.len() / 4 {
        return Err(ends_early());
    }
    // Where all are equally long, as ids and codes are, no value has to wait for the length of the one before.
    let is_even = |values: &[u8]| values.chunks_exact(step).all(|value| value[..4] == values[..4]);
    let strings = if bytes.get(first..first + count * step).is_some_and(is_even) {
        *offset += count * step;
        Strings::from_steps(buffer, first..*offset, step, step - 4)
    } else {
        let mut next = first;
        let spans = (0..count).map(|_| {
            let length = length_at(next);
            next += 4 + length;
            if next > bytes.len() { (0, 0) } else { (next - length, length) }
        });
        let strings = Strings::from_spans(buffer, spans);
        *offset = Some(next).filter(|&next| next <= bytes.len()).ok_or_else(ends_early)?;
        strings
    };
    let advice = "to repair such values, add ACCEPTINVCHARS to a COPY, or the table property 'invalid_char_handling'";
    strings.map(Array::from).map_err(|_| error!(Data, "a value is not valid UTF-8; {advice}"))
}

fn ends_early() -> columnar::Error {
    malformed("a page ends before its values do")
}

/// The first bytes, and zeros for those that are missing.
#[inline]
pub(super) fn word<const N: usize>(bytes: &[u8]) -> [u8; N] {
    bytes.first_chunk().copied().unwrap_or_else(|| std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0)))
}

/// Loads a whole word at each value and shifts the surplus out, which also extends the sign.
fn big_endian(bytes: &[u8], width: usize, count: usize, ty: SqlType) -> Result<Array> {
    let starts = (0..count).map(|index| &bytes[index * width..]);
    if width <= 8 && ty.layout() == Layout::Int {
        return Ok(starts.map(|value| i64::from_be_bytes(word(value)) >> (64 - width * 8)).collect::<Vec<_>>().into());
    }
    let wide = starts.map(|value| i128::from_be_bytes(word(value)) >> (128 - width * 8)).collect::<Vec<_>>().into();
    if ty.layout() == Layout::Wide { Ok(wide) } else { narrow(&wide, ty) }
}
