//! Cuts text files into stretches of whole records.
//!
//! Where every line is a record, a split reads the lines that start within its bytes. Any other file is one split.

use std::io::{BufRead, BufReader, Cursor, Read};
use std::ops::Range;
use std::sync::Arc;

use columnar::{Result, error};
use parking_lot::Mutex;

use super::{Decoder, Layout, TextFormat, delimited, whole_documents};
use crate::block::Delivery;
use crate::codec::Input;
use crate::file::REQUEST_BYTES;
use crate::infer::Heading;
use crate::scan::{DataFile, PIECE_BYTES, Piece, Pieces, Reading, Split, Splits};
use crate::{Compression, File};

/// Read at a time, so that the text is still in cache when its fields are parsed.
const STRETCH_BYTES: usize = 160 << 10;
/// Fetched past a split's end, to finish its last line without another request.
const OVERLAP_BYTES: u64 = 16 << 10;
/// Sixteen times Redshift's limit on a row.
pub(crate) const RECORD_LIMIT: usize = 64 << 20;
const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

pub(crate) struct Stretch {
    pub text: Vec<u8>,
    /// How many line ends it has.
    pub lines: usize,
}

impl Stretch {
    pub fn new(text: Vec<u8>, line_end: u8) -> Self {
        Self { lines: memchr::memchr_iter(line_end, &text).count(), text }
    }
}

pub(crate) fn split(
    reading: &Arc<Reading>,
    files: &[Arc<DataFile>],
    format: &Arc<TextFormat>,
    splits: &mut Splits,
) -> Result<()> {
    let own = |file: &File| file.part.start..file.size.min(file.part.end);
    let bytes = files.iter().map(|data| own(&data.file)).map(|own| own.end - own.start).sum::<u64>()
        / (reading.request.threads as u64 * 4);
    let step = bytes.clamp(1 << 20, REQUEST_BYTES - OVERLAP_BYTES - 1);
    let decoder = Arc::new(Decoder::new(reading, (**format).clone()));
    for data in files {
        if format.compression_of(&data.file)? != Compression::None || !format.is_by_line() || format.encoding.is_some()
        {
            splits.streams(reading, std::slice::from_ref(data), &decoder, open_whole);
            continue;
        }
        let counter =
            Arc::new(LineCounter { file: data.file.clone(), line_end: format.line_end, counts: Mutex::default() });
        let own = own(&data.file);
        for bytes in own.clone().step_by(step as usize).map(|start| start..own.end.min(start + step)) {
            let (size, ahead) =
                (bytes.end - bytes.start, bytes.start.saturating_sub(1)..data.file.size.min(bytes.end + OVERLAP_BYTES));
            let (reading, decoder, counter, part) = (reading.clone(), decoder.clone(), counter.clone(), bytes.clone());
            let open = Box::new(move |fetched| {
                reading.request.counters.bytes.add(size as usize);
                let input = counter.file.reader(bytes.start.saturating_sub(1), fetched)?;
                Lines::open(&counter.file, decoder.clone(), input, Some((bytes.clone(), counter.clone())), &reading)
            });
            splits.add(data, part, size, vec![ahead], vec![Split { rows: size as usize / 16, readers: 1, open }]);
        }
    }
    Ok(())
}

/// Decompresses a file's bytes, and makes them UTF-8.
fn decoded(file: &File, format: &TextFormat, raw: Input) -> Result<Input> {
    let plain = format.compression_of(file)?.decoder(raw).map_err(|cause| file.damaged(cause))?;
    if format.encoding.is_none() && format.inferred.is_none() {
        return Ok(plain);
    }
    let mut transcoder = encoding_rs_io::DecodeReaderBytesBuilder::new();
    Ok(Box::new(
        transcoder.encoding(format.encoding).utf8_passthru(true).strip_bom(true).bom_override(true).build(plain),
    ))
}

