//! Answers COUNT, MIN and MAX of a whole table from its zone maps or its files' statistics, without reading a block.

use columnar::{Result, Value};
use expr::Expr;
use plan::{Aggregate, AggregateFunction, Node, Plan, Scan};

use crate::Pushdown;

pub fn apply(plan: Plan, pushdown: Pushdown) -> Result<Plan> {
    if let (Node::Aggregate(aggregate), [Plan { node: Node::Scan(scan), .. }]) = (&plan.node, plan.inputs.as_slice())
        && aggregate.keys.is_empty()
        && scan.filters.is_empty()
        && (pushdown == Pushdown::Full || !scan.is_external())
        && let Some(row) = answer(aggregate, scan)?
    {
        return Ok(Plan::leaf(Node::Values(plan.columns(), vec![row])));
    }
    plan.try_map_inputs(|input| apply(input, pushdown))
}

fn answer(aggregate: &Aggregate, scan: &Scan) -> Result<Option<Vec<Expr>>> {
    use AggregateFunction::{Count, Max, Min};
    let calls = || aggregate.calls.iter().map(|(_, call)| call);
    let stored =
        |arg: &Expr| scan.columns.iter().find(|(column, _)| arg.as_column() == Some(column)).map(|(_, index)| *index);
    let indices = calls().flat_map(|call| call.exprs()).map(stored).collect::<Option<Vec<_>>>();
    let Some(indices) = indices.filter(|_| calls().all(|call| matches!(call.function, Count | Min | Max))) else {
        return Ok(None);
    };
    let Some((rows, summaries)) = scan.table.summary(&indices)? else { return Ok(None) };
    let mut summaries = summaries.into_iter();
    let row = aggregate.calls.iter().map(|(column, call)| {
        let value = match (&call.function, call.arg.as_ref().and_then(|_| summaries.next())) {
            (Min, Some(summary)) => summary.zone.min,
            (Max, Some(summary)) => summary.zone.max,
            (_, summary) => Value::from(rows - summary.map_or(0, |summary| summary.nulls)),
        };
        Expr::literal(value, column.ty)
    });
    Ok(Some(row.collect()))
}
