//! A connection. Threads may share it: statements take turns, but a query leaves the turn once it is bound.

use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Instant;

use arrow::array::RecordBatchReader;
use columnar::task::{POLL, Task, Watcher, wait_for};
use columnar::{Field, Result, Workers, bail, error};
use executor::Memory;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use spectrum::{CloudAccess, Lake};
use storage::SegmentStore;
use tempfile::TempDir;

use crate::catalog::Store;
use crate::frame::Frame;
use crate::guard::{self, guarded};
use crate::history::History;
use crate::query::Query;
use crate::script::{Arguments, Standing, State, Step};
use crate::{Cluster, Glue, Outcome, Stream};

const SLICE_LIMIT: usize = 1024;

/// The other sessions of a server.
pub trait Backends: Send + Sync {
    /// Cancels a session's statements, and says whether there is such a session.
    fn stop(&self, pid: i32, disconnect: bool) -> bool;
}

#[derive(Clone)]
pub struct Options {
    /// `None` for a temporary warehouse.
    pub path: Option<PathBuf>,
    pub nodes: Option<usize>,
    pub slices_per_node: Option<usize>,
    pub threads: Option<usize>,
    pub memory_limit: Option<usize>,
    pub read_only: bool,
    /// False for a warehouse in a folder that will be thrown away, whose commits need not reach the disk.
    pub durable: bool,
    pub mounts: Vec<(String, PathBuf)>,
    pub cloud: Arc<dyn CloudAccess>,
    pub glue: Option<Arc<dyn Glue>>,
    pub cluster: Option<Arc<dyn Cluster>>,
    /// If given, the only local folders that statements may reach, besides the mounts.
    pub folders: Option<Vec<PathBuf>>,
    /// For a server's client, with its id.
    pub backend: Option<(i32, Arc<dyn Backends>)>,
}

/// A type's name and a value's text; either may be missing, as for NULL.
pub type Parameter = (Option<String>, Option<String>);

/// What stays the same from statement to statement.
pub(crate) struct Environment {
    pub lake: Lake,
    pub glue: Option<Arc<dyn Glue>>,
    pub cluster: Option<Arc<dyn Cluster>>,
    pub workers: Workers,
    pub memory: Memory,
    pub nodes: usize,
    pub slices_per_node: usize,
    pub read_only: bool,
    pub segments: SegmentStore,
    /// For the segments of temporary tables.
    pub scratch: SegmentStore,
    pub history: Mutex<History>,
    pub pid: u32,
    pub backends: Option<Arc<dyn Backends>>,
}

pub struct Session {
    /// `None` once closed. The folder is last, so that it is removed after the files in it are closed.
    state: Mutex<Option<(State, TempDir)>>,
    tasks: Mutex<Vec<Weak<Task>>>,
    process: u32,
}

pub(crate) fn check_process(owner: u32) -> Result<()> {
    if owner != std::process::id() {
        bail!(
            Interface,
            "the connection was opened before this process was forked, and belongs to its parent; connect again in the child"
        );
    }
    Ok(())
}

impl Session {
    pub fn open(options: Options) -> Result<Self> {
        let (nodes, slices_per_node) = (options.nodes.unwrap_or(2), options.slices_per_node.unwrap_or(2));
        if !(1..=SLICE_LIMIT).contains(&nodes.saturating_mul(slices_per_node)) {
            bail!(Programming, "nodes times slices_per_node must be from 1 to {SLICE_LIMIT}");
        }
        let folder = TempDir::with_prefix("slicehouse-")
            .map_err(|cause| error!(Operational, "cannot make a temporary folder: {cause}"))?;
        let scratch = SegmentStore { folder: folder.path().into(), durable: false };
        let store = match &options.path {
            Some(folder) => Store::open(folder, nodes, slices_per_node, options.read_only, options.durable)?,
            None => Store::temporary(scratch.clone(), nodes, slices_per_node),
        };
        let (nodes, slices_per_node) = (store.nodes, store.slices_per_node);
        if options.nodes.is_some_and(|wanted| wanted != nodes)
            || options.slices_per_node.is_some_and(|wanted| wanted != slices_per_node)
        {
            bail!(
                Programming,
                "the warehouse was created with nodes={nodes} and slices_per_node={slices_per_node}, which cannot be changed"
            );
        }
        let workers = Workers::new(options.threads);
        let environment = Environment {
            lake: Lake::new(options.cloud, options.mounts, options.folders, workers),
            glue: options.glue,
            cluster: options.cluster,
            workers,
            memory: Memory::shared(options.memory_limit),
            nodes,
            slices_per_node,
            read_only: options.read_only,
            segments: store.segments.clone(),
            scratch,
            history: Mutex::default(),
            pid: options.backend.as_ref().map_or(std::process::id(), |(pid, _)| *pid as u32),
            backends: options.backend.map(|(_, backends)| backends),
        };
        Ok(Self {
            state: Mutex::new(Some((State::new(store, environment), folder))),
            tasks: Mutex::default(),
            process: std::process::id(),
        })
    }

    /// A forked child must leave alone what it inherited: the parent's locks and files are in it.
    pub fn is_inherited(&self) -> bool {
        self.process != std::process::id()
    }

