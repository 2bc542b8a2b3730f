//! The types that values in text seem to have, and how their numbers and dates are spelled.

use columnar::{Error, Result, SqlType, error};
use expr::text::number::{parse_decimal, parse_float, parse_integer};
use expr::text::{Reader, TimeFormat, numeric_date};

use super::Hints;
use crate::text::plain_number;
use crate::{File, TextFormat};

const WIDE_INTEGER: SqlType = SqlType::Decimal(SqlType::MAX_PRECISION, 0);

fn reads_as(text: &str, ty: SqlType, time_format: &TimeFormat) -> bool {
    Reader { time_format: time_format.clone(), ..Reader::new(ty) }.read([Some(text.as_bytes())].into_iter()).is_ok()
}

fn number_type(text: &[u8]) -> Option<SqlType> {
    let digits = text.trim_prefix(b"-");
    // Such as a postal code or a phone number.
    if matches!(digits, [b'0', b'0'..=b'9', ..] | [b'+', ..] | []) {
        return None;
    } else if !digits.iter().all(u8::is_ascii_digit) {
        return parse_float(text).map(|_| SqlType::Double);
    }
    parse_integer(text)
        .map(|_| SqlType::BigInt)
        .or_else(|| parse_decimal(text, 0, false).filter(|_| digits.len() <= 38).map(|_| WIDE_INTEGER))
}

fn moment_type(text: &str, dates: &TimeFormat, times: &TimeFormat) -> Option<SqlType> {
    let (date, time) = text.split_at(
        text.find(':').map_or(text.len(), |colon| text[..colon].trim_end_matches(|c: char| c.is_ascii_digit()).len()),
    );
    let parts = date.split(|c: char| !c.is_ascii_alphanumeric()).filter(|part| !part.is_empty());
    let has_year =
        parts.clone().any(|part| part.len() == 4 && part.parse::<u16>().is_ok()) || date.contains(['/', '-']);
    let is_given = |format: &TimeFormat| matches!(format, TimeFormat::Pattern(_));
    let (ty, format) = match time {
        _ if text.len() > 48 => return None,
        "" if is_given(times) && !reads_as(text, SqlType::Date, dates) => (SqlType::Timestamp, times),
        "" if is_given(dates) => (SqlType::Date, dates),
        _ if date.is_empty() => (SqlType::Time, &TimeFormat::Auto),
        _ if (parts.count() < 3 || !has_year) && !is_given(times) => return None,
        "" => (SqlType::Date, dates),
        _ if time.contains(['+', '-', 'Z']) || time.ends_with("UTC") => (SqlType::TimestampTz, times),
        _ => (SqlType::Timestamp, times),
    };
    (reads_as(text, ty, format) && (ty != SqlType::Time || text.matches(':').count() == 2)).then_some(ty)
}

fn value_type(text: &str, decimal_mark: Option<u8>, dates: &TimeFormat, times: &TimeFormat) -> SqlType {
    let is_flag = text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false");
    let number = || match decimal_mark {
        Some(mark) => number_type(&plain_number(text.as_bytes(), mark)?),
        None => number_type(text.as_bytes()),
    };
    is_flag
        .then_some(SqlType::Boolean)
        .or_else(number)
        .or_else(|| moment_type(text, dates, times))
        .unwrap_or(SqlType::TEXT)
}

/// For text in which nothing is spelled in a local way.
pub(super) fn plain_type(text: &str) -> SqlType {
    let format = TimeFormat::Unambiguous { dashed_month_first: false };
    value_type(text, None, &format, &format)
}

/// Whether it is a number or a date in any spelling, and so no column's name.
pub(super) fn looks_typed(text: &str) -> bool {
    plain_type(text) != SqlType::TEXT
        || numeric_date(text).is_some()
        || text.contains(char::is_numeric) && text.bytes().all(|byte| b"+-.,0123456789".contains(&byte))
}

/// A type for the values of both.
pub(super) fn either(a: SqlType, b: SqlType) -> SqlType {
    let has = |ty| a == ty || b == ty;
    match () {
        () if a == b || b == SqlType::Unknown => a,
        () if a == SqlType::Unknown => b,
        () if a.is_numeric() && b.is_numeric() => {
            if has(SqlType::Double) {
                SqlType::Double
            } else {
                WIDE_INTEGER
            }
        }
        () if a.has_date() && b.has_date() => {
            if has(SqlType::TimestampTz) {
                SqlType::TimestampTz
            } else {
                SqlType::Timestamp
            }
        }
        () => SqlType::TEXT,
    }
}

