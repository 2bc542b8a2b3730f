//! The order that a sort key puts rows in.

use columnar::select::gather;
use columnar::sort::{Direction, ascending_rows, sorted_rows};
use columnar::{Array, Value, Values, Vector, Workers};
use serde::{Deserialize, Serialize};

/// Bits of each column's rank in the curve, unless there are so many columns that fewer fit.
const RANK_BITS: usize = 10;

/// The order of an interleaved key: a Z-order curve over each column's rank among its quantiles.
/// Ranks, unlike leading bits, give equal weight to skewed values and to strings with a long common prefix.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Curve {
    quantiles: Vec<Vec<Value>>,
    /// When VACUUM REINDEX measured it, in microseconds since 1970; `None` if a load did.
    pub reindexed_at: Option<i64>,
}

impl Curve {
    /// Rows that are enough to place the quantiles.
    pub(crate) const SAMPLE_ROWS: usize = 1 << 16;

    /// Takes a sample of each key column.
    pub(crate) fn measure(samples: &[Array]) -> Self {
        let buckets = 1 << RANK_BITS.min(63 / samples.len());
        let quantiles = |sample: &Array| {
            let order = ascending_rows(sample);
            (1..buckets)
                .map(|bucket| {
                    order.get(bucket * order.len() / buckets).map_or(Value::Null, |&row| sample.value(row as usize))
                })
                .collect()
        };
        Self { quantiles: samples.iter().map(quantiles).collect(), reindexed_at: None }
    }

    /// How many of a key column's quantiles are not above each value.
    fn ranks(&self, column: usize, values: &Vector) -> Vec<u32> {
        let (quantiles, entries) = (&self.quantiles[column], values.entries());
        let ranks: Vec<u32> = match &entries.values {
            Values::Int(ints) if entries.nulls.is_none() => {
                let bounds: Vec<i64> = quantiles.iter().map_while(Value::as_int).collect();
                ints.iter().map(|value| bounds.partition_point(|bound| bound <= value) as u32).collect()
            }
            _ => (0..entries.len())
                .map(|row| entries.value(row))
                .map(|value| quantiles.partition_point(|bound| *bound <= value) as u32)
                .collect(),
        };
        match values {
            Vector::Flat(_) => ranks,
            Vector::Coded(codes, _) => gather(&ranks, codes),
            Vector::Constant(_, rows) => vec![ranks[0]; *rows],
        }
    }

    fn positions(&self, keys: &[Vector]) -> Array {
        let mut positions = vec![0i64; keys[0].len()];
        for (column, values) in keys.iter().enumerate() {
            let spread = |rank: usize| {
                (0..RANK_BITS).fold(0, |bits, bit| {
                    bits | (rank as i64 >> bit & 1).unbounded_shl((bit * keys.len() + keys.len() - 1 - column) as u32)
                })
            };
            let spread: Vec<i64> = (0..=self.quantiles[column].len()).map(spread).collect();
            positions
                .iter_mut()
                .zip(self.ranks(column, values))
                .for_each(|(position, rank)| *position |= spread[rank as usize]);
        }
        positions.into()
    }

    /// How unevenly a sample falls among a column's quantiles: 1 as measured, more as the data drifts.
    pub(crate) fn skew(&self, column: usize, sample: &Array) -> f64 {
        const GROUPS: usize = 8;
        let quantiles = &self.quantiles[column];
        let fullest = |values: &Array| {
            let mut counts = [0usize; GROUPS];
            self.ranks(column, &Vector::Flat(values.clone()))
                .iter()
                .for_each(|&rank| counts[rank as usize * GROUPS / (quantiles.len() + 1)] += 1);
            counts.map(|count| count as f64 / values.len().max(1) as f64)
        };
        let (now, then) = (fullest(sample), fullest(&Array::from_values(sample.layout(), quantiles)));
        now.iter().zip(then).map(|(now, then)| now / then.max(1.0 / GROUPS as f64)).fold(1.0, f64::max)
    }
}

/// Rows in key order. A coded key must have a sorted dictionary, whose codes then sort in place of its values.
pub(crate) fn key_order(keys: &[Vector], curve: Option<&Curve>, workers: Workers) -> columnar::Result<Vec<u32>> {
    let comparable = |key: &Vector| match key {
        Vector::Coded(codes, _) => codes.iter().map(|&code| i64::from(code)).collect::<Vec<_>>().into(),
        _ => key.flat(),
    };
    let columns = curve.map(|curve| curve.positions(keys)).into_iter().chain(keys.iter().map(comparable));
    sorted_rows(&columns.map(|column| (column, Direction::default())).collect::<Vec<_>>(), keys[0].len(), workers)
}
