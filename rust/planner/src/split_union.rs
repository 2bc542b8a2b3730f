//! Aggregates, or takes the first rows of, each branch of a UNION ALL that reads files, so that the spectrum layer can.
//!
//! ```text
//! Aggregate [k] sum(x)        Aggregate [k] sum(s)
//!   Union hot, cold      =>     Union (Aggregate [k] s = sum(x) over hot), (the same over cold)
//! ```

use expr::{Column, Expr};
use plan::{Definition, Mapping, Node, Plan};

pub fn apply(plan: Plan) -> Plan {
    let rewritten = match &plan.node {
        Node::Aggregate(aggregate) => branches(&plan.inputs[0]).and_then(|branches| aggregates(aggregate, branches)),
        _ => None,
    };
    let mut plan = rewritten.unwrap_or(plan);
    let wanted = match plan.node {
        Node::Sort(_, Some(_)) => Some(plan.node.clone()),
        Node::Limit { offset, count: Some(count) } => {
            Some(Node::Limit { offset: 0, count: Some(offset.saturating_add(count)) })
        }
        _ => None,
    };
    if let Some(node) = wanted.filter(|node| !node.exprs().iter().any(|expr| expr.is_volatile()))
        && let Some(branches) = branches(&plan.inputs[0])
    {
        let columns = plan.inputs[0].columns();
        let shortened = branches.into_iter().map(|(input, definitions)| {
            let mut node = node.clone();
            node.map_exprs(&mut |expr| expr.substitute(&definitions));
            (input.under(node), columns.iter().map(|column| column.expr().substitute(&definitions)).collect())
        });
        plan.inputs[0] = Plan::union(columns.clone(), shortened);
    }
    plan.map_inputs(apply)
}

/// The inputs of a union under projections, each with the plan's columns in its own terms.
fn branches(plan: &Plan) -> Option<Vec<(Plan, Vec<Definition>)>> {
    match &plan.node {
        Node::Union(mapping) if plan.reads_files() => {
            Some((0..).zip(&plan.inputs).map(|(index, input)| (input.clone(), mapping.definitions(index))).collect())
        }
        Node::Project(own) if !own.iter().any(|(_, value)| value.is_volatile()) => {
            let through = |below: &[Definition]| {
                own.iter().map(|(column, value)| (column.clone(), value.clone().substitute(below))).collect()
            };
            Some(branches(&plan.inputs[0])?.into_iter().map(|(input, below)| (input, through(&below))).collect())
        }
        _ => None,
    }
}

fn aggregates(aggregate: &plan::Aggregate, branches: Vec<(Plan, Vec<Definition>)>) -> Option<Plan> {
    let (mut columns, mut calls) = (Vec::from_iter(aggregate.keys.iter().map(|(column, _)| column.twin())), Vec::new());
    let key = |((column, value), own): (&Definition, &Column)| (column.clone(), own.standing_for(value));
    let keys = aggregate.keys.iter().zip(&columns).map(key).collect();
    for (column, call) in &aggregate.calls {
        let (partial, combine) = call.split(column).filter(|_| !call.is_wide_sum())?;
        columns.push(partial);
        calls.push((column.clone(), combine));
    }
    let branch = |(input, definitions): (Plan, Vec<Definition>)| {
        let (mut own, sources) = (aggregate.clone(), Vec::from_iter(columns.iter().map(Column::twin)));
        let defined =
            own.keys.iter_mut().map(|(column, _)| column).chain(own.calls.iter_mut().map(|(column, _)| column));
        defined.zip(&sources).for_each(|(column, source)| *column = source.clone());
        let mut node = Node::Aggregate(own);
        node.map_exprs(&mut |expr: Expr| expr.substitute(&definitions));
        (input.under(node), sources)
    };
    let (inputs, sources) = branches.into_iter().map(branch).unzip();
    Some(Plan { node: Node::Union(Mapping { columns, sources }), inputs }.aggregate(keys, calls))
}
