//! What a table offers a scan. Hot tables, external files and frames all implement this, so every kernel serves all.

use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::select::min_max;
use crate::{Array, Batch, Field, Result, Value, Values, Vector, float_order};

pub trait Table: Debug + Send + Sync {
    /// The name that plans and system views show.
    fn name(&self) -> &str;

    /// A hot table's id in the catalog.
    fn id(&self) -> Option<u32> {
        None
    }

    /// A file of a hot table. A worker that finds it sees the warehouse's folder.
    fn landmark(&self) -> Option<std::path::PathBuf> {
        None
    }

    fn fields(&self) -> &[Field];

    /// How many leading fields `*` stands for; the rest are pseudo-columns.
    fn visible_fields(&self) -> usize {
        self.fields().len()
    }

    fn placement(&self) -> Placement;

    /// May list files and read footers.
    fn estimated_rows(&self) -> Result<f64>;

    /// Guides estimates only, never results.
    fn column_statistics(&self, _column: usize) -> Result<ColumnStatistics> {
        Ok(ColumnStatistics::default())
    }

    /// The exact number of rows and bounds of `columns`, when metadata has them.
    fn summary(&self, _columns: &[usize]) -> Result<Option<(u64, Vec<Summary>)>> {
        Ok(None)
    }

    /// Whether a few of its columns are much cheaper to read than all, and reading them again logs nothing twice.
    fn may_read_twice(&self) -> bool {
        false
    }

    fn partitions(&self) -> Option<Partitions> {
        None
    }

    /// The table with only some of its [`Self::partitions`]. If more `may_go` later, estimates must not list their files.
    fn with_partitions(&self, _kept: &[u32], _may_go: bool) -> Option<Arc<dyn Table>> {
        None
    }

    /// The table with a row for each element of an array column. The element and then its members are further fields.
    fn unnested(&self, _column: usize) -> Option<Arc<dyn Table>> {
        None
    }

    fn scan(&self, request: ScanRequest) -> Result<Arc<dyn Source>>;
}

/// The keys of an external table's partitions.
pub struct Partitions {
    /// Their positions among the table's fields.
    pub columns: std::ops::Range<usize>,
    /// A row for each partition that is left.
    pub keys: Batch,
    /// How many there were before any was ruled out.
    pub total: usize,
}

/// Where a table's rows are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Placement {
    /// In memory at the leader: frames and system views.
    Leader,
    All,
    Even,
    /// Spread by the hash of a column. `sorted` says that each slice is also mostly in that column's order.
    Key {
        column: usize,
        sorted: bool,
    },
    External {
        location: String,
        format: &'static str,
    },
}

#[derive(Clone, Debug, Default)]
pub struct ColumnStatistics {
    pub zone: Zone,
    pub distinct: Option<f64>,
    pub null_share: f64,
}

/// Exact facts about a whole column.
#[derive(Clone, Debug)]
pub struct Summary {
    pub zone: Zone,
    pub nulls: u64,
}

/// What is known about a column within some rows.
#[derive(Clone, Debug, PartialEq)]
pub struct Zone {
    /// No value is less. NULL when unknown.
    pub min: Value,
    /// No value is greater. NULL when unknown.
    pub max: Value,
    pub may_have_nulls: bool,
    pub may_have_values: bool,
}

impl Default for Zone {
    fn default() -> Self {
        Self { min: Value::Null, max: Value::Null, may_have_nulls: true, may_have_values: true }
    }
}

impl Zone {
    pub const EMPTY: Self = Self { min: Value::Null, max: Value::Null, may_have_nulls: false, may_have_values: false };

