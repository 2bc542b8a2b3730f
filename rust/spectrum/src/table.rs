//! An external table, as one statement sees it.

use std::fmt;
use std::sync::{Arc, OnceLock};

use columnar::source::{ColumnStatistics, Partitions, Placement, ScanRequest, Source, Summary, Table, Zone};
use columnar::{Array, Batch, Field, Result, Value};
use serde::{Deserialize, Serialize};

use crate::columns::{self, Columns};
use crate::scan::{DataFile, FileScan, Reading, Splits};
use crate::share::SharedTable;
use crate::{File, Lake, Layout, Listing, Matching, TextFormat, Tolerance, avro, footers, hadoop, orc, parquet, text};

/// What a partition is taken to hold while its files must not be listed.
const UNLISTED_PARTITION_ROWS: f64 = 1e6;
const ELEMENTS_PER_ROW: f64 = 4.0;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Format {
    Parquet,
    Orc,
    Avro {
        /// What to read the files as, if the table says.
        schema: Option<String>,
        /// COPY reads each record as a JSON document, with the options of this format.
        as_text: Option<Arc<TextFormat>>,
    },
    Text(Arc<TextFormat>),
    /// Its values are lines of text.
    SequenceFile(Arc<TextFormat>),
    /// Its fields are text, or in Hive's binary form.
    RcFile {
        text: Arc<TextFormat>,
        binary: bool,
    },
}

impl Format {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Parquet => "PARQUET",
            Self::Orc => "ORC",
            Self::Avro { .. } => "AVRO",
            Self::Text(text) if matches!(text.layout, Layout::Json { .. }) => "JSON",
            Self::Text(_) => "TEXT",
            Self::SequenceFile(_) => "SEQUENCEFILE",
            Self::RcFile { .. } => "RCFILE",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Partition {
    pub values: Vec<Value>,
    pub listing: Listing,
    /// Its files, if they have been listed already.
    pub files: Option<Arc<[File]>>,
}

/// Whether a file is part of the table.
type FileTest = dyn Fn(&File) -> bool + Send + Sync;

/// Everything about a table but where its files are.
#[derive(Clone, Serialize, Deserialize)]
pub struct Description {
    pub name: String,
    pub location: String,
    pub columns: Vec<Field>,
    pub keys: Vec<Field>,
    pub format: Format,
    pub matching: Matching,
    pub tolerance: Tolerance,
    /// The declared columns that may not be NULL.
    pub required: Vec<usize>,
    /// The table property `numRows`.
    pub rows: Option<f64>,
    #[serde(skip)]
    pub admits: Option<Arc<FileTest>>,
}

impl Description {
    pub fn new(name: &str, location: &str, columns: Vec<Field>, format: Format) -> Self {
        let (keys, matching, tolerance, required, rows, admits) = Default::default();
        Self {
            name: name.into(),
            location: location.into(),
            columns,
            keys,
            format,
            matching,
            tolerance,
            required,
            rows,
            admits,
        }
    }

    fn text(&self) -> Option<&TextFormat> {
        if let Format::Text(text) = &self.format { Some(text) } else { None }
    }

    /// Whether its types were guessed from some of its text.
    pub(crate) fn is_inferred(&self) -> bool {
        self.text().is_some_and(|text| text.inferred.is_some())
    }

    pub(crate) fn truncates(&self) -> bool {
        self.tolerance.too_long == crate::Remedy::Truncate || self.text().is_some_and(|text| text.truncate)
    }

    pub(crate) fn encoding_option(&self) -> &str {
        match self.text() {
            Some(text) if text.inferred.is_some() => "its encoding after the path, such as (encoding => 'latin1')",
            Some(_) => self.tolerance.option(
                "its ENCODING (UTF16 or ISO88591) or ACCEPTINVCHARS",
                "the table property 'serialization.encoding' or 'invalid_char_handling'",
            ),
            None => self.tolerance.option("ACCEPTINVCHARS", "the table property 'invalid_char_handling'"),
        }
    }
}

pub struct ExternalTable {
    description: Arc<Description>,
    columns: Arc<Columns>,
    lake: Lake,
    /// A table without partition keys has one.
    partitions: Vec<Partition>,
    all_partitions: usize,
    /// Whether a join may yet rule partitions out.
    unsettled: bool,
    files: OnceLock<Result<Vec<Arc<DataFile>>>>,
    footers: OnceLock<Result<Vec<Arc<parquet::Footer>>>>,
    estimated_rows: OnceLock<Result<f64>>,
}

impl ExternalTable {
    pub fn new(description: Description, lake: Lake, partitions: Vec<Partition>) -> Self {
        let columns = Arc::new(Columns::new(&description.columns, &description.keys));
        Self::over(Arc::new(description), columns, lake, partitions)
    }

