//! CREATE TABLE, in all its forms.

use columnar::{Field, Result, SqlType, bail, error, unsupported};
use plan::{Node, Plan};
use sql::bind::Relation;
use sql::statement::{self, CreateTable, Design, Element, Sorting};
use storage::{Distribution, SortKey};

use super::check_columns;
use super::design::apply_design;
use crate::Outcome;
use crate::catalog::{
    ColumnDefinition, Constraint, ConstraintKind, Definition, Identity, Kind, Object, TableDefinition, check_encoding,
};
use crate::statement::Context;

impl Context<'_> {
    pub fn create_table(&mut self, create: &CreateTable) -> Result<Outcome> {
        let (schema, name) = self.home(&create.name, create.temporary)?;
        if create.if_not_exists && self.transaction.find(Some(schema), name).is_some() {
            return Ok(Outcome::command("CREATE TABLE", 0));
        }
        let mut design = create.design.clone();
        let (mut table, rows) = match &create.query {
            Some((names, query)) => {
                let mut rows = self.bind(|binder| binder.query(query))?;
                if !names.is_empty() && names.len() < rows.columns.len() {
                    bail!(
                        Programming,
                        "the query has {} columns, and only {} names are given",
                        rows.columns.len(),
                        names.len()
                    );
                }
                rows.rename(names.iter().cloned(), name)?;
                (self.table_for(&rows)?, Some(rows))
            }
            None => (self.table_of(&create.elements, &mut design)?, None),
        };
        check_columns(table.columns.iter().map(|column| &column.field))?;
        apply_design(&mut table, name, &design, 0)?;
        let mut object = self.transaction.create(Definition::new(Some(schema), name, Kind::Table(table)))?;
        for element in &create.elements {
            let constraints = match element {
                Element::Column(column) => column.constraints.as_slice(),
                Element::Constraint(constraint) => std::slice::from_ref(constraint),
                Element::Like { .. } => &[],
            };
            object = constraints
                .iter()
                .try_fold(object, |object, constraint| self.add_constraint(&object, constraint, true))?;
        }
        match rows {
            Some(rows) => Ok(Outcome::command("SELECT", self.append(&self.destination(object)?, rows)?)),
            None => Ok(Outcome::command("CREATE TABLE", 0)),
        }
    }

    /// Keys that columns declare are added to `design`.
    fn table_of(&self, elements: &[Element], design: &mut Design) -> Result<TableDefinition> {
        let mut table = TableDefinition::new(Vec::new());
        for element in elements {
            match element {
                Element::Column(column) => {
                    if column.dist_key
                        && design.dist_key.replace(column.name.clone()).is_some_and(|other| other != column.name)
                    {
                        bail!(Programming, "a table can have only one DISTKEY column");
                    } else if column.sort_key
                        && design
                            .sort
                            .replace(Sorting::Key { columns: vec![column.name.clone()], interleaved: false })
                            .is_some()
                    {
                        bail!(
                            Programming,
                            "only one column can have the SORTKEY attribute; use SORTKEY (a, b) after the columns"
                        );
                    }
                    table.auto_encoding &= column.encoding.is_none();
                    table.columns.push(self.column_of(column, 0)?);
                }
                Element::Like { parent, defaults } => {
                    let (parent, first) = (self.relation(parent)?, table.columns.len());
                    table.columns.extend(parent.definition.columns().iter().map(|column| ColumnDefinition {
                        not_null: column.not_null,
                        default: column.default.clone().filter(|_| *defaults),
                        identity:
                            column.identity.filter(|_| *defaults).map(|identity| Identity { issued: 0, ..identity }),
                        encoding: column.encoding.clone(),
                        ..ColumnDefinition::plain(0, column.field.clone())
                    }));
                    if let Some(parent) = parent.definition.as_table() {
                        inherit_design(&mut table, parent, |position| Some(first + position));
                        (table.backup, table.auto_encoding) = (parent.backup, parent.auto_encoding);
                    }
                }
                Element::Constraint(_) => {}
            }
        }
        if table.columns.is_empty() {
            bail!(Programming, "a table needs a column");
        }
        table.columns.iter_mut().zip(0..).for_each(|(column, id)| column.id = id);
        Ok(TableDefinition { next_column_id: table.columns.len() as u32, ..table })
    }

    pub(super) fn column_of(&self, written: &statement::ColumnDefinition, id: u32) -> Result<ColumnDefinition> {
        let (name, ty) = (&written.name, written.ty);
        if written.identity.is_some()
            && (!matches!(ty, SqlType::Integer | SqlType::BigInt) || written.default.is_some())
        {
            bail!(Programming, "the identity column \"{name}\" must be an INTEGER or a BIGINT without a DEFAULT");
        } else if written.identity.is_some_and(|identity| identity.step == 0) {
            bail!(Programming, "the step of the identity column \"{name}\" must not be zero");
        } else if written.caseless && !ty.is_text() {
            bail!(Programming, "column \"{name}\" is not CHAR or VARCHAR, so it takes no collation");
        }
        let column = ColumnDefinition {
            not_null: written.not_null || written.identity.is_some(),
            default: written.default.clone(),
            identity: written.identity.map(|statement::Identity { seed, step, accepts_values }| Identity {
                seed,
                step,
                accepts_values,
                issued: 0,
            }),
            encoding: written.encoding.as_ref().map(|encoding| check_encoding(encoding, ty)).transpose()?,
            ..ColumnDefinition::plain(id, Field { name: name.clone(), ty, caseless: written.caseless, shape: None })
        };
        self.default_value(&column).map_err(|cause| cause.within(format_args!("the default of column \"{name}\"")))?;
        Ok(column)
    }

    /// A table for a query's rows. A plain select from one table inherits its keys.
    fn table_for(&self, rows: &Relation) -> Result<TableDefinition> {
        let mut fields = rows.fields();
        for field in &mut fields {
            field.ty = match field.ty {
                SqlType::Interval => unsupported!("a column of type INTERVAL, such as \"{}\",", field.name),
                SqlType::Varchar(length) => SqlType::Varchar(length.min(SqlType::MAX_VARCHAR)),
                ty => ty,
            };
        }
        let mut table = TableDefinition::new(ColumnDefinition::all_plain(fields));
        let mut input: &Plan = &rows.plan;
        let mut sources: Vec<_> = rows.outputs().iter().map(expr::Column::expr).collect();
        while let Node::Project(_) | Node::Filter(_) | Node::Sort(..) | Node::Limit { .. } = &input.node {
            if let Node::Project(definitions) = &input.node {
                sources = sources.into_iter().map(|source| source.substitute(definitions)).collect();
            }
            input = &input.inputs[0];
        }
        let Node::Scan(scan) = &input.node else { return Ok(table) };
        let parent = scan.table.id().and_then(|id| self.transaction.get(id));
        if let Some(parent) = parent.as_ref().and_then(|object| object.definition.as_table()) {
            inherit_design(&mut table, parent, |position| {
                sources.iter().position(|source| source.as_column() == Some(&scan.columns[position].0))
            });
        }
        Ok(table)
    }

    /// In a new table a primary key makes its columns NOT NULL; later they must be so already.
    pub(super) fn add_constraint(
        &mut self,
        object: &Object,
        written: &statement::Constraint,
        is_new: bool,
    ) -> Result<std::sync::Arc<Object>> {
        let ids = |definition: &Definition, names: &[String]| {
            names.iter().map(|name| Ok(definition.columns()[definition.position(name)?].id)).collect::<Result<Vec<_>>>()
        };
        let columns = ids(&object.definition, &written.columns)?;
        let (kind, suffix) = match &written.kind {
            statement::ConstraintKind::PrimaryKey => (ConstraintKind::PrimaryKey, "pkey".into()),
            statement::ConstraintKind::Unique => (ConstraintKind::Unique, format!("{}_key", written.columns[0])),
            statement::ConstraintKind::ForeignKey(name, names) => {
                let parent = self.relation(name)?;
                let primary =
                    parent.hot()?.0.constraints.iter().find(|constraint| constraint.kind == ConstraintKind::PrimaryKey);
                let referenced = if names.is_empty() {
                    primary.map(|key| key.columns.clone())
                } else {
                    Some(ids(&parent.definition, names)?)
                };
                let referenced = referenced.ok_or_else(|| {
                    error!(Programming, "the referenced table \"{}\" has no primary key", parent.name())
                })?;
                if referenced.len() != columns.len() {
                    bail!(Programming, "a foreign key must have as many columns as it references");
                }
                (
                    ConstraintKind::ForeignKey { table: parent.id, columns: referenced },
                    format!("{}_fkey", written.columns[0]),
                )
            }
        };
        self.redesign(object, |table| {
            let is_taken = |name: &String| table.constraints.iter().any(|known| known.name == *name);
            let mut generated = (0..).map(|number| {
                format!("{}_{suffix}{}", object.name(), if number == 0 { String::new() } else { number.to_string() })
            });
            let name = written.name.clone().or_else(|| generated.find(|name| !is_taken(name))).unwrap_or_default();
            if is_taken(&name) {
                bail!(Programming, "constraint \"{name}\" already exists");
            } else if kind == ConstraintKind::PrimaryKey && table.constraints.iter().any(|known| known.kind == kind) {
                bail!(Programming, "table \"{}\" can have only one primary key", object.name());
            }
            for column in table
                .columns
                .iter_mut()
                .filter(|column| kind == ConstraintKind::PrimaryKey && columns.contains(&column.id))
            {
                if !is_new && !column.not_null {
                    bail!(
                        Programming,
                        "a primary key can be added only on NOT NULL columns, and \"{}\" is nullable",
                        column.field.name
                    );
                }
                column.not_null = true;
            }
            table.constraints.push(Constraint { name, kind, columns, comment: None });
            Ok(())
        })
    }
}

/// Takes over the keys whose columns `position` finds in the new table.
fn inherit_design(table: &mut TableDefinition, parent: &TableDefinition, position: impl Fn(usize) -> Option<usize>) {
    let distribution = match parent.distribution {
        _ if parent.auto_distribution => None,
        Distribution::Key(column) => position(column).map(Distribution::Key),
        other => Some(other),
    };
    if let Some(distribution) = distribution {
        (table.distribution, table.auto_distribution) = (distribution, false);
    }
    let columns: Vec<_> = parent.sort_key.columns.iter().map_while(|&column| position(column)).collect();
    if !columns.is_empty() {
        (table.sort_key, table.auto_sort_key) =
            (SortKey { columns, interleaved: parent.sort_key.interleaved }, parent.auto_sort_key);
    }
}
