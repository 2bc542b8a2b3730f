//! ORDER BY, whole or for the first rows only.

use std::sync::Arc;

use columnar::sort::{Direction, sorted_rows};
use columnar::{Batch, Result, Workers};
use expr::{Column, Comparison, Evaluator, Expr, ZonePruner};
use plan::{Node, Plan, SortKey};

use crate::Executor;
use crate::pipeline::{Origin, Sink, concat};
use crate::scan::TopBound;

/// For more rows than this, keeping the best so far costs more than sorting everything.
const TOP_LIMIT: usize = 1 << 18;

/// Sorts by the batch's first columns, and keeps `limit` rows of the columns from `first_kept` on.
fn sorted(batch: &Batch, directions: &[Direction], limit: usize, first_kept: usize, workers: Workers) -> Result<Batch> {
    let keys: Vec<_> = batch.columns.iter().zip(directions).map(|(key, &direction)| (key.flat(), direction)).collect();
    let mut order = sorted_rows(&keys, batch.rows, workers);
    order.truncate(limit);
    Ok(Batch {
        columns: workers.for_rows(order.len()).map(&batch.columns[first_kept..], |column| Ok(column.take(&order)))?,
        rows: order.len(),
    })
}

/// The scanned column that an expression is, if only filters, renames and joins' probes lie between.
fn scanned_column(plan: &Plan, key: &Expr) -> Option<Expr> {
    let column = key.padded().as_column()?;
    match &plan.node {
        Node::Scan(_) => plan.columns().contains(column).then(|| key.clone()),
        Node::Filter(_) | Node::Ship => scanned_column(&plan.inputs[0], key),
        Node::Project(definitions) => scanned_column(&plan.inputs[0], &key.clone().substitute(definitions)),
        Node::Join(join) if join.kind.yields_left() && !join.kind.keeps_unmatched_right() => {
            scanned_column(&plan.inputs[0], key)
        }
        _ => None,
    }
}

impl Executor<'_> {
    pub(crate) fn sort(
        &self,
        input: &Plan,
        keys: &[SortKey],
        limit: Option<usize>,
        wanted: &[Column],
    ) -> Result<Batch> {
        let exprs: Vec<_> = keys.iter().map(|key| key.expr.clone()).chain(wanted.iter().map(Column::expr)).collect();
        let columns: Vec<_> = exprs.iter().map(|expr| Column::for_expr("", expr)).collect();
        let directions: Vec<_> = keys.iter().map(|key| key.direction).collect();
        let batches = match limit.filter(|limit| (1..=TOP_LIMIT).contains(limit)) {
            None => self.batches(self.computed(input, &exprs)?, &columns)?,
            Some(limit) => {
                let scanned = scanned_column(input, &exprs[0])
                    .map(|key| (key, Arc::new(TopBound { descending: directions[0].descending, entry: None.into() })));
                self.top_bounds
                    .lock()
                    .extend(scanned.iter().map(|(key, bound)| (key.columns().remove(0), bound.clone())));
                let new_top = || {
                    Ok(Top {
                        columns: &columns,
                        directions: &directions,
                        limit,
                        held: Vec::new(),
                        rows: 0,
                        entry: None,
                        scanned: scanned.as_ref(),
                    })
                };
                self.run(self.computed(input, &exprs)?, new_top)?.into_iter().flat_map(|top| top.held).collect()
            }
        };
        let all = self.concat(&batches, &columns)?;
        drop(batches);
        sorted(&all, &directions, limit.unwrap_or(usize::MAX), keys.len(), self.workers)
    }
}

/// One thread's candidates for the first rows.
struct Top<'a> {
    columns: &'a [Column],
    directions: &'a [Direction],
    limit: usize,
    held: Vec<Batch>,
    rows: usize,
    /// What a row's first key must satisfy to have a chance.
    entry: Option<Evaluator>,
    scanned: Option<&'a (Expr, Arc<TopBound>)>,
}

impl Top<'_> {
    /// The condition for `key` to sort no later than `last`; with one key, a tie has no chance either.
    fn entry_condition(&self, key: Expr, last: &columnar::Value) -> Expr {
        let (Direction { descending, nulls_first }, ties_count) = (self.directions[0], self.directions.len() > 1);
        if last.is_null() {
            return if nulls_first { key.is_null() } else { Expr::boolean(true) };
        }
        let comparison = if ties_count { Comparison::LtEq } else { Comparison::Lt };
        let ahead = key
            .clone()
            .compare(if descending { comparison.flipped() } else { comparison }, Expr::literal(last.clone(), key.ty));
        if nulls_first { Expr::any([ahead, key.is_null()]) } else { ahead }
    }
}

impl Sink for Top<'_> {
    fn push(&mut self, mut batch: Batch, _: Origin) -> Result<bool> {
        if let Some(entry) = &mut self.entry {
            batch = batch.take(&entry.select(&batch)?);
        }
        self.rows += batch.rows;
        self.held.extend((batch.rows > 0).then(|| batch.owned()));
        if self.rows >= self.limit * 2 + 64 {
            let best = sorted(&concat(&self.held, self.columns), self.directions, self.limit, 0, Workers::ONE)?;
            let last = best.columns[0].flat().value(self.limit - 1);
            self.entry = Some(Evaluator::new(&self.entry_condition(self.columns[0].expr(), &last), self.columns)?);
            if let Some((key, bound)) = self.scanned {
                *bound.entry.write() = ZonePruner::new(&[self.entry_condition(key.clone(), &last)], &key.columns());
            }
            (self.held, self.rows) = (vec![best], self.limit);
        }
        Ok(true)
    }
}
