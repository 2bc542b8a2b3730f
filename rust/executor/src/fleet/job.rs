//! The messages between the leader and a worker.

use std::collections::HashMap;
use std::sync::Arc;

use columnar::Batch;
use expr::{Column, Expr, ValueSet};
use plan::Node;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::{ScanRows, SliceRows};

#[derive(Serialize, Deserialize)]
pub(super) enum Operator {
    /// Of the fragment's next table.
    Scan {
        is_external: bool,
        columns: Vec<(Column, usize)>,
        filters: Vec<Expr>,
    },
    /// A join's right side, which the leader has run.
    Broadcast(Vec<Column>, Vec<Batch>),
    Other(Node, Vec<Operator>),
}

/// What all fragments of a scan have in common.
#[derive(Serialize, Deserialize)]
pub struct Job {
    pub(super) top: Operator,
    pub(super) outputs: Vec<Column>,
    /// Of the joins that stay at the leader.
    pub(super) join_keys: HashMap<u64, Arc<ValueSet>>,
}

/// A share of each table that the job scans.
#[derive(Serialize, Deserialize)]
pub struct Fragment(pub(super) Vec<ByteBuf>);

#[derive(Default, Serialize, Deserialize)]
pub(super) struct ScanCounts {
    pub rows: SliceRows<ScanRows>,
    pub files: u64,
    pub splits: u64,
    pub bytes: u64,
    pub skipped_blocks: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Reply {
    pub batches: Vec<Batch>,
    /// For each node that the worker ran, the rows that it gave.
    pub(super) steps: Vec<Option<SliceRows>>,
    pub(super) scans: Vec<ScanCounts>,
}
