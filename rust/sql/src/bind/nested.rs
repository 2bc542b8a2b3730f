//! Nested columns: a struct's members are columns with dots in their names, and an array or a map in FROM is unnested.

use std::sync::Arc;

use columnar::{Field, Result, Shape, SqlType, bail};
use expr::nested::member;
use expr::{Column, Expr};
use plan::{Node, Plan, Unnest};

use super::scope::{Scope, ScopeColumn, Visibility};
use super::{Binder, name_parts};
use crate::ast::TableFactor;

#[derive(Clone)]
pub(super) struct Nested {
    pub shape: Arc<Shape>,
    /// Whether it may be used whole, as its JSON text.
    pub is_serialized: bool,
}

impl ScopeColumn {
    /// Its value, where a scalar is needed.
    pub fn scalar(&self) -> Result<Expr> {
        if self.nested.as_ref().is_some_and(|nested| !nested.is_serialized) {
            bail!(
                Programming,
                "the nested column \"{}\" cannot be used whole; name its members, unnest it in FROM, or SET json_serialization_enable TO on",
                self.name
            );
        }
        Ok(self.value.clone())
    }

    /// A column for each member that dots reach from this one. `prefix` starts their names.
    pub fn members(&self, prefix: &str) -> Result<Vec<Self>> {
        let Some(Nested { shape, is_serialized }) = self.nested.clone() else { return Ok(Vec::new()) };
        let column = |(path, field): (Vec<String>, Field)| {
            Ok(Self {
                qualifier: self.qualifier.clone(),
                name: format!("{prefix}{}", path.join(".")),
                value: member(self.value.clone(), &path, &field)?,
                visibility: if prefix.is_empty() && path.len() == 1 { Visibility::Normal } else { Visibility::Pseudo },
                nested: field.shape.map(|shape| Nested { shape, is_serialized }),
            })
        };
        Field { shape: Some(shape), ..Field::new("", SqlType::TEXT) }.members().into_iter().map(column).collect()
    }
}

/// Lets a table give the elements of its own array, without making text of them. Returns the element and its members.
fn unnest_in_scan(plan: &mut Plan, collection: &Expr) -> Option<Vec<Column>> {
    let Node::Scan(scan) = &mut plan.node else { return None };
    let (_, position) = scan.columns.iter().find(|(column, _)| collection.as_column() == Some(column))?;
    let (known, table) = (scan.table.fields().len(), scan.table.unnested(*position)?);
    let parts: Vec<_> = table.fields()[known..].iter().map(|field| Column::new(&field.name, field.ty)).collect();
    scan.columns.extend(parts.iter().cloned().zip(known..));
    scan.table = table;
    Some(parts)
}

/// An item of FROM that names a nested column.
pub(super) struct Collection {
    column: ScopeColumn,
    alias: String,
}

impl Collection {
    pub fn among(factor: &TableFactor, columns: &[ScopeColumn]) -> Option<Self> {
        let TableFactor::Table { name, alias, args: None, .. } = factor else { return None };
        let parts = name_parts(name);
        let written: Vec<_> = parts.iter().map(String::as_str).collect();
        let is_it = |column: &&ScopeColumn| match column.nested {
            Some(_) if written.len() == 1 => column.qualifier.is_empty() && column.name == written[0],
            Some(_) => {
                (1..written.len()).any(|at| column.belongs_to(&written[..at]) && column.name == written[at..].join("."))
            }
            None => false,
        };
        let column = columns.iter().find(is_it)?.clone();
        Some(Self {
            column,
            alias: alias.as_ref().map_or(written[written.len() - 1], |alias| &alias.name.value).into(),
        })
    }

    /// A row for each element. With `keeps_empty`, one of NULLs where there is none.
    pub fn unnest(self, mut scope: Scope, keeps_empty: bool) -> Result<Scope> {
        let Nested { shape, is_serialized } = self.column.nested.expect("it was found among nested columns");
        let (Shape::Array(field) | Shape::Map(field)) = &*shape else {
            bail!(
                Programming,
                "\"{}\" is a struct, whose members are named with dots; only an array or a map can be in FROM",
                self.column.name
            );
        };
        let element = Column::new(&self.alias, SqlType::TEXT);
        let scanned = if keeps_empty { None } else { unnest_in_scan(&mut scope.plan, &self.column.value) };
        let first = scope.columns.len();
        let is_struct = matches!(field.shape.as_deref(), Some(Shape::Struct(_)));
        let whole = ScopeColumn {
            qualifier: Vec::new(),
            name: self.alias.clone(),
            value: member(element.expr(), &[], field)?,
            visibility: if is_struct { Visibility::Pseudo } else { Visibility::Normal },
            nested: field.shape.clone().map(|shape| Nested { shape, is_serialized }),
        };
        scope
            .columns
            .extend(ScopeColumn { qualifier: vec![self.alias], value: element.expr(), ..whole.clone() }.members("")?);
        scope.columns.push(whole);
        match scanned {
            Some(parts) => scope.columns[first..]
                .iter_mut()
                .zip(parts.iter().cycle().skip(1))
                .for_each(|(column, part)| column.value = part.expr()),
            None => {
                scope.plan =
                    scope.plan.under(Node::Unnest(Unnest { collection: self.column.value, element, keeps_empty }))
            }
        }
        Ok(scope)
    }
}

impl Binder<'_> {
    /// The elements of a collection of an outer query's row.
    pub(super) fn outer_collection(&self, factor: &TableFactor) -> Option<Result<Scope>> {
        let collection = self.frames.iter().rev().find_map(|frame| Collection::among(factor, &frame.columns))?;
        Some(collection.unnest(Scope { plan: Plan::one_row(), columns: Vec::new() }, false))
    }
}
