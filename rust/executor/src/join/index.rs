//! Numbers the distinct keys of a join's hashed side, and finds the other side's keys among them.

use columnar::hash::{hash_keys, partition};
use columnar::select::{gather, map, map_pairs};
use columnar::task::checkpoint;
use columnar::{ABSENT, BLOCK_ROWS, Batch, Layout, Result, Workers};
use expr::Op;
use plan::JoinKey;

use super::ranked::RankedKeys;
use super::sorted::SortedKeys;
use crate::keys::{KeyCache, KeyIndex};

/// The more keys a hashed index sees at once, the better it can lay them out.
const INSERTED_ROWS: usize = 1 << 21;
/// A thread gets a part of a hashed index for so many rows. Each batch that probes it is then split too.
const PART_ROWS: usize = 1 << 19;
const PART_LIMIT: usize = 32;

pub(super) enum Index {
    /// Parts by the keys' hash, each with its first id.
    Hashed(Vec<(KeyIndex, u32)>),
    /// By the key at a position. If there are others, it is unique, and they are only compared: each has its value by id.
    Ranked(RankedKeys, usize, Vec<(usize, Vec<i64>)>),
    Sorted(SortedKeys),
}

/// The ids of all the `rows`, from the rows and ids of each part.
fn together(rows: usize, parts: impl Iterator<Item = (Vec<u32>, Vec<u32>, u32)>) -> Vec<u32> {
    let mut all = vec![ABSENT; rows];
    for (rows, ids, first) in parts {
        rows.into_iter().zip(ids).for_each(|(row, id)| all[row as usize] = id.saturating_add(first));
    }
    all
}

impl Index {
    /// Also gives each row's id, which is [`ABSENT`] if a NULL keeps it from matching; and how many ids there are.
    pub fn new(values: &Batch, keys: &[JoinKey], merges: bool, workers: Workers) -> Result<(Self, Vec<u32>, usize)> {
        let (index, mut ids) = Self::numbering(values, keys, merges, workers)?;
        let distinct = ids.iter().map(|id| id.wrapping_add(1)).max().unwrap_or(0) as usize;
        let null_keys = keys.iter().zip(&values.columns).filter(|(key, _)| !key.nulls_match);
        null_keys.flat_map(|(_, values)| values.null_rows()).for_each(|row| ids[row as usize] = ABSENT);
        Ok((index, ids, distinct))
    }

    fn numbering(values: &Batch, keys: &[JoinKey], merges: bool, workers: Workers) -> Result<(Self, Vec<u32>)> {
        if merges {
            let (sorted, ids) = SortedKeys::new(values.columns[0].entries());
            return Ok((Self::Sorted(sorted), ids));
        }
        if keys.iter().all(|key| key.right.ty.layout() == Layout::Int && !key.nulls_match)
            && let Some(ranked) = (0..keys.len()).find_map(|key| Self::ranked(values, key, workers).transpose())
        {
            return ranked;
        }
        let hashed = |values: &Batch| {
            // Either side may ask for blanks to be ignored: a CHAR has none of its own.
            let keys = keys.iter().map(|key| if key.left.op == Op::Unpadded { &key.left } else { &key.right });
            let (mut index, mut ids) = (KeyIndex::new(keys), Vec::with_capacity(values.rows));
            for start in (0..values.rows).step_by(INSERTED_ROWS) {
                checkpoint()?;
                let Batch { columns, rows } = values.slice(start, INSERTED_ROWS.min(values.rows - start));
                ids.extend(index.insert(&columns, rows, &mut KeyCache::default()));
            }
            Ok((index, ids))
        };
        let count = workers.threads().min(values.rows / PART_ROWS).min(PART_LIMIT);
        if count < 2 || keys.is_empty() {
            return hashed(values).map(|(index, ids)| (Self::Hashed(vec![(index, 0)]), ids));
        }
        let dealt =
            workers.map(values.blocks(), |block| Ok(partition(&hash_keys(&block.columns, block.rows), count)))?;
        let built = workers.map(0..count, |part| {
            let blocks = dealt.iter().zip((0..).step_by(BLOCK_ROWS));
            let rows: Vec<u32> =
                blocks.flat_map(|(parts, first)| parts[part].iter().map(move |row| first + row)).collect();
            Ok((hashed(&values.take(&rows))?, rows))
        })?;
        let (mut parts, mut first) = (Vec::new(), 0);
        let numbered = built.into_iter().map(|((index, ids), rows)| {
            let next = first + index.len() as u32;
            parts.push((index, first));
            (rows, ids, std::mem::replace(&mut first, next))
        });
        let ids = together(values.rows, numbered);
        Ok((Self::Hashed(parts), ids))
    }

    fn ranked(values: &Batch, lead: usize, workers: Workers) -> Result<Option<(Self, Vec<u32>)>> {
        let decides = |ranked: &RankedKeys| values.columns.len() == 1 || ranked.len() == values.rows;
        let Some(ranked) = RankedKeys::new(values.columns[lead].entries()).filter(decides) else { return Ok(None) };
        let ids = workers.map(values.blocks(), |block| Ok(ranked.find(block.columns[lead].entries())))?.concat();
        let by_id = |key: usize| {
            let mut by_id = vec![0; ids.len()];
            ids.iter().zip(values.columns[key].flat().ints()).for_each(|(&id, &value)| by_id[id as usize] = value);
            (key, by_id)
        };
        let others = (0..values.columns.len()).filter(|&key| key != lead).map(by_id).collect();
        Ok(Some((Self::Ranked(ranked, lead, others), ids)))
    }

    /// Each row's id, or [`ABSENT`].
    pub fn find(&self, keys: &Batch, caches: &mut Vec<KeyCache>) -> Vec<u32> {
        let parts = match self {
            Self::Ranked(ranked, lead, others) => {
                let compared = |ids: Vec<u32>, (key, by_id): &(usize, Vec<i64>)| {
                    let (values, last) = (keys.columns[*key].flat(), by_id.len() as u32 - 1);
                    let own = gather(by_id, &map(&ids, move |id| id.min(last)));
                    let differs = map_pairs(&own, values.ints(), |own, value| if own == value { 0 } else { ABSENT });
                    let mut ids = map_pairs(&ids, &differs, |id, differs| id | differs);
                    values.null_rows().into_iter().for_each(|row| ids[row as usize] = ABSENT);
                    ids
                };
                return others.iter().fold(ranked.find(&keys.columns[*lead].flat()), compared);
            }
            Self::Sorted(sorted) => return sorted.find(&keys.columns[0].flat()),
            Self::Hashed(parts) => parts,
        };
        caches.resize_with(parts.len(), KeyCache::default);
        if let [(only, _)] = parts.as_slice() {
            return only.find(&keys.columns, keys.rows, &mut caches[0]);
        }
        let dealt = partition(&hash_keys(&keys.columns, keys.rows), parts.len());
        let found = dealt.into_iter().zip(parts.iter().zip(caches)).map(|(rows, ((index, first), cache))| {
            let ids = index.find(&keys.take(&rows).columns, rows.len(), cache);
            (rows, ids, *first)
        });
        together(keys.rows, found)
    }
}
