//! Conversions between our arrays and Arrow's.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BinaryArray, BooleanArray, Decimal128Array, Float64Array, Int64Array, PrimitiveArray,
    StringArray,
};
use arrow::buffer::{BooleanBuffer, Buffer, OffsetBuffer};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::*;

use crate::strings::INLINE_BYTES;
use crate::{Array, Layout, Result, SqlType, Strings, Values, bail, error, unsupported};

const MICROS_PER_DAY: i64 = 86_400_000_000;

/// An interval is `length << 32` plus its months, where `length` is in microseconds with 30 days to a month.
/// Held so, intervals add, subtract and sort as plain integers.
pub fn interval(months: i32, micros: i128) -> i128 {
    ((micros + i128::from(months) * 30 * i128::from(MICROS_PER_DAY)) << 32) + i128::from(months)
}

/// The months and microseconds of an [`interval`].
pub fn interval_parts(value: i128) -> (i32, i128) {
    let months = value as i32;
    (months, (value - interval(months, 0)) >> 32)
}

pub fn arrow_schema(fields: &[crate::Field]) -> SchemaRef {
    let fields = fields.iter().map(|field| Field::new(&field.name, arrow_type(field.ty), true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

/// The type of a result column. It does not depend on the plan or on encodings.
pub fn arrow_type(ty: SqlType) -> DataType {
    match ty {
        SqlType::Boolean => DataType::Boolean,
        SqlType::SmallInt => DataType::Int16,
        SqlType::Integer => DataType::Int32,
        SqlType::BigInt => DataType::Int64,
        SqlType::Decimal(precision, scale) => DataType::Decimal128(precision, scale as i8),
        SqlType::Real => DataType::Float32,
        SqlType::Double => DataType::Float64,
        SqlType::Unknown | SqlType::Char(_) | SqlType::Varchar(_) | SqlType::SmallIntArray => DataType::Utf8,
        SqlType::Varbyte(_) => DataType::Binary,
        SqlType::Date => DataType::Date32,
        SqlType::Time | SqlType::TimeTz => DataType::Time64(TimeUnit::Microsecond),
        SqlType::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
        SqlType::TimestampTz => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        SqlType::Interval => DataType::Interval(IntervalUnit::MonthDayNano),
    }
}

/// The SQL type that holds every value of an Arrow type.
pub fn sql_type(data_type: &DataType) -> Result<SqlType> {
    use DataType::*;
    Ok(match data_type {
        Boolean => SqlType::Boolean,
        Int8 | UInt8 | Int16 => SqlType::SmallInt,
        UInt16 | Int32 => SqlType::Integer,
        UInt32 | Int64 => SqlType::BigInt,
        UInt64 => SqlType::Decimal(20, 0),
        Float16 | Float32 => SqlType::Real,
        Float64 => SqlType::Double,
        Decimal32(precision, scale)
        | Decimal64(precision, scale)
        | Decimal128(precision, scale)
        | Decimal256(precision, scale)
            if (0..=*precision as i8).contains(scale) && *precision <= SqlType::MAX_PRECISION =>
        {
            SqlType::Decimal(*precision, *scale as u8)
        }
        Null | Utf8 | LargeUtf8 | Utf8View => SqlType::TEXT,
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => SqlType::Varbyte(SqlType::MAX_VARBYTE),
        Date32 | Date64 => SqlType::Date,
        Time32(_) | Time64(_) => SqlType::Time,
        Timestamp(_, None) => SqlType::Timestamp,
        Timestamp(_, Some(_)) => SqlType::TimestampTz,
        Duration(_) | Interval(_) => SqlType::Interval,
        Dictionary(_, values) => sql_type(values)?,
        RunEndEncoded(_, values) => sql_type(values.data_type())?,
        other => unsupported!("the type {other}"),
    })
}

pub fn hex(bytes: &[u8]) -> String {
    let digits = |byte: &u8| [byte >> 4, byte & 15].map(|digit| b"0123456789abcdef"[usize::from(digit)]);
    String::from_utf8(Vec::from_iter(bytes.iter().map(digits)).into_flattened()).expect("digits are ASCII")
}

/// The bytes that hex digits spell; an odd first digit stands alone.
pub fn unhex(digits: &str) -> Option<Vec<u8>> {
    let byte =
        |pair: &[u8]| pair.iter().try_fold(0, |byte, &digit| Some(byte << 4 | char::from(digit).to_digit(16)? as u8));
    digits.as_bytes().rchunks(2).rev().map(byte).collect()
}

/// Reads an Arrow array as values of [`sql_type`].
pub fn import(array: &dyn arrow::array::Array) -> Result<Array> {
    let ty = sql_type(array.data_type())?;
    let cast =
        |target: DataType| cast_with_options(array, &target, &CastOptions { safe: false, ..CastOptions::default() });
    let widen = |values: &[i32]| Array::from(values.iter().map(|&value| i64::from(value)).collect::<Vec<_>>());
    let imported = match array.data_type() {
        DataType::Dictionary(_, values) => return import(&cast((**values).clone())?),
        DataType::RunEndEncoded(_, values) => return import(&cast(values.data_type().clone())?),
        DataType::Int32 => widen(array.as_primitive::<Int32Type>().values()),
        DataType::Date32 | DataType::Date64 => widen(cast(DataType::Date32)?.as_primitive::<Date32Type>().values()),
        DataType::Timestamp(unit, _) | DataType::Time64(unit) => {
            to_micros(&from_layout(&cast(DataType::Int64)?), *unit)?
        }
        DataType::Time32(unit) => to_micros(&import(&cast(DataType::Int32)?)?, *unit)?,
        DataType::Duration(unit) => {
            let micros = to_micros(&from_layout(&cast(DataType::Int64)?), *unit)?;
            micros.ints().iter().map(|&micros| interval(0, micros.into())).collect::<Vec<_>>().into()
        }
        DataType::Interval(_) => {
            let parts = cast(arrow_type(ty))?;
            let parts = parts.as_primitive::<IntervalMonthDayNanoType>().values().iter();
            let micros = |part: &IntervalMonthDayNano| {
                i128::from(part.days) * i128::from(MICROS_PER_DAY) + i128::from(part.nanoseconds / 1000)
            };
            parts.map(|part| interval(part.months, micros(part))).collect::<Vec<_>>().into()
        }
        _ => match ty {
            SqlType::Decimal(..) => {
                let wide = from_layout(&cast(arrow_type(ty))?);
                if ty.layout() == Layout::Wide { wide } else { narrow(&wide, ty)? }
            }
            SqlType::Varbyte(_) => {
                let bytes = cast(DataType::LargeBinary)?;
                bytes.as_binary::<i64>().iter().map(|bytes| hex(bytes.unwrap_or_default())).collect::<Strings>().into()
            }
            _ => from_layout(&cast(layout_type(ty.layout()))?),
        },
    };
    Ok(imported.with_nulls(array.logical_nulls()))
}

/// Decimals of `ty`, from 128 bits to the 64 that it has.
pub fn narrow(wide: &Array, ty: SqlType) -> Result<Array> {
    let values = wide.wides();
    if values.iter().enumerate().any(|(row, &value)| i64::try_from(value).is_err() && wide.is_valid(row)) {
        bail!(Data, "value out of range for {ty}, which is a 64-bit type");
    }
    Ok(Array::from(values.iter().map(|&value| value as i64).collect::<Vec<_>>()).with_nulls(wide.nulls.clone()))
}

pub fn to_micros(ticks: &Array, unit: TimeUnit) -> Result<Array> {
    let scaled = |factor: i64| {
        let scale = |(row, &tick): (usize, &i64)| tick.checked_mul(factor).or((!ticks.is_valid(row)).then_some(0));
        let micros: Option<Vec<_>> = ticks.ints().iter().enumerate().map(scale).collect();
        micros.ok_or_else(|| error!(Data, "timestamp out of range"))
    };
    let micros = match unit {
        TimeUnit::Second => scaled(1_000_000)?,
        TimeUnit::Millisecond => scaled(1000)?,
        TimeUnit::Microsecond => return Ok(ticks.clone()),
        TimeUnit::Nanosecond => ticks.ints().iter().map(|nanos| nanos.div_euclid(1000)).collect(),
    };
    Ok(Array::from(micros).with_nulls(ticks.nulls.clone()))
}

/// Writes values of `ty` as [`arrow_type`]. CHAR gets its padding.
pub fn export(array: &Array, ty: SqlType) -> Result<ArrayRef> {
    fn primitive<T: ArrowPrimitiveType>(array: &Array, ty: SqlType, value: impl Fn(usize) -> T::Native) -> ArrayRef {
        let values = (0..array.len()).map(value).collect();
        Arc::new(PrimitiveArray::<T>::new(values, array.nulls.clone()).with_data_type(arrow_type(ty)))
    }
    let nulls = array.nulls.clone();
    Ok(match (&array.values, ty) {
        (Values::Int(ints), SqlType::Boolean) => {
            Arc::new(BooleanArray::new(BooleanBuffer::collect_bool(ints.len(), |row| ints[row] != 0), nulls))
        }
        (Values::Int(ints), SqlType::SmallInt) => primitive::<Int16Type>(array, ty, |row| ints[row] as i16),
        (Values::Int(ints), SqlType::Integer) => primitive::<Int32Type>(array, ty, |row| ints[row] as i32),
        (Values::Int(ints), SqlType::Date) => primitive::<Date32Type>(array, ty, |row| ints[row] as i32),
        (Values::Int(ints), SqlType::Time | SqlType::TimeTz) => {
            Arc::new(PrimitiveArray::<Time64MicrosecondType>::new(ints.clone(), nulls))
        }
        (Values::Int(ints), SqlType::Timestamp | SqlType::TimestampTz) => Arc::new(
            PrimitiveArray::<TimestampMicrosecondType>::new(ints.clone(), nulls).with_data_type(arrow_type(ty)),
        ),
        (Values::Float(floats), SqlType::Real) => primitive::<Float32Type>(array, ty, |row| floats[row] as f32),
        (_, SqlType::Decimal(..)) => primitive::<Decimal128Type>(array, ty, |row| array.exact(row)),
        (Values::Wide(values), SqlType::Interval) => primitive::<IntervalMonthDayNanoType>(array, ty, |row| {
            let (months, micros) = interval_parts(values[row]);
            let day = i128::from(MICROS_PER_DAY);
            IntervalMonthDayNano::new(months, (micros / day) as i32, (micros % day) as i64 * 1000)
        }),
        (Values::Text(texts), SqlType::Varbyte(_)) => {
            let bytes = |(row, digits)| unhex(digits).filter(|_| array.is_valid(row));
            Arc::new(texts.iter().enumerate().map(bytes).collect::<BinaryArray>())
        }
        (Values::Text(_), _) => Arc::new(export_text(array, ty)?),
        _ => to_layout(array),
    })
}

fn export_text(array: &Array, ty: SqlType) -> Result<StringArray> {
    let width = if let SqlType::Char(width) = ty { width as usize } else { 0 };
    let lengths = array.strings().lengths().map(|length| length.max(width));
    let offsets = OffsetBuffer::<i32>::try_from_lengths(lengths)
        .map_err(|_| error!(Operational, "a batch of the result holds over 2 GB of text"))?;
    let (texts, mut bytes) = (array.strings(), Vec::with_capacity(offsets.last() as usize + INLINE_BYTES));
    for (row, (view, &end)) in texts.views().iter().zip(&offsets[1..]).enumerate() {
        // Copying a fixed number of bytes and dropping the surplus spares a call for each short value.
        match *view as u32 as usize {
            length @ ..=INLINE_BYTES => {
                bytes.extend_from_slice(&view.to_le_bytes()[4..]);
                bytes.truncate(bytes.len() - INLINE_BYTES + length);
            }
            _ => bytes.extend_from_slice(texts.get(row).as_bytes()),
        }
        if width > 0 {
            bytes.resize(end as usize, b' ');
        }
    }
    // SAFETY: between each two offsets lies one valid string, and then blanks.
    Ok(unsafe { StringArray::new_unchecked(offsets, Buffer::from_vec(bytes), array.nulls.clone()) })
}

/// The Arrow type that shares a layout's memory.
fn layout_type(layout: Layout) -> DataType {
    match layout {
        Layout::Int => DataType::Int64,
        Layout::Wide => DataType::Decimal128(SqlType::MAX_PRECISION, 0),
        Layout::Float => DataType::Float64,
        Layout::Text => DataType::Utf8View,
    }
}

/// The array as [`layout_type`], without a copy.
pub(crate) fn to_layout(array: &Array) -> ArrayRef {
    let nulls = array.nulls.clone();
    match &array.values {
        Values::Int(values) => Arc::new(Int64Array::new(values.clone(), nulls)),
        Values::Float(values) => Arc::new(Float64Array::new(values.clone(), nulls)),
        Values::Wide(values) => {
            Arc::new(Decimal128Array::new(values.clone(), nulls).with_data_type(layout_type(Layout::Wide)))
        }
        Values::Text(values) => Arc::new(values.to_arrow(nulls)),
    }
}

/// The inverse of [`to_layout`]. Panics for any other type.
pub(crate) fn from_layout(array: &dyn arrow::array::Array) -> Array {
    let values = match array.data_type() {
        DataType::Int64 => Values::Int(array.as_primitive::<Int64Type>().values().clone()),
        DataType::Float64 => Values::Float(array.as_primitive::<Float64Type>().values().clone()),
        DataType::Decimal128(..) => Values::Wide(array.as_primitive::<Decimal128Type>().values().clone()),
        _ => Values::Text(array.as_string_view().into()),
    };
    Array { values, nulls: None }.with_nulls(array.nulls().cloned())
}
