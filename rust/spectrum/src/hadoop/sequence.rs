//! SequenceFile, as Hive writes it: each value is a line of text, and the keys mean nothing.
//!
//! ```text
//! record: length: i32, key's length: i32, key, value
//! block:  -1: i32, sync, records: vint, and behind vint lengths, compressed: key lengths, keys, value lengths, values
//! ```

use std::io::{self, BufRead, BufReader};
use std::sync::Arc;

use columnar::{Result, unsupported};

use super::{Header, SYNC_ESCAPE, damaged, read_bytes, read_int, read_length, read_text};
use crate::block::Delivery;
use crate::codec::Input;
use crate::scan::{PIECE_BYTES, Piece, Pieces, Reading};
use crate::text::{Decoder, Stretch};
use crate::{Compression, File, Layout, TextFormat};

/// Values, perhaps still compressed, and for a block their compressed lengths.
type Unit = (Vec<u8>, Option<Vec<u8>>);

impl Header {
    /// With how many records it has.
    fn next_unit(&self, input: &mut impl BufRead) -> io::Result<Option<(Unit, usize)>> {
        if !self.blocks {
            let Some(length) = self.next_record(input)? else { return Ok(None) };
            let key = read_int(input)? as usize;
            read_bytes(input, key)?;
            return Ok(Some(((read_bytes(input, length.wrapping_sub(key))?, None), 1)));
        } else if input.fill_buf()?.is_empty() {
            return Ok(None);
        } else if read_int(input)? != SYNC_ESCAPE {
            return Err(damaged("a block does not start with a sync marker"));
        }
        self.expect_sync(input)?;
        let (records, _, _) = (read_length(input)?, read_text(input)?, read_text(input)?);
        let lengths = read_text(input)?;
        Ok(Some(((read_text(input)?, Some(lengths)), records)))
    }

    fn append_lines(&self, (values, lengths): Unit, line_end: u8, text: &mut Vec<u8>) -> io::Result<()> {
        let values = if self.compression == Compression::None { values } else { self.decompressed(&values)? };
        lengths.map(|lengths| self.decompressed(&lengths)).transpose()?;
        let mut rest = values.as_slice();
        while !rest.is_empty() {
            let length = if self.value_class.ends_with(b"Text") {
                read_length(&mut rest)?
            } else {
                read_int(&mut rest)? as usize
            };
            text.extend_from_slice(rest.split_off(..length).ok_or(io::ErrorKind::UnexpectedEof)?);
            text.push(line_end);
        }
        Ok(())
    }
}

pub(crate) fn open(reading: &Arc<Reading>, file: &File, format: &Arc<TextFormat>, input: Input) -> Result<Pieces> {
    let (mut input, file) = (BufReader::new(input), file.clone());
    let header = Arc::new(Header::read(&mut input, "a SequenceFile").map_err(|cause| file.damaged(cause))?);
    if !header.value_class.ends_with(b".Text") && !header.value_class.ends_with(b".BytesWritable") {
        unsupported!("a SequenceFile of {}, such as {},", String::from_utf8_lossy(&header.value_class), file.url);
    }
    // A value may hold newlines, but no text holds this byte.
    let line_end = if matches!(format.layout, Layout::Json { .. }) { b'\n' } else { 0xFF };
    let decoder = Arc::new(Decoder::new(reading, TextFormat { line_end, ..(**format).clone() }));
    let mut records = 0usize;
    Ok(Box::new(move || {
        let (first_line, mut units, mut bytes) = (records, Vec::new(), 0);
        while bytes < PIECE_BYTES
            && let Some((unit, count)) = header.next_unit(&mut input).map_err(|cause| file.damaged(cause))?
        {
            (records, bytes) = (records.saturating_add(count), bytes + unit.0.len() + 8);
            units.push(unit);
        }
        let (header, decoder) = (header.clone(), decoder.clone());
        let decode = move |delivery: &mut Delivery| {
            let mut text = Vec::new();
            let appended = units.into_iter().try_for_each(|unit| header.append_lines(unit, line_end, &mut text));
            appended.map_err(|cause| delivery.data.file.damaged(cause))?;
            decoder.deliver(Stretch::new(text, line_end), &|| Ok(first_line), delivery)
        };
        Ok((bytes > 0).then(|| Box::new(decode) as Piece))
    }))
}
