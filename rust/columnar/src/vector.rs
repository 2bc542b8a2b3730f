use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use arrow::buffer::ScalarBuffer;

use crate::select::{gather, members, positions};
use crate::{Array, BLOCK_ROWS, Layout, Strings, Value};

/// Values that many rows refer to by position. Entries may repeat, be NULL, or be used by no row.
#[derive(Debug)]
pub struct Dictionary {
    id: u64,
    pub entries: Array,
    is_repeated: bool,
    is_lasting: bool,
    truths: OnceLock<Truths>,
}

/// Which boolean entries are true.
#[derive(Debug)]
enum Truths {
    /// From the first on, so many: what a comparison gives on a sorted dictionary.
    Stretch(u32, u32),
    Bitmap(Vec<u32>),
}

impl Dictionary {
    fn with(entries: Array, is_repeated: bool, is_lasting: bool) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Arc::new(Self { id, entries, is_repeated, is_lasting, truths: OnceLock::new() })
    }

    pub fn new(entries: Array) -> Arc<Self> {
        Self::with(entries, true, false)
    }

    /// For so many rows in all.
    pub fn for_rows(entries: Array, rows: usize) -> Arc<Self> {
        let is_repeated = entries.layout() == Layout::Text || entries.len() * 8 <= rows;
        Self::with(entries, is_repeated, false)
    }

    /// One that stays in memory anyway, so that rows which are kept may go on referring to it.
    pub fn lasting(entries: Array) -> Arc<Self> {
        Self::with(entries, true, true)
    }

    /// Never reused, so work done per entry can be remembered under it.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// The rows whose boolean entries are true.
    pub fn true_rows(&self, codes: &[u32]) -> Vec<u32> {
        match self.truths.get_or_init(|| Truths::of(&self.entries)) {
            &Truths::Stretch(first, count) => positions(codes, |code| code.wrapping_sub(first) < count),
            Truths::Bitmap(words) if let &[word] = words.as_slice() => {
                positions(codes, |code| word >> (code % 32) & 1 == 1)
            }
            Truths::Bitmap(words) => members(words, codes),
        }
    }
}

impl Truths {
    fn of(entries: &Array) -> Self {
        let mut held = positions(entries.ints(), |value| value != 0);
        if let Some(nulls) = &entries.nulls {
            held.retain(|&entry| nulls.is_valid(entry as usize));
        }
        let first = held.first().copied().unwrap_or(0);
        if held.last().is_none_or(|last| (last - first) as usize == held.len() - 1) {
            return Self::Stretch(first, held.len() as u32);
        }
        let mut words = vec![0; entries.len().div_ceil(32)];
        held.iter().for_each(|entry| words[*entry as usize / 32] |= 1 << (entry % 32));
        Self::Bitmap(words)
    }
}

/// A column of a batch, as encoded as its source had it.
#[derive(Clone, Debug)]
pub enum Vector {
    Flat(Array),
    /// Dictionary pages, runs, and the build side of a join.
    Coded(ScalarBuffer<u32>, Arc<Dictionary>),
    /// One value, and how many rows have it.
    Constant(Array, usize),
}

