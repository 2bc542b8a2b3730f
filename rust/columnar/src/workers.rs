use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::Result;

/// Deep expressions recurse; only the pages that are touched cost memory.
const STACK_BYTES: usize = 32 << 20;

/// A number of threads to work with. Connections that ask for the same number share one pool, started on first use.
#[derive(Clone, Copy, Debug)]
pub struct Workers {
    threads: usize,
}

impl Workers {
    pub const ONE: Self = Self { threads: 1 };

    /// `None` means one per core.
    pub fn new(threads: Option<usize>) -> Self {
        static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
        Self { threads: threads.unwrap_or_else(|| *CORES).max(1) }
    }

    pub fn threads(self) -> usize {
        self.threads
    }

    /// The calling thread's number in its pool.
    pub fn current_thread() -> usize {
        rayon::current_thread_index().unwrap_or(0)
    }

    /// Waking threads costs more than it saves on few rows.
    pub fn for_rows(self, rows: usize) -> Self {
        if rows < 1 << 15 { Self::ONE } else { self }
    }

    /// Runs `job`, which may use rayon's parallel iterators, in the pool.
    pub fn install<T: Send>(self, job: impl FnOnce() -> T + Send) -> T {
        // Keyed by process too: threads do not survive a fork.
        type Pools = HashMap<(u32, usize), Arc<ThreadPool>>;
        static POOLS: LazyLock<Mutex<Pools>> = LazyLock::new(Mutex::default);
        let start = || {
            let builder = ThreadPoolBuilder::new().num_threads(self.threads).stack_size(STACK_BYTES);
            Arc::new(builder.thread_name(|index| format!("slice-{index}")).build().expect("threads can be started"))
        };
        let pool = POOLS.lock().entry((std::process::id(), self.threads)).or_insert_with(start).clone();
        pool.install(job)
    }

    /// Applies `job` to each item in parallel, keeping their order.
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

    /// Not generic, so that rayon's machinery is compiled once.
    fn run(self, count: usize, job: &(dyn Fn(usize) -> Result<()> + Sync)) -> Result<()> {
        if count <= 1 || self.threads == 1 {
            return (0..count).try_for_each(job);
        }
        self.install(|| (0..count).into_par_iter().with_max_len(1).try_for_each(job))
    }
}
