//! A running statement, as every thread that works for it sees it: it can be stopped, and it shares the cores.
//!
//! Long loops call [`checkpoint`]. On the thread that started the statement, that is also where the caller's watcher
//! runs, and where a statement that has had more than its share waits for others.

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::turns::Turn;
use crate::{Error, Result, bail, error};

/// How long a wait lasts before it looks up.
pub const POLL: Duration = Duration::from_millis(10);
const WATCH_EVERY: Duration = Duration::from_millis(50);

#[derive(Clone, Debug, Default)]
pub struct Progress {
    pub stage: Arc<str>,
    pub done: usize,
    /// 0 if unknown.
    pub total: usize,
}

#[derive(Default)]
pub struct Task {
    stopped: OnceLock<Error>,
    has_deadline: AtomicBool,
    deadline: Mutex<Option<(Instant, Duration)>>,
    progress: Mutex<Progress>,
}

/// Is shown the progress now and then, and stops the statement by failing.
pub type Watcher = Box<dyn FnMut(&Progress) -> Result<()> + Send>;

/// What only the starting thread has.
struct Lead {
    watcher: Option<Watcher>,
    watched: Instant,
    turn: Turn,
}

thread_local! {
    static CURRENT: RefCell<Option<Arc<Task>>> = const { RefCell::new(None) };
    static LEAD: RefCell<Option<Lead>> = const { RefCell::new(None) };
}

/// Puts a thread-local value back, even after a panic.
struct Restore<T: 'static>(&'static std::thread::LocalKey<RefCell<Option<T>>>, Option<T>);

impl<T> Drop for Restore<T> {
    fn drop(&mut self) {
        self.0.set(self.1.take());
    }
}

impl Task {
    pub fn current() -> Option<Arc<Self>> {
        CURRENT.with_borrow(Clone::clone)
    }

    /// Runs `job` as this task's starting thread.
    pub fn lead<T>(self: &Arc<Self>, watcher: Option<Watcher>, job: impl FnOnce() -> T) -> T {
        let _lead = Restore(&LEAD, LEAD.replace(Some(Lead { watcher, watched: Instant::now(), turn: Turn::new() })));
        Self::help(Some(self.clone()), job)
    }

    /// Runs `job` for a task that another thread leads.
    pub fn help<T>(task: Option<Arc<Self>>, job: impl FnOnce() -> T) -> T {
        let _task = Restore(&CURRENT, CURRENT.replace(task));
        job()
    }

    pub fn cancel(&self) {
        self.stopped.get_or_init(|| error!(Operational, "the statement was cancelled"));
    }

    /// From now on, the task may run so long.
    pub fn limit(&self, timeout: Option<Duration>) {
        *self.deadline.lock() = timeout.map(|timeout| (Instant::now(), timeout));
        self.has_deadline.store(timeout.is_some(), Ordering::Relaxed);
    }

    fn check(&self) -> Result<()> {
        if self.has_deadline.load(Ordering::Relaxed)
            && let Some((_, limit)) = self.deadline.lock().filter(|(start, limit)| start.elapsed() > *limit)
        {
            bail!(Operational, "the statement was cancelled after the statement_timeout of {} ms", limit.as_millis());
        }
        self.stopped.get().cloned().map_or(Ok(()), Err)
    }

    fn watch(&self, lead: &mut Lead, now: Instant) -> Result<()> {
        if let Some(watcher) = lead.watcher.as_mut().filter(|_| now - lead.watched >= WATCH_EVERY) {
            lead.watched = now;
            let progress = self.progress.lock().clone();
            if let Err(cause) = watcher(&progress) {
                self.stopped.get_or_init(|| cause);
            }
        }
        self.check()
    }
}

fn look_up(working: bool) -> Result<()> {
    let Some(task) = Task::current() else { return Ok(()) };
    // Taken out, since a watcher may run a statement of its own.
    let mut lead = Restore(&LEAD, LEAD.take());
    let Some(lead) = &mut lead.1 else { return task.check() };
    loop {
        let now = Instant::now();
        task.watch(lead, now)?;
        if !working {
            lead.turn.give_up(now);
            return Ok(());
        } else if lead.turn.take(now) {
            return Ok(());
        }
    }
}

/// Fails if the statement is to stop.
pub fn checkpoint() -> Result<()> {
    look_up(true)
}

/// Lets other statements run while this one blocks.
pub fn step_aside() -> Result<()> {
    look_up(false)
}

/// Waits for something other than a core. `attempt` should itself wait for about [`POLL`].
pub fn wait_for<T>(mut attempt: impl FnMut() -> Option<T>) -> Result<T> {
    loop {
        match attempt() {
            Some(value) => return Ok(value),
            None => step_aside()?,
        }
    }
}

/// Waits for another thread's message. `None` if no more can come.
pub fn receive<T>(receiver: &Receiver<T>) -> Result<Option<T>> {
    wait_for(|| match receiver.recv_timeout(POLL) {
        Err(RecvTimeoutError::Timeout) => None,
        received => Some(received.ok()),
    })
}

/// Starts a part of the work that has `total` steps.
pub fn begin_stage(stage: impl Into<Arc<str>>, total: usize) {
    if let Some(task) = Task::current() {
        *task.progress.lock() = Progress { stage: stage.into(), done: 0, total };
    }
}

pub fn advance(steps: usize) {
    CURRENT.with_borrow(|task| task.iter().for_each(|task| task.progress.lock().done += steps));
}
