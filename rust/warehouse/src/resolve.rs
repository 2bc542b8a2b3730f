//! Finds what names mean: through the search path, or as a view was bound to them.

use std::cell::RefCell;
use std::collections::HashSet;
use std::sync::Arc;

use columnar::{Result, SqlType, bail, error, suggestion, unsupported};
use expr::calendar::{MICROS_PER_DAY, MICROS_PER_SECOND, split};
use expr::cast::{CastMode, cast};
use expr::{Column, Expr};
use sql::bind::{Binder, Catalog, Relation};

use crate::catalog::{Binding, Id, Kind, Object, TEMPORARY_SCHEMA, ViewDefinition};
use crate::statement::Context;
use crate::{DATABASE, USER, system};

const VIEW_DEPTH_LIMIT: usize = 100;
/// A view is bound anew wherever it is named.
const VIEW_USE_LIMIT: usize = 5000;

/// A name's schema, if it has one, and its last part.
pub fn split_name(name: &[String]) -> Result<(Option<&str>, &str)> {
    match name {
        [name] => Ok((None, name)),
        [schema, name] => Ok((Some(schema), name)),
        [database, schema, name] if database == DATABASE => Ok((Some(schema), name)),
        [database, _, _] => {
            bail!(Programming, "database \"{database}\" does not exist; a warehouse is the one database \"{DATABASE}\"")
        }
        _ => bail!(Programming, "the name {} has too many parts", name.join(".")),
    }
}

impl Context<'_> {
    pub fn schema(&self, name: &str) -> Result<Arc<Object>> {
        let near = || {
            suggestion(
                name,
                self.transaction
                    .objects()
                    .filter(|object| object.definition.schema.is_none())
                    .map(|schema| schema.name()),
            )
        };
        self.transaction
            .find(None, name)
            .ok_or_else(|| error!(Programming, "schema \"{name}\" does not exist{}", near()))
    }

    pub fn schema_of(&self, object: &Object) -> Option<Arc<Object>> {
        self.transaction.get(object.definition.schema?)
    }

    pub fn schema_name(&self, object: &Object) -> String {
        self.schema_of(object).map_or("pg_temp".into(), |schema| schema.name().into())
    }

    /// The ordinary schemas of the search path.
    pub fn search_path(&self) -> impl Iterator<Item = Arc<Object>> {
        self.settings
            .search_path()
            .filter_map(|name| self.transaction.find(None, name))
            .filter(|schema| matches!(schema.definition.kind, Kind::Schema))
    }

    pub fn find_relation(&self, name: &[String]) -> Result<Option<Arc<Object>>> {
        let (schema, name) = split_name(name)?;
        let named = schema.and_then(|schema| self.transaction.find(None, schema));
        if let Some((schema, database)) = named.as_ref().zip(self.glue_of(named.as_deref())?) {
            return database.table(schema, name);
        }
        let schemas: Vec<Id> = match schema {
            Some("pg_temp") => vec![TEMPORARY_SCHEMA],
            Some(_) => named.map(|schema| schema.id).into_iter().collect(),
            None => [TEMPORARY_SCHEMA].into_iter().chain(self.search_path().map(|schema| schema.id)).collect(),
        };
        Ok(schemas.into_iter().find_map(|schema| self.transaction.find(Some(schema), name)))
    }

    pub fn relation(&self, name: &[String]) -> Result<Arc<Object>> {
        if let [only] = name
            && self.frames.contains_key(only)
        {
            bail!(Programming, "\"{only}\" is registered data, which cannot be changed; copy it with CREATE TABLE AS");
        }
        let found = self.find_relation(name)?;
        split_name(name)?.0.filter(|_| found.is_none()).map(|schema| self.schema(schema)).transpose()?;
        found.ok_or_else(|| {
            error!(Programming, "relation \"{}\" does not exist{}", name.join("."), self.nearest_relation(name))
        })
    }

    fn nearest_relation(&self, name: &[String]) -> String {
        let (last, relations) =
            (&name[name.len() - 1], || self.transaction.objects().filter(|object| object.definition.schema.is_some()));
        if let Some(elsewhere) = relations().find(|object| object.name() == last) {
            return format!("; did you mean \"{}.{last}\"?", self.schema_name(elsewhere));
        }
        suggestion(last, relations().map(|object| object.name()).chain(self.frames.keys().map(String::as_str)))
    }

    /// The schema that a new table or view goes into, and its name there.
    pub fn home<'n>(&self, name: &'n [String], temporary: bool) -> Result<(Id, &'n str)> {
        let (schema, name) = split_name(name)?;
        let schema = match (schema, temporary || name.starts_with('#')) {
            (None, true) => return Ok((TEMPORARY_SCHEMA, name)),
            (Some(_), true) => bail!(Programming, "a temporary table or view cannot name a schema"),
            (Some(schema), false) => self.schema(schema)?,
            (None, false) => self
                .search_path()
                .next()
                .ok_or_else(|| error!(Programming, "no schema on the search_path exists to create \"{name}\" in"))?,
        };
        if !matches!(schema.definition.kind, Kind::Schema) {
            bail!(Programming, "\"{}\" is an external schema, which holds only external tables", schema.name());
        }
        Ok((schema.id, name))
    }
}

