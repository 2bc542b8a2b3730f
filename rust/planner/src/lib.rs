//! Rewrites a bound plan into the one that runs. Each rule has a file; [`optimize`] lists them in order.

mod decorrelate;
mod distribution;
mod eager_aggregation;
mod estimate;
mod explain;
mod join_keys;
mod join_order;
mod offload;
mod prune_columns;
mod prune_partitions;
mod push_filters;
mod push_limits;
mod share;
mod simplify;
mod split_distinct;
mod split_union;
mod use_metadata;

use columnar::Result;
use estimate::Estimator;
pub use explain::{Actual, Facts, explain};
use expr::Column;
use plan::Plan;

/// How much of a query the spectrum layer takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pushdown {
    #[default]
    Full,
    /// Projections, filters and partial aggregates of one table, as Redshift Spectrum does.
    Redshift,
    None,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    pub pushdown: Pushdown,
    pub slices: usize,
    /// Leaves out the rules that only save time, so that tests can compare answers with and without them.
    pub plain: bool,
}

pub fn estimated_rows(plan: &Plan) -> Result<f64> {
    Ok(Estimator::new(plan)?.rows(plan))
}

/// The result has at least `outputs`.
pub fn optimize(plan: Plan, outputs: &[Column], options: Options) -> Result<Plan> {
    share::optimize_all(plan, outputs, &|plan, outputs| {
        let plan = decorrelate::apply(plan)?;
        let plan = push_filters::apply(plan);
        let plan = prune_columns::apply(plan, outputs);
        let plan = prune_partitions::apply(plan)?;
        let plan = split_distinct::apply(plan);
        let mut plan = join_order::apply(plan.clone(), &Estimator::new(&plan)?);
        if !options.plain {
            plan = eager_aggregation::apply(plan, options.pushdown)?;
            plan = use_metadata::apply(plan, options.pushdown)?;
            plan = push_limits::apply(plan);
        }
        if !options.plain && options.pushdown == Pushdown::Full {
            plan = split_union::apply(plan);
        }
        let estimator = Estimator::new(&plan)?;
        let mut plan = offload::apply(prune_columns::apply(plan, outputs), options.pushdown, &estimator);
        if !options.plain {
            join_keys::apply(&mut plan, options.pushdown, &estimator);
            distribution::apply(&mut plan, options.slices, &estimator);
        }
        Ok(plan)
    })
}
