//! Reads a hot table, skipping the segments and blocks that zone maps rule out.

use std::ops::Range;
use std::sync::Arc;

use columnar::select::set_bits;
use columnar::source::{Block, Consumer, Cut, ScanRequest, Share, Source, Zone, morsel_rows};
use columnar::{BLOCK_ROWS, Result, Vector};

use crate::segment::ColumnIndex;
use crate::{Contents, Part, TableLayout, share};

pub(crate) struct HotScan {
    layout: Arc<TableLayout>,
    contents: Arc<Contents>,
    request: ScanRequest,
    /// A part's position, and some of its blocks.
    morsels: Vec<(usize, Range<usize>)>,
    rows: usize,
    is_too_large_to_keep: bool,
}

/// The rows of a block that are not deleted, if any are.
pub(crate) fn live_rows(part: &Part, block: usize) -> Option<Vec<u32>> {
    let rows = part.segment.block_rows(block);
    let words = &part.deleted.as_ref()?[block * BLOCK_ROWS / 64..][..rows.div_ceil(64)];
    words.iter().any(|&word| word != 0).then(|| {
        let mut live = set_bits(&words.iter().map(|word| !word).collect::<Vec<_>>());
        live.truncate(live.partition_point(|&row| (row as usize) < rows));
        live
    })
}

/// The zone maps of the columns that the pruner looks at, within one segment.
struct ZoneMaps<'a> {
    request: &'a ScanRequest,
    /// An index, or the one zone of a column that the segment lacks.
    columns: Vec<std::result::Result<&'a ColumnIndex, Zone>>,
}

impl ZoneMaps<'_> {
    /// Of one block, or of the whole segment.
    fn may_match(&self, block: Option<usize>) -> bool {
        self.request.pruner.as_ref().is_none_or(|pruner| {
            let zones = self.columns.iter().map(|column| match column {
                Ok(index) => block.map_or(&index.zone, |block| &index.zones[block]),
                Err(zone) => zone,
            });
            pruner.may_match(&zones.collect::<Vec<_>>())
        })
    }
}

impl HotScan {
    pub fn new(layout: Arc<TableLayout>, contents: Arc<Contents>, request: ScanRequest) -> Result<Self> {
        let is_too_large_to_keep = contents.parts.iter().map(|part| part.segment.bytes).sum::<usize>() > request.memory;
        let mut scan = Self { layout, contents, request, morsels: Vec::new(), rows: 0, is_too_large_to_keep };
        let mut stretches = Vec::new();
        for (position, part) in scan.contents.parts.iter().enumerate() {
            let zones = scan.zone_maps(part)?;
            let blocks = 0..if zones.may_match(None) { part.segment.blocks() } else { 0 };
            let first = blocks.clone().find(|&block| zones.may_match(Some(block)));
            let last = first.and_then(|_| blocks.rev().find(|&block| zones.may_match(Some(block))));
            let blocks = first.zip(last).map_or(0..0, |(first, last)| first..last + 1);
            let rows = (blocks.end * BLOCK_ROWS).min(part.segment.rows) - blocks.start * BLOCK_ROWS;
            scan.request.counters.skipped_blocks.add(part.segment.blocks() - blocks.len());
            stretches.push((position, blocks, rows));
        }
        scan.rows = stretches.iter().map(|(.., rows)| rows).sum();
        let step = morsel_rows(scan.rows, scan.request.threads) / BLOCK_ROWS;
        for (position, blocks, _) in stretches {
            scan.morsels
                .extend(blocks.clone().step_by(step).map(|start| (position, start..blocks.end.min(start + step))));
        }
        if scan.is_backward() {
            scan.morsels.reverse();
        }
        Ok(scan)
    }

    fn is_backward(&self) -> bool {
        self.request.pruner.as_ref().is_some_and(|pruner| pruner.wants_greatest())
    }

