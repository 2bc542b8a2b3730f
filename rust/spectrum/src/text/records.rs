//! Finds the fields in a stretch of text.
//!
//! Most text has no quotes, and the same number of fields on every line. Its separators are found with vector
//! instructions and used where they are. Anything else is rewritten, byte by byte, into that same regular form.

use arrow::buffer::Buffer;
use columnar::select::positions;

use super::{Mismatch, Quoting, TextFormat};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    Bare,
    /// Quoted or escaped, and so never the NULL marker.
    Quoted,
    /// Past the end of a short line.
    Missing,
}

pub(super) struct Records {
    pub text: Buffer,
    pub width: usize,
    /// Where each field's separator is. The field starts after the separator before.
    ends: Vec<u32>,
    /// For rewritten text: each field's origin, and each record's line within the stretch.
    rewritten: Option<(Vec<Origin>, Vec<usize>)>,
    strips_returns: bool,
    /// How many bytes and lines of the stretch the records took.
    pub consumed: usize,
    pub lines: usize,
}

/// A line, counted from 0 within the stretch, and what is wrong with it.
pub(super) type Fault = (usize, String);

impl Records {
    /// `text` ends with a line end. Unless it is `last`, a record that is still open there is left unconsumed.
    pub fn split(text: Buffer, width: usize, format: &TextFormat, last: bool) -> Result<Self, Fault> {
        let (delimiter, line_end) = (format.delimiter, format.line_end);
        let has = |byte: u8| memchr::memchr(byte, &text).is_some();
        let needs_rewriting = format.escape && has(b'\\')
            || width == 1 && format.ignore_blank_lines
            || match format.quoting {
                Quoting::None => false,
                Quoting::Csv(quote) => has(quote),
                Quoting::Either => has(b'"') || has(b'\''),
            };
        if !needs_rewriting {
            let ends = positions(&text, |byte| (byte == delimiter) | (byte == line_end));
            let lines = memchr::memchr_iter(line_end, &text).count();
            if ends.len() == lines * width
                && ends.chunks_exact(width).all(|line| text[line[width - 1] as usize] == line_end)
            {
                return Ok(Self {
                    consumed: text.len(),
                    text,
                    width,
                    ends,
                    rewritten: None,
                    strips_returns: line_end == b'\n',
                    lines,
                });
            }
        }
        Rewriter {
            input: &text,
            format,
            at: 0,
            line: 0,
            text: Vec::with_capacity(text.len()),
            ends: Vec::new(),
            origins: Vec::new(),
            strays: false,
        }
        .run(width, last)
    }

    pub fn rows(&self) -> usize {
        self.ends.len() / self.width
    }

    /// The start and length of a column's field in each of `rows`.
    pub fn spans(&self, column: usize, rows: impl Iterator<Item = usize>) -> Vec<(u32, u32)> {
        let (ends, width) = (self.ends.as_slice(), self.width);
        let span = |row: usize| {
            let field = row * width + column;
            let start = ends.get(field.wrapping_sub(1)).map_or(0, |end| end + 1);
            (start, ends[field] - start)
        };
        let mut spans: Vec<_> = rows.map(span).collect();
        if self.strips_returns && column + 1 == width {
            let text = self.text.as_slice();
            for (start, length) in &mut spans {
                *length -= u32::from(*length > 0 && text[(*start + *length - 1) as usize] == b'\r');
            }
        }
        spans
    }

    #[inline]
    pub fn origin(&self, row: usize, column: usize) -> Origin {
        self.rewritten.as_ref().map_or(Origin::Bare, |(origins, _)| origins[row * self.width + column])
    }

    pub fn line(&self, row: usize) -> usize {
        self.rewritten.as_ref().map_or(row, |(_, lines)| lines[row])
    }
}

struct Rewriter<'a> {
    input: &'a [u8],
    format: &'a TextFormat,
    at: usize,
    line: usize,
    text: Vec<u8>,
    ends: Vec<u32>,
    origins: Vec<Origin>,
    /// Whether a field went on after its closing quote.
    strays: bool,
}

