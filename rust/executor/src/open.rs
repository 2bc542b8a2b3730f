//! Turns each operator of a plan into a pipeline.

use std::sync::Arc;

use columnar::{Batch, Result, bail};
use expr::{Column, Evaluator, Expr};
use plan::{Mapping, Node, Plan};

use crate::Executor;
use crate::collect::Overflow;
use crate::context::{Shared, address};
use crate::pipeline::Pipeline;
use crate::profile::CountRows;
use crate::scan::BlockReader;
use crate::spill::Spool;
use crate::steps::{Filter, Projection, Unnest, Watch, columns_read, positions};

/// Rounds of a recursive query. One that goes on longer has no end.
const RECURSION_LIMIT: usize = 1_000_000;

/// The columns of one input that stand for `wanted`.
fn sources(mapping: &Mapping, input: usize, wanted: &[Column]) -> Result<Vec<Column>> {
    Ok(positions(wanted, &mapping.columns)?
        .into_iter()
        .map(|position| mapping.sources[input][position].clone())
        .collect())
}

/// A pipeline of `columns`, with only the `wanted` ones.
pub(crate) fn picked(pipeline: Pipeline, columns: &[Column], wanted: &[Column]) -> Result<Pipeline> {
    Ok(if columns == wanted { pipeline } else { pipeline.then(Projection::of_columns(wanted, columns)?) })
}

