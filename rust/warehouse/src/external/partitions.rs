//! Registering the partitions of an external table.

use std::sync::Arc;

use columnar::{Field, Result, bail};
use expr::cast::{CastMode, cast};
use spectrum::{Listing, hive, with_slash};
use sql::statement::{Alteration, PartitionSpec};

use super::anchored;
use crate::catalog::{ExternalDefinition, Object, Partition};
use crate::statement::Context;

type Values = Vec<Option<String>>;

impl ExternalDefinition {
    pub(super) fn stored_fields(&self) -> Vec<Field> {
        self.stored().iter().map(|column| column.field.clone()).collect()
    }

    pub(super) fn key_fields(&self) -> Vec<Field> {
        self.keys().iter().map(|key| key.field.clone()).collect()
    }

    /// Where the partition is, or where it belongs.
    pub(super) fn search(&self, values: &Values) -> Result<usize, usize> {
        self.partitions.binary_search_by(|known| known.values.cmp(values))
    }

    /// Registers a partition in its usual folder, unless it has a place already.
    pub(super) fn add_usual(&mut self, values: Values) {
        if let Err(at) = self.search(&values) {
            let location = with_slash(&self.location) + &hive::folders(&self.key_fields(), &values);
            self.partitions.insert(at, Arc::new(Partition { values, location }));
        }
    }

    /// Two folders may spell one value, and registering either would leave the other's rows out.
    pub(super) fn add_discovered(&mut self, partition: Arc<Partition>) -> Result<()> {
        match self.search(&partition.values) {
            Ok(at) => bail!(
                Data,
                "the folders {} and {} are the same partition",
                self.partitions[at].location,
                partition.location
            ),
            Err(at) => self.partitions.insert(at, partition),
        }
        Ok(())
    }
}

impl Context<'_> {
    fn partition_values(&self, keys: &[Field], spec: &PartitionSpec) -> Result<Values> {
        let value = |key: &Field| {
            let Some((_, written)) =
                spec.iter().find(|(name, _)| *name == key.name).filter(|_| spec.len() == keys.len())
            else {
                let names: Vec<_> = keys.iter().map(|key| key.name.as_str()).collect();
                bail!(
                    Programming,
                    "a PARTITION must give a value for each of the table's keys, and no other: {}",
                    names.join(", ")
                );
            };
            let value = self.bind(|binder| binder.constant(written, "PARTITION"))?;
            if value.as_literal().and_then(columnar::Value::as_text) == Some(hive::NULL) {
                return Ok(None);
            }
            let value = cast(value, key.ty, CastMode::Assign).and_then(|value| value.evaluate_constant());
            Ok(hive::text_of(
                &value.map_err(|cause| cause.within(format_args!("partition column \"{}\"", key.name)))?,
                key.ty,
            ))
        };
        keys.iter().map(value).collect()
    }

    pub(super) fn alter_partitions(
        &self,
        object: &Object,
        external: &mut ExternalDefinition,
        alteration: &Alteration,
    ) -> Result<()> {
        let keys = external.key_fields();
        let shown = |values: &Values| hive::folders(&keys, values).trim_end_matches('/').to_owned();
        let missing = |values: &Values| {
            columnar::error!(Programming, "the partition {} of \"{}\" does not exist", shown(values), object.name())
        };
        match alteration {
            Alteration::AddPartitions { .. }
            | Alteration::DropPartitions { .. }
            | Alteration::MovePartition(..)
            | Alteration::DiscoverPartitions
                if keys.is_empty() =>
            {
                bail!(Programming, "the table \"{}\" is not partitioned", object.name())
            }
            Alteration::AddPartitions { if_not_exists, partitions } => {
                for (spec, location) in partitions {
                    let values = self.partition_values(&keys, spec)?;
                    match (external.search(&values), location) {
                        (Ok(_), _) if *if_not_exists => {}
                        (Ok(_), _) => bail!(
                            Programming,
                            "the partition {} of \"{}\" already exists",
                            shown(&values),
                            object.name()
                        ),
                        (Err(at), Some(location)) => external
                            .partitions
                            .insert(at, Arc::new(Partition { values, location: anchored(location)? })),
                        (Err(_), None) => external.add_usual(values),
                    }
                }
            }
            Alteration::DropPartitions { if_exists, partitions } => {
                for spec in partitions {
                    let values = self.partition_values(&keys, spec)?;
                    match external.search(&values) {
                        Ok(at) => drop(external.partitions.remove(at)),
                        Err(_) if *if_exists => {}
                        Err(_) => return Err(missing(&values)),
                    }
                }
            }
            Alteration::MovePartition(spec, location) => {
                let values = self.partition_values(&keys, spec)?;
                let at = external.search(&values).map_err(|_| missing(&values))?;
                external.partitions[at] = Arc::new(Partition { values, location: anchored(location)? });
            }
            Alteration::DiscoverPartitions => self.discover_partitions(object, external)?,
            _ => bail!(Programming, "\"{}\" is an external table, which cannot be altered that way", object.name()),
        }
        Ok(())
    }

    /// MSCK REPAIR TABLE: adds the `key=value` folders that are not registered.
    fn discover_partitions(&self, object: &Object, external: &mut ExternalDefinition) -> Result<()> {
        let (keys, files) =
            (external.key_fields(), self.lake_for(object).files(&Listing::Partition(with_slash(&external.location)))?);
        let mut found = ExternalDefinition::default();
        for (location, (own, _)) in hive::discover(&external.location, &files) {
            if own.iter().map(|(name, _)| name.clone()).eq(keys.iter().map(|key| key.name.to_lowercase())) {
                let value = |((_, text), key): (&(String, Option<String>), &Field)| {
                    Ok(hive::text_of(&hive::value_of(text.as_deref(), key)?, key.ty))
                };
                let values = own
                    .iter()
                    .zip(&keys)
                    .map(value)
                    .collect::<Result<_>>()
                    .map_err(|cause| cause.within(format_args!("folder {location}")))?;
                found.add_discovered(Arc::new(Partition { values, location }))?;
            }
        }
        if let Some(file) = files.first().filter(|_| found.partitions.is_empty() && external.partitions.is_empty()) {
            let folders: String = keys.iter().map(|key| format!("{}=.../", key.name)).collect();
            bail!(
                Data,
                "no file is in folders named {folders}, as {} shows; register such partitions with ALTER TABLE ... ADD PARTITION",
                file.url
            );
        }
        found.partitions.retain(|partition| external.search(&partition.values).is_err());
        external.partitions.extend(found.partitions);
        external.partitions.sort();
        Ok(())
    }
}
