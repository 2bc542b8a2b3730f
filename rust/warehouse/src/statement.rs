//! Hands each statement to the module that knows it.

use std::time::Instant;

use columnar::{Field, Result, SqlType, bail};
use expr::Expr;
use sql::parse::Parsed;
use sql::statement::Statement;

use crate::Outcome;
use crate::history::{History, Profile};
use crate::session::Environment;
use crate::settings::Settings;
use crate::transaction::Transaction;

/// Everything that one statement may use.
pub(crate) struct Context<'a> {
    pub environment: &'a Environment,
    pub settings: &'a Settings,
    pub history: &'a mut History,
    pub transaction: &'a mut Transaction,
    pub parameters: &'a [Expr],
    /// Whether it runs between BEGIN and COMMIT.
    pub in_block: bool,
    pub read_only: bool,
    pub started: Instant,
    /// Microseconds since 1970.
    pub started_at: i64,
    pub transaction_started_at: i64,
    pub profile: Profile,
    /// Whether it names anything but system views.
    pub reads_data: std::cell::Cell<bool>,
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
            Query(_) | Explain { .. } | Show(_) | Lock(_) | AnalyzeCompression { .. } | Permissions(_) => Self::Reads,
            _ => Self::Writes,
        }
    }
}

impl Context<'_> {
    /// Runs a statement, and enters it in the history if Redshift would call it a query.
    pub fn run(&mut self, parsed: &Parsed) -> Result<Outcome> {
        use Statement::*;
        let mut outcome = self.dispatch(&parsed.statement);
        let is_query = match &parsed.statement {
            CreateTable(create) => create.query.is_some(),
            // Looking at the history is not part of it, so that pg_last_query_id() can be asked twice.
            Query(_) | Explain { analyze: true, .. } => self.reads_data.get(),
            statement => matches!(statement, Insert(_) | Change(_) | Copy(_)),
        };
        if is_query {
            let rows = outcome.as_ref().ok().map(|outcome| outcome.rows);
            let stats = self.history.record(
                parsed,
                self.settings.value("query_group"),
                self.started_at,
                rows,
                std::mem::take(&mut self.profile),
            );
            outcome.iter_mut().for_each(|outcome| outcome.stats = stats);
        }
        outcome
    }

    fn dispatch(&mut self, statement: &Statement) -> Result<Outcome> {
        use Statement::*;
        let done = |command: &'static str| move |()| Outcome::command(command, 0);
        match statement {
            Query(query) => self.select(query),
            Explain { analyze, statement } => self.explain(statement, *analyze),
            Insert(insert) => self.insert(insert),
            Change(change) => self.change(change),
            Copy(copy) => self.copy(copy),
            Truncate(name) => self.truncate(name).map(done("TRUNCATE TABLE")),
            CreateSchema { name, if_not_exists, external } => {
                self.create_schema(name, *if_not_exists, external.as_ref()).map(done("CREATE SCHEMA"))
            }
            RenameSchema { name, to } => self.rename_schema(name, to).map(done("ALTER SCHEMA")),
            CreateTable(create) => self.create_table(create),
            CreateExternalTable(create) => self.create_external_table(create).map(done("CREATE EXTERNAL TABLE")),
            CreateView(create) => self.create_view(create).map(done("CREATE VIEW")),
            AlterTable(name, alterations) => self.alter_table(name, alterations).map(done("ALTER TABLE")),
            Drop { kind, names, if_exists, cascade } => {
                self.drop_objects(*kind, names, *if_exists, *cascade).map(done("DROP"))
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
            Begin { .. } | Commit | Rollback | Set { .. } => bail!(Internal, "the session runs this statement itself"),
        }
    }

    pub fn outside_block(&self, what: &str) -> Result<()> {
        if self.in_block {
            bail!(Programming, "{what} cannot run inside a transaction block");
        }
        Ok(())
    }
}
