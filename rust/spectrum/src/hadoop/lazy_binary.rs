//! The fields of Hive's LazyBinaryColumnarSerDe. They are written out as text, so one parser checks and converts all.

use std::io::{self, Write};

use columnar::arrow_io::hex;
use columnar::{SqlType, Value};
use expr::calendar::{MICROS_PER_DAY, checked_timestamp};
use expr::text::format::value_text;

use super::{read_int, read_length, read_vlong};
use crate::codec::read_array;

/// No bytes are NULL, so the empty string is this one.
const EMPTY: u8 = 0xBF;

fn invalid() -> io::Error {
    io::ErrorKind::InvalidData.into()
}

/// The low 31 bits of the seconds under a flag; then the nanoseconds with their digits reversed, complemented if the
/// rest of the seconds follow.
fn timestamp(field: &mut &[u8]) -> io::Result<i128> {
    let first = read_int(field)?;
    let (mut seconds, mut nanos) = (i128::from(first & i32::MAX), 0);
    if first < 0 {
        let mut reversed = read_vlong(field)?;
        if reversed < 0 {
            (reversed, seconds) = (!reversed, seconds | i128::from(read_vlong(field)?) << 31);
        }
        for _ in 0..9 {
            (nanos, reversed) = (nanos * 10 + reversed % 10, reversed / 10);
        }
    }
    Ok(seconds * 1_000_000 + i128::from(nanos / 1000))
}

pub fn write_text(mut field: &[u8], ty: SqlType, out: &mut Vec<u8>) -> io::Result<()> {
    let field = &mut field;
    let moment = |micros: i128| {
        let micros = checked_timestamp(micros).map_err(|_| invalid())?;
        io::Result::Ok(value_text(&Value::Int(micros), SqlType::Timestamp).unwrap_or_default())
    };
    match ty {
        _ if ty.is_text() => return out.write_all(if **field == [EMPTY] { &[] } else { field }),
        SqlType::Varbyte(_) => return out.write_all(hex(field.trim_prefix(&[EMPTY])).as_bytes()),
        SqlType::Boolean => write!(out, "{}", read_array(field)? != [0]),
        SqlType::SmallInt if field.len() == 1 => write!(out, "{}", i8::from_be_bytes(read_array(field)?)),
        SqlType::SmallInt => write!(out, "{}", i16::from_be_bytes(read_array(field)?)),
        SqlType::Integer | SqlType::BigInt => write!(out, "{}", read_vlong(field)?),
        _ if ty.is_float() && field.len() == 4 => {
            write!(out, "{:e}", f64::from(f32::from_be_bytes(read_array(field)?)))
        }
        _ if ty.is_float() => write!(out, "{:e}", f64::from_be_bytes(read_array(field)?)),
        SqlType::Decimal(..) => {
            let (scale, length) = (read_vlong(field)?, read_length(field)?);
            let digits =
                field.split_off(..length).filter(|digits| (1..=16).contains(&digits.len())).ok_or_else(invalid)?;
            let unscaled =
                digits[1..].iter().fold(i128::from(digits[0] as i8), |value, &byte| value << 8 | i128::from(byte));
            write!(out, "{unscaled}e{}", scale.wrapping_neg())
        }
        SqlType::Date => write!(out, "{}", moment(i128::from(read_vlong(field)?) * i128::from(MICROS_PER_DAY))?),
        _ => write!(out, "{}", moment(timestamp(field)?)?),
    }?;
    if field.is_empty() { Ok(()) } else { Err(invalid()) }
}
