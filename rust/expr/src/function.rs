//! Functions bound to their argument types, and helpers that build their kernels.

use std::fmt;
use std::sync::Arc;

use arrow::buffer::NullBuffer;
use columnar::select::{map, min_max, positions};
use columnar::{Array, Layout, Result, SqlType, StringsBuilder, Vector, bail, error};

use crate::cast::{CastMode, cast};
use crate::decimal::out_of_range;
use crate::recipe::{Binder, Recipe};
use crate::{Expr, Op};

/// Takes flat or constant arguments and the number of rows.
type Kernel = dyn Fn(&[Vector], usize) -> Result<Array> + Send + Sync;

/// Gives what the kernel would, but for its NULLs; or `None` where the values call for the kernel's care.
type Shortcut = dyn Fn(&[Vector]) -> Option<Array> + Send + Sync;

/// Two calls are the same if their names, types and arguments are, so a kernel may depend on nothing else.
/// A volatile call is the same only as its own copies.
#[derive(Clone)]
pub struct Function {
    name: Arc<str>,
    returns: SqlType,
    pub(crate) kernel: Arc<Kernel>,
    pub(crate) recipe: Arc<Recipe>,
    /// For a volatile call, what tells it from others.
    pub(crate) instance: Option<u64>,
    pub(crate) may_fail: bool,
    /// Whether any NULL argument makes it NULL.
    pub(crate) strict: bool,
    /// Whether it takes, and may give, decimals of over 19 digits in 64 bits.
    pub(crate) either_width: bool,
    /// See [`Call::by_grain`].
    pub(crate) grain: Option<i64>,
}

impl Function {
    pub fn name(&self) -> &str {
        &self.name
    }
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name && self.returns == other.returns && self.instance == other.instance
    }
}

columnar::packed_as!(
    Function,
    (Arc<Recipe>, Option<u64>),
    |function| (function.recipe.clone(), function.instance),
    |(recipe, instance)| Ok(Function { instance, ..recipe.follow()? })
);

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

/// The rows in which any argument is NULL.
pub(crate) fn any_null(args: &[Vector], rows: usize) -> Option<NullBuffer> {
    args.iter().fold(None, |nulls, arg| match arg {
        Vector::Constant(value, _) if !value.is_valid(0) => Some(NullBuffer::new_null(rows)),
        Vector::Constant(..) => nulls,
        _ => NullBuffer::union(nulls.as_ref(), arg.entries().nulls.as_ref()),
    })
}

/// The one value of a constant of either width that is not NULL.
pub(crate) fn constant_exact(arg: &Vector) -> Option<i128> {
    if let Vector::Constant(value, _) = arg { value.value(0).as_exact() } else { None }
}

/// A function of floats, if all that it gives is finite.
pub(crate) fn finite_floats(arg: &Vector, compute: impl Fn(f64) -> f64) -> Option<Array> {
    let results = map(arg.flat().floats(), compute);
    positions(&results, |result| !result.is_finite()).is_empty().then(|| results.into())
}

/// The whole part of a float whose size is known to be below 2^62. Unlike `as`, it runs in vector lanes.
#[inline(always)]
pub(crate) fn whole_part(value: f64) -> i64 {
    const LIMIT: f64 = (1u64 << 62) as f64;
    let above = if value > -LIMIT { value } else { -LIMIT };
    // SAFETY: the comparisons leave a number within the limit, even of NaN.
    unsafe { if above < LIMIT { above } else { LIMIT }.to_int_unchecked() }
}

/// The values, if none is `limit` or more from zero.
pub(crate) fn ints_below(arg: &Vector, limit: u64) -> Option<Array> {
    arg.flat().narrowed().filter(|values| {
        let (least, greatest) = min_max(values.ints());
        least.unsigned_abs().max(greatest.unsigned_abs()) < limit
    })
}

/// One row of arguments, none of them NULL.
pub(crate) struct Row<'a> {
    /// Each array with a mask for the row number, which is 0 for a constant.
    args: &'a [(&'a Array, usize)],
    row: usize,
}

impl<'a> Row<'a> {
    #[inline(always)]
    fn at(&self, arg: usize) -> (&'a Array, usize) {
        (self.args[arg].0, self.row & self.args[arg].1)
    }

    pub fn arity(&self) -> usize {
        self.args.len()
    }

    #[inline(always)]
    pub fn int(&self, arg: usize) -> i64 {
        let (array, row) = self.at(arg);
        array.ints()[row]
    }

    #[inline(always)]
    pub fn exact(&self, arg: usize) -> i128 {
        let (array, row) = self.at(arg);
        array.exact(row)
    }

    #[inline(always)]
    pub fn float(&self, arg: usize) -> f64 {
        let (array, row) = self.at(arg);
        array.floats()[row]
    }

    #[inline(always)]
    pub fn text(&self, arg: usize) -> &'a str {
        let (array, row) = self.at(arg);
        array.strings().get(row)
    }

    #[inline(always)]
    pub fn int_or(&self, arg: usize, default: i64) -> i64 {
        if arg < self.arity() { self.int(arg) } else { default }
    }

    pub fn text_or(&self, arg: usize, default: &'a str) -> &'a str {
        if arg < self.arity() { self.text(arg) } else { default }
    }
}

