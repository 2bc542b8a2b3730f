//! The rows of formats that store typed values, which each declared type must hold exactly.

use std::panic::{AssertUnwindSafe, catch_unwind};

use arrow::array::ArrayRef;
use columnar::arrow_io::unhex;
use columnar::{BLOCK_ROWS, Batch, Result, SqlType, Value, Vector, error};
use expr::cast::cast_exactly;
use expr::nested::{descend, import_any, imported_type};
use expr::text::format::value_text;
use expr::{Column, Evaluator};

use crate::block::{Delivery, Rows};
use crate::columns::Wanted;

/// Turns values of the type that a file has into the type that a table declares.
#[derive(Clone)]
pub(crate) struct Converter(Evaluator);

impl Converter {
    pub fn new(from: SqlType, to: SqlType) -> Result<Self> {
        let column = Column::new("", from);
        Evaluator::new(&cast_exactly(column.expr(), to)?, &[column]).map(Self)
    }

    pub fn apply(&mut self, values: Vector) -> Result<Vector> {
        self.0.evaluate(&Batch { rows: values.len(), columns: vec![values] })
    }
}

/// Values and their type; `None` where a file lacks the column.
pub(crate) type Stored = Option<(Vector, SqlType)>;

/// What `path` leads to within a column that an Arrow reader gave.
pub(crate) fn from_arrow(root: &ArrayRef, path: &[String]) -> Result<Stored> {
    let array = descend(root, path)?.filter(|array| !array.data_type().is_null());
    array.map(|array| Ok((Vector::Flat(import_any(&array)?), imported_type(array.data_type())?))).transpose()
}

/// The libraries that read these formats panic on some damaged files.
pub(crate) fn guarded<T>(read: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(|_| Err(error!(Data, "the data is damaged")))
}

/// Reads a slot's values for a range of rows.
type Load<'a> = dyn FnMut(usize, std::ops::Range<usize>) -> Result<Stored> + 'a;

struct StoredRows<'a> {
    wanted: &'a [Wanted],
    rows: std::ops::Range<usize>,
    load: &'a mut Load<'a>,
    fetched: Vec<Stored>,
    converters: Vec<Option<Converter>>,
}

/// Delivers the blocks that start at `starts`, of `rows` rows in all. A column is loaded only where it is needed.
pub(crate) fn deliver(
    delivery: &mut Delivery,
    starts: impl IntoIterator<Item = usize>,
    rows: usize,
    mut load: impl FnMut(usize, std::ops::Range<usize>) -> Result<Stored>,
) -> Result<bool> {
    let wanted = &delivery.reading.wanted;
    let mut block = StoredRows {
        wanted,
        rows: 0..0,
        load: &mut load,
        fetched: vec![None; wanted.len()],
        converters: vec![None; wanted.len()],
    };
    for start in starts {
        block.rows = start..rows.min(start + BLOCK_ROWS);
        if !delivery.rows(&mut block)? {
            return Ok(false);
        }
    }
    Ok(true)
}

impl Rows for StoredRows<'_> {
    fn len(&self) -> usize {
        self.rows.len()
    }

    fn fetch(&mut self, slot: usize) -> Result<()> {
        self.fetched[slot] = (self.load)(slot, self.rows.clone())?;
        if let (Some((values, ty)), converter) = (&self.fetched[slot], &mut self.converters[slot]) {
            if values.len() != self.rows.len() {
                columnar::bail!(Data, "the column ends before the file's rows do");
            } else if converter.is_none() {
                *converter = Some(Converter::new(*ty, self.wanted[slot].field.ty)?);
            }
        }
        Ok(())
    }

    fn values(&mut self, slot: usize, selection: Option<&[u32]>) -> Result<Vector> {
        let Some(((values, _), converter)) = self.fetched[slot].as_ref().zip(self.converters[slot].as_mut()) else {
            let layout = self.wanted[slot].field.ty.layout();
            return Ok(Vector::constant(layout, &Value::Null, selection.map_or(self.rows.len(), <[u32]>::len)));
        };
        converter.apply(values.clone().select(selection).decoded_unless_repeated())
    }

    fn raw_value(&self, slot: usize, row: usize) -> Vec<u8> {
        let Some((values, ty)) = &self.fetched[slot] else { return Vec::new() };
        let text = value_text(&values.slice(row, 1).flat().value(0), *ty).unwrap_or_default();
        let is_bytes = matches!(ty, SqlType::Varbyte(_)) && self.wanted[slot].field.ty.is_text();
        if is_bytes { unhex(&text).unwrap_or_default() } else { text.into_bytes() }
    }
}
