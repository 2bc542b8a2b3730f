use std::borrow::Cow;

use columnar::hash::key_words;
use columnar::select::{map, members, min_max, offsets, positions, rows_where};
use columnar::source::Zone;
use columnar::{ABSENT, Array, Batch, Interner, Value, Values, Vector, float_order};
use foldhash::HashSet;

use crate::compare::keep_valid;

/// Sets up to this size are also kept in order, to prune zones that fall between their values.
const LISTED_LIMIT: usize = 4096;

/// Of more join keys than this, only hashes are kept: an exact set would repeat the join's own index.
const EXACT_KEYS: usize = 1 << 15;

/// The values of an IN list, or the keys that a join hashed. It never holds NULL.
#[derive(Debug)]
pub struct ValueSet {
    values: Array,
    members: Members,
    size: usize,
    bounds: Zone,
    listed: Option<Vec<Value>>,
}

#[derive(Debug)]
enum Members {
    /// Bit `value - least`. The last bit is clear, for values out of range to land on.
    Bitmap {
        least: i64,
        words: Vec<u32>,
    },
    /// With a bit for each hash, which rules most values out without a branch.
    Ints(HashSet<i64>, Vec<u32>),
    Wides(HashSet<i128>),
    Texts(Interner),
    /// Only a bit for each hash, so some other values pass too.
    Hashes(Vec<u32>),
}

fn as_ints(array: &Array) -> Cow<'_, [i64]> {
    match &array.values {
        Values::Float(values) => map(values, float_order).into(),
        _ => array.ints().into(),
    }
}

/// For each value, a bit of so many 32-bit words, which are a power of two.
fn hashed_bits(values: &Array, words: usize) -> Vec<u32> {
    let shift = 64 - (words * 32).ilog2();
    map(&key_words(&Vector::Flat(values.clone())), move |word| {
        ((word as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> shift) as u32
    })
}

fn hash_filter(values: &Array) -> Vec<u32> {
    let mut filter = vec![0; (values.len() / 2).next_power_of_two().clamp(1 << 12, 1 << 26)];
    hashed_bits(values, filter.len()).into_iter().for_each(|bit| filter[bit as usize / 32] |= 1 << (bit % 32));
    filter
}

impl ValueSet {
    pub fn new(values: &Array) -> Self {
        Self::with(values, true)
    }

    /// For a filter that a join repeats, and that may therefore let a few other values pass.
    pub fn of_join_keys(values: &Array) -> Self {
        Self::with(values, values.len() <= EXACT_KEYS)
    }

    fn with(values: &Array, is_exact: bool) -> Self {
        let values = values.without_nulls();
        let members = match &values.values {
            Values::Int(ints) if let Some(bitmap) = Self::bitmap(ints) => bitmap,
            _ if !is_exact => Members::Hashes(hash_filter(&values)),
            Values::Wide(values) => Members::Wides(values.iter().copied().collect()),
            Values::Text(values) => {
                let mut interner = Interner::default();
                interner.insert(values);
                Members::Texts(interner)
            }
            _ => Members::Ints(as_ints(&values).iter().copied().collect(), hash_filter(&values)),
        };
        let listed = (values.len() <= LISTED_LIMIT).then(|| {
            let mut listed: Vec<_> = (0..values.len()).map(|row| values.value(row)).collect();
            listed.sort_unstable();
            listed.dedup();
            listed
        });
        Self {
            members,
            size: listed.as_ref().map_or(values.len(), Vec::len),
            bounds: Zone::of(&values),
            listed,
            values,
        }
    }

    fn bitmap(values: &[i64]) -> Option<Members> {
        let (least, greatest) = min_max(values);
        let span = Some(greatest.abs_diff(least))
            .filter(|&span| span <= (values.len() as u64 * 1024).clamp(1 << 23, 1 << 31))?;
        let mut words = vec![0; span as usize / 32 + 2];
        for offset in values.iter().map(|value| value.abs_diff(least) as usize) {
            words[offset / 32] |= 1 << (offset % 32);
        }
        Some(Members::Bitmap { least, words })
    }

    /// At least the number of distinct values.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The values in order, unless there are many.
    pub fn listed(&self) -> Option<&[Value]> {
        self.listed.as_deref()
    }

    pub(crate) fn bounds(&self) -> &Zone {
        &self.bounds
    }

    /// The rows whose values are members.
    pub fn select(&self, array: &Array) -> Vec<u32> {
        let rows = match &self.members {
            Members::Bitmap { least, words } => {
                members(words, &offsets(array.ints(), *least, (words.len() * 32 - 1) as u32))
            }
            Members::Ints(set, filter) => {
                let values = as_ints(array);
                let mut rows = members(filter, &hashed_bits(array, filter.len()));
                rows.retain(|&row| set.contains(&values[row as usize]));
                rows
            }
            Members::Hashes(filter) => members(filter, &hashed_bits(array, filter.len())),
            Members::Wides(members) => rows_where(array.len(), |row| members.contains(&array.wides()[row])),
            Members::Texts(members) => positions(&members.find(array.strings()), |id| id != ABSENT),
        };
        keep_valid(rows, array)
    }
}

columnar::packed_as!(
    ValueSet,
    (Batch, bool),
    |set| (Batch::from_arrays([set.values.clone()], set.values.len()), !matches!(set.members, Members::Hashes(_))),
    |(rows, is_exact)| Ok(ValueSet::with(&rows.columns[0].flat(), is_exact))
);

impl PartialEq for ValueSet {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other) || self.listed.is_some() && self.listed == other.listed
    }
}
