//! Turns one column of records into values.

use arrow::buffer::Buffer;
use columnar::select::{min_max, positions};
use columnar::{Array, Misfit, Result, SqlType, Strings, bail, error};
use expr::cast::{CastMode, fit_text};
use expr::text::number::{parse_integer, word_digits};
use expr::text::{Reader, TimeFormat, excerpt};

use super::records::{Origin, Span};
use super::{Layout, Mismatch, TextFormat};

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

    pub fn ty(&self) -> SqlType {
        self.reader.ty
    }

    /// Parses the fields at `spans` of `buffer`.
    pub fn parse(
        &self,
        buffer: &Buffer,
        spans: &[Span],
        origin: &dyn Fn(usize) -> Origin,
        format: &TextFormat,
    ) -> Result<Array> {
        let (ty, text, null) = (self.reader.ty, buffer.as_slice(), format.null.as_bytes());
        let field = |index: usize| &text[spans[index].0 as usize..][..spans[index].1 as usize];
        let is_padded = matches!(format.layout, Layout::FixedWidth(_)) && !null.is_empty();
        let is_marker = |index: usize| {
            let field = if is_padded { field(index).trim_ascii_end() } else { field(index) };
            field.first() == null.first() && field == null && origin(index) == Origin::Bare
        };
        if ty.length().is_none() {
            let is_null = |index: usize| field(index).trim_ascii().is_empty() || is_marker(index);
            let digits_are_values =
                ty.is_integer() && !null.first().is_some_and(|first| first.is_ascii_digit() || *first == b'-');
            let quick = digits_are_values.then(|| short_integers(text, spans, ty, is_null)).flatten();
            let fields = (0..spans.len()).map(|index| (!is_null(index)).then(|| field(index)));
            return quick.map_or_else(|| self.read(fields, format), Ok);
        }
        let strings =
            Strings::from_spans(buffer.clone(), spans.iter().map(|&(start, length)| (start as usize, length as usize)))
                .map_err(|index| {
                    error!(Data, "the value {} is not valid UTF-8", excerpt(field(index))).because(Misfit::NotUtf8)
                })?;
        let is_null = |&index: &usize| match (field(index), origin(index)) {
            ([], Origin::Missing) if format.mismatch != Mismatch::Fill || !matches!(ty, SqlType::Varchar(_)) => true,
            ([], Origin::Bare) if format.inferred.is_some() || !ty.is_text() => true,
            ([], _) => format.empty_as_null || is_marker(index),
            (field, _) => is_marker(index) || format.blanks_as_null && field.trim_ascii().is_empty(),
        };
        // Lengths alone rule out NULL in most blocks.
        let may_be_null = format.blanks_as_null
            || is_padded
            || spans.iter().fold(false, |any, &(_, length)| any | (length == 0) | (length == null.len() as u32));
        let mut texts =
            Array::from(if format.trim_blanks || !ty.is_text() { strings.parts(str::trim_ascii_end) } else { strings });
        if may_be_null {
            texts = texts.nullify((0..spans.len()).filter(is_null));
        }
        match ty {
            SqlType::Varbyte(length) => bytes(&texts, length),
            _ => fit_text(&texts, ty, if format.truncate { CastMode::Explicit } else { CastMode::Assign }),
        }
    }

    fn read<'a>(&self, fields: impl ExactSizeIterator<Item = Option<&'a [u8]>>, format: &TextFormat) -> Result<Array> {
        let Some(mark) = format.decimal_mark.filter(|_| self.reader.ty.is_numeric()) else {
            return self.reader.read(fields);
        };
        let plain = |field: &[u8]| {
            plain_number(field, mark).ok_or_else(|| {
                error!(Data, "{} is not a number whose decimal mark is '{}'", excerpt(field), char::from(mark))
            })
        };
        let fields = fields.map(|field| field.map(plain).transpose()).collect::<Result<Vec<_>>>()?;
        self.reader.read(fields.iter().map(Option::as_deref))
    }
}

/// A number with a decimal point and nothing between its thousands. `None` if the other mark is out of place.
pub(crate) fn plain_number(text: &[u8], mark: u8) -> Option<Vec<u8>> {
    let (text, separator) = (text.trim_ascii(), if mark == b',' { b'.' } else { b',' });
    let (whole, fraction) = text.split_at(text.iter().position(|&byte| byte == mark).unwrap_or(text.len()));
    let mut groups = whole.split(|&byte| byte == separator);
    let first = groups.next().map(|first| first.trim_prefix(b"-"))?;
    let is_grouped = |group: &[u8]| group.len() == 3 && (1..=3).contains(&first.len()) && first[0] != b'0';
    let plain = text.iter().filter(|&&byte| byte != separator).map(|&byte| if byte == mark { b'.' } else { byte });
    (groups.all(is_grouped) && !fraction.contains(&separator)).then(|| plain.collect())
}

fn bytes(digits: &Array, length: u32) -> Result<Array> {
    for digits in digits.without_nulls().strings().iter() {
        if digits.len() % 2 == 1 || !digits.bytes().all(|digit| digit.is_ascii_hexdigit()) {
            bail!(Data, "{} is not pairs of hexadecimal digits", excerpt(digits.as_bytes()));
        } else if digits.len() > length as usize * 2 {
            return Err(error!(Data, "value too long for type {}", SqlType::Varbyte(length)).because(Misfit::TooLong));
        }
    }
    Ok(digits.map_strings(|digits| digits.iter().map(str::to_ascii_lowercase).collect()))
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
