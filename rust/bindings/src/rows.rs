//! Results as tuples of Python values.

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::*;
use arrow::temporal_conversions::{date32_to_datetime, time64us_to_time, timestamp_us_to_datetime};
use columnar::{Field, SqlType, error};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::errors::to_python;

type Values<'py> = Vec<Bound<'py, PyAny>>;

fn each<'py, T, P: IntoPyObject<'py>>(
    py: Python<'py>,
    values: impl IntoIterator<Item = Option<T>>,
    convert: impl Fn(T) -> PyResult<P>,
) -> PyResult<Values<'py>> {
    values.into_iter().map(|value| value.map(&convert).transpose()?.into_bound_py_any(py)).collect()
}

fn in_range<T>(value: Option<T>) -> PyResult<T> {
    value.ok_or_else(|| PyValueError::new_err("it is out of range"))
}

fn values<'py>(py: Python<'py>, array: &dyn Array, ty: SqlType) -> PyResult<Values<'py>> {
    let moment = |micros| in_range(timestamp_us_to_datetime(micros));
    match ty {
        SqlType::Boolean => each(py, array.as_boolean(), Ok),
        SqlType::SmallInt => each(py, array.as_primitive::<Int16Type>(), Ok),
        SqlType::Integer => each(py, array.as_primitive::<Int32Type>(), Ok),
        SqlType::BigInt => each(py, array.as_primitive::<Int64Type>(), Ok),
        SqlType::Real => each(py, array.as_primitive::<Float32Type>(), Ok),
        SqlType::Double => each(py, array.as_primitive::<Float64Type>(), Ok),
        SqlType::Decimal(_, scale) => {
            let decimal = py.import("decimal")?.getattr("Decimal")?;
            each(py, array.as_primitive::<Decimal128Type>(), |units| decimal.call1((format!("{units}E-{scale}"),)))
        }
        SqlType::Unknown | SqlType::Char(_) | SqlType::Varchar(_) | SqlType::SmallIntArray => {
            each(py, array.as_string::<i32>(), Ok)
        }
        SqlType::Varbyte(_) => each(py, array.as_binary::<i32>(), Ok),
        SqlType::Date => {
            each(py, array.as_primitive::<Date32Type>(), |days| Ok(in_range(date32_to_datetime(days))?.date()))
        }
        SqlType::Time | SqlType::TimeTz => {
            each(py, array.as_primitive::<Time64MicrosecondType>(), |micros| in_range(time64us_to_time(micros)))
        }
        SqlType::Timestamp => each(py, array.as_primitive::<TimestampMicrosecondType>(), moment),
        SqlType::TimestampTz => {
            each(py, array.as_primitive::<TimestampMicrosecondType>(), |micros| Ok(moment(micros)?.and_utc()))
        }
        SqlType::Interval => {
            // Python's own timedelta has no months.
            let interval = py.import("pyarrow")?.getattr("MonthDayNano")?;
            each(py, array.as_primitive::<IntervalMonthDayNanoType>(), |value| {
                interval.call1(((value.months, value.days, value.nanoseconds),))
            })
        }
    }
}

pub fn append_rows<'py>(
    py: Python<'py>,
    batch: &RecordBatch,
    fields: &[Field],
    rows: &mut Vec<Bound<'py, PyTuple>>,
) -> PyResult<()> {
    let mut columns = Vec::new();
    for (array, field) in batch.columns().iter().zip(fields) {
        let refuse = |cause: PyErr| {
            error!(Data, "column \"{}\" holds a value that Python cannot: {}", field.name, cause.value(py))
        };
        columns.push(values(py, array, field.ty).map_err(|cause| to_python(py, &refuse(cause)))?);
    }
    for row in 0..batch.num_rows() {
        rows.push(PyTuple::new(py, columns.iter().map(|column| &column[row]))?);
    }
    Ok(())
}
