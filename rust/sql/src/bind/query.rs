//! Whole queries: WITH, set operations, VALUES, ORDER BY and LIMIT.

use std::sync::Arc;

use columnar::sort::Direction;
use columnar::{Result, SqlType, Value, bail, unsupported};
use expr::cast::{CastMode, cast, resolve_unknown};
use expr::coerce::{compare, sort_key, unify};
use expr::{Column, Comparison, Expr};
use plan::{JoinKind, Node, Plan, SortKey};

use super::grouping::group_by;
use super::scope::{Frame, Scope};
use super::{Binder, Relation};
use crate::ast::{self, SetExpr, SetOperator, SetQuantifier};

/// Of WITH queries in scope, and of the parts of one EXCEPT or INTERSECT. Planning time grows with its square.
const CHAIN_LIMIT: usize = 1000;

/// A relation that may be read in several places.
#[expect(clippy::large_enum_variant, reason = "a statement has few")]
pub(super) enum CommonTable {
    Shared(Arc<Plan>, Vec<(String, Column)>),
    /// One that depends on an outer row or on a step of a recursion, so that each place needs its own.
    Copied(Relation),
}

impl CommonTable {
    pub fn read(&self) -> Relation {
        let (Self::Shared(_, named) | Self::Copied(Relation { columns: named, .. })) = self;
        let sources: Vec<_> = named.iter().map(|(_, column)| column.clone()).collect();
        let (plan, columns) = match self {
            Self::Shared(plan, _) => {
                let plan = Plan::reference(plan, &sources);
                let columns = plan.columns();
                (plan, columns)
            }
            Self::Copied(relation) => relation.plan.duplicate(&sources),
        };
        Relation::new(plan, named.iter().map(|(name, _)| name.clone()).zip(columns).collect())
    }
}

/// NULL sorts highest.
pub(super) fn direction(key: &ast::OrderByExpr) -> Result<Direction> {
    if matches!(key.options.sort, Some(ast::OrderBySort::Using(_))) {
        unsupported!("ORDER BY ... USING");
    }
    let descending = key.options.sort == Some(ast::OrderBySort::Desc);
    Ok(Direction { descending, nulls_first: key.options.nulls_first.unwrap_or(descending) })
}

/// The select item that a bare number stands for.
pub(super) fn ordinal(expr: &ast::Expr, items: usize, clause: &str) -> Result<Option<usize>> {
    let ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Number(digits, _), .. }) = expr else {
        return Ok(None);
    };
    match digits.parse::<usize>() {
        Ok(position) if (1..=items).contains(&position) => Ok(Some(position - 1)),
        _ => bail!(Programming, "{clause} position {digits} is not in the select list"),
    }
}

impl Relation {
    /// The columns as values to be converted. A bare NULL or string is a literal again, whose type is still open.
    pub(super) fn open_values(&self) -> Vec<Expr> {
        let definitions = if let Node::Project(definitions) = &self.plan.node { definitions.as_slice() } else { &[] };
        let value = |(_, column): &(String, Column)| match definitions.iter().find(|(defined, _)| defined == column) {
            Some((_, literal))
                if literal.as_literal().is_some() && matches!(literal.ty, SqlType::Varchar(_)) && !literal.caseless =>
            {
                literal.clone().retyped(SqlType::Unknown)
            }
            _ if column.ty == SqlType::Unknown => Expr::null(SqlType::Unknown),
            _ => column.expr(),
        };
        self.columns.iter().map(value).collect()
    }
}

/// Converts rows of expressions so that each column has one type.
fn unify_rows(mut rows: Vec<Vec<Expr>>, construct: &str) -> Result<Vec<Vec<Expr>>> {
    let width = rows[0].len();
    if rows.iter().any(|row| row.len() != width) {
        bail!(Programming, "each part of {construct} must have the same number of columns");
    }
    for column in 0..width {
        let unified = unify(rows.iter().map(|row| row[column].clone()).collect(), construct)?;
        rows.iter_mut().zip(unified).for_each(|(row, value)| row[column] = value);
    }
    Ok(rows)
}

