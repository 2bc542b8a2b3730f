//! Splits text files into morsels. A split reads the lines that start within its bytes.

use std::io::{BufRead, BufReader, Read};
use std::ops::Range;
use std::sync::Arc;

use arrow::buffer::Buffer;
use bytes::Bytes;
use columnar::source::{Block, Consumer, ScanRequest, Source, Zone};
use columnar::{BLOCK_ROWS, Error, Result, Vector, error};

use super::fields::FieldParser;
use super::records::Records;
use super::{Compression, TextFormat};
use crate::File;
use crate::file::REQUEST_BYTES;
use crate::read_ahead::{Job, ReadAhead};
use crate::table::Columns;

/// Read at a time, so that the text is still in cache when its fields are parsed.
const STRETCH_BYTES: usize = 160 << 10;
/// Fetched past a split's end, to finish its last line without another request.
const OVERLAP_BYTES: u64 = 16 << 10;
/// Sixteen times Redshift's limit on a row.
const RECORD_LIMIT: usize = 64 << 20;
const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

pub(crate) struct TextScan {
    columns: Arc<Columns>,
    format: Arc<TextFormat>,
    request: ScanRequest,
    /// For each requested column; `None` for a pseudo-column.
    parsers: Vec<Option<FieldParser>>,
    splits: Vec<(File, Range<u64>)>,
    read_ahead: ReadAhead,
}

impl TextScan {
    pub fn new(files: &[File], columns: Arc<Columns>, format: Arc<TextFormat>, request: ScanRequest) -> Self {
        let files: Vec<_> =
            files.iter().filter(|file| columns.may_match(&request, file, |_| Zone::default())).collect();
        request.counters.files.add(files.len());
        let split_bytes = (files.iter().map(|file| file.size).sum::<u64>() / (request.threads as u64 * 4))
            .clamp(1 << 20, REQUEST_BYTES - OVERLAP_BYTES - 1);
        let split = |file: &&File| {
            let (file, step) = ((*file).clone(), if format.splits(file) { split_bytes } else { file.size });
            (0..file.size).step_by(step as usize).map(move |start| (file.clone(), start..file.size.min(start + step)))
        };
        let splits: Vec<_> = files.iter().flat_map(split).collect();
        let job = |(file, bytes): &(File, Range<u64>)| {
            let end = (bytes.end + OVERLAP_BYTES).min(bytes.start + REQUEST_BYTES).min(file.size);
            Job::new(file, Vec::from([Range { start: bytes.start.saturating_sub(1), end }]), 1)
        };
        let parser = |&column: &usize| columns.declared().get(column).map(|field| FieldParser::new(field.ty, &format));
        let parsers = request.columns.iter().map(parser).collect();
        Self { read_ahead: ReadAhead::new(splits.iter().map(job).collect()), parsers, splits, columns, format, request }
    }
}

impl Source for TextScan {
    fn morsels(&self) -> usize {
        self.splits.len()
    }

    fn expected_rows(&self) -> usize {
        self.splits
            .iter()
            .map(|(file, bytes)| {
                (bytes.end - bytes.start) as usize / 16 + if file.is_remote() { 1 << 17 } else { BLOCK_ROWS }
            })
            .sum()
    }

    fn read(&self, morsel: usize, consume: &mut Consumer<'_>) -> Result<()> {
        let (file, bytes) = &self.splits[morsel];
        let fetched = self.read_ahead.take(morsel)?.first().map(|(_, bytes)| bytes.clone()).unwrap_or_default();
        self.request.counters.splits.add(1);
        self.request.counters.bytes.add((bytes.end - bytes.start) as usize);
        let mut split = SplitReader::open(file, bytes.clone(), fetched, &self.format)?;
        let mut pending = Vec::new();
        loop {
            let last = split.fill(&mut pending)?;
            let whole = memchr::memrchr(self.format.line_end, &pending).map_or(0, |end| end + 1);
            let stretch = Buffer::from_vec(pending);
            let records =
                Records::split(stretch.slice_with_length(0, whole), self.columns.declared().len(), &self.format, last)
                    .map_err(|(line, fault)| split.blame(line, None, error!(Data, "{fault}")))?;
            for start in (0..records.rows()).step_by(BLOCK_ROWS) {
                let rows = start..records.rows().min(start + BLOCK_ROWS);
                if !consume(&mut TextBlock { scan: self, split: &split, records: &records, rows })? {
                    return Ok(());
                }
            }
            if last {
                return Ok(());
            }
            split.lines += records.lines;
            pending = stretch[records.consumed..].to_vec();
        }
    }
}

struct SplitReader<'a> {
    file: &'a File,
    format: &'a TextFormat,
    input: BufReader<Box<dyn Read>>,
    /// The offset of the first line that the split counts, and the bytes after which it only finishes a line.
    first_line: u64,
    left: u64,
    /// Lines before the present stretch.
    lines: usize,
}

