//! Statements about files: external tables and their partitions, COPY, UNLOAD and OFFLOAD.

mod copy;
mod ddl;
mod delegate;
mod formats;
mod glue;
mod insert;
mod offload;
mod partitions;
mod unload;

use std::sync::Arc;

use columnar::{Result, bail};
pub use glue::Glue;
pub use offload::offload_fields;
use spectrum::{Access, Credentials, Description, ExternalTable, Hints, Lake, Listing, Partition, hive};
use sql::statement::Options;

use crate::catalog::{ExternalDefinition, Object};
use crate::statement::Context;

/// A relative path is fixed now, so that the table means the same from any working folder.
fn anchored(location: &str) -> Result<String> {
    if location.contains("://") {
        Ok(location.into())
    } else {
        Ok(std::path::absolute(location)?.to_string_lossy().into())
    }
}

fn named_role(role: Option<&str>) -> Option<String> {
    role.filter(|role| role.starts_with("arn:")).map(String::from)
}

/// The authorization of a COPY or an UNLOAD.
fn access_of(options: &Options) -> Result<Access> {
    let listed = |key: &str| {
        options.get("credentials")?.split(';').find_map(|pair| pair.trim().strip_prefix(key)?.strip_prefix('='))
    };
    let part = |option, key| options.get(option).or_else(|| listed(key));
    let credentials =
        match (part("access_key_id", "aws_access_key_id"), part("secret_access_key", "aws_secret_access_key")) {
            (Some(key), Some(secret)) => Some(Credentials {
                key: key.into(),
                secret: secret.into(),
                token: part("session_token", "token").map(String::from),
            }),
            (None, None) => None,
            _ => bail!(Programming, "{} needs both an access key id and its secret access key", options.verb),
        };
    if listed("master_symmetric_key").is_some() {
        columnar::unsupported!("encryption with a MASTER_SYMMETRIC_KEY");
    }
    let [region, kms_key] = ["region", "kms_key_id"].map(|name| options.get(name).map(String::from));
    Ok(Access { credentials, role: named_role(part("iam_role", "aws_iam_role")), region, kms_key })
}

impl Context<'_> {
    /// The lake as an external schema's role sees it.
    fn lake_of(&self, schema: Option<&Object>) -> Lake {
        let Some(source) = schema.and_then(Object::external_source) else {
            return self.lake.clone();
        };
        self.lake.with_access(Access { role: named_role(source.role.as_deref()), ..Access::default() })
    }

    fn lake_for(&self, table: &Object) -> Lake {
        self.lake_of(self.schema_of(table).as_deref())
    }

    pub fn external_table(&self, object: &Object, external: &ExternalDefinition) -> Result<ExternalTable> {
        let (name, lake) = (format!("{}.{}", self.schema_name(object), object.name()), self.lake_for(object));
        let mut description = external.description(&name)?;
        description.tolerance.limit = self.settings.error_limit();
        let listing = |location: &str| match external.input_format.ends_with("SymlinkTextInputFormat") {
            true => Listing::Symlinks(location.into()),
            false if external.keys().is_empty() && external.offloaded.is_none() => Listing::Location(location.into()),
            false => Listing::Partition(location.into()),
        };
        if description.keys.is_empty() {
            return Ok(ExternalTable::unpartitioned(description, lake, listing(&external.location)));
        } else if external.partitions.is_empty()
            && external.offloaded.is_none()
            && !lake.files(&listing(&external.location))?.is_empty()
        {
            bail!(
                Programming,
                "the table {name} has files under {} but no registered partition; run MSCK REPAIR TABLE {name}, or ALTER TABLE ... ADD PARTITION",
                external.location
            );
        }
        let key_values = |(index, key)| {
            hive::values_of(
                external.partitions.iter().map(|partition| partition.values.get::<usize>(index)?.as_deref()),
                key,
            )
        };
        let keys = description.keys.iter().enumerate().map(key_values).collect::<Result<Vec<_>>>()?;
        let partition = |(row, stored): (usize, &Arc<crate::catalog::Partition>)| Partition {
            values: keys.iter().map(|key| key.value(row)).collect(),
            listing: listing(&stored.location),
            files: None,
        };
        Ok(ExternalTable::new(description, lake, external.partitions.iter().enumerate().map(partition).collect()))
    }

    /// `from 'path'`.
    pub fn path_table(&self, location: &str, options: &[(String, String)]) -> Result<ExternalTable> {
        let fold_names = !self.settings.is_on("enable_case_sensitive_identifier");
        let found = spectrum::infer(&self.lake, location, &Hints::new(options)?, fold_names)?;
        let description =
            Description { keys: found.keys, ..Description::new(location, location, found.columns, found.format) };
        Ok(ExternalTable::new(description, self.lake.clone(), found.partitions))
    }
}
