//! A statement's answer, in the protocol's text and binary forms.

use bytes::{BufMut, BytesMut};
use columnar::arrow_io::{import, interval_parts, unhex};
use columnar::{Array, Field, Result, SqlType};
use expr::calendar::MICROS_PER_DAY;
use expr::text::format::{Writer, value_text};
use pgwire::messages::PgWireBackendMessage as Reply;
use pgwire::messages::data::{FieldDescription, RowDescription};
use pgwire::messages::extendedquery::PortalSuspended;
use pgwire::messages::response::CommandComplete;
use warehouse::{Outcome, Stream, type_id, type_modifier, type_size};

use crate::client::Client;
use crate::wire::protocol_error;

/// The protocol counts from 2000.
pub(crate) const EPOCH_DAYS: i64 = 10_957;

/// None for all in text, one for all, or one for each.
#[derive(Clone, Default)]
pub(crate) struct Formats(pub Vec<i16>);

impl Formats {
    pub fn check(&self, values: usize) -> Result<()> {
        let fits = (self.0.len() <= 1 || self.0.len() == values) && self.0.iter().all(|code| matches!(code, 0 | 1));
        fits.then_some(())
            .ok_or_else(|| protocol_error(format_args!("the format codes {:?} do not fit {values} values", self.0)))
    }

    pub fn is_binary(&self, index: usize) -> bool {
        self.0.get(if self.0.len() == 1 { 0 } else { index }) == Some(&1)
    }
}

pub(crate) fn description(fields: &[Field], formats: &Formats) -> Reply {
    let describe = |(index, Field { name, ty, .. }): (usize, &Field)| {
        FieldDescription::new(
            name.clone(),
            0,
            0,
            type_id(*ty),
            type_size(*ty),
            type_modifier(*ty),
            formats.is_binary(index).into(),
        )
    };
    Reply::RowDescription(RowDescription::new(fields.iter().enumerate().map(describe).collect()))
}

pub(crate) struct Answer {
    stream: Stream,
    /// The batches that were received and not yet sent, the next one last; and the next row of that.
    pending: Vec<Vec<Array>>,
    next_row: usize,
}

impl Answer {
    pub fn new(stream: Stream) -> Self {
        Self { stream, pending: Vec::new(), next_row: 0 }
    }

    pub fn fields(&self) -> &[Field] {
        &self.stream.head.fields
    }

    fn tag(&self, sent: usize) -> String {
        let Outcome { command, rows, .. } = &self.stream.head;
        match *command {
            "INSERT" => format!("INSERT 0 {rows}"),
            "SELECT" | "FETCH" if !self.fields().is_empty() => format!("{command} {sent}"),
            "SELECT" | "UPDATE" | "DELETE" | "MERGE" | "COPY" => format!("{command} {rows}"),
            _ => (*command).into(),
        }
    }
}

/// From its text, as digits in base 10,000.
fn put_numeric(text: &str, out: &mut BytesMut) {
    let (whole, fraction) = text.trim_start_matches('-').split_once('.').unwrap_or((text.trim_start_matches('-'), ""));
    let padded =
        format!("{whole:0>0$}{fraction:0<1$}", whole.len().next_multiple_of(4), fraction.len().next_multiple_of(4));
    let groups = padded
        .as_bytes()
        .chunks(4)
        .map(|group| group.iter().fold(0, |number, digit| number * 10 + i16::from(digit - b'0')));
    let head = [
        groups.len() as i16,
        whole.len().div_ceil(4) as i16 - 1,
        if text.starts_with('-') { 0x4000 } else { 0 },
        fraction.len() as i16,
    ];
    head.into_iter().chain(groups).for_each(|word| out.put_i16(word));
}

struct Encoder<'a> {
    formats: &'a Formats,
    is_redshift_driver: bool,
    scratch: String,
}

