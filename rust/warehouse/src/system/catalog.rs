//! Views of definitions.

use std::sync::Arc;

use columnar::{Result, SqlType};
use storage::Distribution;

use super::external::with_glue;
use super::logs::USER_ID;
use super::postgres::keys;
use super::{Rows, View, row};
use crate::catalog::{ColumnDefinition, Kind, Object};
use crate::resolve::Resolver;
use crate::statement::Context;
use crate::{DATABASE, USER};

pub(super) const VIEWS: &[View] = &[
    View { name: "pg_table_def", columns: "schemaname tablename column type encoding distkey:bool sortkey:int notnull:bool", rows: table_def },
    View {
name: "pg_get_late_binding_view_cols",
columns: "view_schema view_name col_name col_type col_num:int",
rows: |context| {
let late = relations(context).filter(|(_, object)| is_unbound(object) && object.external().is_none());
let describe = |(schema, view): (String, &Arc<Object>)| -> Rows {
current_columns(context, view).into_iter().zip(1..).map(|(column, number)| row![&schema, view.name(), column.field.name, column.field.ty.to_string(), number]).collect()
};
Ok(late.flat_map(describe).collect())
},
},
View {
name: "svv_all_schemas",
columns: "database_name schema_name schema_owner:int schema_type",
rows: |context| Ok(schemas(context).map(|schema| row![DATABASE, schema.name(), USER_ID, if schema.external_source().is_some() { "external" } else { "local" }]).collect()),
},
View {
name: "svv_all_tables",
columns: "database_name schema_name table_name table_type remarks",
rows: |context| Ok(tables(context, true)?.into_iter().map(|mut row| {
row[3] = row[3].as_text().map(|kind| kind.replace("BASE ", "")).into();
row
}).collect()),
},
View {
name: "svv_all_columns",
columns: "database_name schema_name table_name column_name ordinal_position:int column_default is_nullable data_type
                  character_maximum_length:int numeric_precision:int numeric_precision_radix:int numeric_scale:int datetime_precision:int
                  collation_name udt_name remarks",
rows: |context| columns(context, true),
},
View {
        name: "pg_tables",
        columns: "schemaname tablename tableowner",
        rows: |context| Ok(relations(context).filter(|(_, object)| object.table.is_some()).map(|(schema, object)| row![schema, object.name(), USER]).collect()),
    },
    View { name: "pg_views", columns: "schemaname viewname viewowner definition", rows: |context| Ok(view_texts(context).map(|(schema, name, text)| row![schema, name, USER, text]).collect()) },
    View { name: "svv_tables", columns: "table_catalog table_schema table_name table_type remarks", rows: |context| tables(context, true) },
    View { name: "information_schema.tables", columns: "table_catalog table_schema table_name table_type", rows: |context| tables(context, false) },
    View {
        name: "svv_columns",
        columns: "table_catalog table_schema table_name column_name ordinal_position:int column_default is_nullable data_type
                  character_maximum_length:int numeric_precision:int numeric_precision_radix:int numeric_scale:int datetime_precision:int
                  collation_name ?domain_name udt_name remarks",
        rows: |context| columns(context, true),
    },
    View {
        name: "information_schema.columns",
        columns: "table_catalog table_schema table_name column_name ordinal_position:int column_default is_nullable data_type
                  character_maximum_length:int numeric_precision:int numeric_precision_radix:int numeric_scale:int datetime_precision:int
                  collation_name udt_name",
        rows: |context| columns(context, false),
    },
    View {
        name: "information_schema.schemata",
        columns: "catalog_name schema_name schema_owner",
        rows: |context| Ok(schemas(context).map(|schema| row![DATABASE, schema.name(), USER]).collect()),
    },
    View {
        name: "information_schema.views",
        columns: "table_catalog table_schema table_name view_definition",
        rows: |context| Ok(view_texts(context).map(|(schema, name, text)| row![DATABASE, schema, name, text]).collect()),
    },
    View {
        name: "information_schema.table_constraints",
        columns: "constraint_catalog constraint_schema constraint_name table_catalog table_schema table_name constraint_type",
        rows: |context| Ok(constraints(context, false)),
    },
    View {
        name: "information_schema.key_column_usage",
        columns: "constraint_catalog constraint_schema constraint_name table_catalog table_schema table_name column_name ordinal_position:int",
        rows: |context| Ok(constraints(context, true)),
    },
];

pub(super) fn schemas<'a>(context: &'a Context) -> impl Iterator<Item = &'a Arc<Object>> {
    context.transaction.objects().filter(|object| object.definition.schema.is_none())
}

/// Tables and views in order of name, each with its schema's name.
pub(super) fn relations<'a>(context: &'a Context) -> impl Iterator<Item = (String, &'a Arc<Object>)> {
    let mut relations: Vec<_> = context
        .transaction
        .objects()
        .filter(|object| object.definition.schema.is_some())
        .map(|object| (context.schema_name(object), object))
        .collect();
    relations.sort_by(|a, b| (&a.0, a.1.name()).cmp(&(&b.0, b.1.name())));
    relations.into_iter()
}

fn view_texts<'a>(context: &'a Context) -> impl Iterator<Item = (String, &'a str, &'a str)> {
    relations(context).filter_map(|(schema, object)| {
        if let Kind::View(view) = &object.definition.kind { Some((schema, object.name(), &*view.query)) } else { None }
    })
}

