//! Hands the keys that a join has hashed to the scans on its other side, which then skip files, blocks and rows.
//!
//! A row removed so could only have led to rows that the join drops, so the filter passes through aggregations,
//! unions and both sides of other joins.

use expr::{Column, Expr, Op};
use plan::{JoinKind, Node, Plan};

use crate::{Estimator, Pushdown};

/// Larger sets cost more to build and test than they are likely to save.
const KEY_LIMIT: f64 = 4e6;

/// From the top down, so that a join knows whether the keys of one above thin out its hashed side.
pub fn apply(plan: &mut Plan, pushdown: Pushdown, estimator: &Estimator) {
    publish(plan, pushdown, estimator);
    plan.inputs.iter_mut().for_each(|input| apply(input, pushdown, estimator));
}

fn is_join_keys(filter: &Expr) -> bool {
    matches!(filter.op, Op::JoinKeys(_))
}

fn publish(plan: &mut Plan, pushdown: Pushdown, estimator: &Estimator) {
    let (Node::Join(join), [left, right]) = (&mut plan.node, plan.inputs.as_mut_slice()) else { return };
    let rows = estimator.rows(right);
    if join.kind.keeps_unmatched_left() || rows > KEY_LIMIT {
        return;
    }
    let is_thinned =
        right.exists(&mut |node| matches!(node, Node::Scan(scan) if scan.filters.iter().any(is_join_keys)));
    for key in join.split(&left.columns(), &right.columns()).0.into_iter().filter(|key| !key.nulls_match) {
        // A large table that has every key would filter nothing.
        let own = [estimator.distinct(&key.right), estimator.scanned_rows(&key.right)]
            .into_iter()
            .flatten()
            .fold(rows, f64::min);
        let futile =
            rows > 10_000.0 && !is_thinned && estimator.distinct(&key.left).is_some_and(|values| own > 0.9 * values);
        let slot = Column::new("", key.left.ty).id();
        if !futile && sink(left, &key.left, slot, pushdown) {
            join.publishes.push((slot, key.right));
        }
    }
}

/// Whether any scan took the filter.
fn sink(plan: &mut Plan, key: &Expr, slot: u64, pushdown: Pushdown) -> bool {
    let Some(column) = key.padded().as_column() else { return false };
    let targets: Vec<(usize, Expr)> = match &mut plan.node {
        Node::Scan(scan) => {
            let allowed = pushdown == Pushdown::Full || !scan.is_external();
            // The nearest join's keys come first.
            let place = scan.filters.iter().position(is_join_keys).unwrap_or(scan.filters.len());
            let filter = Expr::new(Op::JoinKeys(slot), vec![key.clone()], columnar::SqlType::Boolean);
            scan.filters.splice(place..place, allowed.then_some(filter));
            return allowed;
        }
        Node::Filter(_) | Node::Sort(_, None) | Node::Ship => vec![(0, key.clone())],
        Node::Unnest(unnest) if unnest.element != *column => vec![(0, key.clone())],
        Node::Project(definitions) => vec![(0, key.clone().substitute(definitions))],
        Node::Aggregate(aggregate) if aggregate.keys.iter().any(|(defined, _)| defined == column) => {
            vec![(0, key.clone().substitute(&aggregate.keys))]
        }
        Node::Union(mapping) => {
            (0..plan.inputs.len()).map(|input| (input, key.clone().substitute(&mapping.definitions(input)))).collect()
        }
        Node::Join(join) if join.kind != JoinKind::Single => {
            let columns = [plan.inputs[0].columns(), plan.inputs[1].columns()];
            let Some(side) = columns.iter().position(|columns| columns.contains(column)) else { return false };
            // What equals the key on the other side matters only where it is in the set too.
            let keys = join.split(&columns[0], &columns[1]).0.into_iter().map(|key| [key.left, key.right]);
            let equals =
                keys.filter(|sides| sides[side].same_value(key)).map(|sides| (1 - side, sides[1 - side].clone()));
            let other_side_only_matches =
                if side == 0 { !join.kind.keeps_unmatched_right() } else { !join.kind.keeps_unmatched_left() };
            equals.filter(|_| other_side_only_matches).chain([(side, key.clone())]).collect()
        }
        _ => Vec::new(),
    };
    targets.into_iter().filter(|(input, key)| sink(&mut plan.inputs[*input], key, slot, pushdown)).count() > 0
}