impl Binder<'_> {
    pub fn query(&mut self, query: &ast::Query) -> Result<Relation> {
        self.with_tables(query.with.as_ref(), |binder| binder.nested(|binder| binder.limited(query)))
    }

    pub(super) fn with_tables<T>(
        &mut self,
        with: Option<&ast::With>,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let known = self.common_tables.len();
        for (table, recursive) in
            with.iter().flat_map(|with| with.cte_tables.iter().map(|table| (table, with.recursive)))
        {
            let name = &table.alias.name.value;
            if self.common_tables[known..].iter().any(|(other, _)| other == name) {
                bail!(Programming, "WITH query name \"{name}\" specified more than once");
            } else if self.common_tables.len() >= CHAIN_LIMIT {
                bail!(Programming, "too many WITH queries: the limit is {CHAIN_LIMIT}");
            }
            let mut relation = match recursive.then(|| self.recursive(table)).transpose()?.flatten() {
                Some(relation) => relation,
                None => self.query(&table.query)?,
            };
            relation.rename(table.alias.columns.iter().map(|column| column.name.value.clone()), name)?;
            let shared = Self::share(relation);
            self.common_tables.push((name.clone(), shared));
        }
        let bound = bind(self);
        self.common_tables.truncate(known);
        bound
    }

    pub(super) fn share(relation: Relation) -> CommonTable {
        if relation.plan.stands_alone() {
            CommonTable::Shared(Arc::new(relation.plan), relation.columns)
        } else {
            CommonTable::Copied(relation)
        }
    }

    pub(super) fn common_table(&self, name: &[String]) -> Option<Relation> {
        self.common_tables.iter().rfind(|(known, _)| std::slice::from_ref(known) == name).map(|(_, table)| table.read())
    }

    /// `None` if the table does not refer to itself after all.
    fn recursive(&mut self, table: &ast::Cte) -> Result<Option<Relation>> {
        let mut query = &*table.query;
        while let SetExpr::Query(inner) = &*query.body {
            query = inner;
        }
        let SetExpr::SetOperation { left, op: SetOperator::Union, set_quantifier, right } = &*query.body else {
            return Ok(None);
        };
        let name = &table.alias.name.value;
        self.with_tables(query.with.as_ref(), |binder| {
            let mut seed = binder.body(left, &[])?;
            seed.rename(table.alias.columns.iter().map(|column| column.name.value.clone()), name)?;
            let mut types = seed.open_values();
            // The step is bound again if it widens a column, as `n + 0.5` or `path || name` does.
            for last_try in [false, true] {
                let column = |((name, _), like): (&(String, Column), &Expr)| {
                    let ty = if like.ty.is_text() { SqlType::TEXT } else { like.ty };
                    (name.clone(), Column::for_expr(name, &like.clone().retyped(ty)))
                };
                let named: Vec<_> = seed.columns.iter().zip(&types).map(column).collect();
                let work: Vec<_> = named.iter().map(|(_, column)| column.clone()).collect();
                let id = work[0].id();
                binder.common_tables.push((
                    name.clone(),
                    CommonTable::Copied(Relation::new(Plan::leaf(Node::WorkTable(id, work.clone())), named.clone())),
                ));
                let step = binder.body(right, &[]);
                binder.common_tables.pop();
                let step = step?;
                if !step.plan.exists(&mut |node| matches!(node, Node::WorkTable(read, _) if *read == id)) {
                    break;
                }
                if *set_quantifier != SetQuantifier::All || query.order_by.is_some() || query.limit_clause.is_some() {
                    bail!(Programming, "the recursive query \"{name}\" must be a UNION ALL without ORDER BY or LIMIT");
                }
                types = unify_rows(vec![seed.open_values(), step.open_values()], "UNION")?.remove(0);
                if last_try
                    || types
                        .iter()
                        .zip(&work)
                        .all(|(value, column)| value.ty == column.ty || value.ty.is_text() && column.ty.is_text())
                {
                    let part = |relation: &Relation| -> Result<_> {
                        let values = relation
                            .open_values()
                            .into_iter()
                            .zip(&work)
                            .map(|(value, column)| cast(value, column.ty, CastMode::Assign));
                        Ok((relation.plan.clone(), values.collect::<Result<_>>()?))
                    };
                    let Plan { node: Node::Union(mapping), inputs } =
                        Plan::union(work.clone(), [part(&seed)?, part(&step)?])
                    else {
                        unreachable!("it is a union")
                    };
                    return Ok(Some(Relation::new(Plan { node: Node::Recursive(id, mapping), inputs }, named)));
                }
            }
            Ok::<_, columnar::Error>(None)
        })
    }

    fn limited(&mut self, query: &ast::Query) -> Result<Relation> {
        if !query.locks.is_empty()
            || query.for_clause.is_some()
            || query.fetch.as_ref().is_some_and(|fetch| fetch.percent || fetch.with_ties)
        {
            unsupported!("FOR UPDATE, or FETCH with PERCENT or TIES,");
        }
        let order = match query.order_by.as_ref().map(|order| &order.kind) {
            None => &[][..],
            Some(ast::OrderByKind::Expressions(keys)) => keys,
            Some(ast::OrderByKind::All(_)) => unsupported!("ORDER BY ALL"),
        };
        let (limit, offset) = match &query.limit_clause {
            None => (None, None),
            Some(ast::LimitClause::LimitOffset { limit, offset, limit_by }) if limit_by.is_empty() => {
                (limit.as_ref(), offset.as_ref().map(|offset| &offset.value))
            }
            Some(other) => unsupported!("{}", other.to_string().trim()),
        };
        let mut count = limit.map(|limit| self.count(limit, "LIMIT")).transpose()?.flatten();
        if let Some(fetch) = &query.fetch {
            count = fetch.quantity.as_ref().map_or(Ok(Some(1)), |quantity| self.count(quantity, "FETCH"))?;
        }
        if query.body.as_select().is_some_and(|select| select.top.is_some()) && limit.is_some() {
            bail!(Programming, "TOP and LIMIT cannot be used in the same query");
        }
        let offset = offset.map(|offset| self.count(offset, "OFFSET")).transpose()?.flatten().unwrap_or(0);
        let mut relation = match &*query.body {
            SetExpr::Select(select) => {
                count = count.or(self.top(select)?);
                self.select(select, order)?
            }
            body => self.body(body, order)?,
        };
        if count.is_some() || offset > 0 {
            relation.plan = relation.plan.under(Node::Limit { offset, count });
        }
        Ok(relation)
    }

    fn top(&mut self, select: &ast::Select) -> Result<Option<usize>> {
        match &select.top {
            None => Ok(None),
            Some(ast::Top { with_ties: false, percent: false, quantity: Some(ast::TopQuantity::Constant(count)) }) => {
                Ok(Some(*count as usize))
            }
            Some(ast::Top { with_ties: false, percent: false, quantity: Some(ast::TopQuantity::Expr(count)) }) => {
                self.count(count, "TOP")
            }
            Some(other) => unsupported!("{other}"),
        }
    }

    /// A constant number of rows; `None` for NULL.
    pub(super) fn count(&mut self, expr: &ast::Expr, clause: &'static str) -> Result<Option<usize>> {
        match cast(self.constant(expr, clause)?, SqlType::BigInt, CastMode::Assign)?.evaluate_constant()? {
            Value::Int(count @ 0..) => Ok(Some(count as usize)),
            Value::Null => Ok(None),
            _ => bail!(Programming, "the number of rows in {clause} must not be negative"),
        }
    }

    fn body(&mut self, body: &SetExpr, order: &[ast::OrderByExpr]) -> Result<Relation> {
        let mut relation = self.nested(|binder| match body {
            SetExpr::Select(select) => {
                let (mut relation, count) = (binder.select(select, &[])?, binder.top(select)?);
                relation.plan =
                    if count.is_some() { relation.plan.under(Node::Limit { offset: 0, count }) } else { relation.plan };
                Ok(relation)
            }
            SetExpr::Query(query) => binder.query(query),
            SetExpr::SetOperation { .. } => binder.set_operation(body),
            SetExpr::Values(values) => binder.within(Frame::default(), |binder| {
                let rows = values
                    .rows
                    .iter()
                    .map(|row| row.content.iter().map(|value| binder.plain(value, "VALUES")).collect())
                    .collect::<Result<_>>()?;
                Ok(binder.values(unify_rows(rows, "VALUES")?))
            }),
            _ => unsupported!("a statement that changes data, used as a query,"),
        })?;
        if !order.is_empty() {
            let (names, items): (Vec<_>, Vec<_>) =
                relation.columns.iter().map(|(name, column)| (name.clone(), column.expr())).unzip();
            relation.plan = self.within(Frame::new(Scope::of(relation.clone(), Vec::new())?.columns), |binder| {
                let key = |key: &ast::OrderByExpr| {
                    let value = binder.order_key(&key.expr, &names, &items)?;
                    binder.forbid_aggregates(&value, "the ORDER BY of a set operation")?;
                    Ok(SortKey { expr: sort_key(value)?, direction: direction(key)? })
                };
                let keys: Vec<_> = order.iter().map(key).collect::<Result<_>>()?;
                Ok(binder.attach(relation.plan.clone(), keys.iter().map(|key| &key.expr)).under(Node::Sort(keys, None)))
            })?;
        }
        Ok(relation)
    }

    /// Rows whose columns each have one type, in the current frame.
    pub(super) fn values(&mut self, rows: Vec<Vec<Expr>>) -> Relation {
        let columns: Vec<_> = rows[0]
            .iter()
            .zip(1..)
            .map(|(value, number)| Column::for_expr(&format!("column{number}"), value))
            .collect();
        let named = columns.iter().map(|column| (column.name.to_string(), column.clone())).collect();
        if rows.iter().flatten().all(|value| value.columns().is_empty()) {
            return Relation::new(Plan::leaf(Node::Values(columns, rows)), named);
        }
        let rows: Vec<_> = rows.into_iter().map(|row| (self.attach(Plan::one_row(), &row), row)).collect();
        Relation::new(Plan::union(columns, rows), named)
    }

    fn set_operation(&mut self, mut body: &SetExpr) -> Result<Relation> {
        let SetExpr::SetOperation { op: operator, set_quantifier: quantifier, .. } = body else {
            unreachable!("the caller matched it")
        };
        let all = *quantifier == SetQuantifier::All;
        if all && *operator != SetOperator::Union
            || !matches!(quantifier, SetQuantifier::All | SetQuantifier::Distinct | SetQuantifier::None)
        {
            unsupported!("{operator} {quantifier}");
        }
        // A chain of one operator is a single operation, however long.
        let mut parts = Vec::new();
        while let SetExpr::SetOperation { left, op, set_quantifier, right } = body
            && (op, set_quantifier) == (operator, quantifier)
        {
            parts.push(&**right);
            body = left;
        }
        if *operator != SetOperator::Union && parts.len() > CHAIN_LIMIT {
            bail!(Programming, "too many {operator} operations in a row: the limit is {CHAIN_LIMIT}");
        }
        let parts = [body]
            .into_iter()
            .chain(parts.into_iter().rev())
            .map(|part| self.body(part, &[]))
            .collect::<Result<Vec<_>>>()?;
        let rows = unify_rows(parts.iter().map(Relation::open_values).collect(), &operator.to_string())?;
        let named: Vec<_> = parts[0]
            .columns
            .iter()
            .zip(&rows[0])
            .map(|((name, _), like)| (name.clone(), Column::for_expr(name, like)))
            .collect();
        let columns: Vec<_> = named.iter().map(|(_, column)| column.clone()).collect();
        let mut parts = parts.into_iter().map(|part| part.plan).zip(rows);
        let (plan, values) = if all {
            return Ok(Relation::new(Plan::union(columns, parts), named));
        } else if *operator == SetOperator::Union {
            let plan = Plan::union(columns.iter().map(Column::twin).collect(), parts);
            let values = plan.columns().iter().map(Column::expr).collect();
            (plan, values)
        } else {
            let kind = if *operator == SetOperator::Intersect { JoinKind::Semi } else { JoinKind::Anti };
            let (first, values) = parts.next().expect("there are two or more");
            let restrict = |plan: Plan, (other, others): (Plan, Vec<Expr>)| {
                let same =
                    values.iter().zip(others).map(|(a, b)| compare(resolve_unknown(a.clone()), Comparison::Same, b));
                Ok(plan.join(kind.clone(), other, same.collect::<Result<_>>()?))
            };
            (parts.try_fold::<_, _, Result<Plan>>(first, restrict)?, values)
        };
        Ok(Relation::new(group_by(plan, columns.into_iter().zip(values).collect(), Vec::new())?, named))
    }
}
