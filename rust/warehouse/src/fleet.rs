//! The fleet as bytes: what the leader hands to a cluster, and what a worker does with that.

use std::path::PathBuf;
use std::sync::Arc;

use columnar::packed::{pack, unpack};
use columnar::source::Table;
use columnar::task::{Task, Watcher, wait_for};
use columnar::{Batch, ErrorKind, Result, Workers};
use executor::fleet::{Arrival, Crew, Fleet, Fragment, Job, Need, Reply};
use executor::{Executor, Limits, Memory};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use spectrum::write::{Destination, Export, Written};
use spectrum::{Access, CloudAccess, Entries, ExternalTable, Journal, Lake};
use storage::HotTable;

use crate::guard;
use crate::runner::Runner;
use crate::settings::Settings;

/// A reply's rows are joined into batches of about so many.
const REPLY_ROWS: usize = 1 << 18;

/// Schedules fragments on workers, and runs them again if one dies.
pub trait Cluster: Send + Sync {
    /// Up to so many workers, all of which find the landmark. `None` if there is one, and no worker finds it.
    fn enlist(&self, workers: usize, landmark: Option<PathBuf>) -> Result<Option<Box<dyn Tasks>>>;
}

/// Dropping it cancels the tasks that have not ended.
pub trait Tasks: Send + Sync {
    /// How many workers there are, and how many threads they have in all.
    fn size(&self) -> (usize, usize);

    fn start(&self, job: Vec<u8>, fragments: Vec<Vec<u8>>, in_order: bool, writes: bool) -> Result<()>;

    /// Waits a moment for the next task to end.
    fn poll(&self) -> Result<Option<Ended>>;
}

pub struct Ended {
    pub index: usize,
    pub worker: String,
    pub reruns: u64,
    pub reply: Vec<u8>,
}

/// Where workers write the rows, in place of returning them.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Writing {
    pub to: Destination,
    pub access: Access,
}

#[derive(Serialize, Deserialize)]
struct Order {
    zone: String,
    mounts: Vec<(String, PathBuf)>,
    writing: Option<Writing>,
    /// Packed apart, since its functions can be bound only once the time zone is set.
    job: ByteBuf,
}

#[derive(Serialize, Deserialize)]
struct Report {
    outcome: Result<(Reply, Vec<Written>)>,
    entries: Entries,
}

/// The fleet as one statement uses it.
#[derive(Clone)]
pub(crate) struct StatementFleet {
    cluster: Arc<dyn Cluster>,
    settings: Settings,
    nodes: usize,
    mounts: Vec<(String, PathBuf)>,
    journal: Arc<Journal>,
    pub writing: Option<Writing>,
    /// A file that shows a worker to see the folder that it is to write to.
    pub landmark: Option<PathBuf>,
    pub written: Arc<Mutex<Vec<Written>>>,
}

impl Runner {
    pub fn fleet(&self) -> Option<StatementFleet> {
        Some(StatementFleet {
            cluster: self.environment.cluster.clone()?,
            settings: self.settings.clone(),
            nodes: self.environment.nodes,
            mounts: self.lake.mounts().into(),
            journal: self.lake.journal.clone(),
            writing: None,
            landmark: None,
            written: Arc::default(),
        })
    }
}

impl Fleet for StatementFleet {
    fn worker_limit(&self) -> usize {
        self.settings.number("spectrum_workers_per_node") * self.nodes
    }

    fn bytes_per_worker(&self) -> u64 {
        self.settings.number("spectrum_mb_per_worker") as u64 * 1_000_000
    }

    fn enlist(&self, need: Need) -> Result<Option<Box<dyn Crew>>> {
        let tasks = self.cluster.enlist(need.workers, need.landmark.or(self.landmark.clone()))?;
        Ok(tasks.map(|tasks| Box::new(Enlisted { fleet: self.clone(), tasks }) as _))
    }
}

struct Enlisted {
    fleet: StatementFleet,
    tasks: Box<dyn Tasks>,
}

impl Crew for Enlisted {
    fn workers(&self) -> usize {
        self.tasks.size().0
    }

    fn threads(&self) -> usize {
        self.tasks.size().1
    }

