//! Rows dealt by their first columns into piles, each of which can be worked on alone and in cache.

use columnar::hash::hash_keys;
use columnar::select::gather;
use columnar::sort::Direction;
use columnar::task::checkpoint;
use columnar::{BLOCK_ROWS, Batch, Result, Vector, Workers};

use crate::places::Places;

pub(crate) const PILES: usize = 256;
/// Rows are dealt so many at a time: few enough to stay in cache, and enough to give each pile a stretch.
const DEALT_ROWS: usize = 1 << 16;
/// Fewer rows are in cache anyway.
const WORTH_DEALING: usize = 2 * DEALT_ROWS;
const SAMPLED_ROWS: usize = 8 * PILES;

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

/// What decides a row's pile.
#[derive(Clone)]
pub(crate) enum Rule {
    /// The hash of so many columns.
    Hash(usize),
    /// The range that its first column is in, so that the piles are in order. Each but the first has a lower bound.
    Ranges(Places, Box<[i64; PILES]>),
}

/// Some rows of many batches, if the batches have enough rows to deal.
fn sample(batches: &[Batch], columns: usize) -> Option<Batch> {
    let step = Some(batches.iter().map(|batch| batch.rows).sum::<usize>()).filter(|&rows| rows >= WORTH_DEALING)?
        / SAMPLED_ROWS;
    let mut next = 0;
    let some = |batch: &Batch| {
        let rows: Vec<_> = (next..batch.rows).step_by(step).map(|row| row as u32).collect();
        next = next + rows.len() * step - batch.rows;
        Batch::from_arrays(batch.columns[..columns].iter().map(|column| column.take(&rows).flat()), rows.len())
    };
    Some(Batch::joined(&batches.iter().map(some).collect::<Vec<_>>()))
}

impl Rule {
    /// `None` if the rows are few, or one pile would keep a thread busy alone.
    pub fn by_hash(batches: &[Batch], keys: usize, workers: Workers) -> Option<Self> {
        Self::Hash(keys).if_even(&sample(batches, keys)?, workers)
    }

    /// `None` as for [`Self::by_hash`].
    pub fn by_ranges(batches: &[Batch], direction: Direction, workers: Workers) -> Option<Self> {
        let sample = sample(batches, 1)?;
        let places = Places::fitted(direction, &sample.columns[0]);
        let mut sorted = places.of(&sample.columns[0]);
        sorted.sort_unstable();
        let bounds = std::array::from_fn(|pile| sorted[pile * sorted.len() / PILES]);
        Self::Ranges(places, bounds.into()).if_even(&sample, workers)
    }

    fn if_even(self, sample: &Batch, workers: Workers) -> Option<Self> {
        let mut counts = [0; PILES];
        self.words(sample).into_iter().for_each(|word| counts[pile_of(word)] += 1);
        counts.iter().all(|count| count * workers.threads().clamp(4, 32) * 2 <= sample.rows).then_some(self)
    }

    /// A word for each row, whose top byte is its pile.
    fn words(&self, rows: &Batch) -> Vec<u64> {
        match self {
            &Self::Hash(keys) => hash_keys(&rows.columns[..keys], rows.rows),
            Self::Ranges(places, bounds) => {
                let pile = |place: i64| {
                    let narrow =
                        |pile: usize, bit: u32| pile | usize::from(bounds[(pile | 1 << bit) % PILES] <= place) << bit;
                    (0..PILES.ilog2()).rev().fold(0, narrow) as u64
                };
                places.of(&rows.columns[0]).into_iter().map(|place| pile(place) << 56).collect()
            }
        }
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
    /// The word of each row that has gone to the first pile since this was last emptied.
    pub sample: Vec<u64>,
}

fn pile_of(word: u64) -> usize {
    (word >> 56) as usize
}

impl Piles {
    pub fn of(mut batches: Vec<Batch>, rule: &Rule, workers: Workers) -> Result<Self> {
        let size = batches.len().div_ceil(workers.threads() * 4).max(1);
        let shares = workers.map(batches.chunks_mut(size), |batches| {
            let mut own = Self::default();
            for batch in batches {
                checkpoint()?;
                own.add(Batch { columns: std::mem::take(&mut batch.columns), rows: batch.rows }, rule);
            }
            own.flush(rule);
            Ok(own)
        })?;
        Ok(shares.into_iter().fold(Self::default(), Self::and))
    }

    /// Both must have been flushed.
    pub fn and(mut self, other: Self) -> Self {
        self.dealt.extend(other.dealt);
        (self.rows, self.bytes) = (self.rows + other.rows, self.bytes + other.bytes);
        self
    }

    pub fn add(&mut self, batch: Batch, rule: &Rule) {
        self.pending_rows += batch.rows;
        self.pending.push(batch);
        if self.pending_rows >= DEALT_ROWS || self.pending.len() >= 1024 {
            self.flush(rule);
        }
    }

    pub fn flush(&mut self, rule: &Rule) {
        let pending = std::mem::take(&mut self.pending);
        if std::mem::take(&mut self.pending_rows) == 0 {
            return;
        }
        let rows = Batch::joined(&pending);
        let words = rule.words(&rows);
        let (mut next, mut starts, mut order) = ([0; PILES], vec![0], vec![0; rows.rows]);
        words.iter().for_each(|&word| next[pile_of(word)] += 1);
        for next in &mut next {
            let start = starts[starts.len() - 1];
            starts.push(start + std::mem::replace(next, start));
        }
        for (&word, row) in words.iter().zip(0..) {
            order[next[pile_of(word)] as usize] = row;
            next[pile_of(word)] += 1;
        }
        // Text is copied too, so that a pile's bytes lie together.
        let column = |column: &Vector| match column.take(&order) {
            coded @ Vector::Coded(..) if coded.entries().len() <= BLOCK_ROWS / 4 => coded.kept(),
            other => Vector::Flat(other.flat().map_strings(columnar::Strings::copied)),
        };
        let rows = Batch { columns: rows.columns.iter().map(column).collect(), rows: rows.rows };
        self.sample.extend(gather(&words, &order[..starts[1] as usize]));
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
