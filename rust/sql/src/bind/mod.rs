//! Resolves names and types, turning syntax into a plan.
//!
//! Aggregates, windows and subqueries are lifted out of expressions as they are met: each gets a column, and the
//! clause that owns the expression adds the operator that computes it. A subquery becomes a join whose right side
//! may still read the left's columns; the planner decorrelates it.

mod aggregate;
mod arrays;
mod dml;
mod expression;
mod from;
mod function;
mod grouping;
mod nested;
mod query;
mod reshape;
mod scope;
mod select;
mod series;
mod subquery;
mod window;

use std::sync::Arc;

pub use arrays::elements as array_elements;
use columnar::source::Table;
use columnar::{Field, Result, Shape, SqlType, bail};
pub use dml::{ChangePlan, Target, TargetColumn};
use expr::cast::{CastMode, cast};
use expr::{Column, Expr};
use plan::Plan;
use scope::Frame;

use crate::ast;
use crate::types::{TypeUse, parse_type};

/// How deep expressions and queries may nest, so that the stack holds.
const DEPTH_LIMIT: usize = 500;

/// What the binder needs to know of the warehouse and the session.
pub trait Catalog {
    /// A table or a view.
    fn relation(&self, name: &[String]) -> Result<Relation>;

    /// `from 'path'`, with the options after it.
    fn files(&self, location: &str, options: &[(String, String)]) -> Result<Relation>;

    /// The value of a function of the session, such as `current_schema`.
    fn session_value(&self, function: &str, args: &[Expr]) -> Result<Option<Expr>>;
}

/// A plan with named columns: a table, a view or a query.
#[derive(Clone)]
pub struct Relation {
    pub plan: Plan,
    pub columns: Vec<(String, Column)>,
    /// Columns that `*` leaves out.
    pub hidden: Vec<(String, Column)>,
    pub schema: Option<String>,
    pub shapes: Vec<(Column, Arc<Shape>)>,
    /// Whether its nested columns may be used whole, as JSON text.
    pub serializes: bool,
}

impl Relation {
    fn new(plan: Plan, columns: Vec<(String, Column)>) -> Self {
        Self { plan, columns, hidden: Vec::new(), schema: None, shapes: Vec::new(), serializes: true }
    }

    pub fn scan(table: Arc<dyn Table>) -> Self {
        let visible = table.visible_fields();
        let plan = Plan::scan(table.clone());
        let shapes = plan
            .columns()
            .into_iter()
            .zip(table.fields())
            .filter_map(|(column, field)| Some((column, field.shape.clone()?)))
            .collect();
        let mut columns: Vec<_> = plan.columns().into_iter().map(|column| (column.name.to_string(), column)).collect();
        Self { hidden: columns.split_off(visible), shapes, ..Self::new(plan, columns) }
    }

    pub fn outputs(&self) -> Vec<Column> {
        self.columns.iter().map(|(_, column)| column.clone()).collect()
    }

    pub fn fields(&self) -> Vec<Field> {
        let field = |(name, column): &(String, Column)| Field {
            name: name.clone(),
            ty: if column.ty == SqlType::Unknown { SqlType::Varchar(1) } else { column.ty },
            caseless: column.caseless,
            shape: None,
        };
        self.columns.iter().map(field).collect()
    }

    /// Gives the leading columns other names. `what` is for the error.
    pub fn rename(&mut self, names: impl ExactSizeIterator<Item = String>, what: &str) -> Result<()> {
        if names.len() > self.columns.len() {
            bail!(
                Programming,
                "\"{what}\" has {} columns available but {} columns specified",
                self.columns.len(),
                names.len()
            );
        }
        self.columns.iter_mut().zip(names).for_each(|((name, _), new)| *name = new);
        Ok(())
    }
}

/// A parameter's value, from its type's name and its text. Without a type it acts as a string literal.
pub fn parameter(ty: Option<&str>, text: Option<&str>) -> Result<Expr> {
    let value = Expr::literal(text, SqlType::Unknown);
    match ty.map(|ty| parse_type(ty, TypeUse::Cast)).transpose()? {
        Some(SqlType::Varbyte(_)) => expr::library::call("from_hex", vec![value]),
        // Without a precision, it has as many digits as it is written with.
        Some(_) if let (Some("numeric"), Some(digits)) = (ty, text) => expr::text::number::literal(digits.trim()),
        Some(ty) => cast(value, ty, CastMode::Assign),
        None => Ok(value),
    }
}

pub struct Binder<'a> {
    catalog: &'a dyn Catalog,
    parameters: &'a [Expr],
    /// The innermost query is last.
    frames: Vec<Frame>,
    common_tables: Vec<(String, query::CommonTable)>,
    depth: usize,
}

impl<'a> Binder<'a> {
    pub fn new(catalog: &'a dyn Catalog, parameters: &'a [Expr]) -> Self {
        Self { catalog, parameters, frames: Vec::new(), common_tables: Vec::new(), depth: 0 }
    }

    /// An expression that reads no table, such as a default.
    pub fn constant(&mut self, expr: &ast::Expr, clause: &'static str) -> Result<Expr> {
        self.within(Frame::new(Vec::new()), |binder| {
            let bound = binder.plain(expr, clause)?;
            if !bound.columns().is_empty() {
                bail!(Programming, "{clause} cannot use a subquery or a column");
            }
            Ok(bound)
        })
    }

    fn nested<T>(&mut self, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth >= DEPTH_LIMIT {
            bail!(Programming, "the statement is nested too deeply: the limit is {DEPTH_LIMIT} levels");
        }
        self.depth += 1;
        let bound = bind(self);
        self.depth -= 1;
        bound
    }
}

fn name_parts(name: &ast::ObjectName) -> Vec<String> {
    name.0.iter().filter_map(|part| Some(part.as_ident()?.value.clone())).collect()
}

/// The line and the column of a name in the SQL.
fn position(name: &ast::Ident) -> (u64, u64) {
    (name.span.start.line, name.span.start.column)
}
