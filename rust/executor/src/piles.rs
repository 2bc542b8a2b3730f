//! Rows dealt by the hash of their first columns into piles, each of which can be worked on alone and in cache.

use columnar::hash::hash_keys;
use columnar::select::gather;
use columnar::task::checkpoint;
use columnar::{BLOCK_ROWS, Batch, Result, Vector, Workers};

pub(crate) const PILES: usize = 256;
/// Rows are dealt so many at a time: few enough to stay in cache, and enough to give each pile a stretch.
const DEALT_ROWS: usize = 1 << 16;
/// Fewer rows are in cache anyway.
const WORTH_DEALING: usize = 2 * DEALT_ROWS;

/// Rows in the order of their piles, and where each pile starts.
struct Dealt {
    rows: Batch,
    starts: Vec<u32>,
}

impl Dealt {
    fn pile(&self, pile: usize) -> Batch {
        self.rows.slice(self.starts[pile] as usize, (self.starts[pile + 1] - self.starts[pile]) as usize)
    }
}

/// Within a pile, rows keep the order in which they were added.
#[derive(Default)]
pub(crate) struct Piles {
    dealt: Vec<Dealt>,
    pending: Vec<Batch>,
    pending_rows: usize,
    pub rows: usize,
    pub bytes: usize,
    /// The hash of each row that has gone to the first pile since this was last emptied.
    pub sample: Vec<u64>,
}

fn pile_of(hash: u64) -> usize {
    (hash >> 56) as usize
}

impl Piles {
    pub fn of(mut batches: Vec<Batch>, keys: usize, workers: Workers) -> Result<Self> {
        let size = batches.len().div_ceil(workers.threads() * 4).max(1);
        let shares = workers.map(batches.chunks_mut(size), |batches| {
            let mut own = Self::default();
            for batch in batches {
                checkpoint()?;
                own.add(Batch { columns: std::mem::take(&mut batch.columns), rows: batch.rows }, keys);
            }
            own.flush(keys);
            Ok(own)
        })?;
        Ok(shares.into_iter().fold(Self::default(), Self::and))
    }

    /// Whether the rows are many, and a sample of them shows no pile that would keep one thread busy alone.
    pub fn suit(batches: &[Batch], keys: usize, workers: Workers) -> bool {
        if batches.iter().map(|batch| batch.rows).sum::<usize>() < WORTH_DEALING {
            return false;
        }
        let mut counts = [0; PILES];
        for batch in batches.iter().step_by(batches.len() / 256 + 1) {
            let some = batch.slice(0, batch.rows.min(64));
            hash_keys(&some.columns[..keys], some.rows)
                .into_iter()
                .for_each(|hash| counts[pile_of(hash)] += batch.rows.div_ceil(some.rows));
        }
        counts.iter().max().is_some_and(|largest| largest * workers.threads().clamp(4, 32) * 2 <= counts.iter().sum())
    }

    /// Both must have been flushed.
    pub fn and(mut self, other: Self) -> Self {
        self.dealt.extend(other.dealt);
        (self.rows, self.bytes) = (self.rows + other.rows, self.bytes + other.bytes);
        self
    }

    pub fn add(&mut self, batch: Batch, keys: usize) {
        self.pending_rows += batch.rows;
        self.pending.push(batch);
        if self.pending_rows >= DEALT_ROWS || self.pending.len() >= 1024 {
            self.flush(keys);
        }
    }

    pub fn flush(&mut self, keys: usize) {
        let pending = std::mem::take(&mut self.pending);
        if std::mem::take(&mut self.pending_rows) == 0 {
            return;
        }
        let rows = Batch::joined(&pending);
        let hashes = hash_keys(&rows.columns[..keys], rows.rows);
        let (mut next, mut starts, mut order) = ([0; PILES], vec![0], vec![0; rows.rows]);
        hashes.iter().for_each(|&hash| next[pile_of(hash)] += 1);
        for next in &mut next {
            let start = starts[starts.len() - 1];
            starts.push(start + std::mem::replace(next, start));
        }
        for (&hash, row) in hashes.iter().zip(0..) {
            order[next[pile_of(hash)] as usize] = row;
            next[pile_of(hash)] += 1;
        }
        // Text is copied too, so that a pile's bytes lie together.
        let column = |column: &Vector| match column.take(&order) {
            coded @ Vector::Coded(..) if coded.entries().len() <= BLOCK_ROWS / 4 => coded.kept(),
            other => Vector::Flat(other.flat().map_strings(columnar::Strings::copied)),
        };
        let rows = Batch { columns: rows.columns.iter().map(column).collect(), rows: rows.rows };
        self.sample.extend(gather(&hashes, &order[..starts[1] as usize]));
        (self.rows, self.bytes) = (self.rows + rows.rows, self.bytes + rows.memory());
        self.dealt.push(Dealt { rows, starts });
    }

    /// A pile's rows, in batches of the rows of so many deals.
    fn joined(&self, pile: usize, deals: usize) -> impl Iterator<Item = Batch> {
        self.dealt
            .chunks(deals)
            .map(move |some| Batch::joined(&some.iter().map(|dealt| dealt.pile(pile)).collect::<Vec<_>>()))
    }

    pub fn whole(&self, pile: usize) -> Option<Batch> {
        self.joined(pile, usize::MAX).next().filter(|rows| rows.rows > 0)
    }

    pub fn blocks(&self, pile: usize) -> impl Iterator<Item = Batch> {
        self.joined(pile, BLOCK_ROWS * PILES / DEALT_ROWS * 4).flat_map(|rows| rows.blocks().collect::<Vec<_>>())
    }
}
