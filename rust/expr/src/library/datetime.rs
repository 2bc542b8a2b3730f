//! Date and time functions.

use columnar::SqlType::{BigInt, Date, Double, Integer, Interval, Timestamp, TimestampTz};
use columnar::arrow_io::interval_parts;
use columnar::select::{map, map_pairs};
use columnar::{Array, Result, SqlType, Vector, error};

use super::{Bound, Compiled};
use crate::Expr;
use crate::calendar::*;
use crate::cast::{CastMode, cast};
use crate::decimal::out_of_range;
use crate::function::{Call, constant_exact, ints_below};
use crate::zone::TimeZoneRule;

const TEXT: SqlType = SqlType::TEXT;

pub(super) fn bind(mut call: Call) -> Result<Bound> {
    let name = call.name.clone();
    Ok(Bound::Call(match &*name {
        "datediff" | "date_diff" => difference(call)?,
        "dateadd" | "date_add" => add(call)?,
        "date_trunc" => truncate(call)?,
        "extract" => extract(call, false)?,
        "date_part" | "datepart" | "pgdate_part" => extract(call, true)?,
        "date_part_year" => call.takes(&[Date])?.ints(Integer, |row| Ok(Civil::from_days(row.int(0)).year)),
        "add_months" => {
            let moved = |timestamp, months| {
                shift_months(timestamp, months, |from, month| match month.days_in_month() {
                    last if from.day == from.days_in_month() => last,
                    last => from.day.min(last),
                })
            };
            let shortcut = move |args: &[Vector]| {
                let months = constant_exact(&args[1])? as i64;
                moved_by_day(&args[0].flat(), |timestamp| moved(timestamp, months))
            };
            call.takes(&[Timestamp, BigInt])?
                .shortcut(shortcut)
                .ints(Timestamp, move |row| moved(row.int(0), row.int(1)))
        }
        "months_between" => call.takes(&[Timestamp, Timestamp])?.floats(Double, |row| {
            let [(a, a_time), (b, b_time)] =
                [0, 1].map(|arg| split(row.int(arg))).map(|(days, time)| (Civil::from_days(days), time));
            let whole = a.day == b.day || a.day == a.days_in_month() && b.day == b.days_in_month();
            let days =
                if whole { 0.0 } else { (a.day - b.day) as f64 + (a_time - b_time) as f64 / MICROS_PER_DAY as f64 };
            Ok((a.months() - b.months()) as f64 + days / 31.0)
        }),
        "trunc" | "date" => call.takes(&[Date])?.args.remove(0),
        "last_day" => call.takes(&[Date])?.by_grain(1).ints(Date, |row| {
            let date = Civil::from_days(row.int(0));
            Ok(row.int(0) + date.days_in_month() - date.day)
        }),
        "next_day" => call.takes(&[Date, TEXT])?.ints(Date, |row| {
            let word = row.text(1).trim();
            let shortest = if word.starts_with(['s', 'S', 't', 'T']) { 2 } else { 1 };
            let wanted = find_name(&DAY_NAMES, word, shortest)
                .ok_or_else(|| error!(Data, "\"{word}\" is not a day of the week"))?;
            checked_date(row.int(0) + (wanted - weekday(row.int(0)) + 6) % 7 + 1)
        }),
        "convert_timezone" => {
            if call.args.len() == 2 {
                call.args.insert(0, Expr::string("UTC"));
            }
            if call.ty(2)? == TimestampTz {
                call.args[2].ty = Timestamp;
            }
            let (sources, targets) = (Compiled::new(), Compiled::new());
            let call = call.takes(&[TEXT, TEXT, Timestamp])?;
            let zones = constant_zone(&call, 0).zip(constant_zone(&call, 1));
            // One zone at a time, as their changes within a day may cancel out.
            let shortcut = move |args: &[Vector]| {
                let (source, target) = zones?;
                let utc = moved_by_day(&args[2].flat(), |local| Ok(source.to_utc(local)))?;
                moved_by_day(&utc, |utc| checked_timestamp(target.to_local(utc).into()))
            };
            call.shortcut(shortcut).ints(Timestamp, move |row| {
                let utc = sources.with(row.text(0), TimeZoneRule::parse, |zone| Ok(zone.to_utc(row.int(2))))?;
                targets.with(row.text(1), TimeZoneRule::parse, |zone| checked_timestamp(zone.to_local(utc).into()))
            })
        }
        "timezone" => {
            let (takes, returns) =
                if call.ty(1)? == TimestampTz { (TimestampTz, Timestamp) } else { (Timestamp, TimestampTz) };
            let convert = if takes == Timestamp { TimeZoneRule::to_utc } else { TimeZoneRule::to_local };
            let moved = move |zone, timestamp| checked_timestamp(convert(zone, timestamp).into());
            let (call, zones) = (call.takes(&[TEXT, takes])?, Compiled::new());
            let zone = constant_zone(&call, 0);
            call.shortcut(move |args| {
                zone.and_then(|zone| moved_by_day(&args[1].flat(), |timestamp| moved(zone, timestamp)))
            })
            .ints(returns, move |row| zones.with(row.text(0), TimeZoneRule::parse, |&zone| moved(zone, row.int(1))))
        }
        "date_cmp" => three_way(call, Date)?,
        "timestamp_cmp" | "date_cmp_timestamp" | "timestamp_cmp_date" => three_way(call, Timestamp)?,
        "timestamptz_cmp"
        | "date_cmp_timestamptz"
        | "timestamptz_cmp_date"
        | "timestamp_cmp_timestamptz"
        | "timestamptz_cmp_timestamp" => three_way(call, TimestampTz)?,
        "interval_cmp" => call.takes(&[Interval, Interval])?.ints(Integer, |row| {
            let length = |arg| (row.exact(arg) - i128::from(row.exact(arg) as i32)) >> 32;
            Ok(length(0).cmp(&length(1)) as i64)
        }),
        _ => return Ok(Bound::Other(call)),
    }))
}

