//! Runs the first pipeline of a scan on other machines.
//!
//! The leader finds the operators that can work on a share of their table ([`span`]), runs the joins' other sides, and
//! sends all that as one [`Job`]. With a share of each table it is a [`Fragment`], which a worker runs on an executor of
//! its own. The leader reads the replies as it would a table.

mod job;
mod leader;
mod span;
mod worker;

use std::path::PathBuf;

use columnar::Result;
pub use job::{Fragment, Job, Reply};
pub use leader::FleetSize;

/// What a query asks of the cluster.
pub struct Need {
    pub workers: usize,
    /// A file that a worker must find, to be of use.
    pub landmark: Option<PathBuf>,
}

/// The workers, and whatever schedules them.
pub trait Fleet: Sync {
    /// At most how many workers a query uses.
    fn worker_limit(&self) -> usize;

    /// How much of a scan is worth a worker. A scan that is worth only one stays at the leader.
    fn bytes_per_worker(&self) -> u64;

    /// Chooses workers. `None` if none will do.
    fn enlist(&self, need: Need) -> Result<Option<Box<dyn Crew>>>;
}

/// The workers of one scan. Dropping it cancels what they have not finished.
pub trait Crew: Send + Sync {
    fn workers(&self) -> usize;

    /// How many fragments they can run at once.
    fn threads(&self) -> usize;

    /// Fails with `NotSupported` if the job cannot leave this process.
    fn start(&mut self, job: &Job, fragments: Vec<Fragment>, in_order: bool) -> Result<()>;

    /// Waits for a reply that has not been taken.
    fn next(&self) -> Result<Arrival>;
}

pub struct Arrival {
    /// The fragment's position.
    pub index: usize,
    pub worker: String,
    /// The size of the message.
    pub bytes: usize,
    /// How often the fragment, or a request that it made, was tried again.
    pub retries: u64,
    pub reply: Reply,
}
