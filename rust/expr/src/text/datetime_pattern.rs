//! The patterns of TO_CHAR, TO_DATE and TO_TIMESTAMP, and of COPY's DATEFORMAT and TIMEFORMAT.

use columnar::{Result, error};

use super::datetime::{Moment, full_year};
use super::format::{offset_text, put, write_padded};
use super::number_pattern::{ordinal_suffix, roman};
use crate::calendar::*;
use crate::zone::{TimeZoneRule, parse_offset};

/// Longer fields come before those that they start with.
const FIELDS: [&str; 43] = [
    "A.D.", "A.M.", "AD", "AM", "B.C.", "BC", "CC", "DAY", "DDD", "DD", "DY", "D", "HH24", "HH12", "HH", "IDDD", "ID",
    "IW", "IYYY", "IYY", "IY", "I", "J", "MI", "MM", "MONTH", "MON", "MS", "OF", "P.M.", "PM", "Q", "RM", "SSSS", "SS",
    "TZ", "US", "WW", "W", "Y,YYY", "YYYY", "YYY", "YY",
];

#[derive(Clone, Copy, Debug)]
enum Case {
    Upper,
    Title,
    Lower,
}

impl Case {
    fn of(written: &str) -> Self {
        match written.as_bytes() {
            [first, ..] if first.is_ascii_lowercase() => Self::Lower,
            [_, second, ..] if second.is_ascii_lowercase() => Self::Title,
            _ => Self::Upper,
        }
    }

    fn apply(self, word: &str) -> String {
        match self {
            Self::Upper => word.to_ascii_uppercase(),
            Self::Title => word.into(),
            Self::Lower => word.to_ascii_lowercase(),
        }
    }
}

#[derive(Debug)]
enum Item {
    Literal(char),
    Field { name: &'static str, case: Case, padded: bool, ordinal: Option<Case> },
}

#[derive(Debug)]
pub struct Pattern {
    text: String,
    items: Vec<Item>,
    /// COPY's HH counts 24 hours, its seconds may have a fraction, and an offset may follow.
    for_copy: bool,
}

pub(super) fn strip_word<'a>(text: &'a str, word: &str) -> Option<(&'a str, &'a str)> {
    text.split_at_checked(word.len()).filter(|(start, _)| start.eq_ignore_ascii_case(word))
}

/// The literal text in double quotes at the start, and what follows. The end of the text closes an open quote.
pub(super) fn strip_quoted(text: &str) -> Option<(&str, &str)> {
    text.strip_prefix('"').map(|inside| inside.split_once('"').unwrap_or((inside, "")))
}

columnar::packed_as!(Pattern, (String, bool), |pattern| (pattern.text.clone(), pattern.for_copy), |(
    text,
    for_copy,
)| Ok(Pattern {
    for_copy,
    ..Pattern::new(&text)
}));

impl Pattern {
    pub fn for_copy(text: &str) -> Self {
        Self { for_copy: true, ..Self::new(text) }
    }

    pub fn new(text: &str) -> Self {
        let mut items = Vec::new();
        let mut rest = text;
        while let Some(first) = rest.chars().next() {
            let (padded, unprefixed) = strip_word(rest, "FM").map_or((true, rest), |(_, rest)| (false, rest));
            let field = FIELDS.iter().chain(&["Y"]).find_map(|&name| Some((name, strip_word(unprefixed, name)?)));
            if let Some((name, (written, after))) = field {
                let (ordinal, after) =
                    strip_word(after, "TH").map_or((None, after), |(th, after)| (Some(Case::of(th)), after));
                items.push(Item::Field { name, case: Case::of(written), padded, ordinal });
                rest = after;
            } else if let Some((quoted, after)) = strip_quoted(rest) {
                items.extend(quoted.chars().map(Item::Literal));
                rest = after;
            } else {
                items.push(Item::Literal(first));
                rest = &rest[first.len_utf8()..];
            }
        }
        Self { text: text.into(), items, for_copy: false }
    }

    /// The microseconds for which the formatted text stays the same.
    pub(crate) fn grain(&self) -> i64 {
        let grain = |item: &Item| match *item {
            Item::Field { name: "US", .. } => 1,
            Item::Field { name: "MS", .. } => 1000,
            Item::Field { name: "SS" | "SSSS", .. } => MICROS_PER_SECOND,
            Item::Field { name: "MI", .. } => MICROS_PER_MINUTE,
            Item::Field { name: "HH" | "HH12" | "HH24" | "AM" | "PM" | "A.M." | "P.M.", .. } => MICROS_PER_HOUR,
            _ => MICROS_PER_DAY,
        };
        self.items.iter().map(grain).min().unwrap_or(MICROS_PER_DAY)
    }

