//! Footers, and the columns and statistics that they describe.

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::DataType;
use bytes::Bytes;
use columnar::source::{ColumnStatistics, Summary, Zone};
use columnar::{Layout, Result, SqlType, Value, Vector, trim_blanks};
use expr::nested::imported_type;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::SortOrder;
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData,
};

use super::plain::Plain;
use crate::columns::{FileSchema, Wanted};
use crate::stored::Converter;
use crate::{Description, File, Remedy, footers};

/// Writers give up on a dictionary at about a megabyte, so a much smaller one holds every value.
const WHOLE_DICTIONARY_BYTES: i64 = 400_000;

#[derive(Debug)]
pub(crate) struct Footer {
    pub metadata: ArrowReaderMetadata,
    pub schema: FileSchema,
    /// Each top-level field's leaf columns.
    pub(super) leaves: Vec<Range<usize>>,
}

/// A column of a file, and how to read it as a declared type.
pub(super) struct FileColumn {
    pub leaves: Range<usize>,
    /// `None` if only the Arrow reader can decode it.
    pub plain: Option<Plain>,
    pub stored: SqlType,
    declared: SqlType,
    converter: Converter,
}

/// Some writers leave the file's count at 0, and the Arrow reader goes by it.
fn with_rows_counted(metadata: ParquetMetaData) -> ParquetMetaData {
    let (file, rows) = (
        metadata.file_metadata(),
        metadata.row_groups().iter().fold(0, |rows, group| group.num_rows().saturating_add(rows)),
    );
    if file.num_rows() == rows {
        return metadata;
    }
    let (writer, orders) = (file.created_by().map(String::from), file.column_orders().cloned());
    ParquetMetaData::new(
        FileMetaData::new(file.version(), rows, writer, None, file.schema_descr_ptr(), orders),
        metadata.row_groups().into(),
    )
}

impl footers::Footer for Footer {
    fn parse(file: &File, tail: Bytes) -> Result<Self> {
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
            .and_then(|metadata| ArrowReaderMetadata::try_new(Arc::new(with_rows_counted(metadata)), options))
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
            .all(|group| u32::try_from(group.num_rows()).is_ok() && group.columns().iter().all(in_file))
        {
            return Err(file.invalid("it is truncated or damaged: a column lies outside it"));
        }
        let schema = metadata.parquet_schema();
        let mut leaves = vec![0..0; schema.root_schema().get_fields().len()];
        for leaf in 0..schema.num_columns() {
            let own = &mut leaves[schema.get_column_root_idx(leaf)];
            *own = if own.end == 0 { leaf } else { own.start }..leaf + 1;
        }
        // A group without leaves is no field.
        leaves.retain(|own| !own.is_empty());
        Ok(Self { schema: FileSchema::new(metadata.schema().clone()), metadata, leaves })
    }

    fn memory(&self) -> usize {
        self.metadata.metadata().memory_size()
    }
}

impl Footer {
    pub fn groups(&self) -> &[RowGroupMetaData] {
        self.metadata.metadata().row_groups()
    }

    pub fn rows(&self) -> i64 {
        self.groups().iter().map(RowGroupMetaData::num_rows).sum()
    }

    /// `None` for a column that the file lacks, or that holds nothing but NULL.
    pub(super) fn column(&self, table: &Description, wanted: &Wanted) -> Result<Option<FileColumn>> {
        let Some(position) = self.schema.position(&table.columns, wanted.root, &table.matching) else {
            return Ok(None);
        };
        let Some(data_type) = self.schema.data_type(position, &wanted.path) else { return Ok(None) };
        let (schema, declared) = (self.metadata.parquet_schema(), wanted.field.ty);
        let is_within = |leaf: &usize| {
            let column = schema.column(*leaf);
            let names = column.path().parts().iter().skip(1).map(|name| name.to_lowercase());
            names.take(wanted.path.len()).eq(wanted.path.iter().map(|name| name.to_lowercase()))
        };
        let mut within = self.leaves[position].clone().filter(is_within);
        let leaves =
            within.next().map_or(self.leaves[position].clone(), |first| first..within.next_back().unwrap_or(first) + 1);
        // Some writers do not mark their text as text. Text that may need repair is read as bytes.
        let as_text =
            if declared.is_text() { table.tolerance.not_utf8 == Remedy::Fail } else { *data_type == DataType::Utf8 };
        let plain = Plain::of(&schema.column(leaves.start), data_type, as_text).filter(|_| is_within(&leaves.start));
        let stored = match plain {
            Some(Plain::Text) => SqlType::TEXT,
            Some(Plain::Bytes) => SqlType::Varbyte(SqlType::MAX_VARBYTE),
            _ => imported_type(data_type)?,
        };
        Ok(Some(FileColumn { leaves, plain, stored, declared, converter: Converter::new(stored, declared)? }))
    }
}

/// A bound below text that a declared length may have cut trailing blanks off.
pub(crate) fn least_text(text: &str) -> Value {
    trim_blanks(text.split(|c| c < ' ').next().unwrap_or_default()).into()
}

