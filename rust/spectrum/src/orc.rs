//! ORC, through orc-rust. A split is a stripe, whose columns are decoded only as they are asked for.

use std::cell::RefCell;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, make_array};
use arrow::datatypes::{Decimal128Type, Schema};
use arrow::ffi::{FFI_ArrowArray, FFI_ArrowSchema};
use arrow_of_orc::datatypes::DataType as OrcArrowType;
use bytes::{Buf, Bytes};
use columnar::source::Zone;
use columnar::{Array, BLOCK_ROWS, Result, SqlType, Value, Vector, error};
use expr::zone::{TABLE_END, TimeZoneRule};
use orc_rust::array_decoder::{ArrayBatchDecoder, array_decoder_factory};
use orc_rust::projection::ProjectionMask;
use orc_rust::reader::ChunkReader;
use orc_rust::reader::metadata::{FileMetadata, read_metadata};
use orc_rust::schema::{DataType, RootDataType};
use orc_rust::statistics::TypeStatistics;
use orc_rust::stripe::{Stripe, StripeMetadata};

use crate::block::Delivery;
use crate::columns::FileSchema;
use crate::read_ahead::{Fetched, Job};
use crate::scan::{DataFile, Reading, Split, Splits, one_piece};
use crate::stored::{Stored, deliver, from_arrow, guarded};
use crate::{File, footers};

/// A remote stripe up to this size is fetched whole, which saves a round trip for its list of streams.
const WHOLE_STRIPE_BYTES: u64 = 1 << 20;

fn malformed(cause: impl std::fmt::Display) -> columnar::Error {
    error!(Data, "invalid ORC data: {cause}")
}

/// A file as orc-rust reads it.
struct Ranges<'a> {
    file: &'a File,
    fetched: Fetched,
    /// The ranges that were asked for and had not been fetched.
    missed: RefCell<Vec<Range<u64>>>,
    /// Whether to give no bytes for those, to learn which they are.
    rehearsing: bool,
}

impl<'a> Ranges<'a> {
    fn new(file: &'a File, fetched: Fetched) -> Self {
        Self { file, fetched, missed: RefCell::default(), rehearsing: false }
    }
}

impl ChunkReader for Ranges<'_> {
    type T = bytes::buf::Reader<Bytes>;

    fn len(&self) -> u64 {
        self.file.size
    }

    fn get_read(&self, start: u64) -> io::Result<Self::T> {
        self.get_bytes(start, self.file.size.saturating_sub(start)).map(Buf::reader)
    }

    fn get_bytes(&self, start: u64, length: u64) -> io::Result<Bytes> {
        if let Some(bytes) = self.fetched.at_least(start, length) {
            return Ok(bytes.slice(..length as usize));
        }
        let range = start
            ..start.checked_add(length).filter(|&end| end <= self.file.size).ok_or(io::ErrorKind::UnexpectedEof)?;
        self.missed.borrow_mut().extend((length > 0).then(|| range.clone()));
        if self.rehearsing || length == 0 { Ok(Bytes::new()) } else { self.file.read(range).map_err(io::Error::other) }
    }
}

pub(crate) struct Footer {
    metadata: FileMetadata,
    pub schema: FileSchema,
}

impl footers::Footer for Footer {
    fn parse(file: &File, tail: Bytes) -> Result<Self> {
        let mut ranges = Ranges::new(file, Fetched(Arc::new([(file.size - tail.len() as u64, tail)])));
        let read = || {
            let metadata = read_metadata(&mut ranges).map_err(malformed)?;
            let schema = metadata.root_data_type().create_arrow_schema(&Default::default());
            let schema = arrow_of_orc::ffi::FFI_ArrowSchema::try_from(&schema).map_err(malformed)?;
            // SAFETY: both are the C data interface's `ArrowSchema`, whose layout is fixed.
            let schema = unsafe { std::mem::transmute::<arrow_of_orc::ffi::FFI_ArrowSchema, FFI_ArrowSchema>(schema) };
            Ok(Self { metadata, schema: FileSchema::new(Arc::new(Schema::try_from(&schema)?)) })
        };
        guarded(read)
            .map_err(|cause| file.invalid(format_args!("it is truncated, damaged or not an ORC file: {cause}")))
    }

    fn memory(&self) -> usize {
        (self.metadata.stripe_metadatas().len() + 2) * (self.metadata.column_file_statistics().len() + 1) * 128
    }
}

