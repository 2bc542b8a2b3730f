use std::any::Any;
use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::task::{POLL, Task, checkpoint, wait_for};
use crate::{Error, PerProcess, Result};

/// Deep expressions recurse; only the pages that are touched cost memory.
const STACK_BYTES: usize = 256 << 20;
const SPIN: Duration = Duration::from_micros(200);

/// A number of threads to work with: the caller's own, and others from a pool as they are free. Work therefore never
/// waits for the pool. Connections that ask for the same number share one, started on first use.
#[derive(Clone, Copy, Debug)]
pub struct Workers {
    threads: usize,
}

type Job<'a> = dyn Fn(usize) -> Result<()> + Sync + 'a;

/// Items that threads take one at a time.
struct Share {
    /// Borrowed from a caller that waits until `finished` reaches `count`.
    job: *const Job<'static>,
    count: usize,
    next: AtomicUsize,
    state: Mutex<Outcome>,
    all_finished: Condvar,
}

#[derive(Default)]
struct Outcome {
    finished: usize,
    failure: Option<Result<Error, Box<dyn Any + Send>>>,
}

// SAFETY: the job is `Sync`, and is only ever shared.
unsafe impl Send for Share {}
// SAFETY: as above.
unsafe impl Sync for Share {}

impl Share {
    fn work(&self) {
        while let index = self.next.fetch_add(1, Ordering::Relaxed)
            && index < self.count
        {
            // SAFETY: this item is not finished, so the caller still waits and its job lives.
            let run = || checkpoint().and_then(|()| unsafe { (*self.job)(index) });
            let wanted = self.state.lock().failure.is_none();
            let outcome = if wanted { catch_unwind(AssertUnwindSafe(run)) } else { Ok(Ok(())) };
            let mut state = self.state.lock();
            state.failure = state.failure.take().or(outcome.map(Result::err).transpose());
            state.finished += 1;
            if state.finished == self.count {
                self.all_finished.notify_one();
            }
        }
    }

    fn is_finished(&self) -> bool {
        let mut state = self.state.lock();
        !self.all_finished.wait_while_for(&mut state, |state| state.finished < self.count, POLL).timed_out()
    }
}

impl Workers {
    pub const ONE: Self = Self { threads: 1 };

    /// `None` means one per core.
    pub fn new(threads: Option<usize>) -> Self {
        static CORES: PerProcess<usize> =
            PerProcess::new(|| std::thread::available_parallelism().map_or(1, usize::from));
        Self { threads: threads.unwrap_or_else(|| *CORES).max(1) }
    }

    pub fn threads(self) -> usize {
        self.threads
    }

    /// A number that tells the calling thread from the others that work with it.
    pub fn current_thread() -> usize {
        rayon::current_thread_index().map_or(0, |index| index + 1)
    }

    /// Waking threads costs more than it saves on few rows.
    pub fn for_rows(self, rows: usize) -> Self {
        if rows < 1 << 15 { Self::ONE } else { self }
    }

    /// For each of so many jobs that run at once. Where they keep all threads busy, each works alone.
    pub fn shared_by(self, jobs: usize) -> Self {
        if jobs >= self.threads { Self::ONE } else { self }
    }

    fn pool(self) -> Arc<ThreadPool> {
        static POOLS: PerProcess<Mutex<HashMap<usize, Arc<ThreadPool>>>> = PerProcess::new(Mutex::default);
        let start = || {
            let builder = ThreadPoolBuilder::new().num_threads(self.threads).stack_size(STACK_BYTES);
            Arc::new(builder.thread_name(|index| format!("slice-{index}")).build().expect("threads can be started"))
        };
        POOLS.lock().entry(self.threads).or_insert_with(start).clone()
    }

    /// Applies `job` to each item in parallel, keeping their order. There is a [`checkpoint`] before each.
    pub fn map<I: Send, T: Send>(
        self,
        items: impl IntoIterator<Item = I>,
        job: impl Fn(I) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let slots: Vec<_> = items.into_iter().map(|item| Mutex::new((Some(item), None))).collect();
        self.run(slots.len(), &|index| {
            let (item, result) = &mut *slots[index].lock();
            *result = item.take().map(&job).transpose()?;
            Ok(())
        })?;
        Ok(slots.into_iter().filter_map(|slot| slot.into_inner().1).collect())
    }

    fn run(self, count: usize, job: &Job<'_>) -> Result<()> {
        if count <= 1 || self.threads == 1 {
            return (0..count).try_for_each(|index| checkpoint().and_then(|()| job(index)));
        }
        // SAFETY: only the lifetime changes, and this function does not return or unwind while an item runs.
        let job = unsafe { std::mem::transmute::<*const Job<'_>, *const Job<'static>>(job) };
        let (next, state, all_finished) = Default::default();
        let (share, pool) = (Arc::new(Share { job, count, next, state, all_finished }), self.pool());
        for _ in 1..count.min(self.threads) {
            let (share, task) = (share.clone(), Task::current());
            pool.spawn(move || Task::help(task, || share.work()));
        }
        share.work();
        // The last item mostly ends sooner than a sleeping thread would wake.
        let spinning = Instant::now();
        while share.state.lock().finished < count && spinning.elapsed() < SPIN {
            std::thread::yield_now();
        }
        // A statement that is told to stop must still see its helpers out.
        while wait_for(|| share.is_finished().then_some(())).is_err() {}
        let failure = share.state.lock().failure.take();
        failure.map_or(Ok(()), |failure| Err(failure.unwrap_or_else(|panic| resume_unwind(panic))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nested_work_matches_a_plain_loop() {
        let workers = Workers::new(Some(3));
        let sums =
            workers.map(0..200u64, |outer| Ok(workers.map(0..outer, |inner| Ok(inner * outer))?.iter().sum::<u64>()));
        assert_eq!(sums.unwrap(), (0..200u64).map(|outer| (0..outer).sum::<u64>() * outer).collect::<Vec<_>>());
    }

    #[test]
    fn a_panic_reaches_the_caller_after_every_item_has_ended() {
        let running = AtomicUsize::new(0);
        let job = |item: usize| {
            assert_ne!(item, 5);
            running.fetch_add(1, Ordering::SeqCst);
            std::thread::sleep(POLL);
            Ok(running.fetch_sub(1, Ordering::SeqCst))
        };
        assert!(catch_unwind(AssertUnwindSafe(|| Workers::new(Some(4)).map(0..20, job))).is_err());
        assert_eq!(running.into_inner(), 0);
    }
}
