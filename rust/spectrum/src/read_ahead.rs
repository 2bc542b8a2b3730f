//! Keeps requests for the next few splits in flight while earlier ones are decoded.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use columnar::Result;
use futures::FutureExt;
use futures::future::try_join_all;
use parking_lot::Mutex;

use crate::File;
use crate::io::{self, PARALLEL_REQUESTS, Pending};

/// How much may be requested beyond the split that a thread is waiting for.
const BYTES_AHEAD: u64 = 64 << 20;
/// Ranges closer than this are cheaper as one request.
const GAP_BYTES: u64 = 16 << 10;

/// Pieces of a file in order, each with its offset.
#[derive(Clone, Default)]
pub(crate) struct Fetched(pub Arc<[(u64, Bytes)]>);

impl Fetched {
    /// What there is from `start` on, if that is at least `length` bytes.
    pub fn at_least(&self, start: u64, length: u64) -> Option<Bytes> {
        let (offset, bytes) = &self.0[self.0.partition_point(|(offset, _)| *offset <= start).checked_sub(1)?];
        (start.checked_add(length)? <= offset + bytes.len() as u64).then(|| bytes.slice((start - offset) as usize..))
    }

    pub fn bytes(&self) -> usize {
        self.0.iter().map(|(_, bytes)| bytes.len()).sum()
    }
}

enum State {
    Waiting,
    Running(Pending<Fetched>),
    /// With how many splits have had it.
    Done(Result<Fetched>, usize),
}

pub(crate) struct Job {
    file: File,
    ranges: Vec<Range<u64>>,
    /// How many splits will ask for it.
    users: usize,
    state: Mutex<State>,
}

impl Job {
    /// Nothing is fetched of a local file, which is read as it is decoded.
    pub fn new(file: &File, mut wanted: Vec<Range<u64>>, users: usize) -> Self {
        wanted.sort_by_key(|range| range.start);
        let mut ranges: Vec<Range<u64>> = Vec::new();
        for range in wanted.into_iter().filter(|_| file.is_remote()) {
            match ranges.last_mut() {
                Some(last) if range.start <= last.end + GAP_BYTES => last.end = last.end.max(range.end),
                _ => ranges.push(range),
            }
        }
        Self { file: file.clone(), ranges, users, state: Mutex::new(State::Waiting) }
    }

    fn start(&self, state: &mut State) {
        if matches!(state, State::Waiting) {
            let piece = |range: Range<u64>| self.file.fetch(range.clone()).map(move |bytes| Ok((range.start, bytes?)));
            let pieces = try_join_all(self.ranges.iter().cloned().map(piece).collect::<Vec<_>>());
            *state = State::Running(io::start(pieces.map(|pieces: Result<Vec<_>>| Ok(Fetched(pieces?.into())))));
        }
    }

    pub fn take(&self) -> Result<Fetched> {
        if self.ranges.is_empty() {
            return Ok(Fetched::default());
        }
        let mut state = self.state.lock();
        self.start(&mut state);
        let (fetched, used) = match std::mem::replace(&mut *state, State::Waiting) {
            State::Running(pending) => (pending.wait(), 1),
            State::Done(fetched, used) => (fetched, used + 1),
            State::Waiting => unreachable!("it was started"),
        };
        *state = State::Done(if used < self.users { fetched.clone() } else { Ok(Fetched::default()) }, used);
        fetched
    }
}

/// The bytes of the first job. Those after it are requested too, up to about `memory` bytes.
pub(crate) fn take_first(jobs: &[Job], memory: usize) -> Result<Fetched> {
    let mut bytes = 0;
    for job in jobs.iter().take(PARALLEL_REQUESTS).take_while(|job| !job.ranges.is_empty()) {
        job.state.try_lock().iter_mut().for_each(|state| job.start(state));
        bytes += job.ranges.iter().map(|range| range.end - range.start).sum::<u64>();
        if bytes > BYTES_AHEAD.min(memory as u64) {
            break;
        }
    }
    jobs[0].take()
}
