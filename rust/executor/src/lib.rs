//! Runs plans as pipelines: a scan pushes encoded batches through filters, projections and join probes into a sink.
//!
//! Opening a plan first runs whatever must finish before its rows can flow (hashed inputs, aggregations, sorts), each
//! as a pipeline of its own, and returns the pipeline that remains.

mod aggregate;
mod collect;
mod context;
pub mod fleet;
mod join;
mod keys;
mod memory;
mod open;
mod piles;
mod pipeline;
mod places;
mod profile;
mod scan;
mod sort;
mod spill;
mod steps;
mod top;
mod window;

pub use context::{Executor, Limits};
pub use memory::Memory;
pub use profile::{ScanReport, ScanRows, SliceRows, StepReport, WorkerReport};
