use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use columnar::{Batch, Field, Result, SqlType, Value};
use serde::{Deserialize, Serialize};

use crate::{Evaluator, Function, ValueSet};

/// A column of a plan. Its identity is its id, so names never clash; the name is for people.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Column {
    #[serde(deserialize_with = "adopt_id")]
    id: u64,
    pub name: Arc<str>,
    pub ty: SqlType,
    pub caseless: bool,
}

static NEXT_ID: AtomicU64 = AtomicU64::new(0);

/// Keeps new columns apart from one that another process made.
fn adopt_id<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    u64::deserialize(deserializer).inspect(|id| _ = NEXT_ID.fetch_max(id + 1, Ordering::Relaxed))
}

impl Column {
    pub fn new(name: &str, ty: SqlType) -> Self {
        Self { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), name: name.into(), ty, caseless: false }
    }

    pub fn for_field(field: &Field) -> Self {
        Self { caseless: field.caseless, ..Self::new(&field.name, field.ty) }
    }

    /// A new column to hold an expression's value.
    pub fn for_expr(name: &str, expr: &Expr) -> Self {
        Self { caseless: expr.caseless, ..Self::new(name, expr.ty) }
    }

    /// A new column like this one.
    pub fn twin(&self) -> Self {
        Self::for_expr(&self.name, &self.expr())
    }

    pub fn id(&self) -> u64 {
        self.id
    }

    /// As a key that ignores trailing blanks if the `key` that defined it did.
    pub fn standing_for(&self, key: &Expr) -> Expr {
        if key.op == Op::Unpadded { self.expr().unpadded() } else { self.expr() }
    }

    pub fn expr(&self) -> Expr {
        Expr { op: Op::Column(self.clone()), args: Vec::new(), ty: self.ty, caseless: self.caseless }
    }
}

impl PartialEq for Column {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for Column {}

impl Hash for Column {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Comparison {
    Eq,
    NotEq,
    Lt,
    LtEq,
    Gt,
    GtEq,
    /// Equality in which NULL matches NULL.
    Same,
}

impl Comparison {
    /// The comparison with its sides exchanged.
    pub fn flipped(self) -> Self {
        match self {
            Self::Lt => Self::Gt,
            Self::LtEq => Self::GtEq,
            Self::Gt => Self::Lt,
            Self::GtEq => Self::LtEq,
            symmetric => symmetric,
        }
    }

