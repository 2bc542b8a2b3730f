//! Removes the columns that nothing reads, and the operators that then do nothing.

use expr::Column;
use plan::{JoinKind, Mapping, Node, Plan};

fn keep_wanted(mapping: &mut Mapping, wanted: &[Column]) {
    let kept: Vec<_> = (0..mapping.columns.len()).filter(|&index| wanted.contains(&mapping.columns[index])).collect();
    for columns in mapping.sources.iter_mut().chain([&mut mapping.columns]) {
        *columns = kept.iter().map(|&index| columns[index].clone()).collect();
    }
}

pub fn apply(mut plan: Plan, wanted: &[Column]) -> Plan {
    let idle = match &mut plan.node {
        Node::Scan(scan) => {
            scan.columns.retain(|(column, _)| {
                wanted.contains(column)
                    || scan.filters.iter().any(|filter| filter.reads_any(std::slice::from_ref(column)))
            });
            false
        }
        Node::Project(definitions) => {
            definitions.retain(|(column, _)| wanted.contains(column));
            definitions.iter().all(|(column, value)| value.as_column() == Some(column))
        }
        Node::Aggregate(aggregate) => {
            aggregate.calls.retain(|(column, _)| wanted.contains(column));
            false
        }
        Node::Window(calls) => {
            calls.retain(|(column, _)| wanted.contains(column));
            calls.is_empty()
        }
        Node::Union(mapping) | Node::Shared(_, mapping) => {
            keep_wanted(mapping, wanted);
            false
        }
        Node::Join(join) => {
            let right = &plan.inputs[1];
            let unread = || !right.columns().iter().any(|column| wanted.contains(column));
            match &join.kind {
                JoinKind::Mark(mark) => !wanted.contains(mark),
                JoinKind::Single => unread(),
                JoinKind::Inner => join.conditions.is_empty() && right.is_single_row() && unread(),
                JoinKind::Left => {
                    unread() && is_unique_on_keys(right, &join.split(&plan.inputs[0].columns(), &right.columns()).0)
                }
                _ => false,
            }
        }
        _ => false,
    };
    if idle {
        return apply(plan.inputs.remove(0), wanted);
    }
    let mut needed = plan.node.reads();
    if !matches!(plan.node, Node::Project(_) | Node::Aggregate(_) | Node::Union(_) | Node::Recursive(..)) {
        needed.extend_from_slice(wanted);
    }
    plan.map_inputs(|input| apply(input, &needed))
}

/// Whether no two rows match one value of the keys. Only grouping proves that; declared keys are not enforced.
fn is_unique_on_keys(right: &Plan, keys: &[plan::JoinKey]) -> bool {
    let joined_on = |(column, value): &plan::Definition| {
        keys.iter().any(|key| {
            key.right.padded().as_column() == Some(column)
                && (key.right.op == expr::Op::Unpadded) == (value.op == expr::Op::Unpadded)
        })
    };
    matches!(&right.node, Node::Aggregate(aggregate) if aggregate.keys.iter().all(joined_on))
}
