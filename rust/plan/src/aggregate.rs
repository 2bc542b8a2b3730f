use columnar::{Layout, SqlType};
use expr::{Column, Expr};
use serde::{Deserialize, Serialize};

use crate::{Definition, SortKey};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Aggregate {
    pub keys: Vec<Definition>,
    pub calls: Vec<(Column, AggregateCall)>,
    /// Whether each group lies within one slice, so that slices need not exchange their groups.
    pub per_slice: bool,
    /// An estimate, for aggregations in the spectrum layer.
    pub has_few_groups: bool,
    pub phase: Phase,
}

/// An aggregation may be done in two places. Between them, a group is its keys and the states of its calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    Whole,
    Partial,
    Final,
}

impl Aggregate {
    pub fn new(keys: Vec<Definition>, calls: Vec<(Column, AggregateCall)>) -> Self {
        Self { keys, calls, per_slice: false, has_few_groups: false, phase: Phase::Whole }
    }

    pub fn is_holistic(&self) -> bool {
        self.calls.iter().any(|(_, call)| call.is_holistic())
    }
}

/// AVG, STDDEV and the boolean aggregates are expressions over these.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum AggregateFunction {
    Count,
    Sum,
    /// A sum of counts: 0, not NULL, over no rows.
    Total,
    Min,
    Max,
    BitAnd,
    BitOr,
    Variance {
        sample: bool,
    },
    /// The fraction is `numerator / 10^scale`.
    Percentile {
        numerator: i128,
        scale: u8,
        discrete: bool,
        descending: bool,
    },
    /// `distinct` is for windows, which have no other way to say it.
    Listagg {
        separator: String,
        distinct: bool,
    },
}

/// Its result has the type of the column that it defines.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AggregateCall {
    pub function: AggregateFunction,
    /// `None` for COUNT(*).
    pub arg: Option<Expr>,
    pub distinct: bool,
    /// For LISTAGG.
    pub order: Vec<SortKey>,
}

impl AggregateCall {
    pub fn new(function: AggregateFunction, arg: Option<Expr>) -> Self {
        Self { function, arg, distinct: false, order: Vec::new() }
    }

    /// Whether it needs all of a group's values at once.
    pub fn is_holistic(&self) -> bool {
        matches!(self.function, AggregateFunction::Percentile { .. } | AggregateFunction::Listagg { .. })
    }

    /// A sum of 128-bit values, whose part may overflow where the whole does not.
    pub fn is_wide_sum(&self) -> bool {
        self.function == AggregateFunction::Sum && self.exprs().any(|arg| arg.ty.layout() == Layout::Wide)
    }

    /// A column for this call's result on part of a group, and the call that combines such parts.
    pub fn split(&self, result: &Column) -> Option<(Column, Self)> {
        use AggregateFunction::*;
        let mut partial = result.twin();
        let combine = match &self.function {
            _ if self.distinct => return None,
            Count => Total,
            Sum => {
                // The sum of a part may be out of range although the whole is not.
                if self.arg.as_ref().is_some_and(|arg| arg.ty == SqlType::BigInt) {
                    partial.ty = SqlType::Decimal(SqlType::MAX_PRECISION, 0);
                }
                Sum
            }
            same @ (Total | Min | Max | BitAnd | BitOr) => same.clone(),
            _ => return None,
        };
        Some((partial.clone(), Self::new(combine, Some(partial.expr()))))
    }

    pub fn exprs_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        self.arg.iter_mut().chain(self.order.iter_mut().map(|key| &mut key.expr))
    }

    pub fn exprs(&self) -> impl Iterator<Item = &Expr> {
        self.arg.iter().chain(self.order.iter().map(|key| &key.expr))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum WindowFunction {
    Aggregate(AggregateFunction),
    RowNumber,
    Rank,
    DenseRank,
    PercentRank,
    CumeDist,
    Ntile(i64),
    /// LEAD and LAG: the value, and how many rows ahead it is.
    Offset,
    FirstValue,
    LastValue,
    NthValue(i64),
}

/// Bounds count rows after the current one; `None` is unbounded.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Frame {
    Rows(Option<i64>, Option<i64>),
    /// From the start of the partition to the last row that sorts as this one does.
    ThroughPeers,
}

impl Frame {
    pub const WHOLE: Self = Self::Rows(None, None);

    /// Whether it starts where the partition does.
    pub fn is_running(self) -> bool {
        !matches!(self, Self::Rows(Some(_), _))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WindowCall {
    pub function: WindowFunction,
    pub args: Vec<Expr>,
    pub partition: Vec<Expr>,
    pub order: Vec<SortKey>,
    pub frame: Frame,
    pub ignore_nulls: bool,
    /// For ROW_NUMBER and RANK, if a filter above drops the rows that get a greater number.
    pub limit: Option<usize>,
}

impl WindowCall {
    pub fn row_number(partition: Vec<Expr>, order: Vec<SortKey>) -> Self {
        Self {
            function: WindowFunction::RowNumber,
            args: Vec::new(),
            partition,
            order,
            frame: Frame::WHOLE,
            ignore_nulls: false,
            limit: None,
        }
    }

    pub fn exprs_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        self.args.iter_mut().chain(&mut self.partition).chain(self.order.iter_mut().map(|key| &mut key.expr))
    }

    pub fn exprs(&self) -> impl Iterator<Item = &Expr> {
        self.args.iter().chain(&self.partition).chain(self.order.iter().map(|key| &key.expr))
    }
}
