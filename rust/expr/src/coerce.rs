//! Which type values take when they meet.

use std::sync::Arc;

use columnar::{Array, Batch, Result, SqlType, Value, bail, error};

use crate::cast::{CastMode, DECIMAL_FROM_TEXT, cast, resolve_unknown, to_varchar, varchar_for};
use crate::function::Call;
use crate::recipe::Binder;
use crate::{Column, Comparison, Evaluator, Expr, Op, ValueSet, library};

/// The type of a set operation, CASE or COALESCE over values of two types.
fn common_type(a: SqlType, b: SqlType) -> Option<SqlType> {
    use SqlType::*;
    Some(match (a, b) {
        _ if a == b => a,
        (Char(first), Char(second)) => Char(first.max(second)),
        (Varbyte(first), Varbyte(second)) => Varbyte(first.max(second)),
        _ if a.is_text() && b.is_text() => Varchar(a.length().max(b.length())?),
        _ if a.is_integer() && b.is_integer() => {
            if a.digits() > b.digits() {
                a
            } else {
                b
            }
        }
        _ if let (Some(first), Some(second)) = (a.digits(), b.digits()) => {
            let narrow = first.0.max(second.0) <= SqlType::NARROW_PRECISION;
            covering_decimal(first, second, if narrow { SqlType::NARROW_PRECISION } else { SqlType::MAX_PRECISION })
        }
        _ if a.is_numeric() && b.is_numeric() => Double,
        _ if a.has_date() && b.has_date() => {
            if a == TimestampTz || b == TimestampTz {
                TimestampTz
            } else {
                Timestamp
            }
        }
        _ if a.is_time() && b.is_time() => TimeTz,
        (Boolean, other) | (other, Boolean) if other.is_integer() => other,
        _ => return None,
    })
}

fn covering_decimal((p1, s1): (u8, u8), (p2, s2): (u8, u8), limit: u8) -> SqlType {
    SqlType::Decimal(((p1 - s1).max(p2 - s2) + s1.max(s2)).min(limit), s1.max(s2))
}

/// Converts values to their common type. `construct` names what asks, for the error.
pub fn unify(exprs: Vec<Expr>, construct: &str) -> Result<Vec<Expr>> {
    let mut common: Option<SqlType> = None;
    for ty in exprs.iter().map(|expr| expr.ty).filter(|&ty| ty != SqlType::Unknown) {
        let so_far = common.unwrap_or(ty);
        let mismatch =
            || error!(Programming, "{construct} types {} and {} cannot be matched", so_far.name(), ty.name());
        common = Some(common_type(so_far, ty).ok_or_else(mismatch)?);
    }
    let strings = exprs.iter().filter(|expr| expr.ty == SqlType::Unknown && expr.as_literal() != Some(&Value::Null));
    let ty = match common {
        Some(ty) if !ty.is_text() => ty,
        _ => match strings.map(varchar_for).chain(common).reduce(|a, b| common_type(a, b).unwrap_or(a)) {
            Some(ty) => ty,
            None => return Ok(exprs),
        },
    };
    exprs.into_iter().map(|expr| cast(expr, ty, CastMode::Assign)).collect()
}

/// The value by which SQL tells rows apart and orders them: without trailing blanks, and without case if it has none.
pub fn sort_key(expr: Expr) -> Result<Expr> {
    let expr = resolve_unknown(expr);
    Ok(if expr.caseless { Expr { caseless: false, ..library::call("lower", vec![expr])? } } else { expr }.unpadded())
}

/// The literal, rounded or cut to a value of `ty`.
fn nearest(literal: &Expr, ty: SqlType) -> Option<Expr> {
    literal.as_literal()?;
    let same_kind = literal.ty.digits().is_some() && ty.digits().is_some() || literal.ty.has_date() && ty.has_date();
    same_kind.then(|| cast(literal.clone(), ty, CastMode::Assign).ok())?.filter(|near| near.as_literal().is_some())
}

