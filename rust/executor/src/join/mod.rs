//! Hash joins. The right input is collected and indexed; the left streams past it.

mod probe;
mod sorted;
mod table;

use std::sync::Arc;

use columnar::hash::{hash_vector, partition};
use columnar::source::{Batches, Consumer, Source};
use columnar::{Batch, Result, Value, Vector};
use expr::{Column, Evaluator, Expr, ValueSet};
use plan::{Join, JoinKey, JoinKind, Movement, Plan};
use probe::{Probe, Side};
use table::JoinTable;

use crate::Executor;
use crate::pipeline::Pipeline;
use crate::scan::BlockReader;
use crate::steps::{Projection, columns_read};

/// Beyond this many hashed rows, whatever the estimate was, their keys are not handed to scans.
const PUBLISHED_ROWS: usize = 8 << 20;

impl Executor<'_> {
    pub(crate) fn join(&self, plan: &Plan, join: &Join, wanted: &[Column]) -> Result<Pipeline> {
        let [left, right] = [&plan.inputs[0], &plan.inputs[1]];
        let (keys, others) = join.split(&left.columns(), &right.columns());
        let read = columns_read(wanted, &others);
        let of = |input: &Plan| input.columns().into_iter().filter(|column| read.contains(column)).collect::<Vec<_>>();
        let (left_columns, right_columns) = (columns_read(&of(left), keys.iter().map(|key| &key.left)), of(right));
        let tables: Arc<[JoinTable]> = self.build(right, join, &keys, &right_columns)?.into();
        if tables.iter().all(|table| table.rows == 0) && !join.kind.keeps_unmatched_left() {
            return Ok(Pipeline { legs: Vec::new() });
        }

        let sides = |columns: &[Column]| -> Vec<Side> {
            let find = |known: &[Column], column| known.iter().position(|known| known == column);
            columns
                .iter()
                .map(|column| {
                    find(&left_columns, column)
                        .map(Side::Left)
                        .or(find(&right_columns, column).map(Side::Right))
                        .unwrap_or(Side::Mark)
                })
                .collect()
        };
        let tested = columns_read(&[], &others);
        let residual =
            (!others.is_empty()).then(|| Evaluator::new(&Expr::all(others.iter().cloned()), &tested)).transpose()?;
        let key_values = Projection::new(keys.iter().map(|key| key.left.padded()), &left_columns)?;
        let probe = Probe::new(
            join,
            tables.clone(),
            key_values,
            residual.map(|residual| (residual, sides(&tested))),
            sides(wanted),
        );
        let mut pipeline = self.open(left, &left_columns)?.then(probe);
        if join.kind.keeps_unmatched_right() || join.kind == JoinKind::RightSemi {
            let outputs = sides(wanted).into_iter().zip(wanted.iter().map(|column| column.ty.layout())).collect();
            let rest = Remainder { tables, matched: join.kind == JoinKind::RightSemi, outputs };
            pipeline.legs.extend(Pipeline::new(Arc::new(rest), BlockReader::unfiltered(wanted.len())).legs);
        }
        Ok(pipeline)
    }

    /// One table, or one for each slice.
    fn build(&self, right: &Plan, join: &Join, keys: &[JoinKey], kept: &[Column]) -> Result<Vec<JoinTable>> {
        // The kept columns, and then any keys that are not among them.
        let mut exprs: Vec<_> = kept.iter().map(Column::expr).collect();
        let mut position = |key: &Expr| {
            exprs.iter().position(|known| known.same_value(key.padded())).unwrap_or_else(|| {
                exprs.push(key.padded().clone());
                exprs.len() - 1
            })
        };
        let key_positions: Vec<_> = keys.iter().map(|key| position(&key.right)).collect();
        let published: Vec<_> =
            join.publishes.iter().map(|(slot, key)| (*slot, position(key), key.op == expr::Op::Unpadded)).collect();
        let columns: Vec<_> = exprs.iter().map(|expr| Column::for_expr("", expr)).collect();
        let (rehashed, slices) = match join.movement {
            Movement::Broadcast | Movement::Replicated => (None, 1),
            Movement::Collocated { slices, .. } => (None, slices),
            Movement::Rehash { key, slices, right, .. } => (right.then(|| key_positions[key]), slices),
        };
        let spread = |batch: Batch| {
            Ok(rehashed.map_or_else(
                || vec![batch.clone()],
                |key| {
                    partition(&hash_vector(&batch.columns[key]), slices).iter().map(|rows| batch.take(rows)).collect()
                },
            ))
        };
        let mut parts = vec![Vec::new(); slices];
        for (slice, pieces) in self.gather(self.computed(right, &exprs)?, &columns, &spread)? {
            let first = if rehashed.is_some() { 0 } else { slice % slices };
            parts[first..].iter_mut().zip(pieces).for_each(|(part, piece)| part.push(piece));
        }

        let rows: usize = parts.iter().flatten().map(|batch| batch.rows).sum();
        for (slot, position, unpadded) in published.into_iter().filter(|_| rows <= PUBLISHED_ROWS) {
            let values = Batch::concat_column(&parts.concat(), position, columns[position].ty.layout());
            let values = if unpadded { values.map_strings(columnar::Strings::without_trailing_blanks) } else { values };
            self.join_keys.lock().insert(slot, Arc::new(ValueSet::new(&values)));
        }
        let table = |batches: Vec<Batch>| {
            Ok(JoinTable::new(self.concat(&batches, &columns)?, kept.len(), keys, &key_positions, join))
        };
        self.workers.for_rows(rows).map(parts, table)
    }
}

/// The right rows that found a match, or that found none, once every left row has been past.
struct Remainder {
    tables: Arc<[JoinTable]>,
    matched: bool,
    outputs: Vec<(Side, columnar::Layout)>,
}

impl Source for Remainder {
    fn morsels(&self) -> usize {
        self.tables.len()
    }

    fn expected_rows(&self) -> usize {
        self.tables.iter().map(|table| table.rows).sum()
    }

    fn read(&self, morsel: usize, consume: &mut Consumer<'_>) -> Result<()> {
        let table = &self.tables[morsel];
        let rows = table.rows_by_match(self.matched);
        let column = |&(side, layout): &(Side, _)| match side {
            Side::Right(column) => Vector::Coded(rows.clone().into(), table.columns[column].clone()),
            _ => Vector::constant(layout, &Value::Null, rows.len()),
        };
        let batches =
            Batches::new(&[Batch { columns: self.outputs.iter().map(column).collect(), rows: rows.len() }], 1);
        (0..batches.morsels()).try_for_each(|morsel| batches.read(morsel, consume))
    }
}
