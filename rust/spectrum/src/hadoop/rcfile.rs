//! RCFile: groups of rows, stored column by column.
//!
//! ```text
//! group: length: i32, key's length: i32, key's stored length: i32, key, then each column's stored bytes
//! key:   rows, and for each column: its stored length, its length, and behind their length those of its fields
//! ```
//! Numbers in a key are vints. Among the fields' lengths, a negative `n` repeats the one before `!n` more times.

use std::io::{self, BufRead, BufReader};
use std::sync::Arc;

use columnar::Result;

use super::{Header, damaged, lazy_binary, read_bytes, read_int, read_length, read_text, read_vlong};
use crate::block::Delivery;
use crate::codec::Input;
use crate::scan::{Piece, Pieces, Reading};
use crate::text::{Decoder, Origin, Records};
use crate::{File, TextFormat};

/// Far more than a group of the usual 4 MB can hold.
const ROW_LIMIT: usize = 1 << 24;

struct Group {
    rows: usize,
    /// The lengths of each column's fields, and its stored bytes.
    columns: Vec<(Vec<u8>, Vec<u8>)>,
}

impl Header {
    fn next_group(&self, input: &mut impl BufRead) -> io::Result<Option<Group>> {
        if self.next_record(input)?.is_none() {
            return Ok(None);
        }
        let stored = read_int(input).and_then(|_| read_int(input))? as usize;
        let key = self.decompressed(&read_bytes(input, stored)?)?;
        let mut key = key.as_slice();
        let mut group = Group { rows: read_length(&mut key)?, columns: Vec::new() };
        while !key.is_empty() {
            let (stored, _) = (read_length(&mut key)?, read_length(&mut key)?);
            group.columns.push((read_text(&mut key)?, read_bytes(input, stored)?));
        }
        let declared = self.metadata.iter().find(|(name, _)| name == b"hive.io.rcfile.column.number");
        if group.rows > ROW_LIMIT
            || declared.is_none_or(|(_, count)| *count != group.columns.len().to_string().as_bytes())
        {
            return Err(damaged("a group's rows or columns are not as many as they can be"));
        }
        Ok(Some(group))
    }
}

/// The `rows` fields of a column.
fn fields<'a>(mut lengths: &[u8], mut bytes: &'a [u8], rows: usize) -> io::Result<Vec<&'a [u8]>> {
    let (mut fields, mut length) = (Vec::new(), 0);
    while fields.len() < rows {
        let repeats = match read_vlong(&mut lengths)? {
            run @ ..0 => !run as usize,
            own => {
                length = own as usize;
                1
            }
        };
        for _ in 0..repeats.min(rows - fields.len()) {
            fields.push(bytes.split_off(..length).ok_or(io::ErrorKind::UnexpectedEof)?);
        }
    }
    Ok(fields)
}

impl Group {
    fn records(&self, header: &Header, reading: &Reading, binary: bool) -> io::Result<Records> {
        let (width, mut text) = (reading.wanted.len(), Vec::new());
        let mut spans = vec![((0, 0), Origin::Missing); self.rows * width];
        for (slot, wanted) in reading.wanted.iter().enumerate() {
            let Some((lengths, stored)) = self.columns.get(wanted.root) else { continue };
            for (row, field) in fields(lengths, &header.decompressed(stored)?, self.rows)?.into_iter().enumerate() {
                let start = text.len();
                let origin = match field {
                    [] if binary => Origin::Missing,
                    _ if binary => lazy_binary::write_text(field, wanted.field.ty, &mut text)
                        .map(|()| Origin::Quoted)
                        .map_err(|_| {
                            damaged(&format!(
                                "column \"{}\" does not hold {} as LazyBinaryColumnarSerDe writes it",
                                wanted.field.name, wanted.field.ty
                            ))
                        })?,
                    _ => {
                        text.extend_from_slice(field);
                        Origin::Bare
                    }
                };
                spans[row * width + slot] = ((start as u32, (text.len() - start) as u32), origin);
            }
            if text.len() > crate::codec::BLOCK_LIMIT {
                return Err(damaged("a group is larger than the limit of 1 GB"));
            }
        }
        Ok(Records::of_fields(text, spans, width, vec![0..0; self.rows]))
    }
}

pub(crate) fn open(
    reading: &Arc<Reading>,
    file: &File,
    (format, binary): &(Arc<TextFormat>, bool),
    input: Input,
) -> Result<Pieces> {
    let (mut input, file, binary, mut rows) = (BufReader::new(input), file.clone(), *binary, 0);
    let header = Arc::new(Header::read(&mut input, "an RCFile").map_err(|cause| file.damaged(cause))?);
    let decoder = Arc::new(Decoder::new(reading, (**format).clone()).by_slot());
    Ok(Box::new(move || {
        let Some(group) = header.next_group(&mut input).map_err(|cause| file.damaged(cause))? else { return Ok(None) };

        let (header, decoder, first_row) = (header.clone(), decoder.clone(), rows);
        rows += group.rows;
        let decode = move |delivery: &mut Delivery| {
            let records =
                group.records(&header, delivery.reading, binary).map_err(|cause| delivery.data.file.damaged(cause))?;
            decoder.deliver_records(&records, &|row, _| Ok(first_row + row + 1), delivery)
        };
        Ok(Some(Box::new(decode) as Piece))
    }))
}
