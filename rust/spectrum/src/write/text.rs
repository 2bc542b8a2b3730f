//! Encodes rows as delimited text, CSV, fixed-width text or JSON.

use columnar::{Array, Batch, Field, Result, SqlType, Workers, bail};
use expr::text::excerpt;
use expr::text::format::{Writer, write_json_string};
use serde::{Deserialize, Serialize};

use super::Encoder;
use crate::Compression;

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum TextLayout {
    Delimited { quotes: bool, escape: Option<u8> },
    Csv,
    FixedWidth(Vec<usize>),
    Json,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct TextOutput {
    pub layout: TextLayout,
    pub delimiter: u8,
    pub null: String,
    pub header: bool,
    pub compression: Compression,
    /// What to add so that a value may hold the delimiter or a line end.
    pub remedy: std::borrow::Cow<'static, str>,
}

struct TextEncoder {
    fields: Vec<Field>,
    format: TextOutput,
    is_started: bool,
}

pub(super) fn encoder(fields: Vec<Field>, format: TextOutput) -> Box<dyn Encoder> {
    Box::new(TextEncoder { fields, format, is_started: false })
}

impl TextEncoder {
    /// Quotes, escapes or pads the field that is at the end of `out`, from `start` on.
    #[inline]
    fn dress(&self, column: usize, start: usize, is_null: bool, out: &mut String) -> Result<()> {
        let TextOutput { layout, delimiter, null, remedy, .. } = &self.format;
        let (text, name) = (&out[start..], &self.fields[column].name);
        let breaks = |byte: u8| (byte == *delimiter) | (byte == b'\n') | (byte == b'\r');
        let has = |test: &dyn Fn(u8) -> bool| !is_null && text.bytes().any(test);
        let is_marker = !is_null && text == null;
        match *layout {
            TextLayout::Csv
                if is_marker
                    || !is_null && text.bytes().fold(false, |any, byte| any | breaks(byte) | (byte == b'"')) =>
            {
                let text = out.split_off(start).replace('"', "\"\"");
                out.extend(["\"", &text, "\""]);
            }
            TextLayout::Delimited { quotes, escape } => {
                let special =
                    |byte: u8| breaks(byte) || Some(byte) == escape || quotes && (byte == b'"' || byte == b'\'');
                let is_ambiguous = is_marker && !null.is_empty() && !quotes;
                match escape {
                    Some(escape) if is_ambiguous || has(&special) => {
                        for (at, letter) in out.split_off(start).char_indices() {
                            out.extend(
                                (letter.is_ascii() && special(letter as u8) || at == 0 && is_ambiguous)
                                    .then_some(char::from(escape)),
                            );
                            out.push(letter);
                        }
                    }
                    None if is_ambiguous
                        || if quotes { has(&|byte| byte == b'"') } else { !is_null && text.bytes().any(breaks) } =>
                    {
                        let what = if is_ambiguous {
                            "is the text that stands for NULL"
                        } else if quotes {
                            "holds a quote"
                        } else {
                            "holds the delimiter or a line end"
                        };
                        bail!(
                            Data,
                            "column \"{name}\": the value {} {what}, and would not read back; add {remedy}",
                            excerpt(text.as_bytes())
                        )
                    }
                    _ => {}
                }
                if quotes && (!is_null || null.is_empty()) {
                    out.insert(start, '"');
                    out.push('"');
                }
            }
            TextLayout::FixedWidth(ref widths) => match widths[column].checked_sub(text.chars().count()) {
                _ if has(&|byte| byte == b'\n' || byte == b'\r') => bail!(
                    Data,
                    "column \"{name}\": FIXEDWIDTH cannot hold the line end in {}; use CSV",
                    excerpt(text.as_bytes())
                ),
                Some(padding) => out.extend(std::iter::repeat_n(' ', padding)),
                None => bail!(
                    Data,
                    "column \"{name}\": the value {} is longer than its FIXEDWIDTH of {}",
                    excerpt(text.as_bytes()),
                    widths[column]
                ),
            },
            _ => {}
        }
        Ok(())
    }

    /// `write` appends a column's text, or says that it is NULL.
    #[inline]
    fn line(&self, plain: &[bool], out: &mut String, write: impl Fn(usize, &mut String) -> bool) -> Result<()> {
        let separates = !matches!(self.format.layout, TextLayout::FixedWidth(_));
        for (column, &is_plain) in plain.iter().enumerate() {
            if column > 0 && separates {
                out.push(char::from(self.format.delimiter));
            }
            let start = out.len();
            let is_null = !write(column, out);
            if is_null {
                out.push_str(&self.format.null);
            }
            if !is_plain {
                self.dress(column, start, is_null, out)?;
            }
        }
        out.push('\n');
        Ok(())
    }

    fn text(&self, batch: &Batch) -> Result<String> {
        let (columns, mut out): (Vec<Array>, _) =
            (batch.columns.iter().map(columnar::Vector::flat).collect(), String::with_capacity(batch.memory()));
        let writers: Vec<_> = self.fields.iter().map(|field| Writer::new(field.ty)).collect();
        if self.format.layout == TextLayout::Json {
            let key = |(index, field): (usize, &Field)| {
                let mut key = String::from(if index == 0 { "{" } else { "," });
                write_json_string(&field.name, &mut key);
                key + ":"
            };
            let keys: Vec<_> = self.fields.iter().enumerate().map(key).collect();
            for row in 0..batch.rows {
                for (column, key) in keys.iter().enumerate() {
                    out.push_str(key);
                    writers[column].json(&columns[column], row, &mut out);
                }
                out.push_str("}\n");
            }
            return Ok(out);
        }
        // Numbers and dates need no second look, unless they can hold the delimiter or be the marker.
        let format = &self.format;
        let is_bare = matches!(format.layout, TextLayout::Csv | TextLayout::Delimited { quotes: false, .. })
            && b",|;\t\x01".contains(&format.delimiter)
            && (format.null.is_empty() || format.null == "\\N");
        let plain: Vec<_> = self
            .fields
            .iter()
            .map(|field| is_bare && !field.ty.is_text() && !matches!(field.ty, SqlType::Varbyte(_)))
            .collect();
        for row in 0..batch.rows {
            self.line(&plain, &mut out, |column, out| {
                columns[column].is_valid(row).then(|| writers[column].text(&columns[column], row, out)).is_some()
            })?;
        }
        Ok(out)
    }
}

impl Encoder for TextEncoder {
    fn encode(&mut self, batches: &[Batch], workers: Workers) -> Result<Vec<u8>> {
        let mut header = String::new();
        if self.format.header && !std::mem::replace(&mut self.is_started, true) {
            self.line(&vec![false; self.fields.len()], &mut header, |column, out| {
                (out.push_str(&self.fields[column].name), true).1
            })?;
        }
        let share = batches.len().div_ceil(workers.threads()).max(1);
        let parts = [(header, batches.get(..share).unwrap_or(batches))]
            .into_iter()
            .chain(batches.chunks(share).skip(1).map(|part| (String::new(), part)));
        let encode = |(mut text, batches): (String, &[Batch])| {
            batches.iter().try_for_each(|batch| self.text(batch).map(|lines| text.push_str(&lines)))?;
            self.format.compression.compress(text.into_bytes())
        };
        let mut parts = workers.map(parts, encode)?;
        Ok(if parts.len() == 1 { parts.remove(0) } else { parts.concat() })
    }

    fn finish(self: Box<Self>) -> Result<Vec<u8>> {
        Ok(Vec::new())
    }
}
