//! Typed scalar expressions with Redshift's semantics: building them, and evaluating them on encoded vectors.

pub mod arithmetic;
pub mod calendar;
pub mod cast;
pub mod coerce;
pub mod compare;
pub mod decimal;
mod display;
mod evaluate;
mod expr;
mod function;
mod grain;
pub mod library;
pub mod nested;
mod prune;
mod recipe;
pub mod text;
mod value_set;
pub mod zone;

pub use evaluate::Evaluator;
pub use expr::{Column, Comparison, Expr, Op};
pub use function::Function;
pub use prune::ZonePruner;
pub use value_set::ValueSet;
