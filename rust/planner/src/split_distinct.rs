//! Computes DISTINCT aggregates with plain ones, by first grouping on their argument too.
//!
//! ```text
//! Aggregate [k] count(distinct x), sum(y)  =>  Aggregate [k] count(x), sum(s)
//!                                                Aggregate [k, x] s = sum(y)
//! ```
//! Aggregates of several distinct arguments are computed apart and joined on their keys.

use expr::{Column, Comparison, Expr};
use plan::{AggregateCall, AggregateFunction, Definition, JoinKind, Node, Plan};

type Calls = Vec<(Column, AggregateCall)>;

pub fn apply(plan: Plan) -> Plan {
    let mut plan = plan.map_inputs(apply);
    let Node::Aggregate(aggregate) = &mut plan.node else { return plan };
    let mut parts: Vec<Calls> = Vec::new();
    for call in aggregate.calls.extract_if(.., |(_, call)| call.distinct) {
        match parts.iter_mut().find(|part| part[0].1.arg == call.1.arg) {
            Some(part) => part.push(call),
            None => parts.push(vec![call]),
        }
    }
    if parts.is_empty() {
        return plan;
    }
    let (keys, others) = (std::mem::take(&mut aggregate.keys), std::mem::take(&mut aggregate.calls));
    if others.iter().all(|(column, call)| call.split(column).is_some()) {
        parts[0].extend(others);
    } else {
        parts.push(others);
    }
    let input = plan.inputs.remove(0);
    let first = parts.remove(0);
    let columns = input.columns();
    let compared = |(column, key): &Definition| column.standing_for(key);
    parts.into_iter().fold(two_levels(input.clone(), keys.clone(), first), |joined, mut calls| {
        let (copy, twins) = input.duplicate(&columns);
        let renamed: Vec<_> = columns.iter().cloned().zip(twins.iter().map(Column::expr)).collect();
        let own_keys: Vec<_> =
            keys.iter().map(|(column, key)| (column.twin(), key.clone().substitute(&renamed))).collect();
        calls
            .iter_mut()
            .flat_map(|(_, call)| call.exprs_mut())
            .for_each(|expr| *expr = expr.clone().substitute(&renamed));
        let same =
            keys.iter().zip(&own_keys).map(|(a, b)| compared(a).compare(Comparison::Same, compared(b))).collect();
        joined.join(JoinKind::Inner, two_levels(copy, own_keys, calls), same)
    })
}

/// The calls that are distinct come first, and share their argument.
fn two_levels(input: Plan, mut keys: Vec<Definition>, mut calls: Calls) -> Plan {
    let Some(argument) = calls[0].1.arg.clone().filter(|_| calls[0].1.distinct) else {
        return input.aggregate(keys, calls);
    };
    let mut inner_keys = Vec::new();
    let mut inner = |value: Expr| {
        let column = Column::for_expr(&value.to_string(), &value);
        let outer = column.standing_for(&value);
        inner_keys.push((column, value));
        outer
    };
    keys.iter_mut().for_each(|(_, key)| *key = inner(key.clone()));
    let distinct = inner(expr::coerce::sort_key(argument.clone()).unwrap_or(argument));
    let mut partials = Vec::new();
    for (column, call) in &mut calls {
        if let Some((partial, combine)) = call.split(column) {
            partials.push((partial, std::mem::replace(call, combine)));
            continue;
        }
        call.distinct = false;
        call.arg = Some(distinct.padded().clone());
        for key in &mut call.order {
            let first = Column::for_expr("position", &key.expr);
            let function = if key.direction.descending { AggregateFunction::Max } else { AggregateFunction::Min };
            partials.push((
                first.clone(),
                AggregateCall::new(function, Some(std::mem::replace(&mut key.expr, first.expr()))),
            ));
        }
    }
    input.aggregate(inner_keys, partials).aggregate(keys, calls)
}
