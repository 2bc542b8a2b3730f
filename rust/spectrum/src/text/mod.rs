//! Delimited text and CSV.

mod fields;
mod records;
mod scan;

use columnar::{Field, Result, unsupported};
use expr::text::TimeFormat;
pub(crate) use scan::TextScan;

use crate::File;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    None,
    Gzip,
    Bzip2,
    Zstd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quoting {
    /// Quotes are ordinary characters.
    None,
    /// Fields may be enclosed in this character, which is doubled inside them.
    Csv(u8),
    /// Fields may be enclosed in single or double quotes.
    Either,
}

/// What to do with a line that has too few or too many fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mismatch {
    Fail,
    /// COPY's FILLRECORD: missing text fields are empty, and others NULL. Extra fields fail.
    Fill,
    /// Missing fields are NULL, and extra ones are ignored.
    SetToNull,
    DropRow,
}

#[derive(Clone, Debug)]
pub struct TextFormat {
    /// Whether COPY is reading, so that errors name its options and not table properties.
    pub for_copy: bool,
    pub delimiter: u8,
    pub line_end: u8,
    pub quoting: Quoting,
    /// Whether a backslash makes the next character literal.
    pub escape: bool,
    /// `None` goes by each file's extension.
    pub compression: Option<Compression>,
    pub header_lines: usize,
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
    pub date_format: TimeFormat,
    pub time_format: TimeFormat,
    pub accept_any_date: bool,
}

impl TextFormat {
    pub fn delimited_by(delimiter: u8) -> Self {
        Self {
            for_copy: false,
            delimiter,
            line_end: b'\n',
            quoting: Quoting::None,
            escape: false,
            compression: None,
            header_lines: 0,
            ignore_blank_lines: false,
            mismatch: Mismatch::Fail,
            null: "\\N".into(),
            empty_as_null: false,
            blanks_as_null: false,
            trim_blanks: false,
            truncate: false,
            round: true,
            date_format: TimeFormat::Unambiguous { dashed_month_first: true },
            time_format: TimeFormat::Unambiguous { dashed_month_first: true },
            accept_any_date: false,
        }
    }

    fn compression_of(&self, file: &File) -> Compression {
        self.compression.unwrap_or_else(|| {
            match file.url.rsplit('.').next().unwrap_or_default().to_ascii_lowercase().as_str() {
                "gz" | "gzip" => Compression::Gzip,
                "bz2" => Compression::Bzip2,
                "zst" | "zstd" => Compression::Zstd,
                _ => Compression::None,
            }
        })
    }

    /// Refuses a file whose name says that it is compressed in a way that cannot be read.
    fn check_readable(&self, file: &File) -> Result<()> {
        let codec = ["snappy", "lzo", "lz4", "deflate", "xz", "br", "zip"]
            .into_iter()
            .find(|codec| file.url.rsplit('.').next() == Some(codec));
        match codec.filter(|_| self.compression.is_none()) {
            Some(codec) => unsupported!("text compressed as {codec}, as in {},", file.url),
            None => Ok(()),
        }
    }

    /// Whether every line end is a record's end, so that reading can start anywhere.
    fn splits(&self, file: &File) -> bool {
        self.quoting == Quoting::None && !self.escape && self.compression_of(file) == Compression::None
    }
}

/// From the files' sizes and the columns' types, without reading anything.
pub(crate) fn estimate_rows(files: &[File], format: &TextFormat, fields: &[Field]) -> f64 {
    let line: usize =
        fields.iter().map(|field| field.ty.width() * if field.ty.has_date() { 5 } else { 2 } / 2 + 1).sum();
    let text_bytes =
        |file: &File| file.size as f64 * if format.compression_of(file) == Compression::None { 1.0 } else { 4.0 };
    (files.iter().map(text_bytes).sum::<f64>() / line as f64).ceil()
}
