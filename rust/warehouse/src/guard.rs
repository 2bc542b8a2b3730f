//! Keeps a statement from taking the process down with it, by a panic or by running out of stack.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::channel;

use columnar::task::{Task, receive};
use columnar::{Result, error};

/// SQL nests no deeper than it is long, so this much stack for each byte is enough.
const STACK_PER_BYTE: usize = 1024;
const LEAST_STACK: usize = 1 << 20;
const DEEP_STACK_BYTES: usize = 1 << 30;

pub fn deep_thread() -> std::thread::Builder {
    std::thread::Builder::new().name("statement".into()).stack_size(DEEP_STACK_BYTES)
}

pub fn guarded<T>(job: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(job)).unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(error!(
            Internal,
            "slicehouse hit a bug, and the statement changed nothing: {}",
            message.unwrap_or("unknown")
        ))
    })
}

/// Runs a part of `task` for so many bytes of SQL, on another thread if this one's stack may not do.
pub fn with_stack<T: Send>(task: &Arc<Task>, sql_bytes: usize, job: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    if stacker::remaining_stack().is_some_and(|left| left > LEAST_STACK + sql_bytes * STACK_PER_BYTE) {
        return guarded(job);
    }
    std::thread::scope(|scope| {
        let (sender, receiver) = channel();
        deep_thread().spawn_scoped(scope, move || sender.send(task.lead(None, || guarded(job))).is_ok())?;
        // Whatever stops this wait stops the statement too, and it is the statement that says how it ended.
        let received = receive(&receiver).unwrap_or_else(|_| receiver.recv().ok());
        received.unwrap_or_else(|| Err(error!(Internal, "the statement's thread ended without a result")))
    })
}
