//! One file, on disk or on S3.

use std::fs;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use columnar::{Error, Result, error};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt};
use object_store::ObjectMeta;

use crate::s3::{self, Bucket};

/// The size of one request to S3; longer ranges are fetched in parallel.
pub(crate) const REQUEST_BYTES: u64 = 8 << 20;
const PARALLEL_REQUESTS: usize = 32;

#[derive(Clone, Debug)]
pub struct File {
    /// As the user would name it: a mounted file keeps its `s3://` form.
    pub url: Arc<str>,
    pub size: u64,
    /// Changes when the contents do.
    pub(crate) version: Arc<str>,
    place: Place,
}

#[derive(Clone, Debug)]
enum Place {
    Local(PathBuf),
    Remote(Arc<Bucket>, Arc<ObjectMeta>),
}

fn local_version(metadata: &fs::Metadata) -> String {
    #[cfg(unix)]
    let identity = {
        use std::os::unix::fs::MetadataExt;
        (metadata.dev(), metadata.ino(), metadata.ctime(), metadata.ctime_nsec())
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
            place: Place::Local(path),
        }
    }

    pub(crate) fn remote(bucket: &Arc<Bucket>, object: ObjectMeta) -> Self {
        let version = format!("{:?}", (&object.e_tag, object.size, object.last_modified.timestamp())).into();
        Self {
            url: bucket.url(object.location.as_ref()).into(),
            size: object.size,
            version,
            place: Place::Remote(bucket.clone(), object.into()),
        }
    }

    pub(crate) fn is_remote(&self) -> bool {
        matches!(self.place, Place::Remote(..))
    }

    /// Says that this file's contents are wrong.
    pub(crate) fn invalid(&self, cause: impl std::fmt::Display) -> Error {
        error!(Data, "file {}: {cause}", self.url)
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
            .buffered(PARALLEL_REQUESTS)
            .try_collect()
            .map(move |parts| parts.map(joined))
            .boxed()
    }

    pub(crate) fn read(&self, range: Range<u64>) -> Result<Bytes> {
        fetch_all(&[(self, range)]).map(|mut parts| parts.remove(0))
    }

    /// Reads from `start` to the end. `fetched` is the first bytes of that, if they were read ahead.
    pub(crate) fn reader(&self, start: u64, fetched: Bytes) -> Result<Box<dyn Read>> {
        Ok(match self.open_local()? {
            Some(mut file) => {
                file.seek(SeekFrom::Start(start))?;
                Box::new(file)
            }
            None => Box::new(RemoteReader { file: self.clone(), next: start + fetched.len() as u64, held: fetched }),
        })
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
        return s3::wait(futures::stream::iter(fetches).buffered(PARALLEL_REQUESTS).try_collect());
    }
    fetches.into_iter().map(|fetch| fetch.now_or_never().expect("local reads are done")).collect()
}

struct RemoteReader {
    file: File,
    held: Bytes,
    next: u64,
}

impl Read for RemoteReader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.held.is_empty() && self.next < self.file.size {
            self.held =
                self.file.read(self.next..self.file.size.min(self.next + REQUEST_BYTES)).map_err(io::Error::other)?;
            self.next += self.held.len() as u64;
        }
        (&mut self.held).reader().read(out)
    }
}
