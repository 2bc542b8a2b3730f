//! A connection: it runs scripts, and keeps the open transaction, the settings and the temporary objects.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use arrow::array::RecordBatchReader;
use columnar::source::Table;
use columnar::{Result, Workers, bail, error};
use expr::Expr;
use expr::text::datetime::now;
use spectrum::{AwsAccess, Lake};
use sql::parse::{ParseOptions, Parsed, parse_script};
use sql::statement::Statement;
use storage::SegmentStore;
use tempfile::TempDir;

use crate::Outcome;
use crate::catalog::{Objects, Store};
use crate::frame::Frame;
use crate::history::History;
use crate::settings::Settings;
use crate::statement::{Context, Effect};
use crate::transaction::Transaction;

const SLICE_LIMIT: usize = 1024;
/// Longer SQL may nest deeply enough to need a larger stack than its caller has.
const SHALLOW_SQL_BYTES: usize = 4096;
const DEEP_STACK_BYTES: usize = 256 << 20;

pub struct Options {
    /// `None` for a temporary warehouse.
    pub path: Option<PathBuf>,
    pub nodes: Option<usize>,
    pub slices_per_node: Option<usize>,
    pub threads: Option<usize>,
    pub memory_limit: Option<usize>,
    pub read_only: bool,
    pub mounts: Vec<(String, PathBuf)>,
    pub aws: Arc<dyn AwsAccess>,
}

/// A type's name and a value's text; either may be missing, as for NULL.
pub type Parameter = (Option<String>, Option<String>);

/// What stays the same from statement to statement.
pub(crate) struct Environment {
    pub lake: Lake,
    pub workers: Workers,
    pub memory: usize,
    pub nodes: usize,
    pub slices_per_node: usize,
    pub segments: SegmentStore,
    /// For the segments of temporary tables.
    pub scratch: SegmentStore,
    pub frames: HashMap<String, Arc<dyn Table>>,
}

/// Between BEGIN and its end.
struct Block {
    /// Begun by the first statement, whose snapshot it keeps.
    transaction: Option<Transaction>,
    read_only: bool,
    failed: bool,
    started_at: i64,
    /// The settings to go back to: after ROLLBACK, and after COMMIT, which ends only SET LOCAL.
    settings_before: Settings,
    settings_after: Settings,
}

pub struct Session {
    store: Store,
    environment: Environment,
    read_only: bool,
    settings: Settings,
    temporary: Arc<Objects>,
    block: Option<Block>,
    history: History,
    /// Last, so that it is removed after the files in it are closed.
    _scratch: TempDir,
}

/// Three quarters of what the machine or the container has.
fn default_memory() -> usize {
    let number = |path: &str, word: usize| {
        std::fs::read_to_string(path).ok()?.split_whitespace().nth(word)?.parse::<usize>().ok()
    };
    let limits = [number("/proc/meminfo", 1).map(|kibibytes| kibibytes << 10), number("/sys/fs/cgroup/memory.max", 0)];
    limits.into_iter().flatten().min().unwrap_or(16 << 30) / 4 * 3
}