impl Executor<'_> {
    /// The pipeline's batches have exactly the `wanted` columns.
    pub(crate) fn open(&self, plan: &Plan, wanted: &[Column]) -> Result<Pipeline> {
        let mut distinct = Vec::new();
        wanted.iter().for_each(|column| distinct.extend((!distinct.contains(column)).then(|| column.clone())));
        if distinct.len() < wanted.len() {
            return self.computed(plan, &wanted.iter().map(Column::expr).collect::<Vec<_>>());
        }
        let prepared = self.prepared.lock().remove(&address(plan));
        if let Some((rows, columns)) = prepared {
            return self.read_shared(rows, &columns, wanted);
        }
        let counter = CountRows::new(self.start_step(plan));
        Ok(self.on_fleet(plan, wanted)?.map_or_else(|| self.operator(plan, wanted), Ok)?.then(counter))
    }

    /// The values of some expressions over a plan's rows.
    pub(crate) fn computed(&self, plan: &Plan, exprs: &[Expr]) -> Result<Pipeline> {
        let columns = columns_read(&[], exprs);
        let pipeline = self.open(plan, &columns)?;
        let unchanged = exprs.len() == columns.len()
            && exprs.iter().zip(&columns).all(|(expr, column)| expr.as_column() == Some(column));
        Ok(if unchanged { pipeline } else { pipeline.then(Projection::new(exprs, &columns)?) })
    }

    /// A pipeline over rows in memory.
    fn replay(&self, batches: &[Batch], columns: &[Column], wanted: &[Column]) -> Result<Pipeline> {
        let positions = positions(wanted, columns)?;
        Ok(Pipeline::of_batches(
            &batches.iter().map(|batch| batch.project(&positions)).collect::<Vec<_>>(),
            wanted.len(),
            self.workers.threads(),
        ))
    }

    fn read_shared(&self, rows: Shared, columns: &[Column], wanted: &[Column]) -> Result<Pipeline> {
        let source = match rows {
            Shared::InMemory { batches, .. } => return self.replay(&batches, columns, wanted),
            Shared::OnDisk(spool) => Arc::new(spool),
            Shared::Arriving(source) => source,
        };
        picked(Pipeline::new(source, BlockReader::unfiltered(columns.len())), columns, wanted)
    }

    pub(crate) fn share(&self, plan: &Plan) -> Result<Shared> {
        let (columns, spool) = (plan.columns(), Spool::new(&self.budget));
        let Some((kept, held)) =
            self.gather(self.open(plan, &columns)?, &columns, &Ok, Overflow::Spill(&|kept| spool.add(kept)))?
        else {
            return Ok(Shared::OnDisk(spool));
        };
        held.release(held.bytes() / 2);
        Ok(Shared::InMemory { batches: kept.into_iter().map(|(_, batch)| batch).collect(), _held: Arc::new(held) })
    }

    pub(crate) fn operator(&self, plan: &Plan, wanted: &[Column]) -> Result<Pipeline> {
        let in_memory = |columns: &[Column], batches: Vec<Batch>| self.replay(&batches, columns, wanted);
        match &plan.node {
            Node::Scan(scan) => self.scan(plan, scan, wanted),
            Node::Values(columns, rows) => {
                let evaluated = |row: &Vec<Expr>| {
                    let value = |(value, column): (&Expr, &Column)| {
                        value
                            .evaluate_constant()
                            .map_err(|cause| cause.within(format_args!("column \"{}\"", column.name)))
                    };
                    row.iter().zip(columns).map(value).collect()
                };
                let rows = rows.iter().map(evaluated).collect::<Result<Vec<_>>>()?;
                in_memory(columns, vec![Batch::from_rows(columns.iter().map(|column| column.ty.layout()), &rows)])
            }
            Node::Filter(conditions) => {
                let columns = columns_read(wanted, conditions);
                let condition = Evaluator::new(&Expr::all(conditions.iter().cloned()), &columns)?;
                Ok(self.open(&plan.inputs[0], &columns)?.then(Filter { condition, width: wanted.len() }))
            }
            Node::Project(definitions) => {
                let exprs: Vec<_> = positions(wanted, &plan.columns())?
                    .into_iter()
                    .map(|position| definitions[position].1.clone())
                    .collect();
                self.computed(&plan.inputs[0], &exprs)
            }
            Node::Join(join) => self.join(plan, join, wanted),
            Node::Aggregate(aggregate) => {
                picked(self.aggregate(&plan.inputs[0], aggregate, &|_| {})?, &plan.columns(), wanted)
            }
            Node::Window(calls) => self.window(&plan.inputs[0], calls, wanted),
            Node::Unnest(unnest) => {
                let mut columns: Vec<_> = wanted.iter().filter(|column| **column != unnest.element).cloned().collect();
                let exprs: Vec<_> = columns.iter().map(Column::expr).chain([unnest.collection.clone()]).collect();
                columns.push(unnest.element.clone());
                picked(
                    self.computed(&plan.inputs[0], &exprs)?.then(Unnest { keeps_empty: unnest.keeps_empty }),
                    &columns,
                    wanted,
                )
            }
            Node::Sort(keys, limit) => self.sort(&plan.inputs[0], keys, *limit, wanted),
            Node::Limit { offset, count } => {
                let end = offset.saturating_add(count.unwrap_or(usize::MAX));
                let mut batches = if *count == Some(0) {
                    Vec::new()
                } else {
                    self.first_batches(self.open(&plan.inputs[0], wanted)?, wanted, end)?
                };
                let mut position = 0;
                for batch in &mut batches {
                    let [first, last] = [*offset, end].map(|bound| bound.saturating_sub(position).min(batch.rows));
                    position += batch.rows;
                    *batch = batch.slice(first, last - first);
                }
                in_memory(wanted, batches)
            }
            Node::Union(mapping) => {
                let legs = |(index, input)| Ok(self.open(input, &sources(mapping, index, wanted)?)?.legs);
                Ok(Pipeline {
                    legs: plan
                        .inputs
                        .iter()
                        .enumerate()
                        .map(legs)
                        .collect::<Result<Vec<_>>>()?
                        .into_iter()
                        .flatten()
                        .collect(),
                })
            }
            Node::Recursive(id, mapping) => in_memory(&mapping.columns, self.recurse(plan, *id, mapping)?),
            Node::WorkTable(id, columns) => {
                in_memory(columns, self.work_tables.lock().get(id).cloned().unwrap_or_default())
            }
            Node::Shared(shared, mapping) => {
                let known = self.shared.lock().get(&address(shared)).cloned();
                let rows = known.map_or_else(|| self.share(shared), Ok)?;
                self.shared.lock().insert(address(shared), rows.clone());
                self.read_shared(rows, &shared.columns(), &sources(mapping, 0, wanted)?)
            }
            Node::Ship => self.ship(plan, wanted),
        }
    }

    /// Counts what leaves the spectrum layer: each thread's partial aggregates, or else the rows themselves.
    fn ship(&self, plan: &Plan, wanted: &[Column]) -> Result<Pipeline> {
        let (fragment, report) = (&plan.inputs[0], self.scan_report(plan).expect("a fragment starts with a scan"));
        self.leader_keys.lock().extend(self.join_keys.lock().keys());
        let count = move |rows: usize, columns: &[Column]| {
            report.shipped_rows.add(rows);
            report.shipped_bytes.add(rows * columns.iter().map(|column| column.ty.width()).sum::<usize>());
        };
        match &fragment.node {
            Node::Aggregate(aggregate) => {
                let columns = fragment.columns();
                let merged = CountRows::new(self.start_step(fragment));
                picked(
                    self.aggregate(&fragment.inputs[0], aggregate, &|rows| count(rows, &columns))?.then(merged),
                    &columns,
                    wanted,
                )
            }
            _ => {
                let columns = wanted.to_vec();
                Ok(self.open(fragment, wanted)?.then(Watch(Arc::new(move |batch| count(batch.rows, &columns)))))
            }
        }
    }

    fn recurse(&self, plan: &Plan, id: u64, mapping: &Mapping) -> Result<Vec<Batch>> {
        let what = "the rows of a recursive query";
        let rows = |input: usize| {
            let columns = &mapping.sources[input];
            self.gather_all(self.open(&plan.inputs[input], columns)?, columns, &Ok, Overflow::Refuse(what))
        };
        let mut newest = rows(0)?;
        let (mut all, held) = (Vec::new(), self.budget.reservation());
        for _ in 0..RECURSION_LIMIT {
            if newest.is_empty() {
                return Ok(all);
            }
            held.require(newest.iter().map(Batch::memory).sum(), what)?;
            all.extend_from_slice(&newest);
            self.work_tables.lock().insert(id, newest);
            newest = rows(1)?;
        }
        bail!(
            Operational,
            "a recursive query went past the limit of {RECURSION_LIMIT} rounds; does its data have a cycle?"
        )
    }
}
