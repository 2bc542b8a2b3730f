//! CREATE VIEW.

use columnar::{ErrorKind, Field, Result, SqlType, bail};
use sql::statement::CreateView;
use storage::Contents;

use crate::catalog::{ColumnDefinition, Definition, Kind, Object, ViewDefinition};
use crate::resolve::Resolver;
use crate::statement::Context;

impl Context<'_> {
    pub fn create_view(&mut self, create: &CreateView) -> Result<()> {
        let case_sensitive = self.settings.is_on("enable_case_sensitive_identifier");
        let (fields, bindings) = if create.late_binding {
            (create.columns.iter().map(|name| Field::new(name, SqlType::Unknown)).collect(), Vec::new())
        } else {
            let (mut relation, bindings) =
                Resolver::record(self, &*sql::parse::parse_query(&create.query, case_sensitive)?)?;
            relation.rename(create.columns.iter().cloned(), &create.name.join("."))?;
            (relation.fields(), bindings)
        };
        super::check_columns(fields.iter())?;
        // A view over a temporary table cannot outlive it.
        let temporary = create.temporary
            || bindings
                .iter()
                .any(|binding| self.transaction.get(binding.object).is_some_and(|object| object.is_temporary()));
        let (schema, name) = self.home(&create.name, temporary)?;
        let view = ViewDefinition {
            query: create.query.clone(),
            case_sensitive,
            columns: ColumnDefinition::all_plain(fields),
            late_binding: create.late_binding,
            bindings,
        };
        let object = match self.transaction.find(Some(schema), name).filter(|_| create.or_replace) {
            Some(old) => {
                self.check_replacement(&old, &view)?;
                self.transaction.put(
                    old.id,
                    Definition { kind: Kind::View(view), ..old.definition.clone() },
                    Contents::default(),
                )
            }
            None => self.transaction.create(Definition::new(Some(schema), name, Kind::View(view)))?,
        };
        // A late-binding view may name what does not exist yet, but nothing else may be wrong with it.
        match Resolver::new(self).open(&object) {
            Err(cause)
                if create.late_binding
                    && (cause.kind() != ErrorKind::Programming || cause.to_string().contains("does not exist")) =>
            {
                Ok(())
            }
            outcome => outcome.map(drop),
        }
    }

    fn check_replacement(&self, old: &Object, new: &ViewDefinition) -> Result<()> {
        let Kind::View(view) = &old.definition.kind else {
            bail!(Programming, "\"{}\" is {}, not a view", old.name(), old.definition.kind.described())
        };
        let has_dependents = self
            .transaction
            .objects()
            .any(|other| other.definition.bindings().iter().any(|binding| binding.object == old.id));
        let same_columns =
            view.columns.iter().map(|column| &column.field).eq(new.columns.iter().map(|column| &column.field));
        if !same_columns && (has_dependents || !view.late_binding && !new.late_binding) {
            bail!(
                Programming,
                "the new view \"{}\" must keep the names and types of its columns; drop it first to change them",
                old.name()
            );
        }
        Ok(())
    }
}
