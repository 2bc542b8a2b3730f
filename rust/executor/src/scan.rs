//! Reads blocks filter by filter, decoding each column only for the rows that are still in.

use std::sync::Arc;

use columnar::select::gather;
use columnar::source::{Block, Pruner, ScanCounters, ScanRequest, Source, Zone};
use columnar::{Batch, Result, Value, Vector};
use expr::{Column, Evaluator, Expr, Op, ZonePruner};
use parking_lot::RwLock;
use plan::{Plan, Scan};

use crate::pipeline::Pipeline;
use crate::steps::{columns_read, positions};
use crate::{Executor, ScanReport, ScanRows};

/// Blocks between looks at how the filters are doing.
const REVIEW_BLOCKS: usize = 8;
/// A join's filter that passes more than this is not worth its time.
const USEFUL_PASS_RATE: f64 = 0.8;

/// What a top-N tells the scan of its first key.
pub(crate) struct TopBound {
    descending: bool,
    /// The condition that a row must meet to enter, as far as that is known yet.
    entry: RwLock<Option<Entry>>,
}

struct Entry {
    /// The key of the last row that is in.
    last: Value,
    condition: Expr,
    zones: ZonePruner,
}

impl TopBound {
    pub fn new(descending: bool) -> Self {
        Self { descending, entry: None.into() }
    }

    /// Keeps the stricter of this thread's condition and the others'.
    pub fn tighten(&self, condition: Expr, last: &Value) {
        let mut entry = self.entry.write();
        let is_stricter =
            |known: &Entry| known.last.is_null() || !last.is_null() && (*last > known.last) == self.descending;
        if entry.as_ref().is_none_or(is_stricter)
            && let Some(zones) = ZonePruner::new(std::slice::from_ref(&condition), &condition.columns())
        {
            *entry = Some(Entry { last: last.clone(), condition, zones });
        }
    }
}

#[derive(Clone)]
struct ScanFilter {
    condition: Evaluator,
    columns: Vec<usize>,
    may_fail: bool,
    /// A join repeats this test, so it may be left out.
    optional: bool,
    /// Where its condition comes from, if that tightens as a top-N goes.
    top: Option<Arc<TopBound>>,
    top_value: Option<Value>,
    /// Rough work per row: text costs more to decode and compare.
    cost: f64,
    seen: usize,
    passed: usize,
}

impl ScanFilter {
    fn pass_rate(&self) -> f64 {
        (self.passed as f64 + 1.0) / (self.seen as f64 + 2.0)
    }
}

#[derive(Clone)]
pub(crate) struct BlockReader {
    filters: Vec<ScanFilter>,
    /// The source's columns; the first `outputs` are passed on.
    columns: usize,
    outputs: usize,
    blocks: usize,
    /// Not yet added to the report.
    counts: ScanRows,
    report: Option<Arc<ScanReport>>,
}

impl BlockReader {
    pub fn unfiltered(columns: usize) -> Self {
        Self { filters: Vec::new(), columns, outputs: columns, blocks: 0, counts: ScanRows::default(), report: None }
    }

