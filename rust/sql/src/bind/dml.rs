//! INSERT, UPDATE, DELETE and MERGE, as queries for the rows to write and the ids of the rows to remove.

use columnar::{Field, Result, bail, error};
use expr::cast::{CastMode, cast, is_implicit};
use expr::{Column, Expr};
use plan::{JoinKind, Node, Plan, WindowCall};

use super::scope::{Frame, Scope, Visibility};
use super::{Binder, Relation};
use crate::ast;
use crate::statement::{Action, Assignments, Change, Insert, Offload};

/// The table that a statement writes.
pub struct Target {
    pub name: String,
    pub columns: Vec<TargetColumn>,
}

pub struct TargetColumn {
    pub field: Field,
    /// Its DEFAULT, its next IDENTITY value, or NULL.
    pub default: Expr,
    /// False for an IDENTITY column that only COPY may fill.
    pub accepts_values: bool,
}

/// One row for each row to remove or to write, or both.
pub struct ChangePlan {
    pub plan: Plan,
    /// The id of the row to remove, or NULL.
    pub row_id: Column,
    /// Whether the row is to be written, and then its values. Empty for DELETE.
    pub written: Vec<Column>,
}

fn is_default(expr: &ast::Expr) -> bool {
    matches!(expr, ast::Expr::Identifier(word) if word.value == "default" && word.quote_style.is_none())
}

impl Target {
    pub fn position(&self, name: &str) -> Result<usize> {
        let position = self.columns.iter().position(|column| column.field.name == name);
        position.ok_or_else(|| error!(Programming, "column \"{name}\" of relation \"{}\" does not exist", self.name))
    }

    pub fn positions(&self, names: &[String]) -> Result<Vec<usize>> {
        if let Some(name) =
            names.iter().enumerate().find_map(|(index, name)| names[..index].contains(name).then_some(name))
        {
            bail!(Programming, "column \"{name}\" specified more than once");
        }
        names.iter().map(|name| self.position(name)).collect()
    }

    /// The columns that `count` values go to: those named, or else the first.
    fn filled(&self, names: &[String], count: usize) -> Result<Vec<usize>> {
        let positions =
            if names.is_empty() { (0..count.min(self.columns.len())).collect() } else { self.positions(names)? };
        if positions.len() != count {
            bail!(
                Programming,
                "INSERT has {} expressions than target columns",
                if count > positions.len() { "more" } else { "fewer" }
            );
        }
        Ok(positions)
    }

    fn assigned(&self, position: usize, value: Expr) -> Result<Expr> {
        let TargetColumn { field: Field { name, ty, .. }, accepts_values, .. } = &self.columns[position];
        if !accepts_values {
            bail!(Programming, "cannot set the identity column \"{name}\" to a value");
        } else if !is_implicit(value.ty, *ty) {
            bail!(
                Programming,
                "column \"{name}\" is of type {} but the expression is of type {}",
                ty.name(),
                value.ty.name()
            );
        }
        cast(value, *ty, CastMode::Assign).map_err(|cause| cause.within(format_args!("column \"{name}\"")))
    }

    pub fn defaults(&self) -> Vec<Expr> {
        self.columns.iter().map(|column| column.default.clone()).collect()
    }

    /// A relation of the table's columns with these values.
    pub fn rows(&self, input: Plan, values: Vec<Expr>) -> Relation {
        Relation::projecting(
            input,
            self.columns.iter().map(|column| Column::for_field(&column.field)).zip(values).collect(),
        )
    }

    /// The table's columns from those of a query, which fill the named ones or the first.
    pub fn filled_from(&self, names: &[String], source: Relation) -> Result<Relation> {
        let mut row = self.defaults();
        for (position, value) in self.filled(names, source.columns.len())?.into_iter().zip(source.open_values()) {
            row[position] = self.assigned(position, value)?;
        }
        Ok(self.rows(source.plan, row))
    }
}

