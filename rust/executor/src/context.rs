use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use columnar::{Batch, Result, Workers, bail};
use expr::{Column, ValueSet};
use parking_lot::Mutex;
use plan::Plan;

use crate::pipeline::Sink;
use crate::scan::TopBound;
use crate::{ScanReport, StepReport};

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
    /// By the address of the plan's node.
    scans: Mutex<HashMap<usize, Arc<ScanReport>>>,
    steps: Mutex<HashMap<usize, Arc<Mutex<StepReport>>>>,
}

pub(crate) fn address(plan: &Plan) -> usize {
    std::ptr::from_ref(plan).addr()
}

impl<'a> Executor<'a> {
    pub fn new(workers: Workers, limits: Limits, fallback: &'a dyn Fallback) -> Self {
        let (join_keys, top_bounds, shared, work_tables, scans, steps) = Default::default();
        Self { workers, limits, fallback, join_keys, top_bounds, shared, work_tables, scans, steps }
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

    /// `None` for an operator that never ran.
    pub fn step_report(&self, plan: &Plan) -> Option<StepReport> {
        self.steps.lock().get(&address(plan)).map(|report| report.lock().clone())
    }

    pub(crate) fn start_step(&self, plan: &Plan) -> Arc<Mutex<StepReport>> {
        self.steps.lock().entry(address(plan)).or_insert_with(|| Arc::new(StepReport::starting_now().into())).clone()
    }

    /// The report of the scan at the bottom of the plan's first inputs.
    pub fn scan_report(&self, plan: &Plan) -> Option<Arc<ScanReport>> {
        let bottom = plan.leftmost();
        let plan::Node::Scan(scan) = &bottom.node else { return None };
        let (source, rows, shipped_rows, shipped_bytes) = Default::default();
        let report = || Arc::new(ScanReport { table: scan.table.clone(), source, rows, shipped_rows, shipped_bytes });
        Some(self.scans.lock().entry(address(bottom)).or_insert_with(report).clone())
    }
}
