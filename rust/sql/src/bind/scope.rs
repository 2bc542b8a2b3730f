//! What names mean within one query.

use columnar::{Result, bail, error, suggestion};
use expr::{Column, Expr};
use plan::{AggregateCall, Plan, WindowCall};

use super::nested::Nested;
use super::subquery::Subquery;
use super::{Binder, Relation, position};
use crate::ast;

/// An alias is replaced by its expression, so a chain of them could double at each step.
const ALIAS_LIMIT: usize = 5000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Visibility {
    Normal,
    /// Found by name, but not part of `*`.
    Pseudo,
    /// A side of a USING column: found only with its table's name.
    Qualified,
}

#[derive(Clone)]
pub(super) struct ScopeColumn {
    /// `[schema.]table`, or the alias.
    pub qualifier: Vec<String>,
    pub name: String,
    pub value: Expr,
    pub visibility: Visibility,
    pub nested: Option<Nested>,
}

impl ScopeColumn {
    /// One that belongs to no table.
    pub fn unqualified(name: &str, value: Expr, visibility: Visibility) -> Self {
        Self { qualifier: Vec::new(), name: name.into(), value, visibility, nested: None }
    }

    /// Whether `written`, which may start with the database, names this column's table.
    pub fn belongs_to(&self, written: &[&str]) -> bool {
        !self.qualifier.is_empty()
            && written.len() <= 3
            && written.iter().rev().take(2).eq(self.qualifier.iter().rev().take(written.len().min(2)))
    }
}

/// What a FROM clause, or part of one, offers.
#[derive(Clone)]
pub(super) struct Scope {
    pub plan: Plan,
    pub columns: Vec<ScopeColumn>,
}

impl Scope {
    pub fn of(relation: Relation, qualifier: Vec<String>) -> Result<Self> {
        let column = |(name, column): &(String, Column), visibility| {
            let shape = relation.shapes.iter().find(|(nested, _)| nested == column);
            let nested = shape.map(|(_, shape)| Nested { shape: shape.clone(), is_serialized: relation.serializes });
            ScopeColumn { qualifier: qualifier.clone(), name: name.clone(), value: column.expr(), visibility, nested }
        };
        let mut columns: Vec<_> = relation.columns.iter().map(|own| column(own, Visibility::Normal)).collect();
        columns.extend(relation.hidden.iter().map(|own| column(own, Visibility::Pseudo)));
        // A table that can read a member by itself has it as a hidden column already.
        let known: std::collections::HashSet<_> = relation.hidden.iter().map(|(name, _)| name).collect();
        for index in 0..relation.columns.len() {
            let members = columns[index].members(&format!("{}.", columns[index].name))?;
            columns.extend(members.into_iter().filter(|member| !known.contains(&member.name)));
        }
        Ok(Self { columns, plan: relation.plan })
    }

    pub fn visible(&self) -> impl Iterator<Item = &ScopeColumn> {
        self.columns.iter().filter(|column| column.visibility == Visibility::Normal)
    }

    /// Its visible columns, as plain columns of a plan.
    pub fn into_relation(self) -> Relation {
        let definitions: Vec<_> = self
            .visible()
            .map(|column| (Column::for_expr(&column.name, &column.value), column.value.clone()))
            .collect();
        Relation::projecting(self.plan, definitions)
    }
}

impl Relation {
    /// Columns go by the names that they were made with.
    pub(super) fn projecting(input: Plan, definitions: Vec<plan::Definition>) -> Self {
        let columns = definitions.iter().map(|(column, _)| (column.name.to_string(), column.clone())).collect();
        Self::new(input.project(definitions), columns)
    }
}

/// The state of one SELECT while its expressions are bound.
#[derive(Default)]
pub(super) struct Frame {
    pub columns: Vec<ScopeColumn>,
    /// Select items so far. A FROM column of the same name wins.
    pub aliases: Vec<(String, Expr)>,
    pub aggregates: Vec<(Column, AggregateCall)>,
    /// Calls of GROUPING, with their arguments.
    pub groupings: Vec<(Column, Vec<Expr>)>,
    pub windows: Vec<(Column, WindowCall)>,
    pub named_windows: Vec<ast::NamedWindowDefinition>,
    pub subqueries: Vec<Subquery>,
    /// Subqueries already bound, so that one written twice is the same expression.
    pub repeated: Vec<(ast::Expr, Expr)>,
    /// Columns marked with `(+)`.
    pub outer_marks: Vec<Column>,
    /// What PRIOR makes of each column, within CONNECT BY.
    pub prior: Vec<plan::Definition>,
}

impl Frame {
    pub fn new(columns: Vec<ScopeColumn>) -> Self {
        Self { columns, ..Self::default() }
    }

