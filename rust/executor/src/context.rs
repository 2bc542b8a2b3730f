use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use columnar::source::{Counter, ScanCounters, Table};
use columnar::{Batch, Result, Workers, bail};
use expr::{Column, ValueSet};
use parking_lot::Mutex;
use plan::Plan;

use crate::pipeline::Sink;
use crate::scan::TopBound;

/// Runs the operators that the pipelines lack.
pub trait Fallback: Sync {
    /// Whether to take this operator although the pipelines have it.
    fn claims(&self, plan: &Plan) -> bool;

    /// Runs the plan's top operator. The result has the plan's columns.
    fn run(&self, plan: &Plan, inputs: Vec<Input>, workers: Workers) -> Result<Vec<Batch>>;
}

/// The rows of a plan, in memory.
#[derive(Clone)]
pub struct Input {
    pub columns: Vec<Column>,
    pub batches: Vec<Batch>,
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Bytes that one operator may hold.
    pub memory: usize,
    pub timeout: Option<(Instant, Duration)>,
}

impl Limits {
    pub(crate) fn check_time(&self) -> Result<()> {
        match self.timeout {
            Some((start, limit)) if start.elapsed() > limit => bail!(
                Operational,
                "the statement was cancelled after the statement_timeout of {} ms",
                limit.as_millis()
            ),
            _ => Ok(()),
        }
    }

    pub(crate) fn check_memory(&self, bytes: usize) -> Result<()> {
        if bytes > self.memory {
            bail!(Operational, "the statement needs more than the memory_limit of {} MB", self.memory / 1_000_000);
        }
        Ok(())
    }
}

/// What one scan did. Everything is counted as it happens.
#[derive(Debug)]
pub struct ScanReport {
    pub table: Arc<dyn Table>,
    pub source: Arc<ScanCounters>,
    /// Rows of the blocks that were read, then of those the rows not deleted, then those that passed the filters.
    pub scanned_rows: Counter,
    pub live_rows: Counter,
    pub kept_rows: Counter,
    /// What left the spectrum layer.
    pub shipped_rows: Counter,
    pub shipped_bytes: Counter,
}

/// The state of one statement.
pub struct Executor<'a> {
    pub(crate) workers: Workers,
    pub(crate) limits: Limits,
    pub(crate) fallback: &'a dyn Fallback,
    pub(crate) join_keys: Mutex<HashMap<u64, Arc<ValueSet>>>,
    pub(crate) top_bounds: Mutex<HashMap<Column, Arc<TopBound>>>,
    /// By the address of the shared plan.
    pub(crate) shared: Mutex<HashMap<usize, Input>>,
    pub(crate) work_tables: Mutex<HashMap<u64, Vec<Batch>>>,
    pub(crate) reports: Mutex<HashMap<usize, (usize, Arc<ScanReport>)>>,
    /// Rows that each node gave, by its address, if they are being counted.
    pub(crate) row_counts: Option<Mutex<HashMap<usize, Arc<Counter>>>>,
}

pub(crate) fn address(plan: &Plan) -> usize {
    std::ptr::from_ref(plan).addr()
}

impl<'a> Executor<'a> {
    pub fn new(workers: Workers, limits: Limits, fallback: &'a dyn Fallback, count_rows: bool) -> Self {
        let (join_keys, top_bounds, shared, work_tables, reports) = Default::default();
        Self {
            workers,
            limits,
            fallback,
            join_keys,
            top_bounds,
            shared,
            work_tables,
            reports,
            row_counts: count_rows.then(Mutex::default),
        }
    }

    /// The plan's rows in order, each batch passed through `convert` by the thread that made it.
    pub fn collect<T: Send>(
        &self,
        plan: &Plan,
        columns: &[Column],
        convert: impl Fn(Batch) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        Ok(self
            .gather(self.open(plan, columns)?, columns, &convert)?
            .into_iter()
            .map(|(_, converted)| converted)
            .collect())
    }

    /// Hands the plan's rows to `consume` as they come, from any thread.
    pub fn for_each(
        &self,
        plan: &Plan,
        columns: &[Column],
        consume: &(dyn Fn(Batch) -> Result<()> + Sync),
    ) -> Result<()> {
        struct Forward<'a>(&'a (dyn Fn(Batch) -> Result<()> + Sync));
        impl Sink for Forward<'_> {
            fn push(&mut self, batch: Batch, _: crate::pipeline::Origin) -> Result<bool> {
                self.0(batch).map(|()| true)
            }
        }
        self.run(self.open(plan, columns)?, || Ok(Forward(consume))).map(drop)
    }

    /// In the order that the scans began.
    pub fn scan_reports(&self) -> Vec<Arc<ScanReport>> {
        let mut reports: Vec<_> = self.reports.lock().values().cloned().collect();
        reports.sort_by_key(|(order, _)| *order);
        reports.into_iter().map(|(_, report)| report).collect()
    }

    pub fn actual_rows(&self, plan: &Plan) -> Option<u64> {
        self.row_counts.as_ref()?.lock().get(&address(plan)).map(|count| count.get())
    }

    pub(crate) fn row_count(&self, plan: &Plan) -> Option<Arc<Counter>> {
        Some(self.row_counts.as_ref()?.lock().entry(address(plan)).or_default().clone())
    }

    /// The report of the scan at the bottom of the plan's first inputs.
    pub(crate) fn report(&self, mut plan: &Plan) -> Option<Arc<ScanReport>> {
        while let Some(first) = plan.inputs.first() {
            plan = first;
        }
        let plan::Node::Scan(scan) = &plan.node else { return None };
        let mut reports = self.reports.lock();
        let (order, (source, scanned_rows, live_rows, kept_rows, shipped_rows, shipped_bytes)) =
            (reports.len(), Default::default());
        let report = || {
            (
                order,
                Arc::new(ScanReport {
                    table: scan.table.clone(),
                    source,
                    scanned_rows,
                    live_rows,
                    kept_rows,
                    shipped_rows,
                    shipped_bytes,
                }),
            )
        };
        Some(reports.entry(address(plan)).or_insert_with(report).1.clone())
    }
}
