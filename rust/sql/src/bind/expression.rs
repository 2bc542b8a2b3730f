//! Operators, literals and the other special forms of expressions.

use columnar::{Result, SqlType, Value, bail, error, unsupported};
use expr::arithmetic::{Operator, arithmetic, negate};
use expr::calendar::Part;
use expr::cast::{CastMode, cast, to_varchar, try_cast};
use expr::coerce::{self, compare, condition};
use expr::library::{MatchKind, call, text_match};
use expr::{Comparison, Expr};

use super::Binder;
use crate::ast::{self, BinaryOperator as Binary, Expr as Syntax, InTarget, UnaryOperator as Unary};
use crate::types::{TypeUse, parse_type};

pub(super) fn comparison(op: &Binary) -> Option<Comparison> {
    Some(match op {
        Binary::Eq => Comparison::Eq,
        Binary::NotEq => Comparison::NotEq,
        Binary::Lt => Comparison::Lt,
        Binary::LtEq => Comparison::LtEq,
        Binary::Gt => Comparison::Gt,
        Binary::GtEq => Comparison::GtEq,
        _ => return None,
    })
}

/// The terms of a chain of one operator, without recursion: generated SQL has thousands.
pub(super) fn terms<'a>(mut expr: &'a Syntax, operator: &Binary) -> Vec<&'a Syntax> {
    let mut terms = Vec::new();
    while let Syntax::BinaryOp { left, op, right } = expr
        && op == operator
    {
        terms.push(&**right);
        expr = left;
    }
    terms.push(expr);
    terms.reverse();
    terms
}

fn negated_if(negated: bool, expr: Expr) -> Expr {
    if negated { expr.negated() } else { expr }
}