impl Footer {
    pub fn rows(&self) -> u64 {
        self.metadata.number_of_rows()
    }

    fn data_type(&self, position: usize) -> &DataType {
        self.metadata.root_data_type().children()[position].data_type()
    }

    fn projection(&self, positions: impl Iterator<Item = usize>) -> RootDataType {
        let root = self.metadata.root_data_type();
        root.project(&ProjectionMask::roots(root, positions.map(|position| self.data_type(position).column_index())))
    }

    fn zone(&self, stripe: &StripeMetadata, position: usize, declared: SqlType) -> Zone {
        let Some(statistics) = stripe.column_statistics().get(self.data_type(position).column_index()) else {
            return Zone::default();
        };
        let (min, max) = match statistics.type_statistics() {
            Some(&TypeStatistics::Integer { min, max, .. }) if declared.is_integer() => (min.into(), max.into()),
            Some(&TypeStatistics::Date { min, max }) if declared == SqlType::Date => (min.into(), max.into()),
            // Before 0.12, strings were compared as UTF-16, which agrees for ASCII.
            Some(TypeStatistics::String { lower_bound, upper_bound, .. })
                if declared.is_text()
                    && lower_bound.is_ascii()
                    && upper_bound.is_ascii()
                    && !upper_bound.is_empty() =>
            {
                (crate::parquet::least_text(lower_bound), upper_bound.into())
            }
            _ => (Value::Null, Value::Null),
        };
        Zone {
            min,
            max,
            may_have_nulls: statistics.number_of_values() != stripe.number_of_rows(),
            may_have_values: true,
        }
    }
}

struct StripeScan {
    footer: Arc<Footer>,
    stripe: usize,
    /// Each slot's column of the file.
    positions: Arc<[Option<usize>]>,
}

pub(crate) fn split<'a>(
    reading: &Arc<Reading>,
    files: impl Iterator<Item = (&'a Arc<DataFile>, Arc<Footer>)>,
    splits: &mut Splits,
) -> Result<()> {
    let table = &reading.table;
    for (data, footer) in files.filter(|(_, footer)| footer.rows() > 0) {
        let advice = "; to match columns by position, add the table property 'orc.schema.resolution'='position'";
        footer.schema.check(&data.file, &table.columns, &table.matching, advice)?;
        let positions: Arc<[_]> = reading
            .wanted
            .iter()
            .map(|wanted| footer.schema.position(&table.columns, wanted.root, &table.matching))
            .collect();
        let stripes = footer.metadata.stripe_metadatas().iter().enumerate();
        for (index, stripe) in stripes.filter(|(index, _)| data.file.part.contains(&(*index as u64))) {
            let zone = |slot: usize| match positions[slot] {
                Some(position) if reading.wanted[slot].path.is_empty() => {
                    footer.zone(stripe, position, reading.wanted[slot].field.ty)
                }
                _ => Zone::default(),
            };
            if !reading.may_match(data, zone) {
                reading.request.counters.skipped_blocks.add(1);
                continue;
            }
            let end = stripe.footer_offset().saturating_add(stripe.footer_length());
            let size = end.checked_sub(stripe.offset()).filter(|_| end <= data.file.size);
            let size = size.ok_or_else(|| data.file.invalid("it is truncated or damaged: a stripe lies outside it"))?;
            let ahead =
                Range { start: if size <= WHOLE_STRIPE_BYTES { stripe.offset() } else { stripe.footer_offset() }, end };
            let scan = Arc::new(StripeScan { footer: footer.clone(), stripe: index, positions: positions.clone() });
            let open = Box::new(move |fetched| {
                let scan = scan.clone();
                one_piece(move |delivery| scan.read(fetched, delivery))
            });
            splits.add(
                data,
                index as u64..index as u64 + 1,
                size,
                vec![ahead],
                vec![Split { rows: stripe.number_of_rows() as usize, readers: 1, open }],
            );
        }
    }
    Ok(())
}

impl StripeScan {
    fn load(&self, ranges: &mut Ranges) -> Result<Stripe> {
        let (metadata, projection) =
            (&self.footer.metadata, self.footer.projection(self.positions.iter().flatten().copied()));
        let stripe = guarded(|| {
            Stripe::new(ranges, metadata, &projection, &metadata.stripe_metadatas()[self.stripe]).map_err(malformed)
        });
        stripe.map_err(|cause| ranges.file.invalid(cause))
    }

