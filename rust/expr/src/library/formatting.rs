//! TO_CHAR, TO_DATE, TO_TIMESTAMP and TO_NUMBER.

use columnar::SqlType::{Boolean, Date, Timestamp, TimestampTz};
use columnar::{Layout, Result, SqlType, bail, error};

use super::{Bound, Compiled};
use crate::calendar::split;
use crate::decimal::rescale;
use crate::function::Call;
use crate::text::datetime_pattern::Pattern;
use crate::text::format::{put, write_decimal};
use crate::text::number_pattern::NumberPattern;
use crate::zone::TimeZoneRule;

const TEXT: SqlType = SqlType::TEXT;

pub(super) fn bind(call: Call) -> Result<Bound> {
    let zone = TimeZoneRule::session();
    let datetime = |text: &str| Ok(Pattern::new(text));
    Ok(Bound::Call(match &*call.name.clone() {
        "to_char" if call.ty(0)?.is_numeric() => {
            let (ty, patterns) = (call.ty(0)?, Compiled::new());
            call.takes(&[ty, TEXT])?.texts(TEXT, move |row, out| {
                patterns.with(
                    row.text(1),
                    |text| Ok(NumberPattern::new(text)),
                    |pattern| {
                        let mut number = String::new();
                        if ty.layout() == Layout::Float {
                            put!(&mut number, "{:.*}", pattern.scale, row.float(0));
                        } else {
                            let scale = usize::from(ty.scale()).min(pattern.scale) as u8;
                            write_decimal(rescale(row.exact(0), ty.scale(), scale).unwrap_or(0), scale, &mut number);
                        }
                        pattern.format(&number, out);
                        Ok(())
                    },
                )
            })
        }
        "to_char" => {
            let ty = Some(call.ty(0)?).filter(|ty| *ty == TimestampTz || ty.is_time()).unwrap_or(Timestamp);
            let (call, patterns) = (call.takes(&[ty, TEXT])?, Compiled::new());
            let is_local = ty != TimestampTz || zone == TimeZoneRule::UTC;
            let grain = call.constant_text(1).ok().filter(|_| is_local).map(|text| Pattern::new(text).grain());
            call.by_grain(grain).texts(TEXT, move |row, out| {
                patterns.with(row.text(1), datetime, |pattern| {
                    pattern.format(row.int(0), (ty == TimestampTz).then_some(zone), out);
                    Ok(())
                })
            })
        }
        name @ ("to_date" | "to_timestamp") => {
            let (returns, patterns) = (if name == "to_date" { Date } else { TimestampTz }, Compiled::new());
            call.takes_optional(&[TEXT, TEXT], &[Boolean])?.ints(returns, move |row| {
                let moment = patterns
                    .with(row.text(1), datetime, |pattern| pattern.parse(row.text(0), row.int_or(2, 0) != 0))?;
                Ok(if returns == Date {
                    split(moment.local).0
                } else {
                    moment.zone.unwrap_or(zone).to_utc(moment.local)
                })
            })
        }
        "to_number" => {
            let pattern = NumberPattern::new(call.constant_text(1)?);
            if !(1..=usize::from(SqlType::MAX_PRECISION)).contains(&(pattern.whole_digits + pattern.scale)) {
                bail!(Programming, "the format of to_number must have from 1 to 38 digits");
            }
            let returns = SqlType::Decimal((pattern.whole_digits + pattern.scale) as u8, pattern.scale as u8);
            call.takes(&[TEXT, TEXT])?.exacts(returns, move |row| {
                pattern
                    .parse(row.text(0))
                    .map(Some)
                    .ok_or_else(|| error!(Data, "invalid input syntax for type numeric: \"{}\"", row.text(0)))
            })
        }
        _ => return Ok(Bound::Other(call)),
    }))
}
