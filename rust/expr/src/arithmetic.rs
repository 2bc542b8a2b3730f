//! Arithmetic with Redshift's result types. Every overflow and division by zero is an error.

use columnar::arrow_io::{interval, interval_parts};
use columnar::select::{magnitude_bound, map, map_pairs, min_max, positions};
use columnar::{Array, Result, SqlType, Vector, bail, error};

use crate::calendar::{self, MICROS_PER_DAY};
use crate::cast::{CastMode, cast};
use crate::decimal::{self, out_of_range, power_of_ten};
use crate::function::{Call, Row, any_null, constant_exact, map_numbers, whole_part};
use crate::recipe::Binder;
use crate::{Expr, library};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Modulo,
}

use Operator::*;
use serde::{Deserialize, Serialize};

impl Operator {
    fn symbol(self) -> &'static str {
        match self {
            Add => "+",
            Subtract => "-",
            Multiply => "*",
            Divide => "/",
            Modulo => "%",
        }
    }
}

pub fn division_by_zero() -> columnar::Error {
    error!(Data, "division by zero")
}

pub fn arithmetic(left: Expr, operator: Operator, right: Expr) -> Result<Expr> {
    let texts = [&left, &right].iter().all(|side| side.ty.is_text());
    if operator == Add && texts && !(left.as_literal().is_some_and(|v| v.is_null()) && right.ty == SqlType::Unknown) {
        return library::call("concat", vec![left, right]);
    }
    let (left, right) = (typed_operand(left.clone(), operator, &right)?, typed_operand(right, operator, &left)?);
    let (a, b) = (left.ty, right.ty);
    let call = Call::new(operator.symbol(), Binder::Arithmetic(operator), vec![left, right]);
    match (a.digits(), b.digits()) {
        (Some(first), Some(second)) if a.is_integer() && b.is_integer() => {
            Ok(exact(call, operator, if first > second { a } else { b }))
        }
        (Some(first), Some(second)) => Ok(exact(call, operator, decimal_result(first, operator, second))),
        _ if a.is_numeric() && b.is_numeric() => {
            let ty = if a == SqlType::Real && b == SqlType::Real { a } else { SqlType::Double };
            Ok(call.takes(&[ty, ty])?.kernel(ty, move |args, rows| floats(args, rows, operator, ty)))
        }
        _ => temporal(call, operator),
    }
}

/// Gives text the type that its partner calls for.
fn typed_operand(operand: Expr, operator: Operator, partner: &Expr) -> Result<Expr> {
    let text = operand.as_literal().and_then(|value| value.as_text()).map(str::trim);
    let ty = match partner.ty {
        _ if !operand.ty.is_text() => return Ok(operand),
        SqlType::Interval if matches!(operator, Multiply | Divide) => SqlType::Double,
        SqlType::Interval if text.is_none_or(|text| crate::text::datetime::parse_moment(text).is_some()) => {
            SqlType::Timestamp
        }
        SqlType::Date if text.is_none_or(|text| text.parse::<i32>().is_ok()) => SqlType::Integer,
        ty if ty.has_date()
            && operator == Subtract
            && text.is_some_and(|text| crate::text::datetime::parse_moment(text).is_some()) =>
        {
            ty
        }
        ty if ty.has_date() || ty.is_time() || ty == SqlType::Interval => SqlType::Interval,
        ty if ty.is_float() => ty,
        _ if let Some(number) = text.and_then(|text| crate::text::number::literal(text).ok()) => return Ok(number),
        SqlType::Decimal(..) if operand.ty != SqlType::Unknown => crate::cast::DECIMAL_FROM_TEXT,
        ty if ty.is_numeric() => ty,
        _ => SqlType::Integer,
    };
    cast(operand, ty, CastMode::Explicit)
}

