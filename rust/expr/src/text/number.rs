//! Reading numbers and booleans. Blanks around them are ignored.

use columnar::{Result, SqlType, Value, error};

use crate::Expr;
use crate::decimal::power_of_ten;

#[inline]
fn split_sign(text: &[u8]) -> (bool, &[u8]) {
    match text {
        [b'-', rest @ ..] => (true, rest),
        [b'+', rest @ ..] => (false, rest),
        _ => (false, text),
    }
}

/// Up to eight digits at once, without a branch on their number.
#[inline]
fn short_digits(digits: &[u8]) -> Option<u64> {
    let length = digits.len();
    let word = match (digits.first_chunk(), digits.last_chunk()) {
        (Some(first), Some(last)) => {
            u64::from(u32::from_le_bytes(*first)) | u64::from(u32::from_le_bytes(*last)) << ((length - 4) * 8)
        }
        _ => {
            u64::from(*digits.first()?)
                | u64::from(digits[length / 2]) << (length / 2 * 8)
                | u64::from(digits[length - 1]) << ((length - 1) * 8)
        }
    };
    word_digits(word, length)
}

/// The number spelled by the first `length` bytes (1 to 8) of a little-endian word.
#[inline]
pub fn word_digits(word: u64, length: usize) -> Option<u64> {
    let digits = (word ^ 0x3030_3030_3030_3030) << (64 - length * 8);
    if (digits.wrapping_add(0x7676_7676_7676_7676) | digits) & 0x8080_8080_8080_8080 != 0 {
        return None;
    }
    let pairs = (digits.wrapping_mul(2561) >> 8) & 0x00FF_00FF_00FF_00FF;
    let quads = (pairs.wrapping_mul(6_553_601) >> 16) & 0x0000_FFFF_0000_FFFF;
    Some(quads.wrapping_mul(42_949_672_960_001) >> 32)
}

#[inline]
pub fn parse_integer(text: &[u8]) -> Option<i64> {
    if text.len() <= 8
        && let Some(value) = short_digits(text)
    {
        return Some(value as i64);
    }
    let (negative, digits) = split_sign(text.trim_ascii());
    let append = |value: u64, chunk: &[u8]| {
        value.checked_mul(power_of_ten(chunk.len() as u8) as u64)?.checked_add(short_digits(chunk)?)
    };
    let magnitude = i128::from(digits.chunks(8).try_fold(0, append).filter(|_| !digits.is_empty())?);
    (if negative { -magnitude } else { magnitude }).try_into().ok()
}

/// The unscaled value. Surplus digits are rounded or cut. `None` for junk or overflow.
pub fn parse_decimal(text: &[u8], scale: u8, round: bool) -> Option<i128> {
    let (negative, text) = split_sign(text.trim_ascii());
    let (mantissa, exponent) = match text.iter().position(|&byte| byte | 0x20 == b'e') {
        Some(at) => (&text[..at], parse_integer(&text[at + 1..])?.clamp(-1000, 1000)),
        None => (text, 0),
    };
    let point = mantissa.iter().position(|&byte| byte == b'.');
    let (whole, fraction) = point.map_or((mantissa, &[][..]), |at| (&mantissa[..at], &mantissa[at + 1..]));
    let kept = whole.len() as i64 + exponent + i64::from(scale);
    let (mut value, mut count, mut carry) = (0i128, 0, false);
    for &byte in whole.iter().chain(fraction) {
        let digit = byte.is_ascii_digit().then(|| byte - b'0')?;
        if count < kept {
            value = crate::decimal::multiply(value, 10)?.checked_add(digit.into())?;
        }
        carry |= count == kept && digit >= 5 && round;
        count += 1;
    }
    if value != 0 && kept > count {
        value = crate::decimal::multiply(
            value,
            power_of_ten(u8::try_from(kept - count).ok().filter(|&zeros| zeros <= 38)?),
        )?;
    }
    let value = value.checked_add(carry.into()).filter(|_| count > 0)?;
    Some(if negative { -value } else { value })
}

pub fn parse_float(text: &[u8]) -> Option<f64> {
    let text = str::from_utf8(text.trim_ascii()).ok()?;
    text.parse().ok().filter(|value: &f64| !value.is_infinite() || !text.contains(char::is_numeric))
}

pub fn parse_boolean(text: &[u8]) -> Option<bool> {
    let is_any = |words: [&str; 6]| words.iter().any(|word| word.as_bytes().eq_ignore_ascii_case(text.trim_ascii()));
    if is_any(["t", "true", "y", "yes", "1", "on"]) {
        Some(true)
    } else {
        is_any(["f", "false", "n", "no", "0", "off"]).then_some(false)
    }
}

/// A numeric literal: the narrowest of INTEGER and BIGINT, else a DECIMAL sized to its digits, else a DOUBLE.
pub fn literal(text: &str) -> Result<Expr> {
    if let Some(value) = parse_integer(text.as_bytes()) {
        return Ok(Expr::literal(value, if i32::try_from(value).is_ok() { SqlType::Integer } else { SqlType::BigInt }));
    }
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let fraction = mantissa.split_once('.').map_or(0, |(_, fraction)| fraction.len() as i64);
    let scale = (fraction - exponent.parse::<i32>().map_or(i64::from(i32::MIN), i64::from)).max(0);
    if let Ok(scale @ ..=37) = u8::try_from(scale)
        && let Some(value) = parse_decimal(text.as_bytes(), scale, true)
        && let precision @ ..=38 = (value.unsigned_abs().checked_ilog10().unwrap_or(0) as u8 + 1).max(scale)
    {
        return Ok(match i64::try_from(value) {
            Ok(narrow) if precision <= SqlType::NARROW_PRECISION => {
                Expr::literal(narrow, SqlType::Decimal(precision, scale))
            }
            _ => Expr::literal(Value::Wide(value), SqlType::Decimal(precision.max(20), scale)),
        });
    }
    let value = parse_float(text.as_bytes())
        .ok_or_else(|| error!(Data, "the number {} is invalid or out of range", super::excerpt(text.as_bytes())))?;
    Ok(Expr::literal(value, SqlType::Double))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_read_as_the_standard_library_reads_them() {
        let mut texts: Vec<String> =
            ["", "-", "+", "1/", ":1", "12a4", "é", "9223372036854775808", "-9223372036854775808"]
                .map(String::from)
                .into();
        texts.extend((0..64).flat_map(|bits| [(i64::MAX >> bits).to_string(), (i64::MIN >> bits).to_string()]));
        for text in texts {
            assert_eq!(parse_integer(text.as_bytes()), text.parse().ok(), "{text}");
        }
    }

    #[test]
    fn decimals_round_or_cut() {
        for (text, rounded, cut) in
            [("1.005", 101, 100), ("-.995", -100, -99), ("5e-3", 1, 0), ("12e2", 120_000, 120_000)]
        {
            assert_eq!(
                (parse_decimal(text.as_bytes(), 2, true), parse_decimal(text.as_bytes(), 2, false)),
                (Some(rounded), Some(cut))
            );
        }
        assert_eq!(parse_decimal(b".", 2, true), None);
    }
}