    pub fn read(&mut self, block: &mut dyn Block) -> Result<Batch> {
        self.review()?;
        let mut selection = block.live_rows()?;
        let mut rows = selection.as_ref().map_or(block.rows(), Vec::len);
        self.counts =
            self.counts.plus(&ScanRows { blocks: 1, scanned: block.rows() as u64, live: rows as u64, kept: 0 });
        // Decoded columns, for the selected rows.
        let mut decoded: Vec<Option<Vector>> = vec![None; self.columns];
        for index in 0..self.filters.len() {
            let (filter, later) = self.filters[index..].split_first_mut().expect("the index is in range");
            if rows == 0
                || filter.optional
                    && filter.pass_rate() > USEFUL_PASS_RATE
                    && !self.blocks.is_multiple_of(REVIEW_BLOCKS * 4)
            {
                continue;
            }
            let mut fetch = |&column: &usize| match &decoded[column] {
                Some(values) => Ok(values.clone()),
                None => block.column(column, selection.as_deref()).map(|values| decoded[column].insert(values).clone()),
            };
            let passed = filter
                .condition
                .select(&Batch { columns: filter.columns.iter().map(&mut fetch).collect::<Result<_>>()?, rows })?;
            filter.seen += rows;
            filter.passed += passed.len();
            if passed.len() < rows {
                for (column, values) in decoded.iter_mut().enumerate() {
                    let needed = column < self.outputs || later.iter().any(|filter| filter.columns.contains(&column));
                    *values = values.take().filter(|_| needed).map(|values| values.take(&passed));
                }
                rows = passed.len();
                selection = Some(selection.map_or_else(|| passed.clone(), |earlier| gather(&earlier, &passed)));
            }
        }
        self.counts.kept += rows as u64;
        decoded.truncate(if rows == 0 { 0 } else { self.outputs });
        let output = |(column, values): (usize, Option<Vector>)| {
            values.map_or_else(|| block.column(column, selection.as_deref()), Ok)
        };
        Ok(Batch { columns: decoded.into_iter().enumerate().map(output).collect::<Result<_>>()?, rows })
    }

    /// Puts first the filters that remove the most for the least. Those that may fail keep their order, after the rest.
    fn review(&mut self) -> Result<()> {
        for filter in &mut self.filters {
            if let Some(entry) = filter.top.as_ref().map(|top| top.entry.read()).as_deref().and_then(Option::as_ref)
                && filter.top_value.as_ref() != Some(&entry.last)
            {
                filter.condition = Evaluator::new(&entry.condition, &entry.condition.columns())?;
                filter.top_value = Some(entry.last.clone());
            }
        }
        if self.blocks.is_multiple_of(REVIEW_BLOCKS) {
            let rank = |filter: &ScanFilter| {
                if filter.may_fail { f64::INFINITY } else { filter.cost / (1.0 - filter.pass_rate()) }
            };
            self.filters.sort_by(|a, b| rank(a).total_cmp(&rank(b)));
            self.filters
                .iter_mut()
                .for_each(|filter| (filter.seen, filter.passed) = (filter.seen * 3 / 4, filter.passed * 3 / 4));
        }
        self.blocks += 1;
        Ok(())
    }

    pub fn table_name(&self) -> Option<&str> {
        self.report.as_ref().map(|report| report.table.name())
    }

    pub fn report(&mut self, slice: usize) {
        if let Some(report) = &self.report {
            report.add_rows(slice, &std::mem::take(&mut self.counts));
        }
    }
}

/// The filters' zone tests, and that of a top-N above the scan.
struct ScanPruner {
    columns: Vec<usize>,
    filters: Option<ZonePruner>,
    /// Its column is the last.
    top: Option<Arc<TopBound>>,
}

impl Pruner for ScanPruner {
    fn columns(&self) -> &[usize] {
        &self.columns
    }

    fn wants_greatest(&self) -> bool {
        self.top.as_ref().is_some_and(|top| top.descending)
    }

    fn wanted_values(&self, column: usize) -> Option<Vec<columnar::Value>> {
        self.filters.as_ref()?.wanted_values(column)
    }

    fn may_match(&self, zones: &[&Zone]) -> bool {
        self.filters.as_ref().is_none_or(|filters| filters.may_match(zones))
            && self.top.as_ref().is_none_or(|top| {
                top.entry.read().as_ref().is_none_or(|entry| entry.zones.may_match(&zones[zones.len() - 1..]))
            })
    }
}

