//! A Dask cluster for the core, and the core for a Dask worker.

use std::path::PathBuf;
use std::sync::Arc;

use columnar::Result;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyBytes;
use warehouse::{Cluster, Ended, Tasks};

use crate::callbacks::{Service, watched};

impl Cluster for Service {
    fn enlist(&self, workers: usize, landmark: Option<PathBuf>) -> Result<Option<Box<dyn Tasks>>> {
        let run: Option<(Py<PyAny>, usize, usize)> = self.ask("enlist", (workers, landmark))?;
        Ok(run.map(|(run, workers, threads)| Box::new(Run(Service(run), (workers, threads))) as _))
    }
}

/// `slicehouse.fleet.Run`, and its size.
struct Run(Service, (usize, usize));

impl Tasks for Run {
    fn size(&self) -> (usize, usize) {
        self.1
    }

    fn start(&self, job: Vec<u8>, fragments: Vec<Vec<u8>>, in_order: bool, writes: bool) -> Result<()> {
        self.0.ask("start", (job, fragments, in_order, writes)).map(|_: Option<bool>| ())
    }

    fn poll(&self) -> Result<Option<Ended>> {
        let ended: Option<(_, _, _, PyBackedBytes)> = self.0.ask("poll", ())?;
        Ok(ended.map(|(index, worker, reruns, reply)| Ended { index, worker, reruns, reply: reply.to_vec() }))
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        // A cluster that cannot be reached has nothing left to cancel.
        let _: Result<Option<bool>> = self.0.ask("close", ());
    }
}

#[pyclass(frozen, module = "slicehouse._native")]
pub struct Worker(warehouse::Worker);

#[pymethods]
impl Worker {
    #[new]
    fn new(aws: Py<PyAny>, memory_limit: Option<usize>) -> Self {
        Self(warehouse::Worker::new(Arc::new(Service(aws)), memory_limit))
    }

    fn run<'py>(
        &self,
        py: Python<'py>,
        job: &[u8],
        fragment: &[u8],
        watch: Py<PyAny>,
    ) -> PyResult<Bound<'py, PyBytes>> {
        watched(py, Some(watch), |watcher| self.0.run(job, fragment, watcher)).map(|reply| PyBytes::new(py, &reply))
    }
}
