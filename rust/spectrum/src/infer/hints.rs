//! The options after a path, which settle what its files leave open.

use std::sync::Arc;

use columnar::{Result, bail, error, suggestion};
use encoding_rs::Encoding;
use expr::text::TimeFormat;
use expr::text::datetime_pattern::Pattern;
use expr::text::number::parse_boolean;
use serde::{Deserialize, Serialize};

use crate::text::single_byte;
use crate::{Compression, encoding_named};

const OPTIONS: [&str; 12] = [
    "format",
    "delimiter",
    "quote",
    "header",
    "skip",
    "encoding",
    "dateformat",
    "timeformat",
    "decimal",
    "null_as",
    "all_text",
    "compression",
];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Hints {
    pub(crate) format: Option<String>,
    pub(crate) delimiter: Option<u8>,
    pub(crate) quote: Option<u8>,
    pub(crate) header: Option<bool>,
    /// Lines above the header, or above the rows if there is none.
    pub(crate) skip: Option<usize>,
    #[serde(with = "crate::text::encoding_name")]
    pub(crate) encoding: Option<&'static Encoding>,
    pub(crate) date_format: Option<String>,
    pub(crate) time_format: Option<String>,
    pub(crate) decimal_mark: Option<u8>,
    pub(crate) null: Option<String>,
    pub(crate) all_text: bool,
    pub(crate) compression: Option<Compression>,
}

impl Hints {
    pub fn new(options: &[(String, String)]) -> Result<Self> {
        let mut hints = Self::default();
        for (name, value) in options {
            let refused = |takes: &str| error!(Programming, "the option {name} takes {takes}, not '{value}'");
            let flag = || parse_boolean(value.as_bytes()).ok_or_else(|| refused("true or false"));
            match (name.as_str(), value.to_ascii_lowercase().as_str()) {
                ("format", format @ ("parquet" | "orc" | "avro" | "json" | "csv")) => {
                    hints.format = Some(format.into())
                }
                ("format", _) => return Err(refused("parquet, orc, avro, json or csv")),
                ("delimiter", _) => hints.delimiter = Some(single_byte(value, name)?),
                ("quote", _) => hints.quote = Some(single_byte(value, name)?),
                ("header", _) => hints.header = Some(flag()?),
                ("skip", lines) => hints.skip = Some(lines.parse().map_err(|_| refused("a number of lines"))?),
                ("encoding", _) => hints.encoding = encoding_named(value)?,
                ("dateformat", _) => hints.date_format = Some(value.clone()),
                ("timeformat", _) => hints.time_format = Some(value.clone()),
                ("decimal", mark @ ("," | ".")) => hints.decimal_mark = mark.bytes().next(),
                ("decimal", _) => return Err(refused("',' or '.'")),
                ("null_as", _) => hints.null = Some(value.clone()),
                ("all_text", _) => hints.all_text = flag()?,
                ("compression", codec) => {
                    hints.compression =
                        Some(Compression::named(codec)?.ok_or_else(|| refused("gzip, bzip2, zstd, snappy or none"))?)
                }
                _ => bail!(
                    Programming,
                    "a path has no option \"{name}\"; it takes {}{}",
                    OPTIONS.join(", "),
                    suggestion(name, OPTIONS)
                ),
            }
        }
        Ok(hints)
    }

    /// Of dates, and of timestamps. A date's pattern also says in which order a timestamp has its day and month.
    pub(crate) fn time_formats(&self) -> (TimeFormat, TimeFormat) {
        let order = match self.date_format.as_ref().and_then(|pattern| pattern.bytes().next()) {
            Some(b'D' | b'd') => TimeFormat::DayFirst,
            Some(_) => TimeFormat::Auto,
            None => TimeFormat::Unambiguous { dashed_month_first: false },
        };
        let given = |pattern: &Option<String>| pattern.as_deref().map_or(order.clone(), time_format);
        (given(&self.date_format), given(&self.time_format))
    }
}

/// What COPY's DATEFORMAT or TIMEFORMAT names.
pub fn time_format(name: &str) -> TimeFormat {
    match name {
        "auto" => TimeFormat::Auto,
        "epochsecs" => TimeFormat::Epoch(1_000_000),
        "epochmillisecs" => TimeFormat::Epoch(1000),
        pattern => TimeFormat::Pattern(Arc::new(Pattern::for_copy(pattern))),
    }
}
