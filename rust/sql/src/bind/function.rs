//! Function calls: scalar, aggregate or window.

use columnar::{Result, SqlType, bail, near_spellings, suggestion, unsupported};
use expr::Expr;
use plan::SortKey;

use super::{Binder, name_parts};
use crate::ast::{self, Spanned};

/// Their first argument is a date part, which may be a bare word.
const TAKE_DATE_PARTS: [&str; 8] =
    ["datepart", "dateadd", "date_add", "datediff", "date_diff", "date_part", "pgdate_part", "date_trunc"];

/// A call with its arguments bound.
#[derive(Clone)]
pub(super) struct Invocation {
    pub name: String,
    /// None for `*`.
    pub args: Vec<Expr>,
    pub star: bool,
    pub distinct: bool,
    /// WITHIN GROUP, with the values as they were written.
    pub order: Vec<SortKey>,
    pub filter: Option<Expr>,
    pub ignore_nulls: bool,
}

impl Binder<'_> {
    pub(super) fn function(&mut self, function: &ast::Function) -> Result<Expr> {
        let call = self.invocation(function)?;
        let (name, start) = (call.name.clone(), function.name.span().start);
        self.call(function, call).map_err(|cause| {
            // The functions are in no list, so each near spelling is tried with the same arguments.
            let call = cause
                .to_string()
                .starts_with(&format!("function {name}"))
                .then(|| self.invocation(function).ok())
                .flatten();
            let near = call.and_then(|call| {
                near_spellings(&name)
                    .find(|name| self.call(function, Invocation { name: name.clone(), ..call.clone() }).is_ok())
            });
            cause.reworded(|message| format!("{message}{}", suggestion(&name, near))).at((start.line, start.column))
        })
    }

    fn call(&mut self, function: &ast::Function, call: Invocation) -> Result<Expr> {
        if let Some(window) = &function.over {
            return self.window(call, window);
        }
        if let Some(value) = self.aggregate(&call)? {
            return Ok(value);
        }
        if super::window::is_window_function(&call.name) {
            bail!(Programming, "the window function {} needs an OVER clause", call.name);
        }
        if call.distinct || call.star || call.filter.is_some() || call.ignore_nulls || !call.order.is_empty() {
            bail!(Programming, "function {} does not exist as an aggregate", call.name);
        }
        if call.name == "pg_typeof"
            && let [arg] = call.args.as_slice()
        {
            return Ok(Expr::literal(arg.ty.name(), SqlType::TEXT));
        }
        self.catalog
            .session_value(&call.name, &call.args)?
            .map_or_else(|| expr::library::call(&call.name, call.args), Ok)
    }

    fn invocation(&mut self, function: &ast::Function) -> Result<Invocation> {
        let parts = name_parts(&function.name);
        let name = parts.strip_prefix(&["pg_catalog".to_owned()]).unwrap_or(&parts).join(".");
        let filter =
            function.filter.as_ref().map(|filter| expr::coerce::condition(self.expr(filter)?, "FILTER")).transpose()?;
        let mut call = Invocation {
            name,
            args: Vec::new(),
            star: false,
            distinct: false,
            order: Vec::new(),
            filter,
            ignore_nulls: false,
        };
        let (mut order, mut nulls) = (function.within_group.as_slice(), function.null_treatment);
        match &function.args {
            ast::FunctionArguments::None => {}
            ast::FunctionArguments::Subquery(query) => call.args.push(self.expr(&ast::Expr::Subquery(query.clone()))?),
            ast::FunctionArguments::List(list) => {
                call.distinct = list.duplicate_treatment == Some(ast::DuplicateTreatment::Distinct);
                for clause in &list.clauses {
                    match clause {
                        ast::FunctionArgumentClause::IgnoreOrRespectNulls(treatment) => nulls = Some(*treatment),
                        ast::FunctionArgumentClause::OrderBy(keys) => order = keys,
                        other => unsupported!("{other} in a function call"),
                    }
                }
                for arg in &list.args {
                    match arg {
                        ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(ast::Expr::Identifier(word)))
                            if call.args.is_empty() && TAKE_DATE_PARTS.contains(&&*call.name) =>
                        {
                            call.args.push(Expr::string(&word.value));
                        }
                        ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(expr)) => call.args.push(self.expr(expr)?),
                        ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Wildcard) => call.star = true,
                        other => unsupported!("the argument {other}"),
                    }
                }
            }
        }
        call.ignore_nulls = nulls == Some(ast::NullTreatment::IgnoreNulls);
        call.order = order
            .iter()
            .map(|key| Ok(SortKey { expr: self.expr(&key.expr)?, direction: super::query::direction(key)? }))
            .collect::<Result<_>>()?;
        Ok(call)
    }
}
