//! Views of the session's queries.

use columnar::source::Placement;
use columnar::{Result, Value};

use super::{Rows, View, row};
use crate::DATABASE;
use crate::history::{QueryRecord, ScanRecord};
use crate::statement::Context;

pub(super) const VIEWS: &[View] = &[
    View {
        name: "stl_query",
        columns: "userid:int query:int label pid:int database querytxt starttime:timestamp endtime:timestamp aborted:int",
        rows: |context| Ok(context.history.queries.iter().map(query).collect()),
    },
    View {
        name: "stl_scan",
        columns: "userid:int query:int segment:int step:int starttime:timestamp endtime:timestamp rows:bigint bytes:bigint is_rrscan
                  rows_pre_filter:bigint rows_pre_user_filter:bigint perm_table_name",
        rows: |context| {
            scans(context, ScanRecord::is_hot, |_, scan| row![scan.kept_rows, scan.bytes, flag(scan.skipped_rows > 0), scan.scanned_rows, scan.live_rows, &scan.table])
        },
    },
    View {
        name: "svl_s3query",
        columns: "userid:int query:int segment:int step:int starttime:timestamp endtime:timestamp node:int slice:int elapsed:bigint
                  external_table_name is_partitioned is_rrscan s3_scanned_rows:bigint s3_scanned_bytes:bigint
                  s3query_returned_rows:bigint s3query_returned_bytes:bigint files:int splits:int",
        rows: |context| scans(context, ScanRecord::is_external, |query, scan| [row![0, 0, query.ended_at - query.started_at, &scan.table], external_counts(scan)].concat()),
    },
    View {
        name: "svl_s3query_summary",
        columns: "userid:int query:int segment:int step:int starttime:timestamp endtime:timestamp elapsed:bigint aborted:int
                  external_table_name file_format is_partitioned is_rrscan s3_scanned_rows:bigint s3_scanned_bytes:bigint
                  s3query_returned_rows:bigint s3query_returned_bytes:bigint files:int splits:int",
        rows: |context| {
            scans(context, ScanRecord::is_external, |query, scan| {
                let format = if matches!(scan.placement, Placement::External { format: "TEXT", .. }) { "Text" } else { "Parquet" };
                [row![query.ended_at - query.started_at, query.aborted, &scan.table, format], external_counts(scan)].concat()
            })
        },
    },
];

const USER_ID: i64 = 100;

fn flag(value: bool) -> &'static str {
    if value { "t" } else { "f" }
}

fn query(query: &QueryRecord) -> Vec<Value> {
    row![
        USER_ID,
        query.id,
        &query.label,
        std::process::id(),
        DATABASE,
        &query.text,
        query.started_at,
        query.ended_at,
        query.aborted
    ]
}

fn external_counts(scan: &ScanRecord) -> Vec<Value> {
    row![
        flag(false),
        flag(scan.skipped_rows > 0),
        scan.scanned_rows,
        scan.bytes,
        scan.shipped_rows,
        scan.shipped_bytes,
        scan.files,
        scan.splits
    ]
}

/// A row for each scan that is `wanted`: which query and segment it was, and then what `describe` says.
fn scans(
    context: &Context,
    wanted: fn(&ScanRecord) -> bool,
    describe: fn(&QueryRecord, &ScanRecord) -> Vec<Value>,
) -> Result<Rows> {
    let mut rows = Vec::new();
    for query in &context.history.queries {
        for (segment, scan) in query.scans.iter().enumerate().filter(|(_, scan)| wanted(scan)) {
            rows.push(
                [row![USER_ID, query.id, segment, 0, query.started_at, query.ended_at], describe(query, scan)].concat(),
            );
        }
    }
    Ok(rows)
}
