//! Finds the joins and aggregations that can work slice by slice, because their input is distributed on their key.

use columnar::source::Placement;
use expr::{Column, Expr};
use plan::{JoinKind, Movement, Node, Plan};

use crate::Estimator;

/// A smaller right input is broadcast: one table of it is built sooner than it is rehashed.
const REHASH_ROWS: f64 = 200_000.0;

/// How a plan's rows lie on the slices.
enum Spread {
    Anyhow,
    Replicated,
    /// By the hash of any of these columns, which are equal.
    By {
        columns: Vec<Column>,
        slices: usize,
    },
}

impl Spread {
    fn slices_for(&self, key: &Expr) -> Option<usize> {
        let Self::By { columns, slices } = self else { return None };
        columns.contains(key.padded().as_column()?).then_some(*slices)
    }
}

pub fn apply(plan: &mut Plan, estimator: &Estimator) {
    spread(plan, estimator);
}

fn spread(plan: &mut Plan, estimator: &Estimator) -> Spread {
    let mut inputs: Vec<_> = plan.inputs.iter_mut().map(|input| spread(input, estimator)).collect();
    match &mut plan.node {
        Node::Scan(scan) => match scan.table.placement() {
            Placement::All => Spread::Replicated,
            Placement::Key { column, slices, .. } => Spread::By {
                columns: scan
                    .columns
                    .iter()
                    .filter(|(_, index)| *index == column)
                    .map(|(column, _)| column.clone())
                    .collect(),
                slices,
            },
            _ => Spread::Anyhow,
        },
        Node::Filter(_) => inputs.remove(0),
        Node::Project(definitions) => match inputs.remove(0) {
            Spread::By { columns, slices } => {
                let renamed = definitions
                    .iter()
                    .filter(|(_, value)| value.as_column().is_some_and(|source| columns.contains(source)));
                Spread::By { columns: renamed.map(|(column, _)| column.clone()).collect(), slices }
            }
            other => other,
        },
        Node::Aggregate(aggregate) => {
            aggregate.per_slice = aggregate.keys.iter().any(|(_, key)| inputs[0].slices_for(key).is_some());
            Spread::Anyhow
        }
        Node::Join(join) => {
            let (right, mut left) = (inputs.remove(1), inputs.remove(0));
            let keys = join.split(&plan.inputs[0].columns(), &plan.inputs[1].columns()).0;
            let on_left =
                || keys.iter().enumerate().filter_map(|(index, key)| Some((index, left.slices_for(&key.left)?)));
            join.movement = match (
                on_left().find(|&(key, slices)| right.slices_for(&keys[key].right) == Some(slices)),
                on_left().next(),
            ) {
                (Some((key, slices)), _) => Movement::Collocated { key, slices },
                _ if matches!(right, Spread::Replicated) && !plan.inputs[0].reads_files() => Movement::Replicated,
                (_, Some((key, slices))) if estimator.rows(&plan.inputs[1]) > REHASH_ROWS => {
                    Movement::RehashRight { key, slices }
                }
                _ => Movement::Broadcast,
            };
            let equal: Vec<_> = keys
                .iter()
                .filter(|key| left.slices_for(&key.left).is_some())
                .filter_map(|key| key.right.padded().as_column().cloned())
                .collect();
            match &mut left {
                _ if join.kind.keeps_unmatched_right() || !join.kind.yields_left() => return Spread::Anyhow,
                Spread::Replicated if !matches!(right, Spread::Replicated) => return Spread::Anyhow,
                Spread::By { columns, .. } if join.kind == JoinKind::Inner => columns.extend(equal),
                _ => {}
            }
            left
        }
        _ => Spread::Anyhow,
    }
}