impl Encoder<'_> {
    fn put_binary(&mut self, values: &Array, row: usize, ty: SqlType, out: &mut BytesMut) {
        match ty {
            SqlType::Boolean | SqlType::SmallInt | SqlType::Integer | SqlType::BigInt | SqlType::Time => {
                out.put_int(values.ints()[row], ty.width())
            }
            SqlType::Real => out.put_f32(values.floats()[row] as f32),
            SqlType::Double => out.put_f64(values.floats()[row]),
            SqlType::Date => out.put_i32((values.ints()[row] - EPOCH_DAYS) as i32),
            SqlType::Timestamp | SqlType::TimestampTz => {
                out.put_i64(values.ints()[row].saturating_sub(EPOCH_DAYS * MICROS_PER_DAY))
            }
            SqlType::TimeTz => (out.put_i64(values.ints()[row]), out.put_i32(0)).0,
            SqlType::Interval => {
                let ((months, micros), day) = (interval_parts(values.wides()[row]), i128::from(MICROS_PER_DAY));
                // Redshift's own drivers read the form of PostgreSQL 8.0, which has no days.
                if self.is_redshift_driver {
                    out.put_i64(micros as i64);
                } else {
                    out.put_i64((micros % day) as i64);
                    out.put_i32((micros / day) as i32);
                }
                out.put_i32(months);
            }
            SqlType::Decimal(..) => {
                Writer::new(ty).text(values, row, &mut self.scratch);
                put_numeric(&self.scratch, out);
            }
            SqlType::Varbyte(_) => out.put_slice(&unhex(values.strings().get(row)).unwrap_or_default()),
            SqlType::SmallIntArray => {
                let elements: Vec<i16> = values
                    .strings()
                    .get(row)
                    .split(['{', ',', '}'])
                    .filter_map(|element| element.parse().ok())
                    .collect();
                [1, 0, type_id(SqlType::SmallInt) as i32, elements.len() as i32, 1]
                    .into_iter()
                    .for_each(|word| out.put_i32(word));
                elements.into_iter().for_each(|element| (out.put_i32(2), out.put_i16(element)).0);
            }
            SqlType::Unknown | SqlType::Char(_) | SqlType::Varchar(_) => {
                out.put_slice(values.strings().get(row).as_bytes())
            }
        }
    }

    fn put_row(&mut self, columns: &[Array], row: usize, fields: &[Field], out: &mut BytesMut) {
        out.put_i16(columns.len() as i16);
        for (index, (values, field)) in columns.iter().zip(fields).enumerate() {
            self.scratch.clear();
            match field.ty {
                _ if !values.is_valid(row) => out.put_i32(-1),
                ty if self.formats.is_binary(index) => with_length(out, 0, |out| self.put_binary(values, row, ty, out)),
                ty => {
                    // Only this type's text depends on the session's time zone.
                    if ty == SqlType::TimestampTz {
                        self.scratch.extend(value_text(&values.value(row), ty))
                    } else {
                        Writer::new(ty).text(values, row, &mut self.scratch)
                    }
                    with_length(out, 0, |out| out.put_slice(self.scratch.as_bytes()));
                }
            }
        }
    }
}

/// Writes what `put` does behind its length. `extra` is added to that.
fn with_length(out: &mut BytesMut, extra: usize, put: impl FnOnce(&mut BytesMut)) {
    out.put_i32(0);
    let start = out.len();
    put(out);
    let length = (out.len() - start + extra) as i32;
    out[start - 4..start].copy_from_slice(&length.to_be_bytes());
}

impl Client {
    /// Sends up to `limit` rows, and then the tag if there are no more.
    pub fn send_answer(&mut self, answer: &mut Answer, formats: &Formats, limit: usize) -> Result<()> {
        let (mut sent, mut encoder) =
            (0, Encoder { formats, is_redshift_driver: self.wire.is_redshift_driver, scratch: String::new() });
        while sent < limit {
            let Some(columns) = answer.pending.last() else {
                let Some(piece) = answer.stream.next(Some(self.watcher()))? else {
                    return self.wire.send(Reply::CommandComplete(CommandComplete::new(answer.tag(sent))));
                };
                let batches = piece
                    .batches
                    .iter()
                    .rev()
                    .map(|batch| batch.columns().iter().map(|column| import(column)).collect());
                answer.pending = batches.collect::<Result<_>>()?;
                continue;
            };
            let rows = columns.first().map_or(0, Array::len);
            let end = rows.min(answer.next_row.saturating_add(limit - sent));
            for row in answer.next_row..end {
                self.wire.output.put_u8(b'D');
                with_length(&mut self.wire.output, 4, |out| encoder.put_row(columns, row, answer.fields(), out));
                self.wire.send_if_full()?;
            }
            sent += end - answer.next_row;
            answer.next_row = if end == rows { answer.pending.pop().map_or(0, |_| 0) } else { end };
        }
        self.wire.send(Reply::PortalSuspended(PortalSuspended::new()))
    }
}
