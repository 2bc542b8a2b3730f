//! What a statement needs to run plans. It holds nothing of the session, so a query can run while others use that.

use std::sync::Arc;
use std::time::Instant;

use columnar::{Result, bail};
use executor::{Executor, Limits};
use expr::Column;
use plan::Plan;
use spectrum::Lake;

use crate::Outcome;
use crate::history::{Entry, Profile};
use crate::session::Environment;
use crate::settings::Settings;

pub(crate) struct Runner {
    pub environment: Arc<Environment>,
    pub settings: Settings,
    pub lake: Lake,
    pub started: Instant,
    /// Microseconds since 1970.
    pub started_at: i64,
    pub profile: Profile,
}

impl Runner {
    pub fn new(environment: &Arc<Environment>, settings: &Settings) -> Self {
        let (started, started_at) = (Instant::now(), expr::text::datetime::now());
        Self {
            environment: environment.clone(),
            settings: settings.clone(),
            lake: environment.lake.for_statement(),
            started,
            started_at,
            profile: Profile::default(),
        }
    }

    pub fn optimize(&self, plan: Plan, outputs: &[Column]) -> Result<Plan> {
        planner::optimize(
            plan,
            outputs,
            self.settings.planning(self.environment.nodes * self.environment.slices_per_node),
        )
    }

    /// Gives `job` an executor for a plan, and keeps what that counted, whether or not it succeeds.
    pub fn execute<T>(&mut self, plan: &Plan, job: impl FnOnce(&Executor) -> Result<T>) -> Result<T> {
        let (limit, price) =
            (self.settings.number("spectrum_scan_limit_mb") as u64, |bytes| self.settings.price(bytes));
        let admit_scan = |bytes: u64| {
            if limit > 0 && bytes > limit * 1_000_000 {
                bail!(
                    Operational,
                    "the statement would scan up to {:.1} MB of external files (${:.6}), which is more than the spectrum_scan_limit_mb of {limit}",
                    bytes as f64 / 1e6,
                    price(bytes)
                );
            }
            Ok(())
        };
        let fleet = self.fleet();
        let limits = Limits {
            memory: self.environment.memory.clone(),
            admit_scan: &admit_scan,
            fleet: fleet.as_ref().map(|fleet| fleet as _),
        };
        let executor = Executor::new(self.environment.workers, limits);
        let outcome = job(&executor);
        self.profile.add(plan, &executor, (self.started, self.started_at));
        outcome
    }

    /// Enters the statement in the history, and gives its outcome the counts.
    pub fn log(&mut self, command: &'static str, text: &str, outcome: Result<Outcome>) -> Result<Outcome> {
        let mut profile = std::mem::take(&mut self.profile);
        profile.faults = self.lake.journal.take_faults();
        let rows = outcome.as_ref().ok().map(|outcome| outcome.rows);
        let entry = Entry {
            pid: self.environment.pid,
            command,
            text,
            label: self.settings.value("query_group"),
            started_at: self.started_at,
            rows,
        };
        let mut stats = self.environment.history.lock().record(entry, profile);
        (stats.requests, stats.retries) = (self.lake.journal.requests.get(), self.lake.journal.retries.get());
        stats.cost = self.settings.price(stats.s3_scanned_bytes);
        outcome.map(|outcome| Outcome { stats: crate::QueryStats { cached: outcome.stats.cached, ..stats }, ..outcome })
    }
}
