//! Turns one column of records into values.

use arrow::buffer::Buffer;
use columnar::select::{min_max, positions};
use columnar::{Array, Error, SqlType, Strings, error};
use expr::cast::{CastMode, first_misfit, fit_text};
use expr::text::number::{parse_integer, word_digits};
use expr::text::{Reader, TimeFormat, excerpt};

use super::records::Origin;
use super::{Mismatch, TextFormat};

pub(super) struct FieldParser {
    reader: Reader,
}

impl FieldParser {
    pub fn new(ty: SqlType, format: &TextFormat) -> Self {
        let time_format = match ty {
            SqlType::Date => format.date_format.clone(),
            _ if ty.has_date() => format.time_format.clone(),
            _ => TimeFormat::Auto,
        };
        let zone = expr::zone::TimeZoneRule::session();
        Self { reader: Reader { ty, round: format.round, time_format, accept_any_date: format.accept_any_date, zone } }
    }

    /// Parses the fields at `spans` of `buffer`. A failure names its position among them.
    pub fn parse(
        &self,
        buffer: &Buffer,
        spans: &[(u32, u32)],
        origin: &dyn Fn(usize) -> Origin,
        format: &TextFormat,
    ) -> Result<Array, (usize, Error)> {
        let (ty, text, null) = (self.reader.ty, buffer.as_slice(), format.null.as_bytes());
        let field = |index: usize| &text[spans[index].0 as usize..][..spans[index].1 as usize];
        let is_marker = |index: usize| {
            field(index).first() == null.first() && field(index) == null && origin(index) == Origin::Bare
        };
        if !ty.is_text() {
            let is_null = |index: usize| field(index).trim_ascii().is_empty() || is_marker(index);
            let digits_are_values = ty.is_integer() && !null.first().is_some_and(u8::is_ascii_digit);
            let quick = digits_are_values.then(|| short_integers(text, spans, ty, is_null)).flatten();
            return quick
                .map_or_else(|| self.read((0..spans.len()).map(|index| (!is_null(index)).then(|| field(index)))), Ok);
        }
        let strings =
            Strings::from_spans(buffer.clone(), spans.iter().map(|&(start, length)| (start as usize, length as usize)))
                .map_err(|index| {
                    (
                        index,
                        error!(Data, "the value {} is not valid UTF-8; save the file as UTF-8", excerpt(field(index))),
                    )
                })?;
        let is_null = |&index: &usize| match field(index) {
            [] if origin(index) == Origin::Missing
                && (format.mismatch != Mismatch::Fill || matches!(ty, SqlType::Char(_))) =>
            {
                true
            }
            [] => format.empty_as_null || is_marker(index),
            field => is_marker(index) || format.blanks_as_null && field.trim_ascii().is_empty(),
        };
        // Lengths alone rule out NULL in most blocks.
        let may_be_null = format.blanks_as_null
            || spans.iter().fold(false, |any, &(_, length)| any | (length == 0) | (length == null.len() as u32));
        let mut texts = Array::from(if format.trim_blanks { strings.prefixes(str::trim_ascii_end) } else { strings });
        if may_be_null {
            texts = texts.nullify((0..spans.len()).filter(is_null));
        }
        let mode = if format.truncate { CastMode::Explicit } else { CastMode::Assign };
        fit_text(&texts, ty, mode).map_err(|cause| {
            let index = first_misfit(&texts, ty, mode).map_or(0, |(index, _)| index);
            let advice = if format.for_copy {
                "TRUNCATECOLUMNS"
            } else {
                "the table property 'surplus_char_handling'='TRUNCATE'"
            };
            let too_long = texts.strings().get(index).len() > ty.length().unwrap_or(0) as usize && !format.truncate;
            let advice = if too_long { format!("; widen the column or add {advice}") } else { String::new() };
            (index, error!(Data, "{cause}: {}{advice}", excerpt(texts.strings().get(index).as_bytes())))
        })
    }

    fn read<'a>(&self, fields: impl ExactSizeIterator<Item = Option<&'a [u8]>>) -> Result<Array, (usize, Error)> {
        let SqlType::Varbyte(length) = self.reader.ty else { return self.reader.read(fields) };
        let digits = |(index, field): (usize, Option<&[u8]>)| match field {
            Some(field)
                if field.len() > length as usize * 2
                    || field.len() % 2 == 1
                    || !field.iter().all(u8::is_ascii_hexdigit) =>
            {
                Err((index, error!(Data, "{} is not hexadecimal digits that fit {}", excerpt(field), self.reader.ty)))
            }
            _ => Ok(field.map(|field| String::from_utf8_lossy(field).to_ascii_lowercase()).into()),
        };
        Ok(Array::from_values(columnar::Layout::Text, &fields.enumerate().map(digits).collect::<Result<Vec<_>, _>>()?))
    }
}

/// Reads fields of up to eight digits a word at a time, and any others one by one. `None` if some field is wrong.
fn short_integers(text: &[u8], spans: &[(u32, u32)], ty: SqlType, is_null: impl Fn(usize) -> bool) -> Option<Array> {
    const OTHER: i64 = -1;
    let digits = |&(start, length): &(u32, u32)| {
        let word = text.get(start as usize..start as usize + 8).filter(|_| length.wrapping_sub(1) < 8);
        let value = word.and_then(|word| word_digits(u64::from_le_bytes(word.try_into().ok()?), length as usize));
        value.map_or(OTHER, |value| value as i64)
    };
    let mut values: Vec<i64> = spans.iter().map(digits).collect();
    let mut nulls = Vec::new();
    for index in positions(&values, |value| value == OTHER).into_iter().map(|index| index as usize) {
        if is_null(index) {
            nulls.push(index);
        } else {
            values[index] = parse_integer(&text[spans[index].0 as usize..][..spans[index].1 as usize])?;
        }
    }
    let ((least, greatest), range) = (min_max(&values), ty.range());
    (range.0 <= least.into() && i128::from(greatest) <= range.1).then(|| Array::from(values).nullify(nulls))
}
