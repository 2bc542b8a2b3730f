//! Values as text: reading them from casts and files, and writing them.

pub mod datetime;
pub mod datetime_pattern;
pub mod format;
pub mod number;
pub(crate) mod number_pattern;

use std::sync::Arc;

use arrow::array::NullBufferBuilder;
use columnar::{Array, Error, Layout, SqlType, error};

use crate::calendar::{MICROS_PER_DAY, checked_timestamp, split};
use crate::decimal::out_of_range;
use crate::zone::TimeZoneRule;
use datetime::Moment;
use datetime_pattern::Pattern;
use serde::{Deserialize, Serialize};

/// How dates and timestamps are spelled.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub enum TimeFormat {
    /// Whatever a cast takes.
    #[default]
    Auto,
    /// The same, except for dates in digits that do not start with the year, whose day could be their month.
    /// Spectrum documents `mm-dd-yyyy`, so it may be let through.
    Unambiguous {
        dashed_month_first: bool,
    },
    /// Whatever a cast takes, but with the day before the month in a date of digits.
    DayFirst,
    Pattern(Arc<Pattern>),
    /// A number of ticks since 1970, each this many microseconds long.
    Epoch(i64),
}

/// Reads values of one type, other than a character type, from text.
#[derive(Clone, Debug)]
pub struct Reader {
    pub ty: SqlType,
    /// Whether surplus decimal digits are rounded, or cut.
    pub round: bool,
    pub time_format: TimeFormat,
    /// Whether a date that cannot be read is NULL.
    pub accept_any_date: bool,
    pub zone: TimeZoneRule,
}

/// The start of a value, for an error message.
pub fn excerpt(bytes: &[u8]) -> String {
    let start = String::from_utf8_lossy(&bytes[..bytes.len().min(80)]);
    format!("\"{}{}\"", start.escape_debug(), if bytes.len() > 80 { "..." } else { "" })
}

/// The two numbers that start a date such as `3/4/2020`, and the rest from its year on.
pub fn numeric_date(text: &str) -> Option<(u8, u8, &str)> {
    let mut parts = text.splitn(3, ['/', '.', '-']);
    let mut number = || parts.next().filter(|digits| digits.len() <= 2)?.parse().ok();
    Some((number()?, number()?, parts.next().filter(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))?))
}

impl Reader {
    pub fn new(ty: SqlType) -> Self {
        Self { ty, round: true, time_format: TimeFormat::Auto, accept_any_date: false, zone: TimeZoneRule::UTC }
    }

