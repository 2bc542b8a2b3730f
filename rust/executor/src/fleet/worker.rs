//! A worker's side: makes a plan of a job and a fragment, and runs it.

use std::sync::Arc;

use columnar::source::Table;
use columnar::{Batch, Result, error};
use plan::{Aggregate, Node, Phase, Plan, Scan};

use super::job::{Operator, ScanCounts};
use super::{Fragment, Job, Reply, span};
use crate::Executor;

/// Opens a share of an external table, or else of a hot one.
type OpenShare<'a> = dyn Fn(&[u8], bool) -> Result<Arc<dyn Table>> + 'a;

impl Executor<'_> {
    /// Hands the fragment's rows to `consume` in order. The reply has what was counted.
    pub fn run_fragment(
        &self,
        job: Job,
        Fragment(mut shares): Fragment,
        open: &OpenShare,
        consume: &mut (dyn FnMut(Batch) -> Result<bool> + Send),
    ) -> Result<Reply> {
        self.leader_keys.lock().extend(job.join_keys.keys());
        *self.join_keys.lock() = job.join_keys;
        let plan = self.assemble(job.top, &mut |is_external| {
            open(&shares.pop().ok_or_else(|| error!(Internal, "a fragment lacks a table"))?, is_external)
        })?;
        let rows = match &plan.node {
            Node::Aggregate(partial @ Aggregate { phase: Phase::Partial, .. }) => {
                self.aggregate(&plan.inputs[0], partial, &|_| {})?
            }
            _ => self.open(&plan, &job.outputs)?,
        };
        self.run_in_order(rows, consume)?;
        let nodes = span::nodes(&plan);
        let scans = nodes.iter().filter(|plan| matches!(plan.node, Node::Scan(_)));
        let counts = scans.filter_map(|scan| self.scan_report(scan)).map(|report| ScanCounts {
            rows: report.rows.lock().clone(),
            files: report.source.files.get(),
            splits: report.source.splits.get(),
            bytes: report.source.bytes.get(),
            skipped_blocks: report.source.skipped_blocks.get(),
        });
        let steps = nodes.iter().map(|node| self.step_report(node).map(|report| report.rows)).collect();
        Ok(Reply { batches: Vec::new(), steps, scans: counts.collect() })
    }

    /// Left inputs come first, so the scans come in the reverse order of [`span::nodes`].
    fn assemble(&self, operator: Operator, table: &mut dyn FnMut(bool) -> Result<Arc<dyn Table>>) -> Result<Plan> {
        Ok(match operator {
            Operator::Scan { is_external, columns, filters } => {
                Plan::leaf(Node::Scan(Scan { table: table(is_external)?, columns, filters }))
            }
            Operator::Broadcast(columns, rows) => {
                let mut tables = self.work_tables.lock();
                let id = tables.len() as u64;
                tables.insert(id, rows);
                Plan::leaf(Node::WorkTable(id, columns))
            }
            Operator::Other(node, inputs) => Plan {
                node,
                inputs: inputs.into_iter().map(|input| self.assemble(input, table)).collect::<Result<_>>()?,
            },
        })
    }
}
