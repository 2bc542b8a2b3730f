//! What each operator did, counted as it happens.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use columnar::source::{Counter, ScanCounters, Table};
use columnar::{Batch, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::fleet::FleetSize;
use crate::pipeline::{Emit, Step};

/// Rows by slice.
pub type SliceRows<T = u64> = BTreeMap<usize, T>;

#[derive(Clone, Debug)]
pub struct StepReport {
    pub rows: SliceRows,
    pub started: Instant,
    /// When it gave its last row.
    pub ended: Instant,
}

impl StepReport {
    pub(crate) fn starting_now() -> Self {
        let now = Instant::now();
        Self { rows: SliceRows::new(), started: now, ended: now }
    }

    pub(crate) fn add(&mut self, rows: &SliceRows, ended: Instant) {
        rows.iter().for_each(|(&slice, rows)| *self.rows.entry(slice).or_default() += rows);
        self.ended = self.ended.max(ended);
    }

    pub fn total_rows(&self) -> u64 {
        self.rows.values().sum()
    }
}

/// Counts the rows that pass. Each thread's copy reports once, when it is dropped.
pub(crate) struct CountRows {
    own: StepReport,
    shared: Arc<Mutex<StepReport>>,
}

impl CountRows {
    pub fn new(shared: Arc<Mutex<StepReport>>) -> Self {
        Self { own: StepReport::starting_now(), shared }
    }

    fn count(&mut self, rows: usize, slice: usize) {
        *self.own.rows.entry(slice).or_default() += rows as u64;
        self.own.ended = Instant::now();
    }
}

impl Step for CountRows {
    fn fork(&self) -> Box<dyn Step> {
        Box::new(Self::new(self.shared.clone()))
    }

    fn push(&mut self, batch: Batch, slice: usize, emit: &mut Emit) -> Result<bool> {
        self.count(batch.rows, slice);
        emit(batch)
    }
}

impl Drop for CountRows {
    fn drop(&mut self) {
        self.shared.lock().add(&self.own.rows, self.own.ended);
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct ScanRows {
    pub blocks: u64,
    /// Rows of the blocks that were read, then those of them not deleted, then those that passed the filters.
    pub scanned: u64,
    pub live: u64,
    pub kept: u64,
}

impl ScanRows {
    pub fn plus(self, other: &Self) -> Self {
        Self {
            blocks: self.blocks + other.blocks,
            scanned: self.scanned + other.scanned,
            live: self.live + other.live,
            kept: self.kept + other.kept,
        }
    }
}

#[derive(Debug)]
pub struct ScanReport {
    pub table: Arc<dyn Table>,
    pub source: Arc<ScanCounters>,
    pub rows: Mutex<SliceRows<ScanRows>>,
    /// How many partitions were left to read, and how many there are.
    pub partitions: std::sync::OnceLock<(usize, usize)>,
    /// What left the spectrum layer.
    pub shipped_rows: Counter,
    pub shipped_bytes: Counter,
    pub fleet: std::sync::OnceLock<FleetSize>,
    /// By the worker's address.
    pub workers: Mutex<BTreeMap<String, WorkerReport>>,
}

impl ScanReport {
    pub(crate) fn new(table: Arc<dyn Table>) -> Self {
        let (source, rows, partitions, shipped_rows, shipped_bytes, fleet, workers) = Default::default();
        Self { table, source, rows, partitions, shipped_rows, shipped_bytes, fleet, workers }
    }

    pub(crate) fn add_rows(&self, slice: usize, more: &ScanRows) {
        let mut rows = self.rows.lock();
        let total = rows.entry(slice).or_default();
        *total = total.plus(more);
    }
}

/// One worker's part in a scan.
#[derive(Clone, Copy, Debug, Default)]
pub struct WorkerReport {
    pub fragments: u64,
    pub retries: u64,
    pub files: u64,
    pub splits: u64,
    pub scanned_rows: u64,
    pub scanned_bytes: u64,
    pub shipped_rows: u64,
    pub shipped_bytes: u64,
}