impl Binder<'_> {
    pub(super) fn expr(&mut self, expr: &Syntax) -> Result<Expr> {
        self.nested(|binder| match expr {
            Syntax::Identifier(name) => binder.column(std::slice::from_ref(name)),
            Syntax::CompoundIdentifier(parts) => binder.column(parts),
            Syntax::Value(value) => binder.literal(&value.value),
            Syntax::Nested(inner) => binder.expr(inner),
            Syntax::Function(function) => binder.function(function),
            Syntax::BinaryOp { op: op @ (Binary::And | Binary::Or), .. } => {
                let terms = terms(expr, op)
                    .into_iter()
                    .map(|term| condition(binder.expr(term)?, if *op == Binary::And { "AND" } else { "OR" }));
                terms.collect::<Result<Vec<_>>>().map(if *op == Binary::And { Expr::all } else { Expr::any })
            }

            Syntax::UnaryOp { op, expr } => binder.unary(*op, expr),
            Syntax::Array(_)
            | Syntax::CompoundFieldAccess { .. }
            | Syntax::AnyOp { .. }
            | Syntax::BinaryOp { op: Binary::StringConcat, .. }
                if let Some(value) = binder.catalog_array(expr)? =>
            {
                Ok(value)
            }
            Syntax::BinaryOp { left, op, right } => binder.binary(left, op, right),
            Syntax::Subquery(_)
            | Syntax::Exists { .. }
            | Syntax::In { target: InTarget::Subquery(_), .. }
            | Syntax::AnyOp { .. }
            | Syntax::AllOp { .. } => binder.subquery(expr),
            _ => binder.predicate(expr),
        })
    }

    pub(super) fn exprs<'e>(&mut self, exprs: impl IntoIterator<Item = &'e Syntax>) -> Result<Vec<Expr>> {
        exprs.into_iter().map(|expr| self.expr(expr)).collect()
    }

    /// The fields of `(a, b)`, or the one expression.
    pub(super) fn row(&mut self, expr: &Syntax) -> Result<Vec<Expr>> {
        if let Syntax::Tuple(fields) = expr { self.exprs(fields) } else { self.exprs([expr]) }
    }

    fn literal(&mut self, value: &ast::Value) -> Result<Expr> {
        Ok(match value {
            ast::Value::Number(digits, _) => expr::text::number::literal(digits)?,
            ast::Value::SingleQuotedString(text) | ast::Value::NationalStringLiteral(text) => Expr::string(text),
            ast::Value::Boolean(value) => Expr::boolean(*value),
            ast::Value::Null => Expr::null(SqlType::Unknown),
            ast::Value::Placeholder(name) => {
                let given =
                    name[1..].parse::<usize>().ok().and_then(|number| self.parameters.get(number.checked_sub(1)?));
                given.cloned().ok_or_else(|| {
                    error!(Programming, "no value was given for the parameter {name}; placeholders are written %s")
                })?
            }
            other => unsupported!("the literal {other}"),
        })
    }

    fn unary(&mut self, op: Unary, operand: &Syntax) -> Result<Expr> {
        if let (Unary::Minus, Syntax::Value(ast::ValueWithSpan { value: ast::Value::Number(digits, _), .. })) =
            (op, operand)
        {
            return expr::text::number::literal(&format!("-{digits}"));
        }
        let operand = self.expr(operand)?;
        match op {
            Unary::Not => Ok(condition(operand, "NOT")?.negated()),
            Unary::Minus => negate(operand),
            Unary::Plus => negate(operand.clone()).map(|_| operand),
            Unary::PGSquareRoot => call("sqrt", vec![operand]),
            Unary::PGCubeRoot => call("cbrt", vec![operand]),
            _ => call(&op.to_string(), vec![operand]),
        }
    }

    fn binary(&mut self, left: &Syntax, op: &Binary, right: &Syntax) -> Result<Expr> {
        if let Some(comparison) = comparison(op) {
            return compare_rows(self.row(left)?, comparison, self.row(right)?);
        }
        let (left, right) = (self.expr(left)?, self.expr(right)?);
        let (kind, negated) = match op {
            Binary::Plus => return arithmetic(left, Operator::Add, right),
            Binary::Minus => return arithmetic(left, Operator::Subtract, right),
            Binary::Multiply => return arithmetic(left, Operator::Multiply, right),
            Binary::Divide => return arithmetic(left, Operator::Divide, right),
            Binary::Modulo => return arithmetic(left, Operator::Modulo, right),
            Binary::PGRegexMatch | Binary::PGRegexNotMatch => (MatchKind::Posix, *op == Binary::PGRegexNotMatch),
            Binary::PGRegexIMatch | Binary::PGRegexNotIMatch => {
                (MatchKind::PosixCaseless, *op == Binary::PGRegexNotIMatch)
            }
            Binary::PGLikeMatch | Binary::PGNotLikeMatch => (MatchKind::Like, *op == Binary::PGNotLikeMatch),
            Binary::PGILikeMatch | Binary::PGNotILikeMatch => (MatchKind::Ilike, *op == Binary::PGNotILikeMatch),
            _ => return call(&op.to_string(), vec![left, right]),
        };
        Ok(negated_if(negated, text_match(left, kind, right, Some('\\'))?))
    }

    fn pattern_match(
        &mut self,
        kind: MatchKind,
        text: &Syntax,
        pattern: &Syntax,
        escape: Option<&Syntax>,
    ) -> Result<Expr> {
        let escape = match escape
            .map(|escape| self.expr(escape))
            .transpose()?
            .as_ref()
            .map(|escape| escape.as_literal().and_then(Value::as_text))
        {
            None => Some('\\'),
            Some(Some(text)) if text.chars().count() <= 1 => text.chars().next(),
            Some(_) => bail!(Programming, "ESCAPE takes one character in quotes"),
        };
        text_match(self.expr(text)?, kind, self.expr(pattern)?, escape)
    }

    fn truth(&mut self, operand: &Syntax, value: Option<bool>) -> Result<Expr> {
        Ok(condition(self.expr(operand)?, "IS")?.compare(Comparison::Same, Expr::literal(value, SqlType::Boolean)))
    }

    fn predicate(&mut self, expr: &Syntax) -> Result<Expr> {
        Ok(match expr {
            Syntax::IsNull(operand) => self.expr(operand)?.is_null(),
            Syntax::IsNotNull(operand) => self.expr(operand)?.is_not_null(),
            Syntax::IsTrue(operand) => self.truth(operand, Some(true))?,
            Syntax::IsFalse(operand) => self.truth(operand, Some(false))?,
            Syntax::IsUnknown(operand) => self.truth(operand, None)?,
            Syntax::IsNotTrue(operand) => self.truth(operand, Some(true))?.negated(),
            Syntax::IsNotFalse(operand) => self.truth(operand, Some(false))?.negated(),
            Syntax::IsNotUnknown(operand) => self.truth(operand, None)?.negated(),
            Syntax::IsNotDistinctFrom(left, right) => compare(self.expr(left)?, Comparison::Same, self.expr(right)?)?,
            Syntax::IsDistinctFrom(left, right) => {
                compare(self.expr(left)?, Comparison::Same, self.expr(right)?)?.negated()
            }
            Syntax::Between { expr, negated, low, high } => {
                let (operand, low, high) = (self.expr(expr)?, self.expr(low)?, self.expr(high)?);
                let between = |operand: Expr| {
                    Ok(Expr::all([
                        compare(operand.clone(), Comparison::GtEq, low)?,
                        compare(operand, Comparison::LtEq, high)?,
                    ]))
                };
                negated_if(*negated, coerce::reusing(operand, between)?)
            }
            Syntax::In { expr, target: InTarget::List(list), negated, global: false }
                if matches!(**expr, Syntax::Tuple(_)) =>
            {
                let operand = self.row(expr)?;
                let matches = list.iter().map(|item| compare_rows(operand.clone(), Comparison::Eq, self.row(item)?));
                negated_if(*negated, Expr::any(matches.collect::<Result<Vec<_>>>()?))
            }
            Syntax::In { expr, target: InTarget::List(list), negated, global: false } => negated_if(
                *negated,
                coerce::reusing(self.expr(expr)?, |operand| coerce::in_list(operand, self.exprs(list)?))?,
            ),
            Syntax::Like { negated, any: false, expr, pattern, escape_char } => {
                negated_if(*negated, self.pattern_match(MatchKind::Like, expr, pattern, escape_char.as_deref())?)
            }
            Syntax::ILike { negated, any: false, expr, pattern, escape_char } => {
                negated_if(*negated, self.pattern_match(MatchKind::Ilike, expr, pattern, escape_char.as_deref())?)
            }
            Syntax::SimilarTo { negated, expr, pattern, escape_char } => {
                negated_if(*negated, self.pattern_match(MatchKind::Similar, expr, pattern, escape_char.as_deref())?)
            }
            _ => self.special_form(expr)?,
        })
    }

    fn cast(&mut self, operand: Expr, ty: &ast::DataType) -> Result<Expr> {
        let written = ty.to_string();
        if let name @ ("regclass" | "regtype") = written.to_ascii_lowercase().trim_start_matches("pg_catalog.")
            && let Some(value) = self.catalog.session_value(name, std::slice::from_ref(&operand))?
        {
            return Ok(value);
        }
        match parse_type(&written, TypeUse::Cast)? {
            SqlType::TEXT if !written.contains('(') && !matches!(operand.ty, SqlType::Varbyte(_)) => {
                to_varchar(operand)
            }
            ty => cast(operand, ty, CastMode::Explicit),
        }
    }

    fn special_form(&mut self, expr: &Syntax) -> Result<Expr> {
        match expr {
            Syntax::Cast { kind: ast::CastKind::TryCast, expr, data_type, format: None } => {
                try_cast(self.expr(expr)?, parse_type(&data_type.to_string(), TypeUse::Cast)?)
            }
            Syntax::Cast { expr, data_type, format: None, .. }
            | Syntax::Convert { is_try: false, expr, data_type: Some(data_type), .. } => {
                let operand = self.expr(expr)?;
                self.cast(operand, data_type)
            }
            Syntax::TypedString(typed) => {
                let text = self.literal(&typed.value.value)?;
                self.cast(text, &typed.data_type)
            }
            Syntax::Interval(interval) => self.interval(interval),
            Syntax::Case { operand: Some(operand), conditions, else_result, .. } => {
                coerce::reusing(self.expr(operand)?, |operand| {
                    self.case(conditions, else_result.as_deref(), &|value| {
                        compare(operand.clone(), Comparison::Eq, value)
                    })
                })
            }
            Syntax::Case { conditions, else_result, .. } => {
                self.case(conditions, else_result.as_deref(), &|test| condition(test, "CASE/WHEN"))
            }
            Syntax::Extract { field, expr, .. } => {
                call("extract", vec![Expr::string(field.to_string().trim_matches('\'')), self.expr(expr)?])
            }
            Syntax::AtTimeZone { timestamp, time_zone } => call("timezone", self.exprs([&**time_zone, timestamp])?),
            Syntax::Ceil { expr, field: ast::CeilFloorKind::DateTimeField(ast::DateTimeField::NoDateTime) } => {
                call("ceil", self.exprs([&**expr])?)
            }
            Syntax::Floor { expr, field: ast::CeilFloorKind::DateTimeField(ast::DateTimeField::NoDateTime) } => {
                call("floor", self.exprs([&**expr])?)
            }
            Syntax::Position { expr, r#in } => call("position", self.exprs([&**expr, r#in])?),
            Syntax::Substring { expr, substring_from, substring_for, .. } => {
                let start = substring_from.as_ref().map_or(Ok(Expr::bigint(1)), |start| self.expr(start))?;
                call("substring", [vec![self.expr(expr)?, start], self.exprs(substring_for.as_deref())?].concat())
            }
            Syntax::Trim { trim_where, trim_what, expr, trim_characters } => call(
                trim_name(trim_where.as_ref()),
                self.exprs([&**expr].into_iter().chain(trim_what.as_deref()).chain(trim_characters.iter().flatten()))?,
            ),
            Syntax::Collate { expr, collation } => {
                call("collate", vec![self.expr(expr)?, Expr::string(&super::name_parts(collation).join("."))])
            }
            Syntax::OuterJoin(column) => {
                let marked = self.expr(column)?;
                self.frame().outer_marks.extend(marked.columns());
                Ok(marked)
            }
            Syntax::Prior(operand) => Ok(self.expr(operand)?.substitute(&self.frame().prior)),
            Syntax::CompoundFieldAccess { .. } | Syntax::JsonAccess { .. } | Syntax::Array(_) => {
                unsupported!("SUPER and nested data, as in {expr},")
            }
            _ => unsupported!("the expression {expr}"),
        }
    }

    fn case(
        &mut self,
        branches: &[ast::CaseWhen],
        otherwise: Option<&Syntax>,
        test: &dyn Fn(Expr) -> Result<Expr>,
    ) -> Result<Expr> {
        let branches = branches
            .iter()
            .map(|branch| Ok((test(self.expr(&branch.condition)?)?, self.expr(&branch.result)?)))
            .collect::<Result<_>>()?;
        coerce::case(branches, otherwise.map(|result| self.expr(result)).transpose()?)
    }

    fn interval(&mut self, interval: &ast::Interval) -> Result<Expr> {
        let value = to_varchar(self.expr(&interval.value)?)?;
        let unit = interval
            .last_field
            .as_ref()
            .or(interval.leading_field.as_ref())
            .and_then(|field| Part::parse(&field.to_string()));
        let Some(text) = value.as_literal().and_then(Value::as_text) else {
            bail!(Programming, "INTERVAL takes a string constant")
        };
        let parsed = expr::text::datetime::parse_interval(text, unit)
            .ok_or_else(|| error!(Data, "invalid input syntax for type interval: \"{text}\""))?;
        Ok(Expr::literal(Value::Wide(parsed), SqlType::Interval))
    }
}

