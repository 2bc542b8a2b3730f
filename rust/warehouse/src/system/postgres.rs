//! The tables of PostgreSQL's catalog that clients read. A key constraint shows as an index too, as in Redshift.

use std::sync::Arc;

use columnar::{Result, Value};
use storage::Distribution;

use super::catalog::{Facts, column_facts, is_unbound, relations, schemas};
use super::logs::USER_ID;
use super::types::{TYPES, type_id, type_modifier, type_size};
use super::{Rows, View, row};
use crate::catalog::{ColumnDefinition, Constraint, ConstraintKind, Id, Kind, Object, TEMPORARY_SCHEMA, quoted};
use crate::statement::Context;
use crate::{DATABASE, USER};

const CATALOG_SCHEMA: Id = 11;
const PG_CLASS: Id = 1259;
const PG_NAMESPACE: Id = 2615;
const PG_CONSTRAINT: Id = 2606;

/// Redshift's numbers for the encodings, by position.
pub(super) const ENCODINGS: [(i64, &str); 13] = [
    (0, "none"),
    (1, "bytedict"),
    (2, "delta"),
    (3, "lzo"),
    (4, "runlength"),
    (5, "delta32k"),
    (7, "text255"),
    (15, "mostly8"),
    (16, "mostly16"),
    (17, "mostly32"),
    (18, "text32k"),
    (19, "zstd"),
    (20, "az64"),
];

const NOTHING: fn(&Context) -> Result<Rows> = |_| Ok(Vec::new());

pub(super) const VIEWS: &[View] = &[
    View { name: "pg_namespace", columns: "oid:int nspname nspowner:int ?nspacl", rows: namespaces },
    View {
        name: "pg_class",
        columns: "oid:int relname relnamespace:int relkind reltuples:real relnatts:smallint relhasindex:bool relhaspkey:bool relhastriggers:bool
                  reldiststyle:smallint relpersistence relowner:int relchecks:smallint relhasrules:bool relhasoids:bool relisshared:bool
                  reltablespace:int reloftype:int reltoastrelid:int relam:int ?relacl ?reloptions",
        rows: classes,
    },
    View {
        name: "pg_attribute",
        columns: "attrelid:int attname atttypid:int attlen:smallint attnum:smallint atttypmod:int attnotnull:bool atthasdef:bool
                  attisdistkey:bool attsortkeyord:int attencodingtype:smallint attisdropped:bool attcollation:int attstorage attstattarget:int",
        rows: attributes,
    },
    View { name: "pg_attrdef", columns: "adrelid:int adnum:smallint adbin adsrc", rows: defaults },
    View {
        name: "pg_type",
        columns: "oid:int typname typlen:smallint typnamespace:int typowner:int typtype typnotnull:bool typbasetype:int typtypmod:int
                  typelem:int typrelid:int typcollation:int typarray:int typdelim",
        rows: |_| Ok(TYPES.map(|(id, ty)| row![id, ty.internal_name(), i64::from(type_size(ty)), CATALOG_SCHEMA, USER_ID, "b", false, 0, -1, 0, 0, 0, 0, ","]).into()),
    },
    View {
        name: "pg_constraint",
        columns: "oid:int conname connamespace:int contype conrelid:int confrelid:int conindid:int conkey:int2[] confkey:int2[]
                  condeferrable:bool condeferred:bool",
        rows: constraints,
    },
    View {
        name: "pg_index",
        columns: "indexrelid:int indrelid:int indnatts:smallint indisprimary:bool indkey:int2[] indisunique:bool indisclustered:bool indisvalid:bool",
        rows: |context| {
            let index = |key: Key| {
                let is_primary = key.constraint.kind == ConstraintKind::PrimaryKey;
                row![key.id(), key.table.id, key.constraint.columns.len(), is_primary, numbers(key.table, &key.constraint.columns), true, false, true]
            };
            Ok(indexes(context).map(index).collect())
        },
    },
    View {
        name: "pg_indexes",
        columns: "schemaname tablename indexname ?tablespace indexdef",
        rows: |context| Ok(indexes(context).map(|key| row![context.schema_name(key.table), key.table.name(), &key.constraint.name, key.index_text(context)]).collect()),
    },
    View { name: "pg_description", columns: "objoid:int classoid:int objsubid:int description", rows: |context| Ok(comments(context).into_iter().map(|(id, class, column, text)| row![id, class, column, text]).collect()) },
    View { name: "pg_depend", columns: "classid:int objid:int objsubid:int refclassid:int refobjid:int refobjsubid:int deptype", rows: dependencies },
    View {
        name: "pg_user",
        columns: "usename usesysid:int usecreatedb:bool usesuper:bool usecatupd:bool ?passwd ?valuntil:timestamp ?useconfig",
        rows: |_| Ok(vec![row![USER, USER_ID, false, true, false]]),
    },
    View {
        name: "pg_database",
        columns: "oid:int datname datdba:int encoding:int datcollate datctype datistemplate:bool datallowconn:bool ?datacl",
        rows: |_| Ok(vec![row![1, DATABASE, USER_ID, 6, "C", "C", false, true]]),
    },
    // A warehouse has no functions, rules, triggers, inheritance or collations of its own.
    View { name: "pg_proc", columns: "oid:int proname pronamespace:int proowner:int prorettype:int prosrc", rows: NOTHING },
    View { name: "pg_rewrite", columns: "oid:int rulename ev_class:int ev_enabled", rows: NOTHING },
    View { name: "pg_trigger", columns: "oid:int tgname tgrelid:int tgenabled tgisinternal:bool", rows: NOTHING },
    View { name: "pg_inherits", columns: "inhrelid:int inhparent:int inhseqno:int", rows: NOTHING },
    View { name: "pg_collation", columns: "oid:int collname", rows: NOTHING },
];