impl Executor<'_> {
    pub(crate) fn scan(&self, plan: &Plan, scan: &Scan, wanted: &[Column]) -> Result<Pipeline> {
        let counters = self.scan_report(plan).expect("the plan is a scan").source.clone();
        let pipeline = self.plan_scan(plan, scan, wanted, counters)?;
        self.admit(pipeline.legs[0].source.expected_input().1).map(|()| pipeline)
    }

    pub(crate) fn admit(&self, bytes: u64) -> Result<()> {
        self.admitted_bytes.add(bytes as usize);
        (self.admit_scan)(self.admitted_bytes.get())
    }

    /// The files that a scan would read, and at most how many of their bytes, without what joins will rule out.
    pub fn expected_input(&self, plan: &Plan, scan: &Scan) -> Result<(usize, u64)> {
        Ok(self.pruned_source(plan, scan, Arc::default())?.expected_input())
    }

    pub(crate) fn pruned_source(
        &self,
        plan: &Plan,
        scan: &Scan,
        counters: Arc<ScanCounters>,
    ) -> Result<Arc<dyn Source>> {
        Ok(self.plan_scan(plan, scan, &plan.columns(), counters)?.legs.remove(0).source)
    }

    fn plan_scan(&self, plan: &Plan, scan: &Scan, wanted: &[Column], counters: Arc<ScanCounters>) -> Result<Pipeline> {
        let resolved = |filter: &Expr| match filter.op {
            Op::JoinKeys(slot) => {
                let optional = !scan.is_external() || !self.leader_keys.lock().contains(&slot);
                self.join_keys
                    .lock()
                    .get(&slot)
                    .map(|keys| (Expr { op: Op::In(keys.clone()), ..filter.clone() }, optional))
            }
            _ => Some((filter.clone(), false)),
        };
        let (conditions, optional): (Vec<_>, Vec<_>) = scan.filters.iter().filter_map(resolved).unzip();
        let columns = columns_read(wanted, &conditions);
        let has_join_keys = conditions.iter().any(|condition| !scan.filters.contains(condition));
        let filter = |(condition, optional): (&Expr, bool)| {
            let read = condition.columns();
            let cost = 1.0
                + read
                    .iter()
                    .map(|column| column.ty.length().map_or(1.0, |length| 1.0 + f64::from(length.min(80)) / 8.0))
                    .sum::<f64>();
            Ok(ScanFilter {
                condition: Evaluator::new(condition, &read)?,
                columns: positions(&read, &columns)?,
                may_fail: condition.may_fail(),
                optional,
                top: None,
                top_value: None,
                cost,
                seen: 0,
                passed: 0,
            })
        };
        let mut filters = conditions.iter().zip(optional).map(filter).collect::<Result<Vec<_>>>()?;

        let zone_tests = ZonePruner::new(&conditions, &columns);
        let top = columns
            .iter()
            .enumerate()
            .find_map(|(position, column)| Some((position, self.top_bounds.lock().remove(column)?)));
        if let Some((position, bound)) = &top {
            filters.push(ScanFilter {
                columns: vec![*position],
                top: Some(bound.clone()),
                ..filter((&Expr::boolean(true), false))?
            });
        }
        let pruned: Vec<_> = zone_tests
            .iter()
            .flat_map(|tests| tests.columns())
            .copied()
            .chain(top.as_ref().map(|(position, _)| *position))
            .collect();
        let pruner = (!pruned.is_empty()).then(|| {
            Arc::new(ScanPruner { columns: pruned, filters: zone_tests, top: top.map(|(_, bound)| bound) })
                as Arc<dyn Pruner>
        });

        let report = self.scan_report(plan).expect("the plan is a scan");
        let stored =
            positions(&columns, &plan.columns())?.into_iter().map(|position| scan.columns[position].1).collect();
        let table = if has_join_keys { scan.matching_partitions(&conditions, false)? } else { scan.table.clone() };
        if let Some(partitions) = table.partitions() {
            report.partitions.get_or_init(|| (partitions.keys.rows, partitions.total));
        }
        let source = table.scan(ScanRequest {
            memory: self.budget.limit() / 8,
            columns: stored,
            pruner,
            threads: self.workers.threads(),
            counters,
        })?;
        let reader = BlockReader {
            filters,
            outputs: wanted.len(),
            report: Some(report),
            ..BlockReader::unfiltered(columns.len())
        };
        Ok(Pipeline::new(source, reader))
    }
}