pub fn negate(operand: Expr) -> Result<Expr> {
    let operand =
        if operand.ty.is_text() { typed_operand(operand, Subtract, &Expr::null(SqlType::Integer))? } else { operand };
    let ty = operand.ty;
    let call = Call::new("-", Binder::Negate, vec![operand]);
    match ty {
        _ if ty.is_float() => Ok(call.floats(ty, |row| Ok(-row.float(0)))),
        _ if ty.is_numeric() || ty == SqlType::Interval => Ok(call.exacts(ty, |row| Ok(row.exact(0).checked_neg()))),
        _ => bail!(Programming, "operator does not exist: - {}", ty.name()),
    }
}

fn decimal_result((p1, s1): (u8, u8), operator: Operator, (p2, s2): (u8, u8)) -> SqlType {
    let [p1, s1, p2, s2] = [p1, s1, p2, s2].map(i32::from);
    let (precision, scale) = match operator {
        Add | Subtract => ((p1 - s1).max(p2 - s2) + 1 + s1.max(s2), s1.max(s2)),
        Modulo => ((p1 - s1).max(p2 - s2) + s1.max(s2), s1.max(s2)),
        Multiply => (p1 + p2 + 1, s1 + s2),
        Divide => {
            let scale = (s1 + p2 - s2 + 1).max(4);
            let precision = p1 - s1 + s2 + scale;
            (precision, if precision > 38 { (38 + scale - precision).max(4) } else { scale })
        }
    };
    SqlType::Decimal(precision.min(38) as u8, scale.min(37) as u8)
}

/// Integer or decimal arithmetic with the given result type. Quotients are cut.
fn exact(call: Call, operator: Operator, ty: SqlType) -> Expr {
    let (s1, s2, scale) = (call.args[0].ty.scale(), call.args[1].ty.scale(), ty.scale());
    let aligned = matches!(operator, Add | Subtract | Modulo);
    let factors =
        if aligned { (power_of_ten(scale - s1.min(scale)), power_of_ten(scale - s2.min(scale))) } else { (1, 1) };
    let excess_scale = if operator == Multiply { s1 + s2 - scale } else { 0 };
    let compute = move |row: &Row| {
        let (a, b) = (row.exact(0), row.exact(1));
        if b == 0 && matches!(operator, Divide | Modulo) {
            return Err(division_by_zero());
        }
        let aligned = || decimal::multiply(a, factors.0).zip(decimal::multiply(b, factors.1));
        Ok(match operator {
            Add => aligned().and_then(|(a, b)| a.checked_add(b)),
            Subtract => aligned().and_then(|(a, b)| a.checked_sub(b)),
            Modulo => aligned().and_then(|(a, b)| a.checked_rem(b)),
            Multiply if excess_scale > 0 => decimal::multiply_shifted(a, b, excess_scale.into()),
            Multiply => decimal::multiply(a, b),
            Divide => decimal::divide_shifted(a, b, i32::from(scale + s2) - i32::from(s1)),
        })
    };
    let in_lanes = match operator {
        Divide => (scale + s2).checked_sub(s1).filter(|&shift| shift <= 18).map(|shift| (power_of_ten(shift), 1)),
        _ => (excess_scale == 0).then_some(factors),
    };
    call.in_either_width().shortcut(move |args| proven(args, operator, in_lanes?, ty)).exacts(ty, compute)
}

/// The average of values of `ty`, from their sum and count. It keeps the scale and drops further digits.
pub fn average(sum: Expr, count: Expr, ty: SqlType) -> Result<Expr> {
    if ty.is_float() {
        return arithmetic(sum, Divide, count);
    }
    let call = Call::new("/", Binder::Average(ty), vec![sum, count]).never_fails();
    Ok(call.exacts(ty, |row| Ok(row.exact(0).checked_div(row.exact(1)))))
}

