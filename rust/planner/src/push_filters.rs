//! Moves each condition as far down as it keeps its meaning: into a scan, or into the join that brings its columns together.
//!
//! On the way, an outer join whose padded rows a condition rejects becomes an inner join, and one of which it wants
//! only those rows an anti join. A mark join whose mark a condition tests becomes a semi or anti join.

use columnar::Value;
use expr::{Column, Expr, Op};
use plan::{Definition, Join, JoinKind, Node, Plan};

use crate::simplify::{carried_constants, conditions, implied, rejects_nulls};

const SIZE_LIMIT: usize = 200;

pub fn apply(plan: Plan) -> Plan {
    push(plan, Vec::new())
}

fn take_if(filters: &mut Vec<Expr>, test: impl Fn(&Expr) -> bool) -> Vec<Expr> {
    filters.extract_if(.., |filter| !filter.is_volatile() && test(filter)).collect()
}

/// As [`take_if`], but a condition that may fail stays behind any that could be guarding it.
fn take_unguarded(filters: &mut Vec<Expr>, test: impl Fn(&Expr) -> bool) -> Vec<Expr> {
    let guarded = std::cell::Cell::new(false);
    take_if(filters, |filter| {
        let taken = test(filter) && !(guarded.get() && filter.may_fail());
        guarded.set(guarded.get() || !taken);
        taken
    })
}

fn size(expr: &Expr) -> usize {
    1 + expr.args.iter().map(size).sum::<usize>()
}

fn rewritten(filters: Vec<Expr>, definitions: &[Definition]) -> Vec<Expr> {
    filters.into_iter().flat_map(|filter| conditions(filter.substitute(definitions))).collect()
}

fn is_empty(plan: &Plan) -> bool {
    matches!(&plan.node, Node::Values(_, rows) if rows.is_empty())
}

fn push(mut plan: Plan, mut filters: Vec<Expr>) -> Plan {
    if filters.contains(&Expr::boolean(false)) {
        return Plan::leaf(Node::Values(plan.columns(), Vec::new()));
    }
    let below = match &mut plan.node {
        Node::Filter(own) => {
            let all = own.drain(..).flat_map(conditions).chain(filters).collect();
            return push(plan.inputs.remove(0), all);
        }
        Node::Scan(scan) => {
            for filter in filters {
                if !scan.filters.contains(&filter) {
                    scan.filters.push(filter);
                }
            }
            return plan;
        }
        Node::Join(_) => return join(plan, filters),
        Node::Union(mapping) => {
            let passed = take_if(&mut filters, |_| true);
            let branch = |(index, input)| {
                (push(input, rewritten(passed.clone(), &mapping.definitions(index))), mapping.sources[index].clone())
            };
            let branches = plan.inputs.drain(..).enumerate().map(branch).filter(|(input, _)| !is_empty(input));
            (plan.inputs, mapping.sources) = branches.collect::<(Vec<_>, Vec<_>)>();
            return if plan.inputs.is_empty() {
                Plan::leaf(Node::Values(plan.columns(), Vec::new()))
            } else {
                plan.filter(filters)
            };
        }
        Node::Project(definitions) => {
            let volatile: Vec<_> =
                definitions.iter().filter(|(_, value)| value.is_volatile()).map(|(column, _)| column.clone()).collect();
            // A chain of projections that each use a column twice would double the condition at every step.
            let grows_little =
                |filter: &Expr| size(&filter.clone().substitute(definitions)) <= SIZE_LIMIT.max(size(filter));
            rewritten(
                take_unguarded(&mut filters, |filter| !filter.reads_any(&volatile) && grows_little(filter)),
                definitions,
            )
        }
        Node::Aggregate(aggregate) if !aggregate.keys.is_empty() => {
            let steady = aggregate.keys.iter().filter(|(_, key)| !key.is_volatile());
            let (columns, keys): (Vec<_>, Vec<_>) =
                steady.map(|(column, key)| (column.clone(), (column.clone(), key.padded().clone()))).unzip();
            // A condition that sees trailing blanks would split a group that ignores them.
            let padded: Vec<_> = aggregate
                .keys
                .iter()
                .filter(|(_, key)| key.op == Op::Unpadded)
                .map(|(column, _)| column.clone())
                .collect();
            let sees_blanks = |filter: &Expr| {
                filter.exists(&mut |part| {
                    !matches!(part.op, Op::Unpadded | Op::IsNull)
                        && part.args.iter().any(|arg| arg.as_column().is_some_and(|column| padded.contains(column)))
                })
            };
            rewritten(take_unguarded(&mut filters, |filter| filter.reads_only(&columns) && !sees_blanks(filter)), &keys)
        }
        Node::Window(calls) => {
            let mut columns = plan.inputs[0].columns();
            columns.retain(|column| {
                calls.iter().all(|(_, call)| call.partition.iter().any(|key| key.as_column() == Some(column)))
            });
            take_unguarded(&mut filters, |filter| filter.reads_only(&columns))
        }
        Node::Unnest(unnest) => {
            take_unguarded(&mut filters, |filter| !filter.reads_any(std::slice::from_ref(&unnest.element)))
        }
        Node::Sort(_, None) => std::mem::take(&mut filters),
        _ => Vec::new(),
    };
    let plan = plan.map_inputs(|input| push(input, below.clone()));
    if matches!(plan.node, Node::Project(_)) && is_empty(&plan.inputs[0]) {
        Plan::leaf(Node::Values(plan.columns(), Vec::new()))
    } else {
        plan.filter(filters)
    }
}

