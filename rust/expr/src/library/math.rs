//! Numeric functions and bitwise operators.

use columnar::SqlType::{BigInt, Double};
use columnar::select::map;
use columnar::{Result, SqlType, Vector, bail};
use rand::RngExt;
use rand::rngs::SmallRng;

use super::Bound;
use crate::Expr;
use crate::arithmetic::{Operator, arithmetic};
use crate::cast::{CastMode, cast};
use crate::coerce::unify;
use crate::decimal::{divide_rounding, multiply, out_of_range, power_of_ten};
use crate::function::{Call, finite_floats, ints_below, whole_part};

pub(super) fn bind(call: Call) -> Result<Bound> {
    let name = call.name.clone();
    let first = call.args.first().map(|arg| arg.ty);
    Ok(Bound::Call(match &*name {
        "abs" | "@" => keeping_type(call, f64::abs, |value, _| value.abs())?,
        "sign" => keeping_type(
            call,
            |value| if value == 0.0 { 0.0 } else { value.signum() },
            |value, one| value.signum() * one,
        )?,
        "ceil" | "ceiling" => to_whole(call, f64::ceil, |value, one| -(-value).div_euclid(one))?,
        "floor" => to_whole(call, f64::floor, i128::div_euclid)?,
        "round" => to_places(call, f64::round, divide_rounding)?,
        "trunc" if !first.is_some_and(SqlType::has_date) => to_places(call, f64::trunc, |value, unit| value / unit)?,
        "mod" if let [a, b] = call.args.as_slice() => arithmetic(a.clone(), Operator::Modulo, b.clone())?,
        "log" if call.args.len() == 2 => of_two(call, |base, value| positive(value).log10() / positive(base).log10())?,
        "log" | "dlog10" | "log10" => of_one(call, |value| positive(value).log10())?,
        "ln" | "dlog1" => of_one(call, |value| positive(value).ln())?,
        "exp" | "dexp" => of_one(call, f64::exp)?,
        "sqrt" | "dsqrt" => of_one(call, f64::sqrt)?,
        "cbrt" => of_one(call, f64::cbrt)?,
        "degrees" => of_one(call, f64::to_degrees)?,
        "radians" => of_one(call, f64::to_radians)?,
        "sin" => of_one(call, f64::sin)?,
        "cos" => of_one(call, f64::cos)?,
        "tan" => of_one(call, f64::tan)?,
        "cot" => of_one(call, |value| 1.0 / value.tan())?,
        "asin" => of_one(call, f64::asin)?,
        "acos" => of_one(call, f64::acos)?,
        "atan" => of_one(call, f64::atan)?,
        "atan2" => of_two(call, f64::atan2)?,
        "power" | "pow" | "^" => {
            let square = |args: &[Vector]| match &args[1] {
                Vector::Constant(power, _) if power.floats() == [2.0] => finite_floats(&args[0], |base| base * base),
                _ => None,
            };
            of_two(call.shortcut(square), f64::powf)?
        }
        "pi" => call.takes(&[])?.floats(Double, |_| Ok(std::f64::consts::PI)),
        "random" => call.takes(&[])?.volatile().kernel(Double, |_, rows| {
            let mut generator: SmallRng = rand::make_rng();
            Ok(Vec::from_iter((0..rows).map(|_| generator.random::<f64>())).into())
        }),
        "&" => bitwise(call, |a, b| a & b)?,
        "|" => bitwise(call, |a, b| a | b)?,
        "#" => bitwise(call, |a, b| a ^ b)?,
        "~" if call.args.len() == 1 => {
            let ty = first.filter(|ty| ty.is_integer()).ok_or_else(|| call.mismatch())?;
            call.ints(ty, |row| Ok(!row.int(0)))
        }
        "<<" | ">>" => {
            let ty = first.filter(|ty| ty.is_integer()).ok_or_else(|| call.mismatch())?;
            let (left, spare) = (&*name == "<<", 64 - ty.width() as u32 * 8);
            // Bits shifted past the type's width are lost.
            call.takes(&[ty, BigInt])?.ints(ty, move |row| {
                let (value, count) = (row.int(0), row.int(1) as u32 % (64 - spare).max(32));
                Ok(if left { value << count << spare >> spare } else { value >> count })
            })
        }
        _ => return Ok(Bound::Other(call)),
    }))
}

/// It is a type of its own for each function, so that each is compiled into its loop.
trait OfFloat: Fn(f64) -> f64 + Copy + Send + Sync + 'static {}

impl<F: Fn(f64) -> f64 + Copy + Send + Sync + 'static> OfFloat for F {}

/// NaN, and so an error, where a logarithm has no value.
fn positive(value: f64) -> f64 {
    if value > 0.0 { value } else { f64::NAN }
}

/// A result that is not finite, from arguments that are, is an error.
fn finite(name: &str, args: &[f64], result: f64) -> Result<f64> {
    match result {
        _ if result.is_finite() || !args.iter().all(|arg| arg.is_finite()) => Ok(result),
        _ if result.is_nan() => bail!(Data, "input is out of range for {name}: {args:?}"),
        _ => Err(out_of_range(Double).within(name)),
    }
}