    /// `zone` is given for a TIMESTAMPTZ, whose `timestamp` is in UTC.
    pub(crate) fn format(&self, timestamp: i64, zone: Option<TimeZoneRule>, out: &mut String) {
        let (days, time) = split(zone.map_or(timestamp, |zone| zone.to_local(timestamp)));
        let date = Civil::from_days(days);
        let year = if date.year > 0 { date.year } else { 1 - date.year };
        let hour = time / MICROS_PER_HOUR;
        let (month_name, day_name) = (MONTH_NAMES[date.month as usize - 1], DAY_NAMES[weekday(days) as usize]);
        for item in &self.items {
            let &Item::Field { name, case, padded, ordinal } = item else {
                if let Item::Literal(literal) = item {
                    out.push(*literal);
                }
                continue;
            };
            let last_digits =
                |year: i64| (if name.len() < 4 { year % 10i64.pow(name.len() as u32) } else { year }, name.len());
            let (number, width) = match name {
                "YYYY" | "YYY" | "YY" | "Y" => last_digits(year),
                "IYYY" | "IYY" | "IY" | "I" => last_digits(iso_week(days).0),
                "CC" => ((year + 99) / 100, 2),
                "Q" => ((date.month + 2) / 3, 1),
                "MM" => (date.month, 2),
                "DD" => (date.day, 2),
                "DDD" => (date.day_of_year(), 3),
                "IDDD" => ((iso_week(days).1 - 1) * 7 + (weekday(days) + 6) % 7 + 1, 3),
                "J" => (days + JULIAN_EPOCH, 1),
                "D" => (weekday(days) + 1, 1),
                "ID" => ((weekday(days) + 6) % 7 + 1, 1),
                "W" => ((date.day + 6) / 7, 1),
                "WW" => ((date.day_of_year() + 6) / 7, 2),
                "IW" => (iso_week(days).1, 2),
                "HH24" => (hour, 2),
                "HH" | "HH12" => ((hour + 11) % 12 + 1, 2),
                "MI" => (time / MICROS_PER_MINUTE % 60, 2),
                "SS" => (time / MICROS_PER_SECOND % 60, 2),
                "SSSS" => (time / MICROS_PER_SECOND, 1),
                "MS" => (time / 1000 % 1000, 3),
                "US" => (time % MICROS_PER_SECOND, 6),
                _ => {
                    let (word, width) = match name {
                        "Y,YYY" => (format!("{},{:03}", year / 1000, year % 1000), 0),
                        "MONTH" => (month_name.into(), 9),
                        "MON" => (month_name[..3].into(), 0),
                        "DAY" => (day_name.into(), 9),
                        "DY" => (day_name[..3].into(), 0),
                        "RM" => (roman(date.month), 4),
                        "AM" | "PM" => (if hour < 12 { "AM" } else { "PM" }.into(), 0),
                        "A.M." | "P.M." => (if hour < 12 { "A.M." } else { "P.M." }.into(), 0),
                        "AD" | "BC" => (if date.year > 0 { "AD" } else { "BC" }.into(), 0),
                        "A.D." | "B.C." => (if date.year > 0 { "A.D." } else { "B.C." }.into(), 0),
                        "TZ" => (zone.map(|zone| zone.abbreviation_at(timestamp)).unwrap_or_default(), 0),
                        _ => (offset_text(zone.map_or(0, |zone| zone.offset_at(timestamp))), 0),
                    };
                    put!(out, "{:1$}", case.apply(&word), if padded { width } else { 0 });
                    continue;
                }
            };
            write_padded(number, if padded || matches!(name, "MS" | "US") { width } else { 0 }, out);
            out.extend(ordinal.map(|case| case.apply(ordinal_suffix(number))));
        }
    }

    /// Unless `strict`, days and hours out of range roll forward.
    pub(crate) fn parse(&self, text: &str, strict: bool) -> Result<Moment> {
        let mut fields = Fields { strict, ..Fields::default() };
        let moment = self
            .read(text, &mut fields)
            .ok_or_else(|| error!(Data, "invalid value \"{text}\" for the format \"{}\"", self.text))?;
        moment.ok_or_else(|| error!(Data, "date/time field value out of range: \"{text}\""))
    }

    /// `None` if the text does not fit the pattern, `Some(None)` if its values are out of range.
    fn read(&self, text: &str, fields: &mut Fields) -> Option<Option<Moment>> {
        let mut rest = text.trim();
        for (index, item) in self.items.iter().enumerate() {
            match item {
                _ if rest.is_empty()
                    && (!self.for_copy || fields.day.is_some() && fields.month.is_some() && fields.year.is_some()) =>
                {
                    break;
                }
                Item::Literal(' ') if rest.starts_with(' ') => rest = rest.trim_start(),
                Item::Literal(literal) => {
                    let skipped = |next: char| {
                        next == *literal || !next.is_ascii_alphanumeric() || literal.is_alphabetic() || next == 'T'
                    };
                    rest = rest.trim_prefix(skipped);
                }
                Item::Field { name, ordinal, .. } => {
                    let adjoining = matches!(self.items.get(index + 1), Some(Item::Field { .. }));
                    rest = fields.read(
                        if self.for_copy && *name == "HH" { "HH24" } else { name },
                        rest.trim_start(),
                        adjoining,
                    )?;
                    if self.for_copy
                        && *name == "SS"
                        && let Some(fraction) = rest.strip_prefix('.').filter(|_| !self.text.contains("SS."))
                    {
                        rest = fields.read("US", fraction, false)?;
                    }
                    rest = if ordinal.is_some() { rest.get(2..)? } else { rest };
                }
            }
        }
        if self.for_copy && !rest.is_empty() {
            fields.zone = Some(
                parse_offset(rest).filter(|_| rest.trim().starts_with(['+', '-'])).map(TimeZoneRule::Fixed).or_else(
                    || TimeZoneRule::find(rest.trim()).filter(|_| rest.trim().starts_with(char::is_alphabetic)),
                )?,
            );
        }
        Some(fields.moment())
    }
}