    pub fn find(&self, qualifier: &[&str], name: &str) -> Result<Option<Expr>> {
        let wanted = |column: &&ScopeColumn| {
            column.name == name
                && if qualifier.is_empty() {
                    column.visibility != Visibility::Qualified
                } else {
                    column.belongs_to(qualifier)
                }
        };
        only(name, self.columns.iter().filter(wanted).map(ScopeColumn::scalar).collect::<Result<Vec<_>>>()?.iter())
    }

    pub fn alias(&self, name: &str) -> Result<Option<Expr>> {
        only(name, self.aliases.iter().filter(|(alias, _)| alias == name).map(|(_, value)| value))
    }

    pub fn has_aggregate(&self, expr: &Expr) -> bool {
        expr.columns().iter().any(|read| {
            self.aggregates.iter().any(|(column, _)| column == read)
                || self.groupings.iter().any(|(column, _)| column == read)
        })
    }

    pub fn has_window(&self, expr: &Expr) -> bool {
        expr.columns().iter().any(|read| self.windows.iter().any(|(column, _)| column == read))
    }
}

/// The one value that a name has, if it has any.
pub(super) fn only<'a>(name: &str, mut values: impl Iterator<Item = &'a Expr>) -> Result<Option<Expr>> {
    let first = values.next();
    if values.any(|other| Some(other) != first) {
        bail!(Programming, "column reference \"{name}\" is ambiguous");
    }
    Ok(first.cloned())
}

impl Binder<'_> {
    pub(super) fn frame(&mut self) -> &mut Frame {
        self.frames.last_mut().expect("expressions are bound within a frame")
    }

    pub(super) fn within<T>(&mut self, frame: Frame, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.frames.push(frame);
        let bound = bind(self);
        self.frames.pop();
        bound
    }

    pub(super) fn column(&mut self, parts: &[ast::Ident]) -> Result<Expr> {
        let written: Vec<_> = parts.iter().map(|part| part.value.as_str()).collect();
        let (name, qualifier) = written.split_last().expect("a name has a part");
        for frame in self.frames.iter().rev() {
            // The last parts may be a column and the members of its struct.
            for at in (0..written.len()).rev() {
                if let Some(value) = frame.find(&written[..at], &written[at..].join("."))? {
                    return Ok(value);
                }
            }
        }
        if qualifier.is_empty() {
            if let Some(value) = self.frame().alias(name)? {
                if value.is_larger_than(ALIAS_LIMIT) {
                    bail!(
                        Programming,
                        "the alias \"{name}\" stands for too large an expression: the limit is {ALIAS_LIMIT} operators and operands"
                    );
                }
                return Ok(value);
            }
            let is_keyword = parts[0].quote_style.is_none()
                && (name.starts_with("current_") || ["sysdate", "user", "session_user"].contains(name));
            if let Some(value) = self.catalog.session_value(name, &[])?.filter(|_| is_keyword) {
                return Ok(value);
            }
        }
        let columns = || self.frames.iter().flat_map(|frame| &frame.columns);
        let owns = |column: &ScopeColumn| {
            (1..written.len()).any(|at| column.belongs_to(&written[..at]))
                || column.nested.is_some() && column.name == written[0]
        };
        if !qualifier.is_empty() && !columns().any(owns) {
            let near = suggestion(&qualifier.join("."), columns().filter_map(|column| column.qualifier.last()));
            return Err(error!(
                Programming,
                "relation \"{}\" does not exist in the FROM clause{near}",
                qualifier.join(".")
            )
            .at(position(&parts[0])));
        }
        let known = columns()
            .filter(|column| qualifier.is_empty() || owns(column))
            .map(|column| column.name.rsplit('.').next().unwrap_or_default());
        let near = suggestion(
            name,
            known.chain(self.frames.iter().flat_map(|frame| &frame.aliases).map(|(alias, _)| alias.as_str())),
        );
        Err(error!(Programming, "column \"{}\" does not exist{near}", written.join(".")).at(position(&parts[0])))
    }

    /// An expression in a clause that allows neither aggregates nor windows.
    pub(super) fn plain(&mut self, expr: &ast::Expr, clause: &str) -> Result<Expr> {
        let bound = self.expr(expr)?;
        self.forbid_aggregates(&bound, clause)?;
        self.forbid_windows(&bound, clause)?;
        Ok(bound)
    }

    pub(super) fn forbid_aggregates(&mut self, expr: &Expr, clause: &str) -> Result<()> {
        if self.frame().has_aggregate(expr) {
            bail!(Programming, "aggregate functions are not allowed in {clause}");
        }
        Ok(())
    }

    pub(super) fn forbid_windows(&mut self, expr: &Expr, clause: &str) -> Result<()> {
        if self.frame().has_window(expr) {
            bail!(Programming, "window functions are not allowed in {clause}");
        }
        Ok(())
    }

    pub(super) fn condition(&mut self, expr: &ast::Expr, clause: &str) -> Result<Vec<Expr>> {
        Ok(expr::coerce::condition(self.plain(expr, clause)?, clause)?.conjuncts())
    }
}
