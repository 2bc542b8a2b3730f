//! Parameters, from the protocol's text and binary forms.

use columnar::arrow_io::{hex, interval};
use columnar::{Result, SqlType, Value, error, unsupported};
use expr::calendar::MICROS_PER_DAY;
use expr::text::format::value_text;
use pgwire::api::Type;
use warehouse::{Parameter, type_id, type_with_id};

use crate::rows::EPOCH_DAYS;

/// An untyped parameter is read as a string literal would be.
pub(crate) fn described_type(id: u32) -> u32 {
    if id == 0 || id == Type::UNKNOWN.oid() { Type::TEXT.oid() } else { id }
}

/// Digits in base 10,000, after their count, the first one's weight, the sign and the scale.
fn numeric_text(bytes: &[u8]) -> Option<String> {
    let words: Vec<_> = bytes.as_chunks().0.iter().map(|&word| i16::from_be_bytes(word)).collect();
    let (&[_, weight @ ..=100, sign @ (0 | 0x4000), scale @ 0..=1000], digits) = words.split_first_chunk()? else {
        return None;
    };
    let group = |power: i16| {
        format!(
            "{:04}",
            usize::try_from(weight.saturating_sub(power)).ok().and_then(|index| digits.get(index)).unwrap_or(&0)
        )
    };
    let whole: String = (0..=weight.max(0)).rev().map(group).collect();
    let fraction: String = (1..=(scale + 3) / 4).map(|place| group(-place)).collect();
    let text = format!(
        "{}{:0>1}.{}",
        if sign == 0 { "" } else { "-" },
        whole.trim_start_matches('0'),
        &fraction[..scale as usize]
    );
    Some(text.trim_end_matches('.').into())
}

/// From `\x00ff`, or from the older `\000\377`.
fn bytea_digits(text: &str) -> Option<String> {
    if let Some(digits) = text.strip_prefix("\\x") {
        return Some(digits.into());
    }
    let (mut bytes, mut rest) = (Vec::new(), text.as_bytes());
    while let Some(&first) = rest.first() {
        let (byte, length) = match rest {
            [b'\\', b'\\', ..] => (first, 2),
            [b'\\', digits @ ..] => (u8::from_str_radix(str::from_utf8(digits.get(..3)?).ok()?, 8).ok()?, 4),
            _ => (first, 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
    Some(hex(&bytes))
}

fn binary_text(bytes: &[u8], ty: SqlType) -> Option<String> {
    let signed =
        |bytes: &[u8]| bytes.iter().fold(-i64::from(bytes[0] >> 7), |number, &byte| number << 8 | i64::from(byte));
    let value: Value = match (ty, bytes.len()) {
        (SqlType::Decimal(..), _) => return numeric_text(bytes),
        (SqlType::Boolean, 1)
        | (SqlType::SmallInt, 2)
        | (SqlType::Integer, 4)
        | (SqlType::BigInt | SqlType::Time, 8) => signed(bytes).into(),
        (SqlType::Real, 4) => return Some(format!("{:e}", f32::from_bits(signed(bytes) as u32))),
        (SqlType::Double, 8) => return Some(format!("{:e}", f64::from_bits(signed(bytes) as u64))),
        (SqlType::Date, 4) => (signed(bytes) + EPOCH_DAYS).into(),
        (SqlType::Timestamp | SqlType::TimestampTz, 8) => {
            signed(bytes).checked_add(EPOCH_DAYS * MICROS_PER_DAY)?.into()
        }
        (SqlType::TimeTz, 12) => {
            signed(&bytes[..8]).checked_add(signed(&bytes[8..]) * 1_000_000)?.rem_euclid(MICROS_PER_DAY).into()
        }
        (SqlType::Interval, 12) => Value::Wide(interval(signed(&bytes[8..]) as i32, signed(&bytes[..8]).into())),
        (SqlType::Interval, 16) => {
            let micros =
                i128::from(signed(&bytes[..8])) + i128::from(signed(&bytes[8..12])) * i128::from(MICROS_PER_DAY);
            Value::Wide(interval(signed(&bytes[12..]) as i32, micros))
        }
        _ => return None,
    };
    value_text(&value, ty)
}

pub(crate) fn parameter(id: u32, bytes: Option<&[u8]>, is_binary: bool) -> Result<Parameter> {
    let (known, binary) = (Type::from_oid(id), SqlType::Varbyte(SqlType::MAX_VARBYTE));
    let id = match known {
        Some(Type::BYTEA) => type_id(binary),
        Some(Type::OID) => Type::INT4.oid(),
        _ => id,
    };
    let ty = type_with_id(id).filter(|ty| !ty.is_text() && *ty != SqlType::SmallIntArray);
    let is_text = id == 0
        || matches!(known, Some(Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::NAME | Type::UNKNOWN | Type::JSON));
    let text = |bytes: &[u8]| match ty {
        Some(SqlType::Varbyte(_)) if is_binary => Ok(hex(bytes)),
        None if is_binary && known == Some(Type::UUID) && bytes.len() == 16 => {
            Ok([0..4, 4..6, 6..8, 8..10, 10..16].map(|group| hex(&bytes[group])).join("-"))
        }
        Some(ty) if is_binary => {
            binary_text(bytes, ty).ok_or_else(|| error!(Data, "incorrect binary data format for type {}", ty.name()))
        }
        None if is_binary && !is_text => {
            unsupported!("a binary value of the type {}", known.as_ref().map_or("unknown", Type::name))
        }
        _ => {
            let text = str::from_utf8(bytes).map_err(|_| error!(Data, "the text is not valid UTF-8"))?;
            if known == Some(Type::BYTEA) {
                bytea_digits(text).ok_or_else(|| error!(Data, "invalid input syntax for type bytea"))
            } else {
                Ok(text.into())
            }
        }
    };
    Ok((ty.map(|ty| ty.name().into()), bytes.map(text).transpose()?))
}
