//! Making, changing and dropping external tables, in the warehouse's catalog or in Glue.

use std::sync::Arc;

use columnar::{Result, bail, error};
use spectrum::{Format, Hints, Layout, hive};
use sql::statement::{Alteration, CreateExternalTable, ExternalSchema, Storage};

use super::anchored;
use super::formats::{CSV_SERDE, JSON_SERDE, check_spelling};
use crate::Outcome;
use crate::catalog::{
    ColumnDefinition, Definition, ExternalDefinition, ExternalSource, Kind, Object, Partition, lookup,
};
use crate::resolve::split_name;
use crate::statement::Context;

impl ExternalDefinition {
    fn check(&self) -> Result<()> {
        crate::ddl::check_columns(self.columns.iter().map(|column| &column.field))?;
        if self.stored().is_empty() {
            bail!(Programming, "an external table needs a column that is not a partition key");
        } else if let Some(key) = self.keys().iter().find(|key| key.field.shape.is_some()) {
            bail!(Programming, "the partition key \"{}\" cannot be nested", key.field.name);
        }
        self.description("").map(drop)
    }

    pub(super) fn set_columns(&mut self, stored: Vec<columnar::Field>, keys: Vec<columnar::Field>) {
        (self.partition_keys, self.columns) = (keys.len(), ColumnDefinition::all_plain(stored.into_iter().chain(keys)));
    }

    pub(super) fn set_property(&mut self, key: &str, value: String) {
        self.properties.retain(|(known, _)| known != key);
        self.properties.push((key.into(), value));
    }
}

