//! EXPLAIN.

use columnar::{Field, Result, SqlType, bail};
use executor::Executor;
use executor::fleet::FleetSize;
use plan::{Node, Plan};
use sql::bind::Relation;
use sql::statement::Statement;

use crate::Outcome;
use crate::settings::Settings;
use crate::statement::Context;

struct Facts<'a> {
    executor: &'a Executor<'a>,
    settings: &'a Settings,
    has_run: bool,
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

impl planner::Facts for Facts<'_> {
    fn actual(&self, plan: &Plan) -> Option<planner::Actual> {
        let (step, scan) = (self.executor.step_report(plan)?, self.executor.scan_report(plan));
        Some(planner::Actual {
            rows: step.total_rows(),
            time: step.ended - step.started,
            blocks_read: scan.as_ref().map_or(0, |scan| scan.rows.lock().values().map(|rows| rows.blocks).sum()),
            blocks_skipped: scan.as_ref().map_or(0, |scan| scan.source.skipped_blocks.get()),
            shipped_rows: scan.map_or(0, |scan| scan.shipped_rows.get()),
        })
    }

    fn scan_details(&self, plan: &Plan) -> Vec<String> {
        let Node::Scan(scan) = &plan.node else { return Vec::new() };
        let left = self.executor.scan_report(plan).and_then(|report| report.partitions.get().copied());
        let partitions =
            left.or_else(|| scan.table.partitions().map(|partitions| (partitions.keys.rows, partitions.total)));
        let input =
            (scan.is_external() && !self.has_run).then(|| self.executor.expected_input(plan, scan).ok()).flatten();
        let report = self.executor.scan_report(plan).filter(|_| self.has_run && !scan.filters.is_empty());
        let scanned = report.map(|report| report.rows.lock().values().map(|rows| rows.scanned).sum::<u64>());
        let estimate = |(files, bytes)| {
            format!("Estimated scan: {}, {bytes} bytes, ${:.6}", counted(files, "file"), self.settings.price(bytes))
        };
        let fleet = self.executor.scan_report(plan).and_then(|report| report.fleet.get().copied());
        partitions
            .map(|(left, total)| format!("Partitions: {left} of {total}"))
            .into_iter()
            .chain(input.map(estimate))
            .chain(fleet.map(|FleetSize { workers, fragments }| {
                format!("Fleet: {}, {}", counted(workers, "worker"), counted(fragments, "fragment"))
            }))
            .chain(scanned.map(|rows| format!("Rows scanned: {rows}")))
            .collect()
    }
}

impl Context<'_> {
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
        let settings = self.settings.clone();
        let lines = self.execute(&plan, |executor| {
            if analyze { executor.for_each(&plan, &outputs, &|_| Ok(())) } else { executor.plan_fleets(&plan) }?;
            planner::explain(&plan, &Facts { executor, settings: &settings, has_run: analyze })
        })?;
        Outcome::table("EXPLAIN", &fields(), &lines.into_iter().map(|line| vec![line.into()]).collect::<Vec<_>>())
    }
}

pub fn fields() -> [Field; 1] {
    [Field::new("QUERY PLAN", SqlType::TEXT)]
}
