//! Answers COUNT, MIN and MAX of a whole table from its zone maps, without reading a block.

use columnar::{Result, Value};
use expr::Expr;
use plan::{Aggregate, AggregateFunction, Node, Plan, Scan};

pub fn apply(plan: Plan) -> Result<Plan> {
    if let (Node::Aggregate(aggregate), [Plan { node: Node::Scan(scan), .. }]) = (&plan.node, plan.inputs.as_slice())
        && aggregate.keys.is_empty()
        && scan.filters.is_empty()
        && let Some(row) = answer(aggregate, scan)?
    {
        return Ok(Plan::leaf(Node::Values(plan.columns(), vec![row])));
    }
    plan.try_map_inputs(apply)
}

fn answer(aggregate: &Aggregate, scan: &Scan) -> Result<Option<Vec<Expr>>> {
    let mut row = Vec::new();
    for (column, call) in &aggregate.calls {
        let stored = |arg: &Expr| {
            scan.columns.iter().find(|(column, _)| arg.as_column() == Some(column)).map(|(_, index)| *index)
        };
        let known = matches!(call.function, AggregateFunction::Count | AggregateFunction::Min | AggregateFunction::Max);
        let Some(indices) = call.exprs().map(stored).collect::<Option<Vec<_>>>().filter(|_| known) else {
            return Ok(None);
        };
        let Some((rows, summaries)) = scan.table.summary(&indices)? else { return Ok(None) };
        let value = match (&call.function, summaries.first()) {
            (AggregateFunction::Min, Some(summary)) => summary.zone.min.clone(),
            (AggregateFunction::Max, Some(summary)) => summary.zone.max.clone(),
            (_, summary) => Value::from(rows - summary.map_or(0, |summary| summary.nulls)),
        };
        row.push(Expr::literal(value, column.ty));
    }
    Ok(Some(row))
}
