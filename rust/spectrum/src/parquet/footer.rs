//! Footers: their cache, and the columns and statistics that they describe.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use arrow::datatypes::DataType;
use columnar::arrow_io::sql_type;
use columnar::source::{ColumnStatistics, Zone};
use columnar::{Field, Layout, Result, SqlType, Value, Vector, trim_blanks};
use expr::Expr;
use parking_lot::Mutex;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::SortOrder;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaDataReader, RowGroupMetaData};

use super::plain::Plain;
use crate::file::fetch_all;
use crate::{Converter, File};

/// Enough for most footers, so that one request fetches them.
const TAIL_BYTES: u64 = 64 << 10;
const CACHE_BYTES: usize = 256 << 20;
/// How many footers are held undecoded at once.
const FILES_AT_ONCE: usize = 256;
/// Writers give up on a dictionary at about a megabyte, so a much smaller one holds every value.
const WHOLE_DICTIONARY_BYTES: i64 = 400_000;

#[derive(Debug)]
pub(crate) struct Footer {
    pub url: Arc<str>,
    pub metadata: ArrowReaderMetadata,
    /// Top-level fields by lower-case name.
    by_name: HashMap<String, Vec<usize>>,
    /// Each top-level field's first leaf column.
    leaves: Vec<usize>,
}

/// A column of a file, and how to read it as a declared type.
pub(super) struct FileColumn {
    pub leaf: usize,
    /// `None` if only the Arrow reader can decode it.
    pub plain: Option<Plain>,
    pub converter: Converter,
    stored: SqlType,
    declared: SqlType,
}

#[derive(Default)]
struct Cache {
    footers: HashMap<(Arc<str>, Arc<str>), Arc<Footer>>,
    bytes: usize,
}

static CACHE: LazyLock<Mutex<Cache>> = LazyLock::new(Mutex::default);

pub(crate) fn footers(files: &[File]) -> Result<Vec<Arc<Footer>>> {
    let key = |file: &File| (file.url.clone(), file.version.clone());
    let cache = CACHE.lock();
    let mut footers: Vec<_> = files.iter().map(|file| cache.footers.get(&key(file)).cloned()).collect();
    drop(cache);
    let missing: Vec<_> = (0..files.len()).filter(|&index| footers[index].is_none()).collect();
    for indices in missing.chunks(FILES_AT_ONCE) {
        let tails: Vec<_> = indices
            .iter()
            .map(|&index| (&files[index], files[index].size.saturating_sub(TAIL_BYTES)..files[index].size))
            .collect();
        for (&index, tail) in indices.iter().zip(fetch_all(&tails)?) {
            let footer = Arc::new(Footer::parse(&files[index], &tail)?);
            let mut cache = CACHE.lock();
            if cache.bytes > CACHE_BYTES {
                *cache = Cache::default();
            }
            cache.bytes += footer.metadata.metadata().memory_size();
            cache.footers.insert(key(&files[index]), footer.clone());
            footers[index] = Some(footer);
        }
    }
    Ok(footers.into_iter().flatten().collect())
}

