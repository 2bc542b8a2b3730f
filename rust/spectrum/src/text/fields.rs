//! Turns one column of records into values.

use columnar::{Array, Error, SqlType, Strings, error};
use expr::cast::{CastMode, first_misfit, fit_text};
use expr::text::{Reader, TimeFormat, excerpt};

use super::records::{Origin, Records};
use super::{Mismatch, TextFormat};

pub(super) struct FieldParser {
    column: usize,
    reader: Reader,
}

impl FieldParser {
    pub fn new(column: usize, ty: SqlType, format: &TextFormat) -> Self {
        let time_format = match ty {
            SqlType::Date => format.date_format.clone(),
            _ if ty.has_date() => format.time_format.clone(),
            _ => TimeFormat::Auto,
        };
        let zone = expr::zone::TimeZoneRule::session();
        Self {
            column,
            reader: Reader { ty, round: format.round, time_format, accept_any_date: format.accept_any_date, zone },
        }
    }

    /// A failure names its position among `rows`.
    pub fn parse(
        &self,
        records: &Records,
        rows: impl ExactSizeIterator<Item = usize> + Clone,
        format: &TextFormat,
    ) -> Result<Array, (usize, Error)> {
        let (ty, text, null) = (self.reader.ty, records.text.as_slice(), format.null.as_bytes());
        let field = |row: usize| {
            let (start, length) = records.span(row, self.column);
            &text[start..start + length]
        };
        let is_marker = |row: usize, field: &[u8]| {
            field.first() == null.first() && field == null && records.origin(row, self.column) == Origin::Bare
        };
        if !ty.is_text() {
            let value = |row| {
                Some(field(row)).filter(|field| {
                    !(field.first().is_none_or(|&first| first <= b' ') && field.trim_ascii().is_empty()
                        || is_marker(row, field))
                })
            };
            return self.read(rows.map(value));
        }
        let strings = Strings::from_spans(records.text.clone(), rows.clone().map(|row| records.span(row, self.column)))
            .map_err(|index| {
                let field = rows.clone().nth(index).map(field).unwrap_or_default();
                (index, error!(Data, "the value {} is not valid UTF-8; save the file as UTF-8", excerpt(field)))
            })?;
        let is_null = |row: usize| match records.origin(row, self.column) {
            Origin::Missing if format.mismatch != Mismatch::Fill || matches!(ty, SqlType::Char(_)) => true,
            _ if field(row).is_empty() && format.empty_as_null => true,
            _ => {
                is_marker(row, field(row))
                    || format.blanks_as_null && !field(row).is_empty() && field(row).trim_ascii().is_empty()
            }
        };
        // Lengths alone rule out NULL in most blocks.
        let may_be_null = format.blanks_as_null
            || strings.lengths().fold(false, |any, length| any | (length == 0) | (length == null.len()));
        let mut texts = Array::from(if format.trim_blanks { strings.prefixes(str::trim_ascii_end) } else { strings });
        if may_be_null {
            texts = texts.nullify(rows.enumerate().filter(|&(_, row)| is_null(row)).map(|(index, _)| index));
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