fn constant_zone(call: &Call, arg: usize) -> Option<TimeZoneRule> {
    call.constant_text(arg).and_then(TimeZoneRule::parse).ok()
}

fn three_way(call: Call, ty: SqlType) -> Result<Expr> {
    Ok(call.takes(&[ty, ty])?.ints(Integer, |row| Ok(row.int(0).cmp(&row.int(1)) as i64)))
}

fn part_of(call: &Call) -> Result<Part> {
    let name = call.constant_text(0)?;
    Part::parse(name).ok_or_else(|| error!(Programming, "invalid date part \"{name}\" in {}", call.name))
}

/// The unit that the first argument names, which must suit values of `ty`.
fn unit_of(call: &Call, ty: SqlType) -> Result<(Part, Unit)> {
    let part = part_of(call)?;
    let unit = part.unit().filter(|_| !ty.is_time() || part <= Part::Hour);
    let unsuited =
        error!(Programming, "invalid date part \"{}\" in {} of {}", call.constant_text(0)?, call.name, ty.name());
    Ok((part, unit.ok_or(unsuited)?))
}

fn time_or_timestamp(ty: SqlType) -> SqlType {
    if ty.is_time() { ty } else { Timestamp }
}

/// Centuries and millennia start in years that end in 1.
fn first_month(part: Part) -> i64 {
    if part >= Part::Century { 12 } else { 0 }
}

/// Counts the boundaries crossed. Weeks start on Sunday.
fn difference(call: Call) -> Result<Expr> {
    let ty = time_or_timestamp(if call.ty(1)?.is_text() { call.ty(2)? } else { call.ty(1)? });
    let (part, unit) = unit_of(&call, ty)?;
    let origin = if part == Part::Week { 3 * MICROS_PER_DAY } else { 0 };
    let shortcut = move |args: &[Vector]| {
        let boundaries = |arg: &Vector| {
            let timestamps = ints_below(arg, 1 << 61)?;
            Some(match unit {
                Unit::Micros(length) => quotients(timestamps.ints(), origin, length),
                Unit::Months(length) => by_day(timestamps.ints(), |day| {
                    (Civil::from_days(day).months() - first_month(part)).div_euclid(length)
                }),
            })
        };
        Some(map_pairs(&boundaries(&args[2])?, &boundaries(&args[1])?, |end, start| end - start).into())
    };
    Ok(call.takes(&[TEXT, ty, ty])?.shortcut(shortcut).ints(BigInt, move |row| {
        let boundaries = |timestamp: i64| match unit {
            Unit::Micros(length) => (timestamp - origin).div_euclid(length),
            Unit::Months(length) => {
                (Civil::from_days(split(timestamp).0).months() - first_month(part)).div_euclid(length)
            }
        };
        boundaries(row.int(2)).checked_sub(boundaries(row.int(1))).ok_or_else(|| out_of_range(BigInt))
    }))
}

