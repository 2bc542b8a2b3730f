//! Streams a join's left rows past its hashed ones.

use std::sync::Arc;

use arrow::buffer::ScalarBuffer;
use columnar::hash::{hash_vector, partition};
use columnar::select::{gather, map, pair_positions, positions};
use columnar::{ABSENT, BLOCK_ROWS, Batch, Result, Vector, bail};
use expr::Evaluator;
use plan::{JoinKind, Movement};

use super::Blueprint;
use super::alternatives::Alternatives;
use super::bands::Inequalities;
use super::lists::Lists;
use super::table::JoinTable;
use crate::keys::KeyCache;
use crate::pipeline::{Emit, Step};
use crate::steps::Projection;

/// Where a column of a join's result comes from.
#[derive(Clone, Copy)]
pub(super) enum Side {
    Left(usize),
    Right(usize),
    Mark,
}

#[derive(Clone)]
pub(super) struct Probe {
    kind: JoinKind,
    tables: Arc<[JoinTable]>,
    /// For each table.
    caches: Vec<Vec<KeyCache>>,
    keys: Projection,
    /// The key by whose hash left rows choose their table, if their slice does not.
    rehashed_key: Option<usize>,
    /// The conditions that are not keys, and the columns that they read.
    residual: Option<(Evaluator, Vec<Side>)>,
    inequalities: Option<Inequalities>,
    alternatives: Option<Alternatives>,
    outputs: Vec<Side>,
}

/// The rows that pair `left` rows of the batch, or all in turn for `None`, with `right` rows of the table.
fn pairs(sides: &[Side], batch: &Batch, table: &JoinTable, left: Option<&[u32]>, right: Vec<u32>) -> Batch {
    let right = ScalarBuffer::from(right);
    let column = |side: &Side| match *side {
        Side::Left(column) => batch.columns[column].clone().select(left),
        Side::Right(column) => table.values(column, &right),
        Side::Mark => Vector::Flat(right.iter().map(|&matched| i64::from(matched)).collect::<Vec<_>>().into()),
    };
    Batch { columns: sides.iter().map(column).collect(), rows: right.len() }
}

/// The work on one batch.
struct Matching<'a> {
    probe: &'a mut Probe,
    table: &'a JoinTable,
    batch: &'a Batch,
    /// Empty unless the join reports on left rows.
    left_matched: Vec<bool>,
    /// The left rows' ids under each alternative that has been tried.
    tried: Vec<Vec<u32>>,
}

impl Probe {
    pub fn new(blueprint: &Blueprint, tables: Arc<[JoinTable]>) -> Self {
        let join = &blueprint.join;
        let rehashed_key = if let Movement::Rehash { key, left: true, .. } = join.movement { Some(key) } else { None };
        Self {
            kind: join.kind.clone(),
            caches: vec![Vec::new(); tables.len()],
            tables,
            keys: blueprint.left_keys.clone(),
            rehashed_key,
            residual: blueprint.residual.clone(),
            inequalities: blueprint.inequalities.clone(),
            alternatives: blueprint.alternatives.clone(),
            outputs: blueprint.outputs.iter().map(|(side, _)| *side).collect(),
        }
    }

    fn probe(&mut self, batch: &Batch, keys: &Batch, part: usize, emit: &mut Emit) -> Result<bool> {
        let tables = self.tables.clone();
        let ids = tables[part].index.find(keys, &mut self.caches[part]);
        if matches!(self.kind, JoinKind::Left | JoinKind::Full | JoinKind::Single)
            && self.residual.is_none()
            && tables[part].lists.is_none()
        {
            // Every row comes out once, so the left columns go on as they are.
            let (table, padding) = (&tables[part], tables[part].rows as u32);
            if self.kind == JoinKind::Full {
                table.note_matches(&gather(&ids, &positions(&ids, |id| id != ABSENT)));
            }
            return emit(pairs(&self.outputs, batch, table, None, map(&ids, move |id| id.min(padding))));
        }
        let reports_left = self.kind.keeps_unmatched_left() || self.kind == JoinKind::Semi;
        let mut matching = Matching {
            left_matched: vec![false; if reports_left { batch.rows } else { 0 }],
            probe: self,
            table: &tables[part],
            batch,
            tried: Vec::new(),
        };
        Ok(matching.candidates(ids, emit)? && matching.left_rows(emit)?)
    }
}

impl Step for Probe {
    fn fork(&self) -> Box<dyn Step> {
        Box::new(self.clone())
    }

