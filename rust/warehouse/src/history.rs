//! What the session's queries did, for `result.stats` and the system logs.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use columnar::source::Placement;
use executor::ScanReport;
use sql::parse::Parsed;
use sql::statement::Statement;

const REMEMBERED_QUERIES: usize = 10_000;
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
}

/// A scan's counts, without a hold on its table.
pub(crate) struct ScanRecord {
    pub table: String,
    pub placement: Placement,
    pub files: u64,
    pub splits: u64,
    pub bytes: u64,
    pub skipped_rows: u64,
    pub scanned_rows: u64,
    pub live_rows: u64,
    pub kept_rows: u64,
    pub shipped_rows: u64,
    pub shipped_bytes: u64,
}

pub(crate) struct QueryRecord {
    pub id: usize,
    pub label: String,
    pub text: String,
    pub started_at: i64,
    pub ended_at: i64,
    pub aborted: bool,
    pub scans: Vec<ScanRecord>,
}

#[derive(Default)]
pub(crate) struct History {
    pub queries: VecDeque<QueryRecord>,
    /// The id and row count of the latest COPY that succeeded.
    pub last_copy: Option<(usize, usize)>,
}

impl ScanRecord {
    fn new(report: &Arc<ScanReport>) -> Self {
        Self {
            table: report.table.name().into(),
            placement: report.table.placement(),
            files: report.source.files.get(),
            splits: report.source.splits.get(),
            bytes: report.source.bytes.get(),
            skipped_rows: report.source.skipped_rows.get(),
            scanned_rows: report.scanned_rows.get(),
            live_rows: report.live_rows.get(),
            kept_rows: report.kept_rows.get(),
            shipped_rows: report.shipped_rows.get(),
            shipped_bytes: report.shipped_bytes.get(),
        }
    }

    pub fn is_external(&self) -> bool {
        matches!(self.placement, Placement::External { .. })
    }

    pub fn is_hot(&self) -> bool {
        !self.is_external() && self.placement != Placement::Leader
    }
}

impl History {
    pub fn last_id(&self) -> Option<usize> {
        self.queries.back().map(|query| query.id)
    }

    /// `rows` is `None` if the statement failed.
    pub fn record(
        &mut self,
        parsed: &Parsed,
        label: &str,
        started_at: i64,
        rows: Option<usize>,
        scans: &[Arc<ScanReport>],
    ) -> QueryStats {
        let id = self.last_id().unwrap_or(0) + 1;
        if let (Statement::Copy(_), Some(rows)) = (&parsed.statement, rows) {
            self.last_copy = Some((id, rows));
        }
        let scans: Vec<_> = scans.iter().map(ScanRecord::new).collect();
        let external = |count: fn(&ScanRecord) -> u64| scans.iter().filter(|scan| scan.is_external()).map(count).sum();
        let stats = QueryStats {
            query_id: id,
            elapsed: Duration::ZERO,
            files: external(|scan| scan.files),
            splits: external(|scan| scan.splits),
            s3_scanned_rows: external(|scan| scan.scanned_rows),
            s3_scanned_bytes: external(|scan| scan.bytes),
            s3_returned_rows: external(|scan| scan.shipped_rows),
            s3_returned_bytes: external(|scan| scan.shipped_bytes),
            hot_scanned_rows: scans.iter().filter(|scan| scan.is_hot()).map(|scan| scan.scanned_rows).sum(),
        };
        if self.queries.len() == REMEMBERED_QUERIES {
            self.queries.pop_front();
        }
        let (text, ended_at) = (parsed.text.chars().take(TEXT_CHARACTERS).collect(), expr::text::datetime::now());
        self.queries.push_back(QueryRecord {
            id,
            label: label.into(),
            text,
            started_at,
            ended_at,
            aborted: rows.is_none(),
            scans,
        });
        stats
    }
}
