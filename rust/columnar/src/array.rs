use arrow::array::{BooleanBufferBuilder, NullBufferBuilder};
use arrow::buffer::{NullBuffer, ScalarBuffer};

use crate::select::{gather, gather_bits, map, positions, spread, true_rows};
use crate::{Layout, Strings, Value};

#[derive(Clone, Debug)]
pub enum Values {
    Int(ScalarBuffer<i64>),
    Wide(ScalarBuffer<i128>),
    Float(ScalarBuffer<f64>),
    Text(Strings),
}

/// A decoded column. The value under a NULL is arbitrary.
#[derive(Clone, Debug)]
pub struct Array {
    pub values: Values,
    pub nulls: Option<NullBuffer>,
}

/// Applies one expression to a numeric buffer, or another to text, keeping the layout.
macro_rules! map_values {
    ($values:expr, $buffer:ident => $numbers:expr, $strings:ident => $text:expr) => {
        match $values {
            Values::Int($buffer) => Values::Int($numbers),
            Values::Wide($buffer) => Values::Wide($numbers),
            Values::Float($buffer) => Values::Float($numbers),
            Values::Text($strings) => Values::Text($text),
        }
    };
}

macro_rules! layout_access {
    ($($name:ident: $variant:ident($owned:ty) -> $borrowed:ty;)*) => {$(
        impl Array {
            /// Panics for another layout, which the binder's types rule out.
            #[inline]
            pub fn $name(&self) -> &$borrowed {
                match &self.values {
                    Values::$variant(values) => values,
                    _ => panic!("{:?} values read as {}", self.layout(), stringify!($name)),
                }
            }
        }

        impl From<$owned> for Array {
            fn from(values: $owned) -> Self {
                Self { values: Values::$variant(values.into()), nulls: None }
            }
        }
    )*};
}

layout_access! {
    ints: Int(Vec<i64>) -> [i64];
    wides: Wide(Vec<i128>) -> [i128];
    floats: Float(Vec<f64>) -> [f64];
    strings: Text(Strings) -> Strings;
}

