//! Numbers the distinct values of a key from 0, in the order first seen. Grouping and joining both rest on this.
//!
//! Each key column becomes 64-bit words: integers as they are, text by its number in an interner, NULL as a flag.
//! A [`WordTable`] then packs and looks up the words. A dictionary's entries are looked up once, as rows first use them.

mod ascending;
pub(crate) mod combinations;
mod groups;
mod words;

use std::borrow::Cow;

use columnar::select::{gather, has, map, positions};
use columnar::{ABSENT, Array, Interner, Layout, Strings, Values, Vector, float_order};
use expr::{Expr, Op};
pub(crate) use groups::GroupKeys;
use words::WordTable;

/// Marks an entry that has not been looked up.
const UNSEEN: u32 = ABSENT - 1;
/// For numbers, a larger dictionary is decoded and looked up row by row; its cache would miss as often as the table.
const CACHED_NUMBERS: usize = 1 << 17;
const CACHED_KEYS: usize = 1 << 18;

/// What the entries of the latest dictionary were found to be.
#[derive(Clone, Default)]
struct EntryCache {
    dictionary: u64,
    ids: Vec<u32>,
}

impl EntryCache {
    fn lookup(&mut self, key: &Vector, mut find: impl FnMut(&Array) -> Vec<u32>) -> Vec<u32> {
        let (codes, dictionary) = match key {
            Vector::Flat(values) => return find(values),
            Vector::Constant(value, rows) => return vec![find(value)[0]; *rows],
            Vector::Coded(_, dictionary)
                if dictionary.entries.layout() != Layout::Text && dictionary.entries.len() > CACHED_NUMBERS =>
            {
                return find(&key.flat());
            }
            Vector::Coded(codes, dictionary) => (codes, dictionary),
        };
        if self.dictionary != dictionary.id() {
            self.dictionary = dictionary.id();
            self.ids.clear();
            self.ids.resize(dictionary.entries.len(), UNSEEN);
        }
        let mut ids = gather(&self.ids, codes);
        if has(&ids, UNSEEN) {
            let rows = positions(&ids, |id| id == UNSEEN);
            let mut entries = gather(codes, &rows);
            // Many rows may have missed one entry.
            if dictionary.entries.layout() == Layout::Text || entries.len() > dictionary.entries.len() {
                entries.retain(|&entry| std::mem::replace(&mut self.ids[entry as usize], 0) == UNSEEN);
            }
            let found = find(&dictionary.entries.take(&entries));
            entries.iter().zip(found).for_each(|(&entry, id)| self.ids[entry as usize] = id);
            rows.iter().for_each(|&row| ids[row as usize] = self.ids[codes[row as usize] as usize]);
        }
        ids
    }
}

/// One thread's caches for one index.
#[derive(Clone, Default)]
pub(crate) struct KeyCache {
    whole: EntryCache,
    columns: Vec<EntryCache>,
}

struct KeyColumn {
    ignores_blanks: bool,
    interner: Interner,
    /// The words that stand under NULL: those of some value, so that they widen no range.
    filler: Option<[i64; 2]>,
}

/// The words of one key column: up to two of value, and the NULL flags. `None` is all zeros.
type ColumnWords<'a> = [Option<Cow<'a, [i64]>>; 3];

pub(crate) struct KeyIndex {
    columns: Vec<KeyColumn>,
    table: WordTable,
}

/// Numbers text from 1 by an interner. NULL is 0, and text that is not there [`ABSENT`].
fn text_words(
    key: &Vector,
    cache: &mut EntryCache,
    ignores_blanks: bool,
    mut lookup: impl FnMut(&Strings) -> Vec<u32>,
) -> ColumnWords<'static> {
    let ids = cache.lookup(key, |texts| {
        let mut ids =
            if ignores_blanks { lookup(&texts.strings().without_trailing_blanks()) } else { lookup(texts.strings()) };
        ids.iter_mut().for_each(|id| *id = if *id == ABSENT { ABSENT } else { *id + 1 });
        texts.null_rows().into_iter().for_each(|row| ids[row as usize] = 0);
        ids
    });
    [Some(map(&ids, i64::from).into()), None, None]
}