    fn zone_maps<'a>(&'a self, part: &'a Part) -> Result<ZoneMaps<'a>> {
        let zone_map = |&position: &usize| {
            let Some(column) = self.layout.columns.get(self.request.columns[position]) else {
                return Ok(Err(Zone::default()));
            };
            let index = part.segment.index(column).map_err(|cause| part.segment.blame(&self.layout.name, cause))?;
            Ok(index.ok_or_else(|| Zone::of_value(&column.missing)))
        };
        let columns =
            self.request.pruner.iter().flat_map(|pruner| pruner.columns()).map(zone_map).collect::<Result<_>>()?;
        Ok(ZoneMaps { request: &self.request, columns })
    }
}

impl Source for HotScan {
    fn morsels(&self) -> usize {
        self.morsels.len()
    }

    fn expected_rows(&self) -> usize {
        self.rows
    }

    fn slice_of(&self, morsel: usize) -> usize {
        self.contents.parts[self.morsels[morsel].0].segment.slice
    }

    fn shares(&self, _: Cut) -> Result<Vec<Share>> {
        let mut slices = vec![(0, Vec::new()); self.layout.slices];
        for morsels in self.morsels.chunk_by(|a, b| a.0 == b.0) {
            let part = &self.contents.parts[morsels[0].0];
            let blocks: usize = morsels.iter().map(|(_, blocks)| blocks.len()).sum();
            let per_column = part.segment.bytes * blocks / part.segment.blocks() / self.layout.columns.len();
            slices[part.segment.slice].0 += (per_column * self.request.columns.len()).max(1) as u64;
            slices[part.segment.slice].1.push(part);
        }
        let share = |(bytes, parts): (u64, Vec<&Part>)| Ok(Share { bytes, table: share::pack(&self.layout, &parts)? });
        slices.into_iter().map(share).collect()
    }

    fn read(&self, morsel: usize, consume: &mut Consumer<'_>) -> Result<()> {
        let (position, blocks) = self.morsels[morsel].clone();
        let part = &self.contents.parts[position];
        let zones = self.zone_maps(part)?;
        let mut stored = StoredBlock { scan: self, position, block: 0, bytes: 0 };
        let mut skipped = 0;
        let backward = self.is_backward();
        for block in blocks.clone().map(|block| if backward { blocks.start + blocks.end - 1 - block } else { block }) {
            stored.block = block;
            if !zones.may_match(Some(block)) {
                skipped += 1;
            } else if !consume(&mut stored)? {
                break;
            }
        }
        if self.is_too_large_to_keep {
            part.segment.release_pages();
        }
        self.request.counters.bytes.add(stored.bytes);
        self.request.counters.skipped_blocks.add(skipped);
        Ok(())
    }
}

struct StoredBlock<'a> {
    scan: &'a HotScan,
    position: usize,
    block: usize,
    bytes: usize,
}

impl StoredBlock<'_> {
    fn part(&self) -> &Part {
        &self.scan.contents.parts[self.position]
    }
}

impl Block for StoredBlock<'_> {
    fn rows(&self) -> usize {
        self.part().segment.block_rows(self.block)
    }

    fn live_rows(&mut self) -> Result<Option<Vec<u32>>> {
        Ok(live_rows(self.part(), self.block))
    }

    fn column(&mut self, column: usize, selection: Option<&[u32]>) -> Result<Vector> {
        let Some(column) = self.scan.layout.columns.get(self.scan.request.columns[column]) else {
            // A row's id is its part's position above its own.
            let first = (self.position << 32 | (self.block * BLOCK_ROWS)) as i64;
            return Ok(Vector::Flat((first..first + self.rows() as i64).collect::<Vec<_>>().into()).select(selection));
        };
        let segment = &self.part().segment;
        let (values, bytes) = segment
            .read(column, self.block, selection)
            .map_err(|cause| segment.blame(&self.scan.layout.name, cause))?;
        segment.prefetch(column, self.block + 1);
        self.bytes += bytes;
        Ok(values)
    }
}
