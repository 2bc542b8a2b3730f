//! FROM and WHERE: tables, joins, and the older `(+)` and CONNECT BY.

use columnar::{Result, SqlType, bail, error, unsupported};
use expr::arithmetic::{Operator, arithmetic};
use expr::coerce::{compare, unify};
use expr::{Column, Comparison, Expr};
use plan::{JoinKind, Node, Plan};

use super::nested::Collection;
use super::scope::{Frame, Scope, ScopeColumn, Visibility};
use super::{Binder, Relation, name_parts, position};
use crate::ast::{self, JoinConstraint, JoinOperator, TableFactor};

fn all_columns(scopes: &[Scope]) -> Result<Vec<ScopeColumn>> {
    for (index, scope) in scopes.iter().enumerate() {
        let mut names: Vec<_> =
            scope.columns.iter().map(|column| &column.qualifier).filter(|name| !name.is_empty()).collect();
        names.dedup();
        if let Some(name) = names.iter().find(|&&name| {
            scopes[..index].iter().flat_map(|scope| &scope.columns).any(|column| column.qualifier == *name)
        }) {
            bail!(Programming, "table name \"{}\" specified more than once", name.join("."));
        }
    }
    Ok(scopes.iter().flat_map(|scope| scope.columns.clone()).collect())
}

fn cross_join(plans: impl IntoIterator<Item = Plan>) -> Plan {
    plans.into_iter().reduce(|left, right| left.join(JoinKind::Inner, right, Vec::new())).unwrap_or_else(Plan::one_row)
}

