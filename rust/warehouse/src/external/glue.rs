//! External schemas whose tables are in the AWS Glue Data Catalog.

use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use columnar::{Field, Result, bail, error};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use spectrum::hive;

use super::named_role;
use crate::catalog::{Definition, ExternalDefinition, ExternalSource, Kind, Object, Partition, partition_changes};
use crate::statement::Context;

/// Makes requests to Glue. `slicehouse.glue` describes the operations and their JSON.
pub trait Glue: Send + Sync {
    fn call(&self, operation: &str, request: &str) -> Result<String>;
}

#[derive(Serialize, Deserialize, PartialEq, Hash)]
struct GlueTable {
    name: String,
    columns: Vec<(String, String)>,
    partition_keys: Vec<(String, String)>,
    input_format: String,
    output_format: String,
    serde: String,
    serde_properties: BTreeMap<String, String>,
    location: String,
    properties: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize, Hash)]
struct GluePartition {
    values: Vec<String>,
    location: String,
}

impl GluePartition {
    /// In one spelling, so that `month=01` is found as 1.
    fn key(&self, keys: &[Field]) -> Vec<Option<String>> {
        let value = |(text, key): (&String, &Field)| {
            let text = Some(text.clone()).filter(|text| text != hive::NULL);
            hive::value_of(text.as_deref(), key).map_or(text, |value| hive::text_of(&value, key.ty))
        };
        self.values.iter().zip(keys).map(value).collect()
    }
}

impl GlueTable {
    fn new(name: &str, external: &ExternalDefinition) -> Self {
        let [columns, partition_keys] = [external.stored(), external.keys()].map(|columns| {
            columns.iter().map(|column| (column.field.name.clone(), column.field.hive_type().to_string())).collect()
        });
        let [serde_properties, properties] =
            [&external.serde_properties, &external.properties].map(|pairs| pairs.iter().cloned().collect());
        let [input_format, output_format, serde, location] =
            [&external.input_format, &external.output_format, &external.serde, &external.location].map(String::clone);
        Self {
            name: name.into(),
            columns,
            partition_keys,
            input_format,
            output_format,
            serde,
            serde_properties,
            location,
            properties,
        }
    }

    fn definition(self) -> Result<ExternalDefinition> {
        let fields = |columns: &[(String, String)]| {
            let field = |(name, ty): &(String, String)| {
                sql::types::parse_external_type(&name.to_lowercase(), ty, true)
                    .map_err(|cause| cause.within(format_args!("column \"{name}\" of Glue's table \"{}\"", self.name)))
            };
            columns.iter().map(field).collect::<Result<Vec<Field>>>()
        };
        let (stored, keys) = (fields(&self.columns)?, fields(&self.partition_keys)?);
        let Self { input_format, output_format, serde, location, .. } = self;
        let (serde_properties, properties) =
            (self.serde_properties.into_iter().collect(), self.properties.into_iter().collect());
        let mut external = ExternalDefinition {
            input_format,
            output_format,
            serde,
            serde_properties,
            location,
            properties,
            ..Default::default()
        };
        external.set_columns(stored, keys);
        Ok(external)
    }
}

pub(crate) struct Database {
    glue: Arc<dyn Glue>,
    source: ExternalSource,
}

impl Database {
    fn call<T: DeserializeOwned>(&self, operation: &str, mut request: Value) -> Result<T> {
        let ExternalSource { database, region, role, catalog_role, catalog_id, .. } = &self.source;
        let role = named_role(catalog_role.as_deref()).or(named_role(role.as_deref()));
        for (key, value) in [
            ("database", json!(database)),
            ("region", json!(region)),
            ("role", json!(role)),
            ("catalog_id", json!(catalog_id)),
        ] {
            request[key] = value;
        }
        serde_json::from_str(&self.glue.call(operation, &request.to_string())?)
            .map_err(|cause| error!(Operational, "Glue's reply to {operation} cannot be read: {cause}"))
    }

    pub fn require(&self, create: bool) -> Result<()> {
        if create {
            return self.call("create_database", json!({}));
        } else if !self.call::<bool>("has_database", json!({}))? {
            bail!(
                Programming,
                "Glue has no database \"{}\"; add CREATE EXTERNAL DATABASE IF NOT EXISTS to make it",
                self.source.database
            );
        }
        Ok(())
    }

    pub fn remove(&self) -> Result<()> {
        self.call("drop_database", json!({}))
    }