fn of_one(call: Call, compute: impl OfFloat) -> Result<Expr> {
    let name = call.name.clone();
    Ok(call
        .takes(&[Double])?
        .shortcut(move |args| finite_floats(&args[0], compute))
        .floats(Double, move |row| finite(&name, &[row.float(0)], compute(row.float(0)))))
}

fn of_two(call: Call, compute: fn(f64, f64) -> f64) -> Result<Expr> {
    let name = call.name.clone();
    let call = call.takes(&[Double, Double])?;
    Ok(call
        .floats(Double, move |row| finite(&name, &[row.float(0), row.float(1)], compute(row.float(0), row.float(1)))))
}

/// The type of the first argument, with text counting as DOUBLE.
fn numeric_type(call: &Call) -> Result<SqlType> {
    match call.ty(0)? {
        ty if ty.is_numeric() => Ok(ty),
        ty if ty.is_text() => Ok(Double),
        _ => Err(call.mismatch()),
    }
}

/// `exact` is given an unscaled value, and what 1 is at its scale.
fn keeping_type(call: Call, float: impl OfFloat, exact: fn(i128, i128) -> i128) -> Result<Expr> {
    let ty = numeric_type(&call)?;
    let call = call.takes(&[ty])?;
    let returns = match ty {
        SqlType::Decimal(precision, scale) if precision == scale => SqlType::Decimal(precision + 1, scale),
        _ => ty,
    };
    Ok(match ty.is_float() {
        true => {
            call.shortcut(move |args| finite_floats(&args[0], float)).floats(ty, move |row| Ok(float(row.float(0))))
        }
        false => call.exacts(returns, move |row| Ok(Some(exact(row.exact(0), power_of_ten(ty.scale()))))),
    })
}

/// The type of a decimal rounded to `scale` places, with room for a carry.
fn rounded_type(ty: SqlType, scale: u8) -> SqlType {
    match ty {
        SqlType::Decimal(precision, old) if scale < old => SqlType::Decimal(precision - (old - scale) + 1, scale),
        SqlType::Decimal(precision, old) => SqlType::Decimal((precision + 1).min(SqlType::MAX_PRECISION), old),
        _ => ty,
    }
}

fn to_whole(call: Call, float: impl OfFloat, divide: fn(i128, i128) -> i128) -> Result<Expr> {
    let ty = numeric_type(&call)?;
    to_places(call.takes(&[ty])?, float, divide)
}

/// ROUND or TRUNC. `divide` divides an unscaled value by the unit of the last place that is kept.
fn to_places(call: Call, float: impl OfFloat, divide: fn(i128, i128) -> i128) -> Result<Expr> {
    let ty = numeric_type(&call)?;
    let call = call.takes_optional(&[ty], &[BigInt])?;
    let constant_places = call.args.get(1).map_or(Some(0), |places| places.as_literal()?.as_int());
    if ty.is_float() {
        let power = constant_places.filter(|places| (0..=22).contains(places)).map(|places| 10f64.powi(places as i32));
        let shortcut = move |args: &[_]| {
            power.and_then(|power| finite_floats(&args[0], move |value| float(value * power) / power))
        };
        let rounded = call.shortcut(shortcut).floats(Double, move |row| {
            let (value, places) = (row.float(0), row.int_or(1, 0).clamp(-308, 308) as i32);
            let power = 10f64.powi(places.abs());
            let result = if places < 0 { float(value / power) * power } else { float(value * power) / power };
            Ok(if result.is_finite() { result } else { value })
        });
        return cast(rounded, ty, CastMode::Assign);
    }
    let returns = rounded_type(ty, constant_places.map_or(ty.scale(), |places| places.clamp(0, 38) as u8));
    // Floats hold such small numbers, and tell a half from what is near it. The result has room for a carry.
    let unit = constant_places
        .filter(|places| (0..ty.scale().into()).contains(places))
        .map(|places| power_of_ten(ty.scale() - places as u8) as f64);
    let shortcut = move |args: &[_]| {
        let (unit, values) = (unit?, ints_below(&args[0], 1 << 50)?);
        Some(map(values.ints(), move |value| whole_part(float(value as f64 / unit))).into())
    };
    Ok(call.in_either_width().shortcut(shortcut).exacts(returns, move |row| {
        let places = row.int_or(1, 0).clamp(-100, ty.scale().into());
        Ok(match u8::try_from(i64::from(ty.scale()) - places) {
            Ok(dropped @ ..=38) => multiply(
                divide(row.exact(0), power_of_ten(dropped)),
                power_of_ten((i64::from(returns.scale()) - places) as u8),
            ),
            _ => Some(0),
        })
    }))
}

fn bitwise(mut call: Call, combine: fn(i64, i64) -> i64) -> Result<Expr> {
    call.args = unify(call.args.clone(), &call.name).map_err(|_| call.mismatch())?;
    match call.args.as_slice() {
        [first, _] if first.ty.is_integer() => {
            let ty = first.ty;
            Ok(call.never_fails().ints(ty, move |row| Ok(combine(row.int(0), row.int(1)))))
        }
        _ => Err(call.mismatch()),
    }
}