    fn read(&self, fetched: Fetched, delivery: &mut Delivery) -> Result<bool> {
        let (reading, file) = (delivery.reading, &delivery.data.file);
        let mut ranges = Ranges::new(file, fetched);
        if file.is_remote() {
            ranges.rehearsing = true;
            self.load(&mut ranges)?;
            let streams = Job::new(file, ranges.missed.take(), 1).take()?;
            ranges = Ranges::new(file, Fetched([&*streams.0, &*ranges.fetched.0].concat().into()));
        }
        let stripe = self.load(&mut ranges)?;
        let missed: u64 = ranges.missed.take().iter().map(|range| range.end - range.start).sum();
        reading.request.counters.bytes.add(ranges.fetched.bytes() + missed as usize);
        // Each with the row that it has reached.
        let mut decoders: Vec<Option<(Box<dyn ArrayBatchDecoder>, usize)>> =
            self.positions.iter().map(|_| None).collect();
        let mut decode = |slot: usize, rows: Range<usize>| {
            let Some(data_type) = self.positions[slot].map(|position| self.footer.data_type(position)) else {
                return Ok(None);
            };
            // Nanoseconds in 64 bits would reach only from 1677 to 2262.
            let (timestamp, hint) = match data_type {
                DataType::Timestamp { .. } | DataType::TimestampWithLocalTimezone { .. } => {
                    (true, OrcArrowType::Decimal128(38, 9))
                }
                DataType::Decimal { precision: 0, .. } => {
                    columnar::unsupported!("an ORC decimal without a precision, as Hive 0.11 wrote it,")
                }
                _ => (false, data_type.to_arrow_data_type()),
            };
            if decoders[slot].is_none() {
                let column = stripe
                    .columns()
                    .iter()
                    .find(|column| column.data_type().column_index() == data_type.column_index());
                decoders[slot] = Some((
                    array_decoder_factory(column.expect("it is projected"), &hint, &stripe).map_err(malformed)?,
                    0,
                ));
            }
            let (decoder, reached) = decoders[slot].as_mut().expect("it was just made");
            if let skipped @ 1.. = rows.start - std::mem::replace(reached, rows.end) {
                decoder.skip_values(skipped, None).map_err(malformed)?;
            }
            let array = cross(&decoder.next_batch(rows.len(), None).map_err(malformed)?)?;
            if timestamp {
                Ok(timestamps(&array, stripe.writer_tz().filter(|_| matches!(data_type, DataType::Timestamp { .. }))))
            } else {
                from_arrow(&array, &reading.wanted[slot].path)
            }
        };
        let rows = stripe.number_of_rows();
        deliver(delivery, (0..rows).step_by(BLOCK_ROWS), rows, |slot, rows| guarded(|| decode(slot, rows)))
    }
}

fn timestamps(nanoseconds: &ArrayRef, writer: Option<chrono_tz::Tz>) -> Stored {
    let micros = |&nanos: &i128| {
        i64::try_from(nanos).map_or_else(|_| nanos.div_euclid(1000) as i64, |nanos| nanos.div_euclid(1000))
    };
    let mut micros: Vec<_> = nanoseconds.as_primitive::<Decimal128Type>().values().iter().map(micros).collect();
    if let Some(zone) = writer {
        // orc-rust has made them local times by the zone's table, whose last offset it keeps for ever.
        let last = TimeZoneRule::Named(zone).offset_at(TABLE_END - 1);
        micros
            .iter_mut()
            .filter(|local| **local >= TABLE_END)
            .for_each(|local| *local += TimeZoneRule::offset_past_table(zone, *local - last));
    }
    Some((Vector::Flat(Array::from(micros).with_nulls(nanoseconds.logical_nulls())), SqlType::Timestamp))
}

/// From the version of Arrow that orc-rust uses to ours, without a copy.
fn cross(array: &arrow_of_orc::array::ArrayRef) -> Result<ArrayRef> {
    use arrow_of_orc::ffi as theirs;
    let exported = theirs::to_ffi(&array.to_data()).map_err(malformed)?;
    // SAFETY: on both sides these are the C data interface's structs, whose layout is fixed, and Arrow just made them.
    let data = unsafe {
        let array = std::mem::transmute::<theirs::FFI_ArrowArray, FFI_ArrowArray>(exported.0);
        arrow::ffi::from_ffi(array, &std::mem::transmute::<theirs::FFI_ArrowSchema, FFI_ArrowSchema>(exported.1))?
    };
    Ok(make_array(data))
}
