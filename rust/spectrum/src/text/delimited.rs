//! Finds the fields of delimited text.
//!
//! Separators are found with vector instructions. Most text has no quotes and the same number of fields on every
//! line, and then they are all that is needed. Otherwise they are walked, and only a field with an escape, a doubled
//! quote or blanks around its quotes is rewritten byte by byte.

use std::ops::Range;

use columnar::select::positions;

use super::records::{Builder, LineFault, Origin, Records};
use super::{Mismatch, Quoting, Stretch, TextFormat};
use crate::Tolerance;

impl TextFormat {
    /// The quotes and the escape. Where there is none, the line end fills its place.
    fn specials(&self) -> [u8; 3] {
        let [first, second] = match self.quoting {
            Quoting::None => [self.line_end; 2],
            Quoting::Csv(quote) => [quote; 2],
            Quoting::Either => *b"\"'",
        };
        [first, second, self.escape.unwrap_or(first)]
    }

    fn has_specials(&self, text: &[u8]) -> bool {
        let present = |&byte: &u8| byte != self.line_end && memchr::memchr(byte, text).is_some();
        let mut specials = self.specials().to_vec();
        specials.dedup();
        specials.iter().any(present)
    }

    fn is_quote(&self, byte: u8) -> bool {
        self.quoting == Quoting::Csv(byte) || self.quoting == Quoting::Either && b"\"'".contains(&byte)
    }
}

/// How many bytes the whole records at the start of `text` take.
pub(crate) fn whole_records(text: &[u8], format: &TextFormat) -> usize {
    // The stretches in which a line end is no record's end.
    let mut hidden: Vec<Range<usize>> = Vec::new();
    if format.has_specials(text) {
        let ([a, b, c], mut open, mut next) = (format.specials(), None, 0);
        for at in positions(text, |byte| (byte == a) | (byte == b) | (byte == c)).into_iter().map(|at| at as usize) {
            match open {
                _ if at < next => {}
                _ if Some(text[at]) == format.escape => {
                    next = at + 2;
                    hidden.extend(open.is_none().then_some(at..next));
                }
                Some(start) if text[at] != text[start] => {}
                Some(_) if format.quoting != Quoting::Either && text.get(at + 1) == Some(&text[at]) => next = at + 2,
                Some(start) => (open, _) = (None, hidden.push(start..at + 1)),
                None => {
                    let free = hidden.last().map_or(0, |last| last.end);
                    let before = text[free..at].iter().rfind(|&&byte| byte != b' ' || byte == format.delimiter);
                    let starts_field =
                        before.map_or(free == 0, |&byte| byte == format.delimiter || byte == format.line_end);
                    open = (starts_field && format.is_quote(text[at])).then_some(at);
                }
            }
        }
        hidden.extend(open.map(|start| start..text.len()));
    }
    let mut end = text.len();
    for stretch in hidden.iter().rev().chain([&(0..0)]) {
        if let Some(at) = memchr::memrchr(format.line_end, &text[stretch.end.min(end)..end]) {
            return stretch.end + at + 1;
        }
        end = stretch.start;
    }
    0
}

/// The stretch is whole records, unless the file ends within one.
pub(crate) fn split(Stretch { text, lines }: Stretch, width: usize, format: &TextFormat) -> Records {
    let (delimiter, line_end) = (format.delimiter, format.line_end);
    if !(format.has_specials(&text) || width == 1 && format.ignore_blank_lines) {
        let ends = positions(&text, |byte| (byte == delimiter) | (byte == line_end));
        let is_line = |line: &[u32]| text[line[width - 1] as usize] == line_end;
        let is_empty = |line: &[u32]| {
            width > 1 && (line[width - 1] - line[0]) as usize <= width && {
                text.get((line[0] as usize).wrapping_sub(1)).is_none_or(|&byte| byte == line_end)
            }
        };
        if ends.len() == lines * width
            && ends.chunks_exact(width).all(is_line)
            && (format.inferred.is_none() || !ends.chunks_exact(width).any(is_empty))
        {
            return Records::separated(text, ends, width, line_end == b'\n');
        }
    }
    let mut walker = Walker::new(&text, width, format);
    while walker.at < text.len() {
        walker.record(width);
    }
    walker.records.finish(text)
}

/// Each record's fields, however many, with its first byte.
pub(crate) fn rows_of(text: &[u8], format: &TextFormat, limit: usize) -> Vec<(usize, Vec<Vec<u8>>)> {
    let (mut walker, mut rows) = (Walker::new(text, 0, format), Vec::new());
    while let start = walker.at
        && start < text.len()
        && rows.len() < limit
        && walker.fields().is_some()
    {
        let Builder { fields, rewritten, .. } = &mut walker.records;
        let bytes = |((start, length), _): ((u32, u32), _)| match (start as usize).checked_sub(text.len()) {
            Some(start) => rewritten[start..][..length as usize].to_vec(),
            None => text[start as usize..][..length as usize].to_vec(),
        };
        rows.push((start, fields.drain(..).map(bytes).collect()));
    }
    rows
}

