//! From a stretch of text to rows, in any layout.

use std::ops::Range;

use columnar::{BLOCK_ROWS, Result, Value, Vector, error};

use super::fields::FieldParser;
use super::json::Extractor;
use super::records::{LineFault, Records};
use super::{Layout, Mismatch, Stretch, TextFormat, delimited, patterns};
use crate::Remedy;
use crate::block::{Delivery, Found, Rows};
use crate::scan::Reading;

/// The number of a line, given its row and how many line ends are before it in the stretch.
type Numbering<'a> = dyn Fn(usize, usize) -> Result<usize> + 'a;

pub(crate) struct Decoder {
    pub(super) format: TextFormat,
    /// How many fields a record has, and which of them each slot takes.
    width: usize,
    columns: Vec<Option<usize>>,
    parsers: Vec<FieldParser>,
    extractor: Option<Extractor>,
}

impl Decoder {
    pub fn new(reading: &Reading, format: TextFormat) -> Self {
        let decoder = Self {
            width: reading.table.columns.len(),
            columns: reading.wanted.iter().map(|wanted| Some(wanted.root)).collect(),
            parsers: reading.wanted.iter().map(|wanted| FieldParser::new(wanted.field.ty, &format)).collect(),
            extractor: None,
            format,
        };
        let Layout::Json { outer_array, dots_in_keys } = decoder.format.layout else { return decoder };
        Self { extractor: Some(Extractor::new(reading, outer_array, dots_in_keys)), ..decoder.by_slot() }
    }

    /// For records that have just the wanted fields.
    pub fn by_slot(self) -> Self {
        Self { columns: (0..self.columns.len()).map(Some).collect(), ..self }
    }

    /// For a file whose own header says which field each declared column is.
    pub(super) fn rearranged(self, width: usize, position: impl Fn(usize) -> Option<usize>) -> Self {
        Self { width, columns: self.columns.iter().map(|column| column.and_then(&position)).collect(), ..self }
    }

    /// `lines_before` is asked only if there is a fault.
    pub fn deliver(
        &self,
        stretch: Stretch,
        lines_before: &dyn Fn() -> Result<usize>,
        delivery: &mut Delivery,
    ) -> Result<bool> {
        let records = match (&self.format.layout, &self.extractor) {
            (_, Some(extractor)) => extractor.records(stretch.text),
            (Layout::FixedWidth(widths), _) => patterns::by_widths(stretch.text, widths, &self.format),
            (Layout::Regex(regex), _) => patterns::by_regex(stretch.text, regex, &self.format),
            _ => delimited::split(stretch, self.width, &self.format),
        };
        self.deliver_records(&records, &|_, line| Ok(lines_before()? + line + 1), delivery)
    }

    pub fn deliver_records(&self, records: &Records, numbering: &Numbering, delivery: &mut Delivery) -> Result<bool> {
        let mut block = TextRows { decoder: self, records, numbering, rows: 0..0, counted: Default::default() };
        for (bytes, fault) in &records.faults {
            self.report(&block, bytes, fault, delivery)?;
        }
        for start in (0..records.rows()).step_by(BLOCK_ROWS) {
            block.rows = start..records.rows().min(start + BLOCK_ROWS);
            if !delivery.rows(&mut block)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn report(&self, block: &TextRows, bytes: &Range<u32>, fault: &LineFault, delivery: &Delivery) -> Result<()> {
        let (tolerance, width) = (&delivery.reading.table.tolerance, self.width);
        let remedy = match (fault, self.format.mismatch) {
            (LineFault::Width(_) | LineFault::Unmatched, Mismatch::SetToNull) => Remedy::SetToNull,
            (LineFault::Width(_) | LineFault::Unmatched, Mismatch::DropRow) => Remedy::DropRow,
            _ => tolerance.other,
        };
        delivery.reading.report(delivery.data, remedy, || {
            let (number, line) = block.line_at(0, bytes.clone())?;
            let shown = expr::text::excerpt(line);
            let message = match (fault, &self.format.layout) {
                (LineFault::Width(_), Layout::FixedWidth(widths)) => {
                    format!("the widths add up to {} characters, which {shown} does not have", widths.iter().sum::<usize>())
                }
                (&LineFault::Width(found), _) => delimited::mismatch(line, found, width, &self.format, tolerance),
                (LineFault::Unmatched, _) => format!(
                    "{shown} does not match 'input.regex', or is not UTF-8; add the table property 'column_count_mismatch_handling' to let such lines pass"
                ),
                (LineFault::Other(message), _) => message.clone(),
            };
            let code = match *fault {
                LineFault::Width(found) if found > width => 1202,
                LineFault::Width(1) => 1214,
                LineFault::Width(_) => 1203,
                _ => 1216,
            };
            Ok(Found { line: Some((number, line)), value: None, position: None, code, cause: error!(Data, "{message}") })
        })
    }
}

struct TextRows<'a> {
    decoder: &'a Decoder,
    records: &'a Records,
    numbering: &'a Numbering<'a>,
    rows: Range<usize>,
    /// An offset, and the line ends before it. Faults mostly come in order.
    counted: std::cell::Cell<(usize, usize)>,
}

impl TextRows<'_> {
    fn line_at(&self, row: usize, bytes: Range<u32>) -> Result<(usize, &[u8])> {
        let (text, bytes) = (self.records.text.as_slice(), bytes.start as usize..bytes.end as usize);
        // Redshift gives a document's last line.
        let offset = if self.decoder.extractor.is_some() { bytes.end } else { bytes.start };
        let (from, before) = Some(self.counted.get()).filter(|(from, _)| *from <= offset).unwrap_or_default();
        let line = before + memchr::memchr_iter(self.decoder.format.line_end, &text[from..offset]).count();
        self.counted.set((offset, line));
        Ok(((self.numbering)(row, line)?, text[bytes].trim_ascii_end()))
    }
}

impl Rows for TextRows<'_> {
    fn len(&self) -> usize {
        self.rows.len()
    }

    fn values(&mut self, slot: usize, selection: Option<&[u32]>) -> Result<Vector> {
        let (parser, first) = (&self.decoder.parsers[slot], self.rows.start);
        let Some(column) = self.decoder.columns[slot] else {
            return Ok(Vector::constant(
                parser.ty().layout(),
                &Value::Null,
                selection.map_or(self.len(), <[u32]>::len),
            ));
        };
        let spans = match selection {
            Some(rows) => self.records.spans(column, rows.iter().map(|&row| first + row as usize)),
            None => self.records.spans(column, self.rows.clone()),
        };
        let origin = |index| self.records.origin(first + selection.map_or(index, |rows| rows[index] as usize), column);
        parser.parse(&self.records.text, &spans, &origin, &self.decoder.format).map(Vector::Flat)
    }

    fn raw_value(&self, slot: usize, row: usize) -> Vec<u8> {
        self.decoder.columns[slot]
            .map(|column| self.records.field(self.rows.start + row, column).to_vec())
            .unwrap_or_default()
    }

    fn position(&self, slot: usize, row: usize) -> Option<usize> {
        let (row, column) = (self.rows.start + row, self.decoder.columns[slot]?);
        let (line, (start, _)) = (self.records.bounds(row), self.records.spans(column, [row].into_iter())[0]);
        line.contains(&start).then(|| (start - line.start) as usize)
    }

    fn line(&self, row: usize) -> Result<Option<(usize, &[u8])>> {
        self.line_at(self.rows.start + row, self.records.bounds(self.rows.start + row)).map(Some)
    }
}
