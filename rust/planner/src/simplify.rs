//! Simplifies conditions, for which NULL is as good as false.

use columnar::Value;
use expr::{Column, Comparison, Expr, Op};

/// The condition as a list of terms that must all hold.
pub fn conditions(condition: Expr) -> Vec<Expr> {
    simplified(condition).conjuncts()
}

fn simplified(condition: Expr) -> Expr {
    match condition.op {
        Op::Literal(Value::Null) => Expr::boolean(false),
        Op::And => Expr::all(condition.args.into_iter().map(simplified)),
        Op::Or => factored(condition.args.into_iter().map(conditions).collect()),
        _ => condition,
    }
}

/// `(a AND b) OR (a AND c)` is `a AND (b OR c)`, which may uncover a join key.
fn factored(mut branches: Vec<Vec<Expr>>) -> Expr {
    branches.retain(|terms| *terms != [Expr::boolean(false)]);
    let mut common = branches.first().cloned().unwrap_or_default();
    // A term that may fail must stay behind the terms that guard it.
    common.retain(|term| !term.may_fail() && branches.iter().all(|terms| terms.contains(term)));
    branches.iter_mut().for_each(|terms| terms.retain(|term| !common.contains(term)));
    Expr::all(common.into_iter().chain([Expr::any(branches.into_iter().map(Expr::all))]))
}

/// A weaker condition on `columns` alone that an OR implies, to filter one side of a join early.
pub fn implied(condition: &Expr, columns: &[Column]) -> Option<Expr> {
    match condition.op {
        _ if condition.reads_only(columns) => (!condition.may_fail()).then(|| condition.clone()),
        Op::And => Some(Expr::all(condition.args.iter().filter_map(|term| implied(term, columns))))
            .filter(|all| all.as_literal().is_none()),
        Op::Or => {
            condition.args.iter().map(|branch| implied(branch, columns)).collect::<Option<Vec<_>>>().map(Expr::any)
        }
        _ => None,
    }
}

/// The operand and the constant of `operand = constant`.
pub fn equality(filter: &Expr) -> Option<(&Expr, &Expr)> {
    match (&filter.op, filter.args.as_slice()) {
        (Op::Compare(Comparison::Eq), [operand, constant]) if constant.as_literal().is_some() => {
            Some((operand, constant))
        }
        _ => None,
    }
}

/// From `a = constant` among `filters` and `a = b` among `on`: `b = constant`, where `b` reads only `columns`.
pub fn carried_constants(filters: &[Expr], on: &[Expr], columns: &[Column]) -> Vec<Expr> {
    let mut carried = Vec::new();
    for key in on.iter().filter(|key| key.op == Op::Compare(Comparison::Eq) && !key.may_fail() && !key.is_volatile()) {
        for (operand, constant) in filters.iter().filter_map(equality) {
            let Some(side) = key.args.iter().position(|arg| arg == operand) else { continue };
            let condition = key.args[1 - side].clone().compare(Comparison::Eq, constant.clone());
            carried.extend(condition.reads_only(columns).then_some(condition));
        }
    }
    carried
}

/// Whether no row passes in which all of `columns` are NULL.
pub fn rejects_nulls(condition: &Expr, columns: &[Column]) -> bool {
    match condition.op {
        Op::And => condition.args.iter().any(|term| rejects_nulls(term, columns)),
        Op::Or => condition.args.iter().all(|term| rejects_nulls(term, columns)),
        Op::Not if condition.args[0].op == Op::IsNull => condition.args[0].args[0].is_null_with(columns),
        _ => condition.is_null_with(columns),
    }
}
