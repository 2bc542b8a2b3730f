//! Text: delimited, CSV, fixed-width, matched by a regular expression, or JSON.

mod decode;
pub(crate) mod delimited;
mod fields;
mod json;
mod lines;
mod patterns;
mod records;

use std::sync::Arc;

use columnar::{Field, Result, error};
pub(crate) use decode::Decoder;
use encoding_rs::Encoding;
use expr::text::TimeFormat;
pub(crate) use fields::plain_number;
pub(crate) use json::whole_documents;
pub(crate) use lines::{RECORD_LIMIT, Stretch, head, split};
pub(crate) use records::{Origin, Records};
use serde::{Deserialize, Serialize};

use crate::{Compression, File, Hints};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Layout {
    Delimited,
    /// In characters.
    FixedWidth(Vec<usize>),
    /// With a group for each column.
    Regex(Arc<patterns::LinePattern>),
    Json {
        /// Whether the rows are the elements of an array.
        outer_array: bool,
        /// Whether an underscore in a column's name also stands for a dot in a key.
        dots_in_keys: bool,
    },
}

impl Layout {
    /// The pattern must match a whole line.
    pub fn regex(pattern: &str, columns: usize) -> Result<Self> {
        let regex = fancy_regex::Regex::new(&format!("^(?:{pattern})$"));
        let regex = regex.map_err(|cause| error!(Programming, "invalid 'input.regex': {cause}"))?;
        match regex.captures_len() - 1 {
            groups if groups == columns => Ok(Self::Regex(Arc::new(regex.into()))),
            groups => {
                Err(error!(Programming, "'input.regex' has {groups} groups, and the table has {columns} columns"))
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Quoting {
    /// Quotes are ordinary characters.
    None,
    /// Fields may be enclosed in this character, which is doubled inside them.
    Csv(u8),
    /// Fields may be enclosed in single or double quotes.
    Either,
}

/// What to do with a line that has too few or too many fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mismatch {
    Fail,
    /// COPY's FILLRECORD: missing text fields are empty, and others NULL. Extra fields fail.
    Fill,
    /// Missing fields are NULL, and extra ones are ignored.
    SetToNull,
    DropRow,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TextFormat {
    pub layout: Layout,
    pub delimiter: u8,
    pub line_end: u8,
    pub quoting: Quoting,
    /// Makes the next character literal.
    pub escape: Option<u8>,
    /// `None` goes by each file's extension.
    pub compression: Option<Compression>,
    /// `None` for UTF-8.
    #[serde(with = "encoding_name")]
    pub encoding: Option<&'static Encoding>,
    pub header_lines: usize,
    /// For a path without DDL, each of whose files shows its own delimiter and header.
    pub inferred: Option<Arc<Hints>>,
    pub ignore_blank_lines: bool,
    pub mismatch: Mismatch,
    pub null: String,
    pub empty_as_null: bool,
    pub blanks_as_null: bool,
    pub trim_blanks: bool,
    /// Whether text that is too long is cut.
    pub truncate: bool,
    /// Whether surplus decimal digits are rounded.
    pub round: bool,
    /// The decimal mark of numbers whose thousands may be separated.
    pub decimal_mark: Option<u8>,
    pub date_format: TimeFormat,
    pub time_format: TimeFormat,
    pub accept_any_date: bool,
}

/// One ASCII character, which may be written `\t` or in octal.
pub fn single_byte(text: &str, option: &str) -> Result<u8> {
    match text.as_bytes() {
        [byte] => Ok(*byte),
        b"\\t" => Ok(b'\t'),
        b"\\n" => Ok(b'\n'),
        [b'\\', ..] if let Ok(byte @ ..128) = u8::from_str_radix(&text[1..], 8) => Ok(byte),
        _ => Err(error!(Programming, "{option} must be a single ASCII character")),
    }
}

pub fn encoding_named(name: &str) -> Result<Option<&'static Encoding>> {
    let label = name.to_ascii_lowercase().replace("utf16", "utf-16").replace("latin-", "latin");
    let encoding =
        Encoding::for_label(label.as_bytes()).ok_or_else(|| error!(Programming, "the encoding {name} is not known"))?;
    Ok(Some(encoding).filter(|&encoding| encoding != encoding_rs::UTF_8))
}

pub(crate) mod encoding_name {
    use encoding_rs::Encoding;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(encoding: &Option<&'static Encoding>, serializer: S) -> Result<S::Ok, S::Error> {
        encoding.map(Encoding::name).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<&'static Encoding>, D::Error> {
        Ok(Option::<String>::deserialize(deserializer)?.and_then(|name| Encoding::for_label(name.as_bytes())))
    }
}

impl TextFormat {
    pub fn delimited_by(delimiter: u8) -> Self {
        Self {
            layout: Layout::Delimited,
            delimiter,
            line_end: b'\n',
            quoting: Quoting::None,
            escape: None,
            compression: None,
            encoding: None,
            header_lines: 0,
            inferred: None,
            ignore_blank_lines: false,
            mismatch: Mismatch::Fail,
            null: "\\N".into(),
            empty_as_null: false,
            blanks_as_null: false,
            trim_blanks: false,
            truncate: false,
            round: true,
            decimal_mark: None,
            date_format: TimeFormat::Unambiguous { dashed_month_first: true },
            time_format: TimeFormat::Unambiguous { dashed_month_first: true },
            accept_any_date: false,
        }
    }

    /// Whether its numbers or dates are spelled in a way that only inference or COPY can be told of.
    pub fn has_local_spelling(&self) -> bool {
        self.decimal_mark.is_some() || !matches!(self.date_format, TimeFormat::Unambiguous { .. })
    }

    fn compression_of(&self, file: &File) -> Result<Compression> {
        self.compression.map_or_else(|| Compression::of_file(&file.url), Ok)
    }

    /// Whether every line end is a record's end.
    fn is_by_line(&self) -> bool {
        self.quoting == Quoting::None && self.escape.is_none() && !matches!(self.layout, Layout::Json { .. })
    }
}

/// From the files' sizes and the columns' types, without reading anything.
pub(crate) fn estimate_rows<'a>(files: impl Iterator<Item = &'a File>, fields: &[Field]) -> f64 {
    let line: usize =
        fields.iter().map(|field| field.ty.width() * if field.ty.has_date() { 5 } else { 2 } / 2 + 1).sum();
    let text_bytes = |file: &File| {
        file.size as f64 * if Compression::of_file(&file.url).ok() == Some(Compression::None) { 1.0 } else { 4.0 }
    };
    (files.map(text_bytes).sum::<f64>() / line as f64).ceil()
}