pub(super) fn type_of(values: &[String], format: &TextFormat) -> SqlType {
    let mut ty = SqlType::Unknown;
    for value in values {
        ty = either(ty, value_type(value, format.decimal_mark, &format.date_format, &format.time_format));
        if ty == SqlType::TEXT {
            break;
        }
    }
    ty
}

/// What the values so far rule out of two ways to read them.
#[derive(Default)]
struct Choice {
    ruled_out: [bool; 2],
    /// About the first value that the two read differently.
    doubt: Option<Error>,
}

impl Choice {
    /// Takes a column, given which ways each of its values allows, and whether they differ on it.
    fn observe(&mut self, values: &[String], judge: impl Fn(&str) -> ([bool; 2], bool), doubt: impl Fn(&str) -> Error) {
        let (mut allowed, mut differing) = ([true; 2], None);
        for value in values {
            let (own, differs) = judge(value);
            allowed = [allowed[0] && own[0], allowed[1] && own[1]];
            differing = differing.or(differs.then_some(value));
            if allowed == [false; 2] {
                return;
            }
        }
        self.ruled_out = [self.ruled_out[0] || !allowed[0], self.ruled_out[1] || !allowed[1]];
        self.doubt = self.doubt.take().or_else(|| differing.map(|value| doubt(value)));
    }

    /// `None` if it does not matter, or if columns disagree; those that need a choice then stay text.
    fn settle(self) -> Result<Option<usize>> {
        match (self.doubt, self.ruled_out) {
            (Some(doubt), [false, false]) => Err(doubt),
            (Some(_), [first, second]) if first != second => Ok(Some(usize::from(first))),
            _ => Ok(None),
        }
    }
}

#[derive(Default)]
pub(super) struct Dialect {
    /// A point, or a comma.
    decimal_mark: Choice,
    /// The month, or the day.
    first: Choice,
}

impl Dialect {
    pub fn observe(&mut self, file: &File, column: &str, values: &[String], delimiter: u8) {
        let doubt = |what: &str, option: &str| file.blame(column, error!(Data, "{what}; add {option} after the path"));
        let marks = |value: &str| {
            let allowed =
                b".,".map(|mark| plain_number(value.as_bytes(), mark).and_then(|plain| number_type(&plain)).is_some());
            // Semicolons come from places where a point separates thousands.
            (allowed, value.contains(',') || delimiter == b';' && value.contains('.') && allowed[1])
        };
        self.decimal_mark.observe(values, marks, |value| {
            let mark = if value.contains(',') { "comma" } else { "point" };
            doubt(
                &format!("the {mark} of {value} could be a decimal {mark} or separate thousands"),
                "(decimal => ',') or (decimal => '.')",
            )
        });
        let orders = |value: &str| match numeric_date(value) {
            Some((first, second, rest))
                if value.contains('/') || rest.bytes().take_while(u8::is_ascii_digit).count() == 4 =>
            {
                let is_dotted = value[..3].contains('.');
                ([first <= 12 && second <= 31 && !is_dotted, second <= 12 && first <= 31], true)
            }
            _ => ([false; 2], false),
        };
        self.first.observe(values, orders, |value| {
            doubt(
                &format!("the date {value} could have its day or its month first"),
                "(dateformat => 'DD/MM/YYYY') or (dateformat => 'MM/DD/YYYY')",
            )
        });
    }

    pub fn settle(self, format: &mut TextFormat, hints: &Hints) -> Result<()> {
        if hints.decimal_mark.is_none() {
            format.decimal_mark = self.decimal_mark.settle()?.map(|choice| b".,"[choice]);
        }
        if hints.date_format.is_none()
            && hints.time_format.is_none()
            && let Some(choice) = self.first.settle()?
        {
            format.date_format = [TimeFormat::Auto, TimeFormat::DayFirst][choice].clone();
            format.time_format = format.date_format.clone();
        }
        Ok(())
    }
}
