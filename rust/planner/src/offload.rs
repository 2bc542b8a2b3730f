//! Draws the line between the spectrum layer and the cluster, as high above each external scan as the mode allows.
//!
//! Under the line go the scan's filters and projections, joins with a table small enough to broadcast, windows that stay
//! within a partition, and then one partial aggregation, limit or top-N. Every row that crosses it is counted as shipped.

use expr::Expr;
use plan::{Node, Plan};

use crate::{Estimator, Pushdown};

const BROADCAST_ROWS: f64 = 1e6;
const FEW_GROUPS: f64 = 1e6;

pub fn apply(plan: Plan, pushdown: Pushdown, estimator: &Estimator) -> Plan {
    match place(plan, pushdown, estimator) {
        (plan, true) => plan.under(Node::Ship),
        (plan, false) => plan,
    }
}

/// Whether rows that agree on `keys` come from one partition of the table that the plan starts with.
fn covers_partition_keys(plan: &Plan, keys: Vec<Expr>) -> bool {
    match &plan.node {
        Node::Scan(scan) => scan.table.partitions().is_some_and(|mut partitions| {
            let is_key = |column| keys.iter().any(|key| key.padded().as_column() == Some(column));
            partitions
                .columns
                .all(|wanted| scan.columns.iter().any(|(column, index)| *index == wanted && is_key(column)))
        }),
        Node::Project(definitions) => {
            covers_partition_keys(&plan.inputs[0], keys.into_iter().map(|key| key.substitute(definitions)).collect())
        }
        _ => plan.inputs.first().is_some_and(|input| covers_partition_keys(input, keys)),
    }
}

/// The plan, and whether its rows are still in the spectrum layer.
fn place(mut plan: Plan, pushdown: Pushdown, estimator: &Estimator) -> (Plan, bool) {
    let continues = match &mut plan.node {
        Node::Scan(scan) if scan.is_external() && pushdown == Pushdown::None => {
            let filters = std::mem::take(&mut scan.filters);
            return (plan.under(Node::Ship).filter(filters), false);
        }
        Node::Scan(scan) => {
            let external = scan.is_external();
            return (plan, external);
        }
        Node::Project(_) | Node::Filter(_) | Node::Unnest(_) => true,
        Node::Sort(_, Some(_)) | Node::Limit { count: Some(_), .. } => pushdown == Pushdown::Full,
        Node::Window(calls) => {
            pushdown == Pushdown::Full
                && calls.iter().all(|(_, call)| covers_partition_keys(&plan.inputs[0], call.partition.clone()))
        }
        // Spectrum itself pushes no DISTINCT.
        Node::Aggregate(aggregate) => {
            !aggregate.is_holistic() && (pushdown == Pushdown::Full || !aggregate.calls.is_empty())
        }
        Node::Join(join) => {
            pushdown == Pushdown::Full
                && join.kind.streams_left()
                && plan.inputs[0].reads_files()
                && estimator.rows(&plan.inputs[1]) <= BROADCAST_ROWS
        }
        _ => false,
    };
    if !continues {
        return (plan.map_inputs(|input| apply(input, pushdown, estimator)), false);
    }
    let (first, offloaded) = place(plan.inputs.remove(0), pushdown, estimator);
    plan = plan.map_inputs(|input| apply(input, pushdown, estimator));
    plan.inputs.insert(0, first);
    if offloaded
        && let rows = estimator.rows(&plan)
        && let Node::Aggregate(aggregate) = &mut plan.node
    {
        aggregate.has_few_groups = rows <= FEW_GROUPS;
    }
    if offloaded && matches!(plan.node, Node::Aggregate(_) | Node::Sort(..) | Node::Limit { .. }) {
        (plan.under(Node::Ship), false)
    } else {
        (plan, offloaded)
    }
}
