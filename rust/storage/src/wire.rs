//! Little-endian fields and checksummed pieces.

use columnar::{Error, Result, error};
use xxhash_rust::xxh3::xxh3_64;

pub fn damaged() -> Error {
    error!(Operational, "its contents are malformed")
}

pub trait Put {
    fn put_u32(&mut self, value: usize);
    fn put_i64(&mut self, value: i64);
    fn put_span(&mut self, span: Span);
    /// Appends what `write` writes and then its checksum.
    fn put_piece(&mut self, write: impl FnOnce(&mut Self)) -> Span;
}

impl Put for Vec<u8> {
    fn put_u32(&mut self, value: usize) {
        self.extend(u32::try_from(value).expect("blocks and dictionaries are under 4 GB").to_le_bytes());
    }

    fn put_i64(&mut self, value: i64) {
        self.extend(value.to_le_bytes());
    }

    fn put_span(&mut self, span: Span) {
        self.put_i64(span.start as i64);
        self.put_u32(span.length);
    }

    fn put_piece(&mut self, write: impl FnOnce(&mut Self)) -> Span {
        let start = self.len();
        write(self);
        let length = self.len() - start;
        self.put_i64(xxh3_64(&self[start..]) as i64);
        Span { start, length }
    }
}

/// Where a piece is, without its checksum.
#[derive(Clone, Copy, Debug, Default)]
pub struct Span {
    pub start: usize,
    pub length: usize,
}

impl Span {
    pub const BYTES: usize = 12;

    pub fn unchecked(self, bytes: &[u8]) -> Result<Reader<'_>> {
        Reader(bytes.get(self.start..).ok_or_else(damaged)?).bytes(self.length).map(Reader)
    }

    pub fn checked(self, bytes: &[u8]) -> Result<Reader<'_>> {
        let piece = self.unchecked(bytes)?;
        if Reader(&bytes[self.start + self.length..]).i64()? as u64 != xxh3_64(piece.0) && !cfg!(fuzzing) {
            return Err(error!(Operational, "the checksum of the block at byte {} does not match", self.start));
        }
        Ok(piece)
    }
}

pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn bytes(&mut self, length: usize) -> Result<&'a [u8]> {
        self.0.split_off(..length).ok_or_else(damaged)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        Ok(self.bytes(N)?.try_into().expect("N bytes were taken"))
    }

    pub fn u8(&mut self) -> Result<u8> {
        self.array().map(u8::from_le_bytes)
    }

    pub fn u32(&mut self) -> Result<usize> {
        Ok(u32::from_le_bytes(self.array()?) as usize)
    }

    pub fn i64(&mut self) -> Result<i64> {
        self.array().map(i64::from_le_bytes)
    }

    pub fn span(&mut self) -> Result<Span> {
        Ok(Span { start: self.i64()? as usize, length: self.u32()? })
    }
}
