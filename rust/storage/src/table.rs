//! One version of a hot table: its design, and the segments that it consists of.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use columnar::source::{ColumnStatistics, Placement, ScanRequest, Source, Summary, Table, Zone};
use columnar::{Batch, Field, Result, SqlType, Value};
use serde::{Deserialize, Serialize};

use crate::scan::HotScan;
use crate::segment::once;
use crate::sketch::Sketch;
use crate::{Curve, Distribution, Segment, TableLayout};

/// A segment within a table.
#[derive(Clone, Debug)]
pub struct Part {
    pub segment: Arc<Segment>,
    /// A bit per row, set for ghost rows.
    pub deleted: Option<Arc<[u64]>>,
    /// Whether it is in its slice's sorted region, whose parts follow one another in key order.
    pub sorted: bool,
}

impl Part {
    pub fn live_rows(&self) -> usize {
        self.segment.rows
            - self.deleted.iter().flat_map(|words| words.iter()).map(|word| word.count_ones() as usize).sum::<usize>()
    }
}

/// What ANALYZE found in the live rows. It stands in for the statistics of the segments that it read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Analysis {
    pub(crate) segments: Vec<String>,
    pub(crate) columns: Vec<AnalyzedColumn>,
    /// The ghost rows that it left out.
    pub(crate) ghost_rows: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct AnalyzedColumn {
    pub id: u32,
    pub sketch: Sketch,
    pub min: Value,
    pub max: Value,
    pub nulls: usize,
}

#[derive(Clone, Debug, Default)]
pub struct Contents {
    /// In slice order, and within a slice from old to new.
    pub parts: Vec<Part>,
    /// The curve of an interleaved sort key, once rows have been loaded.
    pub curve: Option<Arc<Curve>>,
    pub analysis: Option<Arc<Analysis>>,
}

impl Contents {
    /// Counts ghost rows too.
    pub fn stored_rows(&self) -> usize {
        self.parts.iter().map(|part| part.segment.rows).sum()
    }

    pub fn sorted_rows(&self) -> usize {
        self.parts.iter().filter(|part| part.sorted).map(|part| part.segment.rows).sum()
    }

    pub fn live_rows(&self) -> usize {
        self.parts.iter().map(Part::live_rows).sum()
    }
}

/// Rows to delete, by the ids that a scan gave them.
pub struct Deletions<'a> {
    scanned: &'a Contents,
    /// For each part that has any, a bit per row.
    marks: Vec<Option<Vec<u64>>>,
}

impl<'a> Deletions<'a> {
    pub fn new(scanned: &'a Contents) -> Self {
        Self { scanned, marks: vec![None; scanned.parts.len()] }
    }

    /// False if the row was marked already.
    pub fn mark(&mut self, row_id: i64) -> bool {
        let (part, row) = ((row_id >> 32) as usize, row_id as u32 as usize);
        let Part { segment, deleted, .. } = &self.scanned.parts[part];
        let words = self.marks[part]
            .get_or_insert_with(|| deleted.as_deref().map_or_else(|| vec![0; segment.rows.div_ceil(64)], Vec::from));
        let before = words[row / 64];
        words[row / 64] |= 1 << (row % 64);
        words[row / 64] != before
    }

    /// `contents` are those that were scanned, perhaps with more parts.
    pub fn apply(self, contents: &mut Contents) {
        let marked =
            self.scanned.parts.iter().zip(self.marks).filter_map(|(part, words)| Some((&part.segment.id, words?)));
        let mut marked: HashMap<_, _> = marked.collect();
        for part in &mut contents.parts {
            part.deleted = marked.remove(&part.segment.id).map(Arc::from).or(part.deleted.take());
        }
    }
}

#[derive(Debug)]
pub struct HotTable {
    pub layout: Arc<TableLayout>,
    pub contents: Arc<Contents>,
    /// The columns, and then the row id.
    fields: Vec<Field>,
    live_rows: OnceLock<usize>,
    statistics: Vec<OnceLock<ColumnStatistics>>,
}

impl HotTable {
    pub fn new(layout: Arc<TableLayout>, contents: Contents) -> Self {
        let row_id = Field::new("$row_id", SqlType::BigInt);
        let fields: Vec<_> = layout.columns.iter().map(|column| column.field.clone()).chain([row_id]).collect();
        Self {
            statistics: vec![OnceLock::new(); fields.len()],
            fields,
            layout,
            contents: Arc::new(contents),
            live_rows: OnceLock::new(),
        }
    }

    pub fn live_rows(&self) -> usize {
        *self.live_rows.get_or_init(|| self.contents.live_rows())
    }