    pub fn unpartitioned(description: Description, lake: Lake, listing: Listing) -> Self {
        Self::new(description, lake, vec![Partition { values: Vec::new(), listing, files: None }])
    }

    pub(crate) fn over(
        description: Arc<Description>,
        columns: Arc<Columns>,
        lake: Lake,
        partitions: Vec<Partition>,
    ) -> Self {
        let (files, footers, estimated_rows) = Default::default();
        Self {
            description,
            columns,
            lake,
            all_partitions: partitions.len(),
            partitions,
            unsettled: false,
            files,
            footers,
            estimated_rows,
        }
    }

    fn files(&self) -> Result<&[Arc<DataFile>]> {
        let list = || {
            let unlisted = self.partitions.iter().filter(|partition| partition.files.is_none());
            let mut listed = self
                .lake
                .all_files(&unlisted.map(|partition| partition.listing.clone()).collect::<Vec<_>>())?
                .into_iter();
            let mut files = Vec::new();
            for partition in &self.partitions {
                let keys: Arc<[Value]> = partition.values.as_slice().into();
                let own = partition.files.clone().or_else(|| listed.next()).unwrap_or_default();
                let admitted =
                    own.iter().filter(|file| self.description.admits.as_ref().is_none_or(|admits| admits(file)));
                files.extend(admitted.map(|file| Arc::new(DataFile { file: file.clone(), keys: keys.clone() })));
            }
            Ok(files)
        };
        self.files.get_or_init(list).as_deref().map_err(Clone::clone)
    }

    fn read_footers<F: footers::Footer>(&self) -> Result<Vec<Arc<F>>> {
        footers::read(&self.files()?.iter().map(|data| &data.file).collect::<Vec<_>>(), self.lake.workers())
    }

    fn parquet_footers(&self) -> Result<&[Arc<parquet::Footer>]> {
        self.footers.get_or_init(|| self.read_footers()).as_deref().map_err(Clone::clone)
    }

    /// Whether its rows are just those of Parquet files, with none dropped or repaired.
    fn is_parquet_as_stored(&self) -> bool {
        let tolerance = &self.description.tolerance;
        matches!(self.description.format, Format::Parquet) && !tolerance.drops_rows() && !tolerance.changes_values()
    }

    fn key_values(&self, key: usize) -> Array {
        Array::from_values(
            self.description.keys[key].ty.layout(),
            self.partitions.iter().map(|partition| &partition.values[key]),
        )
    }

    fn estimate_rows(&self) -> Result<f64> {
        let share = self.partitions.len() as f64 / self.all_partitions.max(1) as f64;
        Ok(match (&self.description.format, self.description.rows) {
            (_, rows) if self.unsettled => {
                rows.map_or(self.partitions.len() as f64 * UNLISTED_PARTITION_ROWS, |rows| rows * share)
            }
            (Format::Parquet, _) => self.parquet_footers()?.iter().map(|footer| footer.rows() as f64).sum(),
            (Format::Orc, _) => self.read_footers::<orc::Footer>()?.iter().map(|footer| footer.rows() as f64).sum(),
            (_, Some(rows)) => rows * share,
            (_, None) => text::estimate_rows(self.files()?.iter().map(|data| &data.file), self.columns.declared()),
        })
    }
}

impl fmt::Debug for ExternalTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl Table for ExternalTable {
    fn name(&self) -> &str {
        &self.description.name
    }

    fn fields(&self) -> &[Field] {
        &self.columns.fields
    }

    fn visible_fields(&self) -> usize {
        self.columns.keys().end
    }

    fn placement(&self) -> Placement {
        Placement::External { location: self.description.location.clone(), format: self.description.format.name() }
    }

    fn estimated_rows(&self) -> Result<f64> {
        let elements = if self.columns.unnested.is_some() { ELEMENTS_PER_ROW } else { 1.0 };
        self.estimated_rows.get_or_init(|| Ok(self.estimate_rows()? * elements)).clone()
    }

