//! Splits Parquet files into morsels, leaving out the row groups that statistics rule out.

use std::fs;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use columnar::arrow_io::import;
use columnar::source::{Block, Consumer, ScanRequest, Source, Zone};
use columnar::{BLOCK_ROWS, Result, Value, Vector};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};
use parquet::file::metadata::RowGroupMetaData;

use super::chunk::Chunk;
use super::column::PageDecoder;
use super::footer::FileColumn;
use super::{Footer, malformed};
use crate::read_ahead::{Fetched, Job, ReadAhead};
use crate::table::Columns;
use crate::{Converter, File};

/// Each split of a row group reads the dictionaries again, so none is made smaller than this.
const SPLIT_ROWS: usize = 1 << 17;

struct ScannedFile {
    file: File,
    footer: Arc<Footer>,
    /// For each requested column; `None` where the file lacks it.
    columns: Vec<Option<FileColumn>>,
}

struct Split {
    file: Arc<ScannedFile>,
    group: usize,
    rows: Range<usize>,
    job: usize,
}

pub(crate) struct ParquetScan {
    columns: Arc<Columns>,
    request: ScanRequest,
    splits: Vec<Split>,
    read_ahead: ReadAhead,
}

fn byte_range(group: &RowGroupMetaData, leaf: usize) -> Range<u64> {
    let (start, length) = group.column(leaf).byte_range();
    start..start + length
}

impl ScannedFile {
    fn new(
        file: &File,
        footer: &Arc<Footer>,
        columns: &Columns,
        by_position: bool,
        request: &ScanRequest,
    ) -> Result<Self> {
        let declared = columns.declared();
        if by_position && footer.width() != declared.len() {
            return Err(file.invalid(format_args!(
                "it has {} columns, and {} are being loaded",
                footer.width(),
                declared.len()
            )));
        }
        if !by_position && declared.iter().all(|field| footer.position(&field.name).is_none()) {
            let names: Vec<_> = footer.metadata.schema().fields().iter().map(|field| field.name().as_str()).collect();
            return Err(
                file.invalid(format_args!("it has none of the table's columns; its own are: {}", names.join(", ")))
            );
        }
        let find = |&column: &usize| {
            let position = declared
                .get(column)
                .and_then(|field| if by_position { Some(column) } else { footer.position(&field.name) });
            position.map_or(Ok(None), |position| footer.column(position, &declared[column]))
        };
        Ok(Self {
            file: file.clone(),
            footer: footer.clone(),
            columns: request.columns.iter().map(find).collect::<Result<_>>()?,
        })
    }
}

impl ParquetScan {
    pub fn new(
        files: &[File],
        footers: &[Arc<Footer>],
        columns: Arc<Columns>,
        by_position: bool,
        request: ScanRequest,
    ) -> Result<Self> {
        let mut groups = Vec::new();
        for (file, footer) in files.iter().zip(footers) {
            let scanned = Arc::new(ScannedFile::new(file, footer, &columns, by_position, &request)?);
            let before = groups.len();
            for (index, group) in footer.groups().iter().enumerate() {
                let zone = |column: usize| {
                    let found = request
                        .columns
                        .iter()
                        .position(|&wanted| wanted == column)
                        .and_then(|at| scanned.columns[at].as_ref());
                    found.map_or_else(|| Zone::of_value(&Value::Null), |column| column.zone(group))
                };
                match group.num_rows() as usize {
                    rows @ 1.. if columns.may_match(&request, file, zone) => {
                        groups.push((scanned.clone(), index, rows))
                    }
                    rows => request.counters.skipped_blocks.add(usize::from(rows > 0)),
                }
            }
            request.counters.files.add(usize::from(groups.len() > before));
        }
        let fair_share = (groups.iter().map(|(.., rows)| rows).sum::<usize>() / request.threads).max(SPLIT_ROWS);
        let (mut splits, mut jobs) = (Vec::new(), Vec::new());
        for (file, group, rows) in groups {
            let step =
                rows.div_ceil((rows * 2 / fair_share).clamp(1, rows.div_ceil(SPLIT_ROWS))).next_multiple_of(BLOCK_ROWS);
            let step = if request.threads == 1 { rows } else { step };
            let ranges =
                file.columns.iter().flatten().map(|column| byte_range(&file.footer.groups()[group], column.leaf));
            splits.extend((0..rows).step_by(step).map(|start| Split {
                file: file.clone(),
                group,
                rows: start..rows.min(start + step),
                job: jobs.len(),
            }));
            jobs.push(Job::new(&file.file, ranges.collect(), rows.div_ceil(step)));
        }
        Ok(Self { columns, request, splits, read_ahead: ReadAhead::new(jobs) })
    }
}

impl Source for ParquetScan {
    fn morsels(&self) -> usize {
        self.splits.len()
    }

