//! The simple steps.

use std::sync::Arc;

use columnar::{Array, BLOCK_ROWS, Batch, Result, StringsBuilder, Vector, error};
use expr::{Column, Evaluator, Expr};

use crate::pipeline::{Emit, Step};

/// Where each of `wanted` is among `columns`.
pub(crate) fn positions(wanted: &[Column], columns: &[Column]) -> Result<Vec<usize>> {
    let position = |column: &Column| {
        columns
            .iter()
            .position(|known| known == column)
            .ok_or_else(|| error!(Internal, "the plan lost column {}", column.name))
    };
    wanted.iter().map(position).collect()
}

/// `first`, and then the columns that `exprs` read besides.
pub(crate) fn columns_read<'a>(first: &[Column], exprs: impl IntoIterator<Item = &'a Expr>) -> Vec<Column> {
    let mut columns = first.to_vec();
    exprs.into_iter().for_each(|expr| expr.collect_columns(&mut columns));
    columns
}

/// A nameless column for each value.
pub(crate) fn columns_for(exprs: &[Expr]) -> Vec<Column> {
    exprs.iter().map(|expr| Column::for_expr("", expr)).collect()
}

/// Evaluates several expressions. What they have in common is evaluated once.
#[derive(Clone)]
pub(crate) struct Projection {
    /// Each becomes one more column for the expressions after it.
    common: Vec<Evaluator>,
    outputs: Vec<Evaluator>,
}

impl Projection {
    pub fn new<'a>(exprs: impl IntoIterator<Item = &'a Expr>, columns: &[Column]) -> Result<Self> {
        let (mut exprs, mut columns): (Vec<_>, _) = (exprs.into_iter().cloned().collect(), columns.to_vec());
        let mut common = Vec::new();
        while let Some(part) = repeated_part(&exprs) {
            let column = Column::for_expr("", &part);
            common.push_mut(Evaluator::new(&part, &columns)?).narrow();
            exprs = exprs
                .into_iter()
                .map(|expr| expr.replace(&mut |other| other.same_value(&part).then(|| column.expr())))
                .collect();
            columns.push(column);
        }
        Ok(Self { common, outputs: exprs.iter().map(|expr| Evaluator::new(expr, &columns)).collect::<Result<_>>()? })
    }

    /// See [`Evaluator::narrow`].
    pub fn narrow(&mut self, output: usize) {
        self.outputs[output].narrow();
    }

    /// Picks some of the columns.
    pub fn of_columns(wanted: &[Column], columns: &[Column]) -> Result<Self> {
        Self::new(&wanted.iter().map(Column::expr).collect::<Vec<_>>(), columns)
    }

    pub fn evaluate(&mut self, batch: &Batch) -> Result<Vec<Vector>> {
        let mut batch = std::borrow::Cow::Borrowed(batch);
        for evaluator in &mut self.common {
            let values = evaluator.evaluate(&batch)?;
            batch.to_mut().columns.push(values);
        }
        self.outputs.iter_mut().map(|evaluator| evaluator.evaluate(&batch)).collect()
    }
}

/// An innermost part that every row evaluates more than once.
fn repeated_part(exprs: &[Expr]) -> Option<Expr> {
    const SEARCHED_PARTS: usize = 256;
    fn collect<'a>(expr: &'a Expr, parts: &mut Vec<&'a Expr>) {
        // The later arguments of these are evaluated only for some rows.
        let lazy = matches!(expr.op, expr::Op::Case | expr::Op::Coalesce | expr::Op::And | expr::Op::Or);
        expr.args.iter().take(if lazy { 1 } else { usize::MAX }).for_each(|arg| collect(arg, parts));
        parts.extend((!expr.args.is_empty()).then_some(expr));
    }
    let mut parts = Vec::new();
    exprs.iter().for_each(|expr| collect(expr, &mut parts));
    parts.truncate(SEARCHED_PARTS);
    parts
        .iter()
        .enumerate()
        .find(|(index, part)| parts[index + 1..].iter().any(|other| other.same_value(part)))
        .map(|(_, part)| (*part).clone())
}

impl Step for Projection {
    fn fork(&self) -> Box<dyn Step> {
        Box::new(self.clone())
    }

    fn push(&mut self, batch: Batch, _: usize, emit: &mut Emit) -> Result<bool> {
        emit(Batch { columns: self.evaluate(&batch)?, rows: batch.rows })
    }
}

/// Keeps the rows that pass, and the first `width` columns.
#[derive(Clone)]
pub(crate) struct Filter {
    pub condition: Evaluator,
    pub width: usize,
}

impl Step for Filter {
    fn fork(&self) -> Box<dyn Step> {
        Box::new(self.clone())
    }

    fn push(&mut self, mut batch: Batch, _: usize, emit: &mut Emit) -> Result<bool> {
        let rows = self.condition.select(&batch)?;
        batch.columns.truncate(self.width);
        emit(if rows.len() == batch.rows { batch } else { batch.take(&rows) })
    }
}

/// Repeats each row for the elements of its last column, which each element then takes the place of.
#[derive(Clone)]
pub(crate) struct Unnest {
    pub keeps_empty: bool,
}

impl Step for Unnest {
    fn fork(&self) -> Box<dyn Step> {
        Box::new(self.clone())
    }

    fn push(&mut self, mut batch: Batch, _: usize, emit: &mut Emit) -> Result<bool> {
        let collections = batch.columns.pop().expect("the collection is last").flat();
        let (mut parents, mut elements, mut padded) = (Vec::new(), StringsBuilder::default(), Vec::new());
        for row in 0..batch.rows {
            let before = parents.len();
            let mut add = |element: &str| (parents.push(row as u32), elements.push(element)).0;
            collections
                .is_valid(row)
                .then(|| expr::nested::elements(collections.strings().get(row), &mut add))
                .transpose()?;
            if self.keeps_empty && parents.len() == before {
                padded.push(before);
                parents.push(row as u32);
                elements.push("");
            }
        }
        let elements = Vector::Flat(Array::from(elements.finish()).nullify(padded));
        parents.chunks(BLOCK_ROWS).zip((0..).step_by(BLOCK_ROWS)).try_fold(true, |wants_more, (rows, start)| {
            let mut block = batch.take(rows);
            block.columns.push(elements.slice(start, rows.len()));
            Ok(wants_more && emit(block)?)
        })
    }
}

/// Shows each batch to a counter.
#[derive(Clone)]
pub(crate) struct Watch(pub Arc<dyn Fn(&Batch) + Send + Sync>);

impl Step for Watch {
    fn fork(&self) -> Box<dyn Step> {
        Box::new(self.clone())
    }

    fn push(&mut self, batch: Batch, _: usize, emit: &mut Emit) -> Result<bool> {
        self.0(&batch);
        emit(batch)
    }
}
