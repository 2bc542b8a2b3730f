//! Calls that see only which hour, day or other grain their argument is in. Where the rows span few grains, the call is
//! made once for each, and the results are a dictionary that later batches share.

use std::ops::Range;
use std::sync::Arc;

use columnar::select::{min_max, offsets};
use columnar::{Array, Dictionary, Vector};

use crate::Function;
use crate::calendar::quotients;

const ENTRY_LIMIT: u64 = 1 << 16;
/// Entries are worked out only once there have been so many rows for each.
const ROWS_PER_ENTRY: u64 = 3;

/// One thread's results for a call.
#[derive(Clone, Default)]
pub(crate) struct Grains {
    covered: Range<i64>,
    /// One for each covered grain, and perhaps a NULL.
    results: Option<Arc<Dictionary>>,
    rows_seen: u64,
}

impl Grains {
    /// `None` if the rows are better evaluated themselves.
    pub fn evaluate(&mut self, function: &Function, args: &[Vector]) -> Option<Vector> {
        let grain = function.grain?;
        let mut varying = args.iter().filter(|arg| !matches!(arg, Vector::Constant(..)));
        let (Some(Vector::Flat(values)), None) = (varying.next(), varying.next()) else { return None };
        self.rows_seen += values.len() as u64;
        let valid = Some(values.without_nulls()).filter(|valid| !valid.is_empty())?;
        let (least, greatest) = min_max(valid.ints());
        let used = least.div_euclid(grain)..greatest.div_euclid(grain).checked_add(1)?;
        if used.start < self.covered.start || used.end > self.covered.end {
            self.cover(used, function, args)?;
        }
        let (results, null) = (self.results.as_mut()?, (self.covered.end - self.covered.start) as u32);
        let mut codes = offsets(&quotients(values.ints(), 0, grain), self.covered.start, null);
        if values.nulls.is_some() && results.entries.len() == null as usize {
            *results = Dictionary::new(results.entries.with_null_entry());
        }
        values.null_rows().into_iter().for_each(|row| codes[row as usize] = null);
        Some(Vector::Coded(codes.into(), results.clone()))
    }

    fn cover(&mut self, used: Range<i64>, function: &Function, args: &[Vector]) -> Option<()> {
        let (grain, count) = (function.grain?, used.end.abs_diff(used.start));
        let room = (self.rows_seen / ROWS_PER_ENTRY).min(ENTRY_LIMIT).checked_sub(count)?;
        // Rows that come in order of time will want the grains after these.
        let spare = room.min(count * 8) as i64;
        let wanted = used.start.checked_sub(spare / 8)?..used.end.checked_add(spare - spare / 8)?;
        let firsts = Array::from(wanted.clone().map(|unit| unit.checked_mul(grain)).collect::<Option<Vec<_>>>()?);
        let arg = |arg: &Vector| match arg {
            Vector::Constant(value, _) => Vector::Constant(value.clone(), firsts.len()),
            _ => Vector::Flat(firsts.clone()),
        };
        // A grain that fails may have no row.
        let results = (function.kernel)(&Vec::from_iter(args.iter().map(arg)), firsts.len()).ok();
        *self = Self { covered: wanted, results: results.map(Dictionary::new), rows_seen: 0 };
        Some(())
    }
}
