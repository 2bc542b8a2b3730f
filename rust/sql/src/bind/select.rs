//! One SELECT, clause by clause.

use columnar::{Result, SqlType, Value, bail, unsupported};
use expr::cast::resolve_unknown;
use expr::coerce::{condition, sort_key};
use expr::{Column, Expr};
use plan::{Node, Plan, SortKey};

use super::grouping::{Grouping, group_by};
use super::query::{direction, ordinal};
use super::scope::{Frame, Visibility, only};
use super::{Binder, Relation, name_parts};
use crate::ast::{self, Expr as Syntax, SelectItem};

/// The name that Redshift gives a result column without an alias.
pub(super) fn default_name(expr: &Syntax) -> String {
    match expr {
        Syntax::Identifier(name) if name.value == "sysdate" => "timestamp",
        Syntax::Identifier(name) => &name.value,
        Syntax::CompoundIdentifier(parts) => &parts[parts.len() - 1].value,
        Syntax::Nested(inner) | Syntax::Collate { expr: inner, .. } => return default_name(inner),
        Syntax::Function(function) => {
            let name = name_parts(&function.name).pop().unwrap_or_default();
            let renamed = [
                ("dateadd", "date_add"),
                ("datediff", "date_diff"),
                ("date_part", "pgdate_part"),
                ("nvl", "coalesce"),
                ("decode", "case"),
                ("nvl2", "case"),
                ("current_date", "date"),
            ];
            return renamed.iter().find(|(written, _)| *written == name).map_or(name, |(_, shown)| (*shown).into());
        }
        Syntax::Cast { expr, data_type, .. } | Syntax::Convert { expr, data_type: Some(data_type), .. } => {
            return Some(default_name(expr))
                .filter(|name| name != "?column?" && name != "case")
                .unwrap_or_else(|| type_label(data_type));
        }
        Syntax::TypedString(typed) => return type_label(&typed.data_type),
        Syntax::Subquery(query) => match query.body.as_select().and_then(|select| select.projection.first()) {
            Some(SelectItem::UnnamedExpr(inner)) => return default_name(inner),
            Some(SelectItem::ExprWithAlias { alias, .. }) => &alias.value,
            _ => "?column?",
        },
        Syntax::Case { .. } => "case",
        Syntax::Extract { .. } => "date_part",
        Syntax::Trim { trim_where, .. } => super::expression::trim_name(trim_where.as_ref()),
        Syntax::Substring { shorthand, .. } => {
            if *shorthand {
                "substr"
            } else {
                "substring"
            }
        }
        Syntax::Position { .. } => "position",
        Syntax::Ceil { .. } => "ceil",
        Syntax::Floor { .. } => "floor",
        Syntax::AtTimeZone { .. } => "timezone",
        Syntax::Interval(_) => "interval",
        Syntax::Value(ast::ValueWithSpan { value: ast::Value::Boolean(_), .. }) => "bool",
        _ => "?column?",
    }
    .into()
}

fn type_label(ty: &ast::DataType) -> String {
    let written = ty.to_string().to_ascii_lowercase();
    match crate::types::parse_type(&written, crate::types::TypeUse::Cast) {
        Ok(ty) if written != "text" => ty.internal_name().into(),
        _ => written,
    }
}

