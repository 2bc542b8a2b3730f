//! Hash joins. The right input is collected and indexed; the left streams past it.

mod alternatives;
mod bands;
mod index;
mod lists;
mod probe;
mod ranked;
mod sorted;
mod spilled;
mod table;

use std::sync::Arc;

use alternatives::Alternatives;
use bands::Inequalities;
use columnar::hash::{hash_vector, partition};
use columnar::source::{Consumer, Source, consume_batch};
use columnar::{Batch, Result, Strings, Value, Vector};
use expr::{Column, Evaluator, Expr, ValueSet};
use plan::{Join, JoinKey, JoinKind, Movement, Plan};
use probe::{Probe, Side};
use spilled::SpilledJoin;
use table::JoinTable;

use crate::Executor;
use crate::collect::{Kept, Overflow, concat};
use crate::memory::Reservation;
use crate::pipeline::Pipeline;
use crate::sort::with_operands;
use crate::spill::Buckets;
use crate::steps::{Projection, columns_for, columns_read};

/// Beyond this many hashed rows, whatever the estimate was, their keys are not handed to scans.
const PUBLISHED_ROWS: usize = 8 << 20;

/// How a join's tables are built and probed.
struct Blueprint {
    join: Join,
    keys: Vec<JoinKey>,
    /// The columns of the right rows: so many that are passed on, and then the keys that are not among those.
    hashed: Vec<Column>,
    kept: usize,
    key_positions: Vec<usize>,
    left_keys: Projection,
    residual: Option<(Evaluator, Vec<Side>)>,
    inequalities: Option<Inequalities>,
    alternatives: Option<Alternatives>,
    outputs: Vec<(Side, columnar::Layout)>,
}

/// What is done with the right rows, side by side.
enum Work<'a> {
    Publish(u64, &'a Expr, Vec<Vector>),
    Index(Vec<Batch>),
}

