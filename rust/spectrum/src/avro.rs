//! Avro. Files are cut into whole blocks here, which also shows a file that ends early, and arrow-avro decodes them.

use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, FixedSizeBinaryArray, RecordBatch, StringArray, StructArray};
use arrow::datatypes::{DataType, Field, FieldRef};
use arrow_avro::reader::{Reader, ReaderBuilder};
use arrow_avro::schema::AvroSchema;
use columnar::{BLOCK_ROWS, Result};

use crate::block::Delivery;
use crate::codec::{Input, read_array, read_exactly};
use crate::columns::{FileSchema, Wanted};
use crate::scan::{PIECE_BYTES, Piece, Pieces, Reading};
use crate::stored::{deliver, from_arrow, guarded};
use crate::text::{Decoder, Stretch};
use crate::{Compression, File, TextFormat};

const SYNC_BYTES: usize = 16;

/// Reads a zigzag number, and copies its bytes.
fn copy_long(input: &mut impl Read, out: &mut Vec<u8>) -> io::Result<i64> {
    let mut value = 0u64;
    for shift in (0..64).step_by(7) {
        let [byte] = read_array(input)?;
        out.push(byte);
        value |= u64::from(byte & 0x7F) << shift;
        if byte < 0x80 {
            break;
        }
    }
    Ok((value >> 1) as i64 ^ -((value & 1) as i64))
}

fn copy_bytes(input: &mut impl Read, out: &mut Vec<u8>) -> io::Result<()> {
    let length = copy_long(input, out)?;
    read_exactly(input, length as usize, out)
}

fn read_header(input: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut header = read_array::<4>(input)?.to_vec();
    if header != b"Obj\x01" {
        return Err(io::Error::other("it is not an Avro file"));
    }
    while let entries = copy_long(input, &mut header)?
        && entries != 0
    {
        (entries < 0).then(|| copy_long(input, &mut header)).transpose()?;
        (0..entries.unsigned_abs().saturating_mul(2)).try_for_each(|_| copy_bytes(input, &mut header))?;
    }
    read_exactly(input, SYNC_BYTES, &mut header).map(|()| header)
}

/// arrow-avro gives a UUID as its 16 bytes, at any depth; every other reader gives its text.
fn spell_uuids(field: &FieldRef, values: ArrayData) -> Result<(FieldRef, ArrayData)> {
    let inner = |(field, values): (&FieldRef, &ArrayData)| spell_uuids(field, values.clone());
    let values = match values.data_type().clone() {
        DataType::FixedSizeBinary(16) if field.metadata().get("logicalType").is_some_and(|name| name == "uuid") => {
            let text = |bytes: Option<&[u8]>| Some(uuid::Uuid::from_slice(bytes?).ok()?.to_string());
            FixedSizeBinaryArray::from(values).iter().map(text).collect::<StringArray>().into_data()
        }
        DataType::Struct(members) => {
            let (members, children): (Vec<_>, _) =
                members.iter().zip(values.child_data()).map(inner).collect::<Result<_>>()?;
            values.into_builder().data_type(DataType::Struct(members.into())).child_data(children).build()?
        }
        ref outer @ (DataType::List(ref element) | DataType::Map(ref element, _)) => {
            let (element, child) = inner((element, &values.child_data()[0]))?;
            let data_type = if let &DataType::Map(_, sorted) = outer {
                DataType::Map(element, sorted)
            } else {
                DataType::List(element)
            };
            values.into_builder().data_type(data_type).child_data(vec![child]).build()?
        }
        _ => values,
    };
    Ok((Arc::new((**field).clone().with_data_type(values.data_type().clone())), values))
}

fn with_uuids_spelled(batch: RecordBatch) -> Result<RecordBatch> {
    let rows = StructArray::from(batch).into_data();
    let whole = Arc::new(Field::new("", rows.data_type().clone(), false));
    Ok(StructArray::from(spell_uuids(&whole, rows)?.1).into())
}

struct Container {
    file: File,
    header: Vec<u8>,
    reader_schema: Option<String>,
}

impl Container {
    fn open(file: &File, input: &mut impl Read, reader_schema: Option<String>) -> Result<Self> {
        let header = read_header(input).map_err(|cause| file.damaged(cause))?;
        Ok(Self { file: file.clone(), header, reader_schema })
    }

    fn reader<'a>(&'a self, blocks: &'a [u8], projection: Option<&[usize]>) -> Result<Reader<impl BufRead + 'a>> {
        let mut builder = ReaderBuilder::new().with_batch_size(BLOCK_ROWS);
        if let Some(schema) = &self.reader_schema {
            builder = builder.with_reader_schema(AvroSchema::new(schema.clone()));
        }
        if let Some(projection) = projection {
            builder = builder.with_projection(projection.to_vec());
        }
        guarded(|| Ok(builder.build(self.header.as_slice().chain(blocks))?)).map_err(|cause| self.file.invalid(cause))
    }