/// As a [`Row`] holds them.
fn operands(args: &[Vector]) -> Vec<(&Array, usize)> {
    args.iter().map(|arg| (arg.entries(), if matches!(arg, Vector::Constant(..)) { 0 } else { usize::MAX })).collect()
}

/// Calls `visit` for every row, with `None` where an argument is NULL. It answers whether the result is valid.
#[inline]
fn for_each_row(
    args: &[Vector],
    rows: usize,
    mut visit: impl FnMut(Option<&Row>) -> Result<bool>,
) -> Result<Vec<usize>> {
    let (nulls, args) = (any_null(args, rows), operands(args));
    let mut null_rows = Vec::new();
    for row in 0..rows {
        let valid = nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
        if !visit(valid.then_some(&Row { args: &args, row }))? {
            null_rows.push(row);
        }
    }
    Ok(null_rows)
}

pub(crate) fn map_numbers<T: Default>(
    args: &[Vector],
    rows: usize,
    compute: impl Fn(&Row) -> Result<Option<T>>,
) -> Result<Array>
where
    Array: From<Vec<T>>,
{
    let mut values = Vec::with_capacity(rows);
    let null_rows = for_each_row(args, rows, |row| {
        let value = row.map(&compute).transpose()?.flatten();
        let valid = value.is_some();
        values.push(value.unwrap_or_default());
        Ok(valid)
    })?;
    Ok(Array::from(values).nullify(null_rows))
}

/// Computes unscaled values, and checks that they fit `ty`.
pub(crate) fn map_exact(
    args: &[Vector],
    rows: usize,
    ty: SqlType,
    compute: &dyn Fn(&Row) -> Result<Option<i128>>,
) -> Result<Array> {
    let (least, greatest) = ty.range();
    let checked =
        |row: &Row| compute(row)?.filter(|value| (least..=greatest).contains(value)).ok_or_else(|| out_of_range(ty));
    match ty.layout() {
        Layout::Wide => map_numbers(args, rows, |row| Ok(Some(checked(row)?))),
        _ => map_numbers(args, rows, |row| Ok(Some(checked(row)? as i64))),
    }
}

/// What a text kernel returns: nothing, or whether the result is not NULL.
pub(crate) trait Validity {
    fn is_valid(&self) -> bool;
}

impl Validity for () {
    fn is_valid(&self) -> bool {
        true
    }
}

impl Validity for bool {
    fn is_valid(&self) -> bool {
        *self
    }
}

fn map_texts(args: &[Vector], rows: usize, write: &dyn Fn(&Row, &mut String) -> Result<bool>) -> Result<Array> {
    let mut texts = StringsBuilder::with_capacity(rows);
    let mut text = String::new();
    let null_rows = for_each_row(args, rows, |row| {
        text.clear();
        let valid = row.map(|row| write(row, &mut text)).transpose()?.unwrap_or(false);
        texts.push(&text);
        Ok(valid)
    })?;
    Ok(Array::from(texts.finish()).nullify(null_rows))
}

/// A call being bound. Its builders give NULL where any argument is NULL, except [`Call::kernel`].
pub(crate) struct Call {
    pub name: Arc<str>,
    pub args: Vec<Expr>,
    recipe: Arc<Recipe>,
    volatile: bool,
    may_fail: bool,
    strict: bool,
    either_width: bool,
    grain: Option<i64>,
    shortcut: Option<Box<Shortcut>>,
}

impl Call {
    pub fn new(name: &str, binder: Binder, args: Vec<Expr>) -> Self {
        let recipe = Arc::new(Recipe::new(binder, &args));
        Self {
            name: name.into(),
            args,
            recipe,
            volatile: false,
            may_fail: true,
            strict: true,
            either_width: false,
            grain: None,
            shortcut: None,
        }
    }

    pub fn named(self, name: &str) -> Self {
        Self { name: name.into(), ..self }
    }

    pub fn volatile(self) -> Self {
        Self { volatile: true, ..self }
    }

    pub fn skips_nulls(self) -> Self {
        Self { strict: false, ..self }
    }

    pub fn in_either_width(self) -> Self {
        Self { either_width: true, ..self }
    }

    /// A way through a whole batch in vector lanes, which is tried first. It must give a value for each row.
    pub fn shortcut(self, shortcut: impl Fn(&[Vector]) -> Option<Array> + Send + Sync + 'static) -> Self {
        Self { shortcut: Some(Box::new(shortcut)), ..self }
    }

    /// For a call whose result, where all its arguments but one integer are constant, is the same from each multiple
    /// of `grain` up to the next.
    pub fn by_grain(self, grain: impl Into<Option<i64>>) -> Self {
        Self { grain: grain.into(), ..self }
    }

    pub fn never_fails(self) -> Self {
        Self { may_fail: false, ..self }
    }