impl Executor<'_> {
    pub(crate) fn join(&self, plan: &Plan, join: &Join, wanted: &[Column]) -> Result<Pipeline> {
        let [left, right] = [&plan.inputs[0], &plan.inputs[1]];
        let (keys, others) = join.split(&left.columns(), &right.columns());
        let read = columns_read(wanted, &others);
        let of = |input: &Plan| input.columns().into_iter().filter(|column| read.contains(column)).collect::<Vec<_>>();
        let (left_columns, right_columns) = (columns_read(&of(left), keys.iter().map(|key| &key.left)), of(right));
        let side = |column: &Column| {
            let find = |known: &[Column]| known.iter().position(|known| known == column);
            find(&left_columns).map(Side::Left).or(find(&right_columns).map(Side::Right)).unwrap_or(Side::Mark)
        };
        let tested = columns_read(&[], &others);
        let residual =
            (!others.is_empty()).then(|| Evaluator::new(&Expr::all(others.iter().cloned()), &tested)).transpose()?;
        let mut exprs: Vec<_> = right_columns.iter().map(Column::expr).collect();
        let key_positions = with_operands(&mut exprs, keys.iter().map(|key| key.right.padded().clone()));
        let published = with_operands(&mut exprs, join.publishes.iter().map(|(_, key)| key.padded().clone()));
        let mut blueprint = Blueprint {
            join: join.clone(),
            hashed: columns_for(&exprs),
            kept: right_columns.len(),
            key_positions,
            left_keys: Projection::new(keys.iter().map(|key| key.left.padded()), &left_columns)?,
            residual: residual.map(|residual| (residual, tested.iter().map(side).collect())),
            inequalities: Inequalities::of(&others, &left_columns, &right_columns)?,
            alternatives: Alternatives::of(&others, &left_columns, &right_columns)?.filter(|_| keys.is_empty()),
            outputs: wanted.iter().map(|column| (side(column), column.ty.layout())).collect(),
            keys,
        };

        if self.prepared.lock().contains_key(&crate::context::address(right)) {
            // Rows that were gathered for the fleet no longer know their slices.
            blueprint.join.movement = Movement::Broadcast;
        }
        let buckets = Buckets::new(&self.budget, blueprint.key_positions.clone());
        let Some((tables, held)) = self.build(self.computed(right, &exprs)?, &blueprint, &published, &buckets)? else {
            let mut exprs: Vec<_> = left_columns.iter().map(Column::expr).collect();
            let probing = Buckets::new(
                &self.budget,
                with_operands(&mut exprs, blueprint.keys.iter().map(|key| key.left.padded().clone())),
            );
            let columns = columns_for(&exprs);
            self.spill_all(self.computed(left, &exprs)?, &columns, &|kept| probing.add(kept))?;
            blueprint.join.movement = Movement::Broadcast;
            let parts = buckets.parts(self.working_bytes());
            return Ok(Pipeline::of_source(
                SpilledJoin { blueprint, left: probing, right: buckets, parts },
                wanted.len(),
            ));
        };
        if tables.iter().all(|table| table.rows == 0) && !join.kind.keeps_unmatched_left() {
            return Ok(Pipeline { legs: Vec::new() });
        }
        let mut pipeline = self.open(left, &left_columns)?.then(Probe::new(&blueprint, tables.clone()));
        pipeline.legs.extend(
            Remainder::of(&blueprint, tables).into_iter().flat_map(|rest| Pipeline::of_source(rest, wanted.len()).legs),
        );
        Ok(pipeline.holding(held))
    }

    fn publish(&self, slot: u64, key: &Expr, values: &[Vector]) {
        let values = Vector::concat(key.ty.layout(), values).flat();
        let values =
            if key.op == expr::Op::Unpadded { values.map_strings(Strings::without_trailing_blanks) } else { values };
        self.join_keys.lock().insert(slot, Arc::new(ValueSet::of_join_keys(&values)));
    }

    /// Hands the keys of a join's right rows to the scans, before any table is built of them.
    pub(crate) fn publish_keys_of(&self, join: &Join, right: &[Batch], columns: &[Column]) -> Result<()> {
        for (slot, key) in &join.publishes {
            let mut evaluator = Evaluator::new(key.padded(), columns)?;
            self.publish(*slot, key, &right.iter().map(|batch| evaluator.evaluate(batch)).collect::<Result<Vec<_>>>()?);
        }
        Ok(())
    }

    /// One table, or one for each slice. `None` if the rows went to `buckets` instead.
    fn build(
        &self,
        right: Pipeline,
        blueprint: &Blueprint,
        published: &[usize],
        buckets: &Buckets,
    ) -> Result<Option<(Arc<[JoinTable]>, Reservation)>> {
        let Blueprint { join, hashed: columns, key_positions, .. } = blueprint;
        let (rehashed, slices) = match join.movement {
            Movement::Broadcast | Movement::Replicated => (None, 1),
            Movement::Collocated { slices, .. } => (None, slices),
            Movement::Rehash { key, slices, right, .. } => (right.then(|| key_positions[key]), slices),
        };
        let spread = |batch: Batch| match rehashed {
            Some(key) => {
                Ok(partition(&hash_vector(&batch.columns[key]), slices).iter().map(|rows| batch.take(rows)).collect())
            }
            None => Ok(vec![batch]),
        };
        let spill = |kept: Kept<Vec<Batch>>| {
            buckets.add(kept.into_iter().flat_map(|(_, pieces)| pieces).map(|piece| (0, piece)).collect())
        };
        let overflow = if key_positions.is_empty() {
            Overflow::Refuse("one side of a join without an equality")
        } else {
            Overflow::Spill(&spill)
        };
        let Some((kept, held)) = self.gather(right, columns, &spread, overflow)? else { return Ok(None) };
        let mut parts = vec![Vec::new(); slices];
        for (slice, pieces) in kept {
            let first = if rehashed.is_some() { 0 } else { slice % slices };
            parts[first..].iter_mut().zip(pieces).for_each(|(part, piece)| part.push(piece));
        }
        let rows: usize = parts.iter().flatten().map(|batch| batch.rows).sum();
        let publishes = join.publishes.iter().zip(published).filter(|_| rows <= PUBLISHED_ROWS);
        let keys = publishes.map(|((slot, key), &position)| {
            Work::Publish(*slot, key, parts.iter().flatten().map(|batch| batch.columns[position].clone()).collect())
        });
        let work: Vec<_> = keys.collect::<Vec<_>>().into_iter().chain(parts.into_iter().map(Work::Index)).collect();
        let share = self.workers.shared_by(slices);
        let tables = self.workers.for_rows(rows).map(work, |work| match work {
            Work::Publish(slot, key, values) => Ok((self.publish(slot, key, &values), None).1),
            Work::Index(batches) => JoinTable::new(concat(batches, columns, self.workers)?, blueprint, share).map(Some),
        })?;
        held.release(held.bytes() / 3);
        Ok(Some((tables.into_iter().flatten().collect(), held)))
    }
}

/// The right rows that found a match, or that found none, once every left row has been past.
struct Remainder {
    tables: Arc<[JoinTable]>,
    matched: bool,
    outputs: Vec<(Side, columnar::Layout)>,
}

impl Remainder {
    fn of(blueprint: &Blueprint, tables: Arc<[JoinTable]>) -> Option<Self> {
        let matched = blueprint.join.kind == JoinKind::RightSemi;
        (matched || blueprint.join.kind.keeps_unmatched_right()).then(|| Self {
            tables,
            matched,
            outputs: blueprint.outputs.clone(),
        })
    }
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
        let rows = table.rows_by_match(self.matched).into();
        let column = |&(side, layout): &(Side, _)| match side {
            Side::Right(column) => table.values(column, &rows),
            _ => Vector::constant(layout, &Value::Null, rows.len()),
        };
        consume_batch(&Batch { columns: self.outputs.iter().map(column).collect(), rows: rows.len() }, consume)
            .map(drop)
    }
}