/// Whether only the SVV views know its columns.
pub(super) fn is_unbound(object: &Object) -> bool {
    matches!(
        &object.definition.kind,
        Kind::ExternalTable(_) | Kind::View(crate::catalog::ViewDefinition { late_binding: true, .. })
    )
}

/// What Redshift shows of a column besides its type.
#[derive(Default)]
pub(super) struct Facts<'a> {
    pub encoding: &'a str,
    pub is_dist_key: bool,
    /// Its place in the key, from 1, or 0. Signs alternate in an interleaved key.
    pub sort_key: i64,
    pub default: Option<String>,
}

pub(super) fn column_facts(object: &Object, position: usize) -> Facts<'_> {
    let Some(table) = object.definition.as_table() else { return Facts { encoding: "none", ..Facts::default() } };
    let (column, place) = (
        &table.columns[position],
        table.sort_key.columns.iter().position(|&key| key == position).map_or(0, |place| place as i64 + 1),
    );
    let identity = column.identity.map(|identity| {
        format!("\"identity\"({}, {position}, '{},{}'::text)", object.id, identity.seed, identity.step)
    });
    Facts {
        encoding: Some(table.encoding_name(position, object.is_temporary()))
            .filter(|&name| name != "raw")
            .unwrap_or("none"),
        is_dist_key: table.distribution == Distribution::Key(position),
        sort_key: if table.sort_key.interleaved && place % 2 == 1 { -place } else { place },
        default: column.default.clone().or(identity),
    }
}

/// A late-binding view has those that its query gives now.
fn current_columns(context: &Context, object: &Object) -> Vec<ColumnDefinition> {
    match &object.definition.kind {
        Kind::View(view) if view.late_binding => ColumnDefinition::all_plain(
            Resolver::new(context).open(object).map(|relation| relation.fields()).unwrap_or_default(),
        ),
        _ => object.definition.columns().to_vec(),
    }
}

fn table_def(context: &Context) -> Result<Rows> {
    let visible: Vec<_> = context.search_path().map(|schema| Some(schema.id)).collect();
    let mut rows = Vec::new();
    for (schema, object) in relations(context).filter(|(_, object)| {
        !is_unbound(object) && (object.is_temporary() || visible.contains(&object.definition.schema))
    }) {
        for (position, column) in object.definition.columns().iter().enumerate() {
            let Facts { encoding, is_dist_key, sort_key, .. } = column_facts(object, position);
            rows.push(row![
                &schema,
                object.name(),
                &column.field.name,
                column.field.ty.to_string(),
                encoding,
                is_dist_key,
                sort_key,
                column.not_null
            ]);
        }
    }
    Ok(rows)
}

fn tables(context: &Context, with_external: bool) -> Result<Rows> {
    let describe = |(schema, object): (String, Arc<Object>)| {
        let kind = match object.definition.kind {
            Kind::ExternalTable(_) => with_external.then_some("EXTERNAL TABLE")?,
            Kind::View(_) => "VIEW",
            _ if object.is_temporary() => "LOCAL TEMPORARY",
            _ => "BASE TABLE",
        };
        Some(row![DATABASE, schema, object.name(), kind, object.definition.comment.as_ref()])
    };
    Ok(with_glue(context, with_external.then_some(false))?.into_iter().filter_map(describe).collect())
}

fn columns(context: &Context, with_unbound: bool) -> Result<Rows> {
    let mut rows = Vec::new();
    for (schema, object) in with_glue(context, with_unbound.then_some(false))?
        .into_iter()
        .filter(|(_, object)| with_unbound || !is_unbound(object))
    {
        for (column, number) in current_columns(context, &object).into_iter().zip(1..) {
            let ty = column.field.ty;
            let (precision, radix, scale): (Option<u32>, Option<u32>, Option<u32>) = match ty {
                SqlType::Decimal(precision, scale) => (Some(precision.into()), Some(10), Some(scale.into())),
                _ if ty.is_integer() => (Some(ty.width() as u32 * 8), Some(2), Some(0)),
                _ if ty.is_float() => (Some(if ty == SqlType::Real { 24 } else { 53 }), Some(2), None),
                _ => (None, None, None),
            };
            let (nullable, fraction) = (
                if column.not_null { "NO" } else { "YES" },
                (ty.has_date() && ty != SqlType::Date || ty.is_time()).then_some(6),
            );
            let collation = column.field.caseless.then_some("case_insensitive");
            let mut row = row![
                DATABASE,
                &schema,
                object.name(),
                column.field.name,
                number,
                column_facts(&object, number - 1).default,
                nullable,
                ty.name()
            ];
            row.extend(row![
                ty.length(),
                precision,
                radix,
                scale,
                fraction,
                collation,
                ty.internal_name(),
                column.comment
            ]);
            rows.push(row);
        }
    }
    Ok(rows)
}

fn constraints(context: &Context, by_column: bool) -> Rows {
    let mut rows = Vec::new();
    for super::postgres::Key { table, constraint } in keys(context) {
        let schema = context.schema_name(table);
        let start = row![DATABASE, &schema, &constraint.name, DATABASE, &schema, table.name()];
        let name = |id: &u32| {
            table.definition.columns().iter().find(|column| column.id == *id).map(|column| &column.field.name)
        };
        let ends: Rows = if by_column {
            constraint.columns.iter().zip(1..).map(|(id, number)| row![name(id), number]).collect()
        } else {
            vec![row![constraint.kind.words()]]
        };
        rows.extend(ends.into_iter().map(|end| [start.clone(), end].concat()));
    }
    rows
}