impl Session {
    pub fn open(options: Options) -> Result<Self> {
        let (nodes, slices_per_node) = (options.nodes.unwrap_or(2), options.slices_per_node.unwrap_or(2));
        if !(1..=SLICE_LIMIT).contains(&nodes.saturating_mul(slices_per_node)) {
            bail!(Programming, "nodes times slices_per_node must be from 1 to {SLICE_LIMIT}");
        }
        let _scratch = TempDir::with_prefix("slicehouse-")
            .map_err(|cause| error!(Operational, "cannot make a temporary folder: {cause}"))?;
        let scratch = SegmentStore { folder: _scratch.path().into(), durable: false };
        let store = match &options.path {
            Some(folder) => Store::open(folder, nodes, slices_per_node, options.read_only)?,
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
        let environment = Environment {
            lake: Lake::new(options.aws, options.mounts),
            workers: Workers::new(options.threads),
            memory: options.memory_limit.unwrap_or_else(default_memory),
            nodes,
            slices_per_node,
            segments: store.segments.clone(),
            scratch,
            frames: HashMap::new(),
        };
        let (settings, temporary, history) = Default::default();
        Ok(Self {
            store,
            environment,
            read_only: options.read_only,
            settings,
            temporary,
            block: None,
            history,
            _scratch,
        })
    }

    fn folded(&self, name: &str) -> String {
        if self.settings.is_on("enable_case_sensitive_identifier") { name.into() } else { name.to_ascii_lowercase() }
    }

    /// Makes Arrow data a table of this session. It hides any stored table of that name.
    pub fn register(&mut self, name: &str, data: &mut dyn RecordBatchReader) -> Result<()> {
        let frame = Frame::new(&self.folded(name), data, |column| self.folded(column))?;
        self.environment.frames.insert(self.folded(name), Arc::new(frame));
        Ok(())
    }

    pub fn unregister(&mut self, name: &str) -> Result<()> {
        self.environment
            .frames
            .remove(&self.folded(name))
            .map(drop)
            .ok_or_else(|| error!(Programming, "nothing is registered as \"{name}\""))
    }

    /// Runs a script, and returns the outcome of its last statement. `%s` is a placeholder only if there are parameters.
    pub fn execute(&mut self, sql: &str, parameters: Option<&[Parameter]>) -> Result<Outcome> {
        let mut guarded = || catch_unwind(AssertUnwindSafe(|| self.script(sql, parameters)));
        let outcome = match sql.len() {
            ..=SHALLOW_SQL_BYTES => guarded(),
            _ => std::thread::scope(|scope| {
                let thread = std::thread::Builder::new().stack_size(DEEP_STACK_BYTES).spawn_scoped(scope, guarded);
                thread.map(|thread| thread.join().flatten())
            })?,
        };
        let outcome = outcome.unwrap_or_else(|panic| {
            let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            Err(error!(
                Internal,
                "slicehouse hit a bug, and the statement changed nothing: {}",
                message.unwrap_or("unknown")
            ))
        });
        if let (Err(_), Some(block)) = (&outcome, &mut self.block) {
            (block.failed, block.transaction) = (true, None);
        }
        if self.block.is_none() {
            self.store.sweep();
        }
        outcome
    }

    fn script(&mut self, sql: &str, parameters: Option<&[Parameter]>) -> Result<Outcome> {
        let started = Instant::now();
        let options = |session: &Self| ParseOptions {
            case_sensitive: session.settings.is_on("enable_case_sensitive_identifier"),
            parameters: parameters.map(<[_]>::len),
        };
        self.settings.zone().use_for_session();
        let values = parameters
            .unwrap_or_default()
            .iter()
            .map(|(ty, text)| sql::bind::parameter(ty.as_deref(), text.as_deref()))
            .collect::<Result<Vec<_>>>()?;
        let mut parsed = (options(self), parse_script(sql, options(self))?);
        let mut outcome = Outcome::command("", 0);
        for index in 0..parsed.1.len() {
            if parsed.0 != options(self) {
                parsed = (options(self), parse_script(sql, options(self))?);
            }
            self.settings.zone().use_for_session();
            outcome = self.statement(&parsed.1[index], &values)?;
        }
        outcome.stats.elapsed = started.elapsed();
        Ok(outcome)
    }

    fn statement(&mut self, parsed: &Parsed, parameters: &[Expr]) -> Result<Outcome> {
        let command = match &parsed.statement {
            Statement::Commit if self.block.as_ref().is_none_or(|block| !block.failed) => {
                self.commit().map(|()| "COMMIT")?
            }
            Statement::Commit | Statement::Rollback => {
                self.block.take().into_iter().for_each(|block| self.settings = block.settings_before);
                "ROLLBACK"
            }
            _ if self.block.as_ref().is_some_and(|block| block.failed) => {
                bail!(
                    Programming,
                    "the current transaction is aborted, and commands are ignored until ROLLBACK ends it"
                )
            }
            &Statement::Begin { read_only } => {
                let (settings_before, settings_after) = (self.settings.clone(), self.settings.clone());
                self.block.get_or_insert(Block {
                    transaction: None,
                    read_only,
                    failed: false,
                    started_at: now(),
                    settings_before,
                    settings_after,
                });
                "BEGIN"
            }
            Statement::Set { name, values, local } => {
                let mut settings = self.settings.clone();
                settings.set(name, values)?;
                match &mut self.block {
                    None if *local => {}
                    Some(block) if !local => {
                        block.settings_after.set(name, values).map(|()| self.settings = settings)?
                    }
                    _ => self.settings = settings,
                }
                "SET"
            }
            _ => return self.transact(parsed, parameters),
        };
        Ok(Outcome::command(command, 0))
    }

    fn commit(&mut self) -> Result<()> {
        let Some(block) = self.block.take() else { return Ok(()) };
        self.settings = block.settings_before;
        if let Some(transaction) = block.transaction {
            let _turn = transaction.has_changes().then(|| self.store.lock_for_writing()).transpose()?;
            transaction.commit(&mut self.store)?;
            self.temporary = transaction.temporary;
        }
        self.settings = block.settings_after;
        Ok(())
    }

    fn transact(&mut self, parsed: &Parsed, parameters: &[Expr]) -> Result<Outcome> {
        let writes = Effect::of(&parsed.statement) == Effect::Writes;
        if writes && self.block.as_ref().is_some_and(|block| block.read_only) {
            bail!(Programming, "the transaction is read-only");
        }
        // A lone statement waits its turn before it takes its snapshot, so it never meets a conflict.
        let _turn =
            (writes && self.block.is_none() && !self.read_only).then(|| self.store.lock_for_writing()).transpose()?;
        let open = self.block.as_mut().and_then(|block| block.transaction.take());
        let mut transaction = open.map_or_else(|| Transaction::begin(&mut self.store, self.temporary.clone()), Ok)?;
        let started_at = now();
        let mut context = Context {
            environment: &self.environment,
            settings: &self.settings,
            history: &mut self.history,
            transaction: &mut transaction,
            parameters,
            in_block: self.block.is_some(),
            read_only: self.read_only,
            started: Instant::now(),
            started_at,
            transaction_started_at: self.block.as_ref().map_or(started_at, |block| block.started_at),
            profile: Default::default(),
            reads_data: false.into(),
        };
        let outcome = context.run(parsed)?;
        if self.read_only && transaction.has_changes() {
            bail!(Programming, "the warehouse was opened read-only");
        }
        match &mut self.block {
            Some(block) => {
                block.transaction = Some(transaction);
                if matches!(parsed.statement, Statement::Truncate(_)) {
                    // TRUNCATE commits, and what follows it is a new transaction.
                    let read_only = block.read_only;
                    self.commit()?;
                    self.statement(&Parsed { statement: Statement::Begin { read_only }, text: String::new() }, &[])?;
                }
            }
            None => {
                transaction.commit(&mut self.store)?;
                self.temporary = transaction.temporary;
            }
        }
        Ok(outcome)
    }
}
