//! Queries, from when they are bound. They then need the session no more.

use std::hash::Hash;
use std::sync::Arc;

use columnar::{Batch, Result};
use sql::bind::Relation;
use sql::parse::Parsed;
use xxhash_rust::xxh3::Xxh3;

use crate::catalog::Lock;
use crate::runner::Runner;
use crate::statement::Context;
use crate::{Outcome, result_cache};

/// A stream hands over about so many rows, or bytes, at a time.
const STREAMED_ROWS: usize = 1 << 16;
const STREAMED_BYTES: usize = 8 << 20;

/// A server makes a result of up to about so many rows at once.
const SMALL_ROWS: f64 = 1e5;

pub(crate) struct Query {
    is_optimized: bool,
    runner: Runner,
    relation: Relation,
    /// `None` if only system views are read. Looking at the history is not part of it.
    logged_text: Option<String>,
    cache_key: Option<u128>,
    /// Keeps the files of its snapshot.
    _lock: Arc<Option<Lock>>,
}

/// Whether text may hold a literal that a cast reads as the present time.
fn mentions_the_clock(text: &str) -> bool {
    text.split(|c: char| !c.is_alphabetic())
        .any(|word| ["now", "today", "yesterday", "tomorrow"].iter().any(|known| known.eq_ignore_ascii_case(word)))
}

impl Context<'_> {
    pub fn into_query(self, query: &sql::ast::Query, parsed: &Parsed) -> Result<Query> {
        let relation = self.bind(|binder| binder.query(query));
        let (cache_key, _lock) = (
            relation.as_ref().ok().and_then(|relation| self.cache_key(relation, parsed)),
            self.transaction.read_lock(),
        );
        let (mut runner, logged_text) = (self.runner, self.inputs.into_inner().reads_data.then(|| parsed.text.clone()));
        match (relation, &logged_text) {
            (Ok(relation), _) => Ok(Query { is_optimized: false, runner, relation, logged_text, cache_key, _lock }),
            (Err(cause), Some(text)) => Err(runner.log("SELECT", text, Err(cause.clone())).err().unwrap_or(cause)),
            (Err(cause), None) => Err(cause),
        }
    }

    fn cache_key(&self, relation: &Relation, parsed: &Parsed) -> Option<u128> {
        let inputs = self.inputs.borrow();
        if !self.settings.is_on("enable_result_cache_for_session") || !inputs.reads_data || inputs.may_change {
            return None;
        }
        let parameters: Vec<_> =
            self.parameters.iter().map(|value| Some((value.as_literal()?, value.ty))).collect::<Option<_>>()?;
        let texts = parameters
            .iter()
            .filter_map(|(value, _)| value.as_text())
            .chain(inputs.view_texts.iter().map(String::as_str));
        let mut is_volatile = texts.chain([parsed.text.as_str()]).any(mentions_the_clock);
        relation.plan.visit(&mut |node| is_volatile |= node.exprs().iter().any(|expr| expr.is_volatile()));
        // Values that SQL calls equal, such as 0 and -0, are not the same parameter.
        let mut hasher = Xxh3::new();
        (parsed.fingerprint, format!("{parameters:?}"), &self.settings, &inputs.versions).hash(&mut hasher);
        (!is_volatile).then(|| hasher.digest128())
    }
}

fn planned(runner: &Runner, plan: plan::Plan, is_optimized: bool, outputs: &[expr::Column]) -> Result<plan::Plan> {
    if is_optimized { Ok(plan) } else { runner.optimize(plan, outputs) }
}

impl Query {
    /// The columns, without rows.
    pub fn head(&self) -> Outcome {
        Outcome::empty("SELECT", &self.relation.fields())
    }

    /// An error is left for running to meet, which logs it.
    pub fn may_be_large(&mut self) -> bool {
        let Ok(plan) = self.runner.optimize(self.relation.plan.clone(), &self.relation.outputs()) else { return false };
        (self.relation.plan, self.is_optimized) = (plan, true);
        planner::estimated_rows(&self.relation.plan).is_ok_and(|rows| rows > SMALL_ROWS)
    }

    fn logged(mut runner: Runner, text: Option<String>, outcome: Result<Outcome>) -> Result<Outcome> {
        if let Some(text) = text { runner.log("SELECT", &text, outcome) } else { outcome }
    }

    pub fn run(self) -> Result<Outcome> {
        let (head, outputs, mut runner) = (self.head(), self.relation.outputs(), self.runner);
        runner.settings.zone().use_for_session();
        let (lake, memory) = (runner.lake.clone(), runner.environment.memory.limit());
        let compute = || {
            let plan = planned(&runner, self.relation.plan, self.is_optimized, &outputs)?;
            runner
                .execute(&plan, |executor| executor.collect(&plan, &outputs, |batch| head.convert(&batch)))
                .map(|batches| head.with(batches))
        };
        let outcome = match self.cache_key {
            None => compute(),
            Some(key) => result_cache::get_or_compute(key, &lake, memory, compute).map(|(mut outcome, cached)| {
                outcome.stats.cached = cached;
                outcome
            }),
        };
        Self::logged(runner, self.logged_text, outcome)
    }

    /// Hands the rows over in order, until `send` says that no more are wanted.
    pub fn stream(self, send: &mut (dyn FnMut(Outcome) -> bool + Send)) -> Result<()> {
        let (head, outputs, mut runner) = (self.head(), self.relation.outputs(), self.runner);
        runner.settings.zone().use_for_session();
        let (mut held, mut size, mut total) = (Vec::<Batch>::new(), (0, 0), 0);
        let mut flush = |held: &mut Vec<Batch>| {
            let batch = Batch::concat(&std::mem::take(held), outputs.iter().map(|column| column.ty.layout()));
            total += batch.rows;
            Ok(batch.rows == 0 || send(head.with(vec![head.convert(&batch)?])))
        };
        let outcome = planned(&runner, self.relation.plan, self.is_optimized, &outputs).and_then(|plan| {
            let mut hold = |batch: Batch| {
                size = (size.0 + batch.rows, size.1 + batch.memory());
                held.push(batch.owned());
                let is_due = size.0 >= STREAMED_ROWS || size.1 >= STREAMED_BYTES;
                size = if is_due { (0, 0) } else { size };
                if is_due { flush(&mut held) } else { Ok(true) }
            };
            runner.execute(&plan, |executor| executor.for_each_in_order(&plan, &outputs, &mut hold))?;
            flush(&mut held)
        });
        Self::logged(runner, self.logged_text, outcome.map(|_| Outcome::command("SELECT", total))).map(drop)
    }
}
