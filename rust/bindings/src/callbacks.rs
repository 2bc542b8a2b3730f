//! What the core asks of Python while a statement runs.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use columnar::task::Watcher;
use columnar::{Result, error};
use pyo3::call::PyCallArgs;
use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::prelude::*;
use warehouse::{CloudAccess, Credentials, Glue};

use crate::errors::{from_python, to_python};

/// `slicehouse.aws.AwsAccess`, `slicehouse.glue.GlueCatalog`, or an object of `slicehouse.fleet`.
pub struct Service(pub Py<PyAny>);

impl Service {
    pub fn ask<T>(&self, method: &str, arguments: impl for<'py> PyCallArgs<'py>) -> Result<T>
    where
        T: for<'a, 'py> FromPyObject<'a, 'py, Error = PyErr>,
    {
        let ask = |py: Python| {
            let answer = self.0.bind(py).call_method1(method, arguments);
            answer.and_then(|answer| answer.extract()).map_err(|cause| {
                let error = from_python(py, &cause);
                if cause.is_instance_of::<PyKeyboardInterrupt>(py) {
                    // SAFETY: it only marks the signal as pending again, so that it is raised when the statement has ended.
                    unsafe { pyo3::ffi::PyErr_SetInterrupt() };
                }
                error
            })
        };
        Python::try_attach(ask).unwrap_or_else(|| Err(error!(Interface, "Python is shutting down")))
    }
}

impl CloudAccess for Service {
    fn location(&self, bucket: &str) -> Result<(Option<String>, String)> {
        self.ask("location", (bucket,))
    }

    fn credentials(&self, role: Option<&str>) -> Result<Option<Credentials>> {
        let found: Option<_> = self.ask("credentials", (role,))?;
        Ok(found.map(|(key, secret, token)| Credentials { key, secret, token }))
    }

    fn store_options(&self, scheme: &str) -> Result<Vec<(String, String)>> {
        Ok(self.ask::<HashMap<_, _>>("store_options", (scheme,))?.into_iter().collect())
    }
}

impl Glue for Service {
    fn call(&self, operation: &str, request: &str) -> Result<String> {
        self.ask("call", (operation, request))
    }
}

/// Runs `job` while other Python threads run. What a signal handler or `progress` raises stops it, and is raised.
pub fn watched<T: Send>(
    py: Python,
    progress: Option<Py<PyAny>>,
    job: impl FnOnce(Watcher) -> Result<T> + Send,
) -> PyResult<T> {
    let raised = Arc::new(OnceLock::new());
    let noted = raised.clone();
    let watcher: Watcher = Box::new(move |state| {
        let look = |py: Python| {
            py.check_signals()?;
            progress.iter().try_for_each(|show| show.call1(py, (&*state.stage, state.done, state.total)).map(drop))
        };
        Python::try_attach(look).unwrap_or(Ok(())).map_err(|cause: PyErr| {
            noted.get_or_init(|| cause);
            error!(Operational, "the statement was interrupted")
        })
    });
    let outcome = py.detach(|| job(watcher));
    match raised.get() {
        Some(cause) => Err(cause.clone_ref(py)),
        None => outcome.map_err(|cause| py.check_signals().err().unwrap_or_else(|| to_python(py, &cause))),
    }
}
