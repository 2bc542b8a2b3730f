//! How a function was bound. A kernel is a closure, so another process gets the recipe and binds it again.

use columnar::{Field, Result, SqlType, Value, bail, error};
use serde::{Deserialize, Serialize};

use crate::arithmetic::{self, Operator};
use crate::cast::{self, CastMode};
use crate::library::{self, MatchKind};
use crate::{Column, Expr, Function, Op, coerce, nested};

/// What to call with the arguments.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Binder {
    Library(std::sync::Arc<str>),
    Arithmetic(Operator),
    Negate,
    Average(SqlType),
    Cast(SqlType, CastMode),
    TryCast(SqlType),
    Saturate(SqlType),
    Match(MatchKind, Option<char>),
    Fold,
    Unfold,
    Member(Vec<String>),
    Apply(Box<Expr>, Vec<Column>),
    /// Its kernel holds state of this process, so the recipe cannot leave it.
    #[serde(skip)]
    Local,
}

/// All that a kernel may know of an argument.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Operand {
    ty: SqlType,
    caseless: bool,
    constant: Option<Value>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Recipe {
    binder: Binder,
    operands: Vec<Operand>,
}

impl Recipe {
    pub fn new(binder: Binder, args: &[Expr]) -> Self {
        let operand = |arg: &Expr| Operand { ty: arg.ty, caseless: arg.caseless, constant: arg.as_literal().cloned() };
        Self { binder, operands: args.iter().map(operand).collect() }
    }

    pub fn follow(&self) -> Result<Function> {
        let stand_in = |Operand { ty, caseless, constant }: &Operand| Expr {
            caseless: *caseless,
            ..constant.clone().map_or_else(|| Column::new("", *ty).expr(), |value| Expr::literal(value, *ty))
        };
        let args: Vec<_> = self.operands.iter().map(stand_in).collect();
        let arg = |index: usize| args[index].clone();
        let bound = match self.binder.clone() {
            Binder::Library(name) => library::call(&name, args),
            Binder::Arithmetic(operator) => arithmetic::arithmetic(arg(0), operator, arg(1)),
            Binder::Negate => arithmetic::negate(arg(0)),
            Binder::Average(ty) => arithmetic::average(arg(0), arg(1), ty),
            Binder::Cast(to, mode) => cast::cast(arg(0), to, mode),
            Binder::TryCast(to) => cast::try_cast(arg(0), to),
            Binder::Saturate(to) => Ok(coerce::saturate(arg(0), to)),
            Binder::Match(kind, escape) => library::text_match(arg(0), kind, arg(1), escape),
            Binder::Fold => library::with_fold(arg(1)),
            Binder::Unfold => library::without_fold(arg(0)),
            Binder::Member(path) => nested::member(arg(0), &path, &Field::new("", SqlType::TEXT)),
            Binder::Apply(body, columns) => coerce::apply(*body, columns, args),
            Binder::Local => bail!(Internal, "a function cannot be bound again"),
        }?;
        self.made(&bound).ok_or_else(|| error!(Internal, "{self:?} binds another function than it did"))
    }

    /// Binding may put casts and other calls around the one that is wanted.
    fn made(&self, bound: &Expr) -> Option<Function> {
        match &bound.op {
            Op::Call(function) if *function.recipe == *self => Some(function.clone()),
            _ => bound.args.iter().find_map(|arg| self.made(arg)),
        }
    }
}
