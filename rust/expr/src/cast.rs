//! Conversions between types.

use columnar::arrow_io::{hex, unhex};
use columnar::select::{map, min_max, positions};
use columnar::{Array, Batch, Misfit, Result, SqlType, Strings, Value, Vector, bail, error, trim_blanks};
use serde::{Deserialize, Serialize};

use crate::calendar::{MICROS_PER_DAY, checked_timestamp, quotients, split};
use crate::decimal::{self, out_of_range, power_of_ten};
use crate::function::{Call, Row, ints_below, map_exact, whole_part};
use crate::recipe::Binder;
use crate::text::{self, format};
use crate::zone::TimeZoneRule;
use crate::{Column, Comparison, Evaluator, Expr};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CastMode {
    /// Text that is too long is cut.
    Explicit,
    /// Text that is too long is an error.
    Assign,
}

/// What a text column becomes when it meets a decimal.
pub(crate) const DECIMAL_FROM_TEXT: SqlType = SqlType::Decimal(38, 10);

/// Whether Redshift converts without being asked, in function arguments and assignments.
pub fn is_implicit(from: SqlType, to: SqlType) -> bool {
    let boolean_and_integer = |a: SqlType, b: SqlType| a == SqlType::Boolean && b.is_integer();
    from == to
        || from.is_text()
        || to.is_text() && !matches!(from, SqlType::Varbyte(_))
        || from.is_numeric() && to.is_numeric()
        || from.has_date() && to.has_date()
        || from.is_time() && to.is_time()
        || matches!((from, to), (SqlType::Varbyte(_), SqlType::Varbyte(_)))
        || boolean_and_integer(from, to)
        || boolean_and_integer(to, from)
}

/// The VARCHAR that holds any value of the expression's type as text.
pub fn varchar_for(expr: &Expr) -> SqlType {
    SqlType::Varchar(match expr.ty {
        SqlType::Unknown => expr.as_literal().and_then(Value::as_text).map_or(1, |text| text.len().max(1) as u32),
        SqlType::Interval => 80,
        ty => ty.length().or(ty.digits().map(|(precision, _)| u32::from(precision) + 3)).unwrap_or(40),
    })
}

pub fn to_varchar(expr: Expr) -> Result<Expr> {
    let ty = varchar_for(&expr);
    cast(expr, ty, CastMode::Assign)
}

/// Gives a bare string or NULL the type that it has when nothing else decides.
pub fn resolve_unknown(expr: Expr) -> Expr {
    if expr.ty == SqlType::Unknown { Expr { ty: varchar_for(&expr), ..expr } } else { expr }
}

pub fn cast(expr: Expr, to: SqlType, mode: CastMode) -> Result<Expr> {
    let from = expr.ty;
    if from == to {
        return Ok(expr);
    }
    if from == SqlType::Unknown && expr.as_literal() == Some(&Value::Null) {
        return Ok(Expr::null(to));
    }
    let caseless = expr.caseless && to.is_text();
    let name = if mode == CastMode::Explicit { "cast" } else { "assign" };
    let converted = convert(Call::new(name, Binder::Cast(to, mode), vec![expr]), to, mode)?;
    if from == SqlType::Unknown && !to.is_text() && converted.columns().is_empty() {
        // A literal that cannot be read is an error even where no row reaches it.
        converted.evaluate_constant()?;
    }
    Ok(Expr { caseless, ..converted })
}

/// A cast that gives NULL where it would fail.
pub fn try_cast(expr: Expr, to: SqlType) -> Result<Expr> {
    let input = Column::for_expr("", &expr);
    let evaluator = Evaluator::new(&cast(input.expr(), to, CastMode::Explicit)?, &[input])?;
    Ok(Call::new("try_cast", Binder::TryCast(to), vec![expr]).never_fails().kernel(to, move |args, rows| {
        let (mut evaluator, batch) = (evaluator.clone(), Batch { columns: args.to_vec(), rows });
        if let Ok(values) = evaluator.evaluate(&batch) {
            return Ok(values.flat());
        }
        let value = |row| evaluator.evaluate(&batch.slice(row, 1)).map_or(Value::Null, |value| value.flat().value(0));
        Ok(Array::from_values(to.layout(), &(0..rows).map(value).collect::<Vec<_>>()))
    }))
}

