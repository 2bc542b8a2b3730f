//! A query that runs on a thread of its own, a little ahead of whoever reads its rows.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, TrySendError, sync_channel};

use columnar::Result;
use columnar::task::{Task, Watcher, receive, step_aside};

use crate::Outcome;
use crate::guard::{deep_thread, guarded};
use crate::query::Query;
use crate::session::check_process;

/// Dropping it stops the work.
pub struct Stream {
    /// The columns, without rows.
    pub head: Outcome,
    pieces: Receiver<Result<Outcome>>,
    task: Arc<Task>,
    process: u32,
}

impl Stream {
    pub(crate) fn start(query: Query, task: Arc<Task>) -> Result<Self> {
        let ((sender, pieces), head, own) = (sync_channel(1), query.head(), task.clone());
        let produce = move || {
            let mut send = |piece| match sender.try_send(Ok(piece)) {
                Err(TrySendError::Full(piece)) => step_aside().is_ok() && sender.send(piece).is_ok(),
                sent => sent.is_ok(),
            };
            let outcome =
                own.lead(None, || guarded(|| query.stream(&mut send).and_then(|()| columnar::task::checkpoint())));
            outcome.is_err_and(|cause| sender.send(Err(cause)).is_ok())
        };
        deep_thread().spawn(produce)?;
        Ok(Self { head, pieces, task, process: std::process::id() })
    }

    /// For a statement that is no query, and has run.
    pub(crate) fn finished(outcome: Outcome) -> Self {
        let ((sender, pieces), head) = (sync_channel(1), Outcome { batches: Vec::new(), ..outcome.clone() });
        if !outcome.batches.is_empty() {
            sender.send(Ok(outcome)).expect("the receiver is here");
        }
        Self { head, pieces, task: Arc::default(), process: std::process::id() }
    }

    pub fn next(&mut self, watcher: Option<Watcher>) -> Result<Option<Outcome>> {
        check_process(self.process)?;
        self.task.lead(watcher, || self.receive())
    }

    /// Waits as a part of the statement that this thread is running.
    pub(crate) fn receive(&self) -> Result<Option<Outcome>> {
        step_aside()?;
        receive(&self.pieces)?.transpose()
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.task.cancel();
    }
}