    /// The live rows of one block, for the columns at `columns`.
    pub(crate) fn read_block(&self, part: &Part, block: usize, columns: &[usize]) -> Result<Batch> {
        columnar::task::checkpoint()?;
        let live = crate::scan::live_rows(part, block);
        let read = |&column: &usize| {
            part.segment.read(&self.layout.columns[column], block, live.as_deref()).map(|(values, _)| values)
        };
        let columns = columns
            .iter()
            .map(read)
            .collect::<Result<_>>()
            .map_err(|cause| part.segment.blame(&self.layout.name, cause))?;
        Ok(Batch { columns, rows: live.map_or(part.segment.block_rows(block), |live| live.len()) })
    }

    /// Folds a column's metadata over some parts, ghost rows included.
    fn fold<'a>(&self, column: usize, parts: impl Iterator<Item = &'a Part>, sketch: &mut Sketch) -> Result<Summary> {
        let column = &self.layout.columns[column];
        let mut summary = Summary { zone: Zone::EMPTY, nulls: 0 };
        for Part { segment, .. } in parts {
            match segment.index(column).map_err(|cause| segment.blame(&self.layout.name, cause))? {
                Some(index) => {
                    summary.zone.include(&index.zone);
                    summary.nulls += index.nulls as u64;
                    sketch.merge(&index.sketch);
                }
                None => {
                    summary.zone.include(&Zone::of_value(&column.missing));
                    summary.nulls += if column.missing.is_null() { segment.rows as u64 } else { 0 };
                }
            }
        }
        Ok(summary)
    }
}

impl Table for HotTable {
    fn name(&self) -> &str {
        &self.layout.name
    }

    fn id(&self) -> Option<u32> {
        Some(self.layout.id)
    }

    fn landmark(&self) -> Option<std::path::PathBuf> {
        self.contents.parts.iter().find(|part| part.segment.inline.is_none()).map(|part| part.segment.path.clone())
    }

    fn fields(&self) -> &[Field] {
        &self.fields
    }

    fn visible_fields(&self) -> usize {
        self.layout.columns.len()
    }

    fn placement(&self) -> Placement {
        let TableLayout { distribution, sort_key, .. } = &*self.layout;
        match *distribution {
            Distribution::All => Placement::All,
            Distribution::Even => Placement::Even,
            Distribution::Key(column) => {
                let mostly_sorted = self.contents.sorted_rows() * 5 >= self.contents.stored_rows() * 4;
                let sorted = !sort_key.interleaved && sort_key.columns.first() == Some(&column) && mostly_sorted;
                Placement::Key { column, sorted }
            }
        }
    }

    fn estimated_rows(&self) -> Result<f64> {
        Ok(self.live_rows() as f64)
    }

    fn column_statistics(&self, column: usize) -> Result<ColumnStatistics> {
        let Some(stored) = self.layout.columns.get(column) else {
            return Ok(ColumnStatistics { distinct: Some(self.live_rows() as f64), ..ColumnStatistics::default() });
        };
        let compute = || {
            let analysis = self.contents.analysis.as_deref();
            let analyzed = analysis
                .and_then(|analysis| Some((analysis, analysis.columns.iter().find(|known| known.id == stored.id)?)));
            let unread = |part: &&Part| {
                analyzed.is_none_or(|(analysis, _)| analysis.segments.binary_search(&part.segment.id).is_err())
            };
            let mut sketch = analyzed.map(|(_, column)| column.sketch.clone()).unwrap_or_default();
            let Summary { mut zone, mut nulls } =
                self.fold(column, self.contents.parts.iter().filter(unread), &mut sketch)?;
            if let Some((_, column)) = analyzed {
                [&column.min, &column.max].into_iter().for_each(|bound| zone.include(&Zone::of_value(bound)));
                nulls += column.nulls as u64;
            }
            let rows = self.live_rows().max(1) as f64;
            Ok(ColumnStatistics {
                zone,
                distinct: Some(sketch.estimate().clamp(1.0, rows)),
                null_share: (nulls as f64 / rows).min(1.0),
            })
        };
        once(&self.statistics[column], compute).cloned()
    }

    fn summary(&self, columns: &[usize]) -> Result<Option<(u64, Vec<Summary>)>> {
        let has_ghosts = self.live_rows() != self.contents.stored_rows();
        if columns.iter().any(|&column| has_ghosts || column >= self.layout.columns.len()) {
            return Ok(None);
        }
        let summaries =
            columns.iter().map(|&column| self.fold(column, self.contents.parts.iter(), &mut Sketch::default()));
        Ok(Some((self.live_rows() as u64, summaries.collect::<Result<_>>()?)))
    }

    fn scan(&self, request: ScanRequest) -> Result<Arc<dyn Source>> {
        Ok(Arc::new(HotScan::new(self.layout.clone(), self.contents.clone(), request)?))
    }
}
