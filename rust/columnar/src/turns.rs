//! Shares the cores among the statements of a process. No more run than there are cores, and those that have run
//! least go first, so a short statement passes long ones and long ones do not crowd one another out of cache.

use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use crate::task::POLL;
use crate::{PerProcess, Workers};

/// A statement runs this long before it needs a turn, and then between looks at the queue.
const GRACE: Duration = Duration::from_millis(2);
/// A running statement yields to one that has had this much less, plus half of what that one has had.
const LEAD: Duration = Duration::from_millis(5);
/// Waiting counts as this fraction of having run less, so that a stream of short statements starves no long one.
const AGING: u32 = 16;

#[derive(Default)]
struct Queue {
    running: usize,
    /// The time that each has run, and since when it waits.
    waiting: Vec<(Duration, Instant)>,
}

static QUEUE: PerProcess<(Mutex<Queue>, Condvar)> = PerProcess::new(Default::default);

pub(crate) struct Turn {
    served: Duration,
    since: Instant,
    /// The processor time that its thread had used at the start.
    used: Duration,
    state: State,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Outside,
    Waiting,
    Running,
}

#[cfg(unix)]
fn processor_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it writes one `timespec` through the pointer.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &raw mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

#[cfg(not(unix))]
fn processor_time() -> Duration {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default()
}

impl Turn {
    pub fn new() -> Self {
        Self { served: Duration::ZERO, since: Instant::now(), used: processor_time(), state: State::Outside }
    }

    /// Whether the statement may go on. If not, this has waited a little, and is to be called again.
    pub fn take(&mut self, now: Instant) -> bool {
        if self.state != State::Waiting && now - self.since < GRACE {
            return true;
        }
        // On a busy machine the clock alone would send a statement that has done next to nothing to the queue.
        if self.served.is_zero() && processor_time().saturating_sub(self.used) < GRACE {
            self.since = now;
            return true;
        }
        let (queue, changed) = &*QUEUE;
        let mut queue = queue.lock();
        let rank = |&(served, since): &(Duration, Instant)| {
            (served.saturating_sub(now.saturating_duration_since(since) / AGING), since)
        };
        let neediest = |queue: &Queue| queue.waiting.iter().map(rank).min();
        if self.state != State::Waiting {
            (self.served, self.since) = (self.served + (now - self.since), now);
            if self.state == State::Running
                && neediest(&queue).is_none_or(|(other, _)| self.served < other * 3 / 2 + LEAD)
            {
                return true;
            }
            self.leave(&mut queue, changed);
            queue.waiting.push((self.served, now));
            self.state = State::Waiting;
        }
        if queue.running < Workers::new(None).threads() && neediest(&queue) == Some(rank(&(self.served, self.since))) {
            self.leave(&mut queue, changed);
            queue.running += 1;
            (self.state, self.since) = (State::Running, now);
            return true;
        }
        changed.wait_for(&mut queue, POLL * 2);
        false
    }

    /// Lets others run while this statement waits for something else.
    pub fn give_up(&mut self, now: Instant) {
        if self.state != State::Outside {
            self.leave(&mut QUEUE.0.lock(), &QUEUE.1);
        }
        self.since = now;
    }

    fn leave(&mut self, queue: &mut Queue, changed: &Condvar) {
        match std::mem::replace(&mut self.state, State::Outside) {
            State::Outside => return,
            State::Running => queue.running = queue.running.saturating_sub(1),
            State::Waiting => {
                let own = queue.waiting.iter().position(|entry| *entry == (self.served, self.since));
                own.map(|own| queue.waiting.swap_remove(own));
            }
        }
        if queue.running < Workers::new(None).threads() {
            changed.notify_all();
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.give_up(self.since);
    }
}
