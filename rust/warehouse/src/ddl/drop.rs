//! DROP, and what depends on what.

use std::sync::Arc;

use columnar::{Result, bail, error};
use sql::statement::{Name, ObjectKind};

use crate::catalog::{Constraint, ConstraintKind, Id, Kind, Object};
use crate::statement::Context;

impl Context<'_> {
    pub fn drop_objects(
        &mut self,
        kind: ObjectKind,
        names: &[Name],
        if_exists: bool,
        cascade: bool,
        with_database: bool,
    ) -> Result<()> {
        let mut doomed = Vec::new();
        for name in names {
            let object = match kind {
                ObjectKind::Schema if if_exists && self.transaction.find(None, &name.join(".")).is_none() => continue,
                ObjectKind::Schema => self.schema(&name.join("."))?,
                _ if if_exists && self.find_relation(name)?.is_none() => continue,
                _ => self.relation(name)?,
            };
            match (kind, &object.definition.kind) {
                (ObjectKind::Table, Kind::ExternalTable(_)) => self.outside_block("DROP TABLE of an external table")?,
                (ObjectKind::Table, Kind::Table(_)) | (ObjectKind::View, Kind::View(_)) | (ObjectKind::Schema, _) => {}
                (_, other) => bail!(
                    Programming,
                    "\"{}\" is {}, not a {}",
                    object.name(),
                    other.described(),
                    format!("{kind:?}").to_lowercase()
                ),
            }
            doomed.push(object);
        }
        // Those dropped together do not hold one another up.
        doomed.iter().for_each(|object| self.transaction.remove(object));
        doomed.iter().try_for_each(|object| self.drop_dependents(object, None, cascade))?;
        for object in doomed {
            if let Some(database) = self.glue_of(self.schema_of(&object).as_deref())? {
                self.check_writable().and_then(|()| database.drop_table(object.name()))?;
            } else if let Some(database) = self.glue_of(with_database.then_some(&*object))? {
                self.outside_block("DROP EXTERNAL DATABASE").and_then(|()| self.check_writable())?;
                if let Some(table) = database.tables(&object, false)?.first().filter(|_| !cascade) {
                    bail!(
                        Programming,
                        "cannot drop the external database, which has the table \"{}\"; add CASCADE",
                        table.name()
                    );
                }
                database.remove()?;
            }
        }
        Ok(())
    }

    /// Drops, or refuses because of, whatever depends on an object or on one of its columns.
    pub(super) fn drop_dependents(&mut self, object: &Object, column: Option<u32>, cascade: bool) -> Result<()> {
        let covers = |ids: &[u32]| column.is_none_or(|column| ids.contains(&column));
        let depends = |other: &&Arc<Object>| {
            other.definition.schema == Some(object.id)
                || other
                    .definition
                    .bindings()
                    .iter()
                    .any(|binding| binding.object == object.id && covers(&binding.used))
        };
        let what = format!("{}\"{}\"", if column.is_some() { "a column of " } else { "" }, object.name());
        while let Some(dependent) = { self.transaction.objects().find(depends).cloned() } {
            if !cascade {
                bail!(
                    Programming,
                    "cannot drop {what} because \"{}\" depends on it; add CASCADE to drop that too",
                    dependent.name()
                );
            }
            self.transaction.remove(&dependent);
            self.drop_dependents(&dependent, None, cascade)?;
        }
        self.drop_constraints(&what, cascade, |owner, constraint| match &constraint.kind {
            ConstraintKind::ForeignKey { table, columns } if *table == object.id && covers(columns) => true,
            _ => owner == object.id && covers(&constraint.columns),
        })
    }

    /// Drops the constraints, of any table, that `depends` picks.
    fn drop_constraints(&mut self, what: &str, cascade: bool, depends: impl Fn(Id, &Constraint) -> bool) -> Result<()> {
        let dependent = |object: &Arc<Object>| {
            Some((
                object.clone(),
                object
                    .definition
                    .as_table()?
                    .constraints
                    .iter()
                    .find(|constraint| depends(object.id, constraint))?
                    .name
                    .clone(),
            ))
        };
        for (owner, name) in self.transaction.objects().filter_map(dependent).collect::<Vec<_>>() {
            if !cascade {
                bail!(
                    Programming,
                    "cannot drop {what} because constraint \"{name}\" of \"{}\" depends on it; add CASCADE to drop that too",
                    owner.name()
                );
            }
            self.redesign(&owner, |table| {
                table.constraints.retain(|constraint| !depends(owner.id, constraint));
                Ok(())
            })?;
        }
        Ok(())
    }

    pub(super) fn drop_constraint(&mut self, object: &Object, name: &str, cascade: bool) -> Result<()> {
        let dropped = object.hot()?.0.constraints.iter().find(|constraint| constraint.name == name);
        let dropped = dropped.ok_or_else(|| {
            error!(Programming, "constraint \"{name}\" of table \"{}\" does not exist", object.name())
        })?;
        if !matches!(dropped.kind, ConstraintKind::ForeignKey { .. }) {
            let referencing = ConstraintKind::ForeignKey { table: object.id, columns: dropped.columns.clone() };
            self.drop_constraints(&format!("constraint \"{name}\""), cascade, |_, constraint| {
                constraint.kind == referencing
            })?;
        }
        self.drop_constraints(name, true, |owner, constraint| owner == object.id && constraint.name == name)
    }
}