    /// Waits for the statement before.
    fn state(&self) -> Result<MappedMutexGuard<'_, State>> {
        check_process(self.process)?;
        let state =
            MutexGuard::try_map(wait_for(|| self.state.try_lock_for(POLL))?, |state| Some(&mut state.as_mut()?.0));
        state.map_err(|_| error!(Interface, "the connection is closed"))
    }

    fn new_task(&self) -> Result<Arc<Task>> {
        check_process(self.process)?;
        let (task, mut tasks) = (Arc::<Task>::default(), self.tasks.lock());
        tasks.retain(|task| task.strong_count() > 0);
        tasks.push(Arc::downgrade(&task));
        Ok(task)
    }

    /// Stops the statements that are running or waiting.
    pub fn cancel(&self) {
        if !self.is_inherited() {
            self.tasks.lock().iter().filter_map(Weak::upgrade).for_each(|task| task.cancel());
        }
    }

    pub fn close(&self) {
        if !self.is_inherited() {
            self.cancel();
            drop(self.state.lock().take());
        }
    }

    pub fn standing(&self) -> Result<Standing> {
        Ok(self.state()?.standing())
    }

    /// For an error that the session did not see.
    pub fn fail_transaction(&self) -> Result<()> {
        let mut state = self.state()?;
        state.block_id().into_iter().for_each(|block| state.abort(block));
        Ok(())
    }

    pub fn setting(&self, name: &str) -> Result<String> {
        self.state()?.settings.get(name).map(String::from)
    }

    pub fn set(&self, name: &str, value: &str) -> Result<()> {
        self.state()?.settings.set(name, &[value.into()])
    }

    /// Makes Arrow data a table of this session. It hides any stored table of that name.
    pub fn register(&self, name: &str, data: &mut dyn RecordBatchReader) -> Result<()> {
        // The data may be a stream of this very session.
        let (schema, batches) = (data.schema(), guarded(|| Ok(data.collect::<Result<_, _>>()?))?);
        let mut state = self.state()?;
        let name = state.folded(name);
        let frame = Frame::new(&name, &schema, batches, |column| state.folded(column))?;
        state.frames.insert(name, Arc::new(frame));
        Ok(())
    }

    pub fn unregister(&self, name: &str) -> Result<()> {
        let mut state = self.state()?;
        let folded = state.folded(name);
        state.frames.remove(&folded).map(drop).ok_or_else(|| error!(Programming, "nothing is registered as \"{name}\""))
    }

    /// Runs a script. If its last statement is a query, `finish` is given that, without holding the session.
    fn run<T: Send>(
        &self,
        sql: &str,
        arguments: Arguments,
        watcher: Option<Watcher>,
        finish: impl FnOnce(Step, &Arc<Task>) -> Result<T> + Send,
    ) -> Result<T> {
        let (task, mut block) = (self.new_task()?, None);
        let outcome = task.lead(watcher, || {
            let mut held = self.state()?;
            let state = &mut *held;
            let bytes = sql.len() + state.view_bytes()?;
            let last = guard::with_stack(&task, bytes, || state.script(sql, arguments, &task))?;
            block = held.block_id();
            held.settings.zone().use_for_session();
            drop(held);
            match last {
                Step::Query(_) => guard::with_stack(&task, bytes, || finish(last, &task)),
                Step::Done(_) => finish(last, &task),
            }
        });
        if let Some(block) = block.filter(|_| outcome.is_err()) {
            self.state().iter_mut().for_each(|state| state.abort(block));
        }
        outcome.map_err(|cause| sql::parse::point_out(cause, sql))
    }

    /// Gives the outcome of a script's last statement. `%s` is a placeholder only if there are parameters.
    pub fn execute(&self, sql: &str, arguments: Arguments, watcher: Option<Watcher>) -> Result<Outcome> {
        let started = Instant::now();
        let mut outcome = self.run(sql, arguments, watcher, |last, _| last.finish())?;
        outcome.stats.elapsed = started.elapsed();
        Ok(outcome)
    }

    pub fn stream(&self, sql: &str, arguments: Arguments, watcher: Option<Watcher>) -> Result<Stream> {
        self.run(sql, arguments, watcher, Step::into_stream)
    }

    /// Like [`Self::stream`] with `$1` for placeholders, but a result that should be small is made at once, or is cached.
    pub fn answer(&self, sql: &str, parameters: &[Parameter], watcher: Option<Watcher>) -> Result<Stream> {
        self.run(sql, Arguments::Numbered(parameters), watcher, |mut last, task| {
            if let Step::Query(query) = &mut last
                && !query.may_be_large()
            {
                return last.finish().map(Stream::finished);
            }
            last.into_stream(task)
        })
    }

    /// The columns that a statement would return.
    pub fn describe(&self, sql: &str, parameters: &[Parameter], watcher: Option<Watcher>) -> Result<Arc<[Field]>> {
        self.run(sql, Arguments::Described(parameters), watcher, |last, _| Ok(last.finish()?.fields))
    }
}

impl Step {
    pub(crate) fn into_stream(self, task: &Arc<Task>) -> Result<Stream> {
        match self {
            Self::Query(query) => Stream::start(*query, task.clone()),
            Self::Done(outcome) => Ok(Stream::finished(outcome)),
        }
    }

    pub(crate) fn finish(self) -> Result<Outcome> {
        match self {
            Self::Query(query) => Query::run(*query),
            Self::Done(outcome) => Ok(outcome),
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if self.is_inherited() {
            std::mem::forget(self.state.get_mut().take());
        }
    }
}
