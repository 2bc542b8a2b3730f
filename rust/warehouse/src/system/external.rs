//! Views of external schemas, tables and partitions.

use std::sync::Arc;

use columnar::{Result, Value};
use serde_json::json;

use super::catalog::{relations, schemas};
use super::logs::USER_ID;
use super::{Rows, View, row};
use crate::DATABASE;
use crate::catalog::{ExternalDefinition, ExternalSource, Object, lookup};
use crate::statement::Context;

pub(super) const VIEWS: &[View] = &[
    View {
        name: "svv_external_schemas",
        columns: "esoid:int eskind:smallint schemaname esowner:int databasename esoptions",
        rows: |context| {
            Ok(sources(context)
                .map(|(schema, source)| row![schema.id, 1, schema.name(), USER_ID, &source.database, options(source)])
                .collect())
        },
    },
    View {
        name: "svv_external_databases",
        columns: "eskind:int esoptions databasename ?location ?parameters",
        rows: |context| {
            let databases: std::collections::BTreeMap<_, _> =
                sources(context).map(|(_, source)| (&source.database, source)).collect();
            Ok(databases.into_iter().map(|(name, source)| row![1, options(source), name]).collect())
        },
    },
    View {
        name: "svv_external_tables",
        columns:
            "redshift_database_name schemaname tablename tabletype location input_format output_format serialization_lib
                  serde_parameters compressed:int parameters",
        rows: |context| {
            tables(context, false, |schema, name, external| {
                vec![[row![DATABASE, schema, name, "TABLE", &external.location], storage(external)].concat()]
            })
        },
    },
    View {
        name: "svv_external_columns",
        columns: "redshift_database_name schemaname tablename columnname external_type columnnum:int part_key:int is_nullable",
        rows: |context| tables(context, false, columns),
    },
    View {
        name: "svv_external_partitions",
        columns: "schemaname tablename values location input_format output_format serialization_lib serde_parameters compressed:int parameters",
        rows: |context| tables(context, true, partitions),
    },
];

fn sources<'a>(context: &'a Context) -> impl Iterator<Item = (&'a Arc<Object>, &'a ExternalSource)> {
    schemas(context).filter_map(|schema| Some((schema, schema.external_source()?)))
}

/// The warehouse's relations; and if `partitions` says whether to fetch those, the tables in Glue too.
pub(super) fn with_glue(context: &Context, partitions: Option<bool>) -> Result<Vec<(String, Arc<Object>)>> {
    let mut all: Vec<_> = relations(context).map(|(schema, object)| (schema, object.clone())).collect();
    for (schema, _) in sources(context).filter(|_| partitions.is_some() && context.environment.glue.is_some()) {
        let tables = context
            .glue_of(Some(schema))?
            .map(|database| database.tables(schema, partitions == Some(true)))
            .transpose()?;
        all.extend(tables.into_iter().flatten().map(|table| (schema.name().to_owned(), table)));
    }
    Ok(all)
}

fn tables(
    context: &Context,
    partitions: bool,
    describe: impl Fn(&str, &str, &ExternalDefinition) -> Rows,
) -> Result<Rows> {
    let all = with_glue(context, Some(partitions))?;
    Ok(all
        .iter()
        .filter_map(|(schema, object)| Some(describe(schema, object.name(), object.external()?)))
        .flatten()
        .collect())
}

fn json_object<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Value {
    serde_json::Value::Object(pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect())
        .to_string()
        .into()
}

fn options(source: &ExternalSource) -> Value {
    let options = [
        ("IAM_ROLE", &source.role),
        ("REGION", &source.region),
        ("CATALOG_ROLE", &source.catalog_role),
        ("CATALOG_ID", &source.catalog_id),
    ];
    json_object(options.into_iter().filter_map(|(key, value)| Some((key, value.as_deref()?))))
}

/// The columns from `input_format` on.
fn storage(external: &ExternalDefinition) -> Vec<Value> {
    let [serde_parameters, parameters] = [&external.serde_properties, &external.properties]
        .map(|pairs| json_object(pairs.iter().map(|(key, value)| (&**key, &**value))));
    let compressed = lookup(&external.properties, "compression_type").is_some_and(|codec| codec != "none");
    row![&external.input_format, &external.output_format, &external.serde, serde_parameters, compressed, parameters]
}

fn columns(schema: &str, name: &str, external: &ExternalDefinition) -> Rows {
    let describe = |(column, number): (&crate::catalog::ColumnDefinition, usize)| {
        let key = number.saturating_sub(external.stored().len());
        row![DATABASE, schema, name, &column.field.name, column.field.hive_type().to_string(), number, key, "true"]
    };
    external.columns.iter().zip(1..).map(describe).collect()
}

fn partitions(schema: &str, name: &str, external: &ExternalDefinition) -> Rows {
    let storage = storage(external);
    let describe = |partition: &Arc<crate::catalog::Partition>| {
        let values: Vec<_> =
            partition.values.iter().map(|value| value.as_deref().unwrap_or(spectrum::hive::NULL)).collect();
        [row![schema, name, json!(values).to_string(), &partition.location], storage.clone()].concat()
    };
    external.partitions.iter().map(describe).collect()
}