/// Computes in 64 bits without checks, if the operands' ranges prove that nothing overflows.
fn proven(args: &[Vector], operator: Operator, factors: (i128, i128), ty: SqlType) -> Option<Array> {
    let rows = args[0].len();
    let (left, right) = (args[0].entries().narrowed()?, args[1].entries().narrowed()?);
    if matches!(operator, Divide | Modulo) && !positions(right.ints(), |divisor| divisor == 0).is_empty() {
        return None;
    }
    let bound_by = |magnitude: fn(&[i64]) -> u64| {
        let scaled = |values: &Array, factor: i128| i128::from(magnitude(values.ints())).checked_mul(factor);
        let (a, b) = (scaled(&left, factors.0)?, scaled(&right, factors.1)?);
        let bound = match operator {
            Add | Subtract => a.checked_add(b)?,
            Multiply => a.checked_mul(b)?,
            Divide | Modulo => a.max(b),
        };
        (bound <= ty.range().1.min(i64::MAX.into())).then_some(bound)
    };
    let exactly = |values: &[i64]| {
        let (least, greatest) = min_max(values);
        least.unsigned_abs().max(greatest.unsigned_abs())
    };
    let bound = bound_by(magnitude_bound).or_else(|| bound_by(exactly))?;
    let (f1, f2) = (i64::try_from(factors.0).ok()?, i64::try_from(factors.1).ok()?);
    let (left, right) = (left.ints(), right.ints());
    let results = match operator {
        Add => zip_with(left, right, rows, move |a, b| a * f1 + b * f2),
        Subtract => zip_with(left, right, rows, move |a, b| a * f1 - b * f2),
        Multiply => zip_with(left, right, rows, |a, b| a * b),
        // Below 2^52 a quotient of floats is cut to the same integer, and floats divide in lanes.
        Divide if bound < 1 << 52 => zip_with(left, right, rows, move |a, b| whole_part((a * f1) as f64 / b as f64)),
        Modulo if bound < 1 << 52 => {
            zip_with(left, right, rows, move |a, b| a * f1 - b * f2 * whole_part((a * f1) as f64 / (b * f2) as f64))
        }
        Divide => zip_with(left, right, rows, |a, b| a * f1 / b),
        Modulo => zip_with(left, right, rows, |a, b| a * f1 % (b * f2)),
    };
    Some(results.into())
}

/// An operand of length 1 is a constant.
fn zip_with<T: Copy>(left: &[T], right: &[T], rows: usize, combine: impl Fn(T, T) -> T) -> Vec<T> {
    match (left, right) {
        (&[a], &[b]) => vec![combine(a, b); rows],
        (&[a], _) => map(right, move |b| combine(a, b)),
        (_, &[b]) => map(left, move |a| combine(a, b)),
        _ => map_pairs(left, right, combine),
    }
}

fn floats(args: &[Vector], rows: usize, operator: Operator, ty: SqlType) -> Result<Array> {
    let (left, right) = (args[0].entries().floats(), args[1].entries().floats());
    let mut results = match operator {
        Add => zip_with(left, right, rows, |a, b| a + b),
        Subtract => zip_with(left, right, rows, |a, b| a - b),
        Multiply => zip_with(left, right, rows, |a, b| a * b),
        Divide => zip_with(left, right, rows, |a, b| a / b),
        Modulo => zip_with(left, right, rows, |a, b| a % b),
    };
    if ty == SqlType::Real {
        results.iter_mut().for_each(|result| *result = f64::from(*result as f32));
    }
    let suspect = !positions(&results, |result| !result.is_finite()).is_empty();
    let results = Array::from(results).with_nulls(any_null(args, rows));
    if suspect {
        map_numbers(&[args[0].clone(), args[1].clone(), Vector::Flat(results.clone())], rows, |row| {
            if row.float(1) == 0.0 && matches!(operator, Divide | Modulo) {
                return Err(division_by_zero());
            }
            let overflowed = row.float(2).is_infinite() && row.float(0).is_finite() && row.float(1).is_finite();
            if overflowed { Err(out_of_range(ty)) } else { Ok(Some(0.0)) }
        })?;
    }
    Ok(results)
}

