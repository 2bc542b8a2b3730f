//! Statements that change a table's rows.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering};

use columnar::select::rows_where;
use columnar::{Batch, Result, bail};
use expr::cast::{CastMode, cast};
use expr::{Column, Expr};
use parking_lot::Mutex;
use plan::{Node, Plan};
use sql::bind::{ChangePlan, Relation, Target, TargetColumn};
use sql::statement::{Action, Change, Insert};
use storage::{Contents, Deletions, Distribution, LoadSettings, Loader};

use crate::Outcome;
use crate::catalog::{ColumnDefinition, Kind, Object, TableDefinition};
use crate::resolve::Resolver;
use crate::statement::Context;

/// A DISTSTYLE AUTO table is ALL up to this many rows.
pub const AUTO_ALL_ROWS: usize = 100_000;

/// A table about to be written.
pub(crate) struct Destination {
    pub object: Arc<Object>,
    pub target: Target,
    /// For each column, how many IDENTITY values have been given out.
    issued: Vec<Arc<AtomicI64>>,
}

impl Destination {
    fn check_not_null(&self, batch: &Batch) -> Result<()> {
        for (column, values) in self.object.definition.columns().iter().zip(&batch.columns) {
            if column.not_null && values.entries().nulls.is_some() && values.flat().null_count() > 0 {
                bail!(
                    Integrity,
                    "cannot store NULL in the NOT NULL column \"{}\" of table \"{}\"",
                    column.field.name,
                    self.object.name()
                );
            }
        }
        Ok(())
    }
}

impl<'a> Context<'a> {
    pub fn default_value(&self, column: &ColumnDefinition) -> Result<Expr> {
        let Some(text) = &column.default else { return Ok(Expr::null(column.field.ty)) };
        let value = self.bind(|binder| binder.constant(&sql::parse::parse_expression(text)?, "DEFAULT"))?;
        cast(value, column.field.ty, CastMode::Assign)
    }

    pub fn destination(&self, object: Arc<Object>) -> Result<Destination> {
        let columns = &object.hot()?.0.columns;
        let issued: Vec<Arc<AtomicI64>> = columns
            .iter()
            .map(|column| Arc::new(column.identity.map_or(0, |identity| identity.issued).into()))
            .collect();
        let target_column = |(column, issued): (&ColumnDefinition, &Arc<AtomicI64>)| {
            let default = match column.identity {
                Some(identity) => {
                    expr::library::identity(identity.seed, identity.step, issued.clone(), column.field.ty)?
                }
                None => self.default_value(column)?,
            };
            Ok(TargetColumn {
                field: column.field.clone(),
                default,
                accepts_values: column.identity.is_none_or(|identity| identity.accepts_values),
            })
        };
        let target = Target {
            name: object.name().into(),
            columns: columns.iter().zip(&issued).map(target_column).collect::<Result<_>>()?,
        };
        Ok(Destination { object, target, issued })
    }

    pub fn load_settings(&self, object: &Object) -> Result<LoadSettings> {
        (!object.is_temporary()).then(|| self.check_writable()).transpose()?;
        let store = if object.is_temporary() { &self.environment.scratch } else { &self.environment.segments };
        Ok(LoadSettings {
            store: store.clone(),
            workers: self.environment.workers,
            memory: self.environment.memory.limit() / 2,
        })
    }

    /// Gives a table another design, and rewrites its rows if that moves or re-encodes them.
    pub fn redesign(
        &mut self,
        object: &Object,
        change: impl FnOnce(&mut TableDefinition) -> Result<()>,
    ) -> Result<Arc<Object>> {
        let (mut table, old) = (object.hot()?.0.clone(), object.hot()?.1);
        change(&mut table)?;
        let (before, after) = (&old.layout, Arc::new(table.layout(object.id, object.name(), old.layout.slices)));
        let same_encodings = before.columns.iter().zip(&after.columns).all(|(a, b)| a.encoding == b.encoding);
        let unchanged =
            same_encodings && before.distribution == after.distribution && before.sort_key == after.sort_key;
        let contents = if unchanged { object.contents() } else { old.redesign(after, &self.load_settings(object)?)? };
        Ok(self.transaction.put(
            object.id,
            crate::catalog::Definition { kind: Kind::Table(table), ..object.definition.clone() },
            contents,
        ))
    }

    fn distribute(&mut self, object: &Object, rows: usize) -> Result<Arc<Object>> {
        self.redesign(object, |table| {
            table.distribution = if rows > AUTO_ALL_ROWS { Distribution::Even } else { Distribution::All };
            Ok(())
        })
    }

    /// Loads rows that have the table's columns, and returns how many there were.
    pub fn append(&mut self, destination: &Destination, rows: Relation) -> Result<usize> {
        let outputs = rows.outputs();
        let plan = self.optimize(rows.plan, &outputs)?;
        let (table, stored) = destination.object.hot()?;
        let may_grow_out = table.auto_distribution && table.distribution == Distribution::All;
        // The estimate spares a large load from being written twice; the count afterwards decides.
        let object = if may_grow_out {
            self.distribute(&destination.object, stored.live_rows() + planner::estimated_rows(&plan)? as usize)?
        } else {
            destination.object.clone()
        };
        let count = AtomicUsize::new(0);
        let contents = self.load(destination, &object, &plan, &outputs, |batch| {
            count.fetch_add(batch.rows, Ordering::Relaxed);
            Ok(batch)
        })?;
        let rows = contents.live_rows();
        let object = self.store(destination, &object, contents)?;
        may_grow_out.then(|| self.distribute(&object, rows)).transpose()?;
        Ok(count.into_inner())
    }