    pub fn drop_table(&self, name: &str) -> Result<()> {
        self.call("drop_table", json!({ "name": name }))
    }

    /// Its id and version are hashes, of its name and of all that Glue said.
    fn object(&self, schema: &Object, table: GlueTable, with_partitions: bool) -> Result<Arc<Object>> {
        let wanted = with_partitions && !table.partition_keys.is_empty();
        let partitions: Vec<GluePartition> =
            if wanted { self.call("partitions", json!({ "name": table.name }))? } else { Vec::new() };
        let mut hasher = DefaultHasher::new();
        (schema.id, &table.name).hash(&mut hasher);
        let id = hasher.finish() as u32 | 1 << 31;
        (schema.version, &table, &partitions).hash(&mut hasher);
        let (name, mut external) = (table.name.clone(), table.definition()?);
        let keys = external.key_fields();
        external.partitions = partitions
            .into_iter()
            .map(|own| Arc::new(Partition { values: own.key(&keys), location: own.location }))
            .collect();
        external.partitions.sort();
        Ok(Object::new(
            id,
            hasher.finish(),
            Definition::new(Some(schema.id), &name, Kind::ExternalTable(external)),
            Default::default(),
            0,
        ))
    }

    pub fn table(&self, schema: &Object, name: &str) -> Result<Option<Arc<Object>>> {
        self.call::<Option<GlueTable>>("table", json!({ "name": name }))?
            .map(|table| self.object(schema, table, true))
            .transpose()
    }

    /// Leaves out the tables with a type that cannot be read.
    pub fn tables(&self, schema: &Object, with_partitions: bool) -> Result<Vec<Arc<Object>>> {
        let tables = self
            .call::<Vec<GlueTable>>("tables", json!({}))?
            .into_iter()
            .map(|table| self.object(schema, table, with_partitions));
        tables
            .filter(|table| table.as_ref().err().is_none_or(|cause| cause.kind() == columnar::ErrorKind::Operational))
            .collect()
    }

    pub fn save(&self, name: &str, old: Option<&ExternalDefinition>, new: &ExternalDefinition) -> Result<()> {
        let table = GlueTable::new(name, new);
        match old.map(|old| GlueTable::new(name, old)) {
            None => self.call("create_table", json!({ "table": table }))?,
            Some(old) if old != table => self.call("update_table", json!({ "table": table }))?,
            Some(_) => {}
        }
        let (gone, added) = partition_changes(old.map_or(&[], |old| &old.partitions), &new.partitions);
        let (moved, added): (Vec<_>, Vec<_>) =
            added.into_iter().partition(|partition| old.is_some_and(|old| old.search(&partition.values).is_ok()));
        let gone: Vec<_> = gone.into_iter().filter(|partition| new.search(&partition.values).is_err()).collect();
        let stored: Vec<GluePartition> =
            if gone.len() + moved.len() > 0 { self.call("partitions", json!({ "name": name }))? } else { Vec::new() };
        let keys = new.key_fields();
        let spellings: HashMap<_, _> = stored.into_iter().map(|own| (own.key(&keys), own.values)).collect();
        for (operation, partitions) in
            [("drop_partitions", gone), ("update_partitions", moved), ("add_partitions", added)]
        {
            let spelled = |partition: &&Partition| GluePartition {
                values: spellings.get(&partition.values).cloned().unwrap_or_else(|| {
                    partition.values.iter().map(|value| value.clone().unwrap_or(hive::NULL.into())).collect()
                }),
                location: partition.location.clone(),
            };
            if !partitions.is_empty() {
                self.call::<()>(
                    operation,
                    json!({ "name": name, "partitions": partitions.iter().map(spelled).collect::<Vec<_>>() }),
                )?;
            }
        }
        Ok(())
    }
}

impl Context<'_> {
    /// `None` if the schema's tables are in the warehouse's own catalog.
    pub(super) fn glue_database(&self, source: &ExternalSource) -> Result<Option<Database>> {
        let unreachable = || {
            error!(
                Programming,
                "the external database \"{}\" is in Glue; connect with catalog=\"glue\"", source.database
            )
        };
        source
            .in_glue
            .then(|| {
                Ok(Database { glue: self.environment.glue.clone().ok_or_else(unreachable)?, source: source.clone() })
            })
            .transpose()
    }

    pub fn glue_of(&self, schema: Option<&Object>) -> Result<Option<Database>> {
        schema.and_then(Object::external_source).map_or(Ok(None), |source| self.glue_database(source))
    }
}
