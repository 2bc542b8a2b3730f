//! The memory that operators may hold. Connections with the same limit share it, and so do all their statements.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use columnar::{PerProcess, Result, bail};
use parking_lot::Mutex;

/// What can spill may take this part of the limit, in quarters. The rest is for scans, caches and results.
const SPILLABLE_QUARTERS: usize = 3;

#[derive(Debug)]
struct Pool {
    limit: usize,
    reserved: AtomicUsize,
    /// How many statements are spilling.
    spilling: AtomicUsize,
}

#[derive(Clone, Debug)]
pub struct Memory(Arc<Pool>);

/// Three quarters of what the machine or the container has.
fn default_limit() -> usize {
    let wanted = sysinfo::RefreshKind::nothing().with_memory(sysinfo::MemoryRefreshKind::nothing().with_ram());
    let total = |system: sysinfo::System| {
        system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory).min(system.total_memory())
    };
    sysinfo::System::new_with_specifics(wanted).map_or(u64::MAX, total) as usize / 4 * 3
}

impl Memory {
    pub fn shared(limit: Option<usize>) -> Self {
        static POOLS: PerProcess<Mutex<HashMap<Option<usize>, Memory>>> = PerProcess::new(Mutex::default);
        let pool = || Pool { limit: limit.unwrap_or_else(default_limit), reserved: 0.into(), spilling: 0.into() };
        POOLS.lock().entry(limit).or_insert_with(|| Self(Arc::new(pool()))).clone()
    }

    pub fn limit(&self) -> usize {
        self.0.limit
    }

    pub fn for_statement(&self) -> Arc<Budget> {
        Arc::new(Budget { pool: self.0.clone(), reserved: 0.into(), spilled: 0.into() })
    }
}

/// One statement's part of the memory.
#[derive(Debug)]
pub struct Budget {
    pool: Arc<Pool>,
    reserved: AtomicUsize,
    spilled: AtomicUsize,
}

impl Budget {
    pub fn limit(&self) -> usize {
        self.pool.limit
    }

    pub fn reservation(self: &Arc<Self>) -> Reservation {
        Reservation { budget: self.clone(), bytes: 0.into() }
    }

    /// What one thread of an operator that has spilled works with at a time.
    pub fn working_bytes(&self, threads: usize) -> usize {
        (self.pool.limit / 4 / threads / self.pool.spilling.load(Relaxed).max(1)).min(1 << 30)
    }

    pub fn note_spill(&self, bytes: usize) {
        self.pool.spilling.fetch_add(usize::from(self.spilled.fetch_add(bytes.max(1), Relaxed) == 0), Relaxed);
    }

    pub fn spilled_bytes(&self) -> usize {
        self.spilled.load(Relaxed)
    }
}

impl Drop for Budget {
    fn drop(&mut self) {
        self.pool.spilling.fetch_sub(usize::from(self.spilled_bytes() > 0), Relaxed);
    }
}

/// Bytes that are given back when it is dropped.
#[derive(Debug)]
pub struct Reservation {
    budget: Arc<Budget>,
    bytes: AtomicUsize,
}

impl Reservation {
    pub fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    /// Returns what the statement, and what all statements, then have.
    fn add(&self, bytes: usize) -> [usize; 2] {
        let [_, own, all] = [&self.bytes, &self.budget.reserved, &self.budget.pool.reserved]
            .map(|count| count.fetch_add(bytes, Relaxed) + bytes);
        [own, all]
    }

    pub fn release(&self, bytes: usize) {
        [&self.bytes, &self.budget.reserved, &self.budget.pool.reserved]
            .iter()
            .for_each(|count| _ = count.fetch_sub(bytes, Relaxed));
    }

    /// For what can spill instead. A statement that holds little is never made to by the others.
    pub fn try_grow(&self, bytes: usize) -> bool {
        let ([own, all], limit) = (self.add(bytes), self.budget.limit());
        let fits = all <= limit / 4 * SPILLABLE_QUARTERS || own <= limit / 64;
        self.release(if fits { 0 } else { bytes });
        fits
    }

    /// For what cannot spill. `what` names it, and says what to do.
    pub fn require(&self, bytes: usize, what: &str) -> Result<()> {
        if self.add(bytes)[0] > self.budget.limit() {
            bail!(
                Operational,
                "the statement needs more than the memory_limit of {} MB for {what}",
                self.budget.limit() / 1_000_000
            );
        }
        Ok(())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.release(self.bytes());
    }
}
