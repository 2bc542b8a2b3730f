//! External schemas and tables as the catalog stores them. They are part of the stored format.

use std::collections::HashSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{ColumnDefinition, Id};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ExternalSource {
    pub database: String,
    pub region: Option<String>,
    pub role: Option<String>,
    pub catalog_role: Option<String>,
    pub catalog_id: Option<String>,
    /// Whether its tables are in Glue, and not in the warehouse.
    pub in_glue: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ExternalDefinition {
    /// Those of the files, and then so many partition keys.
    pub columns: Vec<ColumnDefinition>,
    pub partition_keys: usize,
    /// Hive's classes.
    pub input_format: String,
    pub output_format: String,
    pub serde: String,
    pub serde_properties: Vec<(String, String)>,
    pub location: String,
    pub properties: Vec<(String, String)>,
    pub offloaded: Option<Offloaded>,
    /// In order. Each is a row of its own in the catalog, so that adding one does not rewrite the rest.
    #[serde(skip)]
    pub partitions: Vec<Arc<Partition>>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Partition {
    pub values: Vec<Option<String>>,
    pub location: String,
}

/// For a table that holds a hot table's old rows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Offloaded {
    pub table: Id,
    /// The runs that were committed, in order.
    runs: Vec<u64>,
}

impl Offloaded {
    pub fn new(table: Id) -> Self {
        Self { table, runs: Vec::new() }
    }

    /// Counts a run as committed, and gives the start of its files' names.
    pub fn add_run(&mut self, run: u64) -> String {
        self.runs.push(run);
        format!("offload_{}_{run}", self.table)
    }

    /// The run of a file, or of the hidden draft of one.
    pub fn run_of(&self, url: &str) -> Option<u64> {
        let name = url.rsplit('/').next()?.trim_start_matches('.');
        name.strip_prefix(&format!("offload_{}_", self.table))?.split('_').next()?.parse().ok()
    }

    /// Whether a file is of a run that this table does not list.
    pub fn ignores(&self, url: &str) -> bool {
        self.run_of(url).is_some_and(|run| self.runs.binary_search(&run).is_err())
    }
}

impl ExternalDefinition {
    pub fn stored(&self) -> &[ColumnDefinition] {
        &self.columns[..self.columns.len() - self.partition_keys]
    }

    pub fn keys(&self) -> &[ColumnDefinition] {
        &self.columns[self.stored().len()..]
    }
}

pub fn lookup<'a>(pairs: &'a [(String, String)], key: &str) -> Option<&'a str> {
    pairs.iter().rfind(|(known, _)| known == key).map(|(_, value)| value.as_str())
}

/// The partitions that only the old version of a table has, and those that only the new one has.
pub fn partition_changes<'a>(
    old: &'a [Arc<Partition>],
    new: &'a [Arc<Partition>],
) -> (Vec<&'a Partition>, Vec<&'a Partition>) {
    let same = |(a, b): &(&Arc<Partition>, &Arc<Partition>)| Arc::ptr_eq(a, b);
    let head = old.iter().zip(new).take_while(same).count();
    let tail = old[head..].iter().rev().zip(new[head..].iter().rev()).take_while(same).count();
    let [old, new] = [old, new].map(|all| &all[head..all.len() - tail]);
    let only = |own: &'a [Arc<Partition>], other: &[Arc<Partition>]| {
        let other: HashSet<_> = other.iter().map(Arc::as_ptr).collect();
        own.iter().filter(|partition| !other.contains(&Arc::as_ptr(partition))).map(Arc::as_ref).collect()
    };
    (only(old, new), only(new, old))
}