    pub fn of(array: &Array) -> Self {
        fn bounds<T: Ord + Copy>(values: impl Iterator<Item = T>) -> (T, T) {
            let pairs = values.map(|value| (value, value));
            pairs.reduce(|(min, max), (value, _)| (min.min(value), max.max(value))).expect("there are values")
        }
        let valid = array.without_nulls();
        let (min, max) = match &valid.values {
            _ if valid.is_empty() => (Value::Null, Value::Null),
            Values::Int(values) => {
                let (min, max) = min_max(values);
                (min.into(), max.into())
            }
            Values::Wide(values) => {
                let (min, max) = bounds(values.iter().copied());
                (Value::Wide(min), Value::Wide(max))
            }
            Values::Float(values) => {
                let (min, max) = bounds(values.iter().map(|&value| (float_order(value), value.to_bits())));
                (f64::from_bits(min.1).into(), f64::from_bits(max.1).into())
            }
            Values::Text(values) => {
                let (min, max) = bounds(values.iter());
                (min.into(), max.into())
            }
        };
        Self { min, max, may_have_nulls: array.null_count() > 0, may_have_values: !valid.is_empty() }
    }

    pub fn of_value(value: &Value) -> Self {
        Self {
            min: value.clone(),
            max: value.clone(),
            may_have_nulls: value.is_null(),
            may_have_values: !value.is_null(),
        }
    }

    /// Grows to cover `other` too.
    pub fn include(&mut self, other: &Self) {
        if !self.may_have_values {
            (self.min, self.max) = (other.min.clone(), other.max.clone());
        } else if other.may_have_values {
            if other.min.is_null() || !self.min.is_null() && other.min < self.min {
                self.min = other.min.clone();
            }
            if other.max > self.max {
                self.max = other.max.clone();
            }
        }
        self.may_have_nulls |= other.may_have_nulls;
        self.may_have_values |= other.may_have_values;
    }
}

/// Decides from zones alone that some rows need not be read.
pub trait Pruner: Send + Sync {
    /// Positions within the request's columns.
    fn columns(&self) -> &[usize];

    /// Whether the greatest values are wanted, so that a table in order is best read from its end.
    fn wants_greatest(&self) -> bool {
        false
    }

    /// `zones` has an entry for each of [`Self::columns`].
    fn may_match(&self, zones: &[&Zone]) -> bool;

    /// The few values that a column, by its place in [`Self::columns`], must have one of; for Bloom filters.
    fn wanted_values(&self, _column: usize) -> Option<Vec<Value>> {
        None
    }
}

#[derive(Clone)]
pub struct ScanRequest {
    /// Positions within the table's fields.
    pub columns: Vec<usize>,
    pub pruner: Option<Arc<dyn Pruner>>,
    pub threads: usize,
    /// Bytes of its files that a scan may keep in memory.
    pub memory: usize,
    pub counters: Arc<ScanCounters>,
}

#[derive(Debug, Default)]
pub struct Counter(AtomicU64);

