//! Aggregates the large side of a join before joining it, when that leaves far fewer rows.
//!
//! ```text
//! Aggregate [category] sum(duration)        Aggregate [category] sum(s)
//!   Join calls.phone = book.phone      =>     Join calls.phone = book.phone
//!     calls, book                               Aggregate [phone] s = sum(duration) over calls, book
//! ```
//! No key has to be unique: a partial result that meets several rows counts once for each, as its rows would have.

use columnar::Result;
use expr::{Column, Comparison, Expr};
use plan::{Definition, JoinKind, Node, Plan};

use crate::{Estimator, Pushdown};

/// Below this many rows there is nothing to gain.
const LEAST_ROWS: f64 = 1000.0;
const LEAST_REDUCTION: f64 = 8.0;

pub fn apply(plan: Plan, pushdown: Pushdown) -> Result<Plan> {
    let is_candidate = matches!(plan.node, Node::Aggregate(_)) && matches!(plan.inputs[0].node, Node::Join(_));
    let allowed = is_candidate && (pushdown == Pushdown::Full || !plan.inputs[0].inputs[0].reads_files());
    let rewritten = if allowed { rewrite(&plan, &Estimator::new(&plan)?) } else { None };
    rewritten.unwrap_or(plan).try_map_inputs(|input| apply(input, pushdown))
}

fn rewrite(plan: &Plan, estimator: &Estimator) -> Option<Plan> {
    let (Node::Aggregate(aggregate), Node::Join(join)) = (&plan.node, &plan.inputs[0].node) else { return None };
    let [left, right] = plan.inputs[0].inputs.as_slice() else { return None };
    let (left_columns, right_columns) = (left.columns(), right.columns());
    let (join_keys, others) = join.split(&left_columns, &right_columns);
    if !matches!(join.kind, JoinKind::Inner | JoinKind::Left | JoinKind::Right | JoinKind::Full)
        || join_keys.is_empty()
        || !others.is_empty()
    {
        return None;
    }
    // An expression moved down is also evaluated for rows that the join drops, and is NULL in rows that it pads.
    let movable = |expr: &Expr| {
        expr.reads_only(&left_columns)
            && !expr.may_fail()
            && (!join.kind.keeps_unmatched_right() || expr.is_null_with(&left_columns))
    };
    let mut inner_keys: Vec<Definition> = Vec::new();
    let mut inner = |value: &Expr| {
        if !inner_keys.iter().any(|(_, known)| known == value) {
            inner_keys.push((Column::for_expr(&value.to_string(), value), value.clone()));
        }
        let (column, _) = inner_keys.iter().find(|(_, known)| known == value).expect("it is there now");
        column.standing_for(value)
    };
    let condition = |key: &plan::JoinKey| {
        inner(&key.left).compare(if key.nulls_match { Comparison::Same } else { Comparison::Eq }, key.right.clone())
    };
    let conditions = join_keys.iter().map(condition).collect();
    let key = |(column, key): &Definition| {
        Some((
            column.clone(),
            if key.reads_only(&right_columns) { key.clone() } else { movable(key).then(|| inner(key))? },
        ))
    };
    let keys = aggregate.keys.iter().map(key).collect::<Option<_>>()?;

    let (mut partials, mut calls) = (Vec::new(), Vec::new());
    for (column, call) in &aggregate.calls {
        let (partial, mut combine) = call.split(column).filter(|_| call.exprs().all(movable) && !call.is_wide_sum())?;
        if call.arg.is_none() && join.kind.keeps_unmatched_right() {
            combine.arg = Some(Expr::coalesce(vec![partial.expr(), Expr::bigint(1)]));
        }
        partials.push((partial, call.clone()));
        calls.push((column.clone(), combine));
    }

    // Where the join drops unmatched rows, its keys filter the scan, and so bound the groups.
    let rows = estimator.rows(left);
    let (on_join, on_others) = inner_keys
        .split_at(inner_keys.iter().take_while(|(_, value)| join_keys.iter().any(|key| key.left == *value)).count());
    let count =
        |keys: &[Definition]| keys.iter().map(|(_, value)| estimator.distinct(value).unwrap_or(rows)).product::<f64>();
    let filters_scan = !join.kind.keeps_unmatched_left()
        && matches!(join_keys.as_slice(), [key] if key.left.padded().as_column().is_some() && !key.nulls_match);
    let (groups, rows) = match filters_scan {
        true => (count(on_join).min(estimator.rows(right)), rows.min(estimator.rows(&plan.inputs[0]))),
        false => (count(on_join), rows),
    };
    (rows >= LEAST_ROWS && groups * count(on_others) * LEAST_REDUCTION <= rows).then(|| {
        left.clone()
            .aggregate(inner_keys, partials)
            .join(join.kind.clone(), right.clone(), conditions)
            .aggregate(keys, calls)
    })
}
