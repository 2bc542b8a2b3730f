//! Writing values as Redshift does in a cast to text.

use std::fmt::{NumBuffer, Write};

use columnar::arrow_io::interval_parts;
use columnar::{Array, Layout, SqlType, Value, Values};

use crate::calendar::*;
use crate::function::Row;
use crate::zone::TimeZoneRule;

/// `write!` to a `String`, which cannot fail.
macro_rules! put {
    ($out:expr, $($format:tt)*) => {
        std::fmt::Write::write_fmt($out, format_args!($($format)*)).expect("a string takes any text")
    };
}
pub(crate) use put;

pub fn value_text(value: &Value, ty: SqlType) -> Option<String> {
    let mut out = String::new();
    match value {
        Value::Null => return None,
        Value::Text(text) => out.push_str(text),
        Value::Float(value) => write_float(*value, ty, &mut out),
        _ => write_exact(value.as_exact()?, ty, TimeZoneRule::session(), &mut out),
    }
    Some(out)
}

pub(crate) fn write_row(row: &Row, ty: SqlType, zone: TimeZoneRule, out: &mut String) -> columnar::Result<()> {
    match ty.layout() {
        Layout::Float => write_float(row.float(0), ty, out),
        _ => write_exact(row.exact(0), ty, zone, out),
    }
    Ok(())
}

fn write_exact(value: i128, ty: SqlType, zone: TimeZoneRule, out: &mut String) {
    let narrow = value as i64;
    match ty {
        SqlType::Boolean => out.push_str(if value == 0 { "false" } else { "true" }),
        SqlType::Decimal(_, scale) => write_decimal(value, scale, out),
        SqlType::Date => write_moment(narrow, None, "", out),
        SqlType::Timestamp => write_moment(split(narrow).0, Some(split(narrow).1), "", out),
        SqlType::TimestampTz => {
            let (days, time) = split(zone.to_local(narrow));
            write_moment(days, Some(time), &offset_text(zone.offset_at(narrow)), out);
        }
        SqlType::Time => write_time(narrow, out),
        SqlType::TimeTz => {
            write_time(narrow, out);
            out.push_str("+00");
        }
        SqlType::Interval => write_interval(value, out),
        _ => out.push_str(narrow.format_into(&mut NumBuffer::new())),
    }
}

pub(crate) fn write_decimal(value: i128, scale: u8, out: &mut String) {
    let scale = usize::from(scale);
    out.extend((value < 0).then_some('-'));
    let mut digits = NumBuffer::new();
    let digits = value.unsigned_abs().format_into(&mut digits);
    out.extend(std::iter::repeat_n('0', (scale + 1).saturating_sub(digits.len())));
    out.push_str(digits);
    if scale > 0 {
        out.insert(out.len() - scale, '.');
    }
}

/// C's `%g` with 15 digits, or 6 for a REAL.
fn write_float(value: f64, ty: SqlType, out: &mut String) {
    if !value.is_finite() {
        return out.push_str(if value.is_nan() {
            "NaN"
        } else if value > 0.0 {
            "Infinity"
        } else {
            "-Infinity"
        });
    }
    let digits = if ty == SqlType::Real { 6 } else { 15 };
    let start = out.len() + usize::from(value.is_sign_negative());
    put!(out, "{value:.0$e}", digits - 1);
    let end = start + digits + 1;
    let exponent: isize = out[end + 1..].parse().expect("an exponent is a number");
    out.truncate(end);
    let is_plain = (-4..digits as isize).contains(&exponent);
    if is_plain && exponent != 0 {
        out.remove(start + 1);
        match usize::try_from(exponent) {
            Ok(places) => out.insert(start + 1 + places, '.'),
            Err(_) => out.insert_str(start, &"0.000"[..1 + exponent.unsigned_abs()]),
        }
    }
    out.truncate(out.trim_end_matches('0').trim_end_matches('.').len());
    if !is_plain {
        put!(out, "e{exponent:+03}");
    }
}

#[inline]
pub(super) fn write_padded(value: i64, width: usize, out: &mut String) {
    if width == 2 && (0..100).contains(&value) {
        // The masks show that each is one byte.
        out.push(char::from(b'0' | (value as u8 / 10) & 15));
        return out.push(char::from(b'0' | (value as u8 % 10) & 15));
    }
    let mut digits = NumBuffer::new();
    out.extend((value < 0).then_some('-'));
    let digits = value.unsigned_abs().format_into(&mut digits);
    (digits.len() + usize::from(value < 0)..width).for_each(|_| out.push('0'));
    out.push_str(digits);
}