impl Footer {
    fn parse(file: &File, tail: &[u8]) -> Result<Self> {
        let Some((body, &[a, b, c, d, b'P', b'A', b'R', b'1'])) = tail.split_last_chunk() else {
            return Err(file.invalid("it is truncated or is not a Parquet file: it does not end in PAR1"));
        };
        let length = u32::from_le_bytes([a, b, c, d]);
        let start = (file.size - 8)
            .checked_sub(length.into())
            .ok_or_else(|| file.invalid("it is truncated: its footer is longer than it is"))?;
        let metadata = match body.len().checked_sub(length as usize) {
            Some(at) => ParquetMetaDataReader::decode_metadata(&body[at..]),
            None => ParquetMetaDataReader::decode_metadata(&file.read(start..file.size - 8)?),
        };
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let metadata = metadata
            .and_then(|metadata| ArrowReaderMetadata::try_new(Arc::new(metadata), options))
            .map_err(|cause| file.invalid(cause))?;
        let in_file = |chunk: &ColumnChunkMetaData| {
            let first = chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset());
            first >= 0
                && chunk.compressed_size() >= 0
                && first.saturating_add(chunk.compressed_size()) as u64 <= file.size
        };
        if !metadata
            .metadata()
            .row_groups()
            .iter()
            .all(|group| group.num_rows() >= 0 && group.columns().iter().all(in_file))
        {
            return Err(file.invalid("it is truncated or damaged: a column lies outside it"));
        }
        let mut by_name: HashMap<_, Vec<_>> = HashMap::new();
        let fields = metadata.schema().fields();
        fields
            .iter()
            .enumerate()
            .for_each(|(position, field)| by_name.entry(field.name().to_lowercase()).or_default().push(position));
        let schema = metadata.parquet_schema();
        let mut leaves = vec![0; schema.root_schema().get_fields().len()];
        (0..schema.num_columns()).rev().for_each(|leaf| leaves[schema.get_column_root_idx(leaf)] = leaf);
        Ok(Self { url: file.url.clone(), metadata, by_name, leaves })
    }

    pub fn groups(&self) -> &[RowGroupMetaData] {
        self.metadata.metadata().row_groups()
    }

    pub fn rows(&self) -> i64 {
        self.groups().iter().map(RowGroupMetaData::num_rows).sum()
    }

    pub fn width(&self) -> usize {
        self.metadata.schema().fields().len()
    }

    /// The field of that name: the same in case if there is one, else in any case.
    pub fn position(&self, name: &str) -> Option<usize> {
        let alike = self.by_name.get(&name.to_lowercase())?;
        alike.iter().find(|&&position| self.metadata.schema().field(position).name() == name).or(alike.first()).copied()
    }

    /// Says which file and column an error is about.
    pub fn blame(&self, column: &str, cause: columnar::Error) -> columnar::Error {
        cause.within(format_args!("file {}, column \"{column}\"", self.url))
    }

    /// `None` for a column that holds nothing but NULL.
    pub(super) fn column(&self, position: usize, declared: &Field) -> Result<Option<FileColumn>> {
        let (data_type, leaf) = (self.metadata.schema().field(position).data_type(), self.leaves[position]);
        let describe = || {
            let stored = sql_type(data_type)?;
            let plain = Plain::of(&self.metadata.parquet_schema().column(leaf), data_type, declared.ty);
            let stored = if plain == Some(Plain::Text) { SqlType::TEXT } else { stored };
            Ok(FileColumn {
                leaf,
                plain,
                converter: Converter::new(stored, declared.ty)?,
                stored,
                declared: declared.ty,
            })
        };
        (*data_type != DataType::Null).then(describe).transpose().map_err(|cause| self.blame(&declared.name, cause))
    }
}

impl FileColumn {
    pub fn zone(&self, group: &RowGroupMetaData) -> Zone {
        let chunk = group.column(self.leaf);
        let Some(statistics) = chunk.statistics() else { return Zone::default() };
        let same_order = self.stored.is_text() == self.declared.is_text() && self.declared != SqlType::Boolean
            || self.stored == self.declared;
        // Old writers compared everything as signed numbers or signed bytes.
        let signed = chunk.column_descr().sort_order() == SortOrder::SIGNED
            && !matches!(self.plain, Some(Plain::BigEndian { .. }));
        let trusted = same_order && (signed || !statistics.is_min_max_deprecated());
        let bound = |bytes: Option<&[u8]>| {
            let stored = self.plain?.statistic(bytes.filter(|_| trusted)?)?;
            let converted = if self.stored.is_text() {
                stored
            } else {
                self.converter.clone().apply(Vector::Flat(stored)).ok()?.flat()
            };
            Some(converted.value(0)).filter(|value| !matches!(value, Value::Float(float) if float.is_nan()))
        };
        let (mut min, mut max) = (bound(statistics.min_bytes_opt()), bound(statistics.max_bytes_opt()));
        if self.stored.is_float() {
            // Statistics leave out NaN, which SQL sorts highest.
            max = None;
        } else if let Some(text) = min.as_ref().and_then(Value::as_text) {
            // A declared length may cut trailing blanks off.
            min = Some(trim_blanks(text.split(|c| c < ' ').next().unwrap_or_default()).into());
        }
        let nulls = statistics.null_count_opt();
        let may_have_nulls = nulls != Some(0) && chunk.column_descr().max_def_level() > 0;
        Zone {
            min: min.into(),
            max: max.into(),
            may_have_nulls,
            may_have_values: nulls != Some(group.num_rows() as u64),
        }
    }

