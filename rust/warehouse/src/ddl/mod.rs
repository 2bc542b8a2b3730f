//! Statements that change definitions.

mod alter;
mod design;
mod drop;
mod table;
mod view;

use columnar::{Field, Result, bail, error, unsupported};
use sql::statement::{ExternalSchema, ObjectKind};

use crate::catalog::{Definition, Kind};
use crate::statement::Context;

const COLUMN_LIMIT: usize = 1600;

pub fn check_columns<'a>(fields: impl ExactSizeIterator<Item = &'a Field>) -> Result<()> {
    if fields.len() > COLUMN_LIMIT {
        bail!(Programming, "a table can have at most {COLUMN_LIMIT} columns");
    }
    let mut names = std::collections::HashSet::new();
    fields.into_iter().try_for_each(|field| {
        names
            .insert(&field.name)
            .then_some(())
            .ok_or_else(|| error!(Programming, "column \"{}\" specified more than once", field.name))
    })
}

fn check_schema_name(name: &str) -> Result<()> {
    if name.starts_with("pg_") || name == "information_schema" {
        bail!(Programming, "the schema name \"{name}\" is reserved");
    }
    Ok(())
}

impl Context<'_> {
    pub fn create_schema(&mut self, name: &str, if_not_exists: bool, external: Option<&ExternalSchema>) -> Result<()> {
        check_schema_name(name)?;
        if if_not_exists && self.transaction.find(None, name).is_some() {
            return Ok(());
        }
        self.transaction.check_free(None, name)?;
        let kind =
            external.map_or(Ok(Kind::Schema), |written| self.external_source(written).map(Kind::ExternalSchema))?;
        self.transaction.create(Definition::new(None, name, kind)).map(drop)
    }

    pub fn rename_schema(&mut self, name: &str, to: &str) -> Result<()> {
        check_schema_name(to)?;
        self.rename(&*self.schema(name)?, to)
    }

    fn rename(&mut self, object: &crate::catalog::Object, to: &str) -> Result<()> {
        self.transaction.check_free(object.definition.schema, to)?;
        self.transaction.put(object.id, Definition { name: to.into(), ..object.definition.clone() }, object.contents());
        Ok(())
    }

    pub fn comment(&mut self, kind: ObjectKind, name: &[String], text: Option<String>) -> Result<()> {
        let (member, owner) = name.split_last().expect("a name has a part");
        let object = match kind {
            ObjectKind::Database => unsupported!("COMMENT ON DATABASE"),
            ObjectKind::Schema => self.schema(&name.join("."))?,
            ObjectKind::Table | ObjectKind::View => self.relation(name)?,
            ObjectKind::Column | ObjectKind::Constraint if owner.is_empty() => {
                bail!(Programming, "name the column as table.column")
            }
            ObjectKind::Column | ObjectKind::Constraint => self.relation(owner)?,
        };
        if self.transaction.get(object.id).is_none() {
            unsupported!("COMMENT on a table in Glue");
        }
        let change = |definition: &mut Definition| {
            let position = (kind == ObjectKind::Column).then(|| definition.position(member)).transpose()?;
            let comment = match (kind, &mut definition.kind) {
                (ObjectKind::Constraint, Kind::Table(table)) => {
                    table.constraints.iter_mut().find(|known| known.name == *member).map(|known| &mut known.comment)
                }
                (ObjectKind::Constraint, _) => None,
                (ObjectKind::Column, _) => {
                    definition.columns_mut().zip(position).map(|(columns, position)| &mut columns[position].comment)
                }
                _ => Some(&mut definition.comment),
            };
            comment
                .map(|comment| *comment = text)
                .ok_or_else(|| error!(Programming, "constraint \"{member}\" does not exist"))
        };
        self.transaction.redefine(&object, change).map(drop)
    }
}
