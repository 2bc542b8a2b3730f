//! Runs and explains queries.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Schema, SchemaRef};
use columnar::arrow_io::{arrow_type, export};
use columnar::{Batch, Field, Result, SqlType, Value, bail};
use executor::{Executor, Limits};
use expr::Column;
use plan::Plan;
use sql::ast;
use sql::bind::{Binder, Relation};
use sql::statement::Statement;
use stock::Stock;

use crate::QueryStats;
use crate::resolve::Resolver;
use crate::statement::Context;

/// What a statement gave.
pub struct Outcome {
    pub command: &'static str,
    /// Rows returned or affected.
    pub rows: usize,
    /// No columns for a statement that returns nothing.
    pub schema: SchemaRef,
    pub batches: Vec<RecordBatch>,
    pub stats: QueryStats,
}

fn schema_of(fields: &[Field]) -> SchemaRef {
    Arc::new(Schema::new(
        fields
            .iter()
            .map(|field| arrow::datatypes::Field::new(&field.name, arrow_type(field.ty), true))
            .collect::<Vec<_>>(),
    ))
}

fn record_batch(batch: &Batch, fields: &[Field], schema: &SchemaRef) -> Result<RecordBatch> {
    let arrays = batch
        .columns
        .iter()
        .zip(fields)
        .map(|(column, field)| export(&column.flat(), field.ty))
        .collect::<Result<_>>()?;
    Ok(RecordBatch::try_new_with_options(
        schema.clone(),
        arrays,
        &RecordBatchOptions::new().with_row_count(Some(batch.rows)),
    )?)
}

impl Outcome {
    pub(crate) fn command(command: &'static str, rows: usize) -> Self {
        Self { command, rows, schema: schema_of(&[]), batches: Vec::new(), stats: QueryStats::default() }
    }

    pub(crate) fn table(command: &'static str, fields: &[Field], rows: &[Vec<Value>]) -> Result<Self> {
        let schema = schema_of(fields);
        let batches =
            vec![record_batch(&Batch::from_rows(fields.iter().map(|field| field.ty.layout()), rows), fields, &schema)?];
        Ok(Self { schema, batches, ..Self::command(command, rows.len()) })
    }
}

fn actual(executor: &Executor, plan: &Plan) -> Option<planner::Actual> {
    let (step, scan) = (executor.step_report(plan)?, executor.scan_report(plan));
    Some(planner::Actual {
        rows: step.total_rows(),
        time: step.ended - step.started,
        blocks_read: scan.as_ref().map_or(0, |scan| scan.rows.lock().values().map(|rows| rows.blocks).sum()),
        blocks_skipped: scan.as_ref().map_or(0, |scan| scan.source.skipped_blocks.get()),
        shipped_rows: scan.map_or(0, |scan| scan.shipped_rows.get()),
    })
}

impl Context<'_> {
    pub fn bind<T>(&self, bind: impl FnOnce(&mut Binder) -> Result<T>) -> Result<T> {
        bind(&mut Binder::new(&Resolver::new(self), self.parameters))
    }

    pub fn optimize(&self, plan: Plan, outputs: &[Column]) -> Result<Plan> {
        planner::optimize(
            plan,
            outputs,
            self.settings.planning(self.environment.nodes * self.environment.slices_per_node),
        )
    }

    /// Gives `job` an executor for a plan, and keeps what that counted, whether or not it succeeds.
    pub fn execute<T>(&mut self, plan: &Plan, job: impl FnOnce(&Executor) -> Result<T>) -> Result<T> {
        let stock = Stock { oracle: self.settings.is_on("slicehouse_stock_operators") };
        let limits = Limits {
            memory: self.environment.memory,
            timeout: self.settings.timeout().map(|limit| (self.started, limit)),
        };
        let executor = Executor::new(self.environment.workers, limits, &stock);
        let outcome = job(&executor);
        self.profile.add(plan, &executor, (self.started, self.started_at));
        outcome
    }

    pub fn select(&mut self, query: &ast::Query) -> Result<Outcome> {
        let relation = self.bind(|binder| binder.query(query))?;
        let (fields, outputs) = (relation.fields(), relation.outputs());
        let (plan, schema) = (self.optimize(relation.plan, &outputs)?, schema_of(&fields));
        let batches = self.execute(&plan, |executor| {
            executor.collect(&plan, &outputs, |batch| record_batch(&batch, &fields, &schema))
        })?;
        Ok(Outcome {
            rows: batches.iter().map(RecordBatch::num_rows).sum(),
            schema,
            batches,
            ..Outcome::command("SELECT", 0)
        })
    }

    pub fn explain(&mut self, statement: &Statement, analyze: bool) -> Result<Outcome> {
        let of_relation = |relation: Relation| (relation.outputs(), relation.plan);
        let (outputs, plan) = match statement {
            Statement::Query(query) => of_relation(self.bind(|binder| binder.query(query))?),
            _ if analyze => bail!(Programming, "EXPLAIN ANALYZE takes a SELECT"),
            Statement::CreateTable(create) if let Some((_, query)) = &create.query => {
                of_relation(self.bind(|binder| binder.query(query))?)
            }
            Statement::Insert(insert) => {
                let destination = self.destination(self.relation(&insert.table)?)?;
                of_relation(self.bind(|binder| binder.insert(insert, &destination.target))?)
            }
            Statement::Change(change) => {
                let changes = self.bind_change(change, &self.destination(self.relation(&change.table)?)?)?;
                (changes.plan.columns(), changes.plan)
            }
            _ => bail!(Programming, "EXPLAIN takes SELECT, CREATE TABLE AS, INSERT, UPDATE, DELETE or MERGE"),
        };
        let plan = self.optimize(plan, &outputs)?;
        let lines = self.execute(&plan, |executor| {
            analyze.then(|| executor.for_each(&plan, &outputs, &|_| Ok(()))).transpose()?;
            planner::explain(&plan, &|node| actual(executor, node))
        })?;
        Outcome::table(
            "EXPLAIN",
            &[Field::new("QUERY PLAN", SqlType::TEXT)],
            &lines.into_iter().map(|line| vec![line.into()]).collect::<Vec<_>>(),
        )
    }
}
