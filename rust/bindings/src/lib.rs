//! The private extension module `slicehouse._native`. `python/slicehouse/_native.pyi` mirrors it.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::RecordBatchIterator;
use arrow::ffi_stream::FFI_ArrowArrayStream;
use columnar::{Error, ErrorKind, error};
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict, PyType};
use pyo3_arrow::PyRecordBatchReader;
use warehouse::{AwsAccess, Credentials, Options, Parameter};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const KEEP_FREED_MEMORY_MS: std::ffi::c_long = 10_000;

fn raise(py: Python, error: &Error) -> PyErr {
    let class = match error.kind() {
        ErrorKind::Programming => "ProgrammingError",
        ErrorKind::Data => "DataError",
        ErrorKind::Integrity => "IntegrityError",
        ErrorKind::Operational | ErrorKind::Conflict => "OperationalError",
        ErrorKind::NotSupported => "NotSupportedError",
        ErrorKind::Interface => "InterfaceError",
        ErrorKind::Internal => "InternalError",
    };
    let class = || PyResult::Ok(py.import("slicehouse.errors")?.getattr(class)?.cast_into::<PyType>()?);
    class().map_or_else(|failure| failure, |class| PyErr::from_type(class, error.to_string()))
}

/// `slicehouse.aws.AwsAccess`.
struct PythonAws(Py<PyAny>);

fn from_python<T>(call: impl FnOnce(Python) -> PyResult<T>) -> columnar::Result<T> {
    Python::attach(|py| call(py).map_err(|cause| error!(Operational, "{}", cause.value(py))))
}

impl AwsAccess for PythonAws {
    fn location(&self, bucket: &str) -> columnar::Result<(Option<String>, String)> {
        from_python(|py| self.0.bind(py).call_method1("location", (bucket,))?.extract())
    }

    fn credentials(&self) -> columnar::Result<Option<Credentials>> {
        let found: Option<_> = from_python(|py| self.0.bind(py).call_method0("credentials")?.extract())?;
        Ok(found.map(|(key, secret, token)| Credentials { key, secret, token }))
    }
}

/// `None` once closed.
#[pyclass(frozen, module = "slicehouse._native")]
struct Session(Mutex<Option<warehouse::Session>>);

impl Session {
    /// Lets other Python threads run meanwhile; those that use this session wait their turn.
    fn with<T: Send>(
        &self,
        py: Python,
        job: impl FnOnce(&mut warehouse::Session) -> columnar::Result<T> + Send,
    ) -> PyResult<T> {
        let outcome = py
            .detach(|| self.0.lock().as_mut().map_or_else(|| Err(error!(Interface, "the connection is closed")), job));
        outcome.map_err(|error| raise(py, &error))
    }
}

#[pymethods]
impl Session {
    #[new]
    #[pyo3(signature = (path, *, nodes, slices_per_node, threads, memory_limit, read_only, mounts, aws))]
    #[expect(clippy::too_many_arguments, reason = "they are Python's keyword arguments")]
    fn new(
        py: Python,
        path: Option<PathBuf>,
        nodes: Option<usize>,
        slices_per_node: Option<usize>,
        threads: Option<usize>,
        memory_limit: Option<usize>,
        read_only: bool,
        mounts: HashMap<String, PathBuf>,
        aws: Py<PyAny>,
    ) -> PyResult<Self> {
        let options = Options {
            path,
            nodes,
            slices_per_node,
            threads,
            memory_limit,
            read_only,
            mounts: mounts.into_iter().collect(),
            aws: Arc::new(PythonAws(aws)),
        };
        py.detach(|| warehouse::Session::open(options))
            .map(|session| Self(Mutex::new(Some(session))))
            .map_err(|error| raise(py, &error))
    }

    fn execute(&self, py: Python, sql: &str, parameters: Option<Vec<Parameter>>) -> PyResult<Outcome> {
        self.with(py, |session| session.execute(sql, parameters.as_deref())).map(Outcome)
    }

    fn register(&self, py: Python, name: &str, data: PyRecordBatchReader) -> PyResult<()> {
        let mut reader = data.into_reader()?;
        self.with(py, move |session| session.register(name, &mut *reader))
    }

    fn unregister(&self, py: Python, name: &str) -> PyResult<()> {
        self.with(py, |session| session.unregister(name))
    }

    fn close(&self, py: Python) {
        py.detach(|| drop(self.0.lock().take()));
    }
}

#[pyclass(frozen, module = "slicehouse._native")]
struct Outcome(warehouse::Outcome);

#[pymethods]
impl Outcome {
    #[getter]
    fn columns(&self) -> Vec<&str> {
        self.0.schema.fields().iter().map(|field| field.name().as_str()).collect()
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
        let counts = [
            ("query_id", stats.query_id as u64),
            ("files", stats.files),
            ("splits", stats.splits),
            ("s3_scanned_rows", stats.s3_scanned_rows),
            ("s3_scanned_bytes", stats.s3_scanned_bytes),
            ("s3_returned_rows", stats.s3_returned_rows),
            ("s3_returned_bytes", stats.s3_returned_bytes),
            ("hot_scanned_rows", stats.hot_scanned_rows),
        ];
        counts.into_iter().try_for_each(|(name, count)| dict.set_item(name, count))?;
        Ok(dict)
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

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    // A panic reaches the user as an InternalError, not as text on their terminal.
    if std::env::var_os("RUST_BACKTRACE").is_none() {
        std::panic::set_hook(Box::new(|_| {}));
    }
    // The next statement then reuses the last one's memory; faulting it in anew costs a third of a large aggregation.
    // SAFETY: it only stores a number in the allocator's options.
    unsafe { mimalloc::sys::mi_option_set_default(mimalloc::sys::mi_option_purge_delay, KEEP_FREED_MEMORY_MS) };
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<Session>()?;
    module.add_class::<Outcome>()
}
