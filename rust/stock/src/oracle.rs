//! Joins, aggregations and sorts on DataFusion, for tests to compare the slice executor with.

use std::sync::Arc;

use arrow::array::BooleanArray;
use arrow::datatypes::DataType;
use columnar::arrow_io::{from_layout, layout_type};
use columnar::{Batch, Result};
use datafusion::common::{JoinType, NullEquality};
use datafusion::error::DataFusionError;
use datafusion::functions_aggregate::expr_fn::{count, min};
use datafusion::logical_expr::{
    ColumnarValue, Expr as Stock, LogicalPlan, Volatility, cast, col, create_udf, lit, when,
};
use expr::{Evaluator, Expr, Op};
use plan::{Aggregate, AggregateFunction, Join, JoinKind, Node, Plan};

use crate::from_datafusion;
use crate::table::{Table, name};

pub fn lower(plan: &Plan, mut tables: Vec<Table>) -> Result<LogicalPlan> {
    let mut first = tables.remove(0);
    match &plan.node {
        Node::Join(join) => self::join(plan, join, first, tables.remove(0)),
        Node::Aggregate(aggregate) => self::aggregate(aggregate, first),
        Node::Sort(keys, _) => {
            let keys: Vec<_> = keys.iter().map(|key| first.sort(key)).collect();
            first.scan()?.sort(keys).and_then(|plan| plan.build()).map_err(from_datafusion)
        }
        _ => columnar::bail!(Internal, "DataFusion was given an operator that it did not claim"),
    }
}

fn aggregate(aggregate: &Aggregate, mut table: Table) -> Result<LogicalPlan> {
    let (mut keys, mut calls, mut outputs) = (Vec::new(), vec![count(lit(1i64)).alias("rows")], vec![col("rows")]);
    for (index, (column, key)) in aggregate.keys.iter().enumerate() {
        keys.push(table.operand(key).alias(format!("key{index}")));
        calls
            .extend((key.op == Op::Unpadded).then(|| min(table.operand(key.padded())).alias(format!("padded{index}"))));
        outputs
            .push(col(format!("{}{index}", if key.op == Op::Unpadded { "padded" } else { "key" })).alias(name(column)));
    }
    for (index, (column, call)) in aggregate.calls.iter().enumerate() {
        let ((function, operand), result) =
            (table.aggregate(&call.function, call.arg.as_ref())?, col(format!("call{index}")));
        calls.push(function.call(vec![operand]).alias(format!("call{index}")));
        let total = || {
            when(result.clone().is_null(), lit(0i64))
                .otherwise(cast(result.clone(), DataType::Int64))
                .map_err(from_datafusion)
        };
        outputs.push(if call.function == AggregateFunction::Total { total()? } else { result }.alias(name(column)));
    }
    table.scan()?.aggregate(keys, calls).and_then(|plan| plan.project(outputs)?.build()).map_err(from_datafusion)
}

fn join(plan: &Plan, join: &Join, mut left: Table, mut right: Table) -> Result<LogicalPlan> {
    let (mut keys, mut others) = join.split(&plan.inputs[0].columns(), &plan.inputs[1].columns());
    // One rule for NULL holds for all of a join's keys.
    let nulls_match = keys.iter().any(|key| key.nulls_match);
    others.extend(keys.iter().filter(|key| nulls_match && !key.nulls_match).map(|key| key.left.clone().is_not_null()));
    keys.push(plan::JoinKey { left: Expr::bigint(0), right: Expr::bigint(0), nulls_match });
    let column = |operand: Stock| operand.try_as_col().cloned().expect("an operand is a column");
    let on: (Vec<_>, Vec<_>) =
        keys.iter().map(|key| (column(left.operand(&key.left)), column(right.operand(&key.right)))).unzip();
    let kind = match join.kind {
        JoinKind::Inner => JoinType::Inner,
        JoinKind::Left | JoinKind::Single => JoinType::Left,
        JoinKind::Right => JoinType::Right,
        JoinKind::Full => JoinType::Full,
        JoinKind::Semi => JoinType::LeftSemi,
        JoinKind::Anti => JoinType::LeftAnti,
        JoinKind::RightSemi => JoinType::RightSemi,
        JoinKind::RightAnti => JoinType::RightAnti,
        JoinKind::Mark(_) => JoinType::LeftMark,
    };
    let residual =
        (!others.is_empty()).then(|| condition(Expr::all(others), left.operand(&Expr::bigint(0)))).transpose()?;
    let equality = if nulls_match { NullEquality::NullEqualsNull } else { NullEquality::NullEqualsNothing };
    let output = |output: &expr::Column| {
        if join.kind == JoinKind::Mark(output.clone()) { col("mark").alias(name(output)) } else { col(name(output)) }
    };
    let outputs: Vec<_> = plan.columns().iter().map(output).chain([lit(0i64)]).collect();
    let (left, right) = (left.scan()?, right.scan()?);
    let joined = right.build().and_then(|right| left.join_detailed(right, kind, on, residual, equality));
    joined.and_then(|plan| plan.project(outputs)?.build()).map_err(from_datafusion)
}

/// A condition as a function that DataFusion can call. `anchor` is any BIGINT column, so that it has an argument.
fn condition(condition: Expr, anchor: Stock) -> Result<Stock> {
    let columns = condition.columns();
    let evaluator = Evaluator::new(&condition, &columns)?;
    let types = columns.iter().map(|column| layout_type(column.ty.layout())).chain([DataType::Int64]).collect();
    let test = move |args: &[ColumnarValue]| {
        let arrays = ColumnarValue::values_to_arrays(args)?;
        let batch = Batch::from_arrays(arrays.iter().map(|array| from_layout(array)), arrays[0].len());
        let mut passed = vec![false; batch.rows];
        evaluator
            .clone()
            .select(&batch)
            .map_err(|cause| DataFusionError::External(cause.into()))?
            .iter()
            .for_each(|&row| passed[row as usize] = true);
        Ok(ColumnarValue::Array(Arc::new(BooleanArray::from(passed))))
    };
    let function = create_udf("condition", types, DataType::Boolean, Volatility::Immutable, Arc::new(test));
    Ok(function.call(columns.iter().map(|column| col(name(column))).chain([anchor]).collect()))
}
