//! An external table, as one statement sees it.

use std::fmt;
use std::sync::{Arc, OnceLock};

use columnar::source::{ColumnStatistics, Placement, ScanRequest, Source, Table, Zone};
use columnar::{Error, Field, Result, SqlType, Value, Vector, error};

use crate::parquet::{self, Footer, ParquetScan};
use crate::text::{self, TextScan};
use crate::{File, Lake, TextFormat};

#[derive(Clone, Debug)]
pub enum Format {
    /// Columns are found by name, ignoring case; or for COPY, by position.
    Parquet {
        by_position: bool,
    },
    Text(Arc<TextFormat>),
}

/// Where the files come from.
pub enum Files {
    /// Listed when first needed.
    Location(Lake),
    Listed(Vec<File>),
}

/// The declared columns, and after them the pseudo-columns `$path` and `$size`.
#[derive(Debug)]
pub(crate) struct Columns {
    fields: Vec<Field>,
    /// Which of them may not be NULL. Empty if all may.
    required: Vec<bool>,
}

impl Columns {
    pub fn declared(&self) -> &[Field] {
        &self.fields[..self.fields.len() - 2]
    }

    pub fn field(&self, column: usize) -> &Field {
        &self.fields[column]
    }

    /// The first row that is NULL although it may not be, and the error.
    pub fn first_missing(&self, column: usize, values: &Vector) -> Option<(usize, Error)> {
        let nulls = (self.required.get(column) == Some(&true) && values.entries().nulls.is_some())
            .then(|| values.flat().nulls)??;
        Some((
            nulls.iter().position(|valid| !valid)?,
            error!(Integrity, "the value is NULL, and the column is NOT NULL"),
        ))
    }

    /// The value of a pseudo-column.
    pub fn constant(&self, column: usize, file: &File) -> Option<Value> {
        column
            .checked_sub(self.declared().len())
            .map(|pseudo| if pseudo == 0 { (*file.url).into() } else { file.size.into() })
    }

    /// Whether the pruner lets some rows of a file through, given the zones of declared columns.
    pub fn may_match(&self, request: &ScanRequest, file: &File, zone: impl Fn(usize) -> Zone) -> bool {
        request.pruner.as_ref().is_none_or(|pruner| {
            let zone = |column: usize| {
                self.constant(column, file).map_or_else(|| zone(column), |value| Zone::of_value(&value))
            };
            let zones: Vec<_> = pruner.columns().iter().map(|&position| zone(request.columns[position])).collect();
            pruner.may_match(&zones.iter().collect::<Vec<_>>())
        })
    }
}

pub struct ExternalTable {
    name: String,
    location: String,
    columns: Arc<Columns>,
    format: Format,
    source: Files,
    /// The table property `numRows`, for when files give no count.
    declared_rows: Option<f64>,
    listed: OnceLock<Result<Vec<File>>>,
    footers: OnceLock<Result<Vec<Arc<Footer>>>>,
    estimated_rows: OnceLock<Result<f64>>,
}

impl ExternalTable {
    pub fn new(
        name: &str,
        location: &str,
        mut fields: Vec<Field>,
        format: Format,
        source: Files,
        declared_rows: Option<f64>,
    ) -> Self {
        fields.extend([Field::new("$path", SqlType::TEXT), Field::new("$size", SqlType::BigInt)]);
        let (listed, footers, estimated_rows) = Default::default();
        let columns = Arc::new(Columns { fields, required: Vec::new() });
        Self {
            name: name.into(),
            location: location.into(),
            columns,
            format,
            source,
            declared_rows,
            listed,
            footers,
            estimated_rows,
        }
    }

    /// Makes a NULL in some columns an error that says where in the files it is.
    pub fn requiring(self, required: Vec<bool>) -> Self {
        Self { columns: Arc::new(Columns { fields: self.columns.fields.clone(), required }), ..self }
    }

    /// Parquet files with no DDL. The columns are those of all the files together.
    pub fn infer(lake: &Lake, location: &str, fold_names: bool) -> Result<Self> {
        let files = lake.glob_files(location)?;
        let footers = parquet::footers(&files)?;
        let fields = parquet::infer_fields(&footers, fold_names)?;
        let table =
            Self::new(location, location, fields, Format::Parquet { by_position: false }, Files::Listed(files), None);
        Ok(Self { footers: Ok(footers).into(), ..table })
    }

    fn files(&self) -> Result<&[File]> {
        match &self.source {
            Files::Listed(files) => Ok(files),
            Files::Location(lake) => {
                self.listed.get_or_init(|| lake.location_files(&self.location)).as_deref().map_err(Clone::clone)
            }
        }
    }

    fn footers(&self) -> Result<&[Arc<Footer>]> {
        self.footers.get_or_init(|| parquet::footers(self.files()?)).as_deref().map_err(Clone::clone)
    }
}

impl fmt::Debug for ExternalTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl Table for ExternalTable {
    fn name(&self) -> &str {
        &self.name
    }

    fn fields(&self) -> &[Field] {
        &self.columns.fields
    }

    fn visible_fields(&self) -> usize {
        self.columns.declared().len()
    }

    fn placement(&self) -> Placement {
        let format = if let Format::Text(_) = self.format { "TEXT" } else { "PARQUET" };
        Placement::External { location: self.location.clone(), format }
    }

    fn estimated_rows(&self) -> Result<f64> {
        let estimate = || match (&self.format, self.declared_rows) {
            (Format::Parquet { .. }, _) => Ok(self.footers()?.iter().map(|footer| footer.rows() as f64).sum()),
            (_, Some(rows)) => Ok(rows),
            (Format::Text(format), None) => Ok(text::estimate_rows(self.files()?, format, self.columns.declared())),
        };
        self.estimated_rows.get_or_init(estimate).clone()
    }

    fn column_statistics(&self, column: usize) -> Result<ColumnStatistics> {
        match (&self.format, self.columns.declared().get(column)) {
            (Format::Parquet { by_position: false }, Some(field)) => Ok(parquet::statistics(self.footers()?, field)),
            _ => Ok(ColumnStatistics::default()),
        }
    }

    fn scan(&self, request: ScanRequest) -> Result<Arc<dyn Source>> {
        let columns = self.columns.clone();
        Ok(match &self.format {
            Format::Parquet { by_position } => {
                Arc::new(ParquetScan::new(self.files()?, self.footers()?, columns, *by_position, request)?)
            }
            Format::Text(format) => Arc::new(TextScan::new(self.files()?, columns, format.clone(), request)),
        })
    }
}
