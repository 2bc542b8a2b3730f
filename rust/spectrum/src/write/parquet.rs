//! Encodes rows as Parquet, a row group at a time.

use arrow::datatypes::SchemaRef;
use columnar::arrow_io::{arrow_schema, export};
use columnar::{Batch, Field, Result, SqlType, Workers, error};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;

use super::Encoder;

struct ParquetEncoder {
    fields: Vec<Field>,
    schema: SchemaRef,
    file: SerializedFileWriter<Vec<u8>>,
    groups: ArrowRowGroupWriterFactory,
}

fn failed(cause: parquet::errors::ParquetError) -> columnar::Error {
    error!(Operational, "cannot write Parquet: {cause}")
}

pub(super) fn encoder(mut fields: Vec<Field>, compressed: bool) -> Result<Box<dyn Encoder>> {
    // Redshift writes CHAR without its padding.
    fields.iter_mut().filter(|field| field.ty.is_text()).for_each(|field| field.ty = SqlType::TEXT);
    let schema = arrow_schema(&fields);
    let properties = WriterProperties::builder().set_compression(if compressed {
        Compression::SNAPPY
    } else {
        Compression::UNCOMPRESSED
    });
    let writer = ArrowWriter::try_new(Vec::new(), schema.clone(), Some(properties.build())).map_err(failed)?;
    let (file, groups) = writer.into_serialized_writer().map_err(failed)?;
    Ok(Box::new(ParquetEncoder { fields, schema, file, groups }))
}

impl Encoder for ParquetEncoder {
    fn encode(&mut self, batches: &[Batch], workers: Workers) -> Result<Vec<u8>> {
        if batches.is_empty() {
            return Ok(Vec::new());
        }
        let (fields, schema) = (&self.fields, &self.schema);
        let encode = |(column, mut writer): (usize, ArrowColumnWriter)| {
            for batch in batches {
                columnar::task::checkpoint()?;
                let leaves =
                    compute_leaves(schema.field(column), &export(&batch.columns[column].flat(), fields[column].ty)?)
                        .map_err(failed)?;
                leaves.iter().try_for_each(|leaf| writer.write(leaf)).map_err(failed)?;
            }
            writer.close().map_err(failed)
        };
        let writers = self.groups.create_column_writers(self.file.flushed_row_groups().len()).map_err(failed)?;
        let chunks = workers.map(writers.into_iter().enumerate(), encode)?;
        let mut group = self.file.next_row_group().map_err(failed)?;
        chunks
            .into_iter()
            .try_for_each(|chunk| chunk.append_to_row_group(&mut group))
            .and_then(|()| group.close())
            .map_err(failed)?;
        // The writer counts its own offsets, so what it has written may be taken away.
        Ok(std::mem::take(self.file.inner_mut()))
    }

    fn finish(self: Box<Self>) -> Result<Vec<u8>> {
        self.file.into_inner().map_err(failed)
    }
}