/// The literal as a value of `ty`, if that holds it exactly.
fn as_type(literal: &Expr, ty: SqlType) -> Option<Expr> {
    nearest(literal, ty)
        .filter(|near| cast(near.clone(), literal.ty, CastMode::Assign).is_ok_and(|back| back == *literal))
}

/// Converts two values so that comparing them as they are held follows SQL's rules.
pub fn comparable(left: Expr, right: Expr) -> Result<(Expr, Expr)> {
    // Converting the literal, not the column, keeps zone maps and dictionaries useful.
    if let Some(right) = as_type(&right, left.ty) {
        return Ok((left, right));
    } else if let Some(left) = as_type(&left, right.ty) {
        return Ok((left, right));
    }
    let meet = |text: &Expr, other: SqlType| match other {
        _ if text.ty == SqlType::Unknown => match text.as_literal().and_then(Value::as_text) {
            Some(number) if other.digits().is_some() => {
                crate::text::number::literal(number.trim()).map_or(other, |number| number.ty)
            }
            _ if let SqlType::Varbyte(_) = other => SqlType::Varbyte(SqlType::MAX_VARBYTE),
            _ => other,
        },
        SqlType::Decimal(_, scale) if scale > DECIMAL_FROM_TEXT.scale() => SqlType::Decimal(38, scale),
        SqlType::Decimal(..) => DECIMAL_FROM_TEXT,
        _ if other.is_numeric() => SqlType::TEXT,
        _ => other,
    };
    let (a, b) = (left.ty, right.ty);
    let ty = match (a.is_text(), b.is_text(), a.digits().zip(b.digits())) {
        (true, true, _) => SqlType::TEXT,
        (true, false, _) if a == SqlType::Unknown => {
            return comparable(cast(left.clone(), meet(&left, b), CastMode::Assign)?, right);
        }
        (false, true, _) if b == SqlType::Unknown => {
            return comparable(left, cast(right.clone(), meet(&right, a), CastMode::Assign)?);
        }
        (true, false, _) => meet(&left, b),
        (false, true, _) => meet(&right, a),
        (.., Some((first, second))) if !(a.is_integer() && b.is_integer()) => {
            covering_decimal(first, second, SqlType::MAX_PRECISION)
        }
        _ => common_type(a, b)
            .ok_or_else(|| error!(Programming, "operator does not exist: {} = {}", a.name(), b.name()))?,
    };
    if ty.is_text() {
        let caseless = left.caseless || right.caseless;
        let key = |side: Expr| sort_key(Expr { caseless, ..if side.ty.is_text() { side } else { to_varchar(side)? } });
        return Ok((key(left)?, key(right)?));
    }
    let convert = |side: Expr| match side.ty.digits() {
        // A value too large for the other side's scale is beyond all of that side's values, which is all that matters.
        Some((precision, scale))
            if ty.digits().is_some() && precision - scale + ty.scale() > SqlType::MAX_PRECISION =>
        {
            Ok(saturate(side, ty))
        }
        _ => cast(side, ty, CastMode::Assign),
    };
    Ok((convert(left)?, convert(right)?))
}

/// An exact number at a larger scale, or else the nearest that 128 bits hold.
pub(crate) fn saturate(number: Expr, ty: SqlType) -> Expr {
    let factor = crate::decimal::power_of_ten(ty.scale() - number.ty.scale());
    Call::new("rescale", Binder::Saturate(ty), vec![number]).never_fails().kernel(ty, move |args, rows| {
        crate::function::map_numbers(args, rows, |row| Ok(Some(row.exact(0).saturating_mul(factor))))
    })
}

/// `x > 1.5` as `x >= 2`, for a literal that lies between two values of the operand's type.
fn with_neighbour(operand: &Expr, comparison: Comparison, literal: &Expr) -> Option<Expr> {
    use Comparison::{Gt, GtEq, Lt, LtEq};
    let near = nearest(literal, operand.ty).filter(|_| ![operand.ty, literal.ty].contains(&SqlType::TimestampTz))?;
    let side = cast(near.clone(), literal.ty, CastMode::Assign).ok()?.as_literal()?.cmp(literal.as_literal()?);
    let comparison = match comparison {
        _ if side.is_eq() => return None,
        Gt | GtEq => {
            if side.is_gt() {
                GtEq
            } else {
                Gt
            }
        }
        Lt | LtEq => {
            if side.is_gt() {
                Lt
            } else {
                LtEq
            }
        }
        _ => return None,
    };
    Some(operand.clone().compare(comparison, near))
}

