//! Views of the session's queries.

use columnar::source::Placement;
use columnar::{Result, Value};
use executor::{ScanRows, WorkerReport};

use super::{Rows, View, row};
use crate::DATABASE;
use crate::history::{QueryRecord, ScanRecord, StepRecord};
use crate::statement::Context;

pub(super) const USER_ID: u32 = 100;
/// Scanning fewer rows is never worth an alert.
const ALERT_SCANNED_ROWS: u64 = 10_000;
const ALERT_MOVED_ROWS: u64 = 1_000_000;

pub(super) const VIEWS: &[View] = &[
    View {
        name: "stl_query",
        columns: "userid:int query:int label ?xid:bigint pid:int database querytxt starttime:timestamp endtime:timestamp aborted:int
                  ?insert_pristine:int concurrency_scaling_status:int",
        rows: |context| Ok(context.environment.history.lock().queries.iter().map(query).collect()),
    },
    View {
        name: "stl_scan",
        columns: "userid:int query:int slice:int segment:int step:int starttime:timestamp endtime:timestamp ?tasknum:int rows:bigint
                  bytes:bigint fetches:bigint type:int tbl:int is_rrscan is_delayed_scan rows_pre_filter:bigint
                  rows_pre_user_filter:bigint perm_table_name is_rlf_scan",
        rows: |context| steps(context, hot_scan),
    },
    View {
        name: "svl_query_summary",
        columns: "userid:int query:int stm:int seg:int step:int maxtime:bigint avgtime:bigint rows:bigint bytes:bigint rate_row:float
                  rate_byte:float label is_diskbased ?workmem:bigint is_rrscan is_delayed_scan rows_pre_filter:bigint",
        rows: |context| steps(context, summary),
    },
    View {
        name: "svl_query_report",
        columns: "userid:int query:int slice:int segment:int step:int start_time:timestamp end_time:timestamp elapsed_time:bigint
                  rows:bigint bytes:bigint label is_diskbased ?workmem:bigint is_rrscan is_delayed_scan rows_pre_filter:bigint",
        rows: |context| steps(context, report),
    },
    View {
        name: "stl_alert_event_log",
        columns: "userid:int query:int ?slice:int segment:int step:int pid:int ?xid:bigint event solution event_time:timestamp",
        rows: |context| steps(context, alerts),
    },
    View {
        name: "svl_s3query",
        columns: "userid:int query:int segment:int step:int node:int slice:int starttime:timestamp endtime:timestamp elapsed:bigint
                  external_table_name is_partitioned is_rrscan s3_scanned_rows:bigint s3_scanned_bytes:bigint
                  s3query_returned_rows:bigint s3query_returned_bytes:bigint files:int splits:int total_retries:int worker fragments:int",
        rows: |context| steps(context, by_worker),
    },
    View {
        name: "svl_s3partition",
        columns: "query:int segment:int node:int slice:int starttime:timestamp endtime:timestamp ?duration:bigint total_partitions:int
                  qualified_partitions:int assigned_partitions:int assignment",
        rows: |context| Ok(steps(context, pruning)?.into_iter().map(|row| row[1..].to_vec()).collect()),
    },
    View {
        name: "svl_s3query_summary",
        columns: "userid:int query:int ?xid:bigint ?pid:int segment:int step:int starttime:timestamp endtime:timestamp elapsed:bigint
                  aborted:int external_table_name file_format is_partitioned is_rrscan s3_scanned_rows:bigint s3_scanned_bytes:bigint
                  s3query_returned_rows:bigint s3query_returned_bytes:bigint files:int splits:int",
        rows: |context| {
            let format = |scan: &ScanRecord| match scan.placement {
                Placement::External { format: format @ ("ORC" | "JSON"), .. } => format.to_owned(),
                Placement::External { format, .. } => format[..1].to_owned() + &format[1..].to_lowercase(),
                _ => String::new(),
            };
            steps(context, |query, step| {
                let describe = |scan: &ScanRecord| external_scan(step, Vec::new(), row![query.aborted, &scan.table, format(scan)], &totals(scan));
                step.scan.iter().filter(|scan| scan.is_external()).map(describe).collect()
            })
        },
    },
];

