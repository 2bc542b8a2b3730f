//! Window functions.

use columnar::SqlType::{BigInt, Double};
use columnar::{Result, SqlType, Value, bail, error, unsupported};
use expr::arithmetic::{Operator, arithmetic, negate};
use expr::cast::{CastMode, cast, resolve_unknown};
use expr::coerce::{sort_key, unify};
use expr::{Expr, library};
use plan::{AggregateCall, AggregateFunction, Frame, SortKey, WindowCall, WindowFunction as Function};

use super::Binder;
use super::aggregate::{lower, register};
use super::function::Invocation;
use crate::ast;

pub(super) fn is_window_function(name: &str) -> bool {
    [
        "row_number",
        "rank",
        "dense_rank",
        "percent_rank",
        "cume_dist",
        "ntile",
        "lag",
        "lead",
        "first_value",
        "last_value",
        "nth_value",
        "ratio_to_report",
    ]
    .contains(&name)
}

fn positive_constant(arg: &Expr, function: &str) -> Result<i64> {
    let value = arg.as_literal().and_then(Value::as_int).filter(|&value| value > 0 && arg.ty.is_integer());
    value.ok_or_else(|| error!(Programming, "{function} takes a constant integer greater than zero"))
}

impl Binder<'_> {
    pub(super) fn window(&mut self, call: Invocation, window: &ast::WindowType) -> Result<Expr> {
        let spec = self.window_spec(window)?;
        let partition = self.exprs(&spec.partition_by)?.into_iter().map(sort_key).collect::<Result<_>>()?;
        let order = spec.order_by.iter().map(|key| {
            Ok(SortKey { expr: sort_key(self.expr(&key.expr)?)?, direction: super::query::direction(key)? })
        });
        let mut base = WindowCall::row_number(partition, order.collect::<Result<_>>()?);
        base.ignore_nulls = call.ignore_nulls;
        base.frame = match &spec.window_frame {
            Some(frame) => self.frame_bounds(frame)?,
            None if base.order.is_empty() => Frame::WHOLE,
            None => Frame::ThroughPeers,
        };
        let name = call.name.as_str();
        let mut add = |call: WindowCall, ty: SqlType| {
            call.exprs()
                .try_for_each(|expr| self.forbid_windows(expr, "another window function: they cannot be nested"))?;
            let caseless = ty.is_text() && call.args.iter().any(|arg| arg.caseless);
            Ok(register(&mut self.frame().windows, call, name, ty, caseless))
        };
        let with = |function: Function, args: Vec<Expr>| WindowCall { function, args, ..base.clone() };
        let (function, args, ty) = match (name, call.args.as_slice()) {
            ("row_number", []) => (Function::RowNumber, vec![], BigInt),
            ("rank", []) => (Function::Rank, vec![], BigInt),
            ("dense_rank", []) => (Function::DenseRank, vec![], BigInt),
            ("percent_rank", []) => (Function::PercentRank, vec![], Double),
            ("cume_dist", []) => (Function::CumeDist, vec![], Double),
            ("ntile", [count]) => (Function::Ntile(positive_constant(count, name)?), vec![], BigInt),
            ("lag" | "lead", [value, rest @ ..]) if rest.len() <= 2 => {
                let offset = cast(rest.first().cloned().unwrap_or(Expr::bigint(1)), BigInt, CastMode::Assign)?;
                let offset = if name == "lag" { negate(offset)? } else { offset };
                let mut args = unify([value].into_iter().chain(rest.get(1)).cloned().collect(), name)?;
                args.insert(1, offset);
                let ty = resolve_unknown(args[0].clone()).ty;
                (Function::Offset, args, ty)
            }
            ("first_value" | "last_value", [value]) => {
                let function = if name == "first_value" { Function::FirstValue } else { Function::LastValue };
                return add(with(function, vec![value.clone()]), resolve_unknown(value.clone()).ty);
            }
            ("nth_value", [value, nth]) => {
                return add(
                    with(Function::NthValue(positive_constant(nth, name)?), vec![value.clone()]),
                    resolve_unknown(value.clone()).ty,
                );
            }
            ("ratio_to_report", [value]) if value.ty.is_numeric() && base.order.is_empty() => {
                let value = cast(value.clone(), Double, CastMode::Assign)?;
                let total = add(with(Function::Aggregate(AggregateFunction::Sum), vec![value.clone()]), Double)?;
                return arithmetic(value, Operator::Divide, library::call("nullif", vec![total, Expr::bigint(0)])?);
            }
            _ if is_window_function(name) => bail!(Programming, "wrong arguments or window for the function {name}"),
            _ => {
                let mut add_aggregate = |aggregate: AggregateCall, ty| {
                    let holistic = aggregate.is_holistic();
                    if holistic && base.frame != Frame::WHOLE {
                        bail!(Programming, "{name} takes no ORDER BY or frame in its OVER clause");
                    }
                    let mut window = with(Function::Aggregate(aggregate.function), aggregate.arg.into_iter().collect());
                    if let Function::Aggregate(AggregateFunction::Listagg { distinct, .. }) = &mut window.function {
                        *distinct = aggregate.distinct;
                    } else if aggregate.distinct {
                        bail!(Programming, "DISTINCT is not allowed in the window function {name}");
                    }
                    window.order.extend(aggregate.order);
                    add(window, ty)
                };
                return lower(&call, true, &mut add_aggregate)?
                    .ok_or_else(|| error!(Programming, "function {name} does not exist as a window function"));
            }
        };
        if spec.window_frame.is_some() {
            bail!(Programming, "the window function {name} takes no frame");
        }
        add(WindowCall { frame: Frame::WHOLE, ..with(function, args) }, ty)
    }

    fn window_spec(&mut self, window: &ast::WindowType) -> Result<ast::WindowSpec> {
        let (name, own) = match window {
            ast::WindowType::WindowSpec(spec) if spec.window_name.is_none() => return Ok(spec.clone()),
            ast::WindowType::WindowSpec(spec) => (spec.window_name.as_ref().expect("it has one"), Some(spec)),
            ast::WindowType::NamedWindow(name) => (name, None),
        };
        let Some(ast::NamedWindowDefinition(_, ast::NamedWindowExpr::WindowSpec(named))) =
            self.frame().named_windows.iter().find(|known| known.0.value == name.value)
        else {
            bail!(Programming, "window \"{}\" does not exist", name.value);
        };
        let mut spec = named.clone();
        if let Some(own) = own {
            spec.order_by.extend(own.order_by.iter().cloned());
            spec.window_frame = own.window_frame.clone().or(spec.window_frame);
        }
        Ok(spec)
    }

    fn frame_bounds(&mut self, frame: &ast::WindowFrame) -> Result<Frame> {
        use ast::WindowFrameBound::{CurrentRow, Following, Preceding};
        let (start, end) = (&frame.start_bound, frame.end_bound.as_ref().unwrap_or(&CurrentRow));
        match (frame.units, start, end) {
            (_, Following(None), _) | (_, _, Preceding(None)) => {
                bail!(Programming, "a window frame cannot start after it ends")
            }
            (ast::WindowFrameUnits::Rows, ..) => {}
            (_, Preceding(None), Following(None)) => return Ok(Frame::WHOLE),
            (_, Preceding(None), CurrentRow) => return Ok(Frame::ThroughPeers),
            (units, ..) => unsupported!("a {units} window frame"),
        }
        let mut offset = |bound: &ast::WindowFrameBound| match bound {
            CurrentRow => Ok::<_, columnar::Error>(Some(0)),
            Preceding(rows) | Following(rows) => {
                let rows = rows
                    .as_ref()
                    .map(|rows| self.count(rows, "a window frame"))
                    .transpose()?
                    .flatten()
                    .map(|rows| rows as i64);
                Ok(if let Preceding(_) = bound { rows.map(|rows| -rows) } else { rows })
            }
        };
        match (offset(start)?, offset(end)?) {
            (Some(start), Some(end)) if start > end => bail!(Programming, "a window frame cannot start after it ends"),
            (start, end) => Ok(Frame::Rows(start, end)),
        }
    }
}