    pub fn negated(self) -> Option<Self> {
        Some(match self {
            Self::Eq => Self::NotEq,
            Self::NotEq => Self::Eq,
            Self::Lt => Self::GtEq,
            Self::LtEq => Self::Gt,
            Self::Gt => Self::LtEq,
            Self::GtEq => Self::Lt,
            Self::Same => return None,
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Op {
    Column(Column),
    Literal(Value),
    /// Of two values in one layout.
    Compare(Comparison),
    And,
    Or,
    Not,
    IsNull,
    In(Arc<ValueSet>),
    /// Conditions and results in turn, then the result for no match.
    Case,
    Coalesce,
    /// Text without its trailing blanks. As a group key, it groups so but yields one of the original values.
    Unpadded,
    Call(Function),
    /// Whether the value may be among the keys that a join has hashed. The executor turns it into [`Op::In`].
    JoinKeys(u64),
}

/// Casts that change no bits, such as INTEGER to BIGINT, change only `ty`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Expr {
    pub op: Op,
    pub args: Vec<Expr>,
    pub ty: SqlType,
    pub caseless: bool,
}

impl Expr {
    /// Folds constants. One that fails is left to fail if it is ever reached.
    pub fn new(op: Op, args: Vec<Self>, ty: SqlType) -> Self {
        let caseless = ty.is_text() && args.iter().any(|arg| arg.caseless);
        let expr = Self { op, args, ty, caseless };
        if expr.args.iter().all(|arg| arg.as_literal().is_some())
            && !expr.is_volatile()
            && !matches!(expr.op, Op::JoinKeys(_))
            && let Ok(value) = expr.evaluate_constant()
        {
            return Self { caseless, ..Self::literal(value, ty) };
        }
        expr
    }

    pub fn literal(value: impl Into<Value>, ty: SqlType) -> Self {
        Self { op: Op::Literal(value.into()), args: Vec::new(), ty, caseless: false }
    }

    pub fn null(ty: SqlType) -> Self {
        Self::literal(Value::Null, ty)
    }

    pub fn boolean(value: bool) -> Self {
        Self::literal(value, SqlType::Boolean)
    }

    pub fn bigint(value: i64) -> Self {
        Self::literal(value, SqlType::BigInt)
    }

    pub fn string(text: &str) -> Self {
        Self::literal(text, SqlType::Unknown)
    }

    pub fn retyped(self, ty: SqlType) -> Self {
        Self { ty, ..self }
    }

    /// Compares values as they are held. [`crate::coerce::compare`] applies SQL's rules first.
    pub fn compare(self, comparison: Comparison, other: Self) -> Self {
        if self.as_literal().is_some() && other.as_literal().is_none() {
            return other.compare(comparison.flipped(), self);
        }
        match other.as_literal() {
            Some(Value::Null) if comparison == Comparison::Same => self.is_null(),
            Some(Value::Null) => Self::null(SqlType::Boolean),
            _ => Self::new(Op::Compare(comparison), vec![self, other], SqlType::Boolean),
        }
    }

    pub fn is_null(self) -> Self {
        Self::new(Op::IsNull, vec![self], SqlType::Boolean)
    }

    pub fn is_not_null(self) -> Self {
        self.is_null().negated()
    }

    pub fn all(terms: impl IntoIterator<Item = Self>) -> Self {
        Self::connective(Op::And, terms.into_iter().collect(), true)
    }

    pub fn any(terms: impl IntoIterator<Item = Self>) -> Self {
        Self::connective(Op::Or, terms.into_iter().collect(), false)
    }

    fn connective(op: Op, terms: Vec<Self>, identity: bool) -> Self {
        let mut flat: Vec<_> =
            terms.into_iter().flat_map(|term| if term.op == op { term.args } else { vec![term] }).collect();
        flat.retain(|term| term.as_literal() != Some(&identity.into()));
        match flat.len() {
            _ if flat.iter().any(|term| term.as_literal() == Some(&(!identity).into())) => Self::boolean(!identity),
            0 => Self::boolean(identity),
            1 => flat.remove(0),
            _ => Self::new(op, flat, SqlType::Boolean),
        }
    }

    /// NOT, moved as far inward as it goes.
    pub fn negated(mut self) -> Self {
        match &self.op {
            Op::Not => self.args.remove(0),
            Op::And => Self::any(self.args.into_iter().map(Self::negated)),
            Op::Or => Self::all(self.args.into_iter().map(Self::negated)),
            Op::Compare(comparison) if let Some(negated) = comparison.negated() => {
                Self { op: Op::Compare(negated), ..self }
            }
            _ => Self::new(Op::Not, vec![self], SqlType::Boolean),
        }
    }

    /// The results must have one type.
    pub fn case(branches: impl IntoIterator<Item = (Self, Self)>, mut otherwise: Self) -> Self {
        let mut args = Vec::new();
        for (condition, result) in branches {
            match condition.as_literal() {
                None => args.extend([condition, result]),
                Some(Value::Int(1)) => {
                    otherwise = result;
                    break;
                }
                Some(_) => {}
            }
        }
        if args.is_empty() {
            return otherwise;
        }
        let ty = otherwise.ty;
        args.push(otherwise);
        Self::new(Op::Case, args, ty)
    }

    /// The arguments must have one type.
    pub fn coalesce(args: Vec<Self>) -> Self {
        let ty = args[0].ty;
        Self::new(Op::Coalesce, args, ty)
    }

    /// The value without trailing blanks, if its type can have any.
    pub fn unpadded(self) -> Self {
        match self.ty {
            SqlType::Varchar(_) | SqlType::Unknown if self.op != Op::Unpadded => {
                let ty = self.ty;
                Self::new(Op::Unpadded, vec![self], ty)
            }
            _ => self,
        }
    }

    /// What is under an [`Op::Unpadded`], or else the expression itself.
    pub fn padded(&self) -> &Self {
        if self.op == Op::Unpadded { &self.args[0] } else { self }
    }

    pub fn as_literal(&self) -> Option<&Value> {
        if let Op::Literal(value) = &self.op { Some(value) } else { None }
    }

    pub fn as_column(&self) -> Option<&Column> {
        if let Op::Column(column) = &self.op { Some(column) } else { None }
    }

    /// The terms of an AND; none for TRUE.
    pub fn conjuncts(self) -> Vec<Self> {
        match &self.op {
            Op::And => self.args,
            Op::Literal(Value::Int(1)) => Vec::new(),
            _ => vec![self],
        }
    }

    pub fn exists(&self, test: &mut dyn FnMut(&Self) -> bool) -> bool {
        test(self) || self.args.iter().any(|arg| arg.exists(test))
    }

    /// Adds the columns it reads that `columns` lacks.
    /// Whether it has more than so many operators and operands.
    pub fn is_larger_than(&self, mut size: usize) -> bool {
        self.exists(&mut |_| size.checked_sub(1).inspect(|less| size = *less).is_none())
    }

    pub fn collect_columns(&self, columns: &mut Vec<Column>) {
        match self.as_column() {
            Some(column) if !columns.contains(column) => columns.push(column.clone()),
            _ => self.args.iter().for_each(|arg| arg.collect_columns(columns)),
        }
    }

    pub fn columns(&self) -> Vec<Column> {
        let mut columns = Vec::new();
        self.collect_columns(&mut columns);
        columns
    }

    pub fn reads_any(&self, columns: &[Column]) -> bool {
        self.exists(&mut |expr| expr.as_column().is_some_and(|column| columns.contains(column)))
    }

    /// Whether it reads some of the columns, and no other.
    pub fn is_of(&self, columns: &[Column]) -> bool {
        self.reads_only(columns) && self.reads_any(columns)
    }

    pub fn reads_only(&self, columns: &[Column]) -> bool {
        !self.exists(&mut |expr| expr.as_column().is_some_and(|column| !columns.contains(column)))
    }

    pub fn is_volatile(&self) -> bool {
        self.exists(&mut |expr| matches!(&expr.op, Op::Call(function) if function.instance.is_some()))
    }

    /// Whether some row could make it raise an error, so that it must not run ahead of what guards it.
    pub fn may_fail(&self) -> bool {
        self.exists(&mut |expr| matches!(&expr.op, Op::Call(function) if function.may_fail))
    }

    /// Whether it is certainly NULL when all of `columns` are.
    pub fn is_null_with(&self, columns: &[Column]) -> bool {
        let any = || self.args.iter().any(|arg| arg.is_null_with(columns));
        match &self.op {
            Op::Column(column) => columns.contains(column),
            Op::Literal(value) => value.is_null(),
            Op::Compare(comparison) => *comparison != Comparison::Same && any(),
            Op::Call(function) => function.strict && any(),
            Op::Not | Op::In(_) | Op::Unpadded | Op::JoinKeys(_) => any(),
            Op::And | Op::Or | Op::Coalesce => self.args.iter().all(|arg| arg.is_null_with(columns)),
            Op::IsNull | Op::Case => false,
        }
    }

    /// Equal but for a cast that changes no bits.
    pub fn same_value(&self, other: &Self) -> bool {
        self.op == other.op && self.args == other.args && (self.as_literal().is_none() || self.ty == other.ty)
    }

    /// Replaces the outermost parts for which `replacement` has one, and folds what that makes constant.
    pub fn replace(self, replacement: &mut dyn FnMut(&Self) -> Option<Self>) -> Self {
        if let Some(replaced) = replacement(&self) {
            return Self { ty: self.ty, caseless: self.caseless, ..replaced };
        }
        if self.args.is_empty() {
            return self;
        }
        let mut args: Vec<_> = self.args.into_iter().map(|arg| arg.replace(replacement)).collect();
        let rebuilt = match self.op {
            Op::And => Self::all(args),
            Op::Or => Self::any(args),
            Op::Not => args.remove(0).negated(),
            Op::Unpadded if args[0].op == Op::Unpadded => args.remove(0),
            Op::Compare(comparison) => args.remove(0).compare(comparison, args.remove(0)),
            op => Self::new(op, args, self.ty),
        };
        Self { ty: self.ty, caseless: self.caseless, ..rebuilt }
    }

    /// Replaces columns by their definitions.
    pub fn substitute(self, definitions: &[(Column, Self)]) -> Self {
        self.replace(&mut |expr| {
            let column = expr.as_column()?;
            definitions.iter().find(|(defined, _)| defined == column).map(|(_, definition)| definition.clone())
        })
    }

    /// The value of an expression that reads no column.
    pub fn evaluate_constant(&self) -> Result<Value> {
        match self.as_literal() {
            Some(value) => Ok(value.clone()),
            None => Ok(Evaluator::new(self, &[])?.evaluate(&Batch { columns: Vec::new(), rows: 1 })?.flat().value(0)),
        }
    }
}
