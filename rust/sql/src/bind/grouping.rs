//! GROUP BY, with ROLLUP, CUBE and GROUPING SETS.

use columnar::{Result, SqlType, bail};
use expr::cast::resolve_unknown;
use expr::coerce::sort_key;
use expr::{Column, Expr};
use plan::{AggregateCall, AggregateFunction, Definition, Plan};

use super::query::CommonTable;
use super::{Binder, Relation};
use crate::ast;

const SET_LIMIT: usize = 4096;

pub(super) struct Grouping {
    keys: Vec<Expr>,
    /// Positions among the keys.
    sets: Vec<Vec<usize>>,
}

impl Grouping {
    pub fn plain(keys: Vec<Expr>) -> Self {
        Self::of_sets(vec![keys])
    }

    fn of_sets(sets: Vec<Vec<Expr>>) -> Self {
        let mut keys: Vec<Expr> = Vec::new();
        let mut position = |key: Expr| {
            keys.iter().position(|known| known.same_value(&key)).unwrap_or_else(|| {
                keys.push(resolve_unknown(key));
                keys.len() - 1
            })
        };
        let sets = sets.into_iter().map(|set| set.into_iter().map(&mut position).collect()).collect();
        Self { keys, sets }
    }
}

/// Groups by `keys` as SQL compares them. Each key's column holds one of its group's values as it was.
pub(super) fn group_by(input: Plan, keys: Vec<Definition>, mut calls: Vec<(Column, AggregateCall)>) -> Result<Plan> {
    let mut compared = Vec::new();
    for (column, key) in keys {
        if key.caseless {
            calls.push((column.clone(), AggregateCall::new(AggregateFunction::Min, Some(key.clone()))));
        }
        compared.push((if key.caseless { column.twin() } else { column }, sort_key(key)?));
    }
    Ok(input.aggregate(compared, calls))
}

