//! One number for each value of a sort key. A greater number sorts later; of equal numbers nothing is known.

use columnar::select::{gather, map};
use columnar::sort::{Direction, head};
use columnar::{Values, Vector, float_order};

#[derive(Clone)]
pub(crate) struct Places {
    direction: Direction,
    /// What most text starts with. The eight bytes after it make the number.
    prefix: Vec<u8>,
}

impl Places {
    pub fn new(direction: Direction) -> Self {
        Self { direction, prefix: Vec::new() }
    }

    /// For values like those of the sample.
    pub fn fitted(direction: Direction, sample: &Vector) -> Self {
        let Values::Text(texts) = sample.flat().without_nulls().values else { return Self::new(direction) };
        let first = texts.iter().next().unwrap_or_default().as_bytes();
        let shared = |text: &str| text.bytes().zip(first).take_while(|(a, b)| a == *b).count();
        Self { direction, prefix: first[..texts.iter().map(shared).min().unwrap_or(0)].into() }
    }

    fn of_text(&self, text: &[u8]) -> i64 {
        let Some(rest) = text.strip_prefix(self.prefix.as_slice()) else {
            return if text < self.prefix.as_slice() { i64::MIN } else { i64::MAX };
        };
        head(rest)
    }

    pub fn of(&self, key: &Vector) -> Vec<i64> {
        if let Vector::Coded(codes, dictionary) = key
            && dictionary.entries.len() < codes.len()
        {
            return gather(&self.of(&Vector::Flat(dictionary.entries.clone())), codes);
        }
        let key = key.flat();
        let places = match &key.values {
            Values::Int(values) => values.to_vec(),
            Values::Wide(values) => map(values, |value| value.clamp(i64::MIN.into(), i64::MAX.into()) as i64),
            Values::Float(values) => map(values, float_order),
            Values::Text(values) => values.iter().map(|text| self.of_text(text.as_bytes())).collect(),
        };
        let mut places = if self.direction.descending { map(&places, |place| !place) } else { places };
        let null = if self.direction.nulls_first { i64::MIN } else { i64::MAX };
        key.null_rows().into_iter().for_each(|row| places[row as usize] = null);
        places
    }
}