fn join(mut plan: Plan, mut filters: Vec<Expr>) -> Plan {
    let Node::Join(Join { mut kind, conditions: on, .. }) = plan.node else { unreachable!("the caller matched it") };
    let mut on: Vec<_> = on.into_iter().flat_map(conditions).collect();
    let (mut right, mut left) = (plan.inputs.remove(1), plan.inputs.remove(0));
    if let JoinKind::Mark(mark) = &kind
        && let Some(wanted) = [true, false]
            .into_iter()
            .find(|&wanted| filters.contains(&if wanted { mark.expr() } else { mark.expr().negated() }))
    {
        let known = vec![(mark.clone(), Expr::boolean(wanted))];
        return push(
            left.join(if wanted { JoinKind::Semi } else { JoinKind::Anti }, right, on),
            rewritten(filters, &known),
        )
        .extend(known);
    }
    let rejected = |side: &Plan| {
        let columns = side.columns();
        filters.iter().any(|filter| rejects_nulls(filter, &columns))
    };
    kind = match kind {
        JoinKind::Single if on.is_empty() && right.is_single_row() => JoinKind::Inner,
        JoinKind::Left | JoinKind::Right | JoinKind::Full => {
            match (kind.keeps_unmatched_left() && !rejected(&right), kind.keeps_unmatched_right() && !rejected(&left)) {
                (true, true) => JoinKind::Full,
                (false, false) => JoinKind::Inner,
                (keeps_left, _) => {
                    if !keeps_left {
                        std::mem::swap(&mut left, &mut right);
                    }
                    JoinKind::Left
                }
            }
        }
        other => other,
    };
    let (padded, is_matched) = (right.columns(), |column: &Column| {
        on.iter().any(|condition| rejects_nulls(condition, std::slice::from_ref(column)))
    });
    if kind == JoinKind::Left
        && padded.iter().any(|column| filters.contains(&column.expr().is_null()) && is_matched(column))
    {
        let (copy, twins) = right.duplicate(&padded);
        let renamed: Vec<_> = padded.iter().cloned().zip(twins.iter().map(Column::expr)).collect();
        let nulls: Vec<_> =
            padded.iter().map(|column| (column.clone(), Expr::literal(Value::Null, column.ty))).collect();
        return push(left.join(JoinKind::Anti, copy, rewritten(on, &renamed)), rewritten(filters, &nulls))
            .extend(nulls);
    }
    if kind == JoinKind::Inner {
        on.extend(take_if(&mut filters, |_| true));
    }
    let (left_columns, right_columns) = (left.columns(), right.columns());
    let side_of = |conditions: &mut Vec<Expr>, columns: &[Column]| {
        let mut own = take_if(conditions, |condition| condition.reads_only(columns));
        own.extend(
            conditions
                .iter()
                .filter(|condition| !condition.is_volatile())
                .filter_map(|condition| implied(condition, columns))
                .flat_map(Expr::conjuncts),
        );
        own
    };
    let (mut to_left, mut to_right) = (Vec::new(), Vec::new());
    if kind != JoinKind::Full {
        if !kind.keeps_unmatched_left() {
            to_left = side_of(&mut on, &left_columns);
        }
        to_left.extend(side_of(&mut filters, &left_columns));
        to_right = side_of(&mut on, &right_columns);
        // Other joins hand their keys to the scans as they run.
        if kind == JoinKind::Left {
            to_right.extend(carried_constants(&to_left, &on, &right_columns));
        }
    }
    push(left, to_left).join(kind, push(right, to_right), on).filter(filters)
}