    fn column_statistics(&self, column: usize) -> Result<ColumnStatistics> {
        Ok(match (&self.columns.sources[column], &self.description.format) {
            (&columns::Source::PartitionKey(key), _) => {
                let distinct: std::collections::HashSet<_> =
                    self.partitions.iter().map(|partition| &partition.values[key]).collect();
                ColumnStatistics {
                    zone: Zone::of(&self.key_values(key)),
                    distinct: Some(distinct.len() as f64),
                    null_share: 0.0,
                }
            }
            (columns::Source::Stored(wanted), Format::Parquet) if !self.unsettled && wanted.in_element.is_none() => {
                parquet::statistics(self.parquet_footers()?, &self.description, wanted)
            }
            _ => ColumnStatistics::default(),
        })
    }

    fn summary(&self, columns: &[usize]) -> Result<Option<(u64, Vec<Summary>)>> {
        // COUNT(*) alone reads no page anyway, and as a scan it is logged.
        if columns.is_empty() || !self.is_parquet_as_stored() || self.columns.unnested.is_some() {
            return Ok(None);
        }
        let footers = self.parquet_footers()?;
        let summary = |&column: &usize| match &self.columns.sources[column] {
            columns::Source::Stored(wanted) => parquet::summary(footers, &self.description, wanted),
            _ => None,
        };
        let rows = footers.iter().map(|footer| footer.rows() as u64).sum();
        Ok(columns.iter().map(summary).collect::<Option<_>>().map(|summaries| (rows, summaries)))
    }

    fn may_read_twice(&self) -> bool {
        self.is_parquet_as_stored()
    }

    fn partitions(&self) -> Option<Partitions> {
        let keys = || {
            Batch::from_arrays((0..self.columns.keys().len()).map(|key| self.key_values(key)), self.partitions.len())
        };
        (!self.columns.keys().is_empty()).then(|| Partitions {
            columns: self.columns.keys(),
            keys: keys(),
            total: self.all_partitions,
        })
    }

    fn with_partitions(&self, kept: &[u32], may_go: bool) -> Option<Arc<dyn Table>> {
        let partitions: Vec<_> = kept.iter().map(|&index| self.partitions[index as usize].clone()).collect();
        let unsettled = may_go && partitions.len() > 1 && partitions.iter().any(|partition| partition.files.is_none());
        let table = Self::over(self.description.clone(), self.columns.clone(), self.lake.clone(), partitions);
        Some(Arc::new(Self { all_partitions: self.all_partitions, unsettled, ..table }))
    }

    fn unnested(&self, column: usize) -> Option<Arc<dyn Table>> {
        // Dropping an element would not drop its whole row.
        let is_direct = matches!(self.description.format, Format::Parquet) && !self.description.tolerance.drops_rows();
        let columns = Arc::new(self.columns.unnesting(column).filter(|_| is_direct)?);
        Some(Arc::new(Self::over(self.description.clone(), columns, self.lake.clone(), self.partitions.clone())))
    }

    fn scan(&self, request: ScanRequest) -> Result<Arc<dyn Source>> {
        let reading =
            Arc::new(Reading::new(self.description.clone(), &self.columns, request, self.lake.journal.clone()));
        let (mut splits, all) = (Splits::default(), self.files()?);
        let files = || Vec::from_iter(all.iter().filter(|file| reading.may_match(file, |_| Zone::default())).cloned());
        match &self.description.format {
            Format::Parquet => parquet::split(&reading, all.iter().zip(self.parquet_footers()?), &mut splits)?,
            Format::Orc => orc::split(&reading, all.iter().zip(self.read_footers()?), &mut splits)?,
            Format::Text(format) => text::split(&reading, &files(), format, &mut splits)?,
            Format::Avro { schema, as_text } => {
                splits.streams(&reading, &files(), &(schema.clone(), as_text.clone()), avro::open)
            }
            Format::SequenceFile(format) => splits.streams(&reading, &files(), format, hadoop::open_sequence_file),
            Format::RcFile { text, binary } => {
                splits.streams(&reading, &files(), &(text.clone(), *binary), hadoop::open_rcfile)
            }
        }
        let (description, columns, access) = (self.description.clone(), self.columns.clone(), self.lake.access.clone());
        Ok(Arc::new(FileScan::new(reading, splits, SharedTable { description, columns, access })))
    }
}
