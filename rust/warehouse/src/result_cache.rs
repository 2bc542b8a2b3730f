//! Keeps the results of queries for the whole process, and lets identical queries that run at once share one.
//!
//! A key covers the query's text, its parameters, the settings, and the version of every table and view that it names.
//! Files have no such version, so an entry also holds what its query listed, and is good while that lists the same.

use std::collections::HashMap;
use std::sync::Arc;

use columnar::task::{POLL, wait_for};
use columnar::{PerProcess, Result};
use parking_lot::Mutex;
use spectrum::{Lake, Observed};

use crate::Outcome;

const CACHE_BYTES: usize = 256 << 20;
/// What an entry takes besides its rows. It also bounds how many there are.
const ENTRY_BYTES: usize = 16 << 10;

/// Locked by whoever computes it.
type Slot = Mutex<Option<(Outcome, Observed)>>;

struct Entry {
    slot: Arc<Slot>,
    bytes: usize,
    used: u64,
}

#[derive(Default)]
struct Cache {
    entries: HashMap<u128, Entry>,
    bytes: usize,
    clock: u64,
}

static CACHE: PerProcess<Mutex<Cache>> = PerProcess::new(Mutex::default);

impl Cache {
    fn slot(&mut self, key: u128) -> Arc<Slot> {
        self.clock += 1;
        let entry = self.entries.entry(key).or_insert_with(|| Entry { slot: Arc::default(), bytes: 0, used: 0 });
        entry.used = self.clock;
        entry.slot.clone()
    }

    /// An entry without a size is dropped; those who wait for it still have it.
    fn settle(&mut self, key: u128, bytes: Option<usize>, budget: usize) {
        let Some(entry) = self.entries.remove(&key) else { return };
        self.bytes -= entry.bytes;
        if let Some(bytes) = bytes.filter(|&bytes| bytes <= budget / 8) {
            self.bytes += bytes;
            self.entries.insert(key, Entry { bytes, ..entry });
        }
        if self.bytes > budget {
            let mut by_age: Vec<_> = self.entries.iter().map(|(key, entry)| (entry.used, *key)).collect();
            by_age.sort_unstable_by(|a, b| b.cmp(a));
            while self.bytes > budget / 4 * 3
                && let Some(oldest) = by_age.pop().and_then(|(_, key)| self.entries.remove(&key))
            {
                self.bytes -= oldest.bytes;
            }
        }
    }
}

/// The result, and whether it came from the cache. The cache takes no more than an eighth of `memory`.
pub fn get_or_compute(
    key: u128,
    lake: &Lake,
    memory: usize,
    compute: impl FnOnce() -> Result<Outcome>,
) -> Result<(Outcome, bool)> {
    let slot = CACHE.lock().slot(key);
    let mut held = wait_for(|| slot.try_lock_for(POLL))?;
    // A listing that fails will fail the query too, with the right words.
    if let Some((outcome, _)) = held.as_ref().filter(|(_, observed)| observed.still_holds(lake).unwrap_or(false)) {
        return Ok((outcome.clone(), true));
    }
    *held = None;
    let outcome = compute();
    *held = outcome.as_ref().ok().map(|outcome| (outcome.clone(), lake.observed()));
    let size = |(outcome, observed): &(Outcome, Observed)| {
        ENTRY_BYTES
            + observed.memory()
            + outcome.batches.iter().map(|batch| batch.get_array_memory_size()).sum::<usize>()
    };
    CACHE.lock().settle(key, held.as_ref().map(size), CACHE_BYTES.min(memory / 8));
    outcome.map(|outcome| (outcome, false))
}
