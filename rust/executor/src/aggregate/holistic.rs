//! Aggregates that need a group's values in order: percentiles and LISTAGG.

use std::collections::HashSet;

use columnar::select::{gather, map};
use columnar::sort::{Direction, sorted_rows};
use columnar::{
    Array, Batch, Result, SqlType, Value, Values, Vector, Workers, bail, float_at, float_order, trim_blanks,
};
use expr::decimal::{multiply_shifted, power_of_ten};
use plan::{AggregateCall, AggregateFunction};

pub(super) struct Holistic {
    call: AggregateCall,
    ids: Vec<u32>,
    /// The value and then the order keys, of the rows whose value is not NULL.
    rows: Vec<Batch>,
}

impl Holistic {
    pub fn new(call: AggregateCall) -> Self {
        Self { call, ids: Vec::new(), rows: Vec::new() }
    }

    pub fn update(&mut self, ids: &[u32], operands: &[Vector]) {
        let (values, rows) = (operands[0].flat(), Batch { columns: operands.to_vec(), rows: ids.len() });
        let valid = values.nulls.is_some().then(|| values.valid_rows());
        self.ids.extend(valid.as_ref().map_or_else(|| ids.into(), |valid| gather(ids, valid)));
        self.rows.push(valid.map_or_else(|| rows.clone(), |valid| rows.take(&valid)));
    }

    pub fn finish(self, groups: usize, workers: Workers) -> Result<Array> {
        let mut columns = self
            .call
            .exprs()
            .enumerate()
            .map(|(index, expr)| Batch::concat_column(&self.rows, index, expr.ty.layout()));
        let values = columns.next().expect("the call has an argument");
        let results = match &self.call.function {
            &AggregateFunction::Percentile { numerator, scale, discrete, descending } => {
                let fraction = Fraction { numerator, scale, discrete, descending };
                let groups = (self.ids.as_slice(), groups, workers);
                match &values.values {
                    Values::Int(ints) => fraction.of_groups(ints.to_vec(), groups, Value::Int),
                    Values::Wide(wides) => fraction.of_groups(wides.to_vec(), groups, Value::Wide),
                    Values::Float(floats) => {
                        fraction.of_groups(map(floats, float_order), groups, |order| Value::Float(float_at(order)))
                    }
                    Values::Text(texts) => fraction.of_groups(texts.iter().collect(), groups, Value::from),
                }?
            }
            AggregateFunction::Listagg { separator, distinct } => {
                let mut keys =
                    vec![(Array::from(Vec::from_iter(self.ids.iter().copied().map(i64::from))), Direction::default())];
                keys.extend(columns.zip(self.call.order.iter().map(|key| key.direction)));
                let (mut results, id) = (vec![Value::Null; groups], |row: u32| self.ids[row as usize] as usize);
                for rows in sorted_rows(&keys, values.len(), workers)?.chunk_by(|&a, &b| id(a) == id(b)) {
                    results[id(rows[0])] = list(&values, rows, separator, *distinct)?;
                }
                results
            }
            other => bail!(Internal, "{other:?} is not holistic"),
        };
        Ok(Array::from_values(values.layout(), &results))
    }
}

/// It is `numerator / 10^scale`.
struct Fraction {
    numerator: i128,
    scale: u8,
    discrete: bool,
    descending: bool,
}

impl Fraction {
    /// Brings each group's values together, and then selects among them, which is less work than sorting.
    fn of_groups<T: Copy + Ord + Send>(
        &self,
        mut values: Vec<T>,
        (ids, groups, workers): (&[u32], usize, Workers),
        value: impl Fn(T) -> Value + Sync,
    ) -> Result<Vec<Value>> {
        let mut ends = vec![values.len(); groups];
        if groups > 1 {
            let (scattered, mut end) = (values.clone(), 0);
            ends.fill(0);
            ids.iter().for_each(|&id| ends[id as usize] += 1);
            ends.iter_mut().for_each(|start| end += std::mem::replace(start, end));
            for (&id, value) in ids.iter().zip(scattered) {
                values[ends[id as usize]] = value;
                ends[id as usize] += 1;
            }
        }
        let (mut rest, mut start) = (values.as_mut_slice(), 0);
        let mut lists: Vec<_> =
            ends.iter().filter_map(|&end| rest.split_off_mut(..end - std::mem::replace(&mut start, end))).collect();
        let select = |list: &mut &mut [T]| {
            let (count, mut open) = (list.len(), 0..list.len());
            self.of(count, |rank| {
                // A second rank is next to the first, and so at an end of what that left open.
                let place = if self.descending { count - 1 - rank } else { rank };
                let found = *list[open.clone()].select_nth_unstable(place - open.start).1;
                open = if self.descending { 0..place } else { place + 1..count };
                value(found)
            })
        };
        let shares = lists.chunks_mut(groups / 64 + 1);
        Ok(workers
            .for_rows(ids.len())
            .map(shares, |lists| Ok(lists.iter_mut().map(select).collect::<Vec<_>>()))?
            .concat())
    }

    /// `ranked` gives the value that has so many before it, and is asked in ascending order.
    fn of(&self, count: usize, mut ranked: impl FnMut(usize) -> Value) -> Value {
        let (one, mut at) = (power_of_ten(self.scale), |position: i128| ranked(position as usize));
        if count == 0 {
            return Value::Null;
        } else if self.discrete {
            return at((count as i128 * self.numerator - 1).max(0) / one);
        }
        let position = (count as i128 - 1) * self.numerator;
        let (low, weight) = (at(position / one), position % one);
        if weight == 0 {
            return low;
        }
        let (high, share) = (at(position / one + 1), |value: i128, weight: i128| {
            multiply_shifted(value, weight, self.scale.into()).unwrap_or(0)
        });
        match (&low, &high, low.as_exact().zip(high.as_exact())) {
            (Value::Float(low), Value::Float(high), _) => {
                Value::Float(low + (high - low) * (weight as f64 / one as f64))
            }
            (.., Some((low, high))) => Value::Wide(
                high.checked_sub(low)
                    .map_or_else(|| share(low, one - weight) + share(high, weight), |span| low + share(span, weight)),
            ),
            _ => low,
        }
    }
}

fn list(values: &Array, rows: &[u32], separator: &str, distinct: bool) -> Result<Value> {
    let mut seen = HashSet::new();
    let texts = rows
        .iter()
        .map(|&row| values.strings().get(row as usize))
        .filter(|text| !distinct || seen.insert(trim_blanks(text)));
    let mut list = String::new();
    for (index, text) in texts.enumerate() {
        list.extend([if index == 0 { "" } else { separator }, text]);
        if list.len() > SqlType::MAX_VARCHAR as usize {
            bail!(Data, "the result of LISTAGG is too long: it exceeds the limit of {} bytes", SqlType::MAX_VARCHAR);
        }
    }
    Ok(list.into())
}