/// Converts a value from a file, which must survive unchanged.
pub fn cast_exactly(expr: Expr, to: SqlType) -> Result<Expr> {
    let from = expr.ty;
    if let (SqlType::Varbyte(_), true) = (from, to.is_text()) {
        return cast(cast(expr, SqlType::TEXT, CastMode::Explicit)?, to, CastMode::Assign);
    }
    if !is_implicit(from, to) {
        bail!(Data, "the file holds {}, which does not convert to {to}", from.name());
    }
    if matches!(from, SqlType::Timestamp | SqlType::TimestampTz)
        && matches!(to, SqlType::Timestamp | SqlType::TimestampTz)
    {
        return Ok(expr.retyped(to));
    }
    let converted = cast(expr.clone(), to, CastMode::Assign)?;
    let lossy = match (from.digits(), to.digits()) {
        (Some((_, from_scale)), Some((_, to_scale))) => to_scale < from_scale,
        _ => {
            from != to
                && !from.is_text()
                && !to.is_text()
                && (from, to) != (SqlType::Real, SqlType::Double)
                && from != SqlType::Date
        }
    };
    if !lossy {
        return Ok(converted);
    }
    let survives = cast(converted.clone(), from, CastMode::Assign)?.compare(Comparison::Same, expr.clone());
    Ok(Call::new("load", Binder::Local, vec![converted, survives, expr]).kernel(to, move |args, _| {
        match args[1].flat().ints().iter().position(|&survives| survives == 0) {
            None => Ok(args[0].flat()),
            Some(row) => {
                let value = format::value_text(&args[2].flat().value(row), from).unwrap_or_default();
                bail!(Data, "{to} cannot hold the value {value} exactly")
            }
        }
    }))
}

