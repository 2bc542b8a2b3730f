//! Rules out the partitions of external tables by the scans' filters, before any estimate has their files listed.
//!
//! A join on a partition key may rule out more as it runs. The estimates for such a table do without its files.

use std::collections::HashSet;

use columnar::Result;
use expr::Column;
use plan::{Node, Plan};

pub fn apply(plan: Plan) -> Result<Plan> {
    prune(plan, &HashSet::new())
}

/// `joined` are the columns that joins above read, or that such columns come from.
fn prune(mut plan: Plan, joined: &HashSet<Column>) -> Result<Plan> {
    let mut below = joined.clone();
    let mut trace = |definitions: &[plan::Definition]| {
        below.extend(
            definitions.iter().filter(|(column, _)| joined.contains(column)).flat_map(|(_, value)| value.columns()),
        );
    };
    match &mut plan.node {
        Node::Scan(scan) => {
            let is_joined = |keys: std::ops::Range<usize>| {
                scan.columns.iter().any(|(column, index)| keys.contains(index) && joined.contains(column))
            };
            let may_go = scan.table.partitions().is_some_and(|partitions| is_joined(partitions.columns));
            scan.table = scan.matching_partitions(&scan.filters, may_go)?;
        }
        Node::Project(definitions) | Node::Aggregate(plan::Aggregate { keys: definitions, .. }) => trace(definitions),
        Node::Union(mapping) => (0..mapping.sources.len()).for_each(|input| trace(&mapping.definitions(input))),
        node @ Node::Join(_) => below.extend(node.reads()),
        _ => {}
    }
    plan.try_map_inputs(|input| prune(input, &below))
}