/// Up to `bytes` of a file's text, and whether that is all of it.
pub(crate) fn head(file: &File, format: &TextFormat, bytes: usize) -> Result<(Vec<u8>, bool)> {
    let mut text = Vec::new();
    let input = decoded(file, format, file.reader(0, Default::default())?)?;
    let is_all = input.take(bytes as u64).read_to_end(&mut text).map_err(|cause| file.damaged(cause))? < bytes;
    Ok((text, is_all))
}

fn open_whole(reading: &Arc<Reading>, file: &File, decoder: &Arc<Decoder>, raw: Input) -> Result<Pieces> {
    let (format, mut input) = (&decoder.format, decoded(file, &decoder.format, raw)?);
    let Some(hints) = &format.inferred else { return Lines::open(file, decoder.clone(), input, None, reading) };
    let mut text = Vec::new();
    let is_all = (&mut input).take(PIECE_BYTES as u64).read_to_end(&mut text).map_err(|cause| file.damaged(cause))?
        < PIECE_BYTES;
    let own = if let Layout::Json { dots_in_keys, .. } = format.layout {
        let layout = Layout::Json { outer_array: text.trim_ascii_start().starts_with(b"["), dots_in_keys };
        Decoder::new(reading, TextFormat { layout, ..format.clone() })
    } else {
        let heading = Heading::of(&text, is_all, format, hints);
        let positions = heading.positions(&reading.table.columns).map_err(|cause| file.invalid(cause))?;
        Decoder::new(reading, heading.format.clone()).rearranged(heading.width, |column| positions[column])
    };
    Lines::open(file, Arc::new(own), Box::new(Cursor::new(text).chain(input)), None, reading)
}

/// Counts the lines before a split. That takes reading them, so it is done only for a fault, and once.
struct LineCounter {
    file: File,
    line_end: u8,
    /// The line ends before each offset that has been asked about.
    counts: Mutex<std::collections::BTreeMap<u64, usize>>,
}

impl LineCounter {
    fn before(&self, offset: u64) -> Result<usize> {
        let mut counts = self.counts.lock();
        let (mut at, mut count) = counts.range(..=offset).next_back().map_or((0, 0), |(&at, &count)| (at, count));
        while at < offset {
            let end = offset.min(at + REQUEST_BYTES);
            (at, count) = (end, count + memchr::memchr_iter(self.line_end, &self.file.read(at..end)?).count());
            counts.insert(at, count);
        }
        Ok(count)
    }
}

struct Lines {
    file: File,
    decoder: Arc<Decoder>,
    input: BufReader<Input>,
    /// The bytes after which it only finishes a line.
    left: u64,
    /// The start of a record.
    pending: Vec<u8>,
    /// Lines passed, and where the split's first one is if that is not the file's.
    lines: usize,
    origin: Option<(Arc<LineCounter>, u64)>,
}

impl Lines {
    fn open(
        file: &File,
        decoder: Arc<Decoder>,
        input: Input,
        part: Option<(Range<u64>, Arc<LineCounter>)>,
        reading: &Reading,
    ) -> Result<Pieces> {
        let input = BufReader::with_capacity(4096, input);
        let mut lines =
            Self { file: file.clone(), decoder, input, left: u64::MAX, pending: Vec::new(), lines: 0, origin: None };
        let start = match &part {
            Some((bytes, counter)) if bytes.start > 0 => {
                let start = bytes.start - 1 + lines.skip_line()?;
                lines.origin = Some((counter.clone(), start));
                start
            }
            _ => lines.skip_header(reading)?,
        };
        if let Some((bytes, _)) = part.filter(|(bytes, _)| bytes.end < file.size) {
            if bytes.start == 0 && start > bytes.end {
                return Err(file.invalid("its header lines are longer than the limit of 1 MB"));
            }
            lines.left = bytes.end.saturating_sub(start);
        }
        Ok(Box::new(move || lines.next_piece()))
    }

