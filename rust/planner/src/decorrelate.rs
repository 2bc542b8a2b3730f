//! Turns a join whose right side reads the left's columns into an ordinary join, so that a subquery runs once.
//!
//! ```text
//! t SINGLE JOIN (select max(x) from u where u.k = t.k)  =>  t LEFT JOIN (select k, max(x) from u group by k) ON u.k = t.k
//! ```
//! Where the correlated conditions cannot be pulled up like that, the distinct outer values are pushed down instead
//! (Neumann and Kemper, "Unnesting Arbitrary Queries").

use columnar::{Result, SqlType, unsupported};
use expr::{Column, Comparison, Expr};
use plan::{AggregateCall, AggregateFunction, Definition, JoinKey, JoinKind, Node, Plan, WindowCall};

pub fn apply(plan: Plan) -> Result<Plan> {
    let mut plan = plan.try_map_inputs(apply)?;
    let Node::Join(join) = &mut plan.node else { return Ok(plan) };
    if !matches!(join.kind, JoinKind::Mark(_) | JoinKind::Single) {
        return Ok(plan);
    }
    let mut outer = plan.inputs[0].columns();
    let mut read = Vec::new();
    plan.inputs[1].exists(&mut |node| {
        read.extend(node.reads());
        false
    });
    outer.retain(|column| read.contains(column));
    if outer.is_empty() {
        return Ok(plan);
    }
    let (kind, mut conditions) = (join.kind.clone(), std::mem::take(&mut join.conditions));
    let (mut right, left) = (plan.inputs.remove(1), plan.inputs.remove(0));
    if kind == JoinKind::Single
        && conditions.is_empty()
        && let Some(plan) = scalar_aggregate(&left, &right, &outer)
    {
        return Ok(plan);
    }
    if kind != JoinKind::Single && conditions.is_empty() {
        right = for_existence(right);
    }
    let (right, links) = match pull_up(right.clone(), &outer) {
        Some(pulled) => pulled,
        None => {
            Domain { left: &left, outer: &outer }.push(right).map(|(right, domain)| (right, same(&outer, &domain)))?
        }
    };
    conditions.extend(links);
    Ok(left.join(kind, right, conditions))
}

fn same(a: &[Column], b: &[Column]) -> Vec<Expr> {
    a.iter().zip(b).map(|(a, b)| a.expr().compare(Comparison::Same, b.expr())).collect()
}

/// Drops what cannot change whether there is a row.
fn for_existence(mut plan: Plan) -> Plan {
    match &plan.node {
        Node::Project(_) | Node::Sort(..) | Node::Limit { offset: 0, count: None | Some(1..) } => {
            for_existence(plan.inputs.remove(0))
        }
        Node::Aggregate(aggregate) if !aggregate.keys.is_empty() => for_existence(plan.inputs.remove(0)),
        _ => plan,
    }
}

/// An aggregate's value over no rows, where a left join gives NULL.
fn restore_counts(calls: &mut [(Column, AggregateCall)]) -> Vec<Definition> {
    let counts = calls
        .iter_mut()
        .filter(|(_, call)| matches!(call.function, AggregateFunction::Count | AggregateFunction::Total));
    let restored = |(column, _): &mut (Column, AggregateCall)| {
        let original = std::mem::replace(column, column.twin());
        (original, Expr::coalesce(vec![column.expr(), Expr::bigint(0)]))
    };
    counts.map(restored).collect()
}

/// The common case: projections of an aggregate without groups, which has a row even where nothing matches.
fn scalar_aggregate(left: &Plan, right: &Plan, outer: &[Column]) -> Option<Plan> {
    match &right.node {
        Node::Project(definitions) => {
            Some(scalar_aggregate(left, &right.inputs[0], outer)?.extend(definitions.clone()))
        }
        Node::Aggregate(aggregate)
            if aggregate.keys.is_empty() && !right.node.exprs().iter().any(|expr| expr.reads_any(outer)) =>
        {
            let (input, pulled) = pull_up(right.inputs[0].clone(), outer)?;
            let (keys, conditions) = as_keys(pulled, outer, &input.columns())?;
            let mut calls = aggregate.calls.clone();
            let counts = restore_counts(&mut calls);
            Some(left.clone().join(JoinKind::Left, input.aggregate(keys, calls), conditions).extend(counts))
        }
        _ => None,
    }
}

/// Equalities with the outer row become group keys, and conditions on those keys.
fn as_keys(conditions: Vec<Expr>, outer: &[Column], inner: &[Column]) -> Option<(Vec<Definition>, Vec<Expr>)> {
    let as_key = |condition: &Expr| {
        let JoinKey { left, right, nulls_match } = JoinKey::of(condition, outer, inner)?;
        let key = Column::for_expr(&right.to_string(), &right);
        let value = key.standing_for(&right);
        Some(((key, right), left.compare(if nulls_match { Comparison::Same } else { Comparison::Eq }, value)))
    };
    conditions.iter().map(as_key).collect()
}

