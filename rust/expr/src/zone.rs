//! Time zones.

use std::cell::Cell;

use chrono::{DateTime, Offset, TimeZone};
use chrono_tz::Tz;
use columnar::{Result, error};

use crate::calendar::{Civil, MICROS_PER_DAY, MICROS_PER_MINUTE, MICROS_PER_SECOND, split, weekday};

/// chrono-tz lists the changes of offset until 2100 begins.
pub const TABLE_END: i64 = 47_482 * MICROS_PER_DAY;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TimeZoneRule {
    /// Microseconds east of Greenwich.
    Fixed(i64),
    Named(Tz),
}

thread_local! {
    static SESSION: Cell<TimeZoneRule> = const { Cell::new(TimeZoneRule::UTC) };
}

/// Abbreviations are fixed offsets, in minutes east, whatever the season.
const ABBREVIATIONS: &str = "ACDT 630 ACST 570 ADT -180 AEDT 660 AEST 600 AKDT -480 AKST -540 ART -180 AST -240 AWST 480 \
    BRST -120 BRT -180 BST 60 CAT 120 CDT -300 CEST 120 CET 60 CLST -180 CLT -240 COT -300 CST -360 EAT 180 EDT -240 EEST 180 \
    EET 120 EST -300 GMT 0 HKT 480 HST -600 ICT 420 IDT 180 IST 120 JST 540 KST 540 MDT -360 MEST 120 MET 60 MSD 240 MSK 180 \
    MST -420 MYT 480 NDT -150 NPT 345 NST -210 NZDT 780 NZST 720 NZT 720 PDT -420 PET -300 PHT 480 PKT 300 PST -480 SAST 120 \
    SGT 480 UCT 0 UT 0 UTC 0 WAT 60 WEST 60 WET 0 Z 0 ZULU 0";

/// `+hh`, `+hh:mm` or `+hhmm` in microseconds, with the sign as written.
pub(crate) fn parse_offset(text: &str) -> Option<i64> {
    let text = text.trim();
    let digits = text.trim_prefix(['+', '-']).trim_start();
    let (hours, minutes) = match digits.split_once(':') {
        Some(parts) => parts,
        None if digits.len() > 2 => digits.split_at_checked(digits.len() - 2)?,
        None => (digits, "0"),
    };
    let (hours, minutes): (u8, u8) = (hours.parse().ok()?, minutes.parse().ok()?);
    let offset = (i64::from(hours) * 60 + i64::from(minutes)) * MICROS_PER_MINUTE;
    (hours <= 24 && minutes < 60).then_some(if text.starts_with('-') { -offset } else { offset })
}

impl TimeZoneRule {
    pub const UTC: Self = Self::Fixed(0);

    /// The zone in which expressions bound on this thread read and show TIMESTAMPTZ values.
    pub fn session() -> Self {
        SESSION.get()
    }

    pub fn use_for_session(self) {
        SESSION.set(self);
    }

    pub fn parse(name: &str) -> Result<Self> {
        Self::find(name.trim()).ok_or_else(|| error!(Data, "time zone \"{name}\" not recognized"))
    }

    pub(crate) fn find(name: &str) -> Option<Self> {
        let mut words = ABBREVIATIONS.split(' ');
        if name.starts_with(char::is_alphabetic) && words.any(|word| word.eq_ignore_ascii_case(name)) {
            return Some(Self::Fixed(words.next()?.parse::<i64>().ok()? * MICROS_PER_MINUTE));
        }
        let posix = || {
            // In POSIX style, plus means west.
            parse_offset(name.trim_start_matches(char::is_alphabetic)).map(|offset| Self::Fixed(-offset))
        };
        Tz::from_str_insensitive(name).map(Self::Named).ok().or_else(posix)
    }

    /// What the zone's table lacks of the offset, for readers whose library went by the table alone.
    pub fn offset_past_table(zone: Tz, utc: i64) -> i64 {
        Self::Named(zone).offset_at(utc)
            - i64::from(Self::listed_rule(zone, utc).fix().local_minus_utc()) * MICROS_PER_SECOND
    }

    /// The last rules hold for ever, so a year past the table is like one within it that has the same calendar.
    fn rule_at(zone: Tz, utc: i64) -> <Tz as TimeZone>::Offset {
        if utc < TABLE_END {
            return Self::listed_rule(zone, utc);
        }
        let start = |year| Civil::first_of_year(year).days();
        let (year, calendar) =
            (Civil::from_days(split(utc).0).year, |year| (weekday(start(year)), start(year + 1) - start(year)));
        let like =
            (2072..2100).rfind(|&listed| calendar(listed) == calendar(year)).expect("28 years have every calendar");
        Self::listed_rule(zone, utc - (start(year) - start(like)) * MICROS_PER_DAY)
    }

    fn listed_rule(zone: Tz, utc: i64) -> <Tz as TimeZone>::Offset {
        zone.offset_from_utc_datetime(&DateTime::from_timestamp_micros(utc).unwrap_or_default().naive_utc())
    }

    pub fn offset_at(self, utc: i64) -> i64 {
        match self {
            Self::Fixed(offset) => offset,
            Self::Named(zone) => i64::from(Self::rule_at(zone, utc).fix().local_minus_utc()) * MICROS_PER_SECOND,
        }
    }

    pub fn abbreviation_at(self, utc: i64) -> String {
        match self {
            Self::UTC => "UTC".into(),
            Self::Fixed(offset) => crate::text::format::offset_text(offset),
            Self::Named(zone) => Self::rule_at(zone, utc).to_string(),
        }
    }

    pub fn to_local(self, utc: i64) -> i64 {
        utc.saturating_add(self.offset_at(utc))
    }

    /// As in PostgreSQL, a skipped time takes the offset before the change, and a repeated one the offset after.
    pub fn to_utc(self, local: i64) -> i64 {
        let after = self.offset_at(local.saturating_add(MICROS_PER_DAY));
        let utc = local.saturating_sub(after);
        if self.offset_at(utc) == after {
            utc
        } else {
            local.saturating_sub(self.offset_at(local.saturating_sub(MICROS_PER_DAY)))
        }
    }
}
