//! The bytes of one column chunk, for the parquet crate's readers.

use std::fs;
use std::io::{self, Read};
use std::sync::Arc;

use bytes::{Buf, Bytes};
use columnar::source::ScanCounters;
use parking_lot::Mutex;
use parquet::file::reader::{ChunkReader, Length};

use crate::file::read_at;
use crate::read_ahead::Fetched;

/// Read beyond each page, so that the next page's header comes with it.
const LOOK_AHEAD: u64 = 1024;

/// A local chunk is read page by page, so that each page is still in cache when it is decoded.
#[derive(Clone)]
pub(super) struct Chunk {
    end: u64,
    fetched: Fetched,
    file: Option<Arc<fs::File>>,
    /// The bytes last read, and their offset.
    held: Arc<Mutex<(u64, Bytes)>>,
    counters: Arc<ScanCounters>,
}

impl Chunk {
    pub fn new(end: u64, file: Option<Arc<fs::File>>, fetched: Fetched, counters: Arc<ScanCounters>) -> Self {
        Self { end, fetched, file, held: Arc::default(), counters }
    }

    /// At least `length` bytes from `start`.
    fn at_least(&self, start: u64, length: u64) -> io::Result<Bytes> {
        if let Some(bytes) = self.fetched.at_least(start, length) {
            return Ok(bytes);
        }
        let mut held = self.held.lock();
        let held_end = held.0 + held.1.len() as u64;
        if start < held.0 || start + length > held_end {
            let file = self.file.as_ref().filter(|_| start + length <= self.end).ok_or(io::ErrorKind::UnexpectedEof)?;
            let end = self.end.min(start + length + LOOK_AHEAD);
            self.counters
                .bytes
                .add((end - if (held.0..held_end).contains(&start) { held_end } else { start }) as usize);
            *held = (start, read_at(file, start..end)?);
        }
        Ok(held.1.slice((start - held.0) as usize..))
    }
}

impl Length for Chunk {
    fn len(&self) -> u64 {
        self.end
    }
}

impl ChunkReader for Chunk {
    type T = HeaderReader;

    fn get_read(&self, start: u64) -> parquet::errors::Result<HeaderReader> {
        Ok(HeaderReader { chunk: self.clone(), next: start, held: Bytes::new() })
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        Ok(self.at_least(start, length as u64)?.slice(..length))
    }
}

pub(super) struct HeaderReader {
    chunk: Chunk,
    next: u64,
    held: Bytes,
}

impl Read for HeaderReader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.held.is_empty() {
            self.held = self.chunk.at_least(self.next, 1)?;
            self.next += self.held.len() as u64;
        }
        (&mut self.held).reader().read(out)
    }
}