pub(super) fn trim_name(side: Option<&ast::TrimWhereField>) -> &'static str {
    match side {
        Some(ast::TrimWhereField::Leading) => "ltrim",
        Some(ast::TrimWhereField::Trailing) => "rtrim",
        _ => "btrim",
    }
}

/// Compares rows field by field, from the left.
pub(super) fn compare_rows(left: Vec<Expr>, comparison: Comparison, right: Vec<Expr>) -> Result<Expr> {
    if left.len() != right.len() {
        bail!(Programming, "cannot compare {} columns with {}", left.len(), right.len());
    }
    let mut pairs = left.into_iter().zip(right).rev();
    let (a, b) = pairs.next().expect("a row has a field");
    pairs.try_fold(compare(a, comparison, b)?, |rest, (a, b)| {
        let field = |comparison| compare(a.clone(), comparison, b.clone());
        Ok(match comparison {
            Comparison::Eq | Comparison::Same => Expr::all([field(comparison)?, rest]),
            Comparison::NotEq => Expr::any([field(comparison)?, rest]),
            Comparison::Lt | Comparison::LtEq => {
                Expr::any([field(Comparison::Lt)?, Expr::all([field(Comparison::Eq)?, rest])])
            }
            Comparison::Gt | Comparison::GtEq => {
                Expr::any([field(Comparison::Gt)?, Expr::all([field(Comparison::Eq)?, rest])])
            }
        })
    })
}
