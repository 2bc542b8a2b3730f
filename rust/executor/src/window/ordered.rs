//! Walks through sorted rows a stretch at a time, keeping only those that later values depend on.

use std::cell::OnceCell;
use std::sync::Arc;

use columnar::source::{Consumer, Source, consume_batch};
use columnar::task::checkpoint;
use columnar::{BLOCK_ROWS, Batch, Result, Vector, Workers};

use super::boundaries::Runs;
use super::functions::{Call, Carry, Reach, Stretch};
use crate::memory::Budget;
use crate::piles::PILES;
use crate::sort::Sorted;

const STRETCH_ROWS: usize = 4 * BLOCK_ROWS;
const WHOLE_PARTITION: &str =
    "one partition of a window that looks to its last row; a ROWS frame that ends sooner needs less";

pub(super) struct Spec {
    /// The rows' first columns are the partition's keys, and then the order's.
    pub partition_keys: usize,
    pub keys: usize,
    pub calls: Vec<Call>,
    /// The positions of the columns that go out before the calls' results.
    pub passed: Vec<usize>,
}

pub(super) struct OrderedWindow {
    spec: Spec,
    reach: Option<Reach>,
    sorted: Sorted,
    /// In memory, where each morsel starts, and then the end. Morsels hold whole partitions.
    cuts: Vec<usize>,
    budget: Arc<Budget>,
    workers: Workers,
}

/// How far one morsel has come.
struct Walk<'a> {
    window: &'a OrderedWindow,
    carries: Vec<Carry>,
    /// How many rows of the current partition are no longer held.
    skipped: usize,
    /// How many of the held rows have gone out already.
    done: usize,
}

/// The first row of a partition, from `row` on.
fn next_partition(rows: &Batch, keys: usize, row: usize) -> usize {
    let key = |row: usize| rows.columns[..keys].iter().map(move |key| key.slice(row, 1).flat().value(0));
    let (mut low, mut high) = (row.min(rows.rows), rows.rows);
    while low < high {
        let middle = low.midpoint(high);
        if key(middle).eq(key(row - 1)) { low = middle + 1 } else { high = middle }
    }
    low
}

impl OrderedWindow {
    pub fn new(spec: Spec, sorted: Sorted, budget: Arc<Budget>, workers: Workers) -> Self {
        let mut cuts = vec![0];
        while let (Sorted::InMemory(rows, _), last) = (&sorted, cuts[cuts.len() - 1])
            && last < rows.rows
        {
            cuts.push(next_partition(rows, spec.partition_keys, last + STRETCH_ROWS));
        }
        let reach = spec.calls.iter().try_fold(Reach::default(), |all, call| Some(all.and(call.reach()?)));
        Self { spec, reach, sorted, cuts, budget, workers }
    }
}

impl Walk<'_> {
    /// Hands over the rows whose values are settled. Returns how many need not be held, or `None` if no more are wanted.
    fn advance(&mut self, rows: &Batch, is_last: bool, consume: &mut Consumer<'_>) -> Result<Option<usize>> {
        let OrderedWindow { spec, reach, .. } = self.window;
        let partitions = Runs::new(&rows.columns[..spec.partition_keys], rows.rows);
        let found = OnceCell::new();
        let peers = || found.get_or_init(|| Runs::new(&rows.columns[..spec.keys], rows.rows));
        let open = if is_last { rows.rows } else { partitions.start_of(rows.rows - 1) };
        let (end, dropped) = reach.filter(|_| !is_last).map_or((open, open), |reach| {
            let end = rows.rows.saturating_sub(reach.ahead.max(1)).max(open);
            let end = if reach.through_peers { peers().start_of(end) } else { end };
            (end, end.saturating_sub(reach.behind).max(open))
        });
        if end <= self.done {
            return Ok(Some(0));
        }
        let stretch =
            Stretch { rows, partitions: &partitions, peers: &peers, skipped: self.skipped, carried: open..dropped };
        let mut results = rows.project(&spec.passed);
        for (call, carry) in spec.calls.iter().zip(&mut self.carries) {
            checkpoint()?;
            results.columns.push(Vector::Flat(call.evaluate(&stretch, carry)?));
        }
        let wants_more = consume_batch(&results.slice(self.done, end - self.done), consume)?;
        (self.skipped, self.done) = (dropped - open + if open == 0 { self.skipped } else { 0 }, end - dropped);
        Ok(wants_more.then_some(dropped))
    }
}

impl Source for OrderedWindow {
    fn morsels(&self) -> usize {
        match self.sorted {
            Sorted::InMemory(..) => self.cuts.len() - 1,
            Sorted::InPiles(..) => PILES,
            Sorted::OnDisk(_) => 1,
        }
    }

    fn expected_rows(&self) -> usize {
        if let Sorted::InPiles(..) = self.sorted { usize::MAX } else { self.cuts[self.cuts.len() - 1] }
    }

    fn read(&self, morsel: usize, consume: &mut Consumer<'_>) -> Result<()> {
        let carries = self.spec.calls.iter().map(|_| Carry::default()).collect();
        let mut walk = Walk { window: self, carries, skipped: 0, done: 0 };
        // Each step at least doubles what is held, so a row is looked at a few times at most.
        match &self.sorted {
            Sorted::InMemory(rows, _) => {
                let (mut start, mut end, last) = (self.cuts[morsel], self.cuts[morsel], self.cuts[morsel + 1]);
                while end < last {
                    end += STRETCH_ROWS.max(end - start);
                    end = if self.reach.is_none() || end + STRETCH_ROWS > last { last } else { end };
                    let Some(dropped) = walk.advance(&rows.slice(start, end - start), end == last, consume)? else {
                        break;
                    };
                    start += dropped;
                }
            }
            Sorted::InPiles(piles, _) => {
                piles.pile(morsel)?.map(|rows| walk.advance(&rows, true, consume)).transpose()?;
            }
            Sorted::OnDisk(ranges) => {
                let (mut pending, mut held) = (0..ranges.len(), Vec::<Batch>::new());
                while !pending.is_empty() {
                    let (kept, reservation) = (held.first().map_or(0, |rows| rows.rows), self.budget.reservation());
                    reservation.require(held.iter().map(Batch::memory).sum::<usize>() * 4, WHOLE_PARTITION)?;
                    while !pending.is_empty() && held.iter().map(|rows| rows.rows).sum::<usize>() <= kept * 2 {
                        held.extend(self.workers.map(pending.by_ref().take(self.workers.threads()), |range| {
                            Ok(ranges.read(range)?.owned())
                        })?);
                    }
                    let rows = Batch::joined(&held);
                    held.clear();
                    let Some(dropped) = walk.advance(&rows, pending.is_empty(), consume)? else { break };
                    held.push(rows.slice(dropped, rows.rows - dropped).owned());
                }
            }
        }
        Ok(())
    }
}
