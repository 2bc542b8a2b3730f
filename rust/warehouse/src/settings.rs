//! SET and SHOW.

use std::collections::BTreeMap;
use std::time::Duration;

use columnar::{Result, bail, error, unsupported};
use expr::text::number::parse_boolean;
use expr::zone::TimeZoneRule;
use planner::Pushdown;

enum Accepts {
    Switch,
    Number,
    /// A whole number, or -1 for none.
    Limit,
    Price,
    Zone,
    OneOf(&'static [&'static str]),
    /// Anything: a label, or a setting that has no meaning off AWS.
    Text,
    /// Its default alone, in any spelling that starts so.
    Default,
}

/// Each setting with its default.
const SETTINGS: [(&str, &str, Accepts); 29] = [
    ("search_path", "$user, public", Accepts::Text),
    ("timezone", "UTC", Accepts::Zone),
    ("statement_timeout", "0", Accepts::Number),
    ("spectrum_pushdown", "full", Accepts::OneOf(&["full", "redshift", "none"])),
    ("spectrum_price_per_tb", "5", Accepts::Price),
    ("spectrum_scan_limit_mb", "0", Accepts::Number),
    ("spectrum_workers_per_node", "10", Accepts::Number),
    ("spectrum_mb_per_worker", "32", Accepts::Number),
    ("spectrum_query_maxerror", "-1", Accepts::Limit),
    ("spectrum_enable_pseudo_columns", "on", Accepts::Switch),
    ("enable_case_sensitive_identifier", "off", Accepts::Switch),
    ("enable_result_cache_for_session", "on", Accepts::Switch),
    ("error_on_nondeterministic_update", "off", Accepts::Switch),
    ("analyze_threshold_percent", "10", Accepts::Number),
    ("slicehouse_plain_plans", "off", Accepts::Switch),
    ("query_group", "default", Accepts::Text),
    ("application_name", "", Accepts::Text),
    ("wlm_query_slot_count", "1", Accepts::Number),
    ("extra_float_digits", "0", Accepts::Text),
    ("client_min_messages", "notice", Accepts::Text),
    ("mv_enable_aqmv_for_session", "on", Accepts::Switch),
    ("client_encoding", "UTF8", Accepts::OneOf(&["utf8", "utf-8", "unicode"])),
    ("datestyle", "ISO, MDY", Accepts::Default),
    ("json_serialization_enable", "off", Accepts::Switch),
    ("describe_field_name_in_uppercase", "off", Accepts::Default),
    ("standard_conforming_strings", "off", Accepts::Default),
    ("transaction_isolation", "serializable", Accepts::Default),
    ("default_transaction_isolation", "serializable", Accepts::Text),
    ("server_version", "8.0.2", Accepts::Default),
];

#[derive(Clone, Default, Hash)]
pub struct Settings(BTreeMap<&'static str, String>);

fn find(name: &str) -> Result<&'static (&'static str, &'static str, Accepts)> {
    SETTINGS.iter().find(|(known, ..)| *known == name).ok_or_else(|| {
        error!(
            Programming,
            "unrecognized configuration parameter \"{name}\"{}",
            columnar::suggestion(name, SETTINGS.iter().map(|(known, ..)| known))
        )
    })
}

impl Settings {
    /// No values restores the default.
    pub fn set(&mut self, name: &str, values: &[String]) -> Result<()> {
        if name == "all" && values.is_empty() {
            self.0.clear();
            return Ok(());
        } else if name == "seed" {
            unsupported!("SET SEED");
        }
        let (name, default, accepts) = find(name)?;
        let (value, lower) = (values.join(", "), values.join(", ").to_ascii_lowercase());
        let switch = parse_boolean(value.as_bytes()).map(|on| if on { "on" } else { "off" });
        let value = match accepts {
            _ if values.is_empty() => default,
            Accepts::Switch => switch.ok_or_else(|| error!(Programming, "{name} takes ON or OFF, not \"{value}\""))?,
            Accepts::Price if !value.parse::<f64>().is_ok_and(|price| price.is_finite() && price >= 0.0) => {
                bail!(Programming, "{name} takes a number of dollars, not \"{value}\"")
            }
            Accepts::Limit if value == "-1" => &value,
            Accepts::Number | Accepts::Limit if value.parse::<u32>().is_err() => {
                bail!(Programming, "{name} takes a whole number, not \"{value}\"")
            }
            Accepts::Zone => TimeZoneRule::parse(&value).map(|_| &value)?,
            Accepts::OneOf(choices) if !choices.contains(&lower.as_str()) => {
                bail!(Programming, "{name} takes one of {}, not \"{value}\"", choices.join(", "))
            }
            Accepts::OneOf(_) => &lower,
            Accepts::Default if default.to_ascii_lowercase().starts_with(switch.unwrap_or(&lower)) => default,
            Accepts::Default => unsupported!("a {name} other than {default}"),
            _ => &value,
        };
        self.0.insert(name, value.into());
        Ok(())
    }

    pub fn get(&self, name: &str) -> Result<&str> {
        self.0.get(name).map_or_else(|| Ok(find(name)?.1), |value| Ok(value))
    }

    pub fn all(&self) -> impl Iterator<Item = (&str, &str)> {
        SETTINGS.iter().map(|(name, ..)| (*name, self.value(name)))
    }

    pub fn value(&self, name: &str) -> &str {
        self.get(name).expect("the setting is listed")
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.value(name) == "on"
    }

    pub fn number(&self, name: &str) -> usize {
        self.value(name).parse().unwrap_or(0)
    }

    /// In dollars, for scanning so many bytes.
    pub fn price(&self, bytes: u64) -> f64 {
        self.value("spectrum_price_per_tb").parse().unwrap_or(0.0) * bytes as f64 / 1e12
    }

    /// How many handled faults in external files fail a statement.
    pub fn error_limit(&self) -> Option<usize> {
        self.value("spectrum_query_maxerror").parse().ok()
    }

    pub fn search_path(&self) -> impl Iterator<Item = &str> {
        self.value("search_path")
            .split(',')
            .map(|name| name.trim().trim_matches('"'))
            .map(|name| if name == "$user" { crate::USER } else { name })
    }

    pub fn zone(&self) -> TimeZoneRule {
        self.0.get("timezone").and_then(|name| TimeZoneRule::parse(name).ok()).unwrap_or(TimeZoneRule::UTC)
    }

    pub fn timeout(&self) -> Option<Duration> {
        Some(Duration::from_millis(self.number("statement_timeout") as u64)).filter(|limit| !limit.is_zero())
    }

    pub fn planning(&self, slices: usize) -> planner::Options {
        let pushdown = match self.value("spectrum_pushdown") {
            "redshift" => Pushdown::Redshift,
            "none" => Pushdown::None,
            _ => Pushdown::Full,
        };
        planner::Options { pushdown, slices, plain: self.is_on("slicehouse_plain_plans") }
    }
}