impl FileColumn {
    /// The least and greatest value as the declared type, from how a file's statistics hold them.
    pub fn bounds(&self, [min, max]: [Option<&[u8]>; 2]) -> (Value, Value) {
        let same_order = self.stored.is_text() == self.declared.is_text() && self.declared != SqlType::Boolean
            || self.stored == self.declared;
        let bound = |bytes: Option<&[u8]>| {
            let stored = self.plain?.statistic(bytes.filter(|_| same_order)?)?;
            let is_same = self.stored.is_text() || self.stored == self.declared;
            let converted =
                if is_same { stored } else { self.converter.clone().apply(Vector::Flat(stored)).ok()?.flat() };
            Some(converted.value(0)).filter(|value| !matches!(value, Value::Float(float) if float.is_nan()))
        };
        let min = Value::from(bound(min));
        // Statistics leave out NaN, which SQL sorts highest.
        (min.as_text().map(least_text).unwrap_or(min), bound(max).filter(|_| !self.stored.is_float()).into())
    }

    pub fn zone(&self, group: &RowGroupMetaData) -> Zone {
        let chunk = group.column(self.leaves.start);
        let is_nested = self.leaves.len() > 1
            || chunk.column_descr().max_rep_level() > 0
            || self.plain.is_none() && self.stored.is_text();
        let Some(statistics) = chunk.statistics().filter(|_| !is_nested) else { return Zone::default() };
        // Old writers compared everything as signed numbers or signed bytes.
        let signed = chunk.column_descr().sort_order() == SortOrder::SIGNED
            && !matches!(self.plain, Some(Plain::BigEndian { .. }));
        let trusted = signed || !statistics.is_min_max_deprecated();
        let (min, max) = self
            .bounds([statistics.min_bytes_opt(), statistics.max_bytes_opt()].map(|bound| bound.filter(|_| trusted)));
        let nulls = statistics.null_count_opt();
        let may_have_nulls = nulls != Some(0) && chunk.column_descr().max_def_level() > 0;
        Zone { min, max, may_have_nulls, may_have_values: nulls != Some(group.num_rows() as u64) }
    }

    /// `None` unless the statistics hold the very least and greatest value, and count the NULLs.
    fn summary(&self, group: &RowGroupMetaData) -> Option<Summary> {
        let statistics = group.column(self.leaves.start).statistics().filter(|_| self.plain.is_some())?;
        let (zone, nulls) = (self.zone(group), statistics.null_count_opt()?);
        let is_exact = statistics.min_is_exact() && statistics.max_is_exact() && !self.stored.is_text();
        let is_known = !zone.may_have_values || is_exact && !zone.min.is_null() && !zone.max.is_null();
        (is_known && nulls <= group.num_rows() as u64).then_some(Summary { zone, nulls })
    }

    /// The bytes that the file would have for a value, where only one stored value reads as it.
    pub fn stored_bytes(&self, value: &Value) -> Option<Vec<u8>> {
        let is_exact = self.stored == self.declared
            || self.stored.digits().zip(self.declared.digits()).is_some_and(|(a, b)| a.1 == b.1);
        match (self.plain.filter(|_| is_exact)?, value.as_int()?) {
            (Plain::Int32, value) => Some((value as i32).to_le_bytes().into()),
            (Plain::Int64 | Plain::Ticks(arrow::datatypes::TimeUnit::Microsecond), value) => {
                Some(value.to_le_bytes().into())
            }
            _ => None,
        }
    }

    fn distinct(&self, group: &RowGroupMetaData) -> Option<f64> {
        let chunk = group.column(self.leaves.start);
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

/// A column's exact bounds and NULLs in all the files, if each has them.
pub(crate) fn summary(footers: &[Arc<Footer>], table: &Description, wanted: &Wanted) -> Option<Summary> {
    let mut all = Summary { zone: Zone::EMPTY, nulls: 0 };
    for footer in footers {
        let column = footer.column(table, wanted).ok()??;
        for group in footer.groups().iter().filter(|group| group.num_rows() > 0) {
            let own = column.summary(group)?;
            all.nulls += own.nulls;
            if own.zone.may_have_values {
                all.zone.include(&own.zone);
            }
        }
    }
    Some(all)
}

pub(crate) fn statistics(footers: &[Arc<Footer>], table: &Description, wanted: &Wanted) -> ColumnStatistics {
    const SAMPLED_GROUPS: usize = 64;
    let mut zone = Zone::EMPTY;
    let (mut rows, mut nulls, mut distinct, mut widest) = (0, 0, Some(1.0f64), 1.0f64);
    let span = |zone: &Zone| zone.max.as_float().zip(zone.min.as_float()).map_or(1.0, |(max, min)| max - min + 1.0);
    let mut sampled: Vec<_> =
        footers.iter().flat_map(|footer| footer.groups().iter().map(move |group| (footer, group))).collect();
    let (groups, last) = (sampled.len(), sampled.pop());
    for (footer, group) in sampled.iter().copied().step_by(sampled.len() / SAMPLED_GROUPS + 1).chain(last) {
        rows += group.num_rows() as u64;
        match footer.column(table, wanted).ok().flatten() {
            Some(column) => {
                let own = column.zone(group);
                zone.include(&own);
                widest = widest.max(span(&own));
                nulls += group
                    .column(column.leaves.start)
                    .statistics()
                    .and_then(|statistics| statistics.null_count_opt())
                    .unwrap_or(0);
                distinct = distinct.zip(column.distinct(group)).map(|(a, b)| a.max(b));
            }
            None => nulls += group.num_rows() as u64,
        }
    }
    // Row groups that each cover a part of the range have values of their own.
    let distinct = distinct.map(|within_group| within_group * (span(&zone) / widest).clamp(1.0, groups.max(1) as f64));
    ColumnStatistics { zone, distinct, null_share: nulls as f64 / rows.max(1) as f64 }
}
