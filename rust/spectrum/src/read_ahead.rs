//! Keeps requests for the next few splits in flight while earlier ones are decoded.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use columnar::{Result, error};
use futures::FutureExt;
use futures::future::{BoxFuture, Shared, try_join_all};
use parking_lot::Mutex;
use tokio::task::AbortHandle;

use crate::{File, s3};

/// How much may be requested beyond the split that a thread is waiting for.
const BYTES_AHEAD: u64 = 64 << 20;
const JOBS_AHEAD: usize = 32;
/// Ranges closer than this are cheaper as one request.
const GAP_BYTES: u64 = 16 << 10;

/// Pieces of a file, each with its offset.
pub(crate) type Fetched = Arc<[(u64, Bytes)]>;

pub(crate) struct Job {
    file: File,
    ranges: Vec<Range<u64>>,
    /// How many splits will ask for it.
    users: usize,
    running: Option<(Shared<BoxFuture<'static, Result<Fetched>>>, AbortHandle)>,
}

impl Job {
    pub fn new(file: &File, mut wanted: Vec<Range<u64>>, users: usize) -> Self {
        wanted.sort_by_key(|range| range.start);
        let mut ranges: Vec<Range<u64>> = Vec::new();
        for range in wanted.into_iter().filter(|_| file.is_remote()) {
            match ranges.last_mut() {
                Some(last) if range.start <= last.end + GAP_BYTES => last.end = last.end.max(range.end),
                _ => ranges.push(range),
            }
        }
        Self { file: file.clone(), ranges, users, running: None }
    }

    fn start(&mut self) {
        if self.running.is_none() && self.users > 0 && !self.ranges.is_empty() {
            let piece = |range: Range<u64>| self.file.fetch(range.clone()).map(move |bytes| Ok((range.start, bytes?)));
            let task = s3::runtime().spawn(try_join_all(self.ranges.iter().cloned().map(piece).collect::<Vec<_>>()));
            let abort = task.abort_handle();
            let pieces = task.map(|pieces| {
                pieces.map_err(|_| error!(Internal, "a request to S3 was abandoned"))?.map(Fetched::from)
            });
            self.running = Some((pieces.boxed().shared(), abort));
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.running.iter().for_each(|(_, abort)| abort.abort());
    }
}

pub(crate) struct ReadAhead(Mutex<Vec<Job>>);

impl ReadAhead {
    pub fn new(jobs: Vec<Job>) -> Self {
        Self(Mutex::new(jobs))
    }

    /// The bytes of a job. There are none for a local file, which is read as it is decoded.
    pub fn take(&self, index: usize) -> Result<Fetched> {
        let mut jobs = self.0.lock();
        let mut bytes = 0;
        for job in jobs[index..].iter_mut().take(JOBS_AHEAD) {
            job.start();
            bytes += job.ranges.iter().map(|range| range.end - range.start).sum::<u64>();
            if bytes > BYTES_AHEAD {
                break;
            }
        }
        let job = &mut jobs[index];
        job.users = job.users.saturating_sub(1);
        let running = if job.users == 0 { job.running.take() } else { job.running.clone() };
        drop(jobs);
        running.map_or_else(|| Ok(Fetched::default()), |(pieces, _)| s3::wait(pieces))
    }
}
