//! Decides from a zone's minimum and maximum that no row in it can pass a filter.

use std::ops::Bound::{self, Excluded, Included, Unbounded};

use columnar::Value;
use columnar::source::{Pruner, Zone};

use crate::{Column, Comparison, Expr, Op};

type Range = (Bound<Value>, Bound<Value>);

/// A condition that every matching row satisfies. Numbers are positions among the pruner's columns.
enum Test {
    All(Vec<Test>),
    Any(Vec<Test>),
    /// The value is in one of these ranges, which are in order.
    Within(usize, Vec<Range>),
    Null(usize),
}

pub struct ZonePruner {
    columns: Vec<usize>,
    test: Test,
}

impl ZonePruner {
    /// `None` if zones say nothing about the filters. `columns` are those of the scan.
    pub fn new(filters: &[Expr], columns: &[Column]) -> Option<Self> {
        let mut builder = Builder { scanned: columns, used: Vec::new() };
        let test = builder.all(filters)?;
        Some(Self { columns: builder.used, test })
    }
}

impl Pruner for ZonePruner {
    fn columns(&self) -> &[usize] {
        &self.columns
    }

    fn may_match(&self, zones: &[&Zone]) -> bool {
        self.test.may_match(zones)
    }

    fn wanted_values(&self, column: usize) -> Option<Vec<Value>> {
        self.test.points(column)
    }
}

impl Test {
    fn points(&self, column: usize) -> Option<Vec<Value>> {
        let point = |range: &Range| match range {
            (Included(low), Included(high)) if low == high => Some(low.clone()),

            _ => None,
        };
        match self {
            Self::All(tests) => tests.iter().find_map(|test| test.points(column)),
            Self::Any(tests) => {
                tests.iter().map(|test| test.points(column)).collect::<Option<Vec<_>>>().map(|all| all.concat())
            }
            Self::Within(own, ranges) if *own == column => ranges.iter().map(point).collect(),
            _ => None,
        }
    }

    fn may_match(&self, zones: &[&Zone]) -> bool {
        match self {
            Self::All(tests) => tests.iter().all(|test| test.may_match(zones)),
            Self::Any(tests) => tests.iter().any(|test| test.may_match(zones)),
            Self::Null(column) => zones[*column].may_have_nulls,
            Self::Within(column, ranges) => {
                let Zone { min, max, may_have_values, .. } = zones[*column];
                let ends_before = |(_, high): &Range| match high {
                    _ if min.is_null() => false,
                    Included(high) => high < min,
                    Excluded(high) => high <= min,
                    Unbounded => false,
                };
                // An unknown maximum is NULL, which is greater than any value.
                let starts_in_time = |(low, _): &Range| match low {
                    Included(low) => low <= max,
                    Excluded(low) => low < max,
                    Unbounded => true,
                };
                *may_have_values && ranges.get(ranges.partition_point(ends_before)).is_some_and(starts_in_time)
            }
        }
    }
}

struct Builder<'a> {
    scanned: &'a [Column],
    used: Vec<usize>,
}

impl Builder<'_> {
    fn all(&mut self, filters: &[Expr]) -> Option<Test> {
        let tests: Vec<_> = filters.iter().filter_map(|filter| self.test(filter)).collect();
        (!tests.is_empty()).then_some(Test::All(tests))
    }

    fn column(&mut self, operand: &Expr) -> Option<usize> {
        let column = operand.padded().as_column()?;
        let position = self.scanned.iter().position(|scanned| scanned == column)?;
        if !self.used.contains(&position) {
            self.used.push(position);
        }
        self.used.iter().position(|&used| used == position)
    }

    fn test(&mut self, filter: &Expr) -> Option<Test> {
        let args = &filter.args;
        let point = |value: &Value| (Included(value.clone()), Included(value.clone()));
        let ranges = match &filter.op {
            Op::And => return self.all(args),
            Op::Or => return args.iter().map(|term| self.test(term)).collect::<Option<_>>().map(Test::Any),
            Op::IsNull => return self.column(&args[0]).map(Test::Null),
            Op::Column(_) => return self.within(filter, vec![point(&true.into())]),
            Op::Not if args[0].op == Op::IsNull => return self.within(&args[0].args[0], vec![(Unbounded, Unbounded)]),
            Op::Not => vec![point(&false.into())],
            Op::In(set) => match set.listed() {
                Some(values) => values.iter().map(point).collect(),
                None => vec![(Included(set.bounds().min.clone()), Included(set.bounds().max.clone()))],
            },
            Op::Compare(comparison) => {
                let value = args[1].as_literal()?.clone();
                match comparison {
                    Comparison::Eq | Comparison::Same => vec![point(&value)],
                    Comparison::NotEq => vec![(Unbounded, Excluded(value.clone())), (Excluded(value), Unbounded)],
                    Comparison::Lt => vec![(Unbounded, Excluded(value))],
                    Comparison::LtEq => vec![(Unbounded, Included(value))],
                    Comparison::Gt => vec![(Excluded(value), Unbounded)],
                    Comparison::GtEq => vec![(Included(value), Unbounded)],
                }
            }
            Op::Call(function) if function.name() == "~~" => {
                let pattern = args[1].as_literal()?.as_text()?;
                // A CHAR is stored without the padding that the pattern may match.
                let prefix = pattern.split(['%', '_', '\\']).next()?.trim_end_matches(' ');
                let after = format!("{prefix}{0}{0}", char::MAX);
                let bounded = !prefix.is_empty();
                bounded.then(|| vec![(Included(prefix.into()), Included(after.into()))])?
            }
            _ => return None,
        };
        self.within(&args[0], ranges)
    }

    fn within(&mut self, operand: &Expr, mut ranges: Vec<Range>) -> Option<Test> {
        if operand.op == Op::Unpadded {
            // Zones bound the stored text, which sorts after its unpadded form but before that form and a '!'.
            for (_, high) in &mut ranges {
                if let Included(Value::Text(text)) | Excluded(Value::Text(text)) = high {
                    if text.contains(|c| c < ' ') {
                        return None;
                    }
                    *high = Excluded(format!("{text}!").into());
                }
            }
            // "a" now ends after "a b" does; the search needs ends in order.
            for index in 1..ranges.len() {
                if let (Excluded(earlier), Excluded(later)) = (&ranges[index - 1].1, &ranges[index].1)
                    && earlier > later
                {
                    ranges[index].1 = Excluded(earlier.clone());
                }
            }
        }
        Some(Test::Within(self.column(operand)?, ranges))
    }
}
