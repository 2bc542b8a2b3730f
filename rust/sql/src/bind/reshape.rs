//! PIVOT and UNPIVOT.

use columnar::{Result, bail, unsupported};
use expr::coerce::{compare, unify};
use expr::{Column, Comparison, Expr};
use plan::{AggregateCall, Plan};

use super::grouping::Grouping;
use super::query::CommonTable;
use super::scope::{Frame, Scope};
use super::{Binder, Relation};
use crate::ast::{self, TableFactor};

impl Binder<'_> {
    pub(super) fn reshape(&mut self, factor: &TableFactor) -> Result<Relation> {
        match factor {
            TableFactor::Pivot {
                table,
                aggregate_functions,
                value_column,
                value_source: ast::PivotValueSource::List(values),
                default_on_null: None,
                ..
            } if value_column.len() == 1 => {
                let input = self.table(table)?;
                self.within(Frame::new(input.columns.clone()), |binder| {
                    binder.pivot(input, aggregate_functions, &value_column[0], values)
                })
            }
            TableFactor::Unpivot {
                table, value: ast::Expr::Identifier(value), name, columns, null_inclusion, ..
            } => {
                let input = self.table(table)?.into_relation();
                self.unpivot(
                    input,
                    &name.value,
                    &value.value,
                    columns,
                    *null_inclusion == Some(ast::NullInclusion::IncludeNulls),
                )
            }
            _ => unsupported!("{factor} in FROM"),
        }
    }

    /// Groups by the columns that the pivot does not name, with one conditional aggregate per value.
    fn pivot(
        &mut self,
        input: Scope,
        aggregates: &[ast::ExprWithAlias],
        selector: &ast::Expr,
        values: &[ast::ExprWithAlias],
    ) -> Result<Relation> {
        let selector = self.plain(selector, "PIVOT")?;
        let results = self.exprs(aggregates.iter().map(|aggregate| &aggregate.expr))?;
        if !results.iter().all(|result| self.frame().has_aggregate(result)) {
            bail!(Programming, "PIVOT takes aggregate functions");
        }
        let templates = std::mem::take(&mut self.frame().aggregates);
        let mut named = selector.columns();
        templates.iter().flat_map(|(_, call)| call.exprs()).for_each(|expr| expr.collect_columns(&mut named));
        let mut items: Vec<_> = input
            .visible()
            .filter(|column| !column.value.reads_any(&named))
            .map(|column| (column.name.clone(), column.value.clone()))
            .collect();
        let grouping = Grouping::plain(items.iter().map(|(_, value)| value.clone()).collect());
        for value in values {
            let constant = self.constant(&value.expr, "PIVOT")?;
            let spelled = expr::text::format::value_text(&constant.evaluate_constant()?, constant.ty)
                .unwrap_or("null".into())
                .to_ascii_lowercase();
            let name = value.alias.as_ref().map_or(spelled, |alias| alias.value.clone());
            let selected = compare(selector.clone(), Comparison::Same, constant)?;
            let mut own = Vec::new();
            for (column, call) in &templates {
                let arg = call.arg.clone().unwrap_or(Expr::boolean(true));
                let twin = column.twin();
                own.push((column.clone(), twin.expr()));
                self.frame().aggregates.push((
                    twin,
                    AggregateCall {
                        arg: Some(Expr::case([(selected.clone(), arg.clone())], Expr::null(arg.ty))),
                        ..call.clone()
                    },
                ));
            }
            for (result, aggregate) in results.iter().zip(aggregates) {
                let suffix = aggregate.alias.as_ref().map(|alias| format!("_{}", alias.value)).unwrap_or_default();
                items.push((format!("{name}{suffix}"), result.clone().substitute(&own)));
            }
        }
        let plan =
            self.group(input.plan, grouping, &mut items.iter_mut().map(|(_, value)| value).collect::<Vec<_>>())?;
        Ok(Relation::projecting(
            plan,
            items.into_iter().map(|(name, value)| (Column::for_expr(&name, &value), value)).collect(),
        ))
    }

    fn unpivot(
        &mut self,
        input: Relation,
        name: &str,
        value: &str,
        listed: &[ast::ExprWithAlias],
        keep_nulls: bool,
    ) -> Result<Relation> {
        let frame = Frame::new(Scope::of(input.clone(), Vec::new())?.columns);
        let values =
            unify(self.within(frame, |binder| binder.exprs(listed.iter().map(|column| &column.expr)))?, "UNPIVOT")?;
        let label = |column: &ast::ExprWithAlias| {
            Expr::string(
                &column
                    .alias
                    .as_ref()
                    .map_or_else(|| super::select::default_name(&column.expr), |alias| alias.value.clone()),
            )
        };
        let labels = unify(listed.iter().map(label).collect(), "UNPIVOT")?;
        let kept: Vec<_> = input
            .columns
            .iter()
            .filter(|(_, column)| !values.iter().any(|value| value.columns().contains(column)))
            .cloned()
            .collect();
        let mut columns: Vec<_> = kept.iter().map(|(name, column)| (name.clone(), column.twin())).collect();
        columns.extend(
            [(name, &labels[0]), (value, &values[0])]
                .map(|(name, like)| (name.to_owned(), Column::for_expr(name, like))),
        );
        let (originals, shared) = (input.outputs(), Self::share(input));
        let branch = |(label, value): (Expr, Expr)| {
            let copy = CommonTable::read(&shared);
            let own: Vec<_> = originals.iter().cloned().zip(copy.outputs().iter().map(Column::expr)).collect();
            let row = kept
                .iter()
                .map(|(_, column)| column.expr())
                .chain([label, value])
                .map(|expr| expr.substitute(&own))
                .collect();
            (copy.plan, row)
        };
        let plan = Plan::union(
            columns.iter().map(|(_, column)| column.clone()).collect(),
            labels.into_iter().zip(values).map(branch),
        );
        let present = columns[columns.len() - 1].1.expr().is_not_null();
        Ok(Relation::new(plan.filter(Vec::from_iter((!keep_nulls).then_some(present))), columns))
    }
}
