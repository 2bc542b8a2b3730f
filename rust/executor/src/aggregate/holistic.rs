//! Aggregates that need a group's values in order: percentiles and LISTAGG.

use std::collections::HashSet;

use columnar::select::gather;
use columnar::sort::{Direction, sorted_rows};
use columnar::{Array, Batch, Result, SqlType, Value, Vector, Workers, bail, trim_blanks};
use expr::decimal::{multiply_shifted, power_of_ten};
use plan::{AggregateCall, AggregateFunction};

pub(super) struct Holistic {
    call: AggregateCall,
    ids: Vec<i64>,
    /// The value and then the order keys, of the rows whose value is not NULL.
    rows: Vec<Batch>,
}

impl Holistic {
    pub fn new(call: AggregateCall) -> Self {
        Self { call, ids: Vec::new(), rows: Vec::new() }
    }

    pub fn update(&mut self, ids: &[u32], operands: &[Vector]) {
        let valid = operands[0].flat().valid_rows();
        self.ids.extend(gather(ids, &valid).into_iter().map(i64::from));
        self.rows.push(Batch { columns: operands.to_vec(), rows: ids.len() }.take(&valid));
    }

    pub fn finish(self, groups: usize, workers: Workers) -> Result<Array> {
        let mut columns = self
            .call
            .exprs()
            .enumerate()
            .map(|(index, expr)| Batch::concat_column(&self.rows, index, expr.ty.layout()));
        let values = columns.next().expect("the call has an argument");
        let mut keys = vec![(Array::from(self.ids), Direction::default())];
        match self.call.function {
            AggregateFunction::Percentile { descending, .. } => {
                keys.push((values.clone(), Direction { descending, nulls_first: false }))
            }
            _ => keys.extend(columns.zip(self.call.order.iter().map(|key| key.direction))),
        }
        let (order, ids) = (sorted_rows(&keys, values.len(), workers)?, keys[0].0.ints());
        let mut results = vec![Value::Null; groups];
        for rows in order.chunk_by(|&a, &b| ids[a as usize] == ids[b as usize]) {
            results[ids[rows[0] as usize] as usize] = match &self.call.function {
                &AggregateFunction::Percentile { numerator, scale, discrete, .. } => {
                    percentile(&values, rows, numerator, scale, discrete)
                }
                AggregateFunction::Listagg { separator, distinct } => list(&values, rows, separator, *distinct)?,
                other => bail!(Internal, "{other:?} is not holistic"),
            };
        }
        Ok(Array::from_values(values.layout(), &results))
    }
}

/// The fraction is `numerator / 10^scale`.
fn percentile(values: &Array, rows: &[u32], numerator: i128, scale: u8, discrete: bool) -> Value {
    let (one, at) = (power_of_ten(scale), |position: i128| values.value(rows[position as usize] as usize));
    if discrete {
        return at((rows.len() as i128 * numerator - 1).max(0) / one);
    }
    let position = (rows.len() as i128 - 1) * numerator;
    let (low, high, weight) = (at(position / one), at((position + one - 1) / one), position % one);
    let share = |value: i128, weight: i128| multiply_shifted(value, weight, scale.into()).unwrap_or(0);
    match (&low, &high, low.as_exact().zip(high.as_exact())) {
        _ if weight == 0 => low,
        (Value::Float(low), Value::Float(high), _) => Value::Float(low + (high - low) * (weight as f64 / one as f64)),
        (.., Some((low, high))) => Value::Wide(
            high.checked_sub(low)
                .map_or_else(|| share(low, one - weight) + share(high, weight), |span| low + share(span, weight)),
        ),
        _ => low,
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
