//! Tells a sort under a limit, or a numbering under a filter on the number, how many rows are wanted.

use expr::{Column, Comparison, Expr, Op};
use plan::{Node, Plan, WindowFunction};

pub fn apply(plan: Plan) -> Plan {
    let mut plan = plan.map_inputs(apply);
    match (&plan.node, plan.inputs.as_mut_slice()) {
        (&Node::Limit { offset, count: Some(count) }, [input]) => {
            let mut below = input;
            while let Node::Project(_) = below.node {
                below = &mut below.inputs[0];
            }
            if let Node::Sort(_, wanted @ None) = &mut below.node {
                *wanted = Some(offset.saturating_add(count));
            }
        }
        // Any other call might need the rows that go.
        (Node::Filter(conditions), [Plan { node: Node::Window(calls), .. }]) if calls.len() == 1 => {
            let (number, call) = &mut calls[0];
            if matches!(call.function, WindowFunction::RowNumber | WindowFunction::Rank) {
                call.limit = conditions.iter().filter_map(|condition| greatest_number(condition, number)).min();
            }
        }
        _ => {}
    }
    plan
}

fn greatest_number(condition: &Expr, number: &Column) -> Option<usize> {
    let (Op::Compare(comparison), [operand, bound]) = (&condition.op, condition.args.as_slice()) else { return None };
    let bound = usize::try_from(bound.as_literal()?.as_int()?).ok().filter(|_| operand.as_column() == Some(number))?;
    match comparison {
        Comparison::Eq | Comparison::LtEq => Some(bound),
        Comparison::Lt => bound.checked_sub(1),
        _ => None,
    }
}
