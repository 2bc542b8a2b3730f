//! One file, on disk or in a bucket.

use std::collections::VecDeque;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::{fmt, fs};

use bytes::{Buf, Bytes};
use columnar::source::ScanCounters;
use columnar::{Error, ErrorKind, Result, error};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt};
use object_store::ObjectMeta;

use crate::bucket::Bucket;
use crate::codec::Input;
use crate::io::{PARALLEL_REQUESTS, Pending, start, wait};
use crate::read_ahead::Fetched;

/// The size of one request to S3; longer ranges are fetched in parallel.
pub(crate) const REQUEST_BYTES: u64 = 8 << 20;
/// How many requests run ahead of a file that is read from start to end.
const STREAMED_REQUESTS: usize = 4;
/// What is fetched at a time where only a little is wanted.
const PEEK_BYTES: u64 = 256 << 10;
pub(crate) const WHOLE: Range<u64> = 0..u64::MAX;

#[derive(Clone)]
pub struct File {
    /// As the user would name it: a mounted file keeps its `s3://` form.
    pub url: Arc<str>,
    pub size: u64,
    /// Changes when the contents do.
    pub(crate) version: Arc<str>,
    /// The row groups, stripes or bytes that are to be read, where other workers read the rest.
    pub(crate) part: Range<u64>,
    pub(crate) place: Place,
}

impl fmt::Debug for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.url)
    }
}

#[derive(Clone)]
pub(crate) enum Place {
    Local(PathBuf),
    Remote(Bucket, Arc<ObjectMeta>),
}

fn local_version(metadata: &fs::Metadata) -> String {
    #[cfg(unix)]
    let identity = {
        use std::os::unix::fs::MetadataExt;
        // Not the device, which each machine that mounts a shared folder numbers in its own way.
        (metadata.ino(), metadata.ctime(), metadata.ctime_nsec())
    };
    #[cfg(not(unix))]
    let identity = metadata.created().ok();
    format!("{:?}", (identity, metadata.len(), metadata.modified().ok()))
}

impl File {
    pub(crate) fn local(url: &str, path: PathBuf, metadata: &fs::Metadata) -> Self {
        Self {
            url: url.into(),
            size: metadata.len(),
            version: local_version(metadata).into(),
            part: WHOLE,
            place: Place::Local(path),
        }
    }

    pub(crate) fn remote(bucket: &Bucket, object: ObjectMeta) -> Self {
        let version = format!("{:?}", (&object.e_tag, object.size, object.last_modified.timestamp())).into();
        Self {
            url: bucket.url(object.location.as_ref()).into(),
            size: object.size,
            version,
            part: WHOLE,
            place: Place::Remote(bucket.clone(), object.into()),
        }
    }

    pub(crate) fn is_remote(&self) -> bool {
        matches!(self.place, Place::Remote(..))
    }

    /// Says that this file's contents are wrong.
    pub fn invalid(&self, cause: impl std::fmt::Display) -> Error {
        error!(Data, "file {}: {cause}", self.url)
    }

    /// Says which file and column an error is about, unless it is about reaching the file.
    pub(crate) fn blame(&self, column: &str, cause: Error) -> Error {
        if cause.kind() == ErrorKind::Operational {
            cause
        } else {
            cause.within(format_args!("file {}, column \"{column}\"", self.url))
        }
    }

    /// Words the failure of a reader or a decoder of this file.
    pub(crate) fn damaged(&self, cause: io::Error) -> Error {
        match cause.downcast::<Error>() {
            Ok(own) if own.kind() == ErrorKind::Operational => own,
            Ok(own) => own.within(format_args!("file {}", self.url)),
            Err(cause) if cause.raw_os_error().is_some() => self.unreadable(cause),
            Err(cause) => self.invalid(format_args!("it is truncated, damaged or not compressed as expected: {cause}")),
        }
    }

    /// A bucket checks this with every request.
    pub(crate) fn check_unchanged(&self) -> Result<()> {
        self.open_local().map(drop)
    }

    fn unreadable(&self, cause: io::Error) -> Error {
        error!(Operational, "cannot read {}: {cause}", self.url)
    }

    /// `None` for a remote file.
    pub(crate) fn open_local(&self) -> Result<Option<fs::File>> {
        let Place::Local(path) = &self.place else { return Ok(None) };
        let file = fs::File::open(path).map_err(|cause| self.unreadable(cause))?;
        if *local_version(&file.metadata()?) != *self.version {
            return Err(
                self.unreadable(io::Error::other("it changed while it was being read; run the statement again"))
            );
        }
        Ok(Some(file))
    }

