//! What the session's queries did, for `result.stats`, the system logs and the advice.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use columnar::source::Placement;
use executor::{Executor, ScanRows, SliceRows, WorkerReport};
use expr::{Column, Expr, Op};
use plan::{Movement, Node, Plan};

use crate::catalog::Id;

const REMEMBERED_QUERIES: usize = 5000;
const REMEMBERED_FAULTS: usize = 100_000;
const TEXT_CHARACTERS: usize = 4000;

#[derive(Clone, Copy, Debug, Default)]
pub struct QueryStats {
    /// 0 for a statement that is not a query.
    pub query_id: usize,
    pub elapsed: Duration,
    pub files: u64,
    pub splits: u64,
    pub s3_scanned_rows: u64,
    pub s3_scanned_bytes: u64,
    pub s3_returned_rows: u64,
    pub s3_returned_bytes: u64,
    pub hot_scanned_rows: u64,
    pub requests: u64,
    pub retries: u64,
    /// In dollars.
    pub cost: f64,
    pub cached: bool,
    pub spilled_bytes: u64,
}

/// A scan's counts, without a hold on its table.
pub(crate) struct ScanRecord {
    pub table: String,
    pub table_id: Option<Id>,
    pub placement: Placement,
    pub files: u64,
    pub splits: u64,
    pub bytes: u64,
    pub skipped_blocks: u64,
    /// Those that were left after pruning, and all.
    pub partitions: Option<(usize, usize)>,
    pub rows: SliceRows<ScanRows>,
    pub shipped_rows: u64,
    pub shipped_bytes: u64,
    /// By address; none if the leader read the table.
    pub workers: BTreeMap<String, WorkerReport>,
}

impl ScanRecord {
    pub fn is_external(&self) -> bool {
        matches!(self.placement, Placement::External { .. })
    }

    pub fn total(&self) -> ScanRows {
        self.rows.values().fold(ScanRows::default(), ScanRows::plus)
    }
}

/// One operator of a query. A segment is the steps of one pipeline.
pub(crate) struct StepRecord {
    pub segment: usize,
    pub step: usize,
    pub label: &'static str,
    pub rows: SliceRows,
    pub width: usize,
    /// Microseconds since 1970.
    pub started_at: i64,
    pub ended_at: i64,
    pub scan: Option<ScanRecord>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Use {
    /// In a test that zone maps can answer.
    Filter,
    Join,
    Group,
}

/// What one statement's plans did.
#[derive(Default)]
pub(crate) struct Profile {
    pub steps: Vec<StepRecord>,
    /// A hot table, the name of one of its columns, and how that was used.
    pub uses: Vec<(Id, String, Use)>,
    pub spilled_bytes: u64,
    /// What did not fit in the files that it read, and the table that it loaded if it is a COPY.
    pub faults: Vec<spectrum::Fault>,
    pub loaded_table: Option<Id>,
}

pub(crate) struct QueryRecord {
    pub pid: u32,
    pub id: usize,
    pub label: String,
    pub text: String,
    pub started_at: i64,
    pub ended_at: i64,
    pub aborted: bool,
    pub profile: Profile,
}

#[derive(Default)]
pub(crate) struct History {
    pub queries: VecDeque<QueryRecord>,
    /// The id and row count of the latest COPY that succeeded.
    pub last_copy: Option<(usize, usize)>,
    pub last_unload: Option<(usize, usize)>,
}

/// A statement that has ended.
pub(crate) struct Entry<'a> {
    pub pid: u32,
    pub command: &'static str,
    pub text: &'a str,
    pub label: &'a str,
    pub started_at: i64,
    /// `None` if it failed.
    pub rows: Option<usize>,
}

struct Recorder<'a> {
    profile: &'a mut Profile,
    executor: &'a Executor<'a>,
    clock: (Instant, i64),
    /// The stored column that a plan's column is.
    origins: HashMap<Column, (Id, String)>,
    /// The shared plans that have been taken down.
    shared: HashSet<*const Plan>,
}

impl Profile {
    /// Takes down a plan that has run. `clock` is one moment in both its forms.
    pub fn add(&mut self, plan: &Plan, executor: &Executor, clock: (Instant, i64)) {
        let mut recorder = Recorder { profile: self, executor, clock, origins: HashMap::new(), shared: HashSet::new() };
        recorder.visit(plan);
        recorder.step(plan, "return", false);
        self.spilled_bytes += executor.spilled_bytes();
    }

    pub fn scans(&self) -> impl Iterator<Item = (&StepRecord, &ScanRecord)> {
        self.steps.iter().filter_map(|step| Some((step, step.scan.as_ref()?)))
    }
}

