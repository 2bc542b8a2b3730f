//! Guesses how many rows a plan gives, from row counts, ranges and distinct counts.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use columnar::source::{ColumnStatistics, Table};
use columnar::{Layout, Result, Value};
use expr::{Column, Comparison, Expr, Op};
use plan::{JoinKind, Node, Plan};

const UNKNOWN_EQUALITY: f64 = 0.05;
const UNKNOWN_RANGE: f64 = 0.3;
const UNKNOWN_PATTERN: f64 = 0.1;

/// A scan, and the share of its table that its filters keep.
struct Scanned {
    table: Arc<dyn Table>,
    filters: Vec<Expr>,
    kept_share: OnceCell<f64>,
}

enum Origin {
    Stored(Rc<Scanned>, usize, OnceCell<ColumnStatistics>),
    /// Of a union, the first branch stands for all.
    Derived(Expr),
}

pub struct Estimator {
    origins: HashMap<Column, Origin>,
}

/// What an equality between two inputs needs for its estimate.
#[derive(Clone, Copy)]
pub struct KeyFacts {
    /// How many values the key has before any filter.
    pub distinct: Option<f64>,
    pub unfiltered_rows: f64,
    /// From its least value to its greatest.
    span: Option<f64>,
    /// At most how many of its values are left.
    kept: f64,
}

impl KeyFacts {
    pub fn within(self, rows: f64) -> Self {
        Self { kept: self.kept.min(rows), ..self }
    }

    /// Among how many values two keys meet. Of a calendar of centuries beside sales of a few years, a filter that keeps
    /// few days is taken to keep days that have sales.
    fn domain(self, other: Self) -> Option<f64> {
        let (wide, narrow) = if self.distinct > other.distinct { (self, other) } else { (other, self) };
        let (most, fewest) = wide.distinct.zip(narrow.distinct)?;
        let overlap = narrow.span.zip(wide.span).map(|(narrow, wide)| (most * narrow / wide).max(fewest));
        Some(overlap.filter(|&overlap| overlap * 4.0 < most && wide.kept < overlap * 2.0).unwrap_or(most))
    }
}

/// By how much equalities between two inputs divide their cross product.
pub fn join_divisor(keys: impl Iterator<Item = (KeyFacts, KeyFacts)>) -> f64 {
    let (mut product, mut largest, mut rows) = (1.0, 1.0f64, f64::INFINITY);
    for (a, b) in keys {
        rows = a.unfiltered_rows.min(b.unfiltered_rows);
        let domain = a.domain(b).unwrap_or(rows).max(1.0);
        (product, largest) = (product * domain, largest.max(domain));
    }
    // Keys of one table go together: there are no more combinations than rows.
    product.min(rows.max(largest))
}

impl Estimator {
    /// Fails if a table's files cannot be listed or read.
    pub fn new(plan: &Plan) -> Result<Self> {
        let (mut origins, mut tables) = (HashMap::new(), Vec::new());
        plan.visit(&mut |node| {
            let definitions = match node {
                Node::Scan(scan) => {
                    tables.push(scan.table.clone());
                    let (table, filters) = (scan.table.clone(), scan.filters.clone());
                    let scanned = Rc::new(Scanned { table, filters, kept_share: OnceCell::new() });
                    origins.extend(scan.columns.iter().map(|(column, index)| {
                        (column.clone(), Origin::Stored(scanned.clone(), *index, OnceCell::new()))
                    }));
                    return;
                }
                Node::Project(definitions) => definitions.clone(),
                Node::Aggregate(aggregate) => aggregate.keys.clone(),
                Node::Union(mapping) | Node::Shared(_, mapping) => mapping.definitions(0),
                _ => return,
            };
            origins.extend(
                definitions
                    .into_iter()
                    .filter(|(column, value)| !value.reads_any(std::slice::from_ref(column)))
                    .map(|(column, value)| (column, Origin::Derived(value))),
            );
        });
        tables.iter().try_for_each(|table| table.estimated_rows().map(drop))?;
        Ok(Self { origins })
    }

    fn statistics(&self, expr: &Expr) -> Option<&ColumnStatistics> {
        match self.origins.get(expr.padded().as_column()?)? {
            Origin::Stored(scanned, index, known) => {
                Some(known.get_or_init(|| scanned.table.column_statistics(*index).unwrap_or_default()))
            }
            Origin::Derived(value) => self.statistics(value),
        }
    }