    /// A local file is read at once, and a remote one when the future is polled.
    pub(crate) fn fetch(&self, range: Range<u64>) -> BoxFuture<'static, Result<Bytes>> {
        let Place::Remote(bucket, object) = self.place.clone() else {
            let bytes = self
                .open_local()
                .and_then(|file| read_at(&file.expect("it is local"), range).map_err(|cause| self.unreadable(cause)));
            return std::future::ready(bytes).boxed();
        };
        let starts = range.clone().step_by(REQUEST_BYTES as usize);
        let parts =
            starts.map(move |start| bucket.clone().get(object.clone(), start..range.end.min(start + REQUEST_BYTES)));
        let joined = |mut parts: Vec<Bytes>| if parts.len() == 1 { parts.remove(0) } else { parts.concat().into() };
        futures::stream::iter(parts)
            .buffered(STREAMED_REQUESTS * 4)
            .try_collect()
            .map(move |parts| parts.map(joined))
            .boxed()
    }

    pub(crate) fn read(&self, range: Range<u64>) -> Result<Bytes> {
        fetch_all(&[(self, range)]).map(|mut parts| parts.remove(0))
    }

    /// Reads from `start` on, beginning with what was read ahead, and then a little at a time.
    pub(crate) fn reader(&self, start: u64, fetched: Fetched) -> Result<Input> {
        self.reader_with(start, fetched, PEEK_BYTES, 1)
    }

    fn reader_with(&self, start: u64, fetched: Fetched, step: u64, ahead: usize) -> Result<Input> {
        if let Some(mut file) = self.open_local()? {
            file.seek(SeekFrom::Start(start))?;
            return Ok(Box::new(file));
        }
        let held = fetched.at_least(start, 0).unwrap_or_default();
        let mut reader = RemoteReader {
            file: self.clone(),
            next: start + held.len() as u64,
            held,
            pending: VecDeque::new(),
            step,
            ahead,
        };
        reader.request(ahead - 1);
        Ok(Box::new(reader))
    }

    /// Reads the whole file, with requests running ahead, and counts the bytes.
    pub(crate) fn stream(&self, fetched: Fetched, counters: Arc<ScanCounters>) -> Result<Input> {
        Ok(Box::new(Counted(self.reader_with(0, fetched, REQUEST_BYTES, STREAMED_REQUESTS)?, counters)))
    }
}

pub(crate) fn read_at(mut file: &fs::File, range: Range<u64>) -> io::Result<Bytes> {
    let length = range.end - range.start;
    let mut bytes = Vec::with_capacity(length as usize);
    file.seek(SeekFrom::Start(range.start))?;
    if file.take(length).read_to_end(&mut bytes)? as u64 != length {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(bytes.into())
}

/// Reads ranges of files, the remote ones concurrently.
pub(crate) fn fetch_all(requests: &[(&File, Range<u64>)]) -> Result<Vec<Bytes>> {
    let fetches: Vec<_> = requests.iter().map(|(file, range)| file.fetch(range.clone())).collect();
    if requests.iter().any(|(file, _)| file.is_remote()) {
        return wait(futures::stream::iter(fetches).buffered(PARALLEL_REQUESTS).try_collect());
    }
    fetches.into_iter().map(|fetch| fetch.now_or_never().expect("local reads are done")).collect()
}

struct Counted(Input, Arc<ScanCounters>);

impl Read for Counted {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.0.read(out).inspect(|&bytes| self.1.bytes.add(bytes)).inspect(|&bytes| columnar::task::advance(bytes))
    }
}

struct RemoteReader {
    file: File,
    held: Bytes,
    pending: VecDeque<Pending<Bytes>>,
    /// Where the next request starts, how long each is, and how many are in flight while it is read.
    next: u64,
    step: u64,
    ahead: usize,
}

impl RemoteReader {
    fn request(&mut self, in_flight: usize) {
        while self.pending.len() < in_flight && self.next < self.file.size {
            let end = self.file.size.min(self.next + self.step);
            self.pending.push_back(start(self.file.fetch(std::mem::replace(&mut self.next, end)..end)));
        }
    }
}

impl Read for RemoteReader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.held.is_empty() {
            self.request(self.ahead);
            self.held =
                self.pending.pop_front().map(Pending::wait).transpose().map_err(io::Error::other)?.unwrap_or_default();
        }
        (&mut self.held).reader().read(out)
    }
}
