//! Rows on their way to DataFusion and back. There, a column is named by its id and typed by its layout.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, Schema};
use columnar::arrow_io::{from_layout, layout_type, to_layout};
use columnar::{Array, Batch, Layout, Result, Workers, error};
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::functions_aggregate as aggregates;
use datafusion::logical_expr::expr::Sort;
use datafusion::logical_expr::{AggregateUDF, Expr as Stock, LogicalPlanBuilder, cast, col, lit};
use executor::Input;
use expr::decimal::out_of_range;
use expr::{Column, Evaluator, Expr};
use plan::{AggregateFunction, SortKey};

use crate::from_datafusion;

pub fn name(column: &Column) -> String {
    format!("c{}", column.id())
}

pub struct Table {
    input: Input,
    /// Further columns, computed from the input's.
    operands: Vec<(Column, Expr)>,
    workers: Workers,
}

impl Table {
    pub fn new(input: Input, workers: Workers) -> Self {
        Self { input, operands: Vec::new(), workers }
    }

    /// A column that holds the expression's value.
    pub fn operand(&mut self, value: &Expr) -> Stock {
        if let Some(column) = value.as_column().filter(|column| column.ty.layout() != Layout::Float) {
            return col(name(column));
        }
        if !self.operands.iter().any(|(_, known)| known == value) || value.is_volatile() {
            self.operands.push((Column::for_expr("", value), value.clone()));
        }
        let (column, _) =
            self.operands.iter().rfind(|(_, known)| known == value).unwrap_or(&self.operands[self.operands.len() - 1]);
        col(name(column))
    }

    pub fn sort(&mut self, key: &SortKey) -> Sort {
        self.operand(&key.expr).sort(!key.direction.descending, key.direction.nulls_first)
    }

    /// DataFusion's function and argument for an aggregate. Its sums wrap, so they are taken in a type too wide for that.
    pub fn aggregate(
        &mut self,
        function: &AggregateFunction,
        arg: Option<&Expr>,
    ) -> Result<(Arc<AggregateUDF>, Stock)> {
        let operand = arg.map_or(lit(1i64), |arg| self.operand(arg));
        Ok(match (function, arg.map(|arg| arg.ty.layout())) {
            (AggregateFunction::Count, _) => (aggregates::count::count_udaf(), operand),
            (AggregateFunction::Sum | AggregateFunction::Total, Some(Layout::Int)) => {
                (aggregates::sum::sum_udaf(), cast(operand, layout_type(Layout::Wide)))
            }
            (AggregateFunction::Sum, Some(Layout::Wide)) => {
                (aggregates::sum::sum_udaf(), cast(operand, DataType::Decimal256(60, 0)))
            }
            (AggregateFunction::Sum, _) => (aggregates::sum::sum_udaf(), operand),
            (AggregateFunction::Min, _) => (aggregates::min_max::min_udaf(), operand),
            (AggregateFunction::Max, _) => (aggregates::min_max::max_udaf(), operand),
            (AggregateFunction::BitAnd, _) => (aggregates::bit_and_or_xor::bit_and_udaf(), operand),
            (AggregateFunction::BitOr, _) => (aggregates::bit_and_or_xor::bit_or_udaf(), operand),
            (AggregateFunction::Variance { sample: true }, _) => (aggregates::variance::var_samp_udaf(), operand),
            (AggregateFunction::Variance { sample: false }, _) => (aggregates::variance::var_pop_udaf(), operand),
            (other, _) => columnar::bail!(Internal, "DataFusion has no {other:?}"),
        })
    }

    pub fn scan(self) -> Result<LogicalPlanBuilder> {
        let columns = self.input.columns.iter().chain(self.operands.iter().map(|(column, _)| column));
        // One more column, so that there is always one.
        let marker = Column::new("", columnar::SqlType::BigInt);
        let schema = Arc::new(Schema::new(
            columns
                .chain([&marker])
                .map(|column| Field::new(name(column), layout_type(column.ty.layout()), true))
                .collect::<Vec<_>>(),
        ));
        let evaluators = self
            .operands
            .iter()
            .map(|(_, value)| Evaluator::new(value, &self.input.columns))
            .collect::<Result<Vec<_>>>()?;
        let batches = self.workers.map(&self.input.batches, |batch| {
            let mut arrays: Vec<ArrayRef> = batch.columns.iter().map(|column| to_layout(&column.flat())).collect();
            for mut evaluator in evaluators.clone() {
                arrays.push(to_layout(&canonical(evaluator.evaluate(batch)?.flat())));
            }
            arrays.push(Arc::new(Int64Array::from_value(0, batch.rows)));
            Ok(RecordBatch::try_new(schema.clone(), arrays)?)
        })?;
        let mut partitions: Vec<_> =
            batches.chunks(batches.len().div_ceil(self.workers.threads()).max(1)).map(<[_]>::to_vec).collect();
        partitions.resize(partitions.len().max(1), Vec::new());
        let table = MemTable::try_new(schema, partitions).map_err(from_datafusion)?;
        LogicalPlanBuilder::scan(name(&marker), provider_as_source(Arc::new(table)), None).map_err(from_datafusion)
    }
}

/// One zero and one NaN, which Arrow then compares as SQL does.
fn canonical(array: Array) -> Array {
    match array.layout() {
        Layout::Float => Array::from(
            array.floats().iter().map(|value| if value.is_nan() { f64::NAN } else { value + 0.0 }).collect::<Vec<_>>(),
        )
        .with_nulls(array.nulls),
        _ => array,
    }
}

pub fn read(batch: &RecordBatch, columns: &[Column]) -> Result<Batch> {
    let column = |column: &Column| {
        let (array, wanted) = (batch.column_by_name(&name(column)), layout_type(column.ty.layout()));
        let array = array.ok_or_else(|| error!(Internal, "DataFusion lost column {}", column.name))?;
        let strict = CastOptions { safe: false, ..CastOptions::default() };
        Ok(from_layout(&cast_with_options(array, &wanted, &strict).map_err(|_| out_of_range(column.ty))?))
    };
    Ok(Batch::from_arrays(columns.iter().map(column).collect::<Result<Vec<_>>>()?, batch.num_rows()))
}