impl Binder<'_> {
    /// The items of a FROM list, and all their columns.
    pub(super) fn tables(
        &mut self,
        first: Option<Scope>,
        from: &[ast::TableWithJoins],
    ) -> Result<(Vec<Plan>, Vec<ScopeColumn>)> {
        let mut scopes = Vec::from_iter(first);
        for item in from {
            let found = scopes
                .iter()
                .enumerate()
                .find_map(|(owner, scope)| Some((owner, Collection::among(&item.relation, &scope.columns)?)));
            let Some((owner, collection)) = found else {
                scopes.push(self.join_tree(item)?);
                continue;
            };
            let unnested = collection.unnest(scopes.remove(owner), false)?;
            scopes.insert(owner, item.joins.iter().try_fold(unnested, |left, join| self.join_next(left, join))?);
        }
        let columns = all_columns(&scopes)?;
        Ok((scopes.into_iter().map(|scope| scope.plan).collect(), columns))
    }

    /// Joins the items of a FROM list under a WHERE clause, in the current frame.
    pub(super) fn restricted(&mut self, mut tables: Vec<Plan>, selection: Option<&ast::Expr>) -> Result<Plan> {
        let mut conditions = Vec::new();
        let mut outer: Vec<(Plan, Vec<Expr>)> = Vec::new();
        for term in
            selection.into_iter().flat_map(|selection| super::expression::terms(selection, &ast::BinaryOperator::And))
        {
            let bound = self.condition(term, "WHERE")?;
            let marks = std::mem::take(&mut self.frame().outer_marks);
            let Some(mark) = marks.first() else {
                conditions.extend(bound);
                continue;
            };
            if let Some(at) = tables.iter().position(|table| table.columns().contains(mark)) {
                outer.push((tables.remove(at), Vec::new()));
            }
            let marked = outer.iter_mut().find(|(table, _)| marks.iter().all(|mark| table.columns().contains(mark)));
            marked
                .ok_or_else(|| error!(Programming, "the (+) marks of one condition must be on one table of the query"))?
                .1
                .extend(bound);
        }
        let mut plan = cross_join(tables);
        while !outer.is_empty() {
            let waits = |index: usize| {
                (0..outer.len()).any(|other| {
                    other != index && outer[index].1.iter().any(|on| on.reads_any(&outer[other].0.columns()))
                })
            };
            let next = (0..outer.len())
                .find(|&index| !waits(index))
                .ok_or_else(|| error!(Programming, "two tables cannot be outer-joined to each other with (+)"))?;
            let (table, on) = outer.remove(next);
            plan = self.joined(plan, JoinKind::Left, table, on)?;
        }
        Ok(self.filtered(plan, conditions))
    }

    fn join_tree(&mut self, item: &ast::TableWithJoins) -> Result<Scope> {
        let first = self.table(&item.relation)?;
        item.joins.iter().try_fold(first, |left, join| self.join_next(left, join))
    }

    pub(super) fn join_next(&mut self, left: Scope, join: &ast::Join) -> Result<Scope> {
        let (kind, constraint) = match &join.join_operator {
            JoinOperator::Join(on) | JoinOperator::Inner(on) if *on == JoinConstraint::None => {
                bail!(Programming, "JOIN needs ON or USING")
            }
            JoinOperator::Join(on) | JoinOperator::Inner(on) | JoinOperator::CrossJoin(on) => (JoinKind::Inner, on),
            JoinOperator::Left(on) | JoinOperator::LeftOuter(on) => (JoinKind::Left, on),
            JoinOperator::Right(on) | JoinOperator::RightOuter(on) => (JoinKind::Right, on),
            JoinOperator::FullOuter(on) => (JoinKind::Full, on),
            _ => unsupported!("the join {}", join.to_string().trim()),
        };
        if let Some(collection) = Collection::among(&join.relation, &left.columns) {
            return self.join_elements(collection.unnest(left, kind == JoinKind::Left)?, &kind, constraint);
        }
        let right = self.table(&join.relation)?;
        self.join(left, kind, right, constraint)
    }

    fn join_elements(
        &mut self,
        Scope { plan, columns }: Scope,
        kind: &JoinKind,
        constraint: &JoinConstraint,
    ) -> Result<Scope> {
        let plan = self.within(Frame::new(columns.clone()), |binder| {
            let conditions =
                if let JoinConstraint::On(on) = constraint { binder.condition(on, "JOIN/ON")? } else { Vec::new() };
            let is_plain = *kind == JoinKind::Inner || *kind == JoinKind::Left && conditions.is_empty();
            if !is_plain || !matches!(constraint, JoinConstraint::On(_) | JoinConstraint::None) {
                bail!(
                    Programming,
                    "an array or a map is joined by a comma, by JOIN ... ON, or by LEFT JOIN ... ON true"
                );
            }
            Ok(binder.filtered(plan, conditions))
        })?;
        Ok(Scope { plan, columns })
    }

    fn join(&mut self, left: Scope, kind: JoinKind, right: Scope, constraint: &JoinConstraint) -> Result<Scope> {
        let shared: Vec<String> = match constraint {
            JoinConstraint::Using(names) => names.iter().flat_map(name_parts).collect(),
            JoinConstraint::Natural => left
                .visible()
                .map(|column| column.name.clone())
                .filter(|name| right.visible().any(|other| other.name == *name))
                .collect(),
            JoinConstraint::UsingAlias(..) => bail!(Programming, "USING takes no alias"),
            JoinConstraint::On(_) | JoinConstraint::None => Vec::new(),
        };
        let (mut merged, mut conditions) = (Vec::new(), Vec::new());
        for name in &shared {
            let side = |scope: &Scope, side: &str| {
                let found = super::scope::only(
                    name,
                    scope.visible().filter(|column| column.name == *name).map(|column| &column.value),
                )?;
                found.ok_or_else(|| {
                    error!(Programming, "column \"{name}\" of the USING clause does not exist in the {side} table")
                })
            };
            let (a, b) = (side(&left, "left")?, side(&right, "right")?);
            conditions.push(compare(a.clone(), Comparison::Eq, b.clone())?);
            let value = match kind {
                JoinKind::Full => Expr::coalesce(unify(vec![a, b], "JOIN/USING")?),
                JoinKind::Right => b,
                _ => a,
            };
            merged.push(ScopeColumn::unqualified(name, value, Visibility::Normal));
        }
        let sides = [left, right];
        let mut columns = all_columns(&sides)?;
        columns
            .iter_mut()
            .filter(|column| shared.contains(&column.name))
            .for_each(|column| column.visibility = Visibility::Qualified);
        merged.extend(columns);
        let [left, right] = sides;
        let plan = self.within(Frame::new(merged.clone()), |binder| {
            if let JoinConstraint::On(on) = constraint {
                conditions = binder.condition(on, "JOIN/ON")?;
            }
            binder.joined(left.plan, kind, right.plan, conditions)
        })?;
        Ok(Scope { plan, columns: merged })
    }

    pub(super) fn table(&mut self, factor: &TableFactor) -> Result<Scope> {
        if let Some(elements) = self.outer_collection(factor) {
            return elements;
        }
        let (mut relation, own_name, alias) = match factor {
            TableFactor::Table { name, alias, args, sample: None, .. }
                if name.0[0].as_ident().is_some_and(|first| first.quote_style == Some('\'')) =>
            {
                let options = args
                    .iter()
                    .flat_map(|args| &args.args)
                    .map(|arg| self.path_option(arg))
                    .collect::<Result<Vec<_>>>()?;
                (self.catalog.files(&name_parts(name)[0], &options)?, None, alias)
            }
            TableFactor::Table { name, alias, args: Some(args), .. } => (
                self.table_function(&name_parts(name).join("."), &args.args, alias.as_ref())?,
                name_parts(name).pop(),
                alias,
            ),
            TableFactor::Table { name, alias, sample: None, with_hints, .. } if with_hints.is_empty() => {
                let parts = name_parts(name);
                let placed = |cause: columnar::Error| cause.at(name.0[0].as_ident().map(position).unwrap_or_default());
                (
                    self.common_table(&parts).map_or_else(|| self.catalog.relation(&parts).map_err(placed), Ok)?,
                    parts.last().cloned(),
                    alias,
                )
            }
            TableFactor::Derived { lateral: false, subquery, alias, sample: None } => {
                (self.query(subquery)?, None, alias)
            }
            TableFactor::NestedJoin { table_with_joins, alias: None } => {
                return self.nested(|binder| binder.join_tree(table_with_joins));
            }
            TableFactor::NestedJoin { table_with_joins, alias } => {
                (self.nested(|binder| binder.join_tree(table_with_joins))?.into_relation(), None, alias)
            }
            TableFactor::Pivot { alias, .. } | TableFactor::Unpivot { alias, .. } => {
                (self.reshape(factor)?, None, alias)
            }
            _ => unsupported!("{factor} in FROM"),
        };
        let qualifier = match alias {
            Some(alias) => {
                relation.rename(alias.columns.iter().map(|column| column.name.value.clone()), &alias.name.value)?;
                vec![alias.name.value.clone()]
            }
            None => relation.schema.iter().cloned().chain(own_name).collect(),
        };
        Scope::of(relation, qualifier)
    }

    fn path_option(&mut self, arg: &ast::FunctionArg) -> Result<(String, String)> {
        use ast::{Expr as Syntax, FunctionArg::*, FunctionArgExpr};
        let (Named { name, arg: FunctionArgExpr::Expr(value), .. }
        | ExprNamed { name: Syntax::Identifier(name), arg: FunctionArgExpr::Expr(value), .. }) = arg
        else {
            bail!(Programming, "an option after a path is written name => value, not {arg}");
        };
        let value = self.constant(value, "an option")?;
        Ok((
            name.value.clone(),
            expr::text::format::value_text(&value.evaluate_constant()?, value.ty).unwrap_or_default(),
        ))
    }

    fn table_function(
        &mut self,
        name: &str,
        args: &[ast::FunctionArg],
        alias: Option<&ast::TableAlias>,
    ) -> Result<Relation> {
        match (name.trim_start_matches("pg_catalog."), args) {
            (name @ "pg_get_late_binding_view_cols", []) => {
                return self.catalog.relation(&["pg_catalog".into(), name.into()]);
            }
            (name, []) if let Some(value) = self.catalog.session_value(name, &[])? => {
                let mut row = self.within(Frame::default(), |binder| Ok(binder.values(vec![vec![value]])))?;
                return row.rename([name.into()].into_iter(), name).map(|()| row);
            }
            _ => {}
        }
        let number =
            |arg: &ast::FunctionArg| match arg {
                ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(arg)) if name == "generate_series" => {
                    let value = self.constant(arg, "GENERATE_SERIES")?;
                    value.evaluate_constant()?.as_int().filter(|_| value.ty.is_integer()).ok_or_else(|| {
                        error!(NotSupported, "GENERATE_SERIES of anything but integers is not supported")
                    })
                }
                _ => unsupported!("the table function {name}"),
            };
        let (first, last, step) = match *args.iter().map(number).collect::<Result<Vec<_>>>()? {
            [first, last] => (first, last, 1),
            [first, last, step] if step != 0 => (first, last, step),
            [] => unsupported!("the table function {name}"),
            _ => bail!(Programming, "GENERATE_SERIES takes a start, a stop, and a step other than zero"),
        };
        Ok(Relation::scan(std::sync::Arc::new(super::series::Series::new(
            alias.map_or(name, |alias| &alias.name.value),
            first,
            last,
            step,
        ))))
    }

    /// CONNECT BY, as a recursive query over the FROM clause. It adds the column `level`.
    pub(super) fn hierarchy(&mut self, select: &ast::Select) -> Result<(Vec<Plan>, Vec<ScopeColumn>)> {
        let (mut start, mut links) = (None, &[][..]);
        for clause in &select.connect_by {
            match clause {
                ast::ConnectByKind::StartWith { condition, .. } => start = Some(&**condition),
                ast::ConnectByKind::ConnectBy { nocycle: false, relationships, .. } => links = relationships,
                ast::ConnectByKind::ConnectBy { .. } => unsupported!("CONNECT BY NOCYCLE"),
            }
        }
        let (tables, mut columns) = self.tables(None, &select.from)?;
        let rows = cross_join(tables);
        let level = Column::new("level", SqlType::Integer);
        columns.push(ScopeColumn::unqualified("level", level.expr(), Visibility::Pseudo));
        let mut carried = Vec::new();
        columns.iter().for_each(|column| column.value.collect_columns(&mut carried));
        let [results, parents] = [(); 2].map(|()| carried.iter().map(Column::twin).collect::<Vec<_>>());
        let definitions =
            |others: &[Column]| carried.iter().cloned().zip(others.iter().map(Column::expr)).collect::<Vec<_>>();
        let (one, id) = (Expr::literal(1, SqlType::Integer), results[0].id());

        let roots = rows.clone().extend(vec![(level.clone(), one.clone())]);
        let roots = self
            .within(Frame::new(columns.clone()), |binder| binder.restricted(vec![roots], start))?
            .duplicate(&carried);
        let deeper = arithmetic(parents[parents.len() - 1].expr(), Operator::Add, one)?;
        let pairs = rows
            .join(JoinKind::Inner, Plan::leaf(Node::WorkTable(id, parents.clone())), Vec::new())
            .extend(vec![(level, deeper)]);
        let children =
            self.within(Frame { prior: definitions(&parents), ..Frame::new(columns.clone()) }, |binder| {
                let conditions =
                    links.iter().map(|link| binder.condition(link, "CONNECT BY")).collect::<Result<Vec<_>>>()?;
                Ok(binder.filtered(pairs, conditions.concat()))
            })?;
        columns.iter_mut().for_each(|column| column.value = column.value.clone().substitute(&definitions(&results)));
        let mapping = plan::Mapping { columns: results, sources: vec![roots.1, carried] };
        Ok((vec![Plan { node: Node::Recursive(id, mapping), inputs: vec![roots.0, children] }], columns))
    }
}