    pub fn mismatch(&self) -> columnar::Error {
        let types: Vec<_> = self.args.iter().map(|arg| arg.ty.name()).collect();
        match types.as_slice() {
            [left, right] if !self.name.starts_with(char::is_alphabetic) => {
                error!(Programming, "operator does not exist: {left} {} {right}", self.name)
            }
            _ => error!(Programming, "function {}({}) does not exist", self.name, types.join(", ")),
        }
    }

    pub fn ty(&self, arg: usize) -> Result<SqlType> {
        self.args.get(arg).map(|arg| arg.ty).ok_or_else(|| self.mismatch())
    }

    pub fn takes(self, required: &[SqlType]) -> Result<Self> {
        self.takes_optional(required, &[])
    }

    /// Converts the arguments as Redshift does without being asked.
    pub fn takes_optional(mut self, required: &[SqlType], optional: &[SqlType]) -> Result<Self> {
        let mut pairs = self.args.iter().zip(required.iter().chain(optional));
        if !(required.len()..=required.len() + optional.len()).contains(&self.args.len())
            || !pairs.all(|(arg, &ty)| crate::cast::is_implicit(arg.ty, ty))
        {
            return Err(self.mismatch());
        }
        let convert = |(arg, &ty): (Expr, &SqlType)| match ty {
            SqlType::TEXT => crate::cast::to_varchar(arg),
            _ => cast(arg, ty, CastMode::Assign),
        };
        self.args = self.args.into_iter().zip(required.iter().chain(optional)).map(convert).collect::<Result<_>>()?;
        Ok(self)
    }

    /// The text of an argument that must be a constant.
    pub fn constant_text(&self, arg: usize) -> Result<&str> {
        match self.args.get(arg).ok_or_else(|| self.mismatch())?.as_literal().and_then(|value| value.as_text()) {
            Some(text) => Ok(text),
            None => bail!(Programming, "argument {} of {} must be a string constant", arg + 1, self.name),
        }
    }

    pub fn kernel(
        self,
        returns: SqlType,
        kernel: impl Fn(&[Vector], usize) -> Result<Array> + Send + Sync + 'static,
    ) -> Expr {
        self.finish(returns, Arc::new(kernel))
    }

    fn finish(self, returns: SqlType, careful: Arc<Kernel>) -> Expr {
        let kernel: Arc<Kernel> = match self.shortcut {
            Some(shortcut) => Arc::new(move |args, rows| match shortcut(args) {
                Some(results) => Ok(results.with_nulls(any_null(args, rows))),
                None => careful(args, rows),
            }),
            None => careful,
        };
        let function = Function {
            name: self.name,
            returns,
            kernel,
            recipe: self.recipe,
            instance: self.volatile.then(rand::random),
            may_fail: self.may_fail,
            strict: self.strict,
            either_width: self.either_width,
            grain: self.grain,
        };
        Expr::new(Op::Call(function), self.args, returns)
    }

    pub fn ints<R: Into<Option<i64>>>(
        self,
        returns: SqlType,
        compute: impl Fn(&Row) -> Result<R> + Send + Sync + 'static,
    ) -> Expr {
        self.kernel(returns, move |args, rows| map_numbers(args, rows, |row| compute(row).map(Into::into)))
    }

    pub fn booleans(self, test: impl Fn(&Row) -> Result<bool> + Send + Sync + 'static) -> Expr {
        self.ints(SqlType::Boolean, move |row| test(row).map(i64::from))
    }

    pub fn floats(self, returns: SqlType, compute: impl Fn(&Row) -> Result<f64> + Send + Sync + 'static) -> Expr {
        self.kernel(returns, move |args, rows| map_numbers(args, rows, |row| compute(row).map(Some)))
    }

    /// `compute` gives `None` for an overflow.
    pub fn exacts(
        self,
        returns: SqlType,
        compute: impl Fn(&Row) -> Result<Option<i128>> + Send + Sync + 'static,
    ) -> Expr {
        self.kernel(returns, move |args, rows| map_exact(args, rows, returns, &compute))
    }

    /// `write` is given an empty string.
    pub fn texts<R: Validity>(
        self,
        returns: SqlType,
        write: impl Fn(&Row, &mut String) -> Result<R> + Send + Sync + 'static,
    ) -> Expr {
        self.kernel(returns, move |args, rows| map_texts(args, rows, &|row, out| Ok(write(row, out)?.is_valid())))
    }

    /// For functions whose result is a part of their first argument, which `part` is given.
    pub fn substrings(self, part: impl for<'a> Fn(&'a str, &Row) -> Result<&'a str> + Send + Sync + 'static) -> Expr {
        let returns = self.args[0].ty;
        self.kernel(returns, move |args, rows| {
            let (nulls, operands, mut next, mut outcome) = (any_null(args, rows), operands(args), 0, Ok(()));
            let parts = args[0].flat().strings().parts(|text| {
                let row = Row { args: &operands, row: next };
                next += 1;
                let is_wanted = outcome.is_ok() && nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row.row));
                if is_wanted { part(text, &row).map_err(|cause| outcome = Err(cause)).unwrap_or("") } else { "" }
            });
            outcome.map(|()| Array::from(parts).with_nulls(nulls))
        })
    }
}