    fn schema(&self) -> Result<FileSchema> {
        Ok(FileSchema::new(with_uuids_spelled(RecordBatch::new_empty(self.reader(&[], None)?.schema()))?.schema()))
    }

    fn for_each_batch(
        &self,
        blocks: &[u8],
        projection: Option<&[usize]>,
        mut consume: impl FnMut(RecordBatch) -> Result<bool>,
    ) -> Result<bool> {
        let mut reader = self.reader(blocks, projection)?;
        while let Some(batch) = guarded(|| Ok(reader.next().transpose()?)).map_err(|cause| self.file.invalid(cause))? {
            if !consume(with_uuids_spelled(batch)?)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Whole blocks, and how many rows they have.
    fn next_blocks(&self, input: &mut impl BufRead) -> io::Result<(Vec<u8>, usize)> {
        let (mut blocks, mut rows) = (Vec::new(), 0usize);
        while blocks.len() < PIECE_BYTES && !input.fill_buf()?.is_empty() {
            let count = u32::try_from(copy_long(input, &mut blocks)?).map_err(io::Error::other)?;
            copy_bytes(input, &mut blocks)?;
            read_exactly(input, SYNC_BYTES, &mut blocks)?;
            if !blocks.ends_with(&self.header[self.header.len() - SYNC_BYTES..]) {
                return Err(io::Error::other("a block does not end in the file's marker"));
            }
            rows += count as usize;
        }
        Ok((blocks, rows))
    }
}

pub(crate) fn schema(file: &File) -> Result<FileSchema> {
    Container::open(file, &mut BufReader::new(file.reader(0, Default::default())?), None)?.schema()
}

pub(crate) fn open(
    reading: &Arc<Reading>,
    file: &File,
    (reader_schema, as_text): &(Option<String>, Option<Arc<TextFormat>>),
    input: Input,
) -> Result<Pieces> {
    let compression = as_text.as_ref().and_then(|format| format.compression).unwrap_or(Compression::None);
    let mut input = BufReader::new(compression.decoder(input)?);
    let decoder = as_text.as_ref().map(|format| Arc::new(Decoder::new(reading, (**format).clone())));
    let container = Arc::new(Container::open(file, &mut input, reader_schema.clone())?);
    let (schema, table) = (container.schema()?, &reading.table);
    schema.check(file, &table.columns, &table.matching, "")?;
    // A column of the type `null` is not decoded: its records may take no bytes, and would not be counted.
    let root = |wanted: &Wanted| {
        schema
            .position(&table.columns, wanted.root, &table.matching)
            .filter(|&root| schema.data_type(root, &[]).is_some())
    };
    let roots: Arc<[_]> = reading.wanted.iter().map(root).collect();
    let mut records = 0;
    Ok(Box::new(move || {
        let (blocks, rows) = container.next_blocks(&mut input).map_err(|cause| container.file.damaged(cause))?;
        let (container, roots, decoder) = (container.clone(), roots.clone(), decoder.clone());
        let (first, is_empty) = (records, blocks.is_empty());
        records = first + rows;
        let piece = move |delivery: &mut Delivery| match decoder {
            Some(decoder) => decode_as_documents(&container, &blocks, first, &decoder, delivery),
            None => decode(&container, &blocks, rows, &roots, delivery),
        };
        Ok((!is_empty).then(|| Box::new(piece) as Piece))
    }))
}

/// A record's number stands for its line.
fn decode_as_documents(
    container: &Container,
    blocks: &[u8],
    mut before: usize,
    decoder: &Decoder,
    delivery: &mut Delivery,
) -> Result<bool> {
    container.for_each_batch(blocks, None, |batch| {
        let documents = expr::nested::import_any(&(Arc::new(StructArray::from(batch)) as ArrayRef))
            .map_err(|cause| cause.within(format_args!("file {}", container.file.url)))?;
        let text = documents.strings().iter().flat_map(|document| document.bytes().chain(*b"\n")).collect();
        before += documents.len();
        decoder.deliver(Stretch::new(text, b'\n'), &|| Ok(before - documents.len()), delivery)
    })
}

fn decode(
    container: &Container,
    blocks: &[u8],
    rows: usize,
    roots: &[Option<usize>],
    delivery: &mut Delivery,
) -> Result<bool> {
    let reading = delivery.reading;
    let mut projection: Vec<_> = roots.iter().flatten().copied().collect();
    projection.sort_unstable();
    projection.dedup();
    if projection.is_empty() {
        return deliver(delivery, (0..rows).step_by(BLOCK_ROWS), rows, |_, _| Ok(None));
    }
    container.for_each_batch(blocks, Some(&projection), |batch| {
        deliver(delivery, [0], batch.num_rows(), |slot, _| {
            match roots[slot].map(|root| projection.partition_point(|&other| other < root)) {
                Some(column) => from_arrow(batch.column(column), &reading.wanted[slot].path),
                None => Ok(None),
            }
        })
    })
}