pub fn compare(left: Expr, comparison: Comparison, right: Expr) -> Result<Expr> {
    if let Some(narrow) =
        with_neighbour(&left, comparison, &right).or_else(|| with_neighbour(&right, comparison.flipped(), &left))
    {
        return Ok(narrow);
    }
    comparable(left, right).map(|(left, right)| left.compare(comparison, right))
}

/// It could give several values; or it is large, and copies within copies double at each level.
pub(crate) fn must_not_be_copied(operand: &Expr) -> bool {
    operand.is_volatile() || operand.is_larger_than(500)
}

/// An expression that uses `operand` several times, yet evaluates it once if need be.
pub fn reusing(operand: Expr, build: impl FnOnce(Expr) -> Result<Expr>) -> Result<Expr> {
    if !must_not_be_copied(&operand) {
        return build(operand);
    }
    let mut columns = vec![Column::for_expr("value", &operand)];
    let body = build(columns[0].expr())?;
    body.collect_columns(&mut columns);
    let args = [operand].into_iter().chain(columns[1..].iter().map(Column::expr)).collect();
    apply(body, columns, args)
}

/// `body`, with the values of `args` for its `columns`.
pub(crate) fn apply(body: Expr, columns: Vec<Column>, args: Vec<Expr>) -> Result<Expr> {
    let (evaluator, ty) = (Evaluator::new(&body, &columns)?, body.ty);
    let call = Call::new("with", Binder::Apply(body.into(), columns), args).volatile().skips_nulls();
    Ok(call
        .kernel(ty, move |args, rows| Ok(evaluator.clone().evaluate(&Batch { columns: args.to_vec(), rows })?.flat())))
}

pub fn in_list(operand: Expr, list: Vec<Expr>) -> Result<Expr> {
    let mut terms = Vec::new();
    let mut sets: Vec<(Expr, Vec<Value>)> = Vec::new();
    for item in list {
        let (key, item) = comparable(operand.clone(), item)?;
        match (item.as_literal(), sets.iter_mut().find(|(known, _)| *known == key)) {
            (None | Some(Value::Null), _) => terms.push(key.compare(Comparison::Eq, item)),
            (Some(value), Some((_, values))) => values.push(value.clone()),
            (Some(value), None) => sets.push((key, vec![value.clone()])),
        }
    }
    let members = sets.into_iter().map(|(key, mut values)| match values.len() {
        1 => key.clone().compare(Comparison::Eq, Expr::literal(values.remove(0), key.ty)),
        _ => {
            let set = ValueSet::new(&Array::from_values(key.ty.layout(), &values));
            Expr::new(Op::In(Arc::new(set)), vec![key], SqlType::Boolean)
        }
    });
    Ok(Expr::any(members.chain(terms)))
}

/// A condition. `clause` names where it stands, for the error.
pub fn condition(expr: Expr, clause: &str) -> Result<Expr> {
    if !matches!(expr.ty, SqlType::Boolean | SqlType::Unknown) && !expr.ty.is_integer() {
        bail!(Programming, "argument of {clause} must be type boolean, not type {}", expr.ty.name());
    }
    cast(expr, SqlType::Boolean, CastMode::Assign)
}

pub fn case(branches: Vec<(Expr, Expr)>, otherwise: Option<Expr>) -> Result<Expr> {
    let (conditions, mut results): (Vec<_>, Vec<_>) = branches.into_iter().unzip();
    results.push(otherwise.unwrap_or(Expr::null(SqlType::Unknown)));
    let mut results = unify(results, "CASE")?;
    let otherwise = results.pop().expect("it was pushed");
    Ok(Expr::case(conditions.into_iter().zip(results), otherwise))
}