/// How names are looked up.
enum Mode<'a> {
    Current,
    /// For a new view: noting each relation, with the plan's columns for its own.
    Recording(RefCell<Vec<(Binding, Vec<Column>)>>),
    Bound(&'a [Binding]),
    /// For a late-binding view, whose tables must name their schemas.
    Late,
}

pub struct Resolver<'a> {
    context: &'a Context<'a>,
    mode: Mode<'a>,
    depth: usize,
}

impl<'a> Resolver<'a> {
    pub fn new(context: &'a Context<'a>) -> Self {
        Self { context, mode: Mode::Current, depth: 0 }
    }

    /// Binds a new view's query, and says what it depends on.
    pub fn record(context: &'a Context<'a>, query: &sql::ast::Query) -> Result<(Relation, Vec<Binding>)> {
        let resolver = Self { mode: Mode::Recording(RefCell::default()), ..Self::new(context) };
        let relation = Binder::new(&resolver, &[]).query(query)?;
        let mut read = HashSet::new();
        relation.plan.visit(&mut |node| read.extend(node.reads()));
        let Mode::Recording(recorded) = resolver.mode else { unreachable!("the mode does not change") };
        let with_uses = |(mut binding, columns): (Binding, Vec<Column>)| {
            binding.used = binding
                .columns
                .iter()
                .zip(columns)
                .filter(|(_, column)| read.contains(column))
                .map(|((_, id), _)| *id)
                .collect();
            binding
        };
        Ok((relation, recorded.into_inner().into_iter().map(with_uses).collect()))
    }

    pub fn open(&self, object: &Object) -> Result<Relation> {
        self.context.transaction.note_read(object.id);
        self.context.inputs.borrow_mut().versions.push((object.id, object.version));
        let schema = self.context.schema_name(object);
        let relation = match &object.definition.kind {
            Kind::View(view) => self.view(object.name(), view)?,
            Kind::ExternalTable(external) => {
                let mut relation = self.scan(Arc::new(self.context.external_table(object, external)?));
                relation.hidden.retain(|(name, _)| {
                    !name.starts_with('$') || self.context.settings.is_on("spectrum_enable_pseudo_columns")
                });
                Relation { serializes: self.context.settings.is_on("json_serialization_enable"), ..relation }
            }
            _ => self.scan(object.hot()?.1.clone()),
        };
        Ok(Relation { schema: Some(schema), ..relation })
    }

    fn scan(&self, table: Arc<dyn columnar::source::Table>) -> Relation {
        self.context.inputs.borrow_mut().reads_data = true;
        Relation::scan(table)
    }

    fn view(&self, name: &str, view: &ViewDefinition) -> Result<Relation> {
        if self.depth >= VIEW_DEPTH_LIMIT {
            bail!(
                Programming,
                "view \"{name}\" refers to itself, or views are nested more than {VIEW_DEPTH_LIMIT} deep"
            );
        }
        if self.context.inputs.borrow().view_texts.len() >= VIEW_USE_LIMIT {
            bail!(
                Programming,
                "the statement uses views too many times, counting those within views: the limit is {VIEW_USE_LIMIT}"
            );
        }
        let inner = Resolver {
            context: self.context,
            mode: if view.late_binding { Mode::Late } else { Mode::Bound(&view.bindings) },
            depth: self.depth + 1,
        };
        self.context.inputs.borrow_mut().view_texts.push(view.query.clone());
        let relation = Binder::new(&inner, &[]).query(&*sql::parse::parse_query(&view.query, view.case_sensitive)?);
        let mut relation = relation.map_err(|cause| sql::parse::point_out(cause, &view.query))?;
        relation.rename(view.columns.iter().map(|column| column.field.name.clone()), name)?;
        Ok(relation)
    }

    fn bound(&self, binding: &Binding) -> Result<Relation> {
        let object = self
            .context
            .transaction
            .get(binding.object)
            .ok_or_else(|| error!(Programming, "relation \"{}\" does not exist", binding.written.join(".")))?;
        let mut relation = self.open(&object)?;
        let current = |id: u32| {
            object
                .definition
                .columns()
                .iter()
                .position(|column| column.id == id)
                .map(|position| relation.columns[position].1.clone())
        };
        relation.columns =
            binding.columns.iter().filter_map(|(name, id)| Some((name.clone(), current(*id)?))).collect();
        Ok(Relation {
            schema: split_name(&binding.written)?.0.map(String::from).or(relation.schema),
            hidden: Vec::new(),
            ..relation
        })
    }
}