    fn skip_line(&mut self) -> Result<u64> {
        Ok(self.input.skip_until(self.decoder.format.line_end).map_err(|cause| self.file.damaged(cause))? as u64)
    }

    /// Returns how many bytes it had.
    fn skip_header(&mut self, reading: &Reading) -> Result<u64> {
        let (format, mut skipped) = (&self.decoder.format, 0);
        let head = self.input.fill_buf().map_err(|cause| self.file.damaged(cause))?;
        if head.starts_with(b"\xFF\xFE") || head.starts_with(b"\xFE\xFF") {
            let option = reading
                .table
                .tolerance
                .option("ENCODING UTF16", "the table property 'serialization.encoding'='UTF-16'");
            return Err(self.file.invalid(format_args!("it is UTF-16 text; save it as UTF-8, or add {option}")));
        } else if format.line_end == b'\n'
            && !head.contains(&b'\n')
            && head.trim_ascii_end().contains(&b'\r')
            && !matches!(format.layout, Layout::Json { .. })
        {
            return Err(self.file.invalid("its lines end in a carriage return alone; save them with line feeds"));
        } else if head.starts_with(BYTE_ORDER_MARK) {
            self.input.consume(BYTE_ORDER_MARK.len());
            skipped = BYTE_ORDER_MARK.len() as u64;
        }
        while self.lines < self.decoder.format.header_lines
            && let length @ 1.. = self.skip_line()?
        {
            (skipped, self.lines) = (skipped + length, self.lines + 1);
        }
        Ok(skipped)
    }

    /// Reads on until there is a whole record, or the end.
    fn next_text(&mut self) -> std::io::Result<Option<Vec<u8>>> {
        let (mut text, format) = (std::mem::take(&mut self.pending), &self.decoder.format);
        while text.len() <= RECORD_LIMIT {
            // Doubling keeps a record that spans many stretches from being scanned over and over.
            let wanted = self.left.min(STRETCH_BYTES.max(text.len()) as u64);
            text.reserve_exact(wanted as usize + 1);
            let read = (&mut self.input).take(wanted).read_to_end(&mut text)? as u64;
            self.left = if read < wanted { 0 } else { self.left - read };
            let is_open = |text: &[u8]| text.last().is_some_and(|&byte| byte != format.line_end);
            if self.left == 0 {
                if is_open(&text)
                    && (&mut self.input).take(RECORD_LIMIT as u64).read_until(format.line_end, &mut text)?
                        == RECORD_LIMIT
                {
                    break;
                }
                text.extend(is_open(&text).then_some(format.line_end));
                return Ok(Some(text));
            }
            let whole = match format.layout {
                Layout::Json { outer_array, .. } => whole_documents(&text, outer_array),
                _ => delimited::whole_records(&text, format),
            };
            if whole > 0 {
                self.pending = text.split_off(whole);
                return Ok(Some(text));
            }
        }
        Ok(None)
    }

    fn next_piece(&mut self) -> Result<Option<Piece>> {
        let (lines, origin, decoder) = (self.lines, self.origin.clone(), self.decoder.clone());
        let lines_before =
            move || Ok(lines + origin.as_ref().map_or(Ok(0), |(counter, start)| counter.before(*start))?);
        let Some(text) = self.next_text().map_err(|cause| self.file.damaged(cause))? else {
            let line = lines_before()? + 1;
            return Err(error!(
                Data,
                "file {}, line {line}: the record is longer than the limit of 64 MB; is a quote left open?",
                self.file.url
            ));
        };
        let stretch = Stretch::new(text, decoder.format.line_end);
        self.lines += stretch.lines;
        let is_empty = stretch.text.is_empty();
        Ok((!is_empty).then(|| {
            Box::new(move |delivery: &mut Delivery| decoder.deliver(stretch, &lines_before, delivery)) as Piece
        }))
    }
}
