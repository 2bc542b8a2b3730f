//! Subqueries in expressions. Each becomes a join that yields a value, or a mark that says whether a row matched.

use columnar::{Result, SqlType, bail};
use expr::cast::resolve_unknown;
use expr::{Column, Comparison, Expr};
use plan::{AggregateCall, AggregateFunction, Definition, JoinKind, Plan};

use super::Binder;
use super::expression::{compare_rows, comparison};
use crate::ast::{self, Expr as Syntax};

/// A larger subquery of IN is shared among its readers, as copies within copies double at each level.
const COPIED_OPERATORS: usize = 100;

#[derive(Clone)]
pub(super) struct Subquery {
    kind: JoinKind,
    plan: Plan,
    conditions: Vec<Expr>,
    /// What expressions may read of it.
    outputs: Vec<Column>,
}

impl Subquery {
    /// Rewrites what it reads of its query, once that is grouped.
    pub fn regroup(&mut self, keys: &[Definition], lift: &mut dyn FnMut(Expr) -> Expr) {
        self.plan.substitute(keys);
        self.conditions = self.conditions.drain(..).map(lift).collect();
    }

    /// The one of `columns` that it reads, if any.
    fn reads(&self, columns: &[Column]) -> Option<Column> {
        let reads = |column: &[Column]| {
            self.plan.reads_any(column) || self.conditions.iter().any(|condition| condition.reads_any(column))
        };
        reads(columns).then(|| columns.iter().find(|&column| reads(std::slice::from_ref(column))).cloned())?
    }
}

