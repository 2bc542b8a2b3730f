//! Hadoop's containers, and the header and number formats that they share.

mod lazy_binary;
mod rcfile;
mod sequence;

use std::io::{self, BufRead, Read};

use columnar::Result;
pub(crate) use rcfile::open as open_rcfile;
pub(crate) use sequence::open as open_sequence_file;

use crate::Compression;
use crate::codec::{read_array, read_exactly};

/// Stands where a record's length would, before a sync marker.
const SYNC_ESCAPE: i32 = -1;

fn damaged(cause: &str) -> io::Error {
    io::Error::other(cause)
}

fn read_int(input: &mut impl Read) -> io::Result<i32> {
    read_array(input).map(i32::from_be_bytes)
}

/// One byte for a small number; otherwise that byte gives the sign and how many follow.
fn read_vlong(input: &mut impl Read) -> io::Result<i64> {
    let (negative, bytes) = match i8::from_be_bytes(read_array(input)?) {
        small @ -112.. => return Ok(small.into()),
        first @ -120.. => (false, -112 - first),
        first => (true, -120 - first),
    };
    let value = (0..bytes).try_fold(0, |value, _| read_array(input).map(|[byte]| value << 8 | i64::from(byte)))?;
    Ok(if negative { !value } else { value })
}

fn read_length(input: &mut impl Read) -> io::Result<usize> {
    usize::try_from(read_vlong(input)?).map_err(|_| damaged("a length is negative"))
}

fn read_bytes(input: &mut impl Read, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    read_exactly(input, length, &mut bytes).map(|()| bytes)
}

/// Bytes behind their length.
fn read_text(input: &mut impl Read) -> io::Result<Vec<u8>> {
    let length = read_length(input)?;
    read_bytes(input, length)
}

struct Header {
    /// Empty in an RCFile.
    value_class: Vec<u8>,
    compression: Compression,
    /// Whether whole blocks of records are compressed, and not each value.
    blocks: bool,
    metadata: Vec<(Vec<u8>, Vec<u8>)>,
    sync: [u8; 16],
}

impl Header {
    /// Old RCFiles have a SequenceFile's header.
    fn read(input: &mut impl Read, format: &str) -> io::Result<Self> {
        let is_sequence = match &read_array(input)? {
            b"SEQ\x06" => true,
            b"RCF\x01" if format == "an RCFile" => false,
            _ => return Err(damaged(&format!("it is not {format}"))),
        };
        let value_class = if is_sequence { read_text(input).and_then(|_| read_text(input))? } else { Vec::new() };
        let (compressed, blocks) = (read_array(input)? != [0], is_sequence && read_array(input)? != [0]);
        let compression = if compressed {
            codec(&String::from_utf8_lossy(&read_text(input)?)).map_err(io::Error::other)?
        } else {
            Compression::None
        };
        let metadata =
            (0..read_int(input)?).map(|_| Ok((read_text(input)?, read_text(input)?))).collect::<io::Result<_>>()?;
        Ok(Self { value_class, compression, blocks, metadata, sync: read_array(input)? })
    }

    fn expect_sync(&self, input: &mut impl Read) -> io::Result<()> {
        if read_array(input)? == self.sync { Ok(()) } else { Err(damaged("a sync marker is not the file's")) }
    }

    /// The length of the next record, past any sync marker.
    fn next_record(&self, input: &mut impl BufRead) -> io::Result<Option<usize>> {
        while !input.fill_buf()?.is_empty() {
            match read_int(input)? {
                SYNC_ESCAPE => self.expect_sync(input)?,
                length => return Ok(Some(length as usize)),
            }
        }
        Ok(None)
    }

    fn decompressed(&self, bytes: &[u8]) -> io::Result<Vec<u8>> {
        let mut plain = Vec::new();
        self.compression.decompress(bytes, &mut plain).map(|()| plain)
    }
}

fn codec(class: &str) -> Result<Compression> {
    let named = Compression::named(class.rsplit('.').next().unwrap_or_default())?;
    named.map_or_else(|| columnar::unsupported!("the codec {class}"), Ok)
}
