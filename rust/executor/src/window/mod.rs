//! Window functions. An aggregate of a whole partition is a grouping whose result goes back to each row.
//! The others need the rows in order, and those with the same order share a sort.

mod boundaries;
mod frames;
mod functions;
mod leading;
mod ordered;

use columnar::Result;
use columnar::sort::Direction;
use expr::{Column, Expr};
use plan::{Aggregate, AggregateCall, Frame, Plan, WindowCall, WindowFunction};

use self::leading::Leading;
use self::ordered::{OrderedWindow, Spec};
use crate::Executor;
use crate::open::picked;
use crate::pipeline::Pipeline;
use crate::sort::with_operands;
use crate::steps::{Projection, columns_for, columns_read};

type Call = (Column, WindowCall);

fn as_aggregate(call: &WindowCall) -> Option<AggregateCall> {
    let (WindowFunction::Aggregate(function), Frame::WHOLE) = (&call.function, call.frame) else { return None };
    let aggregate = AggregateCall::new(function.clone(), call.args.first().cloned());
    Some(AggregateCall { order: if aggregate.is_holistic() { call.order.clone() } else { Vec::new() }, ..aggregate })
}

fn share_a_pass(a: &WindowCall, b: &WindowCall) -> bool {
    let groups = as_aggregate(a).is_some();
    a.partition == b.partition && groups == as_aggregate(b).is_some() && (groups || a.order == b.order)
}

impl Executor<'_> {
    pub(crate) fn window(&self, input: &Plan, calls: &[Call], wanted: &[Column]) -> Result<Pipeline> {
        let needed = |pending: &[&Call]| {
            let ready = wanted.iter().filter(|column| !pending.iter().any(|(defined, _)| defined == *column));
            columns_read(&ready.cloned().collect::<Vec<_>>(), pending.iter().flat_map(|(_, call)| call.exprs()))
        };
        let mut pending: Vec<_> = calls.iter().filter(|(column, _)| wanted.contains(column)).collect();
        let mut columns = needed(&pending);
        let mut rows = self.open(input, &columns)?;
        while let Some((_, first)) = pending.first().copied() {
            let pass: Vec<_> = pending.extract_if(.., |(_, call)| share_a_pass(first, call)).collect();
            let mut passed = needed(&pending);
            passed.retain(|column| columns.contains(column));
            rows = match as_aggregate(first) {
                Some(_) => {
                    let keys = first.partition.iter().map(|key| (Column::for_expr("", key), key.clone())).collect();
                    let calls =
                        pass.iter().filter_map(|(column, call)| Some((column.clone(), as_aggregate(call)?))).collect();
                    self.aggregate_beside(rows, &columns, Aggregate::new(keys, calls), &passed)?
                }
                None => self.ordered_pass(rows, &columns, &pass, &passed)?,
            };
            columns = passed.into_iter().chain(pass.iter().map(|(column, _)| column.clone())).collect();
        }
        picked(rows, &columns, wanted)
    }

    /// The `passed` columns and then the calls'.
    fn ordered_pass(&self, rows: Pipeline, columns: &[Column], calls: &[&Call], passed: &[Column]) -> Result<Pipeline> {
        let WindowCall { partition, order, limit, .. } = &calls[0].1;
        let mut exprs: Vec<Expr> = partition.iter().chain(order.iter().map(|key| &key.expr)).cloned().collect();
        let directions: Vec<_> =
            partition.iter().map(|_| Direction::default()).chain(order.iter().map(|key| key.direction)).collect();
        let bound = |(column, call): &&Call| {
            functions::Call::new(call, column.ty, with_operands(&mut exprs, call.args.clone()))
        };
        let calls: Vec<_> = calls.iter().map(bound).collect();
        let spec = Spec {
            partition_keys: partition.len(),
            keys: directions.len(),
            calls,
            passed: with_operands(&mut exprs, passed.iter().map(Column::expr)),
        };
        let (width, operands) = (spec.passed.len() + spec.calls.len(), columns_for(&exprs));
        let mut rows = rows.then(Projection::new(&exprs, columns)?);
        if let Some(leading) =
            limit.zip(order.first()).and_then(|(limit, key)| Leading::new(partition, key.direction, limit))
        {
            rows = rows.then(leading);
        }
        let sorted = self.sorted(rows, &operands, &directions, Some(partition.len()))?;
        Ok(Pipeline::of_source(OrderedWindow::new(spec, sorted, self.budget.clone(), self.workers), width))
    }
}
