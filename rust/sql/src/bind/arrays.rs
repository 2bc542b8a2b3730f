//! The little that queries of PostgreSQL's catalog do with arrays, which are held as their text: `{1,2}`.

use columnar::{Result, SqlType, Value, unsupported};
use expr::cast::{CastMode, cast, to_varchar};
use expr::coerce::{compare, in_list};
use expr::library::call;
use expr::{Comparison, Expr};

use super::Binder;
use crate::ast::{self, Expr as Syntax};

/// Its text without the braces.
pub fn elements(array: Expr) -> Result<Expr> {
    call("btrim", vec![array.retyped(SqlType::TEXT), Expr::string("{}")])
}

fn bare(mut expr: &Syntax) -> &Syntax {
    while let Syntax::Nested(inner) = expr {
        expr = inner;
    }
    expr
}

impl Binder<'_> {
    /// `None` for any other use of an array.
    pub(super) fn catalog_array(&mut self, expr: &Syntax) -> Result<Option<Expr>> {
        Ok(Some(match expr {
            Syntax::Array(array) if array.named => {
                let number = |element: &Expr| {
                    element.as_literal().and_then(Value::as_int).filter(|_| element.ty == SqlType::SmallInt)
                };
                let numbers: Option<Vec<_>> =
                    self.exprs(&array.elem)?.iter().map(|element| Some(number(element)?.to_string())).collect();
                return Ok(
                    numbers.map(|numbers| Expr::literal(format!("{{{}}}", numbers.join(",")), SqlType::SmallIntArray))
                );
            }
            Syntax::CompoundFieldAccess { root, access_chain }
                if let [ast::AccessExpr::Subscript(ast::Subscript::Index { index })] = access_chain.as_slice()
                    && matches!(bare(root), Syntax::Function(function) if function.name.to_string().ends_with("current_schemas")) =>
            {
                let element =
                    call("split_part", vec![elements(self.expr(root)?)?, Expr::string(","), self.expr(index)?])?;
                call("nullif", vec![element, Expr::string("")])?
            }
            // psql joins a table's options to those of its TOAST table, and no table has any.
            Syntax::BinaryOp { left, op: ast::BinaryOperator::StringConcat, right }
                if let (Syntax::CompoundIdentifier(name), Syntax::Function(function)) = (&**left, &**right)
                    && name.last().is_some_and(|name| name.value == "reloptions")
                    && function.name.to_string() == "array" =>
            {
                self.expr(left)?
            }
            Syntax::AnyOp { left, compare_op: ast::BinaryOperator::Eq, right, .. } => match bare(right) {
                Syntax::Array(array) => in_list(self.expr(left)?, self.exprs(&array.elem)?)?,
                column @ (Syntax::Identifier(_) | Syntax::CompoundIdentifier(_)) => {
                    let (number, array) =
                        (cast(self.expr(left)?, SqlType::BigInt, CastMode::Assign)?, self.expr(column)?);
                    if array.ty != SqlType::SmallIntArray {
                        unsupported!("ANY of a column that is not one of the catalog's arrays");
                    }
                    let enclosed =
                        |text| call("||", vec![call("||", vec![Expr::string(","), text])?, Expr::string(",")]);
                    compare(
                        call("strpos", vec![enclosed(elements(array)?)?, enclosed(to_varchar(number)?)?])?,
                        Comparison::Gt,
                        Expr::bigint(0),
                    )?
                }
                _ => return Ok(None),
            },
            _ => return Ok(None),
        }))
    }
}