fn write_moment(days: i64, time: Option<i64>, offset: &str, out: &mut String) {
    let Civil { year, month, day } = Civil::from_days(days);
    write_padded(if year > 0 { year } else { 1 - year }, 4, out);
    for part in [month, day] {
        out.push('-');
        write_padded(part, 2, out);
    }
    if let Some(time) = time {
        out.push(' ');
        write_time(time, out);
    }
    out.push_str(offset);
    out.push_str(if year > 0 { "" } else { " BC" });
}

fn write_time(micros: i64, out: &mut String) {
    write_padded(micros / MICROS_PER_HOUR, 2, out);
    for part in [micros / MICROS_PER_MINUTE % 60, micros / MICROS_PER_SECOND % 60] {
        out.push(':');
        write_padded(part, 2, out);
    }
    if micros % MICROS_PER_SECOND != 0 {
        out.push('.');
        write_padded(micros % MICROS_PER_SECOND, 6, out);
        out.truncate(out.trim_end_matches('0').len());
    }
}

pub(crate) fn offset_text(offset: i64) -> String {
    let minutes = offset.abs() / MICROS_PER_MINUTE;
    let mut text = format!("{}{:02}", if offset < 0 { '-' } else { '+' }, minutes / 60);
    if minutes % 60 != 0 {
        write!(text, ":{:02}", minutes % 60).expect("a string takes any text");
    }
    text
}

fn write_interval(value: i128, out: &mut String) {
    let (months, micros) = interval_parts(value);
    let day = i128::from(MICROS_PER_DAY);
    for (count, unit) in [(i128::from(months / 12), "year"), (i128::from(months % 12), "mon"), (micros / day, "day")] {
        if count != 0 {
            put!(out, "{count} {unit}{} ", if count == 1 { "" } else { "s" });
        }
    }
    if micros % day == 0 && !out.is_empty() {
        out.pop();
    } else {
        out.push_str(if micros % day < 0 { "-" } else { "" });
        write_time((micros % day).abs() as i64, out);
    }
}

pub fn write_json_string(text: &str, out: &mut String) {
    if text.bytes().any(|byte| byte < b' ' || byte == b'"' || byte == b'\\') {
        put!(out, "{}", serde_json::Value::from(text));
    } else {
        out.extend(["\"", text, "\""]);
    }
}

/// Writes values for files: unlike a cast, with every digit that a float needs to read back, and in UTC.
#[derive(Clone, Copy)]
pub struct Writer(SqlType);

impl Writer {
    pub fn new(ty: SqlType) -> Self {
        Self(ty)
    }

    /// The row must not be NULL.
    pub fn text(self, values: &Array, row: usize, out: &mut String) {
        match &values.values {
            Values::Text(texts) => out.push_str(texts.get(row)),
            Values::Float(floats) if !floats[row].is_finite() => write_float(floats[row], self.0, out),
            Values::Float(floats) => {
                let mut digits = zmij::Buffer::new();
                let digits = if self.0 == SqlType::Real {
                    digits.format_finite(floats[row] as f32)
                } else {
                    digits.format_finite(floats[row])
                };
                out.push_str(digits.trim_suffix(".0"));
            }
            Values::Int(flags) if self.0 == SqlType::Boolean => out.push(if flags[row] == 0 { 'f' } else { 't' }),
            _ => write_exact(values.exact(row), self.0, TimeZoneRule::UTC, out),
        }
    }

    pub fn json(self, values: &Array, row: usize, out: &mut String) {
        match &values.values {
            _ if !values.is_valid(row) => out.push_str("null"),
            Values::Text(texts) => write_json_string(texts.get(row), out),
            Values::Int(flags) if self.0 == SqlType::Boolean => {
                out.push_str(if flags[row] == 0 { "false" } else { "true" })
            }
            Values::Float(floats) if floats[row].is_finite() => self.text(values, row, out),
            _ if self.0.digits().is_some() => self.text(values, row, out),
            _ => {
                out.push('"');
                self.text(values, row, out);
                out.push('"');
            }
        }
    }
}
