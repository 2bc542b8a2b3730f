//! The first rows of an order. Each thread keeps its best so far, and tells the scan what a row must beat.

use std::sync::Arc;

use columnar::sort::Direction;
use columnar::source::Origin;
use columnar::{Batch, Result, Value, Workers};
use expr::{Column, Comparison, Evaluator, Expr};
use plan::{Node, Plan};

use crate::Executor;
use crate::collect::concat;
use crate::pipeline::Sink;
use crate::scan::TopBound;
use crate::sort::order_of;
use crate::steps::{columns_for, columns_read};

const EAGER_TOP_LIMIT: usize = 256;
/// About how many rows a page of a file has.
const PAGE_ROWS: usize = 1 << 14;

/// The scanned column that an expression is, if only filters, renames and joins' probes lie between.
fn scanned_column(plan: &Plan, key: &Expr) -> Option<Expr> {
    let column = key.padded().as_column()?;
    match &plan.node {
        Node::Scan(_) => plan.columns().contains(column).then(|| key.clone()),
        Node::Filter(_) => scanned_column(&plan.inputs[0], key),
        Node::Project(definitions) => scanned_column(&plan.inputs[0], &key.clone().substitute(definitions)),
        Node::Join(join) if join.kind.streams_left() => scanned_column(&plan.inputs[0], key),
        _ => None,
    }
}

/// Whether to find the last row's key first. Every row that leads for a while costs a page of each column of a file.
fn pays_to_look_ahead(input: &Plan, exprs: &[Expr], limit: usize) -> Result<bool> {
    let Node::Scan(scan) = &input.leftmost().node else { return Ok(false) };
    Ok(scan.table.may_read_twice()
        && !input.is_volatile()
        && !input.exists(&mut |node| !matches!(node, Node::Scan(_) | Node::Project(_)))
        && (columns_read(&[], &scan.filters).len() + 1) * 4 <= exprs.len()
        && scan.table.estimated_rows()? >= (limit.max(16) * PAGE_ROWS) as f64)
}

impl Executor<'_> {
    /// Values of `exprs`, which start with the keys, for some rows among which the first `limit` are.
    pub(crate) fn top(
        &self,
        input: &Plan,
        exprs: &[Expr],
        directions: &[Direction],
        limit: usize,
    ) -> Result<Vec<Batch>> {
        let scanned =
            scanned_column(input, &exprs[0]).map(|key| (key, Arc::new(TopBound::new(directions[0].descending))));
        if let Some((key, bound)) = &scanned {
            if pays_to_look_ahead(input, exprs, limit)? {
                let keys = self.top(input, &exprs[..1], &directions[..1], limit)?;
                let keys = concat(keys, &columns_for(&exprs[..1]), Workers::ONE)?;
                if let Some(&row) = order_of(&keys, &directions[..1], self.workers)?.get(limit - 1) {
                    let last = keys.columns[0].flat().value(row as usize);
                    bound.tighten(entry_condition(key.clone(), &last, directions[0], true), &last);
                }
            }
            self.top_bounds.lock().insert(key.columns().remove(0), bound.clone());
        }
        let (columns, scanned) = (&columns_for(exprs), scanned.as_ref());
        let new_top = || Ok(Top { columns, directions, limit, held: Vec::new(), rows: 0, entry: None, scanned });
        Ok(self.run(self.computed(input, exprs)?, new_top)?.into_iter().flat_map(|top| top.held).collect())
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

/// The condition for `key` to sort before `last`, or to tie with it if `ties_count`.
fn entry_condition(key: Expr, last: &Value, direction: Direction, ties_count: bool) -> Expr {
    let Direction { descending, nulls_first } = direction;
    if last.is_null() {
        return if nulls_first { key.is_null() } else { Expr::boolean(true) };
    }
    let comparison = if ties_count { Comparison::LtEq } else { Comparison::Lt };
    let ahead = key
        .clone()
        .compare(if descending { comparison.flipped() } else { comparison }, Expr::literal(last.clone(), key.ty));
    if nulls_first { Expr::any([ahead, key.is_null()]) } else { ahead }
}

impl Sink for Top<'_> {
    fn push(&mut self, mut batch: Batch, _: Origin) -> Result<bool> {
        if let Some(entry) = &mut self.entry {
            batch = batch.take(&entry.select(&batch)?);
        }
        self.rows += batch.rows;
        self.held.extend((batch.rows > 0).then(|| batch.owned()));
        // A few rows are cheap to sort often, and each block that the bound then rules out is one not decoded.
        if self.rows >= self.limit + if self.limit <= EAGER_TOP_LIMIT { self.limit / 8 + 1 } else { self.limit } {
            let all = concat(std::mem::take(&mut self.held), self.columns, Workers::ONE)?;
            let best = all.take(&order_of(&all, self.directions, Workers::ONE)?[..self.limit]).owned();
            let last = best.columns[0].flat().value(self.limit - 1);
            let entry = |key| entry_condition(key, &last, self.directions[0], self.directions.len() > 1);
            self.entry = Some(Evaluator::new(&entry(self.columns[0].expr()), self.columns)?);
            if let Some((key, bound)) = self.scanned {
                bound.tighten(entry(key.clone()), &last);
            }
            (self.held, self.rows) = (vec![best], self.limit);
        }
        Ok(true)
    }
}
