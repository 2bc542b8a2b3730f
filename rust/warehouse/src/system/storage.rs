//! Views of how hot tables are stored.

use std::sync::Arc;

use columnar::{Result, Value};
use storage::{Distribution, HotTable, Part};

use super::catalog::relations;
use super::{Rows, View, row};
use crate::DATABASE;
use crate::catalog::{Object, TableDefinition};
use crate::statement::Context;

const MEGABYTE: usize = 1 << 20;

pub(super) const VIEWS: &[View] = &[
    View {
        name: "svv_table_info",
        columns: "database schema table_id:int table encoded diststyle sortkey1 max_varchar:int sortkey1_enc sortkey_num:int size:bigint
                  ?pct_used:decimal(10,4) ?empty:bigint unsorted:decimal(5,2) stats_off:decimal(5,2) tbl_rows:decimal(38,0)
                  skew_sortkey1:decimal(19,2) skew_rows:decimal(19,2) estimated_visible_rows:decimal(38,0) ?risk_event
                  ?vacuum_sort_benefit:decimal(12,2) create_time:timestamp",
        rows: |context| hot_tables(context).filter(|(.., table)| table.contents.stored_rows() > 0).map(table_info).collect(),
    },
    View { name: "svv_interleaved_columns", columns: "tbl:int col:int interleaved_skew:decimal(19,2) last_reindex:timestamp", rows: interleaved_columns },
    View { name: "stv_slices", columns: "node:int slice:int localslice:int type", rows: slices },
    View {
        name: "stv_tbl_perm",
        columns: "slice:int id:int name rows:bigint sorted_rows:bigint temp:int db_id:int ?insert_pristine:int delete_pristine:int
                  backup:int dist_style:int block_count:int",
        rows: table_slices,
    },
    View {
        name: "stv_blocklist",
        columns: "slice:int col:int tbl:int blocknum:int num_values:int ?extended_limits:int minvalue:bigint maxvalue:bigint ?sb_pos:int
                  ?pinned:int on_disk:int ?modified:int ?hdr_modified:int unsorted:int tombstone:int ?preferred_diskno:int temporary:int
                  ?newblock:int ?num_readers:int ?flags:int bytes:int",
        rows: |context| blocks(context, |_| Vec::new()),
    },
    View {
        name: "svv_diskusage",
        columns: "db_id:int name slice:int col:int tbl:int blocknum:int num_values:int minvalue:bigint maxvalue:bigint ?sb_pos:int
                  ?pinned:int on_disk:int ?modified:int ?hdr_modified:int unsorted:int tombstone:int ?preferred_diskno:int temporary:int
                  ?newblock:int bytes:int",
        rows: |context| blocks(context, |object| row![1, object.name()]),
    },
];

type Hot<'a> = (String, &'a Arc<Object>, &'a TableDefinition, &'a Arc<HotTable>);

pub(super) fn hot_tables<'a>(context: &'a Context) -> impl Iterator<Item = Hot<'a>> {
    relations(context)
        .filter_map(|(schema, object)| object.hot().ok().map(|(definition, table)| (schema, object, definition, table)))
}

/// `part / whole` with two decimals, times `scale`.
fn ratio(part: usize, whole: usize, scale: usize) -> Option<usize> {
    (part * scale * 100 + whole / 2).checked_div(whole)
}

fn parts_in(table: &HotTable, slice: usize) -> impl Iterator<Item = &Part> + Clone {
    table.contents.parts.iter().filter(move |part| part.segment.slice == slice)
}

pub(super) fn slice_rows(table: &HotTable) -> Vec<usize> {
    (0..table.layout.slices).map(|slice| parts_in(table, slice).map(|part| part.segment.rows).sum()).collect()
}