    /// How many values an expression has in its tables, before any filter.
    pub fn distinct(&self, expr: &Expr) -> Option<f64> {
        let Some(column) = expr.padded().as_column() else {
            return expr.columns().iter().map(|column| self.distinct(&column.expr())).product();
        };
        let (table, statistics) = match self.origins.get(column)? {
            Origin::Derived(value) => return self.distinct(value),
            Origin::Stored(scanned, ..) => (&scanned.table, self.statistics(expr)?),
        };
        let range = self
            .range(expr)
            .filter(|_| expr.ty.layout() == Layout::Int)
            .map(|(least, greatest)| greatest - least + 1.0);
        let known = [statistics.distinct, range].into_iter().flatten().reduce(f64::min)?;
        Some(known.min(table.estimated_rows().ok()?).max(1.0))
    }

    fn range(&self, expr: &Expr) -> Option<(f64, f64)> {
        let zone = &self.statistics(expr)?.zone;
        zone.min.as_float().zip(zone.max.as_float())
    }

    /// How many rows the scan that a column comes from keeps.
    pub fn scanned_rows(&self, expr: &Expr) -> Option<f64> {
        match self.origins.get(expr.as_column()?)? {
            Origin::Derived(value) => self.scanned_rows(value),
            Origin::Stored(scanned, ..) => {
                let share = scanned.kept_share.get_or_init(|| self.selectivity(&scanned.filters));
                Some(scanned.table.estimated_rows().ok()? * share)
            }
        }
    }

    fn facts(&self, key: &Expr, (rows, unfiltered_rows): (f64, f64)) -> KeyFacts {
        let span = self.range(key).map(|(least, greatest)| greatest - least);
        let kept = self.scanned_rows(key).map_or(rows, |scanned| scanned.min(rows));
        KeyFacts { distinct: self.distinct(key), unfiltered_rows, span, kept }
    }

    pub fn key_facts(&self, key: &Expr, input: &Plan) -> KeyFacts {
        self.facts(key, self.sizes(input))
    }

    /// The share of rows that pass all the conditions.
    pub fn selectivity(&self, conditions: &[Expr]) -> f64 {
        // The two bounds of a range cut off disjoint parts, so their losses add up.
        let mut ranges: Vec<(&Expr, f64)> = Vec::new();
        let mut share = 1.0;
        for condition in conditions {
            match (
                self.range_share(condition),
                ranges.iter_mut().find(|(operand, _)| Some(*operand) == condition.args.first()),
            ) {
                (Some(kept), Some((_, so_far))) => *so_far += kept - 1.0,
                (Some(kept), None) => ranges.push((&condition.args[0], kept)),
                (None, _) => share *= self.share(condition),
            }
        }
        ranges.iter().map(|(operand, kept)| kept.max(1.0 / self.distinct(operand).unwrap_or(1000.0))).product::<f64>()
            * share
    }

    /// The share of pairs that pass a join's conditions. What `(a AND b) OR (c AND d)` implies for each side has
    /// filtered that side already, so about one alternative in each is left to fit.
    pub fn join_selectivity(&self, conditions: &[Expr]) -> f64 {
        let reads_one_column = |part: &Expr| part.columns().len() == 1;
        let share = |condition: &Expr| {
            let own = self.selectivity(std::slice::from_ref(condition));
            let is_implied = |term: &Expr| term.op == Op::And && term.args.iter().any(reads_one_column);
            let is_pushed = condition.op == Op::Or && condition.args.iter().all(is_implied);
            if is_pushed { own.max((condition.args.len() as f64).recip()) } else { own }
        };
        conditions.iter().map(share).product()
    }

    fn range_share(&self, condition: &Expr) -> Option<f64> {
        let Op::Compare(comparison @ (Comparison::Lt | Comparison::LtEq | Comparison::Gt | Comparison::GtEq)) =
            condition.op
        else {
            return None;
        };
        let (bound, (least, greatest)) =
            (condition.args[1].as_literal().and_then(Value::as_float)?, self.range(&condition.args[0])?);
        let step = f64::from(condition.args[0].ty.layout() != Layout::Float);
        let included = if matches!(comparison, Comparison::LtEq | Comparison::Gt) { step } else { 0.0 };
        let below = Some((bound + included - least) / (greatest - least + step))
            .filter(|share| share.is_finite())?
            .clamp(0.0, 1.0);
        Some(if matches!(comparison, Comparison::Lt | Comparison::LtEq) { below } else { 1.0 - below })
    }

