use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use columnar::Result;
use columnar::select::gather;
use columnar::sort::Direction;
use columnar::source::{Partitions, Placement, Table};
use expr::{Column, Evaluator, Expr};
use serde::{Deserialize, Serialize};

use crate::{Aggregate, Join, JoinKind, WindowCall};

/// A column and the expression that gives its value.
pub type Definition = (Column, Expr);

/// Operators refer to columns by identity, never by position. A column is defined in one place, and then only passed on.
#[derive(Clone, Debug)]
pub struct Plan {
    pub node: Node,
    pub inputs: Vec<Plan>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Node {
    #[serde(skip)]
    Scan(Scan),
    Values(Vec<Column>, Vec<Vec<Expr>>),
    /// A condition that may fail runs only on rows that passed those before it.
    Filter(Vec<Expr>),
    Project(Vec<Definition>),
    Join(Join),
    Aggregate(Aggregate),
    /// Adds columns to its input.
    Window(Vec<(Column, WindowCall)>),
    Unnest(Unnest),
    /// With how many of the first rows are wanted.
    Sort(Vec<SortKey>, Option<usize>),
    Limit {
        offset: usize,
        count: Option<usize>,
    },
    /// UNION ALL.
    #[serde(skip)]
    Union(Mapping),
    /// The first input, then the second over and over, reading the rows it last gave from the work table of this id.
    #[serde(skip)]
    Recursive(u64, Mapping),
    WorkTable(u64, Vec<Column>),
    /// A plan that several places read, and that runs once.
    #[serde(skip)]
    Shared(Arc<Plan>, Mapping),
    /// Its input is the work of the spectrum layer, whose rows are shipped to the cluster.
    Ship,
}

#[derive(Clone, Debug)]
pub struct Scan {
    pub table: Arc<dyn Table>,
    /// Each with its position among the table's fields.
    pub columns: Vec<(Column, usize)>,
    pub filters: Vec<Expr>,
}

impl Scan {
    pub fn is_external(&self) -> bool {
        matches!(self.table.placement(), Placement::External { .. })
    }

    /// The table with those of its partitions that pass the conditions on their keys.
    pub fn matching_partitions(&self, conditions: &[Expr], may_go: bool) -> Result<Arc<dyn Table>> {
        let Some(Partitions { columns, keys, .. }) = self.table.partitions() else { return Ok(self.table.clone()) };
        let scanned = self.columns.iter().filter(|(_, index)| columns.contains(index));
        let (read, positions): (Vec<_>, Vec<_>) =
            scanned.map(|(column, index)| (column.clone(), index - columns.start)).unzip();
        let mut kept: Vec<_> = (0..keys.rows as u32).collect();
        for condition in conditions.iter().filter(|condition| condition.reads_only(&read) && !condition.is_volatile()) {
            // A condition that fails here may be guarded by one on the rows, so the scan is left to decide.
            if let Ok(passed) = Evaluator::new(condition, &read)?.select(&keys.project(&positions).take(&kept)) {
                kept = gather(&kept, &passed);
            }
        }
        Ok(self.table.with_partitions(&kept, may_go).unwrap_or_else(|| self.table.clone()))
    }
}

/// Adds a column, and repeats each row for each element of an array or entry of a map. Both are JSON text.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Unnest {
    pub collection: Expr,
    pub element: Column,
    /// Whether a row with no element stays, with NULL for it.
    pub keeps_empty: bool,
}

/// New columns, and the columns of each input that fill them.
#[derive(Clone, Debug)]
pub struct Mapping {
    pub columns: Vec<Column>,
    pub sources: Vec<Vec<Column>>,
}