fn convert(mut call: Call, to: SqlType, mode: CastMode) -> Result<Expr> {
    use SqlType::*;
    let from = call.args[0].ty;
    let zone = TimeZoneRule::session();
    let unchanged = |mut call: Call| call.args.remove(0).retyped(to);
    let via = |mut call: Call, step: SqlType| cast(cast(call.args.remove(0), step, mode)?, to, mode);
    Ok(match (from, to) {
        (Varbyte(_), Varbyte(length)) => {
            call.texts(to, move |row, out| fit(row.text(0), length * 2, to, mode).map(|digits| out.push_str(digits)))
        }
        (Varbyte(_), _) if to.is_text() => {
            let text = call.texts(SqlType::TEXT, |row, out| {
                let bytes = unhex(row.text(0)).unwrap_or_default();
                out.push_str(
                    str::from_utf8(&bytes)
                        .map_err(|_| error!(Data, "the bytes are not valid UTF-8").because(Misfit::NotUtf8))?,
                );
                Ok(())
            });
            cast(text, to, mode)?
        }
        (_, Varbyte(length)) if from.is_text() => call.texts(to, move |row, out| {
            fit(&hex(row.text(0).as_bytes()), length * 2, to, mode).map(|digits| out.push_str(digits))
        }),
        (Char(have) | Varchar(have), Varchar(length)) | (Char(have), Char(length)) if have <= length => unchanged(call),
        _ if from.is_text() && to.is_text() => call.kernel(to, move |args, _| fit_text(&args[0].flat(), to, mode)),
        _ if to.is_text() => {
            let roomy = varchar_for(&call.args[0]);
            let call = call.never_fails().by_grain((from.layout() == columnar::Layout::Int).then_some(1));
            cast(call.texts(roomy, move |row, out| format::write_row(row, from, zone, out)), to, mode)?
        }
        _ if from.is_text() => {
            let reader = text::Reader { zone, ..text::Reader::new(to) };
            call.kernel(to, move |args, _| {
                let texts = args[0].flat();
                let fields =
                    (0..texts.len()).map(|row| texts.is_valid(row).then(|| texts.strings().get(row).as_bytes()));
                reader.read(fields)
            })
        }
        (Boolean, _) if to.is_integer() => unchanged(call),
        (Boolean, _) if to.is_numeric() => via(call, SmallInt)?,
        (_, Boolean) if from.digits().is_some() => call.never_fails().booleans(|row| Ok(row.exact(0) != 0)),
        _ if from.digits().is_some() && to.digits().is_some() => {
            let holds_all = to.range().0 <= from.range().0 && from.range().1 <= to.range().1;
            if from.scale() == to.scale() && holds_all && from.layout() == to.layout() {
                return Ok(unchanged(call));
            }
            let whole_digits = |ty: SqlType| ty.digits().map_or(0, |(precision, scale)| precision - scale);
            if to.scale() >= from.scale()
                && whole_digits(to) >= whole_digits(from)
                && to.digits().is_some_and(|(precision, _)| precision != 19)
                && !to.is_integer()
            {
                call = call.never_fails();
            }
            call.in_either_width().kernel(to, move |args, rows| rescale(args, rows, from, to))
        }
        (_, Double) if from.digits().is_some() => {
            // Both operands are exact, so the quotient is correctly rounded.
            let one = (from.scale() <= 18).then(|| power_of_ten(from.scale()) as f64);
            let shortcut = move |args: &[_]| {
                one.zip(ints_below(&args[0], 1 << 53))
                    .map(|(one, values)| map(values.ints(), move |value| value as f64 / one).into())
            };
            call.never_fails()
                .in_either_width()
                .shortcut(shortcut)
                .floats(to, move |row| Ok(decimal::to_float(row.exact(0), from.scale())))
        }
        (_, Real) if from.digits().is_some() => via(call, Double)?,
        (Real, Double) => unchanged(call),
        (Double, Real) => call.floats(to, |row| to_real(row.float(0)).ok_or_else(|| out_of_range(Real))),
        (Real | Double, _) if to.is_integer() => {
            let limit = to.range().1.min(1 << 53) as f64;
            let shortcut = move |args: &[Vector]| {
                let values = args[0].flat();
                let all_fit = positions(values.floats(), move |value| value.abs() < limit).len() == values.len();
                all_fit.then(|| map(values.floats(), |value| whole_part(value.round())).into())
            };
            call.shortcut(shortcut).exacts(to, |row| Ok((!row.float(0).is_nan()).then(|| row.float(0).round() as i128)))
        }
        (Real | Double, Decimal(..)) => call
            .shortcut(move |args| round_doubles(&args[0], to).filter(|_| from == Double))
            .exacts(to, move |row: &Row| {
                // Through the shortest text that reads back as the float, so that 2.675 rounds as it is written.
                let text =
                    if from == Real { format!("{:e}", row.float(0) as f32) } else { format!("{:e}", row.float(0)) };
                Ok(text::number::parse_decimal(text.as_bytes(), to.scale(), true))
            }),
        (Date, Timestamp) => call.never_fails().ints(to, |row| Ok(row.int(0).saturating_mul(MICROS_PER_DAY))),
        (Timestamp, Date) => call
            .never_fails()
            .shortcut(|args| Some(quotients(args[0].flat().ints(), 0, MICROS_PER_DAY).into()))
            .ints(to, |row| Ok(split(row.int(0)).0)),
        (Timestamp, Time) | (TimestampTz, TimeTz) => call.never_fails().ints(to, |row| Ok(split(row.int(0)).1)),
        (Timestamp, TimestampTz) | (TimestampTz, Timestamp) if zone == TimeZoneRule::UTC => unchanged(call),
        (Timestamp, TimestampTz) => call.ints(to, move |row| checked_timestamp(zone.to_utc(row.int(0)).into())),
        (TimestampTz, Timestamp) => call.ints(to, move |row| checked_timestamp(zone.to_local(row.int(0)).into())),
        (Date, TimestampTz) | (TimestampTz, Date | Time) => via(call, Timestamp)?,
        (Timestamp, TimeTz) => via(call, TimestampTz)?,
        (Time, TimeTz) | (TimeTz, Time) => unchanged(call),
        _ => bail!(Programming, "cannot cast type {} to {}", from.name(), to.name()),
    })
}

