//! The tree of relational operators that the binder builds, the planner rewrites and the executor runs.

mod aggregate;
mod build;
mod join;
mod tree;

pub use aggregate::{Aggregate, AggregateCall, AggregateFunction, Frame, Phase, WindowCall, WindowFunction};
pub use join::{Join, JoinKey, JoinKind, Movement};
pub use tree::{Definition, Mapping, Node, Plan, Scan, SortKey, Unnest};