#[derive(Default)]
struct Fields {
    strict: bool,
    year: Option<i64>,
    month: Option<i64>,
    day: Option<i64>,
    /// From DDD or WW.
    days_into_year: Option<i64>,
    julian: Option<i64>,
    hour: i64,
    minute: i64,
    second: i64,
    micros: i64,
    afternoon: Option<bool>,
    before_christ: bool,
    zone: Option<TimeZoneRule>,
}

impl Fields {
    /// Reads one field off the front of `text`. One that adjoins the next takes no more than its width.
    fn read<'a>(&mut self, name: &str, text: &'a str, adjoining: bool) -> Option<&'a str> {
        let one_of = |words: &[&str]| {
            words.iter().enumerate().find_map(|(index, word)| Some((index, strip_word(text, word)?.1)))
        };
        let named = |names: &[&str]| {
            let short: Vec<_> = names.iter().map(|name| &name[..3]).collect();
            one_of(names).or_else(|| one_of(&short))
        };
        match name {
            "MON" | "MONTH" => {
                return named(&MONTH_NAMES).map(|(month, rest)| (self.month = Some(month as i64 + 1), rest).1);
            }
            "DY" | "DAY" => return named(&DAY_NAMES).map(|(_, rest)| rest),
            "AM" | "PM" | "A.M." | "P.M." => {
                return one_of(&["AM", "PM", "A.M.", "P.M."])
                    .map(|(half, rest)| (self.afternoon = Some(half % 2 == 1), rest).1);
            }
            "AD" | "BC" | "A.D." | "B.C." => {
                return one_of(&["AD", "BC", "A.D.", "B.C."])
                    .map(|(era, rest)| (self.before_christ = era % 2 == 1, rest).1);
            }
            "RM" => {
                let (month, rest) = (1..=12)
                    .filter_map(|month| Some((month, strip_word(text, &roman(month))?.1)))
                    .min_by_key(|(_, rest)| rest.len())?;
                self.month = Some(month);
                return Some(rest);
            }
            "OF" if text.starts_with(['+', '-']) => {
                return parse_offset(text).map(|offset| (self.zone = Some(TimeZoneRule::Fixed(offset)), "").1);
            }
            "TZ" | "OF" => return None,
            _ => {}
        }
        let width = match name {
            "HH24" | "HH12" => 2,
            "MS" => 3,
            "US" => 6,
            "J" => 7,
            _ => name.len(),
        };
        let length = text.bytes().take(if adjoining { width } else { 9 }).take_while(u8::is_ascii_digit).count();
        let number: i64 = text[..length].parse().ok()?;
        match name {
            "YYYY" | "IYYY" => self.year = Some(number),
            "YYY" | "IYY" => self.year = Some(number + if number < 520 { 2000 } else { 1000 }),
            "YY" | "IY" | "Y" | "I" => self.year = Some(full_year(number, length)),
            "MM" => self.month = Some(number),
            "DD" => self.day = Some(number),
            "DDD" => self.days_into_year = Some(number - 1),
            "WW" => self.days_into_year = Some((number - 1) * 7),
            "J" => self.julian = Some(number),
            "HH" | "HH12" | "HH24" => self.hour = number,
            "MI" => self.minute = number,
            "SS" | "SSSS" => self.second = number,
            "MS" | "US" => self.micros += number * MICROS_PER_SECOND / 10i64.pow(length as u32),
            "Q" | "D" | "ID" | "W" | "CC" => {}
            _ => return None,
        }
        Some(&text[length..])
    }

    fn moment(&self) -> Option<Moment> {
        let year = self.year.unwrap_or(1);
        let date = Civil {
            year: if self.before_christ { 1 - year } else { year },
            month: self.month.unwrap_or(1),
            day: self.day.unwrap_or(1),
        };
        let hour = match self.afternoon {
            Some(afternoon) if self.hour <= 12 => self.hour % 12 + 12 * i64::from(afternoon),
            _ => self.hour,
        };
        let in_range = date.is_valid() && hour < 24 && self.minute < 60 && self.second < 60;
        if self.strict && !in_range || !(1..=12).contains(&date.month) {
            return None;
        }
        let days = self.julian.map_or(date.days() + self.days_into_year.unwrap_or(0), |julian| julian - JULIAN_EPOCH);
        let seconds = i128::from(days) * 86_400 + i128::from(hour * 3600 + self.minute * 60 + self.second);
        Some(Moment { local: checked_timestamp(seconds * 1_000_000 + i128::from(self.micros)).ok()?, zone: self.zone })
    }
}
