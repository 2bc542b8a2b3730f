//! Errors, to and from the classes of `slicehouse.errors`.

use columnar::{Error, ErrorKind};
use pyo3::prelude::*;
use pyo3::types::PyType;

const CLASSES: [(ErrorKind, &str); 8] = [
    (ErrorKind::Programming, "ProgrammingError"),
    (ErrorKind::Data, "DataError"),
    (ErrorKind::Integrity, "IntegrityError"),
    (ErrorKind::Operational, "OperationalError"),
    (ErrorKind::Conflict, "OperationalError"),
    (ErrorKind::NotSupported, "NotSupportedError"),
    (ErrorKind::Interface, "InterfaceError"),
    (ErrorKind::Internal, "InternalError"),
];

fn class<'py>(py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyType>> {
    Ok(py.import("slicehouse.errors")?.getattr(name)?.cast_into()?)
}

pub fn to_python(py: Python, error: &Error) -> PyErr {
    let name = CLASSES.iter().find(|(kind, _)| *kind == error.kind()).map_or("Error", |(_, name)| name);
    class(py, name).map_or_else(|failure| failure, |class| PyErr::from_type(class, error.to_string()))
}

pub fn from_python(py: Python, cause: &PyErr) -> Error {
    let known = CLASSES.iter().find(|(_, name)| class(py, name).is_ok_and(|class| cause.is_instance(py, &class)));
    Error::new(known.map_or(ErrorKind::Operational, |(kind, _)| *kind), cause.value(py).to_string())
}