/// A constraint of a table.
pub(super) struct Key<'a> {
    pub table: &'a Arc<Object>,
    pub constraint: &'a Constraint,
}

/// A name as SQL, in quotes only if it needs them.
pub(super) fn spelled(name: &str) -> String {
    let is_plain = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
        && !name.starts_with(|c: char| c.is_ascii_digit());
    if is_plain { name.into() } else { quoted(name) }
}

pub(super) fn is_visible(context: &Context, object: &Object) -> bool {
    context.find_relation(&[object.name().into()]).is_ok_and(|found| found.is_some_and(|found| found.id == object.id))
}

/// With its schema, unless the search path finds it.
pub(super) fn relation_name(context: &Context, object: &Object) -> String {
    let schema = if is_visible(context, object) { String::new() } else { spelled(&context.schema_name(object)) + "." };
    schema + &spelled(object.name())
}

/// The columns with some ids, each with its number.
fn columns<'a>(table: &'a Object, ids: &'a [u32]) -> impl Iterator<Item = (&'a ColumnDefinition, usize)> {
    ids.iter().filter_map(|id| table.definition.columns().iter().zip(1..).find(|(column, _)| column.id == *id))
}

fn names(table: &Object, ids: &[u32]) -> String {
    columns(table, ids).map(|(column, _)| spelled(&column.field.name)).collect::<Vec<_>>().join(", ")
}

fn numbers(table: &Object, ids: &[u32]) -> String {
    format!("{{{}}}", columns(table, ids).map(|(_, number)| number.to_string()).collect::<Vec<_>>().join(","))
}

impl Key<'_> {
    /// Constraints have no stored ids.
    pub fn id(&self) -> Id {
        xxhash_rust::xxh3::xxh3_64_with_seed(self.constraint.name.as_bytes(), self.table.id.into()) as Id >> 2 | 1 << 30
    }

    fn target(&self, context: &Context) -> Option<(Arc<Object>, &[u32])> {
        let ConstraintKind::ForeignKey { table, columns } = &self.constraint.kind else { return None };
        Some((context.transaction.get(*table)?, columns))
    }

    pub fn text(&self, context: &Context) -> String {
        let own = format!("{} ({})", self.constraint.kind.words(), names(self.table, &self.constraint.columns));
        self.target(context).map_or(own.clone(), |(table, ids)| {
            format!("{own} REFERENCES {}({})", relation_name(context, &table), names(&table, ids))
        })
    }

    pub fn index_text(&self, context: &Context) -> String {
        let (table, columns) = (relation_name(context, self.table), names(self.table, &self.constraint.columns));
        format!("CREATE UNIQUE INDEX {} ON {table} USING btree ({columns})", spelled(&self.constraint.name))
    }
}

pub(super) fn keys<'a>(context: &'a Context) -> impl Iterator<Item = Key<'a>> {
    relations(context).flat_map(|(_, table)| {
        table
            .definition
            .as_table()
            .into_iter()
            .flat_map(|design| &design.constraints)
            .map(move |constraint| Key { table, constraint })
    })
}

fn indexes<'a>(context: &'a Context) -> impl Iterator<Item = Key<'a>> {
    keys(context).filter(|key| !matches!(key.constraint.kind, ConstraintKind::ForeignKey { .. }))
}

fn namespaces(context: &Context) -> Result<Rows> {
    let temporary = (!context.transaction.temporary.is_empty()).then(|| row![TEMPORARY_SCHEMA, "pg_temp", USER_ID]);
    let own = schemas(context).map(|schema| row![schema.id, schema.name(), USER_ID]);
    Ok([row![CATALOG_SCHEMA, "pg_catalog", USER_ID]].into_iter().chain(own).chain(temporary).collect())
}