impl Rewriter<'_> {
    fn run(mut self, width: usize, last: bool) -> Result<Records, Fault> {
        let mut lines = Vec::new();
        while self.at < self.input.len() {
            let (start, line, kept) = (self.at, self.line, self.ends.len());
            if self.record().is_none() {
                if last {
                    return Err((line, "a quote or an escape is still open at the end of the file".into()));
                }
                (self.at, self.line) = (start, line);
                self.truncate(kept);
                break;
            }
            let (found, written) = (self.ends.len() - kept, &self.input[start..self.at - 1]);
            let blank = written.trim_ascii().is_empty() && found == 1 && (width > 1 || self.format.ignore_blank_lines);
            // Some programs end every field with the delimiter.
            let ends_in_delimiter = found == width + 1
                && self.origins[kept + width] == Origin::Bare
                && self.ends[kept + width] == self.ends[kept + width - 1] + 1;
            match self.format.mismatch {
                _ if self.strays => {
                    return Err((
                        line,
                        format!(
                            "a field goes on after its closing quote in {}; a quote inside quotes must be doubled",
                            expr::text::excerpt(written)
                        ),
                    ));
                }
                _ if blank => self.truncate(kept),
                _ if found == width || ends_in_delimiter => self.truncate(kept + width),
                Mismatch::DropRow => self.truncate(kept),
                Mismatch::SetToNull if found > width => self.truncate(kept + width),
                Mismatch::SetToNull | Mismatch::Fill if found < width => {
                    (found..width).for_each(|_| self.end_field(Origin::Missing))
                }
                _ => return Err((line, mismatch(written, found, width, self.format))),
            }
            lines.resize(self.ends.len() / width, line);
        }
        let rewritten = Some((self.origins, lines));
        Ok(Records {
            text: Buffer::from_vec(self.text),
            width,
            ends: self.ends,
            rewritten,
            strips_returns: false,
            consumed: self.at,
            lines: self.line,
        })
    }

    fn truncate(&mut self, fields: usize) {
        self.ends.truncate(fields);
        self.origins.truncate(fields);
        self.text.truncate(self.ends.last().map_or(0, |&end| end as usize + 1));
    }

    fn end_field(&mut self, origin: Origin) {
        self.ends.push(self.text.len() as u32);
        self.origins.push(origin);
        self.text.push(b'\n');
    }

    fn next(&mut self) -> Option<u8> {
        let byte = *self.input.get(self.at)?;
        self.at += 1;
        self.line += usize::from(byte == self.format.line_end);
        Some(byte)
    }

    /// `None` if the input ends inside it.
    fn record(&mut self) -> Option<()> {
        let TextFormat { delimiter, line_end, quoting, escape, .. } = *self.format;
        let (mut origin, mut start) = (Origin::Bare, self.text.len());
        // Where the quoted part ended, so that blanks after it can be dropped.
        let mut closed = None;
        loop {
            match self.next()? {
                byte if byte == delimiter || byte == line_end => {
                    if byte == b'\n' && self.text.len() > closed.unwrap_or(start) && self.text.last() == Some(&b'\r') {
                        self.text.pop();
                    }
                    if let Some(closed) = closed {
                        self.strays |= !self.text[closed..].trim_ascii().is_empty();
                        self.text.truncate(closed);
                    }
                    self.end_field(origin);
                    if byte == line_end {
                        return Some(());
                    }
                    (origin, start, closed) = (Origin::Bare, self.text.len(), None);
                }
                b'\\' if escape => {
                    let rest = &self.input[self.at - 1..];
                    let after_marker = rest.strip_prefix(self.format.null.as_bytes()).and_then(<[u8]>::first);
                    if self.text.len() == start
                        && after_marker.is_some_and(|next| [delimiter, line_end, b'\r'].contains(next))
                    {
                        self.text.push(b'\\');
                    } else {
                        origin = Origin::Quoted;
                        let literal = self.next()?;
                        self.text.push(literal);
                    }
                }
                byte if (quoting == Quoting::Csv(byte) || quoting == Quoting::Either && b"\"'".contains(&byte))
                    && origin == Origin::Bare
                    && self.text[start..].iter().all(|&blank| blank == b' ') =>
                {
                    self.text.truncate(start);
                    self.quoted(byte)?;
                    (origin, closed) = (Origin::Quoted, Some(self.text.len()));
                }
                byte => self.text.push(byte),
            }
        }
    }

    fn quoted(&mut self, quote: u8) -> Option<()> {
        loop {
            let byte = match self.next()? {
                b'\\' if self.format.escape => self.next()?,
                byte if byte != quote => byte,
                _ if self.format.quoting == Quoting::Csv(quote) && self.input.get(self.at) == Some(&quote) => {
                    self.next()?
                }
                _ => return Some(()),
            };
            self.text.push(byte);
        }
    }
}

/// Says what is wrong with a line, and which option would put it right.
fn mismatch(line: &[u8], found: usize, width: usize, format: &TextFormat) -> String {
    let option = |copy: &str, table: &str| if format.for_copy { copy.to_owned() } else { table.to_owned() };
    let fits = |delimiter: &&u8| line.iter().filter(|byte| byte == delimiter).count() + 1 == width;
    let advice = match b",;\t|\x01".iter().filter(|_| found == 1).find(fits).map(|delimiter| delimiter.escape_ascii()) {
        _ if line.contains(&0) || str::from_utf8(line).is_err() => {
            format!(
                "the file is not UTF-8 text; if it is compressed, add {}",
                option("GZIP, BZIP2 or ZSTD", "the table property 'compression_type'")
            )
        }
        Some(other) => format!(
            "add {} '{other}'",
            option(
                "DELIMITER",
                if format.quoting == Quoting::None {
                    "FIELDS TERMINATED BY"
                } else {
                    "the SerDe property 'separatorChar' ="
                }
            )
        ),
        None if line.contains(&b'\r') && found > width => {
            "the lines end in a carriage return alone; save them with line feeds".into()
        }
        None if line.contains(&b'"') && format.quoting == Quoting::None => {
            format!(
                "if fields are quoted, add {}",
                option("CSV", "ROW FORMAT SERDE 'org.apache.hadoop.hive.serde2.OpenCSVSerde'")
            )
        }
        None if found > width && format.for_copy => "list the columns to load, or check the delimiter".into(),
        None => format!(
            "add {} for lines above the data, or {} for uneven lines",
            option("IGNOREHEADER", "the table property 'skip.header.line.count'"),
            option("FILLRECORD", "'column_count_mismatch_handling'")
        ),
    };
    let delimiter = format.delimiter.escape_ascii();
    format!(
        "expected {width} columns separated by '{delimiter}', found {found} in {}; {advice}",
        expr::text::excerpt(line)
    )
}