impl Binder<'_> {
    pub(super) fn subquery(&mut self, expr: &Syntax) -> Result<Expr> {
        if let Some((_, bound)) = self.frame().repeated.iter().find(|(known, _)| known == expr) {
            return Ok(bound.clone());
        }
        let quantified = |op: &ast::BinaryOperator, right: &'_ Syntax| match (comparison(op), right) {
            (Some(comparison), Syntax::Subquery(query)) => Ok((comparison, query.clone())),
            _ => bail!(Programming, "ANY and ALL take a comparison and a subquery"),
        };
        let (bound, negated) = match expr {
            Syntax::Exists { subquery, negated } => {
                let plan = self.query(subquery)?.plan;
                (self.mark(plan, Vec::new()), *negated)
            }
            Syntax::In { expr, target: ast::InTarget::Subquery(subquery), negated, global: false } => {
                (self.any(expr, Comparison::Eq, subquery)?, *negated)
            }
            Syntax::AnyOp { left, compare_op, right, .. } => {
                let (comparison, query) = quantified(compare_op, right)?;
                (self.any(left, comparison, &query)?, false)
            }
            Syntax::AllOp { left, compare_op, right } => {
                let (comparison, query) = quantified(compare_op, right)?;
                (self.any(left, comparison.negated().expect("it came from an operator"), &query)?, true)
            }
            Syntax::Subquery(query) => {
                let relation = self.query(query)?;
                let outputs = relation.outputs();
                let [value] = outputs.as_slice() else {
                    bail!(Programming, "a subquery used as a value must return one column")
                };
                let value = resolve_unknown(value.expr());
                self.frame().subqueries.push(Subquery {
                    kind: JoinKind::Single,
                    plan: relation.plan,
                    conditions: Vec::new(),
                    outputs,
                });
                (value, false)
            }
            _ => bail!(Internal, "{expr} is not a subquery"),
        };
        let bound = if negated { bound.negated() } else { bound };
        self.frame().repeated.push((expr.clone(), bound.clone()));
        Ok(bound)
    }

    fn mark(&mut self, plan: Plan, conditions: Vec<Expr>) -> Expr {
        let mark = Column::new("exists", SqlType::Boolean);
        self.frame().subqueries.push(Subquery {
            kind: JoinKind::Mark(mark.clone()),
            plan,
            conditions,
            outputs: vec![mark.clone()],
        });
        mark.expr()
    }

    /// True if some row matches; else NULL if a NULL leaves that in doubt. A filter drops the second half.
    fn any(&mut self, operand: &Syntax, comparison: Comparison, query: &ast::Query) -> Result<Expr> {
        let (operand, mut relation, mut size) = (self.row(operand)?, self.query(query)?, 0);
        relation.plan.visit(&mut |_| size += 1);
        if size > COPIED_OPERATORS {
            relation = Self::share(relation).read();
        }
        let test =
            |values: &[Column]| compare_rows(operand.clone(), comparison, values.iter().map(Column::expr).collect());
        let (copy, values) = relation.plan.duplicate(&relation.outputs());
        let doubt = if let ([operand], [value]) = (operand.as_slice(), values.as_slice()) {
            let outputs = vec![Column::new("rows", SqlType::BigInt), Column::new("values", SqlType::BigInt)];
            let counts = outputs
                .iter()
                .cloned()
                .zip([None, Some(value.expr())].map(|arg| AggregateCall::new(AggregateFunction::Count, arg)));
            let (rows, values) = (outputs[0].expr(), outputs[1].expr());
            let plan = copy.aggregate(Vec::new(), counts.collect());
            self.frame().subqueries.push(Subquery { kind: JoinKind::Single, plan, conditions: Vec::new(), outputs });
            let has_rows = rows.clone().compare(Comparison::Gt, Expr::bigint(0));
            Expr::any([values.compare(Comparison::Lt, rows), Expr::all([has_rows, operand.clone().is_null()])])
        } else {
            // Only rows with a NULL can be in doubt, which spares the others a comparison with every row.
            let has_null = |row: Vec<Expr>| Expr::any(row.into_iter().map(Expr::is_null));
            let (second, second_values) = copy.duplicate(&values);
            let theirs =
                self.mark(copy, vec![has_null(values.iter().map(Column::expr).collect()), test(&values)?.is_null()]);
            Expr::any([theirs, self.mark(second, vec![has_null(operand.clone()), test(&second_values)?.is_null()])])
        };
        let matched = self.mark(relation.plan.clone(), test(&relation.outputs())?.conjuncts());
        Ok(Expr::any([matched, Expr::all([Expr::null(SqlType::Boolean), doubt])]))
    }

    /// The subqueries whose columns `exprs` read and `available` lacks, in the order to join them.
    fn needed<'e>(&mut self, exprs: impl IntoIterator<Item = &'e Expr>, available: &[Column]) -> Vec<Subquery> {
        let subqueries = &self.frame().subqueries;
        let mut wanted = Vec::new();
        exprs.into_iter().filter(|_| !subqueries.is_empty()).for_each(|expr| expr.collect_columns(&mut wanted));
        let mut needed = Vec::new();
        for subquery in subqueries.iter().rev() {
            if subquery.outputs.iter().any(|output| wanted.contains(output) && !available.contains(output)) {
                subquery.conditions.iter().for_each(|condition| condition.collect_columns(&mut wanted));
                needed.insert(0, subquery.clone());
            }
        }
        needed
    }

    /// Joins in the subqueries that `exprs` read.
    pub(super) fn attach<'e>(&mut self, plan: Plan, exprs: impl IntoIterator<Item = &'e Expr>) -> Plan {
        if self.frame().subqueries.is_empty() {
            return plan;
        }
        self.needed(exprs, &plan.columns())
            .into_iter()
            .fold(plan, |plan, subquery| plan.join(subquery.kind, subquery.plan, subquery.conditions))
    }

    /// The one of `columns` that `exprs` read, themselves or through a subquery, if any.
    pub(super) fn first_read(&mut self, exprs: &[&Expr], columns: &[Column]) -> Option<Column> {
        let direct = exprs.iter().flat_map(|expr| expr.columns()).find(|column| columns.contains(column));
        direct.or_else(|| self.needed(exprs.iter().copied(), &[]).iter().find_map(|subquery| subquery.reads(columns)))
    }

    pub(super) fn filtered(&mut self, plan: Plan, conditions: Vec<Expr>) -> Plan {
        // Conditions without subqueries go first, so that subqueries run for fewer rows.
        let available = plan.columns();
        let (plain, late): (Vec<_>, Vec<_>) =
            conditions.into_iter().partition(|condition| self.needed([condition], &available).is_empty());
        self.attach(plan.filter(plain), &late).filter(late)
    }

    /// Joins two plans, giving each subquery of the conditions to the side that it reads.
    pub(super) fn joined(
        &mut self,
        mut left: Plan,
        kind: JoinKind,
        mut right: Plan,
        conditions: Vec<Expr>,
    ) -> Result<Plan> {
        if kind == JoinKind::Inner {
            return Ok(self.filtered(left.join(kind, right, Vec::new()), conditions));
        }
        for subquery in self.needed(&conditions, &[left.columns(), right.columns()].concat()) {
            match (subquery.reads(&left.columns()), subquery.reads(&right.columns())) {
                (None, _) => right = right.join(subquery.kind, subquery.plan, subquery.conditions),
                (_, None) => left = left.join(subquery.kind, subquery.plan, subquery.conditions),
                _ => columnar::unsupported!(
                    "a subquery that reads both sides of an outer join, in that join's condition,"
                ),
            }
        }
        Ok(left.join(kind, right, conditions))
    }
}
