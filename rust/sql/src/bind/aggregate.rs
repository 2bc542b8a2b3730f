//! Aggregate functions, in terms of the few that the executor has.

use columnar::SqlType::{BigInt, Boolean, Decimal, Double};
use columnar::{Result, SqlType, Value, bail, error, unsupported};
use expr::arithmetic::average;
use expr::cast::{CastMode, cast, resolve_unknown, to_varchar};
use expr::coerce::sort_key;
use expr::{Column, Comparison, Expr, library};
use plan::{AggregateCall, AggregateFunction as Function, SortKey};

use super::Binder;
use super::function::Invocation;

const WIDEST: u8 = SqlType::MAX_PRECISION;

/// Registers a call whose result has the given type, and returns that result.
pub(super) type Register<'a> = dyn FnMut(AggregateCall, SqlType) -> Result<Expr> + 'a;

impl Binder<'_> {
    /// `None` if the function is not an aggregate.
    pub(super) fn aggregate(&mut self, call: &Invocation) -> Result<Option<Expr>> {
        if call.name == "grouping" {
            let column = Column::new("grouping", SqlType::Integer);
            self.frame().groupings.push((column.clone(), call.args.clone()));
            return Ok(Some(column.expr()));
        }
        lower(call, false, &mut |aggregate, ty| {
            for arg in aggregate.exprs() {
                self.forbid_aggregates(arg, "the argument of an aggregate: they cannot be nested")?;
                self.forbid_windows(arg, "the argument of an aggregate")?;
                let outer: Vec<_> = self.frames[..self.frames.len() - 1]
                    .iter()
                    .flat_map(|frame| &frame.columns)
                    .flat_map(|column| column.value.columns())
                    .collect();
                if arg.reads_any(&outer) && arg.reads_only(&outer) {
                    unsupported!("an aggregate of nothing but an outer query's columns, inside a subquery,");
                }
            }
            let caseless = ty.is_text() && aggregate.arg.as_ref().is_some_and(|arg| arg.caseless);
            let known = &mut self.frame().aggregates;
            if known.iter().any(|(_, other)| ordering(other).zip(ordering(&aggregate)).is_some_and(|(a, b)| a != b)) {
                bail!(Programming, "WITHIN GROUP ORDER BY clauses of the aggregates in one SELECT must be the same");
            }
            Ok(register(known, aggregate, &call.name, ty, caseless))
        })
    }
}

/// The column of a call, which is added unless the same one is already there.
pub(super) fn register<T: PartialEq>(
    known: &mut Vec<(Column, T)>,
    call: T,
    name: &str,
    ty: SqlType,
    caseless: bool,
) -> Expr {
    if let Some((column, _)) = known.iter().find(|(column, other)| *other == call && column.ty == ty) {
        return column.expr();
    }
    let column = Column::for_expr(name, &Expr { caseless, ..Expr::null(ty) });
    known.push((column.clone(), call));
    column.expr()
}

/// The columns that a sorted aggregate orders by, and whether it does so downward.
fn ordering(call: &AggregateCall) -> Option<Vec<(Vec<Column>, bool)>> {
    match &call.function {
        Function::Percentile { descending, .. } => Some(vec![(call.arg.as_ref()?.columns(), *descending)]),
        _ if call.order.is_empty() => None,
        _ => Some(call.order.iter().map(|key| (key.expr.columns(), key.direction.descending)).collect()),
    }
}

