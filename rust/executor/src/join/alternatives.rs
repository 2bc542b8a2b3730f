//! A join on `a = x OR b = y` has no key, but each alternative has. The hashed rows get an index for each, and a pair
//! is tried under the first alternative whose key it shares. The join still tests each pair.

use columnar::{Batch, Result, Workers};
use expr::{Column, Expr, Op};
use plan::JoinKey;

use super::index::Index;
use super::lists::Lists;
use crate::steps::Projection;

/// An equality that each alternative implies.
#[derive(Clone)]
pub(super) struct Alternatives {
    keys: Vec<JoinKey>,
    left: Projection,
    right: Projection,
}

/// The hashed rows by one alternative's key.
pub(super) struct ByAlternative {
    pub index: Index,
    /// Each row's.
    pub ids: Vec<u32>,
    pub lists: Lists,
}

impl Alternatives {
    pub fn of(conditions: &[Expr], left: &[Column], right: &[Column]) -> Result<Option<Self>> {
        let key = |term: &Expr| term.clone().conjuncts().into_iter().find_map(|part| JoinKey::of(&part, left, right));
        let keys = |either: &Expr| either.args.iter().map(key).collect::<Option<Vec<_>>>();
        let Some(keys) = conditions.iter().filter(|condition| condition.op == Op::Or).find_map(keys) else {
            return Ok(None);
        };
        Ok(Some(Self {
            left: Projection::new(keys.iter().map(|key| key.left.padded()), left)?,
            right: Projection::new(keys.iter().map(|key| key.right.padded()), right)?,
            keys,
        }))
    }

    /// None if a key fails, as it may on a row that another condition would have dropped.
    pub fn index(mut self, rows: &Batch, workers: Workers) -> Result<Vec<ByAlternative>> {
        let values = self.right.evaluate(rows).unwrap_or_default();
        workers.map(values.iter().zip(&self.keys), |(values, key)| {
            let values = Batch::from_arrays([values.flat()], rows.rows);
            let (index, ids, distinct) = Index::new(&values, std::slice::from_ref(key), false, Workers::ONE)?;
            Ok(ByAlternative { index, lists: Lists::new(&ids, distinct, 0..rows.rows as u32), ids })
        })
    }

    /// A column for each alternative. `None` as for [`Self::index`].
    pub fn left_keys(&mut self, rows: &Batch) -> Option<Batch> {
        Some(Batch { columns: self.left.evaluate(rows).ok()?, rows: rows.rows })
    }
}
