//! Hands each statement to the module that knows it.

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};

use columnar::{Field, Result, SqlType, bail};
use expr::Expr;
use sql::bind::Binder;
use sql::parse::Parsed;
use sql::statement::{ObjectKind, Statement};

use crate::Outcome;
use crate::catalog::Id;
use crate::resolve::Resolver;
use crate::runner::Runner;
use crate::script::Frames;
use crate::transaction::Transaction;

/// Everything that one statement may use.
pub(crate) struct Context<'a> {
    pub runner: Runner,
    pub frames: &'a Frames,
    pub transaction: &'a mut Transaction,
    pub parameters: &'a [Expr],
    /// Whether it runs between BEGIN and COMMIT.
    pub in_block: bool,
    pub transaction_started_at: i64,
    pub inputs: RefCell<Inputs>,
}

/// What a statement's names turned out to mean.
#[derive(Default)]
pub(crate) struct Inputs {
    /// Whether it names anything but system views.
    pub reads_data: bool,
    /// Whether it reads something without a version: a frame, a system view, the clock.
    pub may_change: bool,
    pub versions: Vec<(Id, u64)>,
    pub view_texts: Vec<String>,
}

impl Deref for Context<'_> {
    type Target = Runner;

    fn deref(&self) -> &Runner {
        &self.runner
    }
}

impl DerefMut for Context<'_> {
    fn deref_mut(&mut self) -> &mut Runner {
        &mut self.runner
    }
}

#[derive(PartialEq, Eq)]
pub(crate) enum Effect {
    Reads,
    Writes,
}

impl Effect {
    pub fn of(statement: &Statement) -> Self {
        use Statement::*;
        match statement {
            Query(_) | Explain { .. } | Unload(_) | Show(_) | Lock(_) | AnalyzeCompression { .. } | Permissions(_) => {
                Self::Reads
            }
            _ => Self::Writes,
        }
    }
}

impl<'a> Context<'a> {
    pub fn bind<T>(&self, bind: impl FnOnce(&mut Binder) -> Result<T>) -> Result<T> {
        bind(&mut Binder::new(&Resolver::new(self), self.parameters))
    }

    /// Runs a statement for each list of parameters, and enters it in the history if Redshift would call it a query.
    pub fn run(mut self, parsed: &Parsed, lists: &'a [Vec<Expr>]) -> Result<Outcome> {
        use Statement::*;
        let outcome = match &parsed.statement {
            Insert(insert) => self.insert(insert, lists),
            Query(_) => bail!(Programming, "a query takes one list of parameters"),
            statement => lists.iter().try_fold(Outcome::command("", 0), |before, list| {
                self.parameters = list;
                self.dispatch(statement).map(|outcome| Outcome { rows: before.rows + outcome.rows, ..outcome })
            }),
        };
        let command = match &parsed.statement {
            Copy(_) => "COPY",
            Unload(_) => "UNLOAD",
            CreateTable(create) if create.query.is_some() => "",
            CreateExternalTable(create) if create.query.is_some() => "",
            Explain { analyze: true, .. } if self.inputs.borrow().reads_data => "",
            Insert(_) | Change(_) | Offload(_) => "",
            _ => return outcome,
        };
        self.log(command, &parsed.text, outcome)
    }

    fn dispatch(&mut self, statement: &Statement) -> Result<Outcome> {
        use Statement::*;
        let done = |command: &'static str| move |()| Outcome::command(command, 0);
        match statement {
            Explain { analyze, statement } => self.explain(statement, *analyze),
            Change(change) => self.change(change),
            Copy(copy) => self.copy(copy),
            Unload(unload) => self.unload(unload),
            Offload(offload) => self.offload(offload),
            Truncate(name) => self.truncate(name).map(done("TRUNCATE TABLE")),
            CreateSchema { name, if_not_exists, external } => {
                self.create_schema(name, *if_not_exists, external.as_ref()).map(done("CREATE SCHEMA"))
            }
            RenameSchema { name, to } => self.rename_schema(name, to).map(done("ALTER SCHEMA")),
            CreateTable(create) => self.create_table(create),
            CreateExternalTable(create) => self.create_external_table(create),
            CreateView(create) => self.create_view(create).map(done("CREATE VIEW")),
            AlterTable(name, alterations) => self.alter_table(name, alterations).map(done("ALTER TABLE")),
            Drop { kind, names, if_exists, cascade, with_database } => {
                self.drop_objects(*kind, names, *if_exists, *cascade, *with_database).map(done(match kind {
                    ObjectKind::Schema => "DROP SCHEMA",
                    ObjectKind::View => "DROP VIEW",
                    _ => "DROP TABLE",
                }))
            }
            Comment { kind, name, text } => self.comment(*kind, name, text.clone()).map(done("COMMENT")),
            // The commit will check that nobody changed these tables in the meantime.
            Lock(names) => names
                .iter()
                .try_for_each(|name| self.relation(name).map(|table| self.transaction.note_read(table.id)))
                .map(done("LOCK TABLE")),
            Show(name) if name == "all" => {
                let rows: Vec<_> = self.settings.all().map(|(name, value)| vec![name.into(), value.into()]).collect();
                Outcome::table("SHOW", &["name", "setting"].map(|name| Field::new(name, SqlType::TEXT)), &rows)
            }
            Show(name) => {
                Outcome::table("SHOW", &[Field::new(name, SqlType::TEXT)], &[vec![self.settings.get(name)?.into()]])
            }
            Vacuum { kind, table, threshold } => self.vacuum(*kind, table.as_ref(), *threshold).map(done("VACUUM")),
            Analyze { table, columns } => self.analyze(table.as_ref(), columns).map(done("ANALYZE")),
            AnalyzeCompression { table, columns, rows } => self.analyze_compression(table.as_ref(), columns, *rows),
            Permissions(command) => Ok(Outcome::command(command, 0)),
            Named(_) | Query(_) | Insert(_) | Begin { .. } | Commit | Rollback | Set { .. } => {
                bail!(Internal, "this statement is run before it gets here")
            }
        }
    }

    /// For changes that the commit comes too late to refuse.
    pub fn check_writable(&self) -> Result<()> {
        if self.environment.read_only {
            bail!(Programming, "the warehouse was opened read-only");
        }
        Ok(())
    }

    pub fn outside_block(&self, what: &str) -> Result<()> {
        if self.in_block {
            bail!(Programming, "{what} cannot run inside a transaction block");
        }
        Ok(())
    }
}
