//! The proleptic Gregorian calendar, on days and microseconds since 1970.

use columnar::arrow_io::interval;
use columnar::select::{gather, map, map_pairs, min_max, offsets, positions};
use columnar::{Array, Result, Vector, error};

use crate::function::whole_part;

pub const MICROS_PER_SECOND: i64 = 1_000_000;
pub const MICROS_PER_MINUTE: i64 = 60 * MICROS_PER_SECOND;
pub const MICROS_PER_HOUR: i64 = 60 * MICROS_PER_MINUTE;
pub const MICROS_PER_DAY: i64 = 24 * MICROS_PER_HOUR;
/// The Julian day number of 1 January 1970.
pub const JULIAN_EPOCH: i64 = 2_440_588;
/// From 4713 BC to as far as microseconds reach.
const DAYS: std::ops::Range<i64> = -JULIAN_EPOCH..i64::MAX / MICROS_PER_DAY;

pub const MONTH_NAMES: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
pub const DAY_NAMES: [&str; 7] = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];

/// The position of the name that `word` spells, whole or cut to at least `shortest` letters, in any case.
pub fn find_name(names: &[&str], word: &str, shortest: usize) -> Option<i64> {
    let spells = |name: &&str| {
        word.len() >= shortest && name.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word))
    };
    names.iter().position(spells).map(|position| position as i64)
}

/// Year 0 is 1 BC.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Civil {
    pub year: i64,
    pub month: i64,
    pub day: i64,
}

impl Civil {
    /// Counts in 400-year eras whose years start in March, so that the leap day comes last.
    #[inline]
    pub fn from_days(days: i64) -> Self {
        let shifted = days + 719_468;
        let (era, day_of_era) = (shifted.div_euclid(146_097), shifted.rem_euclid(146_097) as u32);
        let year_of_era = (day_of_era - day_of_era / 1460 + day_of_era / 36_524 - day_of_era / 146_096) / 365;
        let day_of_year = day_of_era - (365 * year_of_era + year_of_era / 4 - year_of_era / 100);
        let months_since_march = (5 * day_of_year + 2) / 153;
        let month = if months_since_march < 10 { months_since_march + 3 } else { months_since_march - 9 };
        Self {
            year: i64::from(year_of_era) + era * 400 + i64::from(month <= 2),
            month: month.into(),
            day: (day_of_year - (153 * months_since_march + 2) / 5 + 1).into(),
        }
    }

    /// A day past the month's end rolls forward.
    #[inline]
    pub fn days(self) -> i64 {
        let year = self.year - i64::from(self.month <= 2);
        let (era, year_of_era) = (year.div_euclid(400), year.rem_euclid(400));
        let day_of_year = (153 * ((self.month + 9) % 12) + 2) / 5 + self.day - 1;
        era * 146_097 + year_of_era * 365 + year_of_era / 4 - year_of_era / 100 + day_of_year - 719_468
    }

    pub fn first_of_year(year: i64) -> Self {
        Self { year, month: 1, day: 1 }
    }

    /// The first of the month that is `months` after January of year 0.
    pub fn from_months(months: i64) -> Self {
        Self { year: months.div_euclid(12), month: months.rem_euclid(12) + 1, day: 1 }
    }

    pub fn months(self) -> i64 {
        self.year * 12 + self.month - 1
    }

    #[inline]
    pub fn days_in_month(self) -> i64 {
        match self.month {
            2 => 28 + i64::from(self.year % 4 == 0 && (self.year % 100 != 0 || self.year % 400 == 0)),
            4 | 6 | 9 | 11 => 30,
            _ => 31,
        }
    }

    #[inline]
    pub fn is_valid(self) -> bool {
        (-4712..=294_246).contains(&self.year)
            && (1..=12).contains(&self.month)
            && (1..=self.days_in_month()).contains(&self.day)
    }

    pub fn day_of_year(self) -> i64 {
        self.days() - Self::first_of_year(self.year).days() + 1
    }
}

/// Days since 1970, and microseconds since midnight.
#[inline]
pub fn split(timestamp: i64) -> (i64, i64) {
    (timestamp.div_euclid(MICROS_PER_DAY), timestamp.rem_euclid(MICROS_PER_DAY))
}

/// Sunday is 0.
pub fn weekday(days: i64) -> i64 {
    (days + 4).rem_euclid(7)
}

