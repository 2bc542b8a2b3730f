//! Bytes for another process of the same version: MessagePack, with rows as Arrow streams inside it.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, DictionaryArray, Int32Array, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::buffer::Buffer;
use arrow::datatypes::{Field, Schema, UInt32Type};
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::arrow_io::{from_layout, to_layout};
use crate::select::{map, positions};
use crate::{Array, Batch, Dictionary, Layout, Result, Strings, Values, Vector, error};

pub fn pack(value: &impl Serialize) -> Result<Vec<u8>> {
    rmp_serde::to_vec_named(value).map_err(|cause| error!(NotSupported, "it cannot be sent to a worker: {cause}"))
}

pub fn unpack<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    rmp_serde::from_slice(bytes).map_err(|cause| error!(Internal, "a message of the fleet cannot be read: {cause}"))
}

/// Text that repeats keeps its codes, and small integers take 32 bits.
fn to_arrow(column: &Vector) -> Result<ArrayRef> {
    if let Vector::Coded(codes, dictionary) = column
        && dictionary.entries.layout() == Layout::Text
        && dictionary.entries.len() * 2 <= codes.len()
    {
        let entries = to_layout(&dictionary.entries.map_strings(Strings::compact));
        return Ok(Arc::new(DictionaryArray::try_new(UInt32Array::new(codes.clone(), None), entries)?));
    }
    let values = column.owned();
    Ok(match &values.values {
        Values::Int(ints) if positions(ints, |value| i32::try_from(value).is_err()).is_empty() => {
            Arc::new(Int32Array::new(map(ints, |value| value as i32).into(), values.nulls))
        }
        _ => to_layout(&values),
    })
}

fn from_arrow(array: &ArrayRef) -> Vector {
    if let Some(coded) = array.as_dictionary_opt::<UInt32Type>() {
        return Vector::Coded(coded.keys().values().clone(), Dictionary::new(from_layout(coded.values())));
    }
    let widened = |ints: &Int32Array| Array::from(map(ints.values(), i64::from)).with_nulls(array.nulls().cloned());
    Vector::Flat(array.as_primitive_opt().map_or_else(|| from_layout(array), widened))
}

impl Batch {
    fn to_stream(&self) -> Result<Vec<u8>> {
        let arrays: Vec<_> = self.columns.iter().map(to_arrow).collect::<Result<_>>()?;
        let fields: Vec<_> = arrays.iter().map(|array| Field::new("", array.data_type().clone(), true)).collect();
        let options = RecordBatchOptions::new().with_row_count(Some(self.rows));
        let batch = RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), arrays, &options)?;
        let mut writer = StreamWriter::try_new(Vec::with_capacity(self.memory() + 1024), batch.schema_ref())?;
        writer.write(&batch)?;
        Ok(writer.into_inner()?)
    }

    fn from_stream(bytes: Vec<u8>) -> Result<Self> {
        let batch = StreamDecoder::new().decode(&mut Buffer::from_vec(bytes))?;
        let batch = batch.ok_or_else(|| error!(Internal, "an Arrow stream ends early"))?;
        Ok(Self { columns: batch.columns().iter().map(from_arrow).collect(), rows: batch.num_rows() })
    }
}

impl Serialize for Batch {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.to_stream().map_err(serde::ser::Error::custom)?)
    }
}

impl<'de> Deserialize<'de> for Batch {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_stream(serde_bytes::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}

/// Has a type travel as another one: `packed_as!(Set, Batch, |set| set.rows(), |rows| Ok(Set::new(rows)))`.
#[macro_export]
macro_rules! packed_as {
    ($own:ty, $other:ty, $to:expr, $from:expr) => {
        impl serde::Serialize for $own {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                let convert: fn(&Self) -> $other = $to;
                convert(self).serialize(serializer)
            }
        }

        impl<'de> serde::Deserialize<'de> for $own {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let convert: fn($other) -> $crate::Result<Self> = $from;
                convert(serde::Deserialize::deserialize(deserializer)?).map_err(serde::de::Error::custom)
            }
        }
    };
}
