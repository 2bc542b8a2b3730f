//! Reading dates, times and intervals in the spellings that casts accept.

use columnar::arrow_io::interval;

use super::number::parse_decimal;
use crate::calendar::*;
use crate::zone::{TimeZoneRule, parse_offset};

/// A time on a wall clock, and the clock's zone if the text named one.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub local: i64,
    pub zone: Option<TimeZoneRule>,
}

/// `YYYY-MM-DD[ HH:MM:SS[.ffffff]]`, which nearly all data uses.
#[inline]
pub(super) fn parse_iso(text: &[u8]) -> Option<Moment> {
    let number = |digits: &[u8]| {
        digits.iter().try_fold(0, |value, byte| byte.is_ascii_digit().then(|| value * 10 + i64::from(byte - b'0')))
    };
    let (date @ [_, _, _, _, b'-', _, _, b'-', _, _], rest) = text.split_first_chunk::<10>()? else { return None };
    let date = Civil { year: number(&date[..4])?, month: number(&date[5..7])?, day: number(&date[8..])? };
    let time = match rest {
        [] => 0,
        [b' ' | b'T', _, _, b':', _, _, b':', _, _, fraction @ ..] => {
            let micros = match fraction {
                [] => 0,
                [b'.', digits @ ..] if digits.len() <= 6 => number(digits)? * 10i64.pow(6 - digits.len() as u32),
                _ => return None,
            };
            clock(number(&rest[1..3])?, number(&rest[4..6])?, number(&rest[7..9])? * MICROS_PER_SECOND + micros)?
        }
        _ => return None,
    };
    (date.is_valid() && date.year > 0).then(|| Moment { local: date.days() * MICROS_PER_DAY + time, zone: None })
}

#[inline]
fn clock(hour: i64, minute: i64, micros: i64) -> Option<i64> {
    let valid = (0..=24).contains(&hour) && (0..60).contains(&minute) && (0..=60 * MICROS_PER_SECOND).contains(&micros);
    valid.then(|| hour * MICROS_PER_HOUR + minute * MICROS_PER_MINUTE + micros).filter(|&time| time <= MICROS_PER_DAY)
}

/// `H:MM[:SS[.f]]` or `HHMM[SS[.f]]`, as hours, minutes and microseconds.
fn clock_parts(text: &str) -> Option<(i64, i64, i64)> {
    let (hour, minute, second) = match text.split_once(':') {
        Some((hour, rest)) => rest.split_once(':').map_or((hour, rest, "0"), |(minute, second)| (hour, minute, second)),
        None if text.len() == 4 => (text.get(..2)?, text.get(2..)?, "0"),
        None if text.split('.').next()?.len() == 6 => (text.get(..2)?, text.get(2..4)?, text.get(4..)?),
        None => return None,
    };
    Some((
        hour.parse::<u32>().ok()?.into(),
        minute.parse::<u8>().ok()?.into(),
        parse_decimal(second.as_bytes(), 6, true)?.try_into().ok()?,
    ))
}

/// Two-digit years under 70 are in this century.
pub(super) fn full_year(year: i64, digits: usize) -> i64 {
    match digits {
        ..=2 if year < 70 => year + 2000,
        ..=2 => year + 1900,
        _ => year,
    }
}

/// The parts of a date and time, collected word by word.
#[derive(Default)]
struct Words<'a> {
    numbers: Vec<&'a str>,
    month: Option<i64>,
    time: Option<(i64, i64, i64)>,
    afternoon: Option<bool>,
    before_christ: bool,
    zone: Option<TimeZoneRule>,
}

impl<'a> Words<'a> {
    fn read(text: &'a str, time_only: bool) -> Option<Self> {
        let mut words = Self::default();
        for word in text.split([' ', ',']).filter(|word| !word.is_empty()) {
            let digits_around =
                |&(date, time): &(&str, &str)| date.ends_with(char::is_numeric) && time.starts_with(char::is_numeric);
            match word.split_once(['T', 't']).filter(digits_around) {
                Some((date, time)) => words.add_date(date).and_then(|()| words.add_time(time))?,
                None => words.add(word, time_only)?,
            }
        }
        Some(words)
    }

    fn add(&mut self, word: &'a str, time_only: bool) -> Option<()> {
        let date_is_whole = self.numbers.len() + usize::from(self.month.is_some()) >= 3
            || self.numbers.first().is_some_and(|first| first.len() >= 6);
        match word.to_ascii_lowercase().as_str() {
            half @ ("am" | "pm") => self.afternoon = Some(half == "pm"),
            era @ ("ad" | "bc") => self.before_christ = era == "bc",
            _ if word.starts_with(['+', '-']) => self.zone = Some(TimeZoneRule::Fixed(parse_offset(word)?)),
            _ if word.starts_with(char::is_numeric)
                && (word.contains(':') || date_is_whole || time_only && !word.contains(['-', '/'])) =>
            {
                self.add_time(word)?;
            }
            _ if find_name(&DAY_NAMES, word, 3).is_some() => {}
            _ if word.starts_with(char::is_alphabetic)
                && let Some(zone) = TimeZoneRule::find(word).filter(|_| self.time.is_some() || date_is_whole) =>
            {
                self.zone = Some(zone);
            }
            _ => self.add_date(word)?,
        }
        Some(())
    }

    fn add_date(&mut self, word: &'a str) -> Option<()> {
        for part in word.split(['-', '/', '.']).filter(|part| !part.is_empty()) {
            if part.bytes().all(|byte| byte.is_ascii_digit()) {
                self.numbers.push(part);
            } else if self.month.replace(find_name(&MONTH_NAMES, part, 3)? + 1).is_some() {
                return None;
            }
        }
        Some(())
    }