    fn distinct(&self, group: &RowGroupMetaData) -> Option<f64> {
        let chunk = group.column(self.leaf);
        let from_dictionary = || {
            let bytes = chunk.data_page_offset() - chunk.dictionary_page_offset()?;
            let guess = (bytes - 14).max(1) as f64 / if self.stored.layout() == Layout::Text { 7.0 } else { 4.0 };
            (bytes < WHOLE_DICTIONARY_BYTES).then_some(guess.max(2.0))
        };
        let distinct = chunk
            .statistics()
            .and_then(|statistics| statistics.distinct_count_opt())
            .map(|count| count as f64)
            .or_else(from_dictionary)?;
        // Values that hardly repeat within a row group say nothing about the next.
        (distinct * 3.0 < group.num_rows() as f64).then_some(distinct)
    }
}

pub(crate) fn statistics(footers: &[Arc<Footer>], field: &Field) -> ColumnStatistics {
    const SAMPLED_GROUPS: usize = 64;
    let mut zone = Zone::EMPTY;
    let (mut rows, mut nulls, mut distinct) = (0, 0, Some(1.0f64));
    let mut sampled: Vec<_> =
        footers.iter().flat_map(|footer| footer.groups().iter().map(move |group| (footer, group))).collect();
    let last = sampled.pop();
    for (footer, group) in sampled.iter().copied().step_by(sampled.len() / SAMPLED_GROUPS + 1).chain(last) {
        rows += group.num_rows() as u64;
        match footer.position(&field.name).and_then(|position| footer.column(position, field).ok()?) {
            Some(column) => {
                zone.include(&column.zone(group));
                nulls += group
                    .column(column.leaf)
                    .statistics()
                    .and_then(|statistics| statistics.null_count_opt())
                    .unwrap_or(0);
                distinct = distinct.zip(column.distinct(group)).map(|(a, b)| a.max(b));
            }
            None => nulls += group.num_rows() as u64,
        }
    }
    ColumnStatistics { zone, distinct, null_share: nulls as f64 / rows.max(1) as f64 }
}

/// The columns of all the files, each with a type that holds what any of them has.
pub(crate) fn infer_fields(footers: &[Arc<Footer>], fold_names: bool) -> Result<Vec<Field>> {
    let mut fields: Vec<Field> = Vec::new();
    let mut positions = HashMap::new();
    for footer in footers {
        if let Some((name, _)) = footer.by_name.iter().find(|(_, alike)| alike.len() > 1) {
            return Err(footer
                .blame(name, columnar::error!(Data, "the file has more than one column of this name, ignoring case")));
        }
        for stored in footer.metadata.schema().fields() {
            let name = if fold_names { stored.name().to_ascii_lowercase() } else { stored.name().clone() };
            // A column that cannot be read fails only the queries that use it.
            let ty = sql_type(stored.data_type())
                .ok()
                .filter(|_| *stored.data_type() != DataType::Null)
                .unwrap_or(SqlType::Unknown);
            let position = *positions.entry(name.to_lowercase()).or_insert_with(|| {
                fields.push(Field::new(&name, ty));
                fields.len() - 1
            });
            let known = &mut fields[position].ty;
            if *known != ty {
                let both = expr::coerce::unify(vec![Expr::null(*known), Expr::null(ty)], "the files'");
                *known = both.map_err(|cause| footer.blame(&name, cause))?[0].ty;
            }
        }
    }
    fields.iter_mut().filter(|field| field.ty == SqlType::Unknown).for_each(|field| field.ty = SqlType::TEXT);
    Ok(fields)
}
