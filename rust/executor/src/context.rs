//! The executor of one statement, and the ways to take its rows.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use columnar::source::{Counter, Origin, Source};
use columnar::{Batch, Result, Workers};
use expr::{Column, ValueSet};
use parking_lot::Mutex;
use plan::Plan;

use crate::collect::Overflow;
use crate::fleet::Fleet;
use crate::memory::{Budget, Reservation};
use crate::pipeline::{Pipeline, Sink};
use crate::scan::TopBound;
use crate::spill::Spool;
use crate::{Memory, ScanReport, StepReport};

/// The rows of a plan that several others read.
#[derive(Clone)]
pub(crate) enum Shared {
    InMemory {
        batches: Vec<Batch>,
        _held: Arc<Reservation>,
    },
    OnDisk(Spool),
    /// From the fleet. They can be read once.
    Arriving(Arc<dyn Source>),
}

pub struct Limits<'a> {
    pub memory: Memory,
    /// Is asked before each external scan, with the bytes that the statement will then have scanned at most.
    pub admit_scan: &'a (dyn Fn(u64) -> Result<()> + Sync),
    pub fleet: Option<&'a dyn Fleet>,
}

/// The state of one statement.
pub struct Executor<'a> {
    pub(crate) workers: Workers,
    pub(crate) budget: Arc<Budget>,
    pub(crate) admit_scan: &'a (dyn Fn(u64) -> Result<()> + Sync),
    pub(crate) admitted_bytes: Counter,
    pub(crate) fleet: Option<&'a dyn Fleet>,

    pub(crate) join_keys: Mutex<HashMap<u64, Arc<ValueSet>>>,
    /// Those of joins above the spectrum layer, which spare it shipping each row that they remove.
    pub(crate) leader_keys: Mutex<HashSet<u64>>,
    pub(crate) top_bounds: Mutex<HashMap<Column, Arc<TopBound>>>,
    /// By the address of the shared plan.
    pub(crate) shared: Mutex<HashMap<usize, Shared>>,
    pub(crate) work_tables: Mutex<HashMap<u64, Vec<Batch>>>,
    /// By the address of a node: rows that are to be taken in place of running it, and their columns.
    pub(crate) prepared: Mutex<HashMap<usize, (Shared, Vec<Column>)>>,
    /// By the address of the plan's node.
    scans: Mutex<HashMap<usize, Arc<ScanReport>>>,
    steps: Mutex<HashMap<usize, Arc<Mutex<StepReport>>>>,
}

pub(crate) fn address(plan: &Plan) -> usize {
    std::ptr::from_ref(plan).addr()
}

impl<'a> Executor<'a> {
    pub fn new(workers: Workers, limits: Limits<'a>) -> Self {
        let (admitted_bytes, join_keys, leader_keys, top_bounds, shared, work_tables, prepared, scans, steps) =
            Default::default();
        let Limits { memory, admit_scan, fleet } = limits;
        Self {
            workers,
            budget: memory.for_statement(),
            admit_scan,
            admitted_bytes,
            fleet,
            join_keys,
            leader_keys,
            top_bounds,
            shared,
            work_tables,
            prepared,
            scans,
            steps,
        }
    }

    /// The plan's rows in order, each batch passed through `convert` by the thread that made it.
    pub fn collect<T: Send>(
        &self,
        plan: &Plan,
        columns: &[Column],
        convert: impl Fn(Batch) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        self.gather_all(self.open(plan, columns)?, columns, &convert, Overflow::Result)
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
            fn push(&mut self, batch: Batch, _: Origin) -> Result<bool> {
                self.0(batch).map(|()| true)
            }
        }
        self.run(self.open(plan, columns)?, || Ok(Forward(consume))).map(drop)
    }

    /// Hands the plan's rows to `consume` in order, until it wants no more. One thread runs the last pipeline.
    pub fn for_each_in_order(
        &self,
        plan: &Plan,
        columns: &[Column],
        consume: &mut (dyn FnMut(Batch) -> Result<bool> + Send),
    ) -> Result<()> {
        self.run_in_order(self.open(plan, columns)?, consume)
    }

    pub(crate) fn run_in_order(
        &self,
        rows: Pipeline,
        consume: &mut (dyn FnMut(Batch) -> Result<bool> + Send),
    ) -> Result<()> {
        struct Forward<'a>(&'a mut (dyn FnMut(Batch) -> Result<bool> + Send), bool);
        impl Sink for Forward<'_> {
            fn push(&mut self, batch: Batch, _: Origin) -> Result<bool> {
                self.1 = self.0(batch)?;
                Ok(self.1)
            }

            fn is_satisfied(&self) -> bool {
                !self.1
            }
        }
        let mut sink = Forward(consume, true);
        for leg in &rows.legs {
            leg.begin_stage();
            self.run_leg(0, leg, 0..leg.source.morsels(), vec![&mut sink])?;
        }
        Ok(())
    }

    pub(crate) fn working_bytes(&self) -> usize {
        self.budget.working_bytes(self.workers.threads())
    }

    pub fn spilled_bytes(&self) -> u64 {
        self.budget.spilled_bytes() as u64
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
        let report = || Arc::new(ScanReport::new(scan.table.clone()));
        Some(self.scans.lock().entry(address(bottom)).or_insert_with(report).clone())
    }
}