    fn add_time(&mut self, word: &'a str) -> Option<()> {
        let (time, suffix) =
            word.split_at(word.find(|c: char| !c.is_ascii_digit() && c != ':' && c != '.').unwrap_or(word.len()));
        if self.time.replace(clock_parts(time)?).is_some() {
            return None;
        }
        if suffix.is_empty() { Some(()) } else { self.add(suffix, false) }
    }

    fn time(&self) -> Option<i64> {
        let (hour, minute, micros) = self.time.unwrap_or_default();
        let hour = match self.afternoon {
            Some(afternoon) => (hour <= 12).then_some(hour % 12 + 12 * i64::from(afternoon))?,
            None => hour,
        };
        clock(hour, minute, micros)
    }

    /// The month comes before the day, unless it is spelled out or the year leads.
    fn date(&self) -> Option<i64> {
        let number = |digits: &str| digits.parse::<u32>().ok().map(i64::from);
        let (year, month, day) = match (self.month, self.numbers.as_slice()) {
            (None, &[packed]) if packed.len() == 6 || packed.len() == 8 => {
                let (year, rest) = packed.split_at(packed.len() - 4);
                (year, number(&rest[..2])?, &rest[2..])
            }
            (None, &[year, day]) if year.len() == 4 && day.len() == 3 => {
                let days = Civil::first_of_year(number(year)?).days() + number(day)? - 1;
                return (Civil::from_days(days).year == number(year)?).then_some(days);
            }
            (None, &[year, month, day]) if year.len() > 2 => (year, number(month)?, day),
            (None, &[month, day, year]) => (year, number(month)?, day),
            (Some(month), &[year, day]) if year.len() > 2 => (year, month, day),
            (Some(month), &[day, year]) => (year, month, day),
            _ => return None,
        };
        let year = full_year(number(year)?, if self.before_christ { 4 } else { year.len() });
        let date = Civil { year: if self.before_christ { 1 - year } else { year }, month, day: number(day)? };
        (year > 0 && date.is_valid()).then(|| date.days())
    }
}

pub fn now() -> i64 {
    chrono::Utc::now().timestamp_micros()
}

pub fn parse_moment(text: &str) -> Option<Moment> {
    let local_now = || TimeZoneRule::session().to_local(now());
    let midnight = |days_ahead: i64| (split(local_now()).0 + days_ahead) * MICROS_PER_DAY;
    let local = match text.trim().to_ascii_lowercase().as_str() {
        "epoch" => return Some(Moment { local: 0, zone: Some(TimeZoneRule::UTC) }),
        "now" => local_now(),
        "today" => midnight(0),
        "tomorrow" => midnight(1),
        "yesterday" => midnight(-1),
        _ => {
            let words = Words::read(text, false)?;
            return Some(Moment { local: words.date()? * MICROS_PER_DAY + words.time()?, zone: words.zone });
        }
    };
    Some(Moment { local, zone: None })
}

pub(super) fn parse_time(text: &str) -> Option<Moment> {
    match Words::read(text, true) {
        Some(words) if words.numbers.is_empty() && words.month.is_none() && words.time.is_some() => {
            Some(Moment { local: words.time()?, zone: words.zone })
        }
        _ => parse_moment(text),
    }
}

/// Reads a list such as `2 days, 5 hours`, `3w 10m` or `1 12:30:00`. A last number without a unit counts `unit`, or seconds.
pub fn parse_interval(text: &str, unit: Option<Part>) -> Option<i128> {
    let text = text.trim().trim_start_matches('@');
    let (mut rest, sign) = text.strip_suffix("ago").map_or((text, 1), |text| (text, -1));
    let mut total = None;
    loop {
        rest = rest.trim_start_matches([' ', ',']);
        if rest.is_empty() {
            return total.map(|total: i128| total * sign);
        }
        let (number, after) =
            rest.split_at(rest.find(|c: char| !c.is_ascii_digit() && !"+-.:".contains(c)).unwrap_or(rest.len()));
        let after = after.trim_start();
        let (name, after) = after.split_at(after.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(after.len()));
        rest = after;
        let direction = if number.starts_with('-') { -1 } else { 1 };
        let magnitude = number.trim_start_matches(['+', '-']);
        let term = if number.contains(':') {
            let (hours, minutes, micros) = clock_parts(magnitude).filter(|_| name.is_empty())?;
            interval(
                0,
                i128::from(hours) * i128::from(MICROS_PER_HOUR)
                    + i128::from(minutes * MICROS_PER_MINUTE)
                    + i128::from(micros),
            )
        } else if let Some((years, months)) = magnitude.split_once('-') {
            interval(i32::from(years.parse::<u16>().ok()?) * 12 + i32::from(months.parse::<u8>().ok()?), 0)
        } else {
            let part = match name {
                "" if rest.contains(':') => Part::Day,
                "" => unit.unwrap_or(Part::Second),
                name => Part::parse(name)?,
            };
            match part.unit()? {
                Unit::Months(months) => fractional_interval(magnitude.parse::<f64>().ok()? * months as f64, 0.0)?,
                Unit::Micros(micros) => {
                    let billionths = parse_decimal(magnitude.as_bytes(), 9, true)?.checked_mul(micros.into())?;
                    interval(
                        0,
                        Some(crate::decimal::divide_rounding(billionths, 1_000_000_000))
                            .filter(|&micros| micros < 1 << 66)?,
                    )
                }
            }
        };
        total = Some(total.unwrap_or(0) + term * direction);
    }
}
