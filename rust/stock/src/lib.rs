//! DataFusion's operators, for what the slice executor lacks: windows over ordered rows.
//!
//! As an oracle for tests it also takes joins, aggregations and sorts. Expressions are evaluated before DataFusion
//! sees the rows, so Redshift's semantics are written once.

mod custom;
mod oracle;
mod sliding;
mod table;
mod window;

use std::sync::{Arc, LazyLock};

use columnar::{Batch, Error, Result, Workers, error};
use datafusion::error::DataFusionError;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use executor::{Fallback, Input};
use plan::{Node, Plan};

pub struct Stock {
    /// Whether to take every operator that DataFusion has.
    pub oracle: bool,
}

impl Fallback for Stock {
    fn claims(&self, plan: &Plan) -> bool {
        self.oracle
            && match &plan.node {
                Node::Join(join) => join.kind != plan::JoinKind::Single,
                Node::Aggregate(aggregate) => !aggregate.calls.iter().any(|(_, call)| call.is_holistic()),
                node => matches!(node, Node::Sort(..)),
            }
    }

    fn run(&self, plan: &Plan, inputs: Vec<Input>, workers: Workers) -> Result<Vec<Batch>> {
        let workers = workers.for_rows(inputs.iter().flat_map(|input| &input.batches).map(|batch| batch.rows).sum());
        let mut tables: Vec<_> = inputs.into_iter().map(|input| table::Table::new(input, workers)).collect();
        let logical = match &plan.node {
            Node::Window(calls) => window::lower(tables.remove(0), calls)?,
            _ => oracle::lower(plan, tables)?,
        };
        let columns = plan.columns();
        execute(&logical, workers).map_err(from_datafusion)?.iter().map(|batch| table::read(batch, &columns)).collect()
    }
}

fn execute(plan: &LogicalPlan, workers: Workers) -> datafusion::error::Result<Vec<arrow::array::RecordBatch>> {
    // The plan has been optimized already.
    static STATE: LazyLock<SessionState> =
        LazyLock::new(|| SessionStateBuilder::new().with_optimizer_rules(Vec::new()).build());
    let mut state = STATE.clone();
    state.config_mut().options_mut().execution.target_partitions = workers.threads();
    let runtime = match workers.threads() {
        1 => tokio::runtime::Builder::new_current_thread().build(),
        threads => tokio::runtime::Builder::new_multi_thread().worker_threads(threads).build(),
    };
    runtime?.block_on(async {
        datafusion::physical_plan::collect(state.create_physical_plan(plan).await?, Arc::new((&state).into())).await
    })
}

fn from_datafusion(cause: DataFusionError) -> Error {
    match cause.find_root() {
        DataFusionError::External(inner) if let Some(own) = inner.downcast_ref::<Error>() => own.clone(),
        DataFusionError::NotImplemented(feature) => error!(NotSupported, "this window is not supported: {feature}"),
        DataFusionError::ResourcesExhausted(message) => error!(Operational, "{message}"),
        other => error!(Internal, "{other}"),
    }
}