impl Binder<'_> {
    /// `items` are the select items, for positions.
    pub(super) fn grouping(&mut self, clause: &ast::GroupByExpr, items: &[Expr]) -> Result<Option<Grouping>> {
        let elements = match clause {
            ast::GroupByExpr::All(_) => {
                let frame = self.frame();
                return Ok(Some(Grouping::plain(
                    items
                        .iter()
                        .filter(|item| !frame.has_aggregate(item) && !frame.has_window(item))
                        .cloned()
                        .collect(),
                )));
            }
            ast::GroupByExpr::Expressions(elements, _) if elements.is_empty() => return Ok(None),
            ast::GroupByExpr::Expressions(elements, _) => elements,
        };
        let mut sets = vec![Vec::new()];
        for element in elements {
            let choices = self.grouping_element(element, items)?;
            if sets.len() * choices.len() > SET_LIMIT {
                bail!(Programming, "too many grouping sets: the limit is {SET_LIMIT}");
            }
            sets = sets
                .iter()
                .flat_map(|set| choices.iter().map(move |choice| [set.as_slice(), choice].concat()))
                .collect();
        }
        Ok(Some(Grouping::of_sets(sets)))
    }

    fn grouping_element(&mut self, element: &ast::Expr, items: &[Expr]) -> Result<Vec<Vec<Expr>>> {
        let mut bind =
            |exprs: &[ast::Expr]| exprs.iter().map(|expr| self.group_key(expr, items)).collect::<Result<Vec<_>>>();
        let mut bind_all =
            |groups: &[Vec<ast::Expr>]| groups.iter().map(|group| bind(group)).collect::<Result<Vec<_>>>();
        Ok(match element {
            ast::Expr::GroupingSets(sets) => bind_all(sets)?,
            ast::Expr::Rollup(groups) => {
                let groups = bind_all(groups)?;
                (0..=groups.len()).rev().map(|length| groups[..length].concat()).collect()
            }
            ast::Expr::Cube(groups) => {
                let groups = bind_all(groups)?;
                let subset = |mask: usize| {
                    groups
                        .iter()
                        .enumerate()
                        .filter(|(bit, _)| mask.unbounded_shr(*bit as u32) & 1 == 0)
                        .flat_map(|(_, group)| group.clone())
                        .collect()
                };
                (0..1 << groups.len().min(SET_LIMIT.ilog2() as usize + 1)).map(subset).collect()
            }
            ast::Expr::Tuple(exprs) => bind_all(std::slice::from_ref(exprs))?,
            _ => bind_all(&[vec![element.clone()]])?,
        })
    }

    fn group_key(&mut self, expr: &ast::Expr, items: &[Expr]) -> Result<Expr> {
        let key = match super::query::ordinal(expr, items.len(), "GROUP BY")? {
            Some(position) => items[position].clone(),
            None => self.expr(expr)?,
        };
        self.forbid_aggregates(&key, "GROUP BY")?;
        self.forbid_windows(&key, "GROUP BY")?;
        Ok(key)
    }

    /// Adds the frame's aggregation, and rewrites `later`, and the frame's windows and subqueries, to read its result.
    pub(super) fn group(&mut self, input: Plan, grouping: Grouping, later: &mut [&mut Expr]) -> Result<Plan> {
        let ungrouped = input.columns();
        let calls = self.frame().aggregates.clone();
        let input = self.attach(input, grouping.keys.iter().chain(calls.iter().flat_map(|(_, call)| call.exprs())));
        let name = |key: &Expr| key.as_column().map_or_else(|| key.to_string(), |column| column.name.to_string());
        let keys: Vec<Definition> =
            grouping.keys.iter().map(|key| (Column::for_expr(&name(key), key), key.clone())).collect();
        let plan = self.grouping_sets(input, &keys, &grouping.sets, calls)?;

        // A constant key stands for the select items that are that constant, not for every literal like it.
        let find = |part: &Expr, whole: bool| {
            keys.iter()
                .find(|(_, key)| if key.as_literal().is_some() { whole && key == part } else { key.same_value(part) })
        };
        let mut lift = |expr: Expr| match find(&expr, grouping.sets.len() > 1 && expr.ty != SqlType::Boolean) {
            Some((column, _)) => Expr { op: expr::Op::Column(column.clone()), args: Vec::new(), ..expr },
            None => expr.replace(&mut |part| find(part, false).map(|(column, _)| column.expr())),
        };
        let renamed: Vec<_> =
            keys.iter().filter_map(|(column, key)| Some((key.as_column()?.clone(), column.expr()))).collect();
        let frame = self.frame();
        frame.subqueries.iter_mut().for_each(|subquery| subquery.regroup(&renamed, &mut lift));
        let mut windows = std::mem::take(&mut frame.windows);
        let mut exprs: Vec<&mut Expr> = later
            .iter_mut()
            .map(|expr| &mut **expr)
            .chain(windows.iter_mut().flat_map(|(_, call)| call.exprs_mut()))
            .collect();
        exprs.iter_mut().for_each(|expr| **expr = lift(expr.clone()));
        let from_columns: Vec<_> = self
            .frame()
            .columns
            .iter()
            .flat_map(|column| column.value.columns())
            .filter(|column| ungrouped.contains(column))
            .collect();
        if let Some(column) = self.first_read(&exprs.iter().map(|expr| &**expr).collect::<Vec<_>>(), &from_columns) {
            bail!(
                Programming,
                "column \"{}\" must appear in the GROUP BY clause or be used in an aggregate function",
                column.name
            );
        }
        self.frame().windows = windows;
        Ok(plan)
    }

    /// One aggregation per set. Where the aggregates allow, each reads the groups of all the keys, not the rows.
    fn grouping_sets(
        &mut self,
        input: Plan,
        keys: &[Definition],
        sets: &[Vec<usize>],
        mut calls: Vec<(Column, AggregateCall)>,
    ) -> Result<Plan> {
        let mut masks = Vec::new();
        for (column, args) in self.frame().groupings.clone() {
            let positions: Option<Vec<_>> =
                args.iter().map(|arg| keys.iter().position(|(_, key)| key.same_value(arg))).collect();
            let Some(positions) = positions.filter(|positions| (1..32).contains(&positions.len())) else {
                bail!(Programming, "the arguments of GROUPING must be 1 to 31 expressions of the GROUP BY clause");
            };
            masks.push((column, positions));
        }
        let mask = |positions: &[usize], set: &[usize]| {
            Expr::literal(
                positions.iter().fold(0, |mask, key| mask * 2 + i64::from(!set.contains(key))),
                SqlType::Integer,
            )
        };
        if let [set] = sets {
            let plan = group_by(input, keys.to_vec(), calls)?;
            return Ok(if masks.is_empty() {
                plan
            } else {
                plan.extend(masks.iter().map(|(column, positions)| (column.clone(), mask(positions, set))).collect())
            });
        }
        let inner: Vec<_> = keys.iter().map(|(column, key)| (column.twin(), key.clone())).collect();
        let finest = match calls.iter().map(|(column, call)| call.split(column)).collect::<Option<Vec<_>>>() {
            Some(splits) => {
                let partials = calls
                    .iter_mut()
                    .zip(splits)
                    .map(|((_, call), (partial, combine))| (partial, std::mem::replace(call, combine)));
                group_by(input, inner.clone(), partials.collect())?
            }
            None => {
                let mut definitions = inner.clone();
                for expr in calls.iter_mut().flat_map(|(_, call)| call.exprs_mut()) {
                    let column = Column::for_expr("argument", expr);
                    definitions.push((column.clone(), std::mem::replace(expr, column.expr())));
                }
                input.project(definitions)
            }
        };
        let originals = finest.columns();
        let shared = Self::share(Relation::new(
            finest,
            originals.iter().map(|column| (String::new(), column.clone())).collect(),
        ));
        let branch = |set: &Vec<usize>| {
            let copy = CommonTable::read(&shared);
            let own: Vec<_> = originals.iter().cloned().zip(copy.outputs().iter().map(Column::expr)).collect();
            let key = |(index, (column, _)): (usize, &Definition)| {
                set.contains(&index).then(|| (column.twin(), column.expr().substitute(&own)))
            };
            let set_keys: Vec<_> = inner.iter().enumerate().map(key).collect();
            let mut set_calls: Vec<_> = calls.iter().map(|(column, call)| (column.twin(), call.clone())).collect();
            set_calls
                .iter_mut()
                .flat_map(|(_, call)| call.exprs_mut())
                .for_each(|expr| *expr = expr.clone().substitute(&own));
            let row = (set_keys
                .iter()
                .zip(keys)
                .map(|(kept, (column, _))| kept.as_ref().map_or(Expr::null(column.ty), |(kept, _)| kept.expr())))
            .chain(set_calls.iter().map(|(column, _)| column.expr()))
            .chain(masks.iter().map(|(_, positions)| mask(positions, set)))
            .collect();
            Ok((group_by(copy.plan, set_keys.into_iter().flatten().collect(), set_calls)?, row))
        };
        let columns = keys
            .iter()
            .map(|(column, _)| column)
            .chain(calls.iter().map(|(column, _)| column))
            .chain(masks.iter().map(|(column, _)| column));
        Ok(Plan::union(columns.cloned().collect(), sets.iter().map(branch).collect::<Result<Vec<_>>>()?))
    }
}