/// The plan without its conditions on `outer`, and those conditions.
fn pull_up(mut plan: Plan, outer: &[Column]) -> Option<(Plan, Vec<Expr>)> {
    if !plan.reads_any(outer) {
        return Some((plan, Vec::new()));
    }
    let mut pulled = Vec::new();
    for (index, input) in std::mem::take(&mut plan.inputs).into_iter().enumerate() {
        let (input, conditions) = pull_up(input, outer)?;
        let passes = match &plan.node {
            Node::Join(join) => join.kind == JoinKind::Inner || index == 0 && !join.kind.keeps_unmatched_right(),
            node => matches!(node, Node::Filter(_) | Node::Project(_) | Node::Sort(_, None) | Node::Aggregate(_)),
        };
        if !passes && !conditions.is_empty() {
            return None;
        }
        plan.inputs.push(input);
        pulled.extend(conditions);
    }
    match &mut plan.node {
        Node::Filter(conditions) | Node::Join(plan::Join { kind: JoinKind::Inner, conditions, .. }) => {
            pulled.extend(
                conditions.extract_if(.., |condition| condition.reads_any(outer)).flat_map(crate::simplify::conditions),
            );
        }
        Node::Project(definitions) => {
            let mut needed = plan.inputs[0].columns();
            needed.retain(|column| {
                pulled.iter().any(|condition| condition.reads_any(std::slice::from_ref(column)))
                    && !definitions.iter().any(|(defined, _)| defined == column)
            });
            definitions.extend(Plan::passing(&needed));
        }
        Node::Aggregate(aggregate) if !pulled.is_empty() => {
            let (keys, conditions) =
                as_keys(pulled, outer, &plan.inputs[0].columns()).filter(|_| !aggregate.keys.is_empty())?;
            aggregate.keys.extend(keys);
            pulled = conditions;
        }
        _ => {}
    }
    if plan.node.exprs().iter().any(|expr| expr.reads_any(outer)) {
        return None;
    }
    // Factoring an OR may have freed a condition of the outer row.
    let local = pulled.extract_if(.., |condition| !condition.reads_any(outer)).collect();
    Some((plan.filter(local), pulled))
}

/// The distinct values that `outer` has in `left`.
struct Domain<'a> {
    left: &'a Plan,
    outer: &'a [Column],
}

impl Domain<'_> {
    fn values(&self) -> (Plan, Vec<Column>) {
        let (copy, sources) = self.left.duplicate(self.outer);
        let columns: Vec<_> = self.outer.iter().map(Column::twin).collect();
        (copy.aggregate(columns.iter().cloned().zip(sources.iter().map(Column::expr)).collect(), Vec::new()), columns)
    }

    /// The plan's rows for every value of the domain at once, and the columns that say for which.
    fn push(&self, mut plan: Plan) -> Result<(Plan, Vec<Column>)> {
        if !plan.reads_any(self.outer) {
            let (values, domain) = self.values();
            return Ok((plan.join(JoinKind::Inner, values, Vec::new()), domain));
        }
        let mut domains: Vec<Vec<Column>> = Vec::new();
        let right_too = !matches!(&plan.node, Node::Join(join) if !join.kind.keeps_unmatched_right() && !plan.inputs[1].reads_any(self.outer));
        if let Node::Limit { offset, count } = plan.node {
            return self.limit(plan.inputs.remove(0), offset, count);
        }
        for (index, input) in std::mem::take(&mut plan.inputs).into_iter().enumerate() {
            let (input, domain) = if index == 0 || right_too { self.push(input)? } else { (input, Vec::new()) };
            plan.inputs.push(input);
            domains.push(domain);
        }
        let Some(mut domain) = domains.first().cloned().filter(|_| !matches!(plan.node, Node::Recursive(..))) else {
            unsupported!("a reference to an outer query in VALUES or in a recursive query");
        };
        let renamed: Vec<_> = self.outer.iter().cloned().zip(domain.iter().map(Column::expr)).collect();
        plan.node.map_exprs(&mut |expr| expr.substitute(&renamed));
        match &mut plan.node {
            Node::Project(definitions) => definitions.extend(Plan::passing(&domain)),
            Node::Window(calls) => {
                calls.iter_mut().for_each(|(_, call)| call.partition.extend(domain.iter().map(Column::expr)))
            }
            Node::Aggregate(aggregate) if aggregate.keys.is_empty() => {
                aggregate.keys = Plan::passing(&domain);
                let counts = restore_counts(&mut aggregate.calls);
                let (values, all) = self.values();
                return Ok((values.join(JoinKind::Left, plan, same(&all, &domain)).extend(counts), all));
            }
            Node::Aggregate(aggregate) => aggregate.keys.extend(Plan::passing(&domain)),
            Node::Union(mapping) => {
                domain = domain.iter().map(Column::twin).collect();
                mapping.columns.extend(domain.clone());
                mapping.sources.iter_mut().zip(domains).for_each(|(sources, domain)| sources.extend(domain));
            }
            Node::Join(join) if right_too => {
                join.conditions.extend(same(&domain, &domains[1]));
                if join.kind.keeps_unmatched_right() {
                    let either = |(a, b): (&Column, &Column)| (a.twin(), Expr::coalesce(vec![a.expr(), b.expr()]));
                    let merged: Vec<_> = domain.iter().zip(&domains[1]).map(either).collect();
                    domain = merged.iter().map(|(column, _)| column.clone()).collect();
                    plan = plan.extend(merged);
                }
            }
            _ => {}
        }
        Ok((plan, domain))
    }

    /// A limit for each outer value is a filter on a row number.
    fn limit(&self, input: Plan, offset: usize, count: Option<usize>) -> Result<(Plan, Vec<Column>)> {
        let (mut input, domain) = self.push(input)?;
        let order = match &mut input.node {
            Node::Sort(keys, _) => {
                let keys = std::mem::take(keys);
                input = input.inputs.remove(0);
                keys
            }
            _ => Vec::new(),
        };
        let number = Column::new("row_number", SqlType::BigInt);
        let bound = |comparison, rows: usize| number.expr().compare(comparison, Expr::bigint(rows as i64));
        let bounds = [bound(Comparison::Gt, offset)]
            .into_iter()
            .chain(count.map(|count| bound(Comparison::LtEq, offset.saturating_add(count))))
            .collect();
        let window = WindowCall::row_number(domain.iter().map(Column::expr).collect(), order);
        Ok((input.under(Node::Window(vec![(number, window)])).filter(bounds), domain))
    }
}