impl Binder<'_> {
    /// The relation's plan is sorted by `order`.
    pub(super) fn select(&mut self, select: &ast::Select, order: &[ast::OrderByExpr]) -> Result<Relation> {
        if select.into.is_some() {
            bail!(Programming, "INTO is allowed only in the first SELECT of a statement");
        }
        let foreign = select.prewhere.is_some()
            || !select.lateral_views.is_empty()
            || !select.cluster_by.is_empty()
            || !select.distribute_by.is_empty()
            || !select.sort_by.is_empty();
        if foreign || matches!(select.distinct, Some(ast::Distinct::On(_))) {
            unsupported!("{}", if foreign { "a SELECT clause that Redshift lacks" } else { "DISTINCT ON" });
        }
        let (tables, columns) =
            if select.connect_by.is_empty() { self.tables(None, &select.from)? } else { self.hierarchy(select)? };
        self.within(Frame { named_windows: select.named_window.clone(), ..Frame::new(columns) }, |binder| {
            binder.clauses(select, tables, order)
        })
    }

    fn clauses(&mut self, select: &ast::Select, tables: Vec<Plan>, order: &[ast::OrderByExpr]) -> Result<Relation> {
        let (names, mut items): (Vec<_>, Vec<_>) = self.select_items(select)?.into_iter().unzip();
        let mut plan = self.restricted(tables, select.selection.as_ref())?;
        let grouping = self.grouping(&select.group_by, &items)?;
        let mut bind = |clause: &Option<Syntax>, name| {
            clause.as_ref().map_or(Ok(Expr::boolean(true)), |clause| condition(self.expr(clause)?, name))
        };
        let (mut having, mut qualify) = (bind(&select.having, "HAVING")?, bind(&select.qualify, "QUALIFY")?);
        self.forbid_windows(&having, "HAVING")?;
        let mut keys = order.iter().map(|key| self.order_key(&key.expr, &names, &items)).collect::<Result<Vec<_>>>()?;
        if !self.frame().outer_marks.is_empty() {
            bail!(Programming, "(+) is allowed only in the WHERE clause");
        }

        if grouping.is_some()
            || select.having.is_some()
            || !self.frame().aggregates.is_empty()
            || !self.frame().groupings.is_empty()
        {
            let mut later: Vec<_> = items.iter_mut().chain(&mut keys).chain([&mut having, &mut qualify]).collect();
            plan = self.group(plan, grouping.unwrap_or_else(|| Grouping::plain(Vec::new())), &mut later)?;
        }
        plan = self.filtered(plan, having.conjuncts());
        let windows = std::mem::take(&mut self.frame().windows);
        if !windows.is_empty() {
            plan = self.attach(plan, windows.iter().flat_map(|(_, call)| call.exprs())).under(Node::Window(windows));
        }
        plan = self.filtered(plan, qualify.conjuncts());
        plan = self.attach(plan, items.iter().chain(&keys));

        // Sort keys that are not select items ride along as further columns.
        let distinct = select.distinct == Some(ast::Distinct::Distinct);
        let mut definitions: Vec<_> =
            names.iter().zip(items).map(|(name, item)| (Column::for_expr(name, &item), item)).collect();
        let mut sort_keys = Vec::new();
        for (key, written) in keys.into_iter().zip(order) {
            let own: Vec<_> = definitions
                .iter()
                .filter(|(_, item)| *item == key || distinct && item.as_literal().is_none())
                .collect();
            let mut value = key
                .clone()
                .replace(&mut |part| own.iter().find(|(_, item)| item == part).map(|(column, _)| column.expr()));
            if !value.reads_only(&own.iter().map(|(column, _)| column.clone()).collect::<Vec<_>>()) {
                if distinct {
                    bail!(Programming, "for SELECT DISTINCT, ORDER BY expressions must appear in the select list");
                }
                let column = Column::for_expr(&key.to_string(), &key);
                value = column.expr();
                definitions.push((column, key));
            }
            sort_keys.push(SortKey { expr: sort_key(value)?, direction: direction(written)? });
        }
        let columns = names.into_iter().zip(definitions.iter().map(|(column, _)| column.clone())).collect();
        plan = if distinct { group_by(plan, definitions, Vec::new())? } else { plan.project(definitions) };
        Ok(Relation::new(if sort_keys.is_empty() { plan } else { plan.under(Node::Sort(sort_keys, None)) }, columns))
    }

    /// A position or a result name, or else an expression.
    pub(super) fn order_key(&mut self, key: &Syntax, names: &[String], items: &[Expr]) -> Result<Expr> {
        if let Some(position) = ordinal(key, items.len(), "ORDER BY")? {
            return Ok(items[position].clone());
        }
        if let Syntax::Identifier(name) = key
            && let Some(item) = only(
                &name.value,
                names.iter().zip(items).filter(|(known, _)| **known == name.value).map(|(_, item)| item),
            )?
        {
            return Ok(item);
        }
        self.expr(key)
    }

    fn select_items(&mut self, select: &ast::Select) -> Result<Vec<(String, Expr)>> {
        let mut items = Vec::new();
        for item in &select.projection {
            match item {
                SelectItem::UnnamedExpr(expr) => items.push((default_name(expr), self.item(expr)?)),
                SelectItem::ExprWithAlias { expr, alias } => {
                    let item = (alias.value.clone(), self.item(expr)?);
                    self.frame().aliases.push(item.clone());
                    items.push(item);
                }
                SelectItem::Wildcard(options) => items.extend(self.wildcard(&[], options)?),
                SelectItem::QualifiedWildcard(ast::SelectItemQualifiedWildcardKind::ObjectName(table), options) => {
                    items.extend(self.wildcard(&name_parts(table), options)?)
                }
                other => unsupported!("the select item {other}"),
            }
        }
        excluding(items, select.exclude.as_ref())
    }

    /// NULL keeps its unknown type, so that a UNION or an INSERT can still decide it.
    fn item(&mut self, expr: &Syntax) -> Result<Expr> {
        let item = self.expr(expr)?;
        Ok(if item.ty == SqlType::Unknown && item.as_literal() == Some(&Value::Null) {
            item
        } else {
            resolve_unknown(item)
        })
    }

    fn wildcard(&mut self, table: &[String], options: &ast::WildcardAdditionalOptions) -> Result<Vec<(String, Expr)>> {
        let table: Vec<_> = table.iter().map(String::as_str).collect();
        let columns = self.frame().columns.iter().filter(|column| match column.visibility {
            _ if table.is_empty() => column.visibility == Visibility::Normal,
            visibility => visibility != Visibility::Pseudo && column.belongs_to(&table),
        });
        let items: Vec<_> = columns.map(|column| Ok((column.name.clone(), column.scalar()?))).collect::<Result<_>>()?;
        match table.as_slice() {
            [] if items.is_empty() => bail!(Programming, "SELECT * needs a FROM clause"),
            _ if items.is_empty() => {
                bail!(Programming, "relation \"{}\" does not exist in the FROM clause", table.join("."))
            }
            _ => excluding(items, options.opt_exclude.as_ref()),
        }
    }
}

fn excluding(mut items: Vec<(String, Expr)>, exclude: Option<&ast::ExcludeSelectItem>) -> Result<Vec<(String, Expr)>> {
    let names = match exclude {
        None => &[][..],
        Some(ast::ExcludeSelectItem::Single(name)) => std::slice::from_ref(name),
        Some(ast::ExcludeSelectItem::Multiple(names)) => names,
    };
    for name in names.iter().filter_map(|name| name_parts(name).pop()) {
        if items.extract_if(.., |(known, _)| *known == name).count() == 0 {
            bail!(Programming, "column \"{name}\" of EXCLUDE does not exist");
        }
    }
    Ok(items)
}
