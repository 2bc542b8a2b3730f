//! Runs the statements of a script, keeping the open transaction, the settings and the temporary objects.

use std::collections::HashMap;
use std::sync::Arc;

use columnar::source::Table;
use columnar::task::{Task, checkpoint};
use columnar::{Result, bail};
use expr::Expr;
use expr::text::datetime::now;
use sql::parse::{ParseOptions, Parsed, parse_script};
use sql::statement::Statement;

use crate::catalog::{Kind, Objects, Store};
use crate::guard::guarded;
use crate::named::{Cursor, Prepared};
use crate::query::Query;
use crate::runner::Runner;
use crate::session::Environment;
use crate::settings::Settings;
use crate::statement::{Context, Effect};
use crate::transaction::Transaction;
use crate::{Outcome, Parameter};

pub(crate) type Frames = HashMap<String, Arc<dyn Table>>;

#[derive(Clone, Copy)]
pub enum Arguments<'a> {
    None,
    Once(&'a [Parameter]),
    /// The statement runs for each list, all in one transaction.
    Many(&'a [Vec<Parameter>]),
    /// For `$1` and so on.
    Numbered(&'a [Parameter]),
    /// As those, for a statement that is only asked what columns it would return.
    Described(&'a [Parameter]),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    Idle,
    InTransaction,
    Failed,
}

pub(crate) enum Step {
    Done(Outcome),
    /// Bound, and yet to run.
    Query(Box<Query>),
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
    cursors: HashMap<String, Cursor>,
}

pub(crate) struct State {
    store: Store,
    environment: Arc<Environment>,
    pub settings: Settings,
    pub prepared: HashMap<String, Prepared>,
    temporary: Arc<Objects>,
    pub frames: Frames,
    block: Option<Block>,
}

fn aborted() -> columnar::Error {
    columnar::error!(Programming, "the current transaction is aborted, and commands are ignored until ROLLBACK ends it")
}

impl State {
    pub fn new(store: Store, environment: Environment) -> Self {
        let (settings, prepared, temporary, frames) = Default::default();
        Self { store, environment: Arc::new(environment), settings, prepared, temporary, frames, block: None }
    }

    pub fn folded(&self, name: &str) -> String {
        if self.settings.is_on("enable_case_sensitive_identifier") { name.into() } else { name.to_ascii_lowercase() }
    }

    pub fn standing(&self) -> Standing {
        self.block
            .as_ref()
            .map_or(Standing::Idle, |block| if block.failed { Standing::Failed } else { Standing::InTransaction })
    }

    /// `None` outside a transaction block.
    pub fn cursors(&mut self) -> Option<&mut HashMap<String, Cursor>> {
        self.block.as_mut().map(|block| &mut block.cursors)
    }

    /// Tells the open transaction block from later ones.
    pub fn block_id(&self) -> Option<i64> {
        self.block.as_ref().map(|block| block.started_at)
    }

    pub fn abort(&mut self, id: i64) {
        if let Some(block) = self.block.as_mut().filter(|block| block.started_at == id) {
            (block.failed, block.transaction) = (true, None);
            block.cursors.clear();
        }
    }

    /// How much SQL a statement may bring in by naming views.
    pub fn view_bytes(&mut self) -> Result<usize> {
        let (stored, open) =
            (self.store.snapshot()?.objects, self.block.as_ref().and_then(|block| block.transaction.as_ref()));
        let objects =
            stored.values().chain(self.temporary.values()).chain(open.into_iter().flat_map(Transaction::objects));
        Ok(objects
            .map(|object| if let Kind::View(view) = &object.definition.kind { view.query.len() } else { 0 })
            .sum())
    }

    /// Runs all but a last statement that is a query.
    pub fn script(&mut self, sql: &str, arguments: Arguments, task: &Task) -> Result<Step> {
        self.sweep();
        let last = guarded(|| self.statements(sql, arguments, task));
        if let Some(block) = self.block_id().filter(|_| last.is_err() && !matches!(arguments, Arguments::Described(_)))
        {
            self.abort(block);
        }
        if !matches!(last, Ok(Step::Query(_))) {
            self.sweep();
        }
        last
    }

    fn sweep(&mut self) {
        if self.block.is_none() {
            self.store.sweep();
        }
    }

    fn statements(&mut self, sql: &str, arguments: Arguments, task: &Task) -> Result<Step> {
        let lists: Vec<&[Parameter]> = match arguments {
            Arguments::None => vec![&[]],
            Arguments::Once(parameters) | Arguments::Numbered(parameters) | Arguments::Described(parameters) => {
                vec![parameters]
            }
            Arguments::Many([]) => return Ok(Step::Done(Outcome::command("", 0))),
            Arguments::Many(lists) => lists.iter().map(Vec::as_slice).collect(),
        };
        if let Some(uneven) = lists.iter().position(|list| list.len() != lists[0].len()) {
            bail!(
                Programming,
                "parameter list {} has {} values, and the first has {}",
                uneven + 1,
                lists[uneven].len(),
                lists[0].len()
            );
        }
        let options = |state: &Self| ParseOptions {
            case_sensitive: state.settings.is_on("enable_case_sensitive_identifier"),
            parameters: matches!(arguments, Arguments::Once(_) | Arguments::Many(_)).then_some(lists[0].len()),
        };
        self.settings.zone().use_for_session();
        let bind = |list: &&[Parameter]| {
            checkpoint()?;
            list.iter().map(|(ty, text)| sql::bind::parameter(ty.as_deref(), text.as_deref())).collect()
        };
        let values = lists.iter().map(bind).collect::<Result<Vec<Vec<_>>>>()?;
        let mut parsed = (options(self), parse_script(sql, options(self))?);
        if values.len() > 1 && parsed.1.len() > 1 {
            bail!(Programming, "several lists of parameters go with one statement, not with a script");
        }
        let mut last = Step::Done(Outcome::command("", 0));
        for index in 0..parsed.1.len() {
            last.finish()?;
            if parsed.0 != options(self) {
                parsed = (options(self), parse_script(sql, options(self))?);
            }
            self.settings.zone().use_for_session();
            task.limit(self.settings.timeout());
            checkpoint()?;
            last = match arguments {
                Arguments::Described(_) => {
                    Step::Done(Outcome::empty("", &self.describe(&parsed.1[index], &values[0])?))
                }
                _ => self.statement(&parsed.1[index], &values)?,
            };
        }
        Ok(last)
    }

    pub fn statement(&mut self, parsed: &Parsed, parameters: &[Vec<Expr>]) -> Result<Step> {
        let command = match &parsed.statement {
            Statement::Commit if self.block.as_ref().is_none_or(|block| !block.failed) => {
                self.commit().map(|()| "COMMIT")?
            }
            Statement::Commit | Statement::Rollback => {
                self.block.take().into_iter().for_each(|block| self.settings = block.settings_before);
                "ROLLBACK"
            }
            _ if self.standing() == Standing::Failed => return Err(aborted()),
            Statement::Named(named) => return self.named(named, parameters),
            &Statement::Begin { read_only } => {
                self.begin(read_only);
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
        Ok(Step::Done(Outcome::command(command, 0)))
    }

    fn begin(&mut self, read_only: bool) {
        let (settings_before, settings_after) = (self.settings.clone(), self.settings.clone());
        self.block.get_or_insert(Block {
            transaction: None,
            read_only,
            failed: false,
            started_at: now(),
            settings_before,
            settings_after,
            cursors: HashMap::new(),
        });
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

    /// The open block's, which is to be put back, or a new one.
    fn take_transaction(&mut self) -> Result<Transaction> {
        let open = self.block.as_mut().and_then(|block| block.transaction.take());
        open.map_or_else(|| Transaction::begin(&mut self.store, self.temporary.clone()), Ok)
    }

    fn context<'a>(&'a self, transaction: &'a mut Transaction, parameters: &'a [Expr]) -> Context<'a> {
        let runner = Runner::new(&self.environment, &self.settings);
        Context {
            frames: &self.frames,
            transaction,
            parameters,
            in_block: self.block.is_some(),
            transaction_started_at: self.block.as_ref().map_or(runner.started_at, |block| block.started_at),
            inputs: Default::default(),
            runner,
        }
    }

    /// For binding something without running it.
    pub fn inspect<T>(&mut self, parameters: &[Expr], job: impl FnOnce(&Context) -> Result<T>) -> Result<T> {
        if self.standing() == Standing::Failed {
            return Err(aborted());
        }
        let mut transaction = self.take_transaction()?;
        let found = job(&self.context(&mut transaction, parameters));
        if let Some(block) = &mut self.block {
            block.transaction = Some(transaction);
        }
        found
    }

    fn transact(&mut self, parsed: &Parsed, parameters: &[Vec<Expr>]) -> Result<Step> {
        let writes = Effect::of(&parsed.statement) == Effect::Writes;
        if writes && self.block.as_ref().is_some_and(|block| block.read_only) {
            bail!(Programming, "the transaction is read-only");
        }
        // A lone statement waits its turn before it takes its snapshot, so it never meets a conflict.
        let _turn = (writes && self.block.is_none() && !self.environment.read_only)
            .then(|| self.store.lock_for_writing())
            .transpose()?;
        let mut transaction = self.take_transaction()?;
        let context = self.context(&mut transaction, &parameters[0]);
        let step = match &parsed.statement {
            Statement::Query(query) if parameters.len() == 1 => {
                Step::Query(Box::new(context.into_query(query, parsed)?))
            }
            _ => Step::Done(context.run(parsed, parameters)?),
        };
        if self.environment.read_only && transaction.has_changes() {
            bail!(Programming, "the warehouse was opened read-only");
        }
        // A statement that was stopped near its end must not commit.
        checkpoint()?;
        match &mut self.block {
            Some(block) => {
                block.transaction = Some(transaction);
                if matches!(parsed.statement, Statement::Truncate(_)) {
                    // TRUNCATE commits, and what follows it is a new transaction.
                    let read_only = block.read_only;
                    self.commit()?;
                    self.begin(read_only);
                }
            }
            None => {
                transaction.commit(&mut self.store)?;
                self.temporary = transaction.temporary;
            }
        }
        Ok(step)
    }
}