impl Catalog for Resolver<'_> {
    fn relation(&self, name: &[String]) -> Result<Relation> {
        let (context, (schema, last)) = (self.context, split_name(name)?);
        if let Mode::Bound(bindings) = self.mode
            && let Some(binding) = bindings.iter().find(|binding| binding.written == name)
        {
            return self.bound(binding);
        }
        match (context.frames.get(last).filter(|_| schema.is_none()), &self.mode) {
            (Some(frame), Mode::Current) => {
                context.inputs.borrow_mut().may_change = true;
                return Ok(self.scan(frame.clone()));
            }
            (Some(_), Mode::Recording(_)) => {
                bail!(Programming, "a view cannot read the registered data \"{last}\"; copy it with CREATE TABLE AS")
            }
            _ => {}
        }
        let found = context.find_relation(name)?;
        if found.is_none()
            && let Some(view) = system::view(context, schema, last)?
        {
            context.inputs.borrow_mut().may_change = true;
            return Ok(Relation { schema: schema.map(String::from), ..Relation::scan(view) });
        }
        if matches!(self.mode, Mode::Late) && schema.is_none() {
            bail!(
                Programming,
                "all the relation names in a late-binding view must be qualified by their schema, and \"{last}\" is not"
            );
        }
        let object = found.map_or_else(|| context.relation(name), Ok)?;
        let mut relation = self.open(&object)?;
        relation.hidden.retain(|_| object.table.is_none());
        if let Mode::Recording(recorded) = &self.mode {
            if matches!(
                &object.definition.kind,
                Kind::ExternalTable(_) | Kind::View(ViewDefinition { late_binding: true, .. })
            ) {
                bail!(
                    Programming,
                    "a view over the external table or late-binding view \"{last}\" needs WITH NO SCHEMA BINDING"
                );
            }
            let columns =
                object.definition.columns().iter().map(|column| (column.field.name.clone(), column.id)).collect();
            recorded.borrow_mut().push((
                Binding { written: name.to_vec(), object: object.id, columns, used: Vec::new() },
                relation.outputs(),
            ));
        }
        Ok(relation)
    }

    fn files(&self, location: &str, options: &[(String, String)]) -> Result<Relation> {
        Ok(self.scan(Arc::new(self.context.path_table(location, options)?)))
    }

    fn session_value(&self, function: &str, args: &[Expr]) -> Result<Option<Expr>> {
        let context = self.context;
        if let Some(value) = system::function(context, function, args)? {
            context.inputs.borrow_mut().may_change = true;
            return Ok(Some(value));
        }
        let (zone, history) = (expr::zone::TimeZoneRule::session(), context.environment.history.lock());
        let copy = history.last_copy;
        let text = |text: &str| Expr::literal(text, SqlType::Varchar(text.len().max(1) as u32));
        let id = |id: Option<usize>| Expr::literal(id.map_or(-1, |id| id as i64), SqlType::Integer);
        let transaction_start = zone.to_local(context.transaction_started_at);
        let value = match (function, args) {
            ("getdate", []) => Expr::literal(
                zone.to_local(context.started_at) / MICROS_PER_SECOND * MICROS_PER_SECOND,
                SqlType::Timestamp,
            ),
            ("sysdate" | "localtimestamp", []) => Expr::literal(transaction_start, SqlType::Timestamp),
            ("now" | "current_timestamp", []) => Expr::literal(context.transaction_started_at, SqlType::TimestampTz),
            ("current_date", []) => Expr::literal(split(transaction_start).0, SqlType::Date),
            ("current_time", []) => Expr::literal(context.transaction_started_at % MICROS_PER_DAY, SqlType::TimeTz),
            ("localtime", []) => Expr::literal(split(transaction_start).1, SqlType::Time),
            ("current_database", []) => text(DATABASE),
            ("current_user" | "user" | "session_user", []) => text(USER),
            ("current_schema", []) => {
                context.search_path().next().map_or(Expr::null(SqlType::TEXT), |schema| text(schema.name()))
            }
            ("version", []) => {
                text(concat!("PostgreSQL 8.0.2 dialect, as in Redshift, on slicehouse ", env!("CARGO_PKG_VERSION")))
            }
            ("pg_backend_pid", []) => id(Some(context.environment.pid as usize)),
            ("pg_last_query_id" | "last_user_query_id", []) => id(history.last_id()),
            ("pg_last_copy_id", []) => id(copy.map(|(id, _)| id)),
            ("pg_last_copy_count", []) => Expr::bigint(copy.map_or(0, |(_, rows)| rows as i64)),
            ("current_setting", [name]) => {
                match cast(name.clone(), SqlType::TEXT, CastMode::Assign)?.as_literal().and_then(|name| name.as_text())
                {
                    Some(name) => text(context.settings.get(&name.to_ascii_lowercase())?),
                    None => unsupported!("CURRENT_SETTING of a name that is not a constant"),
                }
            }
            ("pg_last_unload_id", []) => id(history.last_unload.map(|(id, _)| id)),
            ("pg_last_unload_count", []) => Expr::bigint(history.last_unload.map_or(0, |(_, rows)| rows as i64)),
            _ => return Ok(None),
        };
        context.inputs.borrow_mut().may_change = true;
        Ok(Some(value))
    }
}