impl Binder<'_> {
    /// The rows to write, with the table's columns.
    pub fn insert(&mut self, insert: &Insert, target: &Target) -> Result<Relation> {
        let Some(query) = &insert.source else { return Ok(target.rows(Plan::one_row(), target.defaults())) };
        match &*query.body {
            ast::SetExpr::Values(values)
                if query.order_by.is_none() && query.limit_clause.is_none() && query.with.is_none() =>
            {
                let width = values.rows[0].content.len();
                if values.rows.iter().any(|row| row.content.len() != width) {
                    bail!(Programming, "VALUES lists must all be the same length");
                }
                let positions = target.filled(&insert.columns, width)?;
                self.within(Frame::default(), |binder| {
                    let rows = values.rows.iter().map(|row| {
                        binder.written_row(target, target.defaults(), positions.iter().copied().zip(&row.content))
                    });
                    let rows = rows.collect::<Result<_>>()?;
                    Ok(binder.values(rows))
                })
            }
            _ => target.filled_from(&insert.columns, self.query(query)?),
        }
    }

    /// `row` with some of its values replaced.
    fn written_row<'e>(
        &mut self,
        target: &Target,
        mut row: Vec<Expr>,
        values: impl Iterator<Item = (usize, &'e ast::Expr)>,
    ) -> Result<Vec<Expr>> {
        for (position, value) in values {
            row[position] = if is_default(value) {
                target.columns[position].default.clone()
            } else {
                target.assigned(position, self.plain(value, "VALUES or SET")?)?
            };
        }
        Ok(row)
    }

    fn updated_row(&mut self, target: &Target, old: Vec<Expr>, assignments: &Assignments) -> Result<Vec<Expr>> {
        let positions = target.positions(&assignments.iter().map(|(name, _)| name.clone()).collect::<Vec<_>>())?;
        self.written_row(target, old, positions.into_iter().zip(assignments.iter().map(|(_, value)| value)))
    }

    /// The rows of `table` to offload: its columns, the partition keys that are not among them, and the row id.
    pub fn offloaded(&mut self, offload: &Offload, name: &str, table: Relation) -> Result<Relation> {
        let (mut definitions, row_id) = (Plan::passing(&table.outputs()), table.hidden[0].1.clone());
        let Scope { plan, columns } = Scope::of(table, vec![name.into()])?;
        self.within(Frame::new(columns), |binder| {
            let plan = binder.restricted(vec![plan], offload.condition.as_ref())?;
            for (name, key) in &offload.partition_by {
                let value = expr::cast::resolve_unknown(binder.plain(key, "PARTITION BY")?);
                match definitions.iter().find(|(column, _)| *column.name == **name) {
                    _ if !binder.frame().subqueries.is_empty() => {
                        bail!(Programming, "PARTITION BY cannot use a subquery")
                    }
                    Some((_, known)) if *known == value => {}
                    Some(_) => bail!(Programming, "the partition key \"{name}\" has the name of another column"),
                    None => definitions.push((Column::for_expr(name, &value), value)),
                }
            }
            definitions.push((row_id.clone(), row_id.expr()));
            Ok(Relation::projecting(plan, definitions))
        })
    }

    /// `table` scans the target; its one hidden column is the row id.
    pub fn change(&mut self, change: &Change, target: &Target, mut table: Relation) -> Result<ChangePlan> {
        let row_id = table.hidden.remove(0).1.expr();
        let old: Vec<_> = table.outputs().iter().map(Column::expr).collect();
        let qualifier: Vec<_> = change
            .alias
            .clone()
            .map_or_else(|| table.schema.iter().cloned().chain([target.name.clone()]).collect(), |alias| vec![alias]);
        self.with_tables(change.with.as_ref(), |binder| {
            // Redshift lets FROM name the target once more, meaning the target itself.
            let repeats_target = |item: &&ast::TableWithJoins| match &item.relation {
                ast::TableFactor::Table { name, alias: None, .. } => {
                    change.alias.is_none() && qualifier.ends_with(&super::name_parts(name))
                }
                _ => false,
            };
            let merges = matches!(change.action, Action::Merge { .. } | Action::Replace);
            let (own, others): (Vec<_>, Vec<_>) = change.from.iter().partition(repeats_target);
            if merges && !own.is_empty() {
                bail!(Programming, "the source of MERGE must not be its target");
            }
            let mut scope = Scope::of(table, qualifier.clone())?;
            for join in own.iter().flat_map(|item| &item.joins) {
                if !matches!(
                    join.join_operator,
                    ast::JoinOperator::Join(_) | ast::JoinOperator::Inner(_) | ast::JoinOperator::CrossJoin(_)
                ) {
                    bail!(Programming, "the target table cannot be part of an outer join");
                }
                scope = binder.join_next(scope, join)?;
            }
            let (tables, columns) = binder.tables(Some(scope), &others.into_iter().cloned().collect::<Vec<_>>())?;
            let (plan, written) = binder.within(Frame::new(columns), |binder| {
                let (plan, written) = match &change.action {
                    Action::Delete => (binder.restricted(tables, change.condition.as_ref())?, Vec::new()),
                    Action::Update(assignments) => {
                        let plan = binder.restricted(tables, change.condition.as_ref())?;
                        (plan, [vec![Expr::boolean(true)], binder.updated_row(target, old, assignments)?].concat())
                    }
                    _ => binder.merge(change, target, tables, old, &row_id)?,
                };
                Ok((binder.attach(plan, &written), written))
            })?;
            let definitions: Vec<_> =
                [row_id].into_iter().chain(written).map(|value| (Column::for_expr("", &value), value)).collect();
            let mut written: Vec<_> = definitions.iter().map(|(column, _)| column.clone()).collect();
            Ok(ChangePlan { plan: plan.project(definitions), row_id: written.remove(0), written })
        })
    }

    fn merge(
        &mut self,
        change: &Change,
        target: &Target,
        mut tables: Vec<Plan>,
        old: Vec<Expr>,
        row_id: &Expr,
    ) -> Result<(Plan, Vec<Expr>)> {
        let conditions =
            change.condition.as_ref().map_or(Ok(Vec::new()), |condition| self.condition(condition, "MERGE/ON"))?;
        let numbered = |plan: Plan, partition| {
            let number = Column::new("row_number", columnar::SqlType::BigInt);
            (
                plan.under(Node::Window(vec![(number.clone(), WindowCall::row_number(partition, Vec::new()))])),
                number.expr(),
            )
        };
        // The planner drops the numbering unless REMOVE DUPLICATES reads it.
        let (source_rows, source_row) = numbered(tables.remove(1), Vec::new());
        let plan = self.joined(source_rows, JoinKind::Left, tables.remove(0), conditions)?;
        let source = self.frame().columns[old.len()..].to_vec();
        let Action::Merge { update, columns, values } = &change.action else {
            let values: Vec<_> = source
                .into_iter()
                .filter(|column| column.visibility == Visibility::Normal)
                .map(|column| column.value)
                .collect();
            if values.len() != old.len() {
                bail!(
                    Programming,
                    "with REMOVE DUPLICATES, the source of MERGE must have the same columns as its target"
                );
            }
            let row = values.into_iter().enumerate().map(|(position, value)| target.assigned(position, value));
            let (plan, nth_match) = numbered(plan, vec![source_row]);
            return Ok((
                plan,
                [Ok(nth_match.compare(expr::Comparison::Eq, Expr::bigint(1)))]
                    .into_iter()
                    .chain(row)
                    .collect::<Result<_>>()?,
            ));
        };
        let updated = update.as_ref().map(|assignments| self.updated_row(target, old, assignments)).transpose()?;
        self.frame().columns = source;
        let inserted =
            self.written_row(target, target.defaults(), target.filled(columns, values.len())?.into_iter().zip(values))?;
        let unmatched = row_id.clone().is_null();
        let written = if updated.is_some() { Expr::boolean(true) } else { unmatched.clone() };
        let updated = updated.unwrap_or_else(|| inserted.iter().map(|value| Expr::null(value.ty)).collect());
        let row = inserted
            .into_iter()
            .zip(updated)
            .map(|(inserted, updated)| Expr::case([(unmatched.clone(), inserted)], updated));
        Ok((plan, [written].into_iter().chain(row).collect()))
    }
}
