//! Window functions. An aggregate of a whole partition is a grouping whose result goes back to each row;
//! those that need the rows in order go to the fallback.

use columnar::{Batch, Dictionary, Result, Vector};
use expr::Column;
use plan::{Aggregate, AggregateCall, Frame, Node, Plan, WindowCall, WindowFunction};

use crate::steps::columns_read;
use crate::{Executor, Input};

impl Executor<'_> {
    pub(crate) fn window(&self, input: &Plan, calls: &[(Column, WindowCall)], wanted: &[Column]) -> Result<Input> {
        let passed: Vec<_> =
            wanted.iter().filter(|column| !calls.iter().any(|(defined, _)| defined == *column)).cloned().collect();
        let mut rows = self.input(input, columns_read(&passed, calls.iter().flat_map(|(_, call)| call.exprs())))?;
        let mut ordered = Vec::new();
        for (column, call) in calls {
            let (WindowFunction::Aggregate(function), Frame::WHOLE) = (&call.function, call.frame) else {
                ordered.push((column.clone(), call.clone()));
                continue;
            };
            let keys = call.partition.iter().map(|key| (Column::for_expr("", key), key.clone())).collect();
            let aggregate = AggregateCall {
                order: call.order.clone(),
                ..AggregateCall::new(function.clone(), call.args.first().cloned())
            };
            let aggregate =
                if aggregate.is_holistic() { aggregate } else { AggregateCall { order: Vec::new(), ..aggregate } };
            let (mut groups, ids) = self.group_in_memory(
                &rows,
                &Aggregate { keys, calls: vec![(column.clone(), aggregate)], per_slice: false },
            )?;
            let results = Dictionary::new(groups.columns.pop().expect("the call's column is last").flat());
            rows.batches
                .iter_mut()
                .zip(ids)
                .for_each(|(batch, ids)| batch.columns.push(Vector::Coded(ids.into(), results.clone())));
            rows.columns.push(column.clone());
        }
        if ordered.is_empty() {
            return Ok(rows);
        }
        let plan = Plan::leaf(Node::Values(rows.columns.clone(), Vec::new())).under(Node::Window(ordered));
        let batches: Vec<Batch> = self.fallback.run(&plan, vec![rows], self.workers)?;
        Ok(Input { columns: plan.columns(), batches, _held: None })
    }
}