    fn push(&mut self, batch: Batch, slice: usize, emit: &mut Emit) -> Result<bool> {
        let keys = Batch { columns: self.keys.evaluate(&batch)?, rows: batch.rows };
        let Some(key) = self.rehashed_key else {
            return self.probe(&batch, &keys, slice % self.tables.len(), emit);
        };
        for (part, rows) in partition(&hash_vector(&keys.columns[key]), self.tables.len()).iter().enumerate() {
            if !rows.is_empty() && !self.probe(&batch.take(rows), &keys.take(rows), part, emit)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl Matching<'_> {
    /// Goes through the pairs with equal keys, a block at a time.
    fn candidates(&mut self, ids: Vec<u32>, emit: &mut Emit) -> Result<bool> {
        let alternatives = self.probe.alternatives.as_mut().filter(|_| !self.table.alternatives.is_empty());
        if let Some(keys) = alternatives.and_then(|alternatives| alternatives.left_keys(self.batch)) {
            return self.by_alternatives(&keys, emit);
        }
        let found = positions(&ids, |id| id != ABSENT);
        let Some(lists) = &self.table.lists else {
            return if found.len() == ids.len() {
                self.matches(found, ids, true, emit)
            } else {
                self.matches(found.clone(), gather(&ids, &found), false, emit)
            };
        };
        let mut stretches = lists.stretches(&gather(&ids, &found));
        if let Some((bands, inequalities)) = self.table.bands.as_ref().zip(self.probe.inequalities.as_mut()) {
            bands.narrow(inequalities, self.batch, &found, &mut stretches);
        }
        self.listed(lists, found, stretches, emit)
    }

    fn by_alternatives(&mut self, keys: &Batch, emit: &mut Emit) -> Result<bool> {
        for (column, alternative) in self.table.alternatives.iter().enumerate() {
            let ids =
                alternative.index.find(&Batch::from_arrays([keys.columns[column].flat()], keys.rows), &mut Vec::new());
            let found = positions(&ids, |id| id != ABSENT);
            let stretches = alternative.lists.stretches(&gather(&ids, &found));
            if !self.listed(&alternative.lists, found, stretches, emit)? {
                return Ok(false);
            }
            self.tried.push(ids);
        }
        Ok(true)
    }

    /// Pairs each `found` left row with its stretch of the lists.
    fn listed(&mut self, lists: &Lists, found: Vec<u32>, stretches: [Vec<u32>; 2], emit: &mut Emit) -> Result<bool> {
        let (kind, unconditional) = (self.probe.kind.clone(), self.probe.residual.is_none());
        if (!unconditional || kind.yields_left() && kind.yields_right())
            && let Some((left, right)) = lists.pairs(&found, &stretches, BLOCK_ROWS * 8)
        {
            let mut blocks = left.chunks(BLOCK_ROWS).zip(right.chunks(BLOCK_ROWS));
            return blocks.try_fold(true, |wants_more, (left, right)| {
                Ok(wants_more && self.matches(left.into(), right.into(), false, emit)?)
            });
        }
        let (mut left, mut right) = (Vec::with_capacity(BLOCK_ROWS), Vec::with_capacity(BLOCK_ROWS));
        for (row, (&start, &end)) in found.into_iter().zip(stretches[0].iter().zip(&stretches[1])) {
            let mut rest = &lists.rows[start as usize..end as usize];
            // Where only the fact of a match counts, one is enough.
            if unconditional && !kind.yields_right() {
                rest = &rest[..rest.len().min(1)];
            } else if unconditional
                && !kind.yields_left()
                && rest.first().is_some_and(|&first| self.table.is_matched(first))
            {
                continue;
            }
            while !rest.is_empty() {
                for &other in rest.split_off(..rest.len().min(BLOCK_ROWS - left.len())).unwrap_or_default() {
                    left.push(row);
                    right.push(other);
                }
                if left.len() == BLOCK_ROWS {
                    let fresh = || Vec::with_capacity(BLOCK_ROWS);
                    if !self.matches(
                        std::mem::replace(&mut left, fresh()),
                        std::mem::replace(&mut right, fresh()),
                        false,
                        emit,
                    )? {
                        return Ok(false);
                    }
                    if !kind.yields_right() && self.left_matched[row as usize] {
                        break;
                    }
                }
            }
        }
        self.matches(left, right, false, emit)
    }

    /// Tests pairs against the other conditions, notes who matched, and emits the pairs if the join yields them.
    /// `whole` says that `left` is every row of the batch in turn.
    fn matches(&mut self, mut left: Vec<u32>, mut right: Vec<u32>, mut whole: bool, emit: &mut Emit) -> Result<bool> {
        for (ids, alternative) in self.tried.iter().zip(&self.table.alternatives) {
            let is_new = |own: u32, other: u32| (own != other) | (own == ABSENT);
            let new = pair_positions(&gather(ids, &left), &gather(&alternative.ids, &right), is_new);
            (left, right) = (gather(&left, &new), gather(&right, &new));
        }
        if let Some((condition, sides)) = &mut self.probe.residual {
            let passed =
                condition.select(&pairs(sides, self.batch, self.table, (!whole).then_some(&left), right.clone()))?;
            (whole, left, right) =
                (whole && passed.len() == left.len(), gather(&left, &passed), gather(&right, &passed));
        }
        self.table.note_matches(&right);
        if !self.left_matched.is_empty() {
            let repeated = left
                .iter()
                .fold(false, |repeated, &row| repeated | std::mem::replace(&mut self.left_matched[row as usize], true));
            if repeated && self.probe.kind == JoinKind::Single {
                bail!(Data, "a subquery used as a value returned more than one row");
            }
        }
        if self.probe.kind.yields_left() && self.probe.kind.yields_right() {
            return emit(pairs(&self.probe.outputs, self.batch, self.table, (!whole).then_some(&left), right));
        }
        // An empty batch goes nowhere, but lets the pipeline check its limits.
        emit(Batch { columns: Vec::new(), rows: 0 })
    }

    /// Emits what the join says of left rows as such.
    fn left_rows(&self, emit: &mut Emit) -> Result<bool> {
        let (rows, right) = match self.probe.kind {
            _ if self.left_matched.is_empty() => return Ok(true),
            JoinKind::Mark(_) => (None, self.left_matched.iter().map(|&matched| matched.into()).collect()),
            _ => {
                let wanted = self.probe.kind == JoinKind::Semi;
                let rows = positions(&self.left_matched, |matched| matched == wanted);
                let padding = vec![self.table.rows as u32; rows.len()];
                (Some(rows).filter(|rows| rows.len() < self.batch.rows), padding)
            }
        };
        emit(pairs(&self.probe.outputs, self.batch, self.table, rows.as_deref(), right))
    }
}