/// The ISO year and week.
pub fn iso_week(days: i64) -> (i64, i64) {
    let thursday = Civil::from_days(days - (weekday(days) + 6) % 7 + 3);
    (thursday.year, (thursday.day_of_year() - 1) / 7 + 1)
}

pub fn checked_date(days: i64) -> Result<i64> {
    if DAYS.contains(&days) { Ok(days) } else { Err(error!(Data, "date out of range")) }
}

#[inline]
pub fn checked_timestamp(micros: i128) -> Result<i64> {
    let timestamp = i64::try_from(micros).ok().filter(|&micros| DAYS.contains(&split(micros).0));
    timestamp.ok_or_else(|| error!(Data, "timestamp out of range"))
}

/// Dates or timestamps, which have so many units to a day, moved by some units. `None` unless all stay in range.
pub(crate) fn shifted(moments: &Vector, by: i128, day: i64) -> Option<Array> {
    let (moments, by) = (moments.flat(), i64::try_from(by).ok()?);
    let (least, greatest) = min_max(moments.ints());
    let stays = |moment: i64| moment.checked_add(by).is_some_and(|moved| DAYS.contains(&moved.div_euclid(day)));
    (stays(least) && stays(greatest)).then(|| map(moments.ints(), move |moment| moment + by).into())
}

/// How many whole `length`s each timestamp is after `origin`.
pub(crate) fn quotients(timestamps: &[i64], origin: i64, length: i64) -> Vec<i64> {
    let (least, greatest) = min_max(timestamps);
    if least.unsigned_abs().max(greatest.unsigned_abs()) >> 50 >= length.unsigned_abs().min(1 << 12) {
        return map(timestamps, |timestamp| timestamp.wrapping_sub(origin).div_euclid(length));
    }
    // Floats divide in vector lanes. A quotient this small is off by at most one, which the remainder shows.
    let inverse = 1.0 / length as f64;
    map(timestamps, move |timestamp| {
        let near = whole_part(((timestamp - origin) as f64 * inverse).floor());
        let rest = timestamp - origin - near * length;
        near + i64::from(rest >= length) - i64::from(rest < 0)
    })
}

/// A function of each timestamp's day. Most blocks span few days, and it is then worked out once for each.
pub(crate) fn by_day(timestamps: &[i64], of_day: impl Fn(i64) -> i64) -> Vec<i64> {
    let days = quotients(timestamps, 0, MICROS_PER_DAY);
    let (first, last) = min_max(&days);
    if last.abs_diff(first) >= days.len() as u64 {
        return days.into_iter().map(of_day).collect();
    }
    gather(&Vec::from_iter((first..=last).map(of_day)), &offsets(&days, first, u32::MAX))
}

/// A function that moves most days as a whole, as a change of month or of zone does. `None` if it fails on any.
pub(crate) fn moved_by_day(timestamps: &Array, moved: impl Fn(i64) -> Result<i64>) -> Option<Array> {
    const UNEVEN: i64 = i64::MIN;
    let (valid, shift) = (timestamps.without_nulls(), |timestamp: i64| moved(timestamp).ok()?.checked_sub(timestamp));
    let of_day = |day: i64| {
        let start = day.checked_mul(MICROS_PER_DAY)?;
        shift(start).filter(|&first| start.checked_add(MICROS_PER_DAY - 1).and_then(shift) == Some(first))
    };
    let (least, greatest) = min_max(valid.ints());
    let is_dense = greatest.abs_diff(least) / (MICROS_PER_DAY as u64) < valid.len() as u64 / 2;
    let shifts = is_dense.then(|| by_day(valid.ints(), |day| of_day(day).unwrap_or(UNEVEN)))?;
    let mut results = map_pairs(valid.ints(), &shifts, i64::wrapping_add);
    for row in positions(&shifts, |shift| shift == UNEVEN) {
        results[row as usize] = moved(valid.ints()[row as usize]).ok()?;
    }
    let results = Array::from(results);
    Some(timestamps.nulls.clone().map_or_else(|| results.clone(), |nulls| results.spread(nulls)))
}

/// Moves by whole months; `pick_day` chooses the day from the old date and the new month.
pub fn shift_months(timestamp: i64, months: i64, pick_day: impl Fn(Civil, Civil) -> i64) -> Result<i64> {
    let (days, time) = split(timestamp);
    let from = Civil::from_days(days);
    let month = Civil::from_months(from.months() + months.clamp(-1 << 40, 1 << 40));
    let days = Civil { day: pick_day(from, month), ..month }.days();
    checked_timestamp(i128::from(days) * i128::from(MICROS_PER_DAY) + i128::from(time))
}