/// Builds an aggregate's value out of primitive calls. `None` if the function is not an aggregate.
pub(super) fn lower(call: &Invocation, windowed: bool, register: &mut Register) -> Result<Option<Expr>> {
    let name = call.name.as_str();
    let mismatch = || {
        error!(
            Programming,
            "function {name}({}) does not exist",
            call.args.iter().map(|arg| arg.ty.name()).collect::<Vec<_>>().join(", ")
        )
    };
    let only = || match call.args.as_slice() {
        [arg] if call.order.is_empty() => Ok(arg.clone()),
        _ => Err(mismatch()),
    };
    let number = || match only()? {
        arg if arg.ty == SqlType::Unknown => cast(arg, SqlType::Integer, CastMode::Assign),
        arg if arg.ty.is_text() => cast(arg, Double, CastMode::Assign),
        arg if arg.ty.is_numeric() || arg.ty == SqlType::Interval => Ok(arg),
        _ => Err(mismatch()),
    };
    let mut apply = |function: Function, arg: Option<Expr>, ty: SqlType| {
        let arg = match (call.filter.clone(), arg) {
            (Some(filter), arg) => {
                arg.or(Some(Expr::boolean(true))).map(|arg| Expr::case([(filter, arg.clone())], Expr::null(arg.ty)))
            }
            (None, arg) => arg,
        };
        let order = if let Function::Listagg { .. } = function { call.order.as_slice() } else { &[] };
        let order =
            order.iter().map(|key| Ok(SortKey { expr: sort_key(key.expr.clone())?, ..*key })).collect::<Result<_>>()?;
        let distinct =
            call.distinct && !matches!(function, Function::Min | Function::Max | Function::BitAnd | Function::BitOr);
        register(AggregateCall { function, arg, distinct, order }, ty)
    };
    let sum_type = |ty: SqlType, wide: bool| match ty {
        BigInt if wide => Decimal(WIDEST, 0),
        Decimal(_, scale) => Decimal(WIDEST, scale),
        SqlType::Interval => ty,
        _ if ty.is_float() => Double,
        _ => BigInt,
    };
    Ok(Some(match name {
        "count" if call.star && call.args.is_empty() && !call.distinct => apply(Function::Count, None, BigInt)?,
        "count" => apply(
            Function::Count,
            Some(resolve_unknown(only()?)).filter(|arg| call.distinct || arg.as_literal().is_none_or(Value::is_null)),
            BigInt,
        )?,
        "sum" => apply(Function::Sum, Some(number()?), sum_type(number()?.ty, windowed))?,
        "avg" => {
            let arg = number()?;
            if arg.ty == SqlType::Interval {
                unsupported!("AVG of intervals");
            }
            let (sum, count) = (
                apply(Function::Sum, Some(arg.clone()), sum_type(arg.ty, true))?,
                apply(Function::Count, Some(arg.clone()), BigInt)?,
            );
            average(sum, count, sum_type(arg.ty, windowed))?
        }
        "min" | "max" | "any_value" => {
            let arg = resolve_unknown(only()?);
            let mut extreme =
                |arg: Expr| apply(if name == "max" { Function::Max } else { Function::Min }, Some(arg.clone()), arg.ty);
            if arg.caseless { library::without_fold(extreme(library::with_fold(arg)?)?)? } else { extreme(arg)? }
        }
        "bool_and" | "bool_or" | "every" => apply(
            if name == "bool_or" { Function::Max } else { Function::Min },
            Some(expr::coerce::condition(only()?, name)?),
            Boolean,
        )?,
        "bit_and" | "bit_or" if only()?.ty.is_integer() => {
            apply(if name == "bit_and" { Function::BitAnd } else { Function::BitOr }, Some(only()?), only()?.ty)?
        }
        "variance" | "var_samp" | "var_pop" | "stddev" | "stddev_samp" | "stddev_pop" => {
            let variance = apply(
                Function::Variance { sample: !name.ends_with("pop") },
                Some(cast(number()?, Double, CastMode::Assign)?),
                Double,
            )?;
            if name.starts_with("var") { variance } else { library::call("sqrt", vec![variance])? }
        }
        "median" | "percentile_cont" | "percentile_disc" => {
            let (fraction, arg, descending) = match (call.args.as_slice(), call.order.as_slice()) {
                _ if name == "median" => (Expr::literal(5, Decimal(1, 1)), only()?, false),
                ([fraction], [key]) => (fraction.clone(), key.expr.clone(), key.direction.descending),
                _ => bail!(Programming, "{name} takes a fraction, and one expression in WITHIN GROUP (ORDER BY ...)"),
            };
            let (function, arg) = percentile(fraction, arg, name == "percentile_disc", descending)?;
            apply(function, Some(arg.clone()), arg.ty)?
        }
        "listagg" => {
            let separator = match call.args.as_slice() {
                [_] => "",
                [_, separator] => separator
                    .as_literal()
                    .and_then(Value::as_text)
                    .ok_or_else(|| error!(Programming, "the separator of LISTAGG must be a string constant"))?,
                _ => return Err(mismatch()),
            };
            let text = to_varchar(call.args[0].clone())?;
            let text =
                Expr::case([(text.clone().compare(Comparison::Eq, Expr::string("")), Expr::null(text.ty))], text);
            apply(Function::Listagg { separator: separator.into(), distinct: false }, Some(text), SqlType::TEXT)?
        }
        _ => return Ok(None),
    }))
}

/// The function, and its argument in the type of its result. Exact numbers gain the digits that interpolation can give.
fn percentile(fraction: Expr, arg: Expr, discrete: bool, descending: bool) -> Result<(Function, Expr)> {
    let fraction = if fraction.ty.digits().is_some_and(|(_, scale)| scale <= 9) {
        fraction
    } else {
        cast(fraction, Decimal(18, 9), CastMode::Assign)?
    };
    let scale = fraction.ty.scale();
    let Some(numerator) = fraction
        .as_literal()
        .and_then(Value::as_exact)
        .filter(|numerator| (0..=expr::decimal::power_of_ten(scale)).contains(numerator))
    else {
        bail!(Programming, "a percentile must be a constant between 0 and 1");
    };
    let ty = match arg.ty.digits() {
        _ if discrete => resolve_unknown(arg.clone()).ty,
        Some((precision, own)) => {
            let gained = scale.max(u8::from(own == 0)).min(WIDEST - precision);
            Decimal(
                if precision + gained < SqlType::NARROW_PRECISION { precision + gained } else { WIDEST },
                own + gained,
            )
        }
        None if arg.ty.is_float() || arg.ty.has_date() => arg.ty,
        None => bail!(Programming, "cannot interpolate values of type {}", arg.ty.name()),
    };
    Ok((Function::Percentile { numerator, scale, discrete, descending }, cast(arg, ty, CastMode::Assign)?))
}