impl Context<'_> {
    pub fn external_source(&self, written: &ExternalSchema) -> Result<ExternalSource> {
        let ExternalSchema { database, region, role, catalog_role, catalog_id, creates_database } = written.clone();
        let source = ExternalSource {
            database,
            region,
            role,
            catalog_role,
            catalog_id,
            in_glue: self.environment.glue.is_some(),
        };
        if let Some(database) = self.glue_database(&source)? {
            database.require(creates_database)?;
        }
        Ok(source)
    }

    pub fn create_external_table(&mut self, create: &CreateExternalTable) -> Result<Outcome> {
        self.outside_block("CREATE EXTERNAL TABLE")?;
        let (schema, name) = split_name(&create.name)?;
        let schema =
            schema.map(|schema| self.schema(schema)).transpose()?.filter(|schema| schema.external_source().is_some());
        let schema = schema.ok_or_else(|| {
            error!(
                Programming,
                "an external table must be named with an external schema; make one with CREATE EXTERNAL SCHEMA"
            )
        })?;
        match self.find_relation(&create.name)? {
            Some(_) if create.if_not_exists => return Ok(Outcome::command("CREATE EXTERNAL TABLE", 0)),
            Some(_) => bail!(Programming, "relation \"{name}\" already exists"),
            None => check_spelling(&create.properties)?,
        }
        let (serde_properties, properties) = (create.serde_properties.clone(), create.properties.clone());
        let mut external = ExternalDefinition {
            location: anchored(&create.location)?,
            serde_properties,
            properties,
            ..Default::default()
        };
        external
            .store_as(create.storage.as_ref().unwrap_or(&Storage::Named("textfile".into())), create.serde.as_deref())?;
        let mut rows = 0;
        match &create.query {
            Some(_) if !create.columns.is_empty() || !create.keys.is_empty() => {
                bail!(
                    Programming,
                    "CREATE EXTERNAL TABLE AS takes its columns from the query; name partition keys without types"
                )
            }
            Some(query) => rows = self.fill_new_table(&mut external, &schema, query, &create.key_names)?,
            None if !create.key_names.is_empty() => bail!(Programming, "each column of PARTITIONED BY needs a type"),
            None if create.columns.is_empty() => self.infer_definition(&mut external, &schema, create)?,
            None => external.set_columns(create.columns.clone(), create.keys.clone()),
        }
        self.add_external(&schema, name, external).map(|()| Outcome::command("CREATE EXTERNAL TABLE", rows))
    }

    pub(super) fn add_external(&mut self, schema: &Object, name: &str, external: ExternalDefinition) -> Result<()> {
        external.check()?;
        match self.glue_of(Some(schema))? {
            Some(database) => self.check_writable().and_then(|()| database.save(name, None, &external)),
            None => {
                self.transaction.create(Definition::new(Some(schema.id), name, Kind::ExternalTable(external))).map(drop)
            }
        }
    }

    pub(super) fn replace_external(&mut self, object: &Object, external: ExternalDefinition) -> Result<()> {
        external.check()?;
        if let Some(database) = self.glue_of(self.schema_of(object).as_deref())? {
            return self.check_writable().and_then(|()| database.save(object.name(), object.external(), &external));
        }
        let Definition { schema, name, comment, created, .. } = &object.definition;
        let definition = Definition {
            schema: *schema,
            name: name.clone(),
            comment: comment.clone(),
            created: *created,
            kind: Kind::ExternalTable(external),
        };
        self.transaction.put(object.id, definition, Default::default());
        Ok(())
    }

    /// Takes the columns, the partitions and, unless it is given, the format from the files.
    fn infer_definition(
        &self,
        external: &mut ExternalDefinition,
        schema: &Object,
        create: &CreateExternalTable,
    ) -> Result<()> {
        let is_given = create.storage.is_some() || create.serde.is_some();
        let mut hints = Vec::new();
        let mut hint =
            |name: &str, value: Option<&str>| hints.extend(value.map(|value| (name.to_owned(), value.to_owned())));
        let format = external.description("")?.format.name().to_ascii_lowercase();
        hint(
            "format",
            Some(format.as_str()).filter(|format| is_given && ["parquet", "orc", "avro", "json"].contains(format)),
        );
        hint("delimiter", external.property("field.delim").or(external.property("separatorChar")));
        hint("compression", external.property("compression_type").filter(|_| format != "parquet"));
        hint("encoding", external.property("serialization.encoding"));
        hint("null_as", external.property("serialization.null.format"));
        let found = spectrum::infer(&self.lake_of(Some(schema)), &external.location, &Hints::new(&hints)?, true)?;
        let Format::Text(text) = &found.format else {
            external.store_as(&Storage::Named(found.format.name().to_ascii_lowercase()), None)?;
            return external.adopt(found, create);
        };
        let mut set = |key: &str, value: String| {
            external
                .serde_properties
                .extend(lookup(&create.serde_properties, key).is_none().then(|| (key.into(), value)))
        };
        if let Layout::Json { outer_array, .. } = text.layout {
            set("strip.outer.array", outer_array.to_string());
            external.serde = create.serde.clone().unwrap_or(JSON_SERDE.into());
        } else if text.has_local_spelling() {
            bail!(
                Data,
                "the files spell numbers or dates in a local way, which an external table cannot record; read them with FROM '{}', or list the columns as text",
                create.location
            );
        } else {
            let is_csv = create
                .serde
                .as_ref()
                .map_or(lookup(&create.serde_properties, "field.delim").is_none(), |serde| serde == CSV_SERDE);
            set(if is_csv { "separatorChar" } else { "field.delim" }, char::from(text.delimiter).into());
            set("serialization.null.format", String::new());
            external.serde = if is_csv { CSV_SERDE.into() } else { external.serde.clone() };
            let header =
                external.property("skip.header.line.count").map_or(text.header_lines.to_string(), String::from);
            external.set_property("skip.header.line.count", header);
        }
        external.adopt(found, create)
    }

    pub fn alter_external_table(
        &mut self,
        object: &Object,
        mut external: ExternalDefinition,
        alteration: &Alteration,
    ) -> Result<()> {
        self.outside_block("ALTER TABLE of an external table")?;
        let (mut stored, keys) = (external.stored_fields(), external.key_fields());
        let position = |name: &str| match object.definition.position(name)? {
            position if position < external.stored().len() => Ok(position),
            _ => bail!(Programming, "column \"{name}\" is a partition key, which cannot be dropped or renamed"),
        };
        match alteration {
            Alteration::RenameColumn(old, new) => stored[position(old)?].name = new.clone(),
            Alteration::DropColumn { name, .. } => drop(stored.remove(position(name)?)),
            Alteration::AddColumn(column) if column.is_plain() => {
                stored.push(columnar::Field::new(&column.name, column.ty))
            }
            Alteration::AddExternalColumn(field) => stored.push(field.clone()),
            Alteration::SetLocation(location) => external.location = anchored(location)?,
            Alteration::SetFormat(storage) => external.store_as(storage, None)?,
            Alteration::SetProperties(properties) => {
                check_spelling(properties)?;
                properties.iter().for_each(|(key, value)| external.set_property(key, value.clone()));
            }
            other => self.alter_partitions(object, &mut external, other)?,
        }
        if matches!(
            alteration,
            Alteration::RenameColumn(..)
                | Alteration::DropColumn { .. }
                | Alteration::AddColumn(_)
                | Alteration::AddExternalColumn(_)
        ) {
            external.set_columns(stored, keys);
        }
        self.replace_external(object, external)
    }
}

impl ExternalDefinition {
    /// Declared partition keys win over those that the folders show, and leave the partitions to MSCK.
    fn adopt(&mut self, mut found: spectrum::Inferred, create: &CreateExternalTable) -> Result<()> {
        if !create.keys.is_empty() {
            found.columns.retain(|column| create.keys.iter().all(|key| key.name != column.name));
            self.set_columns(found.columns, create.keys.clone());
            return Ok(());
        }
        for partition in found.partitions.iter().filter(|_| !found.keys.is_empty()) {
            let values =
                partition.values.iter().zip(&found.keys).map(|(value, key)| hive::text_of(value, key.ty)).collect();
            let spectrum::Listing::Partition(location) = partition.listing.clone() else { continue };
            // Files beside the folders of other partitions would be read for both.
            if location.get(self.location.len()..).unwrap_or_default().matches('=').count() < found.keys.len() {
                bail!(Data, "the files under {location} are not all in folders of the same partition keys");
            }
            self.add_discovered(Arc::new(Partition { values, location }))?;
        }
        self.set_columns(found.columns, found.keys);
        Ok(())
    }
}
