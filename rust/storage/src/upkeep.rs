//! Work that rewrites or measures a table without changing its rows.

use std::sync::Arc;

use columnar::hash::{hash_array, partition};
use columnar::source::Zone;
use columnar::{Array, BLOCK_ROWS, Batch, Result, Workers, task};

use crate::load::{SEGMENT_ROWS, encoded_size};
use crate::sketch::Sketch;
use crate::table::AnalyzedColumn;
use crate::{Analysis, Contents, Curve, Encoding, HotTable, LoadSettings, Loader, Part, TableLayout};

/// How many small segments of like size are merged at once. Each row is rewritten once per power of this.
const MERGE_FAN_IN: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vacuum {
    Full,
    SortOnly,
    DeleteOnly,
    Reindex,
    Recluster,
}

impl HotTable {
    fn all_columns(&self) -> Vec<usize> {
        (0..self.layout.columns.len()).collect()
    }

    /// Hands the live rows of some parts to `consume`, in parallel.
    pub(crate) fn read_parts(
        &self,
        parts: &[Part],
        workers: Workers,
        consume: impl Fn(&Part, Batch) -> Result<()> + Sync,
    ) -> Result<()> {
        let columns = self.all_columns();
        let read = |part: &Part| {
            for block in 0..part.segment.blocks() {
                consume(part, self.read_block(part, block, &columns)?)?;
                task::advance(1);
            }
            part.segment.release_pages();
            Ok(())
        };
        task::begin_stage(
            format!("Rewriting {}", self.layout.name),
            parts.iter().map(|part| part.segment.blocks()).sum(),
        );
        workers.for_rows(parts.iter().map(|part| part.segment.rows).sum()).map(parts, read).map(drop)
    }

    /// The live rows of `parts` in new segments, each in its old slice. With a sort key, each slice's are in order.
    fn rewrite(&self, parts: &[Part], curve: Option<Arc<Curve>>, settings: &LoadSettings) -> Result<Vec<Part>> {
        let empty = Self::new(self.layout.clone(), Contents { curve, ..Contents::default() });
        let loader = Loader::new(&empty, settings);
        self.read_parts(parts, settings.workers, |part, batch| loader.push_to(part.segment.slice, batch))?;
        Ok(loader.finish()?.parts)
    }

    /// Loads the live rows again under another design, which has the same columns.
    pub fn redesign(&self, layout: Arc<TableLayout>, settings: &LoadSettings) -> Result<Contents> {
        let curve = self.contents.curve.clone().filter(|_| layout.sort_key == self.layout.sort_key);
        let empty = Self::new(layout, Contents { curve, ..Contents::default() });
        let loader = Loader::new(&empty, settings);
        self.read_parts(&self.contents.parts, settings.workers, |_, batch| loader.push(&batch))?;
        loader.finish()
    }

    fn with_parts(&self, mut parts: Vec<Part>) -> Contents {
        parts.sort_by_key(|part| part.segment.slice);
        Contents { parts, ..(*self.contents).clone() }
    }

    /// Merges the newest segments of each slice once enough small ones have piled up.
    pub fn merge_small_segments(&self, settings: &LoadSettings) -> Result<Contents> {
        let mut parts = Vec::new();
        for slice in self.contents.parts.chunk_by(|a, b| a.segment.slice == b.segment.slice) {
            let newest = &slice[slice.len() - 1];
            let mut rows = 0;
            let joins = |part: &&Part| {
                let like_size = part.segment.rows <= (rows * 2).max(BLOCK_ROWS).max(newest.segment.rows);
                rows += part.segment.rows;
                like_size && rows <= SEGMENT_ROWS && part.sorted == newest.sorted
            };
            let count = slice.iter().rev().take_while(joins).count();
            let (kept, merged) = slice.split_at(slice.len() - if count >= MERGE_FAN_IN { count } else { 0 });
            parts.extend_from_slice(kept);
            parts.extend(self.compact(merged, settings)?);
        }
        Ok(self.with_parts(parts))
    }

    /// Rewrites neighbouring parts of one slice and one region, which stay in that region.
    fn compact(&self, parts: &[Part], settings: &LoadSettings) -> Result<Vec<Part>> {
        let Some(first) = parts.first() else { return Ok(Vec::new()) };
        let one_thread = LoadSettings { workers: Workers::ONE, ..settings.clone() };
        Ok(self
            .rewrite(parts, self.contents.curve.clone(), &one_thread)?
            .into_iter()
            .map(|part| Part { sorted: first.sorted, ..part })
            .collect())
    }

