//! A small runtime of its own for requests, so that fetching overlaps decoding.

use std::sync::mpsc::{Receiver, channel};

use columnar::task::receive;
use columnar::{PerProcess, Result, error};
use tokio::runtime::{Builder, Runtime};
use tokio::task::AbortHandle;

/// How many requests one statement keeps in flight, where they are small.
pub(crate) const PARALLEL_REQUESTS: usize = 128;

static RUNTIME: PerProcess<Runtime> = PerProcess::new(|| {
    let runtime = Builder::new_multi_thread().worker_threads(2).thread_name("spectrum-io").enable_all().build();
    runtime.expect("threads can be started")
});

/// A request under way. Dropping it ends the request.
pub(crate) struct Pending<T>(Receiver<Result<T>>, AbortHandle);

pub(crate) fn start<T: Send + 'static>(job: impl Future<Output = Result<T>> + Send + 'static) -> Pending<T> {
    let (sender, receiver) = channel();
    Pending(receiver, RUNTIME.spawn(async move { drop(sender.send(job.await)) }).abort_handle())
}

/// Waits for I/O from any thread, even one inside another runtime.
pub(crate) fn wait<T: Send + 'static>(job: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    start(job).wait()
}

impl<T> Pending<T> {
    pub fn wait(self) -> Result<T> {
        receive(&self.0)?.unwrap_or_else(|| Err(error!(Internal, "a request was abandoned")))
    }
}

impl<T> Drop for Pending<T> {
    fn drop(&mut self) {
        self.1.abort();
    }
}