/// Keeps the day number, clamped to the month's end.
#[inline]
pub fn add_months(timestamp: i64, months: i64) -> Result<i64> {
    if months == 0 {
        return Ok(timestamp);
    }
    shift_months(timestamp, months, |from, month| from.day.min(month.days_in_month()))
}

/// An interval whose fraction of a month counts 30 days. `None` if it is absurdly long.
pub fn fractional_interval(months: f64, micros: f64) -> Option<i128> {
    let micros = (micros + months.fract() * 30.0 * MICROS_PER_DAY as f64).round();
    (months.abs() < 1e9 && micros.abs() < 1e20).then(|| interval(months as i32, micros as i128))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Microsecond,
    Millisecond,
    Second,
    Minute,
    Hour,
    Day,
    Week,
    Month,
    Quarter,
    Year,
    Decade,
    Century,
    Millennium,
    Epoch,
    DayOfWeek,
    DayOfYear,
    Timezone,
    TimezoneHour,
    TimezoneMinute,
}

/// The length of a [`Part`] that is a unit of time.
#[derive(Clone, Copy)]
pub enum Unit {
    Micros(i64),
    Months(i64),
}

impl Part {
    pub fn parse(name: &str) -> Option<Self> {
        Some(match name.trim().to_ascii_lowercase().as_str() {
            "millennium" | "millennia" | "millenniums" | "mil" | "mils" => Self::Millennium,
            "century" | "centuries" | "c" | "cent" | "cents" => Self::Century,
            "decade" | "decades" | "dec" | "decs" => Self::Decade,
            "year" | "years" | "y" | "yr" | "yrs" => Self::Year,
            "quarter" | "quarters" | "qtr" | "qtrs" => Self::Quarter,
            "month" | "months" | "mon" | "mons" => Self::Month,
            "week" | "weeks" | "w" => Self::Week,
            "day" | "days" | "d" => Self::Day,
            "hour" | "hours" | "h" | "hr" | "hrs" => Self::Hour,
            "minute" | "minutes" | "m" | "min" | "mins" => Self::Minute,
            "second" | "seconds" | "s" | "sec" | "secs" => Self::Second,
            "millisecond" | "milliseconds" | "ms" | "msec" | "msecs" | "msecond" | "mseconds" | "millisec"
            | "millisecs" | "millisecon" => Self::Millisecond,
            "microsecond" | "microseconds" | "us" | "usec" | "usecs" | "usecond" | "useconds" | "microsec"
            | "microsecs" => Self::Microsecond,
            "epoch" | "epochs" => Self::Epoch,
            "dow" | "dayofweek" | "dw" | "weekday" => Self::DayOfWeek,
            "doy" | "dayofyear" | "dy" | "yearday" => Self::DayOfYear,
            "timezone" => Self::Timezone,
            "timezone_hour" => Self::TimezoneHour,
            "timezone_minute" => Self::TimezoneMinute,
            _ => return None,
        })
    }

    pub fn unit(self) -> Option<Unit> {
        Some(match self {
            Self::Microsecond => Unit::Micros(1),
            Self::Millisecond => Unit::Micros(1000),
            Self::Second => Unit::Micros(MICROS_PER_SECOND),
            Self::Minute => Unit::Micros(MICROS_PER_MINUTE),
            Self::Hour => Unit::Micros(MICROS_PER_HOUR),
            Self::Day => Unit::Micros(MICROS_PER_DAY),
            Self::Week => Unit::Micros(7 * MICROS_PER_DAY),
            Self::Month => Unit::Months(1),
            Self::Quarter => Unit::Months(3),
            Self::Year => Unit::Months(12),
            Self::Decade => Unit::Months(120),
            Self::Century => Unit::Months(1200),
            Self::Millennium => Unit::Months(12_000),
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use chrono::Datelike;

    use super::*;

    #[test]
    fn dates_agree_with_chrono() {
        for days in (-900_000..900_000).step_by(13) {
            let expected = chrono::NaiveDate::from_epoch_days(days).unwrap();
            let date = Civil::from_days(days.into());
            assert_eq!(
                (date.year, date.month, date.day),
                (expected.year().into(), expected.month().into(), expected.day().into())
            );
            assert_eq!(date.days(), i64::from(days));
            assert_eq!(iso_week(days.into()), (expected.iso_week().year().into(), expected.iso_week().week().into()));
        }
    }
}
