//! Arrow data as a table. Each block is converted when it is read, without a copy where the types allow.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use columnar::source::{Block, Consumer, Placement, ScanRequest, Source, Table, morsel_rows};
use columnar::{BLOCK_ROWS, Field, Result, Vector, bail};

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
            morsels.extend((0..rows).step_by(step).map(|start| batch.slice(start, step.min(rows - start))));
        }
        Ok(Arc::new(Morsels(morsels)))
    }
}

struct Morsels(Vec<RecordBatch>);

impl Source for Morsels {
    fn morsels(&self) -> usize {
        self.0.len()
    }

    fn expected_rows(&self) -> usize {
        self.0.iter().map(RecordBatch::num_rows).sum()
    }

    fn read(&self, morsel: usize, consume: &mut Consumer<'_>) -> Result<()> {
        let batch = &self.0[morsel];
        for start in (0..batch.num_rows()).step_by(BLOCK_ROWS) {
            if !consume(&mut ArrowBlock(batch.slice(start, BLOCK_ROWS.min(batch.num_rows() - start))))? {
                break;
            }
        }
        Ok(())
    }
}

struct ArrowBlock(RecordBatch);

impl Block for ArrowBlock {
    fn rows(&self) -> usize {
        self.0.num_rows()
    }

    fn column(&mut self, column: usize, selection: Option<&[u32]>) -> Result<Vector> {
        let values = expr::nested::import_any(self.0.column(column))
            .map_err(|cause| cause.within(format_args!("column \"{}\"", self.0.schema_ref().field(column).name())))?;
        Ok(Vector::Flat(values).select(selection))
    }
}
