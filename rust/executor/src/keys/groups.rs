//! The keys of an aggregation's groups, with two guesses that save work for as long as they hold.
//!
//! One is that a lone integer key comes in order. The other is that text follows from the other keys, as a customer's
//! name does from their id: it is then only compared with the group's, and neither hashed nor indexed. Every row is
//! checked, and when a guess fails the groups so far are indexed without it.

use arrow::buffer::NullBuffer;
use columnar::select::positions;
use columnar::{Array, BLOCK_ROWS, Batch, Layout, StringsBuilder, Vector};
use expr::Expr;

use super::ascending::AscendingKeys;
use super::{KeyCache, KeyIndex};

/// A text key that is taken to follow from the indexed ones, with each group's value.
struct Follower {
    column: usize,
    texts: StringsBuilder,
    valid: Vec<bool>,
}

impl Follower {
    /// Takes the values of the new groups from their first rows, and says whether every row has its group's.
    fn holds(&mut self, values: &Vector, ids: &[u32], firsts: &[u32]) -> bool {
        let values = values.flat();
        let texts = values.strings();
        for row in firsts.iter().map(|&row| row as usize) {
            self.texts.push_from(texts, row);
            self.valid.push(values.is_valid(row));
        }
        let agrees = |(row, &id): (usize, &u32)| match self.valid[id as usize] {
            true => values.is_valid(row) && self.texts.equals(id as usize, texts, row),
            false => !values.is_valid(row),
        };
        firsts.len() == ids.len() || ids.iter().enumerate().all(agrees)
    }

    fn finish(self) -> Array {
        Array::from(self.texts.finish()).with_nulls(Some(NullBuffer::from(self.valid)))
    }
}

pub(crate) struct GroupKeys<'a> {
    keys: Vec<&'a Expr>,
    /// The positions of the keys that are looked up, and their values as each group's first row had them.
    indexed: Vec<usize>,
    firsts: Vec<Batch>,
    first_bytes: usize,
    index: KeyIndex,
    cache: KeyCache,
    /// Stands in for the index.
    ascending: Option<AscendingKeys>,
    followers: Vec<Follower>,
    has_guessed: bool,
    /// Whether the rows stay in memory anyway, so that keys need no copy of their text.
    rows_last: bool,
}

/// The first row of each id from `known` up to `count`. New ids first appear in order.
fn first_rows(ids: &[u32], known: usize, count: usize) -> Vec<u32> {
    let mut firsts = positions(ids, |id| id >= known as u32);
    if firsts.len() > count - known {
        let rows = std::mem::replace(&mut firsts, vec![0; count - known]);
        rows.into_iter().rev().for_each(|row| firsts[ids[row as usize] as usize - known] = row);
    }
    firsts
}

impl<'a> GroupKeys<'a> {
    pub fn new(keys: Vec<&'a Expr>) -> Self {
        let (firsts, first_bytes, cache, ascending, followers, has_guessed, rows_last) = Default::default();
        let (indexed, index) = ((0..keys.len()).collect(), KeyIndex::new(keys.iter().copied()).without_find());
        Self { keys, indexed, firsts, first_bytes, index, cache, ascending, followers, has_guessed, rows_last }
    }

    pub fn len(&self) -> usize {
        self.ascending.as_ref().map_or(self.index.len(), AscendingKeys::len)
    }

    pub fn memory(&self) -> usize {
        self.index.memory() + self.first_bytes + self.followers.iter().map(|text| text.texts.memory()).sum::<usize>()
    }

    pub fn misses_cache(&self) -> bool {
        self.index.misses_cache()
    }

    /// For a pile of about so many keys.
    pub fn expect(&mut self, keys: usize) {
        (self.has_guessed, self.rows_last) = (true, true);
        self.index.table.expected = keys;
    }

