//! What a statement gives back.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use columnar::arrow_io::{arrow_schema, export};
use columnar::{Batch, Field, Result, Value};

use crate::QueryStats;

#[derive(Clone)]
pub struct Outcome {
    pub command: &'static str,
    /// Rows returned or affected.
    pub rows: usize,
    /// None for a statement that returns nothing.
    pub fields: Arc<[Field]>,
    pub schema: SchemaRef,
    pub batches: Vec<RecordBatch>,
    pub stats: QueryStats,
}

impl Outcome {
    pub(crate) fn command(command: &'static str, rows: usize) -> Self {
        Self { rows, ..Self::empty(command, &[]) }
    }

    pub(crate) fn empty(command: &'static str, fields: &[Field]) -> Self {
        let schema = arrow_schema(fields);
        Self { command, rows: 0, fields: fields.into(), schema, batches: Vec::new(), stats: QueryStats::default() }
    }

    pub(crate) fn table(command: &'static str, fields: &[Field], rows: &[Vec<Value>]) -> Result<Self> {
        let empty = Self::empty(command, fields);
        Ok(empty.with(vec![empty.convert(&Batch::from_rows(fields.iter().map(|field| field.ty.layout()), rows))?]))
    }

    /// A batch with this outcome's columns, as Arrow.
    pub(crate) fn convert(&self, batch: &Batch) -> Result<RecordBatch> {
        let arrays = batch.columns.iter().zip(&*self.fields).map(|(column, field)| export(&column.flat(), field.ty));
        let options = RecordBatchOptions::new().with_row_count(Some(batch.rows));
        Ok(RecordBatch::try_new_with_options(self.schema.clone(), arrays.collect::<Result<_>>()?, &options)?)
    }

    /// The same columns with other rows.
    pub(crate) fn with(&self, batches: Vec<RecordBatch>) -> Self {
        let (fields, schema) = (self.fields.clone(), self.schema.clone());
        Self { rows: batches.iter().map(RecordBatch::num_rows).sum(), fields, schema, batches, ..*self }
    }
}