impl Mapping {
    /// The columns as expressions of one input.
    pub fn definitions(&self, input: usize) -> Vec<Definition> {
        self.columns.iter().cloned().zip(self.sources[input].iter().map(Column::expr)).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SortKey {
    pub expr: Expr,
    pub direction: Direction,
}

fn firsts<T>(pairs: &[(Column, T)]) -> impl Iterator<Item = Column> {
    pairs.iter().map(|(column, _)| column.clone())
}

/// The expressions of a node, by shared or mutable reference.
macro_rules! node_exprs {
    ($node:expr, $iter:ident, $exprs:ident, $($borrow:tt)*) => {
        match $node {
            Node::Scan(Scan { filters, .. }) | Node::Filter(filters) => filters.$iter().collect(),
            Node::Values(_, rows) => rows.$iter().flatten().collect(),
            Node::Project(definitions) => definitions.$iter().map(|(_, expr)| expr).collect(),
            Node::Join(join) => join.conditions.$iter().chain(join.publishes.$iter().map(|(_, expr)| expr)).collect(),
            Node::Aggregate(Aggregate { keys, calls, .. }) => {
                keys.$iter().map(|(_, expr)| expr).chain(calls.$iter().flat_map(|(_, call)| call.$exprs())).collect()
            }
            Node::Window(calls) => calls.$iter().flat_map(|(_, call)| call.$exprs()).collect(),
            Node::Sort(keys, _) => keys.$iter().map(|key| $($borrow)* key.expr).collect(),
            Node::Unnest(unnest) => vec![$($borrow)* unnest.collection],
            _ => Vec::new(),
        }
    };
}

impl Node {
    pub fn exprs(&self) -> Vec<&Expr> {
        node_exprs!(self, iter, exprs, &)
    }

    pub fn map_exprs(&mut self, change: &mut dyn FnMut(Expr) -> Expr) {
        let exprs: Vec<&mut Expr> = node_exprs!(self, iter_mut, exprs_mut, &mut);
        exprs.into_iter().for_each(|expr| *expr = change(std::mem::replace(expr, Expr::boolean(true))));
    }

    /// The columns of its inputs, or of an outer query, that it reads.
    pub fn reads(&self) -> Vec<Column> {
        let mut columns = match self {
            Self::Union(mapping) | Self::Recursive(_, mapping) => mapping.sources.concat(),
            _ => Vec::new(),
        };
        self.exprs().into_iter().for_each(|expr| expr.collect_columns(&mut columns));
        columns
    }

    /// The columns that it names outside its expressions.
    fn named_columns(&mut self) -> Vec<&mut Column> {
        fn firsts<T>(pairs: &mut [(Column, T)]) -> Vec<&mut Column> {
            pairs.iter_mut().map(|(column, _)| column).collect()
        }
        match self {
            Self::Scan(scan) => firsts(&mut scan.columns),
            Self::Values(columns, _) | Self::WorkTable(_, columns) | Self::Shared(_, Mapping { columns, .. }) => {
                columns.iter_mut().collect()
            }
            Self::Project(definitions) => firsts(definitions),
            Self::Join(Join { kind: JoinKind::Mark(mark), .. }) => vec![mark],
            Self::Aggregate(aggregate) => {
                firsts(&mut aggregate.keys).into_iter().chain(firsts(&mut aggregate.calls)).collect()
            }
            Self::Window(calls) => firsts(calls),
            Self::Unnest(unnest) => vec![&mut unnest.element],
            Self::Union(mapping) | Self::Recursive(_, mapping) => {
                mapping.columns.iter_mut().chain(mapping.sources.iter_mut().flatten()).collect()
            }
            _ => Vec::new(),
        }
    }
}

impl Plan {
    pub fn columns(&self) -> Vec<Column> {
        match &self.node {
            Node::Scan(scan) => firsts(&scan.columns).collect(),
            Node::Values(columns, _) | Node::WorkTable(_, columns) => columns.clone(),
            Node::Project(definitions) => firsts(definitions).collect(),
            Node::Join(Join { kind, .. }) => {
                let mut columns = if kind.yields_left() { self.inputs[0].columns() } else { Vec::new() };
                match kind {
                    JoinKind::Mark(mark) => columns.push(mark.clone()),
                    _ if kind.yields_right() => columns.extend(self.inputs[1].columns()),
                    _ => {}
                }
                columns
            }
            Node::Aggregate(aggregate) => firsts(&aggregate.keys).chain(firsts(&aggregate.calls)).collect(),
            Node::Window(calls) => self.inputs[0].columns().into_iter().chain(firsts(calls)).collect(),
            Node::Unnest(unnest) => self.inputs[0].columns().into_iter().chain([unnest.element.clone()]).collect(),
            Node::Union(mapping) | Node::Recursive(_, mapping) | Node::Shared(_, mapping) => mapping.columns.clone(),
            Node::Filter(_) | Node::Sort(..) | Node::Limit { .. } | Node::Ship => self.inputs[0].columns(),
        }
    }

    /// Bytes per row, as Redshift counts them.
    pub fn width(&self) -> usize {
        self.columns().iter().map(|column| column.ty.width()).sum()
    }

    /// The node at the bottom of the first inputs, where the rows of its pipeline start.
    pub fn leftmost(&self) -> &Self {
        self.inputs.first().map_or(self, Self::leftmost)
    }

    /// Whether any node passes the test. Shared plans are not entered.
    pub fn exists(&self, test: &mut dyn FnMut(&Node) -> bool) -> bool {
        test(&self.node) || self.inputs.iter().any(|input| input.exists(test))
    }

    /// Visits every node, and those of each shared plan once.
    pub fn visit(&self, visit: &mut dyn FnMut(&Node)) {
        let mut seen = HashSet::new();
        let mut pending = vec![self];
        while let Some(plan) = pending.pop() {
            visit(&plan.node);
            pending.extend(&plan.inputs);
            if let Node::Shared(shared, _) = &plan.node
                && seen.insert(Arc::as_ptr(shared))
            {
                pending.push(shared);
            }
        }
    }

    pub fn reads_any(&self, columns: &[Column]) -> bool {
        self.exists(&mut |node| node.exprs().iter().any(|expr| expr.reads_any(columns)))
    }

    /// Whether it reads neither an outer query's columns nor the work table of a recursion around it.
    pub fn stands_alone(&self) -> bool {
        fn collect(plan: &Plan, defined: &mut HashSet<Column>) {
            plan.inputs.iter().for_each(|input| collect(input, defined));
            defined.extend(plan.columns());
        }
        let (mut defined, mut recursions) = (HashSet::new(), Vec::new());
        collect(self, &mut defined);
        !self.exists(&mut |node| {
            recursions.extend(if let Node::Recursive(id, _) = node { Some(*id) } else { None });
            matches!(node, Node::WorkTable(id, _) if !recursions.contains(id))
                || !node.reads().iter().all(|column| defined.contains(column))
        })
    }

    /// Whether it reads an external table.
    pub fn reads_files(&self) -> bool {
        self.exists(&mut |node| matches!(node, Node::Scan(scan) if scan.is_external()))
    }

    pub fn is_volatile(&self) -> bool {
        self.exists(&mut |node| node.exprs().iter().any(|expr| expr.is_volatile()))
    }

    /// Whether it gives exactly one row, whatever the data.
    pub fn is_single_row(&self) -> bool {
        match &self.node {
            Node::Aggregate(aggregate) => aggregate.keys.is_empty(),
            Node::Values(_, rows) => rows.len() == 1,
            Node::Project(_) | Node::Sort(_, None) | Node::Ship => self.inputs[0].is_single_row(),
            Node::Shared(shared, _) => shared.is_single_row(),
            _ => false,
        }
    }

    pub fn map_inputs(mut self, change: impl FnMut(Self) -> Self) -> Self {
        self.inputs = self.inputs.into_iter().map(change).collect();
        self
    }

    pub fn try_map_inputs<E>(mut self, change: impl FnMut(Self) -> Result<Self, E>) -> Result<Self, E> {
        self.inputs = self.inputs.into_iter().map(change).collect::<Result<_, E>>()?;
        Ok(self)
    }

    fn for_each_node(&mut self, change: &mut dyn FnMut(&mut Node)) {
        self.inputs.iter_mut().for_each(|input| input.for_each_node(change));
        change(&mut self.node);
    }

    /// Replaces columns of an outer query throughout.
    pub fn substitute(&mut self, definitions: &[Definition]) {
        self.for_each_node(&mut |node| node.map_exprs(&mut |expr| expr.substitute(definitions)));
    }

    /// A copy with columns of its own, and what `columns` are called in it.
    pub fn duplicate(&self, columns: &[Column]) -> (Self, Vec<Column>) {
        let mut copy = self.clone();
        let mut twins: HashMap<Column, Column> = HashMap::new();
        copy.for_each_node(&mut |node| {
            node.named_columns()
                .into_iter()
                .for_each(|column| *column = twins.entry(column.clone()).or_insert_with(|| column.twin()).clone());
            node.map_exprs(&mut |expr| expr.replace(&mut |part| twins.get(part.as_column()?).map(Column::expr)));
        });
        (copy, columns.iter().map(|column| twins.get(column).unwrap_or(column).clone()).collect())
    }
}