impl<'a> SplitReader<'a> {
    fn open(file: &'a File, bytes: Range<u64>, fetched: Bytes, format: &'a TextFormat) -> Result<Self> {
        format.check_readable(file)?;
        let start = bytes.start.saturating_sub(1);
        let raw = file.reader(start, fetched)?;
        let input: Box<dyn Read> = match format.compression_of(file) {
            Compression::None => raw,
            Compression::Gzip => Box::new(flate2::read::MultiGzDecoder::new(raw)),
            Compression::Bzip2 => Box::new(bzip2::read::MultiBzDecoder::new(raw)),
            Compression::Zstd => Box::new(zstd::Decoder::new(raw)?),
        };
        let mut split =
            Self { file, format, input: BufReader::with_capacity(4096, input), first_line: 0, left: 0, lines: 0 };
        let mut skipped = 0;
        if bytes.start > 0 {
            skipped = split.skip_line()?;
            split.first_line = start + skipped;
        } else {
            let head = split.input.fill_buf().map_err(|cause| unreadable(file, cause))?;
            if head.starts_with(b"\xFF\xFE") || head.starts_with(b"\xFE\xFF") {
                return Err(file.invalid("it is UTF-16 text; save it as UTF-8"));
            } else if format.line_end == b'\n' && !head.contains(&b'\n') && head.trim_ascii_end().contains(&b'\r') {
                return Err(file.invalid("its lines end in a carriage return alone; save them with line feeds"));
            } else if head.starts_with(BYTE_ORDER_MARK) {
                split.input.consume(BYTE_ORDER_MARK.len());
                skipped = BYTE_ORDER_MARK.len() as u64;
            }
            while split.lines < format.header_lines
                && let length @ 1.. = split.skip_line()?
            {
                skipped += length;
                split.lines += 1;
            }
            if bytes.end < file.size && skipped > bytes.end {
                return Err(file.invalid("its header lines are longer than the limit of 1 MB"));
            }
        }
        split.left = if bytes.end == file.size { u64::MAX } else { bytes.end.saturating_sub(start + skipped) };
        Ok(split)
    }

    fn skip_line(&mut self) -> Result<u64> {
        Ok(self.input.skip_until(self.format.line_end).map_err(|cause| unreadable(self.file, cause))? as u64)
    }

    /// Appends the next stretch. Returns whether it is the last, which then ends with a line end.
    fn fill(&mut self, text: &mut Vec<u8>) -> Result<bool> {
        if text.len() > RECORD_LIMIT {
            return Err(self.blame(
                0,
                None,
                error!(Data, "the record is longer than the limit of 64 MB; is a quote left open?"),
            ));
        }
        // Doubling keeps a record that spans many stretches from being scanned over and over.
        let wanted = self.left.min(STRETCH_BYTES.max(text.len()) as u64);
        text.reserve_exact(wanted as usize + 1);
        let read =
            (&mut self.input).take(wanted).read_to_end(text).map_err(|cause| unreadable(self.file, cause))? as u64;
        self.left -= read;
        let last = self.left == 0 || read < wanted;
        let is_open = |text: &[u8]| text.last().is_some_and(|&byte| byte != self.format.line_end);
        if last && is_open(text) {
            let rest = (&mut self.input).take(RECORD_LIMIT as u64).read_until(self.format.line_end, text);
            if rest.map_err(|cause| unreadable(self.file, cause))? == RECORD_LIMIT {
                return self.fill(text);
            }
            text.extend(is_open(text).then_some(self.format.line_end));
        }
        Ok(last)
    }

    /// Says where an error is. Only now are the lines before the split counted.
    fn blame(&self, line: usize, column: Option<&str>, cause: Error) -> Error {
        let count = |start: u64| {
            let bytes = self.file.read(start..self.first_line.min(start + REQUEST_BYTES))?;
            Ok(memchr::memchr_iter(self.format.line_end, &bytes).count())
        };
        let line = match (0..self.first_line).step_by(REQUEST_BYTES as usize).map(count).sum::<Result<usize>>() {
            Ok(before) => before + self.lines + line + 1,
            Err(failure) => return failure,
        };
        let Some(column) = column else { return cause.within(format_args!("file {}, line {line}", self.file.url)) };
        let header =
            if self.format.for_copy { "IGNOREHEADER 1" } else { "the table property 'skip.header.line.count'='1'" };
        let advice = if line == 1 { format!("; if this line is a header, add {header}") } else { String::new() };
        Error::new(cause.kind(), format!("file {}, line {line}, column \"{column}\": {cause}{advice}", self.file.url))
    }
}

fn unreadable(file: &File, cause: std::io::Error) -> Error {
    cause.downcast().unwrap_or_else(|cause: std::io::Error| match cause.raw_os_error() {
        Some(_) => error!(Operational, "cannot read {}: {cause}", file.url),
        None => file.invalid(format_args!("it is truncated, damaged or not compressed as expected: {cause}")),
    })
}

struct TextBlock<'a> {
    scan: &'a TextScan,
    split: &'a SplitReader<'a>,
    records: &'a Records,
    rows: Range<usize>,
}

impl Block for TextBlock<'_> {
    fn rows(&self) -> usize {
        self.rows.len()
    }

    fn column(&mut self, position: usize, selection: Option<&[u32]>) -> Result<Vector> {
        let (columns, column) = (&self.scan.columns, self.scan.request.columns[position]);
        let (field, count) = (columns.field(column), selection.map_or(self.rows.len(), <[u32]>::len));
        let Some(parser) = &self.scan.parsers[position] else {
            return Ok(Vector::constant(
                field.ty.layout(),
                &columns.constant(column, self.split.file).unwrap_or_default(),
                count,
            ));
        };
        let first = self.rows.start;
        let row = move |index: usize| first + selection.map_or(index, |rows| rows[index] as usize);
        let spans = match selection {
            Some(rows) => self.records.spans(column, rows.iter().map(|&row| first + row as usize)),
            None => self.records.spans(column, self.rows.clone()),
        };
        let origin = |index| self.records.origin(row(index), column);
        let values = parser.parse(&self.records.text, &spans, &origin, &self.scan.format).map(Vector::Flat);
        values
            .and_then(|values| columns.first_missing(column, &values).map_or(Ok(values), Err))
            .map_err(|(index, cause)| self.split.blame(self.records.line(row(index)), Some(&field.name), cause))
    }
}
