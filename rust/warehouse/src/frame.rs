//! Arrow data as a table. Each block is converted when it is read, without a copy where the types allow.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Schema, UInt32Type};
use columnar::source::{Block, Consumer, Placement, ScanRequest, Source, Table, morsel_rows};
use columnar::{BLOCK_ROWS, Dictionary, Field, Result, Vector, bail};
use expr::nested::import_any;

pub struct Frame {
    name: String,
    fields: Vec<Field>,
    batches: Vec<RecordBatch>,
}

impl Frame {
    pub fn new(name: &str, schema: &Schema, batches: Vec<RecordBatch>, fold: impl Fn(&str) -> String) -> Result<Self> {
        let mut fields: Vec<Field> = Vec::new();
        for column in schema.fields() {
            let name = fold(column.name());
            if fields.iter().any(|known| known.name == name) {
                bail!(Programming, "the data has more than one column named \"{name}\", ignoring case");
            }
            // A column that cannot be read fails only the queries that use it.
            fields.push(Field::of_arrow(&name, column.data_type()).resolved());
        }
        Ok(Self { name: name.into(), fields, batches })
    }

    fn rows(&self) -> usize {
        self.batches.iter().map(RecordBatch::num_rows).sum()
    }
}

impl fmt::Debug for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl Table for Frame {
    fn name(&self) -> &str {
        &self.name
    }

    fn fields(&self) -> &[Field] {
        &self.fields
    }

    fn placement(&self) -> Placement {
        Placement::Leader
    }

    fn estimated_rows(&self) -> Result<f64> {
        Ok(self.rows() as f64)
    }

    fn scan(&self, request: ScanRequest) -> Result<Arc<dyn Source>> {
        let step = morsel_rows(self.rows(), request.threads);
        let mut morsels = Vec::new();
        for batch in &self.batches {
            let (batch, rows) = (batch.project(&request.columns)?, batch.num_rows());
            let dictionaries: Arc<[_]> = batch.columns().iter().map(dictionary_of).collect();
            morsels.extend(
                (0..rows)
                    .step_by(step)
                    .map(|start| ArrowBlock(batch.slice(start, step.min(rows - start)), dictionaries.clone())),
            );
        }
        Ok(Arc::new(Morsels(morsels)))
    }
}

/// A categorical column's values, and NULL after them. `None` where decoding the rows is less work.
fn dictionary_of(column: &ArrayRef) -> Option<Arc<Dictionary>> {
    let values = column.as_any_dictionary_opt()?.values();
    (1..=column.len() / 2)
        .contains(&values.len())
        .then(|| Some(Dictionary::new(import_any(values).ok()?.with_null_entry())))?
}

struct Morsels(Vec<ArrowBlock>);

impl Source for Morsels {
    fn morsels(&self) -> usize {
        self.0.len()
    }

    fn expected_rows(&self) -> usize {
        self.0.iter().map(Block::rows).sum()
    }

    fn read(&self, morsel: usize, consume: &mut Consumer<'_>) -> Result<()> {
        let ArrowBlock(batch, dictionaries) = &self.0[morsel];
        for start in (0..batch.num_rows()).step_by(BLOCK_ROWS) {
            if !consume(&mut ArrowBlock(
                batch.slice(start, BLOCK_ROWS.min(batch.num_rows() - start)),
                dictionaries.clone(),
            ))? {
                break;
            }
        }
        Ok(())
    }
}

struct ArrowBlock(RecordBatch, Arc<[Option<Arc<Dictionary>>]>);

impl Block for ArrowBlock {
    fn rows(&self) -> usize {
        self.0.num_rows()
    }

    fn column(&mut self, column: usize, selection: Option<&[u32]>) -> Result<Vector> {
        if let Some(dictionary) = &self.1[column] {
            let keys = arrow::compute::cast(self.0.column(column).as_any_dictionary().keys(), &DataType::UInt32)?;
            let null = dictionary.entries.len() as u32 - 1;
            let codes = keys.as_primitive::<UInt32Type>().iter().map(|code| code.map_or(null, |code| code.min(null)));
            return Ok(Vector::Coded(codes.collect(), dictionary.clone()).select(selection));
        }
        let values = import_any(self.0.column(column))
            .map_err(|cause| cause.within(format_args!("column \"{}\"", self.0.schema_ref().field(column).name())))?;
        Ok(Vector::Flat(values).select(selection))
    }
}
