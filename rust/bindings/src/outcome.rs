use arrow::array::RecordBatchIterator;
use arrow::ffi_stream::FFI_ArrowArrayStream;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict, PyTuple};

use crate::rows::append_rows;

#[pyclass(frozen, module = "slicehouse._native")]
pub struct Outcome(pub warehouse::Outcome);

#[pymethods]
impl Outcome {
    #[getter]
    fn columns(&self) -> Vec<&str> {
        self.0.fields.iter().map(|field| field.name.as_str()).collect()
    }

    #[getter]
    fn types(&self) -> Vec<String> {
        self.0.fields.iter().map(|field| field.ty.to_string()).collect()
    }

    #[getter]
    fn command(&self) -> &str {
        self.0.command
    }

    #[getter]
    fn rowcount(&self) -> usize {
        self.0.rows
    }

    #[getter]
    fn stats<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (stats, dict) = (&self.0.stats, PyDict::new(py));
        dict.set_item("elapsed_seconds", stats.elapsed.as_secs_f64())?;
        dict.set_item("cost", stats.cost)?;
        dict.set_item("cached", stats.cached)?;
        let counts = [
            ("query_id", stats.query_id as u64),
            ("files", stats.files),
            ("splits", stats.splits),
            ("s3_scanned_rows", stats.s3_scanned_rows),
            ("s3_scanned_bytes", stats.s3_scanned_bytes),
            ("s3_returned_rows", stats.s3_returned_rows),
            ("s3_returned_bytes", stats.s3_returned_bytes),
            ("hot_scanned_rows", stats.hot_scanned_rows),
            ("requests", stats.requests),
            ("retries", stats.retries),
            ("spilled_bytes", stats.spilled_bytes),
        ];
        counts.into_iter().try_for_each(|(name, count)| dict.set_item(name, count))?;
        Ok(dict)
    }

    fn rows<'py>(&self, py: Python<'py>, mut start: usize, count: usize) -> PyResult<Vec<Bound<'py, PyTuple>>> {
        let mut rows = Vec::new();
        for batch in &self.0.batches {
            let skipped = start.min(batch.num_rows());
            let taken = (batch.num_rows() - skipped).min(count - rows.len());
            start -= skipped;
            if taken > 0 {
                py.check_signals()?;
                append_rows(py, &batch.slice(skipped, taken), &self.0.fields, &mut rows)?;
            }
        }
        Ok(rows)
    }

    #[pyo3(signature = (requested_schema = None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<'py, PyCapsule>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        // The protocol lets a producer keep its own schema, and the consumer cast.
        drop(requested_schema);
        let batches = RecordBatchIterator::new(self.0.batches.clone().into_iter().map(Ok), self.0.schema.clone());
        PyCapsule::new_with_value(py, FFI_ArrowArrayStream::new(Box::new(batches)), c"arrow_array_stream")
    }
}