/// A constant interval without months, times floats.
fn multiples(args: &[Vector]) -> Option<Array> {
    let (0, length) = interval_parts(constant_exact(&args[0])?) else { return None };
    let length = length as f64;
    let micros = map(args[1].flat().floats(), move |factor| (length * factor).round());
    let all_fit = positions(&micros, |micros| micros.abs() < 4e18).len() == micros.len();
    all_fit.then(|| map(&map(&micros, whole_part), |micros| interval(0, micros.into())).into())
}

fn temporal(mut call: Call, operator: Operator) -> Result<Expr> {
    use SqlType::{BigInt, Date, Double, Integer, Interval, Timestamp, TimestampTz};
    let rank = |ty: SqlType| [ty.has_date(), ty.is_time(), ty == Interval, true].iter().position(|&is| is);
    if matches!(operator, Add | Multiply) && rank(call.args[0].ty) > rank(call.args[1].ty) {
        call.args.swap(0, 1);
    }
    let (a, b) = (call.args[0].ty, call.args[1].ty);
    let sign: i64 = if operator == Subtract { -1 } else { 1 };
    let moment = if a == TimestampTz || b == TimestampTz || b == SqlType::TimeTz { TimestampTz } else { Timestamp };
    Ok(match operator {
        Subtract if a == Date && b == Date => exact(call, Subtract, Integer),
        Subtract if a.has_date() && b.has_date() || a.is_time() && b.is_time() => {
            let call = if a.is_time() { call } else { call.takes(&[moment, moment])? };
            call.exacts(Interval, |row| Ok(Some(interval(0, row.exact(0) - row.exact(1)))))
        }
        Add | Subtract if a == Date && b.is_integer() => call
            .shortcut(move |args| calendar::shifted(&args[0], constant_exact(&args[1])? * i128::from(sign), 1))
            .ints(Date, move |row| calendar::checked_date(row.int(0).saturating_add(row.int(1).saturating_mul(sign)))),
        Add | Subtract if a.has_date() && b.is_integer() => call.takes(&[a, BigInt])?.ints(a, move |row| {
            calendar::checked_timestamp(row.exact(0) + row.exact(1) * i128::from(sign * MICROS_PER_DAY))
        }),
        Add | Subtract if a.has_date() && b == Interval => call
            .takes(&[moment, b])?
            .shortcut(move |args| {
                let (months, micros) = interval_parts(constant_exact(&args[1])? * i128::from(sign));
                let moments = match months {
                    0 => args[0].flat(),
                    _ => calendar::moved_by_day(&args[0].flat(), |moment| calendar::add_months(moment, months.into()))?,
                };
                calendar::shifted(&Vector::Flat(moments), micros, MICROS_PER_DAY)
            })
            .ints(moment, move |row| {
                let (months, micros) = interval_parts(row.exact(1) * i128::from(sign));
                calendar::checked_timestamp(i128::from(calendar::add_months(row.int(0), months.into())?) + micros)
            }),
        Add if a == Date && b.is_time() => call.ints(moment, |row| Ok(row.int(0) * MICROS_PER_DAY + row.int(1))),
        Add | Subtract if a.is_time() && b == Interval => call.ints(a, move |row| {
            let micros = interval_parts(row.exact(1)).1 * i128::from(sign);
            Ok((row.exact(0) + micros).rem_euclid(MICROS_PER_DAY.into()) as i64)
        }),
        Add | Subtract if a == Interval && b == Interval => exact(call, operator, Interval),
        Multiply | Divide if a == Interval && b.is_numeric() => call
            .takes(&[a, Double])?
            .shortcut(move |args| multiples(args).filter(|_| operator == Multiply))
            .exacts(a, move |row| {
                if operator == Divide && row.float(1) == 0.0 {
                    return Err(division_by_zero());
                }
                let (months, micros) = interval_parts(row.exact(0));
                let scale = |value: f64| if operator == Divide { value / row.float(1) } else { value * row.float(1) };
                Ok(calendar::fractional_interval(scale(months.into()), scale(micros as f64)))
            }),
        _ => return Err(call.mismatch()),
    })
}