impl Recorder<'_> {
    fn step(&mut self, plan: &Plan, label: &'static str, starts_segment: bool) -> Option<&mut StepRecord> {
        let report = self.executor.step_report(plan)?;
        let (segment, step) =
            self.profile.steps.last().map_or((0, 0), |last| {
                if starts_segment { (last.segment + 1, 0) } else { (last.segment, last.step + 1) }
            });
        let [started_at, ended_at] =
            [report.started, report.ended].map(|at| self.clock.1 + (at - self.clock.0).as_micros() as i64);
        self.profile.steps.push(StepRecord {
            segment,
            step,
            label,
            rows: report.rows,
            width: plan.width(),
            started_at,
            ended_at,
            scan: None,
        });
        self.profile.steps.last_mut()
    }

    fn note_use(&mut self, value: &Expr, kind: Use) {
        let origin = value.padded().as_column().and_then(|column| self.origins.get(column));
        self.profile.uses.extend(origin.map(|(table, name)| (*table, name.clone(), kind)));
    }

    fn visit(&mut self, plan: &Plan) {
        let label = match &plan.node {
            Node::Scan(scan) => return self.scan(plan, scan),
            Node::Join(join) => return self.join(plan, join),
            Node::Shared(shared, _) if self.shared.insert(Arc::as_ptr(shared)) => return self.visit(shared),
            Node::Aggregate(_) => "aggr",
            Node::Sort(..) => "sort",
            Node::Window(_) => "window",
            Node::Limit { .. } => "limit",
            _ => "",
        };
        plan.inputs.iter().for_each(|input| self.visit(input));
        match &plan.node {
            Node::Aggregate(aggregate) => aggregate.keys.iter().for_each(|(_, key)| self.note_use(key, Use::Group)),
            Node::Project(definitions) => {
                let renamed = definitions.iter().filter_map(|(column, value)| {
                    Some((column.clone(), self.origins.get(value.as_column()?)?.clone()))
                });
                self.origins.extend(renamed.collect::<Vec<_>>());
            }
            _ => {}
        }
        if !label.is_empty() {
            self.step(plan, label, true);
        }
    }

    fn scan(&mut self, plan: &Plan, scan: &plan::Scan) {
        if let Some(table) = scan.table.id() {
            self.origins.extend(
                scan.columns
                    .iter()
                    .map(|(column, index)| (column.clone(), (table, scan.table.fields()[*index].name.clone()))),
            );
        }
        for filter in scan.filters.iter().filter(|filter| !matches!(filter.op, Op::JoinKeys(_))) {
            if let [column] = filter.columns().as_slice()
                && expr::ZonePruner::new(std::slice::from_ref(filter), std::slice::from_ref(column)).is_some()
            {
                self.note_use(&column.expr(), Use::Filter);
            }
        }
        let Some((report, step)) = self.executor.scan_report(plan).zip(self.step(plan, "scan", true)) else { return };
        step.scan = Some(ScanRecord {
            table: scan.table.name().into(),
            table_id: scan.table.id(),
            placement: scan.table.placement(),
            files: report.source.files.get(),
            splits: report.source.splits.get(),
            bytes: report.source.bytes.get(),
            skipped_blocks: report.source.skipped_blocks.get(),
            partitions: report.partitions.get().copied(),
            rows: report.rows.lock().clone(),
            shipped_rows: report.shipped_rows.get(),
            shipped_bytes: report.shipped_bytes.get(),
            workers: report.workers.lock().clone(),
        });
    }

    fn join(&mut self, plan: &Plan, join: &plan::Join) {
        let [left, right] = [&plan.inputs[0], &plan.inputs[1]];
        let keys = join.split(&left.columns(), &right.columns()).0;
        self.visit(right);
        match join.movement {
            Movement::Broadcast => self.step(right, "bcast", false),
            Movement::Rehash { right: true, .. } => self.step(right, "dist", false),
            _ => None,
        };
        let merges = matches!(join.movement, Movement::Collocated { merge: true, .. });
        if !merges && !keys.is_empty() {
            self.step(right, "hash", false);
        }
        self.visit(left);
        if let Movement::Rehash { left: true, .. } = join.movement {
            self.step(left, "dist", false);
        }
        self.step(
            plan,
            if merges {
                "mjoin"
            } else if keys.is_empty() {
                "nloop"
            } else {
                "hjoin"
            },
            false,
        );
        // A join with a small table gains nothing from a distribution key.
        if self.executor.step_report(right).is_some_and(|report| report.total_rows() >= 10_000) {
            keys.iter().flat_map(|key| [&key.left, &key.right]).for_each(|side| self.note_use(side, Use::Join));
        }
    }
}

impl History {
    pub fn last_id(&self) -> Option<usize> {
        self.queries.back().map(|query| query.id)
    }

    pub fn record(
        &mut self,
        Entry { pid, command, text, label, started_at, rows }: Entry,
        profile: Profile,
    ) -> QueryStats {
        let id = self.last_id().unwrap_or(0) + 1;
        match (command, rows) {
            ("COPY", Some(rows)) => self.last_copy = Some((id, rows)),
            ("UNLOAD", Some(rows)) => self.last_unload = Some((id, rows)),
            _ => {}
        }
        let mut room = REMEMBERED_FAULTS.saturating_sub(profile.faults.len());
        for older in self.queries.iter_mut().rev().take_while(|_| !profile.faults.is_empty()) {
            older.profile.faults.truncate(room);
            older.profile.faults.shrink_to_fit();
            room -= older.profile.faults.len();
        }
        let scans = || profile.scans().map(|(_, scan)| scan);
        let external = |count: fn(&ScanRecord) -> u64| scans().filter(|scan| scan.is_external()).map(count).sum();
        let stats = QueryStats {
            query_id: id,
            files: external(|scan| scan.files),
            splits: external(|scan| scan.splits),
            s3_scanned_rows: external(|scan| scan.total().scanned),
            s3_scanned_bytes: external(|scan| scan.bytes),
            s3_returned_rows: external(|scan| scan.shipped_rows),
            s3_returned_bytes: external(|scan| scan.shipped_bytes),
            hot_scanned_rows: scans().filter(|scan| scan.table_id.is_some()).map(|scan| scan.total().scanned).sum(),
            spilled_bytes: profile.spilled_bytes,
            ..QueryStats::default()
        };
        if self.queries.len() == REMEMBERED_QUERIES {
            self.queries.pop_front();
        }
        let (text, ended_at) = (text.chars().take(TEXT_CHARACTERS).collect(), expr::text::datetime::now());
        self.queries.push_back(QueryRecord {
            pid,
            id,
            label: label.into(),
            text,
            started_at,
            ended_at,
            aborted: rows.is_none(),
            profile,
        });
        stats
    }
}