fn table_info((schema, object, definition, table): Hot) -> Result<Vec<Value>> {
    let (contents, key, rows) = (&table.contents, &definition.sort_key, table.contents.stored_rows());
    let name = |position: usize| &definition.columns[position].field.name;
    let encoding = |position| {
        Some(definition.encoding_name(position, object.is_temporary())).filter(|&name| name != "raw").unwrap_or("none")
    };
    let style = match definition.distribution {
        Distribution::All => "ALL".into(),
        Distribution::Even => "EVEN".into(),
        Distribution::Key(position) => format!("KEY({})", name(position)),
    };
    let first_key = match key.columns.first() {
        _ if key.interleaved => Some("INTERLEAVED".into()),
        first if definition.auto_sort_key => {
            Some(format!("AUTO(SORTKEY{})", first.map(|&first| format!("({})", name(first))).unwrap_or_default()))
        }
        first => first.map(|&first| name(first).clone()),
    };
    let column_bytes = |column| {
        contents
            .parts
            .iter()
            .map(|part| Ok(part.segment.block_infos(column)?.iter().map(|block| block.bytes).sum::<usize>()))
            .sum::<Result<usize>>()
    };
    let sizes = table.layout.columns.iter().map(column_bytes).collect::<Result<Vec<_>>>()?;
    let key_skew = key.columns.first().and_then(|&first| {
        ratio(
            sizes.iter().enumerate().filter(|&(other, _)| other != first).map(|(_, &size)| size).max()?,
            sizes[first],
            1,
        )
    });
    let slice_rows = slice_rows(table);
    let (fullest, emptiest) =
        (slice_rows.iter().copied().max().unwrap_or(0), slice_rows.iter().copied().min().unwrap_or(0));
    let row_skew =
        ratio(fullest, emptiest.max(1), 1).filter(|_| matches!(definition.distribution, Distribution::Key(_)));
    let unsorted = ratio(rows - contents.sorted_rows(), rows, 100).filter(|_| !key.columns.is_empty());
    let widest = definition
        .columns
        .iter()
        .filter_map(|column| if let columnar::SqlType::Varchar(length) = column.field.ty { Some(length) } else { None })
        .max();
    let encoded = if (0..definition.columns.len()).any(|position| encoding(position) != "none") { "Y" } else { "N" };
    let size = contents.parts.iter().map(|part| part.segment.bytes).sum::<usize>().div_ceil(MEGABYTE);
    let style = if definition.auto_distribution { format!("AUTO({style})") } else { style };
    let mut row = row![
        DATABASE,
        schema,
        object.id,
        object.name(),
        encoded,
        style,
        first_key,
        widest.unwrap_or(0),
        key.columns.first().map(|&first| encoding(first))
    ];
    row.extend(row![key.columns.len(), size, unsorted, ratio(table.stale_rows(), rows, 100), rows, key_skew, row_skew]);
    row.extend(row![table.live_rows(), object.definition.created]);
    Ok(row)
}

fn interleaved_columns(context: &Context) -> Result<Rows> {
    let mut rows = Vec::new();
    for (_, object, definition, table) in
        hot_tables(context).filter(|(_, _, definition, _)| definition.sort_key.interleaved)
    {
        let reindexed = table.contents.curve.as_ref().and_then(|curve| curve.reindexed_at);
        rows.extend(
            definition
                .sort_key
                .columns
                .iter()
                .zip(table.interleaved_skew()?)
                .map(|(&column, skew)| row![object.id, column, (skew * 100.0).round() as i64, reindexed]),
        );
    }
    Ok(rows)
}

fn slices(context: &Context) -> Result<Rows> {
    let per_node = context.environment.slices_per_node;
    Ok((0..context.environment.nodes * per_node)
        .map(|slice| row![slice / per_node, slice, slice % per_node, "D"])
        .collect())
}

fn table_slices(context: &Context) -> Result<Rows> {
    let mut rows = Vec::new();
    for (_, object, definition, table) in hot_tables(context) {
        let style = match definition.distribution {
            Distribution::Even => [0, 11],
            Distribution::Key(_) => [1, 12],
            Distribution::All => [8, 10],
        };
        for slice in 0..table.layout.slices {
            let parts = parts_in(table, slice);
            let count = |counted: fn(&Part) -> bool| {
                parts.clone().filter(|part| counted(part)).map(|part| part.segment.rows).sum::<usize>()
            };
            let blocks = parts.clone().map(|part| part.segment.blocks() * definition.columns.len()).sum::<usize>();
            let mut row = row![
                slice,
                object.id,
                object.name(),
                count(|_| true),
                count(|part| part.sorted),
                object.is_temporary(),
                1
            ];
            row.extend(row![
                count(|part| part.deleted.is_some()) == 0,
                definition.backup,
                style[usize::from(definition.auto_distribution)],
                blocks
            ]);
            rows.push(row);
        }
    }
    Ok(rows)
}

/// A zone map's bound as Redshift shows it: text packs its first eight bytes.
fn packed(bound: &Value) -> Value {
    match bound {
        Value::Text(text) => {
            i64::from_le_bytes(std::array::from_fn(|index| text.as_bytes().get(index).copied().unwrap_or(0))).into()
        }
        _ => bound.as_int().or(bound.as_float().map(|value| value as i64)).into(),
    }
}

/// `leading` gives the columns before `slice`.
fn blocks(context: &Context, leading: fn(&Object) -> Vec<Value>) -> Result<Rows> {
    let mut rows = Vec::new();
    for (_, object, _, table) in hot_tables(context) {
        for parts in table.contents.parts.chunk_by(|a, b| a.segment.slice == b.segment.slice) {
            for (position, column) in table.layout.columns.iter().enumerate() {
                let mut numbers = 0..;
                for part in parts {
                    for (block, number) in part.segment.block_infos(column)?.into_iter().zip(&mut numbers) {
                        let (min, max) = (packed(&block.zone.min), packed(&block.zone.max));
                        let place = row![part.segment.slice, position, object.id, number, block.rows, min, max];
                        rows.push(
                            [leading(object), place, row![1, !part.sorted, 0, object.is_temporary(), block.bytes]]
                                .concat(),
                        );
                    }
                }
            }
        }
    }
    Ok(rows)
}