    /// Skips what is already `threshold` percent done. Whatever it rewrites loses its ghost rows.
    pub fn vacuum(&self, kind: Vacuum, threshold: usize, settings: &LoadSettings) -> Result<Contents> {
        let (contents, key) = (&self.contents, &self.layout.sort_key);
        let falls_short = |rows: usize| rows * 100 < contents.stored_rows() * threshold;
        let unsorted = !key.columns.is_empty() && falls_short(contents.sorted_rows());
        match kind {
            Vacuum::Reindex if key.interleaved && self.live_rows() > 0 => {
                let mut curve = Curve::measure(&self.sample(&key.columns, Curve::SAMPLE_ROWS, true)?);
                curve.reindexed_at = Some(std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as i64);
                let curve = Some(Arc::new(curve));
                Ok(Contents {
                    curve: curve.clone(),
                    ..self.with_parts(self.rewrite(&contents.parts, curve, settings)?)
                })
            }
            Vacuum::Full | Vacuum::SortOnly | Vacuum::Reindex if unsorted => {
                Ok(self.with_parts(self.rewrite(&contents.parts, contents.curve.clone(), settings)?))
            }
            Vacuum::Recluster if !key.columns.is_empty() => {
                let (mut parts, loose): (Vec<_>, Vec<_>) = contents.parts.iter().cloned().partition(|part| part.sorted);
                parts.extend(
                    self.rewrite(&loose, None, settings)?.into_iter().map(|part| Part { sorted: false, ..part }),
                );
                Ok(self.with_parts(parts))
            }
            Vacuum::Full | Vacuum::DeleteOnly | Vacuum::Reindex if falls_short(self.live_rows()) => {
                let reclaim = |part: &Part| {
                    if part.deleted.is_some() {
                        self.compact(std::slice::from_ref(part), settings)
                    } else {
                        Ok(vec![part.clone()])
                    }
                };
                Ok(self.with_parts(settings.workers.map(&contents.parts, reclaim)?.concat()))
            }
            _ => Ok((**contents).clone()),
        }
    }

    /// About `rows` live rows: single rows from everywhere if `scattered`, else whole blocks, which keep their runs.
    fn sample(&self, columns: &[usize], rows: usize, scattered: bool) -> Result<Vec<Array>> {
        let step = self.live_rows().div_ceil(rows).max(1);
        let blocks =
            self.contents.parts.iter().flat_map(|part| (0..part.segment.blocks()).map(move |block| (part, block)));
        let read = |(part, block)| {
            let batch = self.read_block(part, block, columns)?;
            Ok(batch
                .take(&(0..batch.rows as u32).step_by(if scattered { step } else { 1 }).collect::<Vec<_>>())
                .owned())
        };
        let batches: Vec<_> = blocks.step_by(if scattered { 1 } else { step }).map(read).collect::<Result<_>>()?;
        Ok(columns
            .iter()
            .enumerate()
            .map(|(index, &column)| {
                Batch::concat_column(&batches, index, self.layout.columns[column].field.ty.layout())
            })
            .collect())
    }

    /// For each column of an interleaved key, how far its values have drifted from the curve.
    pub fn interleaved_skew(&self) -> Result<Vec<f64>> {
        let Some(curve) = &self.contents.curve else { return Ok(vec![1.0; self.layout.sort_key.columns.len()]) };
        let samples = self.sample(&self.layout.sort_key.columns, Curve::SAMPLE_ROWS, true)?;
        Ok(samples.iter().enumerate().map(|(column, sample)| curve.skew(column, sample)).collect())
    }

    /// The fullest slice's rows over the mean, were the table distributed on a column.
    pub fn skew_under(&self, column: usize) -> Result<f64> {
        let sample = self.sample(&[column], Curve::SAMPLE_ROWS, true)?.remove(0);
        let fullest = partition(&hash_array(&sample), self.layout.slices).iter().map(Vec::len).max().unwrap_or(0);
        Ok((fullest * self.layout.slices) as f64 / sample.len().max(1) as f64)
    }

    /// Whether the rows loaded since the table was sorted lie, for the most part, above those before them.
    pub fn only_grows(&self, column: usize) -> Result<bool> {
        let (mut sorted, mut later) = (Zone::EMPTY, Vec::new());
        for part in &self.contents.parts {
            let zones = part.segment.block_infos(&self.layout.columns[column])?.into_iter().map(|block| block.zone);
            if part.sorted { zones.for_each(|zone| sorted.include(&zone)) } else { later.extend(zones) }
        }
        Ok(later.iter().filter(|zone| zone.min >= sorted.max).count() * 2 > later.len())
    }

    /// The bytes that about `rows` rows of a column take under each of `encodings`.
    pub fn trial_sizes(&self, column: usize, rows: usize, encodings: &[Encoding]) -> Result<Vec<usize>> {
        let sample = self.sample(&[column], rows, false)?.remove(0);
        encodings.iter().map(|&encoding| encoded_size(&sample, encoding)).collect()
    }

    /// Measures the live rows of some columns.
    pub fn analyze(&self, columns: &[usize], workers: Workers) -> Result<Contents> {
        let measure = |&column: &usize| {
            let (mut sketch, mut zone, mut nulls) = (Sketch::default(), Zone::EMPTY, 0);
            for part in &self.contents.parts {
                for block in 0..part.segment.blocks() {
                    let values = self.read_block(part, block, &[column])?.columns[0].flat();
                    sketch.add(&values);
                    zone.include(&Zone::of(&values));
                    nulls += values.null_count();
                }
            }
            Ok(AnalyzedColumn { id: self.layout.columns[column].id, sketch, min: zone.min, max: zone.max, nulls })
        };
        let mut segments: Vec<_> = self.contents.parts.iter().map(|part| part.segment.id.clone()).collect();
        segments.sort_unstable();
        let analysis = Analysis {
            segments,
            columns: workers.map(columns, measure)?,
            ghost_rows: self.contents.stored_rows() - self.live_rows(),
        };
        Ok(Contents { analysis: Some(Arc::new(analysis)), ..(*self.contents).clone() })
    }

    /// Deleted rows that the statistics still count. Segments get theirs when written, so nothing else makes them stale.
    pub fn stale_rows(&self) -> usize {
        (self.contents.stored_rows() - self.live_rows())
            .saturating_sub(self.contents.analysis.as_ref().map_or(0, |analysis| analysis.ghost_rows))
    }
}