    fn expected_rows(&self) -> usize {
        // Waiting for a server is worth a thread, however few the rows.
        self.splits
            .iter()
            .map(|split| split.rows.len().max(if split.file.file.is_remote() { SPLIT_ROWS } else { BLOCK_ROWS }))
            .sum()
    }

    fn read(&self, morsel: usize, consume: &mut Consumer<'_>) -> Result<()> {
        let split = &self.splits[morsel];
        let fetched = self.read_ahead.take(split.job)?;
        self.request.counters.splits.add(1);
        if split.rows.start == 0 {
            self.request.counters.bytes.add(fetched.iter().map(|(_, bytes)| bytes.len()).sum());
        }
        let readers = split.file.columns.iter().map(|_| None).collect();
        let mut block = GroupBlock {
            scan: self,
            split,
            local: split.file.file.open_local()?.map(Arc::new),
            fetched,
            readers,
            start: 0,
        };
        for start in split.rows.clone().step_by(BLOCK_ROWS) {
            block.start = start;
            if !consume(&mut block)? {
                break;
            }
        }
        Ok(())
    }
}

enum Decoder {
    Pages(Box<PageDecoder>),
    /// With the row that its next batch starts at.
    Arrow(ParquetRecordBatchReader, usize),
}

/// A window that moves down a split.
struct GroupBlock<'a> {
    scan: &'a ParquetScan,
    split: &'a Split,
    local: Option<Arc<fs::File>>,
    fetched: Fetched,
    /// Opened on first use: a filter may leave a column unread.
    readers: Vec<Option<(Decoder, Converter)>>,
    start: usize,
}

impl GroupBlock<'_> {
    fn open(&self, column: &FileColumn) -> Result<Decoder> {
        let footer = &self.split.file.footer;
        let group = &footer.groups()[self.split.group];
        let chunk = Chunk::new(
            byte_range(group, column.leaf),
            self.local.clone(),
            &self.fetched,
            self.scan.request.counters.clone(),
        );
        if let Some(plain) = column.plain.filter(|_| PageDecoder::handles(group.column(column.leaf))) {
            return Ok(Decoder::Pages(Box::new(PageDecoder::new(
                chunk,
                group.column(column.leaf),
                group.num_rows() as usize,
                plain,
            )?)));
        }
        let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(chunk, footer.metadata.clone())
            .with_row_groups(vec![self.split.group])
            .with_projection(ProjectionMask::leaves(footer.metadata.parquet_schema(), [column.leaf]))
            .with_batch_size(BLOCK_ROWS)
            .with_offset(self.start);
        Ok(Decoder::Arrow(reader.build().map_err(malformed)?, self.start))
    }

    fn decode(&mut self, position: usize, column: &FileColumn, selection: Option<&[u32]>) -> Result<Vector> {
        if self.readers[position].is_none() {
            self.readers[position] = Some((self.open(column)?, column.converter.clone()));
        }
        let (start, rows) = (self.start, self.rows());
        let (decoder, converter) = self.readers[position].as_mut().expect("it was just opened");
        let values = match decoder {
            Decoder::Pages(pages) => pages.read(start, rows)?,
            Decoder::Arrow(reader, next) => {
                let skipped = (start - std::mem::replace(next, start + BLOCK_ROWS)) / BLOCK_ROWS;
                // The Arrow reader panics on some damaged pages.
                let batch = catch_unwind(AssertUnwindSafe(|| reader.nth(skipped)))
                    .map_err(|_| malformed("a page is damaged"))?
                    .transpose()?;
                let batch =
                    batch.filter(|batch| batch.num_rows() >= rows).ok_or_else(|| malformed("a column ends early"))?;
                let mut values = batch.column(0).slice(0, rows);
                if column.plain == Some(super::plain::Plain::Text) {
                    let strict = arrow::compute::CastOptions { safe: false, ..Default::default() };
                    values = arrow::compute::cast_with_options(&values, &arrow::datatypes::DataType::Utf8, &strict)?;
                }
                Vector::Flat(import(&values)?)
            }
        };
        converter.apply(values.select(selection))
    }
}

impl Block for GroupBlock<'_> {
    fn rows(&self) -> usize {
        BLOCK_ROWS.min(self.split.rows.end - self.start)
    }

    fn column(&mut self, position: usize, selection: Option<&[u32]>) -> Result<Vector> {
        let (file, columns, column) = (&self.split.file, &self.scan.columns, self.scan.request.columns[position]);
        let field = columns.field(column);
        match &file.columns[position] {
            Some(stored) => {
                let checked =
                    |values| columns.first_missing(column, &values).map_or(Ok(values), |(_, cause)| Err(cause));
                self.decode(position, stored, selection)
                    .and_then(checked)
                    .map_err(|cause| file.footer.blame(&field.name, cause))
            }
            None => {
                let value = columns.constant(column, &file.file).unwrap_or_default();
                Ok(Vector::constant(field.ty.layout(), &value, selection.map_or(self.rows(), <[u32]>::len)))
            }
        }
    }
}