fn add(call: Call) -> Result<Expr> {
    let ty = time_or_timestamp(call.ty(2)?);
    let (part, unit) = unit_of(&call, ty)?;
    let moved = move |moment: i64, count: i64| match unit {
        Unit::Micros(length) => {
            let moved = i128::from(moment) + i128::from(count) * i128::from(length);
            if ty.is_time() { Ok(moved.rem_euclid(MICROS_PER_DAY.into()) as i64) } else { checked_timestamp(moved) }
        }
        // A year after 29 February is 1 March.
        Unit::Months(length) if part >= Part::Year => {
            shift_months(moment, count.saturating_mul(length), |from, _| from.day)
        }
        Unit::Months(length) => add_months(moment, count.saturating_mul(length)),
    };
    let shortcut = move |args: &[Vector]| match (unit, constant_exact(&args[1]).filter(|_| !ty.is_time())?) {
        (Unit::Micros(length), count) => shifted(&args[2], count * i128::from(length), MICROS_PER_DAY),
        (Unit::Months(_), count) => moved_by_day(&args[2].flat(), |timestamp| moved(timestamp, count as i64)),
    };
    Ok(call.takes(&[TEXT, BigInt, ty])?.shortcut(shortcut).ints(ty, move |row| moved(row.int(2), row.int(1))))
}

/// Weeks start on Monday.
fn truncate(call: Call) -> Result<Expr> {
    let zoned = call.ty(1)? == TimestampTz;
    let (part, unit) = unit_of(&call, Timestamp)?;
    let origin = if part == Part::Week { 4 * MICROS_PER_DAY } else { 0 };
    let grain = if let Unit::Micros(length) = unit { length.min(MICROS_PER_DAY) } else { MICROS_PER_DAY };
    let truncated = call.takes(&[TEXT, Timestamp])?.never_fails().by_grain(grain).kernel(Timestamp, move |args, _| {
        let timestamps = args[1].flat();
        let truncated = match unit {
            Unit::Micros(length) => map(&quotients(timestamps.ints(), origin, length), move |units| {
                units.wrapping_mul(length).wrapping_add(origin)
            }),
            Unit::Months(length) => by_day(timestamps.ints(), |day| {
                let months = Civil::from_days(day).months();
                Civil::from_months(months - (months - first_month(part)).rem_euclid(length))
                    .days()
                    .wrapping_mul(MICROS_PER_DAY)
            }),
        };
        Ok(Array::from(truncated).with_nulls(timestamps.nulls.clone()))
    });
    if zoned { cast(truncated, TimestampTz, CastMode::Assign) } else { Ok(truncated) }
}

/// EXTRACT, or with `fractional`, DATE_PART.
fn extract(call: Call, fractional: bool) -> Result<Expr> {
    let part = part_of(&call)?;
    let ty = if call.ty(1)?.is_text() { Timestamp } else { call.ty(1)? };
    let suits = match part {
        Part::Timezone | Part::TimezoneHour | Part::TimezoneMinute => matches!(ty, TimestampTz | SqlType::TimeTz),
        Part::Week | Part::DayOfWeek | Part::DayOfYear if ty == Interval => false,
        _ => ty.has_date() || ty == Interval || ty.is_time() && (part <= Part::Hour || part == Part::Epoch),
    };
    if !suits {
        return Err(error!(Programming, "cannot extract {} from type {}", call.constant_text(0)?, ty.name()));
    }
    let zone = if ty == TimestampTz { TimeZoneRule::session() } else { TimeZoneRule::UTC };
    // The whole value, and the microseconds that DATE_PART adds to seconds.
    let field = move |value: i128| -> (i64, i64) {
        if ty == Interval {
            return interval_field(part, value);
        }
        let utc = if ty == Date { (value as i64).saturating_mul(MICROS_PER_DAY) } else { value as i64 };
        let fraction = utc.rem_euclid(MICROS_PER_SECOND);
        match part {
            Part::Epoch => (utc.div_euclid(MICROS_PER_SECOND), fraction),
            Part::Timezone => (zone.offset_at(utc) / MICROS_PER_SECOND, 0),
            Part::TimezoneHour => (zone.offset_at(utc) / MICROS_PER_HOUR, 0),
            Part::TimezoneMinute => (zone.offset_at(utc) / MICROS_PER_MINUTE % 60, 0),
            _ => (timestamp_field(part, zone.to_local(utc)), if part == Part::Second { fraction } else { 0 }),
        }
    };
    let grain = match ty {
        Date => Some(1),
        Timestamp if fractional && part > Part::Second && part != Part::Epoch => {
            Some(if part == Part::Minute { MICROS_PER_MINUTE } else { MICROS_PER_HOUR })
        }
        _ => None,
    };
    let call = call.takes(&[TEXT, ty])?.never_fails().by_grain(grain);
    Ok(if fractional || ty == TimestampTz {
        call.floats(Double, move |row| {
            let (whole, micros) = field(row.exact(1));
            Ok(whole as f64 + if fractional || part == Part::Epoch { micros as f64 / 1e6 } else { 0.0 })
        })
    } else if ty == Timestamp {
        call.kernel(if part == Part::Epoch { BigInt } else { Integer }, move |args, _| {
            let timestamps = args[1].flat();
            Ok(Array::from(timestamp_fields(part, timestamps.ints())).with_nulls(timestamps.nulls.clone()))
        })
    } else {
        call.ints(if part == Part::Epoch { BigInt } else { Integer }, move |row| Ok(field(row.exact(1)).0))
    })
}