impl Array {
    pub fn from_values<'a>(layout: Layout, values: impl IntoIterator<Item = &'a Value, IntoIter: Clone>) -> Self {
        let values = values.into_iter();
        let nulls = values.clone().map(|value| !value.is_null()).collect();
        let array: Self = match layout {
            Layout::Int => values.map(|value| value.as_int().unwrap_or(0)).collect::<Vec<_>>().into(),
            Layout::Wide => values.map(|value| value.as_exact().unwrap_or(0)).collect::<Vec<_>>().into(),
            Layout::Float => values.map(|value| value.as_float().unwrap_or(0.0)).collect::<Vec<_>>().into(),
            Layout::Text => values.map(|value| value.as_text().unwrap_or("")).collect::<Strings>().into(),
        };
        array.with_nulls(Some(nulls))
    }

    pub fn single(layout: Layout, value: &Value) -> Self {
        Self::from_values(layout, [value])
    }

    pub fn empty(layout: Layout) -> Self {
        Self::from_values(layout, [])
    }

    pub fn with_nulls(self, nulls: Option<NullBuffer>) -> Self {
        Self { values: self.values, nulls: nulls.filter(|nulls| nulls.null_count() > 0) }
    }

    pub fn layout(&self) -> Layout {
        match self.values {
            Values::Int(_) => Layout::Int,
            Values::Wide(_) => Layout::Wide,
            Values::Float(_) => Layout::Float,
            Values::Text(_) => Layout::Text,
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        match &self.values {
            Values::Int(values) => values.len(),
            Values::Wide(values) => values.len(),
            Values::Float(values) => values.len(),
            Values::Text(values) => values.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn null_count(&self) -> usize {
        self.nulls.as_ref().map_or(0, NullBuffer::null_count)
    }

    #[inline]
    pub fn is_valid(&self, row: usize) -> bool {
        self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))
    }

    /// The rows that are not NULL.
    pub fn valid_rows(&self) -> Vec<u32> {
        match &self.nulls {
            Some(nulls) => true_rows(nulls.inner()),
            None => (0..self.len() as u32).collect(),
        }
    }

    pub fn null_rows(&self) -> Vec<u32> {
        self.nulls.as_ref().map(|nulls| true_rows(&!nulls.inner())).unwrap_or_default()
    }

    pub fn without_nulls(&self) -> Self {
        if self.nulls.is_some() { self.clone().with_nulls(None).take(&self.valid_rows()) } else { self.clone() }
    }

    /// Integers of either width in 64 bits, if all fit.
    pub fn narrowed(&self) -> Option<Self> {
        match &self.values {
            Values::Int(_) => Some(self.clone()),
            Values::Wide(values)
                if positions(values, |value| (value >> 64) as i64 != value as i64 >> 63).is_empty() =>
            {
                Some(Self::from(map(values, |value| value as i64)).with_nulls(self.nulls.clone()))
            }
            _ => None,
        }
    }

    /// 64-bit integers in 128 bits, and anything else as it is.
    pub fn widened(self) -> Self {
        let Values::Int(values) = &self.values else { return self };
        Self::from(map(values, i128::from)).with_nulls(self.nulls)
    }

    /// An unscaled integer or decimal of either width.
    #[inline]
    pub fn exact(&self, row: usize) -> i128 {
        match &self.values {
            Values::Int(values) => values[row].into(),
            _ => self.wides()[row],
        }
    }

    pub fn value(&self, row: usize) -> Value {
        match &self.values {
            _ if !self.is_valid(row) => Value::Null,
            Values::Int(values) => Value::Int(values[row]),
            Values::Wide(values) => Value::Wide(values[row]),
            Values::Float(values) => Value::Float(values[row]),
            Values::Text(values) => values.get(row).into(),
        }
    }

    pub fn take(&self, rows: &[u32]) -> Self {
        let values = map_values!(&self.values, values => gather(values, rows).into(), values => values.take(rows));
        let nulls = self.nulls.as_ref().map(|nulls| gather_bits(nulls.inner(), rows));
        Self { values, nulls: None }.with_nulls(nulls.map(NullBuffer::new))
    }

    /// Spreads values over the valid rows of `nulls`: the inverse of [`Self::without_nulls`].
    pub fn spread(&self, nulls: NullBuffer) -> Self {
        if self.is_empty() {
            return Self::single(self.layout(), &Value::Null).take(&vec![0; nulls.len()]);
        }
        let spread: Self = match (&self.values, &self.nulls) {
            (Values::Int(values), None) => spread(values, &nulls, values[0]).into(),
            (Values::Float(values), None) => spread(values, &nulls, values[0]).into(),
            _ => self.take(&spread(&(0..self.len() as u32).collect::<Vec<_>>(), &nulls, 0)),
        };
        let nulls = NullBuffer::union(spread.nulls.as_ref(), Some(&nulls));
        spread.with_nulls(nulls)
    }

    pub fn slice(&self, start: usize, length: usize) -> Self {
        let values =
            map_values!(&self.values, values => values.slice(start, length), values => values.slice(start, length));
        Self { values, nulls: None }.with_nulls(self.nulls.as_ref().map(|nulls| nulls.slice(start, length)))
    }

    pub fn concat(layout: Layout, parts: &[Self]) -> Self {
        if let [only] = parts {
            return only.clone();
        }
        let array: Self = match layout {
            Layout::Int => parts.iter().map(Self::ints).collect::<Vec<_>>().concat().into(),
            Layout::Wide => parts.iter().map(Self::wides).collect::<Vec<_>>().concat().into(),
            Layout::Float => parts.iter().map(Self::floats).collect::<Vec<_>>().concat().into(),
            Layout::Text => Strings::joined(parts.iter().map(Self::strings)).into(),
        };
        let mut nulls = NullBufferBuilder::new(array.len());
        for part in parts {
            match &part.nulls {
                Some(valid) => nulls.append_buffer(valid),
                None => nulls.append_n_non_nulls(part.len()),
            }
        }
        array.with_nulls(nulls.finish())
    }

    /// The same values and then one NULL, for a dictionary whose column has NULLs.
    pub fn with_null_entry(&self) -> Self {
        Self::concat(self.layout(), &[self.clone(), Self::single(self.layout(), &Value::Null)])
    }

    /// Makes the given rows NULL.
    pub fn nullify(self, rows: impl IntoIterator<Item = usize>) -> Self {
        let mut rows = rows.into_iter().peekable();
        if rows.peek().is_none() {
            return self;
        }
        let mut valid = BooleanBufferBuilder::new(self.len());
        match &self.nulls {
            Some(nulls) => valid.append_buffer(nulls.inner()),
            None => valid.append_n(self.len(), true),
        }
        rows.for_each(|row| valid.set_bit(row, false));
        self.with_nulls(Some(valid.finish().into()))
    }

    pub fn map_strings(&self, change: impl FnOnce(&Strings) -> Strings) -> Self {
        let values = map_values!(&self.values, values => values.clone(), values => change(values));
        Self { values, nulls: self.nulls.clone() }
    }

    pub fn memory(&self) -> usize {
        match &self.values {
            Values::Int(_) | Values::Float(_) => self.len() * 8,
            Values::Wide(_) => self.len() * 16,
            Values::Text(values) => self.len() * 16 + values.spilled_bytes(),
        }
    }
}