impl Vector {
    pub fn constant(layout: Layout, value: &Value, rows: usize) -> Self {
        Self::Constant(Array::single(layout, value), rows)
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Flat(array) => array.len(),
            Self::Coded(codes, _) => codes.len(),
            Self::Constant(_, rows) => *rows,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The values that the rows draw on.
    pub fn entries(&self) -> &Array {
        match self {
            Self::Flat(array) | Self::Constant(array, _) => array,
            Self::Coded(_, dictionary) => &dictionary.entries,
        }
    }

    pub fn flat(&self) -> Array {
        match self {
            Self::Flat(array) => array.clone(),
            Self::Coded(codes, dictionary) => dictionary.entries.take(codes),
            Self::Constant(value, rows) => value.take(&vec![0; *rows]),
        }
    }

    pub fn null_rows(&self) -> Vec<u32> {
        if self.entries().nulls.is_some() { self.flat().null_rows() } else { Vec::new() }
    }

    /// The rows that are not NULL.
    pub fn valid_rows(&self) -> Vec<u32> {
        let entries = self.entries();
        match self {
            // The usual dictionary has one NULL, at its end.
            Self::Coded(codes, _) if entries.null_count() == 1 && !entries.is_valid(entries.len() - 1) => {
                let null = entries.len() as u32 - 1;
                positions(codes, |code| code != null)
            }
            _ => self.flat().valid_rows(),
        }
    }

    /// Numbers that few rows share are cheaper to work on row by row than entry by entry.
    pub fn decoded_unless_repeated(self) -> Self {
        match &self {
            Self::Coded(_, dictionary) if !dictionary.is_repeated => Self::Flat(self.flat()),
            _ => self,
        }
    }

    /// See [`Array::widened`].
    pub fn widened(self) -> Self {
        match self {
            _ if self.entries().layout() != Layout::Int => self,
            Self::Constant(value, rows) => Self::Constant(value.widened(), rows),
            _ => Self::Flat(self.flat().widened()),
        }
    }

    /// Decoded, and holding on to no page or dictionary: fit to be kept.
    pub fn owned(&self) -> Array {
        self.flat().map_strings(Strings::compact)
    }

    /// As [`Self::owned`], but text keeps its codes where its dictionary takes little more memory than the rows would.
    pub fn kept(&self) -> Self {
        match self {
            Self::Coded(codes, dictionary)
                if dictionary.entries.layout() == Layout::Text
                    && (dictionary.is_lasting
                        || dictionary.entries.len() <= codes.len() && dictionary.entries.strings().is_compact()) =>
            {
                self.clone()
            }
            Self::Constant(value, rows) if value.layout() == Layout::Text => {
                Self::Constant(value.map_strings(Strings::compact), *rows)
            }
            _ => Self::Flat(self.owned()),
        }
    }

    pub fn take(&self, rows: &[u32]) -> Self {
        match self {
            Self::Flat(array) => Self::Flat(array.take(rows)),
            Self::Coded(codes, dictionary) => Self::Coded(gather(codes, rows).into(), dictionary.clone()),
            Self::Constant(value, _) => Self::Constant(value.clone(), rows.len()),
        }
    }

    /// Takes `rows`, or keeps all for `None`.
    pub fn select(self, rows: Option<&[u32]>) -> Self {
        match rows {
            Some(rows) => self.take(rows),
            None => self,
        }
    }

    pub fn slice(&self, start: usize, length: usize) -> Self {
        match self {
            Self::Flat(array) => Self::Flat(array.slice(start, length)),
            Self::Coded(codes, dictionary) => Self::Coded(codes.slice(start, length), dictionary.clone()),
            Self::Constant(value, _) => Self::Constant(value.clone(), length),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Batch {
    pub columns: Vec<Vector>,
    pub rows: usize,
}

impl Batch {
    pub fn from_arrays(arrays: impl IntoIterator<Item = Array>, rows: usize) -> Self {
        Self { columns: arrays.into_iter().map(Vector::Flat).collect(), rows }
    }

    pub fn from_rows(layouts: impl Iterator<Item = Layout>, rows: &[Vec<Value>]) -> Self {
        let column = |(index, layout)| Array::from_values(layout, rows.iter().map(|row: &Vec<Value>| &row[index]));
        Self::from_arrays(layouts.enumerate().map(column), rows.len())
    }

    fn map(&self, rows: usize, change: impl Fn(&Vector) -> Vector) -> Self {
        Self { columns: self.columns.iter().map(change).collect(), rows }
    }

    pub fn take(&self, rows: &[u32]) -> Self {
        self.map(rows.len(), |column| column.take(rows))
    }

    pub fn slice(&self, start: usize, length: usize) -> Self {
        self.map(length, |column| column.slice(start, length))
    }

    /// See [`Vector::owned`].
    pub fn owned(&self) -> Self {
        self.map(self.rows, |column| Vector::Flat(column.owned()))
    }

    /// The batches as one. See [`Vector::concat`].
    pub fn concat_coded(batches: &[Self], layouts: impl Iterator<Item = Layout>) -> Self {
        let column = |(column, layout): (usize, _)| {
            Vector::concat(layout, &batches.iter().map(|batch| batch.columns[column].clone()).collect::<Vec<_>>())
        };
        Self { columns: layouts.enumerate().map(column).collect(), rows: batches.iter().map(|batch| batch.rows).sum() }
    }

    /// [`Self::concat_coded`] of at least one batch, which then shows the layouts.
    pub fn joined(batches: &[Self]) -> Self {
        Self::concat_coded(batches, batches[0].columns.iter().map(|column| column.entries().layout()))
    }

    /// See [`Vector::kept`].
    pub fn kept(&self) -> Self {
        self.map(self.rows, Vector::kept)
    }

    pub fn project(&self, columns: &[usize]) -> Self {
        Self { columns: columns.iter().map(|&column| self.columns[column].clone()).collect(), rows: self.rows }
    }

    /// The rows, in pieces of at most [`BLOCK_ROWS`].
    pub fn blocks(&self) -> impl Iterator<Item = Self> {
        (0..self.rows).step_by(BLOCK_ROWS).map(|start| self.slice(start, BLOCK_ROWS.min(self.rows - start)))
    }

    /// One column of all the batches, end to end.
    pub fn concat_column(batches: &[Self], column: usize, layout: Layout) -> Array {
        Array::concat(layout, &batches.iter().map(|batch| batch.columns[column].flat()).collect::<Vec<_>>())
    }

    /// The batches as one, decoded.
    pub fn concat(batches: &[Self], layouts: impl Iterator<Item = Layout>) -> Self {
        let columns = layouts.enumerate().map(|(column, layout)| Self::concat_column(batches, column, layout));
        Self::from_arrays(columns, batches.iter().map(|batch| batch.rows).sum())
    }

    pub fn memory(&self) -> usize {
        let memory = |column: &Vector| match column {
            Vector::Coded(codes, dictionary) if !dictionary.is_lasting && dictionary.entries.len() <= codes.len() => {
                codes.len() * 4 + dictionary.entries.memory()
            }
            Vector::Coded(codes, _) => codes.len() * 4,
            _ => column.entries().memory(),
        };
        self.columns.iter().map(memory).sum()
    }
}