    /// The table's contents with the rows that `prepare` makes of the plan's.
    fn load(
        &mut self,
        destination: &Destination,
        object: &Object,
        plan: &Plan,
        outputs: &[Column],
        prepare: impl Fn(Batch) -> Result<Batch> + Sync,
    ) -> Result<Contents> {
        let settings = self.load_settings(object)?;
        let loader = Loader::new(object.hot()?.1, &settings);
        let push = |batch| {
            prepare(batch).and_then(|batch| destination.check_not_null(&batch).and_then(|()| loader.push(&batch)))
        };
        self.execute(plan, |executor| executor.for_each(plan, outputs, &push))?;
        loader.finish()
    }

    fn store(&mut self, destination: &Destination, object: &Object, contents: Contents) -> Result<Arc<Object>> {
        let mut definition = object.definition.clone();
        for (column, issued) in definition.columns_mut().into_iter().flatten().zip(&destination.issued) {
            column.identity.iter_mut().for_each(|identity| identity.issued = issued.load(Ordering::Relaxed));
        }
        let merged = storage::HotTable::new(object.hot()?.1.layout.clone(), contents)
            .merge_small_segments(&self.load_settings(object)?)?;
        Ok(self.transaction.put(object.id, definition, merged))
    }

    /// Inserts for each list of parameters. Rows of plain values are loaded together.
    pub fn insert(&mut self, insert: &Insert, lists: &'a [Vec<Expr>]) -> Result<Outcome> {
        let (mut object, mut count) = (self.relation(&insert.table)?, 0);
        if let Some(external) = object.external() {
            if lists.len() > 1 {
                bail!(Programming, "an INSERT into an external table writes files, and takes one list of parameters");
            }
            return self.insert_external(&object, external.clone(), insert);
        }
        let mut lists = lists.iter().peekable();
        while let Some(first) = lists.next() {
            let destination = self.destination(object)?;
            let mut bind = |list: &'a Vec<Expr>| {
                self.parameters = list;
                columnar::task::checkpoint()
                    .and_then(|()| self.bind(|binder| binder.insert(insert, &destination.target)))
            };
            let mut rows = bind(first)?;
            while let Node::Values(_, values) = &mut rows.plan.node
                && let Some(list) = lists.peek()
                && let Node::Values(_, more) = bind(list)?.plan.node
            {
                values.extend(more);
                lists.next();
            }
            count += self.append(&destination, rows)?;
            object = self.relation(&insert.table)?;
        }
        Ok(Outcome::command("INSERT", count))
    }

    pub fn bind_change(&self, change: &Change, destination: &Destination) -> Result<ChangePlan> {
        self.bind(|binder| binder.change(change, &destination.target, Resolver::new(self).open(&destination.object)?))
    }

    pub fn change(&mut self, change: &Change) -> Result<Outcome> {
        let object = self.relation(&change.table)?;
        let table = object.hot()?.1.clone();
        let destination = self.destination(object.clone())?;
        let ChangePlan { plan, row_id, written } = self.bind_change(change, &destination)?;
        let outputs = [vec![row_id], written].concat();
        let plan = self.optimize(plan, &outputs)?;
        let (command, one_match_only) = match change.action {
            Action::Update(_) => ("UPDATE", self.settings.is_on("error_on_nondeterministic_update")),
            Action::Delete => ("DELETE", false),
            _ => ("MERGE", true),
        };
        let (deletions, count) = (Mutex::new(Deletions::new(&table.contents)), AtomicUsize::new(0));
        let mut contents = self.load(&destination, &object, &plan, &outputs, |mut batch| {
            let ids = batch.columns[0].flat();
            let mut deletions = deletions.lock();
            let mut rows = rows_where(batch.rows, |row| !ids.is_valid(row) || deletions.mark(ids.ints()[row]));
            drop(deletions);
            if one_match_only && rows.len() < batch.rows {
                bail!(
                    Data,
                    "found multiple matches for one row of \"{}\": more than one source row would change it",
                    object.name()
                );
            }
            count.fetch_add(rows.len(), Ordering::Relaxed);
            let Some(written) = batch.columns.get(1).map(columnar::Vector::flat) else {
                return Ok(Batch { columns: Vec::new(), rows: 0 });
            };
            rows.retain(|&row| written.ints()[row as usize] != 0);
            batch.columns.drain(..2);
            Ok(batch.take(&rows))
        })?;
        deletions.into_inner().apply(&mut contents);
        let (count, rows) = (count.into_inner(), contents.live_rows());
        if count > 0 {
            let object = self.store(&destination, &object, contents)?;
            let table = object.hot()?.0;
            (table.auto_distribution && table.distribution == Distribution::All)
                .then(|| self.distribute(&object, rows))
                .transpose()?;
        }
        Ok(Outcome::command(command, count))
    }

    pub fn truncate(&mut self, name: &[String]) -> Result<()> {
        let object = self.relation(name)?;
        object.hot()?;
        self.transaction.refill(&object, Contents::default());
        Ok(())
    }
}