impl Counter {
    pub fn add(&self, count: usize) {
        self.0.fetch_add(count as u64, Ordering::Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

/// What a source counted while it was read.
#[derive(Debug, Default)]
pub struct ScanCounters {
    pub files: Counter,
    pub splits: Counter,
    pub bytes: Counter,
    /// Blocks of a hot table, or row groups of a file, that zones ruled out.
    pub skipped_blocks: Counter,
}

/// Rows cut into morsels that any thread may read, in any order.
pub trait Source: Send + Sync {
    fn morsels(&self) -> usize;

    /// Roughly how many rows it will yield, to tell whether several threads are worth waking.
    fn expected_rows(&self) -> usize {
        usize::MAX
    }

    /// How many steps its progress has. Those that are not its morsels' it reports itself.
    fn steps(&self) -> usize {
        self.morsels()
    }

    fn steps_of(&self, _morsel: usize) -> usize {
        1
    }

    /// The files that it will read, and at most how many of their bytes.
    fn expected_input(&self) -> (usize, u64) {
        (0, 0)
    }

    /// The slice that holds a morsel. A slice's morsels are next to one another.
    fn slice_of(&self, _morsel: usize) -> usize {
        0
    }

    /// What is left after pruning, as tables that another process can open. None if its rows cannot be read there.
    fn shares(&self, _cut: Cut) -> Result<Vec<Share>> {
        Ok(Vec::new())
    }

    fn read(&self, morsel: usize, consume: &mut Consumer<'_>) -> Result<()>;
}

/// How files are cut into shares. A hot table has one for each slice.
#[derive(Clone, Copy)]
pub enum Cut {
    /// In order, into about so many bytes each.
    Bytes(u64),
    Partitions,
}

/// A part of a table, for a worker of the fleet.
pub struct Share {
    /// About how many bytes of it the scan reads.
    pub bytes: u64,
    pub table: Vec<u8>,
}

/// Where rows came from. A source's rows are in the order of their origins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Origin {
    /// Which of several sources.
    pub leg: usize,
    pub morsel: usize,
    /// Which piece of a stream that several morsels take turns to read.
    pub piece: usize,
    pub slice: usize,
}

/// Takes a block, and says whether it wants more.
pub type Consumer<'a> = dyn FnMut(&mut dyn Block) -> Result<bool> + 'a;

/// A few thousand rows whose columns are decoded only when asked for.
pub trait Block {
    fn rows(&self) -> usize;

    /// The rows that are not deleted or dropped, if any are.
    fn live_rows(&mut self) -> Result<Option<Vec<u32>>> {
        Ok(None)
    }

    /// Where the block belongs, if its morsel does not say.
    fn origin(&self, of_morsel: Origin) -> Origin {
        of_morsel
    }

    /// Decodes one of the request's columns, for the selected rows or all. Each is asked for at most once.
    fn column(&mut self, column: usize, selection: Option<&[u32]>) -> Result<Vector>;
}

impl Block for Batch {
    fn rows(&self) -> usize {
        self.rows
    }

    fn column(&mut self, column: usize, selection: Option<&[u32]>) -> Result<Vector> {
        Ok(self.columns[column].clone().select(selection))
    }
}

/// Rows that belong elsewhere than their morsel says.
pub struct Displaced<F>(pub Batch, pub F);

impl<F: Fn(Origin) -> Origin> Block for Displaced<F> {
    fn rows(&self) -> usize {
        self.0.rows
    }

    fn origin(&self, of_morsel: Origin) -> Origin {
        self.1(of_morsel)
    }

    fn column(&mut self, column: usize, selection: Option<&[u32]>) -> Result<Vector> {
        self.0.column(column, selection)
    }
}

/// Gives a consumer a batch of any size, and says whether it wants more.
pub fn consume_batch(batch: &Batch, consume: &mut Consumer<'_>) -> Result<bool> {
    batch.blocks().try_fold(true, |wants_more, mut block| Ok(wants_more && consume(&mut block)?))
}

/// Rows in a morsel: large enough that work per dictionary is spread thin, small enough to keep every thread busy.
pub fn morsel_rows(total_rows: usize, threads: usize) -> usize {
    (total_rows / (threads * 8)).clamp(1 << 15, 1 << 20).next_multiple_of(crate::BLOCK_ROWS)
}

/// Batches in memory.
pub struct Batches(Vec<Vec<Batch>>);

impl Batches {
    pub fn new(batches: &[Batch], threads: usize) -> Self {
        let limit = morsel_rows(batches.iter().map(|batch| batch.rows).sum(), threads);
        let mut morsels: Vec<Vec<Batch>> = Vec::new();
        let mut rows = limit;
        for block in batches.iter().flat_map(Batch::blocks) {
            if rows >= limit {
                morsels.push(Vec::new());
                rows = 0;
            }
            rows += block.rows;
            morsels.last_mut().expect("one was pushed").push(block);
        }
        Self(morsels)
    }
}

impl Source for Batches {
    fn morsels(&self) -> usize {
        self.0.len()
    }

    fn expected_rows(&self) -> usize {
        self.0.iter().flatten().map(|batch| batch.rows).sum()
    }

    fn read(&self, morsel: usize, consume: &mut Consumer<'_>) -> Result<()> {
        for batch in &self.0[morsel] {
            if !consume(&mut batch.clone())? {
                break;
            }
        }
        Ok(())
    }
}
