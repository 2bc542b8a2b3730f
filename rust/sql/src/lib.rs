//! Redshift's SQL: parsing statements, and binding queries into typed plans.

pub mod bind;
mod dialect;
pub mod parse;
pub mod statement;
pub mod types;

pub use sqlparser::ast;