    fn share(&self, condition: &Expr) -> f64 {
        let args = &condition.args;
        let one_value = || {
            args.iter()
                .filter(|arg| arg.as_literal().is_none())
                .filter_map(|arg| self.distinct(arg))
                .reduce(f64::max)
                .map_or(UNKNOWN_EQUALITY, f64::recip)
        };
        match &condition.op {
            Op::And => self.selectivity(args),
            Op::Or => 1.0 - args.iter().map(|term| 1.0 - self.selectivity(std::slice::from_ref(term))).product::<f64>(),
            Op::Not => 1.0 - self.share(&args[0]).min(0.95),
            Op::IsNull => self.statistics(&args[0]).map_or(UNKNOWN_PATTERN, |statistics| statistics.null_share),
            Op::In(set) => (set.size() as f64 * one_value()).min(1.0),
            Op::Compare(Comparison::Eq | Comparison::Same) => one_value(),
            Op::Compare(Comparison::NotEq) => 1.0 - one_value().min(0.5),
            Op::Compare(_) => UNKNOWN_RANGE,
            Op::Call(_) => UNKNOWN_PATTERN,
            // The join that it stands for accounts for it.
            Op::JoinKeys(_) => 1.0,
            _ => 0.5,
        }
    }

    pub fn groups<'a>(&self, keys: impl Iterator<Item = &'a Expr>, rows: f64) -> f64 {
        keys.map(|key| self.distinct(key).unwrap_or(rows / 10.0).max(1.0)).product::<f64>().min(rows)
    }

    pub fn rows(&self, plan: &Plan) -> f64 {
        self.sizes(plan).0
    }

    /// The rows, and those of the largest table or other source that they come from, before any filter.
    fn sizes(&self, plan: &Plan) -> (f64, f64) {
        let inputs: Vec<_> = plan.inputs.iter().map(|input| self.sizes(input)).collect();
        let (input, stored) = (|| inputs[0].0, |scan: &plan::Scan| scan.table.estimated_rows().unwrap_or(1.0));
        let rows = match &plan.node {
            Node::Scan(scan) => stored(scan) * self.selectivity(&scan.filters),
            Node::Values(_, rows) => rows.len() as f64,
            // Statistics know nothing of the NULLs that an outer join adds.
            Node::Filter(conditions) if conditions.iter().any(|condition| condition.op == Op::IsNull) => {
                input() * self.selectivity(conditions).max(UNKNOWN_PATTERN)
            }
            Node::Filter(conditions) => input() * self.selectivity(conditions),
            Node::Project(_) | Node::Window(_) | Node::Sort(_, None) | Node::Ship => input(),
            Node::Sort(_, Some(count)) | Node::Limit { count: Some(count), .. } => input().min(*count as f64),
            Node::Limit { offset, count: None } => input() - *offset as f64,
            Node::Aggregate(aggregate) => self.groups(aggregate.keys.iter().map(|(_, key)| key), input()),
            Node::Union(_) => inputs.iter().map(|(rows, _)| rows).sum(),
            Node::Unnest(_) => input() * 4.0,
            Node::Recursive(..) => input() * 10.0,
            Node::WorkTable(..) => 100.0,
            Node::Shared(shared, _) => self.rows(shared),
            Node::Join(join) => {
                let [left, right] = [&plan.inputs[0], &plan.inputs[1]];
                let (keys, others) = join.split(&left.columns(), &right.columns());
                let facts = |key: &Expr, side: usize| self.facts(key, inputs[side]);
                let divisor = join_divisor(keys.iter().map(|key| (facts(&key.left, 0), facts(&key.right, 1))));
                join_rows(&join.kind, input(), inputs[1].0, self.join_selectivity(&others) / divisor)
            }
        }
        .max(1.0);
        let unfiltered = match &plan.node {
            Node::Scan(scan) => stored(scan),
            Node::Filter(_) | Node::Project(_) | Node::Ship | Node::Join(_) => {
                inputs.iter().map(|(_, unfiltered)| *unfiltered).fold(1.0, f64::max)
            }
            _ => rows,
        };
        (rows, unfiltered)
    }
}

/// `share` is that of all pairs which match.
pub fn join_rows(kind: &JoinKind, left: f64, right: f64, share: f64) -> f64 {
    let pairs = left * right * share;
    let unmatched = |rows: f64| rows * (1.0 - pairs / rows).max(0.2);
    match kind {
        JoinKind::Inner => pairs,
        JoinKind::Left => pairs.max(left),
        JoinKind::Right => pairs.max(right),
        JoinKind::Full => pairs.max(left).max(right),
        JoinKind::Semi => pairs.min(left),
        JoinKind::RightSemi => pairs.min(right),
        JoinKind::Anti => unmatched(left),
        JoinKind::RightAnti => unmatched(right),
        JoinKind::Mark(_) | JoinKind::Single => left,
    }
    .max(1.0)
}
