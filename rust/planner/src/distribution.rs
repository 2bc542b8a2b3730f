//! Finds the joins and aggregations that can work slice by slice, because their input is distributed on their key.

use columnar::Layout;
use columnar::source::Placement;
use expr::{Column, Expr};
use plan::{Join, JoinKey, JoinKind, Movement, Node, Plan};

use crate::Estimator;

/// A smaller right input is broadcast: one table of it is built sooner than it is rehashed.
const REHASH_ROWS: f64 = 200_000.0;
const REHASH_LEFT_RATIO: f64 = 3.0;

/// How a plan's rows lie on the slices.
enum Spread {
    Anyhow,
    Replicated,
    /// By the hash of any of these columns, which are equal; and perhaps mostly in their order within each slice.
    By {
        columns: Vec<Column>,
        sorted: bool,
    },
}

impl Spread {
    fn is_by(&self, key: &Expr) -> bool {
        matches!(self, Self::By { columns, .. } if key.padded().as_column().is_some_and(|key| columns.contains(key)))
    }

    fn is_sorted(&self) -> bool {
        matches!(self, Self::By { sorted: true, .. })
    }
}

pub fn apply(plan: &mut Plan, slices: usize, estimator: &Estimator) {
    spread(plan, slices, estimator);
}

/// The cheapest way to bring a join's rows together. `rows` estimates an input.
fn movement(
    join: &Join,
    keys: &[JoinKey],
    [left, right]: [&Spread; 2],
    slices: usize,
    rows: impl Fn(usize) -> f64,
) -> Movement {
    let find = |test: &dyn Fn(&JoinKey) -> bool| keys.iter().position(test);
    if find(&|key| left.is_by(&key.left) && right.is_by(&key.right)).is_some() {
        let mergeable = matches!(keys, [key] if key.left.ty.layout() == Layout::Int && !key.nulls_match)
            && join.kind != JoinKind::Full;
        return Movement::Collocated { slices, merge: mergeable && left.is_sorted() && right.is_sorted() };
    }
    if keys.is_empty() || slices == 1 || rows(1) <= REHASH_ROWS {
        return Movement::Broadcast;
    }
    match (find(&|key| left.is_by(&key.left)), find(&|key| right.is_by(&key.right))) {
        (Some(key), _) => Movement::Rehash { key, slices, left: false, right: true },
        // Splitting every left batch pays only if the right side's tables, built in parallel, are much of the work.
        _ if rows(0) > rows(1) * REHASH_LEFT_RATIO => Movement::Broadcast,
        (None, Some(key)) => Movement::Rehash { key, slices, left: true, right: false },
        (None, None) => Movement::Rehash { key: 0, slices, left: true, right: true },
    }
}

fn spread(plan: &mut Plan, slices: usize, estimator: &Estimator) -> Spread {
    let mut inputs: Vec<_> = plan.inputs.iter_mut().map(|input| spread(input, slices, estimator)).collect();
    match &mut plan.node {
        Node::Scan(scan) => match scan.table.placement() {
            Placement::All => Spread::Replicated,
            Placement::Key { column, sorted } => Spread::By {
                columns: scan
                    .columns
                    .iter()
                    .filter(|(_, index)| *index == column)
                    .map(|(column, _)| column.clone())
                    .collect(),
                sorted,
            },
            _ => Spread::Anyhow,
        },
        Node::Filter(_) => inputs.remove(0),
        Node::Project(definitions) => match inputs.remove(0) {
            Spread::By { columns, sorted } => {
                let renamed = definitions
                    .iter()
                    .filter(|(_, value)| value.as_column().is_some_and(|source| columns.contains(source)));
                Spread::By { columns: renamed.map(|(column, _)| column.clone()).collect(), sorted }
            }
            other => other,
        },
        Node::Aggregate(aggregate) => {
            aggregate.per_slice = aggregate.keys.iter().any(|(_, key)| inputs[0].is_by(key));
            Spread::Anyhow
        }
        Node::Join(join) => {
            let (right, mut left) = (inputs.remove(1), inputs.remove(0));
            let keys = join.split(&plan.inputs[0].columns(), &plan.inputs[1].columns()).0;
            join.movement = match right {
                // The spectrum layer has no slices, and no copy of any table.
                _ if plan.inputs[0].leftmost().reads_files()
                    && !plan.inputs[0].exists(&mut |node| matches!(node, Node::Ship)) =>
                {
                    Movement::Broadcast
                }
                Spread::Replicated if !plan.inputs[0].reads_files() => Movement::Replicated,
                _ => movement(join, &keys, [&left, &right], slices, |input| estimator.rows(&plan.inputs[input])),
            };
            let equal: Vec<_> = keys
                .iter()
                .filter(|key| left.is_by(&key.left))
                .filter_map(|key| key.right.padded().as_column().cloned())
                .collect();
            match &mut left {
                _ if !join.kind.streams_left() => return Spread::Anyhow,
                Spread::Replicated if !matches!(right, Spread::Replicated) => return Spread::Anyhow,
                Spread::By { columns, .. } if join.kind == JoinKind::Inner => columns.extend(equal),
                _ => {}
            }
            left
        }
        _ => Spread::Anyhow,
    }
}