fn number_words<'a>(values: &'a Array, filler: &mut Option<[i64; 2]>) -> ColumnWords<'a> {
    let mut words = match &values.values {
        Values::Float(floats) => [Some(floats.iter().map(|&value| float_order(value)).collect()), None, None],
        Values::Wide(wides) => {
            let excess = |value: i128| (value.wrapping_sub(i128::from(value as i64)) >> 64) as i64;
            [
                Some(wides.iter().map(|&value| value as i64).collect()),
                Some(wides.iter().map(|&value| excess(value)).collect()),
                None,
            ]
        }
        _ => [Some(values.ints().into()), None, None],
    };
    if let Some(nulls) = &values.nulls {
        let first = nulls.valid_indices().next().unwrap_or(0);
        let filler =
            filler.get_or_insert([0, 1].map(|word| words[word].as_ref().map_or(0, |word: &Cow<[i64]>| word[first])));
        let (mut flags, rows) = (vec![0; values.len()], values.null_rows());
        let fill = |word: &mut [i64], filler: i64| rows.iter().for_each(|&row| word[row as usize] = filler);
        fill(&mut flags, 1);
        words.iter_mut().flatten().zip(*filler).for_each(|(word, filler)| fill(word.to_mut(), filler));
        words[2] = Some(flags.into());
    }
    words
}

fn decoded_numbers(keys: &[Vector]) -> Vec<Option<Array>> {
    keys.iter().map(|key| (key.entries().layout() != Layout::Text).then(|| key.flat())).collect()
}

impl KeyIndex {
    /// An [`Op::Unpadded`] key is given its argument's values, and compares them without their trailing blanks.
    pub fn new<'a>(keys: impl Iterator<Item = &'a Expr>) -> Self {
        let columns: Vec<_> = keys
            .map(|key| KeyColumn {
                ignores_blanks: key.op == Op::Unpadded,
                interner: Interner::default(),
                filler: None,
            })
            .collect();
        Self { table: WordTable::new(columns.len() * 3), columns }
    }

    /// For an index that is only inserted into. While a key ascends, it then keeps slots for the latest keys alone.
    pub fn without_find(mut self) -> Self {
        self.table.seal_passed_keys();
        self
    }

    pub fn len(&self) -> usize {
        self.table.len()
    }

    pub fn memory(&self) -> usize {
        self.table.memory() + self.columns.iter().map(|column| column.interner.memory()).sum::<usize>()
    }

    /// Whether a look-up is likely to wait for memory.
    pub fn misses_cache(&self) -> bool {
        self.table.scattered_keys().max(self.columns.iter().map(|column| column.interner.len()).sum()) > CACHED_KEYS
    }

    /// Each row's id, with new ids for new keys.
    pub fn insert(&mut self, keys: &[Vector], rows: usize, cache: &mut KeyCache) -> Vec<u32> {
        cache.columns.resize_with(keys.len(), EntryCache::default);
        let mut insert = |keys: &[Vector], rows| {
            let numbers = decoded_numbers(keys);
            let words = (self.columns.iter_mut().zip(&mut cache.columns).zip(keys).zip(&numbers)).flat_map(
                |(((column, cache), key), numbers)| match numbers {
                    Some(numbers) => number_words(numbers, &mut column.filler),
                    None => text_words(key, cache, column.ignores_blanks, |texts| column.interner.insert(texts)),
                },
            );
            self.table.insert(&words.collect::<Vec<_>>(), rows)
        };
        match keys {
            [only] => cache.whole.lookup(only, |values| insert(&[Vector::Flat(values.clone())], values.len())),
            _ => insert(keys, rows),
        }
    }

    /// Each row's id, or [`ABSENT`].
    pub fn find(&self, keys: &[Vector], rows: usize, cache: &mut KeyCache) -> Vec<u32> {
        cache.columns.resize_with(keys.len(), EntryCache::default);
        let mut find = |keys: &[Vector], rows| {
            let numbers = decoded_numbers(keys);
            let words = (self.columns.iter().zip(&mut cache.columns).zip(keys).zip(&numbers)).flat_map(
                |(((column, cache), key), numbers)| match numbers {
                    Some(numbers) => number_words(numbers, &mut column.filler.clone()),
                    None => text_words(key, cache, column.ignores_blanks, |texts| column.interner.find(texts)),
                },
            );
            self.table.find(&words.collect::<Vec<_>>(), rows)
        };
        match keys {
            [only] => cache.whole.lookup(only, |values| find(&[Vector::Flat(values.clone())], values.len())),
            _ => combinations::lookup(keys, rows, find),
        }
    }
}