    /// `None` is NULL.
    pub fn read<'a>(&self, fields: impl ExactSizeIterator<Item = Option<&'a [u8]>>) -> Result<Array, Error> {
        let (least, greatest) = self.ty.range();
        let in_range = move |value: &i128| (least..=greatest).contains(value);
        match self.ty {
            ty if ty.is_integer() => {
                self.collect(fields, |field| number::parse_integer(field).filter(|&value| in_range(&value.into())))
            }
            SqlType::Decimal(_, scale) => {
                let parse = |field: &[u8]| number::parse_decimal(field, scale, self.round).filter(in_range);
                match self.ty.layout() {
                    Layout::Wide => self.collect(fields, parse),
                    _ => self.collect(fields, |field| parse(field).map(|value| value as i64)),
                }
            }
            SqlType::Double => self.collect(fields, number::parse_float),
            SqlType::Real => self.collect(fields, |field| number::parse_float(field).and_then(crate::cast::to_real)),
            SqlType::Boolean => self.collect(fields, |field| number::parse_boolean(field).map(i64::from)),
            SqlType::Interval => {
                self.collect(fields, |field| datetime::parse_interval(str::from_utf8(field).ok()?, None))
            }
            _ => self.collect(fields, |field| self.temporal(field)),
        }
    }

    #[inline]
    fn collect<'a, T: Default>(
        &self,
        fields: impl ExactSizeIterator<Item = Option<&'a [u8]>>,
        parse: impl Fn(&[u8]) -> Option<T>,
    ) -> Result<Array, Error>
    where
        Array: From<Vec<T>>,
    {
        let mut values = Vec::with_capacity(fields.len());
        let mut nulls = NullBufferBuilder::new(fields.len());
        for field in fields {
            let value = field.and_then(&parse);
            if value.is_none() {
                if let Some(field) = field.filter(|_| !(self.accept_any_date && self.ty.has_date())) {
                    return Err(self.refusal(field));
                }
                nulls.append_n_non_nulls(values.len() - nulls.len());
                nulls.append_null();
            }
            values.push(value.unwrap_or_default());
        }
        nulls.append_n_non_nulls(values.len() - nulls.len());
        Ok(Array::from(values).with_nulls(nulls.finish()))
    }

    fn is_ambiguous(&self, field: &[u8]) -> bool {
        let TimeFormat::Unambiguous { dashed_month_first } = self.time_format else { return false };
        let digits = field.iter().take_while(|byte| byte.is_ascii_digit()).count();
        (1..=2).contains(&digits)
            && matches!(field[digits..], [separator, b'0'..=b'9', ..] if !(dashed_month_first && separator == b'-'))
    }

    #[cold]
    fn refusal(&self, field: &[u8]) -> Error {
        if self.is_ambiguous(field.trim_ascii()) {
            let option = if self.ty == SqlType::Date { "DATEFORMAT" } else { "TIMEFORMAT" };
            return error!(
                Data,
                "the {} {} could have its day or its month first; write it as YYYY-MM-DD, or load it by COPY with {option}",
                self.ty.internal_name(),
                excerpt(field)
            );
        }
        let whole = field.trim_ascii().iter().skip(1).all(u8::is_ascii_digit);
        let number = str::from_utf8(field.trim_ascii())
            .is_ok_and(|text| text.parse::<f64>().is_ok() && text.contains(char::is_numeric));
        if self.ty.is_numeric() && number && (whole || !self.ty.is_integer()) {
            return out_of_range(self.ty).within(format_args!("value {}", excerpt(field)));
        }
        let has_comma = self.ty.is_numeric()
            && field.contains(&b',')
            && field.trim_ascii().iter().all(|byte| b"+-.,0123456789".contains(byte));
        let advice = if has_comma {
            "; a number must have a decimal point, not a decimal comma or separated thousands"
        } else {
            ""
        };
        error!(Data, "invalid input syntax for type {}: {}{advice}", self.ty.name(), excerpt(field))
    }

    fn temporal(&self, field: &[u8]) -> Option<i64> {
        let field = field.trim_ascii();
        let text = || str::from_utf8(field).ok();
        let moment = match &self.time_format {
            TimeFormat::Auto if self.ty.is_time() => datetime::parse_time(text()?)?,
            TimeFormat::Auto | TimeFormat::Unambiguous { .. } => datetime::parse_iso(field)
                .or_else(|| datetime::parse_moment(text().filter(|_| !self.is_ambiguous(field))?))?,
            TimeFormat::DayFirst => match numeric_date(text()?) {
                Some((day, month, rest)) => datetime::parse_moment(&format!("{month}/{day}/{rest}"))?,
                None => datetime::parse_moment(text()?)?,
            },
            TimeFormat::Pattern(pattern) => pattern.parse(text()?, true).ok()?,
            TimeFormat::Epoch(tick) => {
                let local =
                    checked_timestamp(number::parse_decimal(field, 6, true)?.checked_mul((*tick).into())? / 1_000_000)
                        .ok()?;
                Moment { local, zone: Some(TimeZoneRule::UTC) }
            }
        };
        let utc = || moment.zone.unwrap_or(self.zone).to_utc(moment.local);
        Some(match self.ty {
            SqlType::Date => split(moment.local).0,
            SqlType::Time => moment.local.rem_euclid(MICROS_PER_DAY),
            SqlType::TimeTz => utc().rem_euclid(MICROS_PER_DAY),
            SqlType::TimestampTz => utc(),
            _ => moment.local,
        })
    }
}