/// Rounds as the shortest text of each would. Below 15 digits, that text is a half only if the double is the nearest to it.
fn round_doubles(values: &Vector, to: SqlType) -> Option<Array> {
    let (values, one) = (values.flat(), (to.scale() <= 18).then(|| power_of_ten(to.scale()) as f64)?);
    let limit = to.range().1.min(10i128.pow(13)) as f64;
    let all_fit = positions(values.floats(), move |value| value.abs() * one < limit).len() == values.len();
    let rounded = move |value: f64| {
        let below = (value.abs() * one).floor();
        whole_part((below + f64::from(u8::from(value.abs() >= (below + 0.5) / one))).copysign(value))
    };
    let rounded = Array::from(all_fit.then(|| map(values.floats(), rounded))?);
    Some(if to.layout() == columnar::Layout::Wide { rounded.widened() } else { rounded })
}

/// The nearest REAL, unless the value is too large for one.
pub(crate) fn to_real(value: f64) -> Option<f64> {
    Some(f64::from(value as f32)).filter(|real| real.is_finite() || !value.is_finite())
}

fn rescale(args: &[Vector], rows: usize, from: SqlType, to: SqlType) -> Result<Array> {
    if let Vector::Flat(array) = &args[0]
        && let Some(array) = array.narrowed()
        && let Some(growth @ ..=18) = to.scale().checked_sub(from.scale())
    {
        let (factor, (least, greatest)) = (power_of_ten(growth), min_max(array.ints()));
        let fits = |value: i64| {
            i64::try_from(i128::from(value) * factor)
                .is_ok_and(|value| (to.range().0..=to.range().1).contains(&value.into()))
        };
        if fits(least) && fits(greatest) {
            let scaled = match factor {
                1 => array.clone(),
                _ => array.ints().iter().map(|value| value * factor as i64).collect::<Vec<_>>().into(),
            };
            return Ok(scaled.with_nulls(array.nulls.clone()));
        }
    }
    map_exact(args, rows, to, &|row| Ok(decimal::rescale(row.exact(0), from.scale(), to.scale())))
}

fn fit(text: &str, length: u32, ty: SqlType, mode: CastMode) -> Result<&str> {
    if mode == CastMode::Assign && trim_blanks(text).len() > length as usize {
        return Err(error!(Data, "value too long for type {ty}").because(Misfit::TooLong));
    }
    Ok(&text[..text.floor_char_boundary(length as usize)])
}

/// Why a CHAR or VARCHAR cannot hold one of the values.
fn first_misfit(texts: &Array, ty: SqlType, mode: CastMode) -> Option<columnar::Error> {
    let (strings, length) = (texts.strings(), ty.length()?);
    let single_byte = matches!(ty, SqlType::Char(_));
    if !single_byte && strings.lengths().max().unwrap_or(0) <= length as usize {
        return None;
    }
    strings.iter().enumerate().filter(|&(row, _)| texts.is_valid(row)).find_map(|(_, text)| {
        match fit(text, length, ty, mode) {
            Ok(text) if single_byte && !text.is_ascii() => {
                Some(error!(Data, "multibyte characters are not allowed in type {ty}; use VARCHAR"))
            }
            outcome => outcome.err(),
        }
    })
}

pub fn fit_text(texts: &Array, ty: SqlType, mode: CastMode) -> Result<Array> {
    if let Some(error) = first_misfit(texts, ty, mode) {
        return Err(error);
    }
    let length = ty.length().unwrap_or(u32::MAX) as usize;
    let cut = |strings: &Strings| match strings.lengths().max() {
        Some(longest) if longest > length => strings.parts(|text| &text[..text.floor_char_boundary(length)]),
        _ => strings.clone(),
    };
    Ok(texts.map_strings(
        |strings| if let SqlType::Char(_) = ty { cut(strings).without_trailing_blanks() } else { cut(strings) },
    ))
}
