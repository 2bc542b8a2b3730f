//! Tells a sort under a limit how many rows are wanted, so that it keeps only those.

use plan::{Node, Plan};

pub fn apply(plan: Plan) -> Plan {
    let mut plan = plan.map_inputs(apply);
    if let Node::Limit { offset, count: Some(count) } = plan.node {
        let mut below = &mut plan.inputs[0];
        while let Node::Project(_) = below.node {
            below = &mut below.inputs[0];
        }
        if let Node::Sort(_, wanted @ None) = &mut below.node {
            *wanted = Some(offset.saturating_add(count));
        }
    }
    plan
}