fn timestamp_fields(part: Part, timestamps: &[i64]) -> Vec<i64> {
    let (length, count) = match part {
        Part::Epoch => return quotients(timestamps, 0, MICROS_PER_SECOND),
        Part::Hour => (MICROS_PER_HOUR, 24),
        Part::Minute => (MICROS_PER_MINUTE, 60),
        _ if part <= Part::Hour => return map(timestamps, |timestamp| timestamp_field(part, timestamp)),
        _ => return by_day(timestamps, |day| timestamp_field(part, day.saturating_mul(MICROS_PER_DAY))),
    };
    map_pairs(&quotients(timestamps, 0, length), &quotients(timestamps, 0, length * count), move |own, whole| {
        own - whole * count
    })
}

fn timestamp_field(part: Part, timestamp: i64) -> i64 {
    let (days, time) = split(timestamp);
    match part {
        _ if part <= Part::Hour => return clock_field(part, time),
        Part::Week => return iso_week(days).1,
        Part::DayOfWeek => return weekday(days),
        _ => {}
    }
    let date = Civil::from_days(days);
    match part {
        Part::Day => date.day,
        Part::DayOfYear => date.day_of_year(),
        Part::Month => date.month,
        Part::Quarter => (date.month + 2) / 3,
        Part::Decade => date.year / 10 + 1,
        Part::Century => (date.year + 99).div_euclid(100),
        Part::Millennium => (date.year + 999).div_euclid(1000),
        _ => date.year - i64::from(date.year <= 0),
    }
}

#[inline(always)]
fn clock_field(part: Part, time: i64) -> i64 {
    match part {
        Part::Hour => time / MICROS_PER_HOUR,
        Part::Minute => time / MICROS_PER_MINUTE % 60,
        Part::Second => time / MICROS_PER_SECOND % 60,
        Part::Millisecond => time / 1000 % 1000,
        _ => time % MICROS_PER_SECOND,
    }
}

fn interval_field(part: Part, value: i128) -> (i64, i64) {
    let (months, micros) = interval_parts(value);
    let (months, days, time) =
        (i64::from(months), (micros / i128::from(MICROS_PER_DAY)) as i64, (micros % i128::from(MICROS_PER_DAY)) as i64);
    match (part, part.unit()) {
        (Part::Epoch, _) => (
            months / 12 * 31_557_600 + (months % 12 * 30 + days) * 86_400 + time / MICROS_PER_SECOND,
            time % MICROS_PER_SECOND,
        ),
        (Part::Second, _) => (clock_field(part, time), time % MICROS_PER_SECOND),
        (Part::Day, _) => (days, 0),
        (Part::Month, _) => (months % 12, 0),
        (Part::Quarter, _) => (months % 12 / 3 + 1, 0),
        (_, Some(Unit::Months(length))) => (months / length, 0),
        _ => (clock_field(part, time), 0),
    }
}