struct Walker<'a> {
    text: &'a [u8],
    format: &'a TextFormat,
    /// Where the separators, quotes and escapes are, and the first of them that has not been passed.
    marks: Vec<u32>,
    mark: usize,
    at: usize,
    records: Builder,
    /// Whether a field went on after its closing quote.
    strays: bool,
}

impl<'a> Walker<'a> {
    fn new(text: &'a [u8], width: usize, format: &'a TextFormat) -> Self {
        let ([a, b, c], delimiter, line_end) = (format.specials(), format.delimiter, format.line_end);
        let marks =
            positions(text, |byte| (byte == delimiter) | (byte == line_end) | (byte == a) | (byte == b) | (byte == c));
        let mut records = Builder::new(text, width);
        records.fields.reserve(marks.len());
        Self { text, format, marks, mark: 0, at: 0, records, strays: false }
    }

    fn record(&mut self, width: usize) {
        let start = self.at;
        if self.fields().is_none() {
            self.at = self.text.len();
            self.records.discard();
            return self.records.blame(
                &(start..self.at),
                LineFault::Other("a quote or an escape is still open at the end of the file".into()),
            );
        }
        let (bytes, format) = (start..self.at - 1, self.format);
        let fields = self.records.current();
        let found = fields.len();
        let blank =
            found == 1 && (width > 1 || format.ignore_blank_lines) && self.text[bytes.clone()].trim_ascii().is_empty()
                || format.inferred.is_some() && found > 1 && fields.iter().all(|((_, length), _)| *length == 0);
        // Some programs end every field with the delimiter.
        let fits = found == width || found == width + 1 && fields[width].0.1 == 0 && fields[width].1 == Origin::Bare;
        if std::mem::take(&mut self.strays) {
            let line = expr::text::excerpt(&self.text[bytes.clone()]);
            let fault =
                format!("a field goes on after its closing quote in {line}; a quote inside quotes must be doubled");
            self.records.blame(&bytes, LineFault::Other(fault));
            self.records.discard();
        } else if blank {
            self.records.discard();
        } else if fits {
            self.records.keep(bytes);
        } else {
            self.records.uneven(bytes, LineFault::Width(found), format.mismatch);
        }
    }

    /// Reads a record's fields. `None` if the text ends inside it.
    #[inline]
    fn fields(&mut self) -> Option<()> {
        let (text, TextFormat { delimiter, line_end, .. }) = (self.text, self.format);
        loop {
            let (start, first) = (self.at, *self.marks.get(self.mark)? as usize);
            let end = if text[first] == *delimiter || text[first] == *line_end {
                let ends_in_return = text[first] == b'\n' && first > start && text[first - 1] == b'\r';
                self.records
                    .fields
                    .push(((start as u32, (first - start) as u32 - u32::from(ends_in_return)), Origin::Bare));
                self.mark += 1;
                first
            } else if let Some(end) = self.plainly_quoted(start, first) {
                end
            } else {
                let end = self.rewrite()?;
                self.mark += self.marks[self.mark..].iter().take_while(|&&mark| mark as usize <= end).count();
                end
            };
            self.at = end + 1;
            if text[end] == *line_end {
                return Some(());
            }
        }
    }

    /// Takes a field that is all within quotes and needs no rewriting, and returns where its separator is.
    #[inline]
    fn plainly_quoted(&mut self, start: usize, first: usize) -> Option<usize> {
        let (text, format, quote) = (self.text, self.format, self.text[first]);
        if first != start || !format.is_quote(quote) {
            return None;
        }
        let is_special = |&mark: &u32| text[mark as usize] == quote || Some(text[mark as usize]) == format.escape;
        let closing = self.mark + 1 + self.marks[self.mark + 1..].iter().position(is_special)?;
        let (close, end) = (self.marks[closing] as usize, *self.marks.get(closing + 1)? as usize);
        let ends_here = end == close + 1 && (text[end] == format.delimiter || text[end] == format.line_end)
            || text[close + 1..=end] == *b"\r\n";
        (text[close] == quote && ends_here).then(|| {
            self.records.fields.push(((start as u32 + 1, (close - start - 1) as u32), Origin::Quoted));
            self.mark = closing + 2;
            end
        })
    }

