use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use columnar::Result;
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3_arrow::PyRecordBatchReader;
use warehouse::{Arguments, Options, Parameter, Standing};

use crate::callbacks::{Service, watched};
use crate::errors::to_python;
use crate::outcome::Outcome;

/// Lets other Python threads run meanwhile.
fn detached<T: Send>(py: Python, job: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
    py.detach(job).map_err(|cause| to_python(py, &cause))
}

fn once(parameters: Option<&[Parameter]>) -> Arguments<'_> {
    parameters.map_or(Arguments::None, Arguments::Once)
}

#[pyclass(frozen, module = "slicehouse._native")]
pub struct Session(warehouse::Session, Options);

#[pymethods]
impl Session {
    #[new]
    #[pyo3(signature = (path, *, nodes, slices_per_node, threads, memory_limit, read_only, mounts, aws, glue = None, fleet = None, durable = true))]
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
        glue: Option<Py<PyAny>>,
        fleet: Option<Py<PyAny>>,
        durable: bool,
    ) -> PyResult<Self> {
        let options = Options {
            path,
            nodes,
            slices_per_node,
            threads,
            memory_limit,
            read_only,
            mounts: mounts.into_iter().collect(),
            cloud: Arc::new(Service(aws)),
            glue: glue.map(|glue| Arc::new(Service(glue)) as _),
            cluster: fleet.map(|fleet| Arc::new(Service(fleet)) as _),
            durable,
            folders: None,
            backend: None,
        };
        detached(py, || Ok(Self(warehouse::Session::open(options.clone())?, options)))
    }

    #[pyo3(signature = (sql, parameters, progress = None))]
    fn execute(
        &self,
        py: Python,
        sql: &str,
        parameters: Option<Vec<Parameter>>,
        progress: Option<Py<PyAny>>,
    ) -> PyResult<Outcome> {
        watched(py, progress, |watcher| self.0.execute(sql, once(parameters.as_deref()), Some(watcher))).map(Outcome)
    }

    fn execute_many(&self, py: Python, sql: &str, rows: Vec<Vec<Parameter>>) -> PyResult<Outcome> {
        watched(py, None, |watcher| self.0.execute(sql, Arguments::Many(&rows), Some(watcher))).map(Outcome)
    }

    fn stream(&self, py: Python, sql: &str, parameters: Option<Vec<Parameter>>) -> PyResult<Stream> {
        let stream = watched(py, None, |watcher| self.0.stream(sql, once(parameters.as_deref()), Some(watcher)))?;
        Ok(Stream { head: stream.head.clone(), rest: Mutex::new(Some(stream)) })
    }

    #[expect(clippy::too_many_arguments, reason = "they are Python's arguments")]
    fn serve(
        &self,
        py: Python,
        host: String,
        port: u16,
        password: String,
        tls: Option<(Vec<u8>, Vec<u8>)>,
        folders: Vec<PathBuf>,
        max_connections: usize,
    ) -> PyResult<Server> {
        let options = server::ServerOptions { host, port, password, tls, folders, max_connections };
        let running = detached(py, || server::Server::start(&self.1, options))?;
        Ok(Server { port: running.port(), running: Mutex::new(Some(running)) })
    }

    fn cancel(&self) {
        self.0.cancel();
    }

    #[getter]
    fn in_transaction(&self, py: Python) -> PyResult<bool> {
        detached(py, || Ok(self.0.standing()? != Standing::Idle))
    }

    fn register(&self, py: Python, name: &str, data: PyRecordBatchReader) -> PyResult<()> {
        let mut reader = data.into_reader()?;
        detached(py, move || self.0.register(name, &mut *reader))
    }

    fn unregister(&self, py: Python, name: &str) -> PyResult<()> {
        detached(py, || self.0.unregister(name))
    }

    fn close(&self, py: Python) {
        py.detach(|| self.0.close());
    }
}

#[pyclass(frozen, module = "slicehouse._native")]
pub struct Stream {
    head: warehouse::Outcome,
    /// `None` once closed.
    rest: Mutex<Option<warehouse::Stream>>,
}

#[pymethods]
impl Stream {
    #[getter]
    fn head(&self) -> Outcome {
        Outcome(self.head.clone())
    }

    fn next(&self, py: Python) -> PyResult<Option<Outcome>> {
        let next = |watcher| self.rest.lock().as_mut().map_or(Ok(None), |rest| rest.next(Some(watcher)));
        Ok(watched(py, None, next)?.map(Outcome))
    }

    fn close(&self, py: Python) {
        py.detach(|| drop(self.rest.lock().take()));
    }
}

#[pyclass(frozen, module = "slicehouse._native")]
pub struct Server {
    #[pyo3(get)]
    port: u16,
    /// `None` once closed.
    running: Mutex<Option<server::Server>>,
}

#[pymethods]
impl Server {
    fn close(&self, py: Python) {
        py.detach(|| drop(self.running.lock().take()));
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Closing waits for clients, whose statements may be waiting for Python.
        Python::try_attach(|py| self.close(py));
    }
}
