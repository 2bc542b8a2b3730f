//! Short ways to put plans together.

use std::sync::Arc;

use columnar::source::Table;
use expr::{Column, Expr};

use crate::{Aggregate, AggregateCall, Definition, Join, JoinKind, Mapping, Movement, Node, Plan, Scan};

impl Plan {
    pub fn leaf(node: Node) -> Self {
        Self { node, inputs: Vec::new() }
    }

    /// This plan as the input of `node`.
    pub fn under(self, node: Node) -> Self {
        Self { node, inputs: vec![self] }
    }

    /// One row of no columns: a SELECT without FROM.
    pub fn one_row() -> Self {
        Self::leaf(Node::Values(Vec::new(), vec![Vec::new()]))
    }

    /// Reads every field, pseudo-columns too.
    pub fn scan(table: Arc<dyn Table>) -> Self {
        let columns = table.fields().iter().map(Column::for_field).zip(0..).collect();
        Self::leaf(Node::Scan(Scan { table, columns, filters: Vec::new() }))
    }

    pub fn filter(self, conditions: Vec<Expr>) -> Self {
        if conditions.is_empty() { self } else { self.under(Node::Filter(conditions)) }
    }

    pub fn project(self, definitions: Vec<Definition>) -> Self {
        self.under(Node::Project(definitions))
    }

    /// Keeps the columns that it has, and adds others.
    pub fn extend(self, definitions: Vec<Definition>) -> Self {
        let kept: Vec<_> = Self::passing(&self.columns()).into_iter().chain(definitions).collect();
        self.project(kept)
    }

    /// Definitions that pass columns on as they are.
    pub fn passing(columns: &[Column]) -> Vec<Definition> {
        columns.iter().map(|column| (column.clone(), column.expr())).collect()
    }

    pub fn join(self, kind: JoinKind, right: Self, conditions: Vec<Expr>) -> Self {
        let join = Join { kind, conditions, movement: Movement::Broadcast, publishes: Vec::new() };
        Self { node: Node::Join(join), inputs: vec![self, right] }
    }

    pub fn aggregate(self, keys: Vec<Definition>, calls: Vec<(Column, AggregateCall)>) -> Self {
        self.under(Node::Aggregate(Aggregate::new(keys, calls)))
    }

    /// UNION ALL into `columns`, of each input's expressions.
    pub fn union(columns: Vec<Column>, inputs: impl IntoIterator<Item = (Self, Vec<Expr>)>) -> Self {
        let project = |(input, exprs): (Self, Vec<Expr>)| {
            let sources: Vec<_> = columns.iter().map(Column::twin).collect();
            (input.project(sources.iter().cloned().zip(exprs).collect()), sources)
        };
        let (inputs, sources) = inputs.into_iter().map(project).unzip();
        Self { node: Node::Union(Mapping { columns, sources }), inputs }
    }

    /// A place that reads `sources` of a shared plan, under new columns.
    pub fn reference(shared: &Arc<Self>, sources: &[Column]) -> Self {
        Self::leaf(Node::Shared(
            shared.clone(),
            Mapping { columns: sources.iter().map(Column::twin).collect(), sources: vec![sources.to_vec()] },
        ))
    }
}