    fn start(&mut self, job: &Job, fragments: Vec<Fragment>, in_order: bool) -> Result<()> {
        let StatementFleet { settings, mounts, writing, .. } = self.fleet.clone();
        let order = Order { zone: settings.value("timezone").into(), mounts, writing, job: pack(job)?.into() };
        let fragments = fragments.iter().enumerate().map(|numbered| pack(&numbered)).collect::<Result<_>>()?;
        let writes = order.writing.is_some();
        self.tasks.start(pack(&order)?, fragments, in_order && !writes, writes)
    }

    fn next(&self) -> Result<Arrival> {
        let Ended { index, worker, reruns, reply } = wait_for(|| self.tasks.poll().transpose())??;
        let (Report { outcome, entries }, bytes) = (unpack(&reply)?, reply.len());
        let retries = reruns + entries.retries;
        let absorbed = self.fleet.journal.absorb(entries, self.fleet.settings.error_limit());
        let (reply, written) = outcome.map_err(|cause| match cause.kind() {
            ErrorKind::Operational | ErrorKind::Internal => cause.within(format_args!("worker {worker}")),
            _ => cause,
        })?;
        self.fleet.written.lock().extend(written);
        absorbed.map(|()| Arrival { index, worker, bytes, retries, reply })
    }
}

/// Runs fragments for one connection. It keeps that one's clients of object stores.
pub struct Worker {
    cloud: Arc<dyn CloudAccess>,
    lake: Mutex<Option<Lake>>,
    memory: Memory,
}

impl Worker {
    pub fn new(cloud: Arc<dyn CloudAccess>, memory_limit: Option<usize>) -> Self {
        Self { cloud, lake: Mutex::default(), memory: Memory::shared(memory_limit) }
    }

    /// Runs a fragment on the calling thread. Its failure is part of the reply.
    pub fn run(&self, order: &[u8], fragment: &[u8], watcher: Watcher) -> Result<Vec<u8>> {
        let (task, order) = (Arc::<Task>::default(), unpack::<Order>(order)?);
        let new_lake = || Lake::new(self.cloud.clone(), order.mounts.clone(), None, Workers::ONE);
        let lake = self.lake.lock().get_or_insert_with(new_lake).for_statement();
        // Expressions are sent only up to a depth that this much SQL covers.
        let outcome =
            task.lead(Some(watcher), || guard::with_stack(&task, 4096, || self.follow(&order, fragment, &lake)));
        pack(&Report { outcome, entries: lake.journal.take_entries() })
    }

    fn follow(&self, order: &Order, fragment: &[u8], lake: &Lake) -> Result<(Reply, Vec<Written>)> {
        expr::zone::TimeZoneRule::parse(&order.zone)?.use_for_session();
        let (job, (index, fragment)) = (unpack(&order.job)?, unpack(fragment)?);
        let limits = Limits { memory: self.memory.clone(), admit_scan: &|_| Ok(()), fleet: None };
        let executor = Executor::new(Workers::ONE, limits);
        let open = |share: &[u8], is_external| -> Result<Arc<dyn Table>> {
            Ok(match is_external {
                true => Arc::new(ExternalTable::from_share(share, lake)?),
                false => Arc::new(HotTable::from_share(share)?),
            })
        };
        if let Some(Writing { mut to, access }) = order.writing.clone() {
            // A fragment that runs again writes the same names.
            (to.naming.first_slice, to.slices, to.memory) = (Some(index), 1, to.memory.min(self.memory.limit() / 2));
            let export = Export::new(lake.with_access(access), to, Workers::ONE);
            let reply = executor.run_fragment(job, fragment, &open, &mut |batch| export.push(&batch).map(|()| true))?;
            return Ok((reply, export.finish(false)?));
        }
        let (mut batches, mut held, mut rows) = (Vec::new(), Vec::new(), 0);
        let mut reply = executor.run_fragment(job, fragment, &open, &mut |batch| {
            rows += batch.rows;
            held.push(batch);
            if rows >= REPLY_ROWS || held.len() >= 256 {
                batches.push(Batch::joined(&held).kept());
                (held, rows) = (Vec::new(), 0);
            }
            Ok(true)
        })?;
        batches.extend((rows > 0).then(|| Batch::joined(&held)));
        reply.batches = batches;
        Ok((reply, Vec::new()))
    }
}