fn flag(value: bool) -> &'static str {
    if value { "t" } else { "f" }
}

fn query(query: &QueryRecord) -> Vec<Value> {
    row![
        USER_ID,
        query.id,
        &query.label,
        query.pid,
        DATABASE,
        &query.text,
        query.started_at,
        query.ended_at,
        query.aborted,
        0
    ]
}

/// The rows that `describe` makes of each step, each behind its user and its query.
fn steps(context: &Context, describe: impl Fn(&QueryRecord, &StepRecord) -> Rows) -> Result<Rows> {
    let history = context.environment.history.lock();
    let steps = history.queries.iter().flat_map(|query| query.profile.steps.iter().map(move |step| (query, step)));
    Ok(steps
        .flat_map(|(query, step)| {
            describe(query, step).into_iter().map(|rest| [row![USER_ID, query.id], rest].concat())
        })
        .collect())
}

fn totals(scan: &ScanRecord) -> WorkerReport {
    let ScanRecord { files, splits, bytes: scanned_bytes, shipped_rows, shipped_bytes, .. } = *scan;
    let scanned_rows = scan.total().scanned;
    WorkerReport { files, splits, scanned_rows, scanned_bytes, shipped_rows, shipped_bytes, ..WorkerReport::default() }
}

fn external_scan(step: &StepRecord, place: Vec<Value>, name: Vec<Value>, counts: &WorkerReport) -> Vec<Value> {
    let times = row![step.started_at, step.ended_at, step.ended_at - step.started_at];
    let is = |test: fn(&ScanRecord) -> bool| flag(step.scan.as_ref().is_some_and(test));
    let flags = row![is(|scan| scan.partitions.is_some()), is(|scan| scan.skipped_blocks > 0)];
    let WorkerReport { scanned_rows, scanned_bytes, shipped_rows, shipped_bytes, files, splits, .. } = *counts;
    let counts = row![scanned_rows, scanned_bytes, shipped_rows, shipped_bytes, files, splits];
    [row![step.segment, step.step], place, times, name, flags, counts].concat()
}

/// A row for each worker of a scan on the fleet, be it of a hot table; or one for an external scan at the leader.
fn by_worker(_: &QueryRecord, step: &StepRecord) -> Rows {
    let Some(scan) = &step.scan else { return Vec::new() };
    let workers = scan.workers.iter().map(|(address, counts)| (Some(address), *counts));
    let leader = (scan.workers.is_empty() && scan.is_external()).then(|| (None, totals(scan)));
    let describe = |(node, (address, counts)): (usize, (Option<&String>, WorkerReport))| {
        let retries = address.map(|_| counts.retries);
        [external_scan(step, row![node, 0], row![&scan.table], &counts), row![retries, address, counts.fragments]]
            .concat()
    };
    workers.chain(leader).enumerate().map(describe).collect()
}

fn pruning(_: &QueryRecord, step: &StepRecord) -> Rows {
    let describe = |(left, total)| row![step.segment, 0, 0, step.started_at, step.ended_at, total, left, left, "p"];
    step.scan.iter().filter_map(|scan| scan.partitions).map(describe).collect()
}

/// A step that gave no rows still shows, in slice 0.
fn slices(step: &StepRecord) -> Vec<(usize, u64, Option<ScanRows>)> {
    let slices: Vec<_> = match &step.scan {
        Some(scan) => scan.rows.iter().map(|(&slice, rows)| (slice, rows.kept, Some(*rows))).collect(),
        None => step.rows.iter().map(|(&slice, &rows)| (slice, rows, None)).collect(),
    };
    if slices.is_empty() { vec![(0, 0, None)] } else { slices }
}

/// The columns that start a step's row for one slice.
fn slice_place(step: &StepRecord, slice: usize) -> Vec<Value> {
    row![slice, step.segment, step.step, step.started_at, step.ended_at]
}