    fn guess(&mut self, keys: &[Vector]) {
        // The entries of a small dictionary are looked up once, which is cheaper still.
        let is_costly = |key: &Vector| match key {
            Vector::Flat(values) => values.layout() == Layout::Text,
            _ => key.entries().layout() == Layout::Text && key.entries().len() > BLOCK_ROWS,
        };
        let mut costly: Vec<_> = self.indexed.extract_if(.., |&mut column| is_costly(&keys[column])).collect();
        if !self.indexed.iter().any(|&column| keys[column].entries().layout() != Layout::Text) && !costly.is_empty() {
            self.indexed.push(costly.remove(0));
        }
        let follower = |column| Follower { column, texts: StringsBuilder::default(), valid: Vec::new() };
        self.followers = costly.into_iter().map(follower).collect();
        self.reindex();
        self.ascending =
            matches!(self.indexed[..], [only] if self.keys[only].ty.layout() == Layout::Int).then(Default::default);
    }

    /// Indexes the groups so far, which keep their ids.
    fn reindex(&mut self) {
        (self.ascending, self.cache) = Default::default();
        self.index = KeyIndex::new(self.indexed.iter().map(|&column| self.keys[column])).without_find();
        self.firsts.iter().for_each(|keys| _ = self.index.insert(&keys.columns, keys.rows, &mut self.cache));
    }

    /// Each row's group.
    pub fn assign(&mut self, keys: &[Vector], rows: usize) -> Vec<u32> {
        if !std::mem::replace(&mut self.has_guessed, true) {
            self.guess(keys);
        }
        let (known, indexed) = (self.len(), Vec::from_iter(self.indexed.iter().map(|&column| keys[column].clone())));
        let ids = match (&mut self.ascending, &indexed[0]) {
            (Some(ascending), Vector::Flat(values @ Array { nulls: None, .. })) => ascending.insert(values.ints()),
            (Some(_), _) => None,
            (None, _) => Some(self.index.insert(&indexed, rows, &mut self.cache)),
        };
        let Some(ids) = ids else {
            self.reindex();
            return self.assign(keys, rows);
        };
        let firsts = if self.len() > known { first_rows(&ids, known, self.len()) } else { Vec::new() };
        let failed: Vec<_> =
            self.followers.extract_if(.., |text| !text.holds(&keys[text.column], &ids, &firsts)).collect();
        if !failed.is_empty() {
            self.index_too(failed, known);
            return self.assign(keys, rows);
        } else if !firsts.is_empty() {
            let new = Batch { columns: indexed, rows };
            let new = if firsts.len() < rows { new.take(&firsts) } else { new };
            let new = if self.rows_last { new } else { new.owned() };
            self.first_bytes += new.memory();
            self.firsts.push(new);
        }
        ids
    }

    /// Goes back to the first `known` groups.
    fn index_too(&mut self, failed: Vec<Follower>, known: usize) {
        let mut arrays = self.indexed_arrays();
        for follower in failed {
            self.indexed.push(follower.column);
            arrays.push(follower.finish().slice(0, known));
        }
        for follower in &mut self.followers {
            follower.texts.truncate(known);
            follower.valid.truncate(known);
        }
        let all = Batch::from_arrays(arrays, known);
        (self.first_bytes, self.firsts) = (all.memory(), all.blocks().collect());
        self.reindex();
    }

    fn indexed_arrays(&self) -> Vec<Array> {
        let array = |(place, &column): (usize, &usize)| {
            Batch::concat_column(&self.firsts, place, self.keys[column].ty.layout())
        };
        self.indexed.iter().enumerate().map(array).collect()
    }

    /// Each key's values, by group.
    pub fn finish(self) -> Vec<Array> {
        let mut arrays: Vec<_> = self.indexed.iter().copied().zip(self.indexed_arrays()).collect();
        arrays.extend(self.followers.into_iter().map(|follower| (follower.column, follower.finish())));
        arrays.sort_by_key(|(column, _)| *column);
        arrays.into_iter().map(|(_, array)| array).collect()
    }
}
