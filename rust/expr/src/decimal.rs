//! Unscaled decimal arithmetic.

use arrow::datatypes::i256;
use columnar::{Error, SqlType, error};

pub fn power_of_ten(exponent: u8) -> i128 {
    static POWERS: [i128; 39] = {
        let mut powers = [1; 39];
        let mut exponent = 1;
        while exponent < powers.len() {
            powers[exponent] = powers[exponent - 1] * 10;
            exponent += 1;
        }
        powers
    };
    POWERS[usize::from(exponent)]
}

pub fn out_of_range(ty: SqlType) -> Error {
    let error = match ty {
        SqlType::Decimal(..) => error!(Data, "numeric overflow: the value is out of range for {ty}"),
        _ => error!(Data, "overflow: {ty} out of range"),
    };
    error.because(columnar::Misfit::OutOfRange)
}

/// Halves go away from zero. The divisor is positive.
#[inline]
pub fn divide_rounding(value: i128, divisor: i128) -> i128 {
    let (quotient, remainder) = match (i64::try_from(value), i64::try_from(divisor)) {
        (Ok(value), Ok(divisor)) => ((value / divisor).into(), (value % divisor).into()),
        _ => (value / divisor, value % divisor),
    };
    quotient + i128::from(remainder.abs() >= divisor - remainder.abs()) * value.signum()
}

/// Changes the scale, rounding. `None` on overflow.
#[inline]
pub fn rescale(value: i128, from: u8, to: u8) -> Option<i128> {
    if to >= from {
        multiply(value, power_of_ten(to - from))
    } else {
        Some(divide_rounding(value, power_of_ten(from - to)))
    }
}

#[inline]
pub fn multiply(a: i128, b: i128) -> Option<i128> {
    match (i64::try_from(a), i64::try_from(b)) {
        (Ok(a), Ok(b)) => Some(i128::from(a) * i128::from(b)),
        _ => a.checked_mul(b),
    }
}

fn wide_power(exponent: u32) -> Option<i256> {
    i256::from_i128(10).checked_pow(exponent)
}

/// `a * b / 10^shift`, cut, for products whose scale would pass the limit.
pub fn multiply_shifted(a: i128, b: i128, shift: u32) -> Option<i128> {
    (i256::from_i128(a).checked_mul(i256::from_i128(b))? / wide_power(shift)?).to_i128()
}

/// `a * 10^shift / b`, cut. The divisor is not zero.
pub fn divide_shifted(a: i128, b: i128, shift: i32) -> Option<i128> {
    if let Ok(shift @ ..=38) = u8::try_from(shift)
        && let Some(scaled) = multiply(a, power_of_ten(shift))
    {
        return scaled.checked_div(b);
    }
    let (a, b, power) = (i256::from_i128(a), i256::from_i128(b), wide_power(shift.unsigned_abs())?);
    if shift >= 0 { a.checked_mul(power)? / b } else { a / b / power }.to_i128()
}

#[inline]
pub fn to_float(value: i128, scale: u8) -> f64 {
    match i64::try_from(value) {
        // Both operands are exact, so the quotient is correctly rounded.
        Ok(value) if value.unsigned_abs() < 1 << 53 && scale <= 18 => value as f64 / power_of_ten(scale) as i64 as f64,
        Ok(value) if scale == 0 => value as f64,
        _ => format!("{value}e-{scale}").parse().expect("this spells a float"),
    }
}