fn hot_scan(_: &QueryRecord, step: &StepRecord) -> Rows {
    let Some(scan) = step.scan.as_ref().filter(|scan| scan.table_id.is_some()) else { return Vec::new() };
    let describe = |(slice, rows, counts): (usize, u64, Option<ScanRows>)| {
        let ScanRows { blocks, scanned, live, .. } = counts.unwrap_or_default();
        let sizes = row![rows, rows * step.width as u64, blocks, 2, scan.table_id];
        [
            slice_place(step, slice),
            sizes,
            row![flag(scan.skipped_blocks > 0), flag(false), scanned, live, &scan.table, flag(false)],
        ]
        .concat()
    };
    slices(step).into_iter().map(describe).collect()
}

/// The columns from `label` on.
fn label_and_scan(step: &StepRecord, scanned: u64) -> Vec<Value> {
    let label = match &step.scan {
        Some(scan) => format!("scan   tbl={} name={}", scan.table_id.unwrap_or(0), scan.table),
        None => step.label.into(),
    };
    row![label, flag(false), flag(step.scan.as_ref().is_some_and(|scan| scan.skipped_blocks > 0)), flag(false), scanned]
}

fn summary(_: &QueryRecord, step: &StepRecord) -> Rows {
    let (rows, time) = (step.rows.values().sum::<u64>(), step.ended_at - step.started_at);
    let (bytes, rate) = (rows * step.width as u64, |count: u64| (time > 0).then(|| count as f64 * 1e6 / time as f64));
    let scanned = step.scan.as_ref().map_or(0, |scan| scan.total().scanned);
    vec![
        [
            row![0, step.segment, step.step, time, time, rows, bytes, rate(rows), rate(bytes)],
            label_and_scan(step, scanned),
        ]
        .concat(),
    ]
}

fn report(_: &QueryRecord, step: &StepRecord) -> Rows {
    let describe = |(slice, rows, counts): (usize, u64, Option<ScanRows>)| {
        let sizes = row![step.ended_at - step.started_at, rows, rows * step.width as u64];
        [slice_place(step, slice), sizes, label_and_scan(step, counts.map_or(0, |counts| counts.scanned))].concat()
    };
    slices(step).into_iter().map(describe).collect()
}

fn alerts(query: &QueryRecord, step: &StepRecord) -> Rows {
    let rows = step.rows.values().sum::<u64>();
    let mut alerts: Vec<(String, &str)> = Vec::new();
    // A join with one row is how a scalar subquery runs, and is no cross product.
    let inner_rows = || {
        query
            .profile
            .steps
            .iter()
            .filter(|other| other.segment < step.segment)
            .rfind(|other| other.label != "return")
            .map(|other| other.rows.values().sum::<u64>())
    };
    match (step.label, &step.scan) {
        ("nloop", _) if inner_rows().is_some_and(|rows| rows > 1) => {
            alerts.push((
                "Nested Loop Join in the query plan".into(),
                "Review the join predicates to avoid Cartesian products",
            ));
        }
        ("bcast", _) if rows > ALERT_MOVED_ROWS => alerts
            .push((format!("Broadcasted a large number of rows: {rows}"), "Distribute both tables on the join key")),
        ("dist", _) if rows > ALERT_MOVED_ROWS => alerts
            .push((format!("Distributed a large number of rows: {rows}"), "Distribute both tables on the join key")),
        (_, Some(scan)) if scan.table_id.is_some() && scan.total().scanned >= ALERT_SCANNED_ROWS => {
            let ScanRows { scanned, live, kept, .. } = scan.total();
            if kept * 20 < live {
                let event = format!("Very selective query filter: kept {kept} of {live} rows of {}", scan.table);
                alerts.push((
                    event,
                    "Choose a sort key that lets zone maps skip blocks, or run VACUUM to sort the table",
                ));
            }
            if (scanned - live) * 10 > scanned {
                alerts.push((
                    format!(
                        "Scanned a large number of deleted rows: {} of {scanned} in {}",
                        scanned - live,
                        scan.table
                    ),
                    "Run VACUUM to reclaim deleted space",
                ));
            }
        }
        _ => {}
    }
    alerts
        .into_iter()
        .map(|(event, solution)| row![step.segment, step.step, query.pid, event, solution, step.ended_at])
        .collect()
}
