//! What a warehouse holds: schemas, tables and views.

mod database;
mod definition;
mod encodings;
mod external;
mod lock;
mod store;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use definition::*;
pub use encodings::{check_encoding, stored_encoding};
pub use external::*;
pub use lock::Lock;
use storage::{Contents, HotTable};
pub use store::{Snapshot, Store};

pub type Id = u32;
pub type Objects = BTreeMap<Id, Arc<Object>>;

pub const PUBLIC_SCHEMA: Id = 2200;
/// Holds a session's temporary objects, and is in no stored catalog.
pub const TEMPORARY_SCHEMA: Id = 1;

/// One version of a schema, table or view.
#[derive(Debug)]
pub struct Object {
    pub id: Id,
    /// Random, so that no other version of it has the same, in any copy of the warehouse.
    pub version: u64,
    pub definition: Definition,
    /// For a hot table.
    pub table: Option<Arc<HotTable>>,
}

impl Object {
    pub fn new(id: Id, version: u64, definition: Definition, contents: Contents, slices: usize) -> Arc<Self> {
        let table = definition
            .as_table()
            .map(|table| Arc::new(HotTable::new(Arc::new(table.layout(id, &definition.name, slices)), contents)));
        Arc::new(Self { id, version, definition, table })
    }

    pub fn name(&self) -> &str {
        &self.definition.name
    }

    pub fn is_temporary(&self) -> bool {
        self.definition.schema == Some(TEMPORARY_SCHEMA)
    }

    pub fn external(&self) -> Option<&ExternalDefinition> {
        if let Kind::ExternalTable(external) = &self.definition.kind { Some(external) } else { None }
    }

    pub fn external_source(&self) -> Option<&ExternalSource> {
        if let Kind::ExternalSchema(source) = &self.definition.kind { Some(source) } else { None }
    }

    pub fn contents(&self) -> Contents {
        self.table.as_ref().map(|table| (*table.contents).clone()).unwrap_or_default()
    }

    /// The definition and the rows of a hot table.
    pub fn hot(&self) -> columnar::Result<(&TableDefinition, &Arc<HotTable>)> {
        let hot = self.definition.as_table().zip(self.table.as_ref());
        hot.ok_or_else(|| {
            columnar::error!(
                Programming,
                "\"{}\" is {}, and this needs an ordinary table",
                self.name(),
                self.definition.kind.described()
            )
        })
    }
}
