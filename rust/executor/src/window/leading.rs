//! Where only each partition's first few rows are wanted, drops rows before the sort that are known to come later.

use columnar::select::rows_where;
use columnar::sort::Direction;
use columnar::{Batch, Result};
use expr::Expr;

use crate::keys::{KeyCache, KeyIndex};
use crate::pipeline::{Emit, Step};
use crate::places::Places;

/// For more rows of each partition, or more in all, keeping track costs more than sorting.
const ROWS_PER_PARTITION: usize = 128;
const TRACKED_ROWS: usize = 1 << 20;

/// Reads the partition's keys and then the first key of the order, which a batch starts with.
pub(super) struct Leading {
    partition: Vec<Expr>,
    direction: Direction,
    rows: usize,
    index: KeyIndex,
    cache: KeyCache,
    /// For each partition, the places of the best rows that this thread has met, the worst of them first.
    best: Vec<i64>,
}

impl Leading {
    pub fn new(partition: &[Expr], direction: Direction, rows: usize) -> Option<Self> {
        (1..=ROWS_PER_PARTITION).contains(&rows).then(|| Self {
            partition: partition.into(),
            direction,
            rows,
            index: KeyIndex::new(partition.iter()),
            cache: KeyCache::default(),
            best: Vec::new(),
        })
    }
}

impl Step for Leading {
    fn fork(&self) -> Box<dyn Step> {
        Box::new(Self::new(&self.partition, self.direction, self.rows).expect("it was made so"))
    }

    fn push(&mut self, batch: Batch, _: usize, emit: &mut Emit) -> Result<bool> {
        if self.best.len() > TRACKED_ROWS {
            return emit(batch);
        }
        let ids = self.index.insert(&batch.columns[..self.partition.len()], batch.rows, &mut self.cache);
        self.best.resize(self.index.len() * self.rows, i64::MAX);
        let places = Places::new(self.direction).of(&batch.columns[self.partition.len()]);
        let first = |row: usize| ids[row] as usize * self.rows;
        let mut kept = rows_where(batch.rows, |row| places[row] <= self.best[first(row)]);
        kept.retain(|&row| {
            let (best, place) = (&mut self.best[first(row as usize)..][..self.rows], places[row as usize]);
            let has_chance = place <= best[0];
            let worse = best.iter().take_while(|&&known| known > place).count();
            if worse > 0 {
                best.copy_within(1..worse, 0);
                best[worse - 1] = place;
            }
            has_chance
        });
        emit(batch.take(&kept))
    }
}