fn classes(context: &Context) -> Result<Rows> {
    let rest = |object: &Object| {
        row![if object.is_temporary() { "t" } else { "p" }, USER_ID, 0, false, false, false, 0, 0, 0, 0]
    };
    let (mut rows, keys) = (Vec::new(), keys(context).collect::<Vec<_>>());
    let linked: std::collections::HashSet<_> =
        keys.iter().filter_map(|key| Some([key.table.id, key.target(context)?.0.id])).flatten().collect();
    for (_, object) in relations(context).filter(|(_, object)| object.external().is_none()) {
        let table = object.definition.as_table();
        let has = |kind: ConstraintKind| {
            table.is_some_and(|table| table.constraints.iter().any(|constraint| constraint.kind == kind))
        };
        let style = table.map_or(0, |table| match table.distribution {
            _ if table.auto_distribution => 9,
            Distribution::Even => 0,
            Distribution::Key(_) => 1,
            Distribution::All => 8,
        });
        let (count, has_primary) =
            (object.table.as_ref().map_or(0, |table| table.live_rows()), has(ConstraintKind::PrimaryKey));
        let start = row![
            object.id,
            object.name(),
            object.definition.schema,
            if table.is_some() { "r" } else { "v" },
            f64::from(count as f32)
        ];
        // psql looks for foreign keys only where it is told of triggers.
        let facts = row![
            object.definition.columns().len(),
            has_primary || has(ConstraintKind::Unique),
            has_primary,
            linked.contains(&object.id),
            style
        ];
        rows.push([start, facts, rest(object)].concat());
    }
    let index = |key: Key| {
        [
            row![
                key.id(),
                &key.constraint.name,
                key.table.definition.schema,
                "i",
                0.0,
                key.constraint.columns.len(),
                false,
                false,
                false,
                0
            ],
            rest(key.table),
        ]
        .concat()
    };
    Ok(rows.into_iter().chain(indexes(context).map(index)).collect())
}

fn bound_columns<'a>(context: &'a Context) -> impl Iterator<Item = (&'a Arc<Object>, usize, &'a ColumnDefinition)> {
    let bound = relations(context).map(|(_, object)| object).filter(|object| !is_unbound(object));
    bound.flat_map(|object| {
        object.definition.columns().iter().enumerate().map(move |(position, column)| (object, position, column))
    })
}

fn attributes(context: &Context) -> Result<Rows> {
    let describe = |owner: Id, number: usize, column: &ColumnDefinition, facts: Facts| {
        let (ty, encoding) = (
            column.field.ty,
            ENCODINGS.iter().find(|(_, name)| *name == facts.encoding).map_or(0, |(number, _)| *number),
        );
        let start = row![
            owner,
            &column.field.name,
            type_id(ty),
            i64::from(type_size(ty)),
            number,
            i64::from(type_modifier(ty)),
            column.not_null
        ];
        [start, row![facts.default.is_some(), facts.is_dist_key, facts.sort_key, encoding, false, 0, "p", -1]].concat()
    };
    let mut rows: Rows = bound_columns(context)
        .map(|(object, position, column)| describe(object.id, position + 1, column, column_facts(object, position)))
        .collect();
    for key in indexes(context) {
        rows.extend(
            columns(key.table, &key.constraint.columns)
                .zip(1..)
                .map(|((column, _), number)| describe(key.id(), number, column, Facts::default())),
        );
    }
    Ok(rows)
}

fn defaults(context: &Context) -> Result<Rows> {
    let default = |(object, position, _): (&Arc<Object>, usize, _)| {
        column_facts(object, position).default.map(|text| row![object.id, position + 1, &text, text])
    };
    Ok(bound_columns(context).filter_map(default).collect())
}

fn constraints(context: &Context) -> Result<Rows> {
    let describe = |key: Key| {
        let Key { table, constraint } = key;
        let (target, foreign) = key.target(context).map(|(table, ids)| (table.id, numbers(&table, ids))).unzip();
        let (kind, index) =
            (constraint.kind.words()[..1].to_ascii_lowercase(), if target.is_some() { 0 } else { key.id() });
        row![
            key.id(),
            &constraint.name,
            table.definition.schema,
            kind,
            table.id,
            target.unwrap_or(0),
            index,
            numbers(table, &constraint.columns),
            foreign,
            false,
            false
        ]
    };
    Ok(keys(context).map(describe).collect())
}

/// Each with its object, that object's catalog, and its column's number or 0.
pub(super) fn comments(context: &Context) -> Vec<(Id, Id, usize, String)> {
    let class = |object: &Object| if object.definition.schema.is_some() { PG_CLASS } else { PG_NAMESPACE };
    let objects =
        context.transaction.objects().map(|object| (object.id, class(object), 0, object.definition.comment.clone()));
    let columns = bound_columns(context)
        .map(|(object, position, column)| (object.id, PG_CLASS, position + 1, column.comment.clone()));
    let keys = keys(context).map(|key| (key.id(), PG_CONSTRAINT, 0, key.constraint.comment.clone()));
    objects
        .chain(columns)
        .chain(keys)
        .filter_map(|(id, class, column, text)| Some((id, class, column, text?)))
        .collect()
}

fn dependencies(context: &Context) -> Result<Rows> {
    let of = |object: &Arc<Object>| -> Vec<Vec<Value>> {
        object
            .definition
            .bindings()
            .iter()
            .map(|binding| row![PG_CLASS, object.id, 0, PG_CLASS, binding.object, 0, "n"])
            .collect()
    };
    Ok(context
        .transaction
        .objects()
        .filter(|object| matches!(object.definition.kind, Kind::View(_)))
        .flat_map(of)
        .collect())
}