    /// Takes any field, and returns where its separator is.
    fn rewrite(&mut self) -> Option<usize> {
        let (text, format, out) = (self.text, self.format, &mut self.records.rewritten);
        let (mut origin, start) = (Origin::Bare, out.len());
        // Where the quoted part ended, so that blanks after it can be dropped.
        let mut closed = None;
        let mut bytes = text[self.at..].iter();
        loop {
            let rest = bytes.as_slice();
            match *bytes.next()? {
                byte if byte == format.delimiter || byte == format.line_end => {
                    let is_escaped =
                        text.len() - rest.len() >= 2 && Some(text[text.len() - rest.len() - 2]) == format.escape;
                    if byte == b'\n' && out.len() > closed.unwrap_or(start) && out.last() == Some(&b'\r') && !is_escaped
                    {
                        out.pop();
                    }
                    if let Some(closed) = closed {
                        self.strays |= !out[closed..].trim_ascii().is_empty();
                        out.truncate(closed);
                    }
                    self.records.fields.push((self.records.rewritten_from(start), origin));
                    return Some(text.len() - rest.len());
                }
                byte if Some(byte) == format.escape => {
                    let after_marker = rest
                        .strip_prefix(format.null.as_bytes())
                        .filter(|_| format.null.len() > 1)
                        .and_then(<[u8]>::first);
                    if out.len() == start
                        && after_marker.is_some_and(|next| [format.delimiter, format.line_end, b'\r'].contains(next))
                    {
                        out.push(byte);
                    } else {
                        origin = Origin::Quoted;
                        out.push(*bytes.next()?);
                    }
                }
                quote
                    if format.is_quote(quote)
                        && origin == Origin::Bare
                        && out[start..].iter().all(|&blank| blank == b' ') =>
                {
                    out.truncate(start);
                    loop {
                        out.push(match *bytes.next()? {
                            byte if Some(byte) == format.escape => *bytes.next()?,
                            byte if byte != quote => byte,
                            _ if format.quoting != Quoting::Either && bytes.as_slice().first() == Some(&quote) => {
                                *bytes.next()?
                            }
                            _ => break,
                        });
                    }
                    (origin, closed) = (Origin::Quoted, Some(out.len()));
                }
                byte => out.push(byte),
            }
        }
    }
}

/// Says what is wrong with a line, and which option would put it right.
pub(super) fn mismatch(line: &[u8], found: usize, width: usize, format: &TextFormat, tolerance: &Tolerance) -> String {
    let option = |copy, table| tolerance.option(copy, table);
    let fits = |delimiter: &&u8| line.iter().filter(|byte| byte == delimiter).count() + 1 == width;
    let advice = match b",;\t|\x01"
        .iter()
        .filter(|&&other| other != format.delimiter && width > 1)
        .find(fits)
        .map(|delimiter| delimiter.escape_ascii())
    {
        _ if format.inferred.is_some() => {
            "correct the line, or give options after the path, such as (delimiter => ';', skip => 1)".into()
        }
        _ if format.encoding == Some(encoding_rs::UTF_16LE) && !line.iter().any(u8::is_ascii) => {
            "without a byte order mark it was read as UTF16LE; if it is big-endian, say UTF16BE".into()
        }
        _ if line.contains(&0)
            || line.iter().filter(|byte| byte.is_ascii_control()).count() > line.len() / 16 + width =>
        {
            format!(
                "the file is not UTF-8 text; if it is compressed, add {}",
                option("GZIP, BZIP2 or ZSTD", "the table property 'compression_type'")
            )
        }
        Some(other) => {
            let of_table = if format.quoting == Quoting::None {
                "FIELDS TERMINATED BY"
            } else {
                "the SerDe property 'separatorChar' ="
            };
            format!("add {} '{other}'", option("DELIMITER", of_table))
        }
        None if line.trim_ascii_end().contains(&b'\r') && found > width => {
            "the lines end in a carriage return alone; save them with line feeds".into()
        }
        None if line.contains(&b'"') && format.quoting == Quoting::None => {
            format!(
                "if fields are quoted, add {}",
                option("CSV", "ROW FORMAT SERDE 'org.apache.hadoop.hive.serde2.OpenCSVSerde'")
            )
        }
        None if found > width && tolerance.for_copy => "list the columns to load, or check the delimiter".into(),
        None => format!(
            "add {} for lines above the data, or {} for uneven lines",
            option("IGNOREHEADER", "the table property 'skip.header.line.count'"),
            option("FILLRECORD", "'column_count_mismatch_handling'")
        ),
    };
    let (delimiter, line) = (format.delimiter.escape_ascii(), expr::text::excerpt(line));
    format!("expected {width} columns separated by '{delimiter}', found {found} in {line}; {advice}")
}

impl Builder {
    /// Ends a record that has too few fields or too many.
    pub(super) fn uneven(&mut self, bytes: Range<usize>, fault: LineFault, mismatch: Mismatch) {
        if mismatch == Mismatch::Fill && self.is_short() {
            return self.keep(bytes);
        }
        self.blame(&bytes, fault);
        if mismatch == Mismatch::SetToNull { self.keep(bytes) } else { self.discard() }
    }
}
