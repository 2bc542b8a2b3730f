//! Which operators of a plan can work on one share of their table at a time.

use columnar::source::Placement;
use plan::{Movement, Node, Plan};

/// Whether a join's right side is read by the workers too, slice by slice. Otherwise its rows are broadcast.
pub(super) fn is_collocated(plan: &Plan) -> bool {
    matches!(plan.node, Node::Join(plan::Join { movement: Movement::Collocated { .. }, .. }))
}

/// Whether its rows are those that it gives for each slice of its hot tables alone.
fn works_by_slice(plan: &Plan) -> bool {
    match &plan.node {
        Node::Scan(scan) => matches!(scan.table.placement(), Placement::Even | Placement::Key { .. }),
        _ if is_collocated(plan) => plan.inputs.iter().all(works_by_slice),
        Node::Filter(_) | Node::Project(_) | Node::Unnest(_) => works_by_slice(&plan.inputs[0]),
        Node::Join(join) => join.kind.streams_left() && works_by_slice(&plan.inputs[0]),
        Node::Aggregate(aggregate) => aggregate.per_slice && works_by_slice(&plan.inputs[0]),
        _ => false,
    }
}

/// The operators that workers may run in this node's place.
///
/// The leader can read hot tables itself, so they are sent only where few rows come back.
pub(super) fn at(plan: &Plan) -> Option<&Plan> {
    let is_narrowed = |plan: &Plan| {
        plan.exists(&mut |node| match node {
            Node::Scan(scan) => !scan.filters.is_empty(),
            _ => matches!(node, Node::Filter(_) | Node::Join(_)),
        })
    };
    match &plan.node {
        // The first rows of a table are at hand sooner than a worker is.
        Node::Ship => plan.inputs.first().filter(|top| !matches!(top.node, Node::Limit { .. }) || is_narrowed(top)),
        Node::Aggregate(aggregate) if aggregate.is_holistic() => works_by_slice(plan).then_some(plan),
        Node::Aggregate(_) | Node::Sort(_, Some(_)) => works_by_slice(&plan.inputs[0]).then_some(plan),
        _ => None,
    }
}

/// The nodes that a worker runs, each before its inputs, and a join's right side before its left.
pub(super) fn nodes(top: &Plan) -> Vec<&Plan> {
    let inputs = top.inputs.iter().take(if is_collocated(top) { 2 } else { 1 });
    [top].into_iter().chain(inputs.rev().flat_map(nodes)).collect()
}

/// The right side of a join, if the leader runs it.
pub(super) fn broadcast_side(plan: &Plan) -> Option<&Plan> {
    plan.inputs.get(1).filter(|_| !is_collocated(plan))
}
