//! The leader's side: sizes the fleet, sends the fragments, and reads the replies as a source.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use columnar::source::{Consumer, Cut, Displaced, Origin, ScanCounters, Share, Source};
use columnar::{Batch, ErrorKind, Result};
use expr::{Column, Expr, Op};
use parking_lot::Mutex;
use plan::{Aggregate, Movement, Node, Phase, Plan};

use super::job::Operator;
use super::{Arrival, Crew, Fleet, Fragment, Job, Need, span};
use crate::context::{Shared, address};
use crate::open::picked;
use crate::pipeline::Pipeline;
use crate::profile::{CountRows, WorkerReport};
use crate::steps::columns_read;
use crate::{Executor, ScanReport, StepReport};

/// A join with more on its right side stays at the leader.
const BROADCAST_BYTES: usize = 256 << 20;
/// Operators or expressions that nest deeper stay at the leader, since a message has a limit on its nesting.
const DEPTH_LIMIT: usize = 100;
/// Fragments for each thread of the fleet, so that a slow one holds up little.
const FRAGMENTS_PER_THREAD: u64 = 4;
/// The most that a fragment reads: where few rows come back, where many groups do, and where all its rows do.
/// A reply takes memory, and each fragment takes the scheduler's time.
const FRAGMENT_BYTES: [u64; 3] = [8 << 30, 512 << 20, 32 << 20];

#[derive(Clone, Copy, Debug)]
pub struct FleetSize {
    pub workers: usize,
    pub fragments: usize,
}

/// The workers for a span, and what each is to read.
struct Assignment {
    crew: Box<dyn Crew>,
    fragments: Vec<Fragment>,
    /// What pruning the first table counted.
    pruning: Arc<ScanCounters>,
}

impl Assignment {
    fn size(&self) -> FleetSize {
        FleetSize { workers: self.crew.workers().min(self.fragments.len()), fragments: self.fragments.len() }
    }
}

fn depth(expr: &Expr) -> usize {
    1 + expr.args.iter().map(depth).max().unwrap_or(0)
}

fn is_reducing(top: &Plan) -> bool {
    matches!(top.node, Node::Aggregate(_) | Node::Sort(..) | Node::Limit { .. })
}

/// Whether the workers' groups have to be merged.
fn partial(top: &Plan) -> Option<&Aggregate> {
    if let Node::Aggregate(aggregate @ Aggregate { per_slice: false, .. }) = &top.node { Some(aggregate) } else { None }
}

impl Executor<'_> {
    /// The node's rows, if the fleet does its work.
    pub(crate) fn on_fleet(&self, plan: &Plan, wanted: &[Column]) -> Result<Option<Pipeline>> {
        let Some((fleet, top)) = self.fleet.zip(span::at(plan)) else { return Ok(None) };
        let columns = match &top.node {
            Node::Sort(keys, _) => columns_read(wanted, keys.iter().map(|key| &key.expr)),
            _ => wanted.to_vec(),
        };
        let Some(replies) = self.dispatch(fleet, top, &columns, is_reducing(top))? else { return Ok(None) };
        let rows = match (partial(top), &top.node) {
            (Some(aggregate), _) => {
                let merging = Aggregate { phase: Phase::Final, ..aggregate.clone() };
                let states = Pipeline::of_source(replies, crate::aggregate::state_width(aggregate));
                picked(self.group(states, &merging, &|_| {})?, &top.columns(), wanted)?
            }
            (_, Node::Sort(..) | Node::Limit { .. }) => {
                self.prepared.lock().insert(address(&top.inputs[0]), (Shared::Arriving(Arc::new(replies)), columns));
                self.operator(top, wanted)?
            }
            _ => return Ok(Some(Pipeline::of_source(replies, columns.len()))),
        };
        Ok(Some(if std::ptr::eq(top, plan) { rows } else { rows.then(CountRows::new(self.start_step(top))) }))
    }

    /// Runs a whole plan on a fleet that keeps the rows. False if the plan is not one span, or is too small.
    pub fn delegate(&self, plan: &Plan, outputs: &[Column], fleet: &dyn Fleet) -> Result<bool> {
        let Some(top) = span::at(plan).filter(|top| !is_reducing(top)) else { return Ok(false) };
        let Some(replies) = self.dispatch(fleet, top, outputs, true)? else { return Ok(false) };
        self.start_step(plan);
        self.run_in_order(Pipeline::of_source(replies, 0), &mut |_| Ok(true)).map(|()| true)
    }

    /// Notes in the scans' reports which fleet each would get, without what joins will rule out.
    pub fn plan_fleets(&self, plan: &Plan) -> Result<()> {
        if let Some((fleet, top)) = self.fleet.zip(span::at(plan))
            && let Some(assignment) = self.assign(fleet, top, is_reducing(top))?
        {
            self.scan_report(top).iter().for_each(|report| _ = report.fleet.set(assignment.size()));
            let mut others = span::nodes(top).into_iter().filter_map(span::broadcast_side);
            return others.try_for_each(|side| self.plan_fleets(side));
        }
        let shared = if let Node::Shared(shared, _) = &plan.node { Some(&**shared) } else { None };
        plan.inputs.iter().chain(shared).try_for_each(|input| self.plan_fleets(input))
    }

    fn dispatch(&self, fleet: &dyn Fleet, top: &Plan, outputs: &[Column], few_return: bool) -> Result<Option<Replies>> {
        // Broadcast keys rule out partitions before any is listed. A hot table is at hand, and is sized first.
        let is_external = top.leftmost().reads_files();
        if !is_external && !self.is_worth_workers(fleet, top)? || !self.run_broadcast_sides(top)? {
            return Ok(None);
        }
        let Some(assignment) = self.assign(fleet, top, few_return)? else { return Ok(None) };
        let (size, nodes) = (assignment.size(), span::nodes(top));
        let Assignment { mut crew, fragments, pruning } = assignment;
        let Some(job) = self.job(top, outputs) else { return Ok(None) };
        if is_external {
            self.admit(pruning.bytes.get())?;
        }
        match crew.start(&job, fragments, !matches!(top.node, Node::Aggregate(_))) {
            Err(cause) if cause.kind() == ErrorKind::NotSupported => return Ok(None),
            started => started?,
        }
        for side in nodes.iter().filter_map(|node| span::broadcast_side(node)) {
            self.prepared.lock().remove(&address(side));
        }
        let scans = nodes.iter().filter(|plan| matches!(plan.node, Node::Scan(_)));
        let scans: Vec<_> = scans.filter_map(|scan| self.scan_report(scan)).collect();
        let first = &scans[scans.len() - 1];
        first.fleet.get_or_init(|| size);
        if is_external {
            first.source.files.add(pruning.files.get() as usize);
            first.source.skipped_blocks.add(pruning.skipped_blocks.get() as usize);
        }
        // The leader counts the rows of a last operator that it repeats.
        let step = |node: &&Plan| (!std::ptr::eq(*node, top) || !is_reducing(top)).then(|| self.start_step(node));
        Ok(Some(Replies {
            crew,
            fragments: size.fragments,
            steps: nodes.iter().map(step).collect(),
            scans,
            is_external,
        }))
    }

    /// Runs the right sides of the joins, and hands their keys to the scans. False if they are too large to send.
    fn run_broadcast_sides(&self, top: &Plan) -> Result<bool> {
        for node in span::nodes(top) {
            let (Node::Join(join), Some(side)) = (&node.node, span::broadcast_side(node)) else { continue };
            let known = self.prepared.lock().remove(&address(side));
            let (rows, columns) =
                known.map_or_else(|| Ok::<_, columnar::Error>((self.share(side)?, side.columns())), Ok)?;
            self.prepared.lock().insert(address(side), (rows.clone(), columns.clone()));
            match rows {
                Shared::InMemory { batches, .. } if self.broadcast_bytes(top) <= BROADCAST_BYTES => {
                    self.publish_keys_of(join, &batches, &columns)?
                }
                _ => return Ok(false),
            }
        }
        Ok(true)
    }

    /// Of the right sides that have been run.
    fn broadcast_bytes(&self, top: &Plan) -> usize {
        let bytes = |side: &Plan| match self.prepared.lock().get(&address(side)) {
            Some((Shared::InMemory { batches, .. }, _)) => batches.iter().map(Batch::memory).sum(),
            _ => 0,
        };
        span::nodes(top).into_iter().filter_map(span::broadcast_side).map(bytes).sum()
    }

    /// The scans of a span, as they are after pruning. The one that its rows start from is last.
    fn sources(&self, top: &Plan, pruning: &Arc<ScanCounters>) -> Result<Vec<Arc<dyn Source>>> {
        let source = |plan: &Plan| match &plan.node {
            Node::Scan(scan) => Some(self.pruned_source(plan, scan, pruning.clone())),
            _ => None,
        };
        span::nodes(top).into_iter().filter_map(source).collect()
    }

    fn is_worth_workers(&self, fleet: &dyn Fleet, top: &Plan) -> Result<bool> {
        Ok(slice_bytes(&self.sources(top, &Arc::default())?)? > fleet.bytes_per_worker())
    }

    fn assign(&self, fleet: &dyn Fleet, top: &Plan, few_return: bool) -> Result<Option<Assignment>> {
        let (pruning, Node::Scan(first)) = (Arc::<ScanCounters>::default(), &top.leftmost().node) else {
            return Ok(None);
        };
        let sources = self.sources(top, &pruning)?;
        let bytes = if first.is_external() { sources[0].expected_input().1 } else { slice_bytes(&sources)? };
        pruning.bytes.add(bytes as usize);
        let (worth, limit) = (fleet.bytes_per_worker(), fleet.worker_limit());
        if bytes <= worth || limit == 0 {
            return Ok(None);
        }
        let landmark = span::nodes(top).into_iter().find_map(|plan| match &plan.node {
            Node::Scan(scan) => scan.table.landmark(),
            _ => None,
        });
        let need = Need { workers: limit.min(bytes.div_ceil(worth.max(1)) as usize), landmark };
        let Some(crew) = fleet.enlist(need)? else { return Ok(None) };
        let most = match &top.node {
            Node::Aggregate(Aggregate { has_few_groups: false, .. }) => FRAGMENT_BYTES[1],
            _ if few_return => FRAGMENT_BYTES[0],
            _ => FRAGMENT_BYTES[2],
        };
        let threads = crew.threads().max(1) as u64;
        // Each fragment builds the joins' tables anew, which must stay a small part of its work.
        let least = worth.max(self.broadcast_bytes(top) as u64 * 16).min(bytes.div_ceil(threads)).max(1);
        let rounds = bytes.div_ceil((bytes / threads / FRAGMENTS_PER_THREAD).max(least).min(most) * threads);
        let cut = match span::nodes(top).iter().any(|plan| matches!(plan.node, Node::Window(_))) {
            true => Cut::Partitions,
            false => Cut::Bytes(bytes.div_ceil(rounds * threads)),
        };
        let mut shares: Vec<Vec<Share>> = Vec::new();
        for source in &sources {
            let own = source.shares(cut)?;
            shares.resize_with(own.len(), Vec::new);
            shares.iter_mut().zip(own).for_each(|(all, share)| all.push(share));
        }
        shares.retain(|shares| shares.iter().any(|share| share.bytes > 0));
        let fragment = |shares: Vec<Share>| Fragment(shares.into_iter().map(|share| share.table.into()).collect());
        Ok((!shares.is_empty()).then(|| Assignment {
            crew,
            fragments: shares.into_iter().map(fragment).collect(),
            pruning,
        }))
    }

    fn job(&self, top: &Plan, outputs: &[Column]) -> Option<Job> {
        let (mut join_keys, mut own_slots) = (HashMap::new(), Vec::new());
        let nodes = span::nodes(top);
        if nodes.len() > DEPTH_LIMIT
            || nodes.iter().flat_map(|plan| plan.node.exprs()).any(|expr| depth(expr) > DEPTH_LIMIT)
        {
            return None;
        }
        for plan in nodes {
            if let Node::Join(join) = &plan.node {
                own_slots.extend(join.publishes.iter().map(|(slot, _)| *slot));
            }
            for filter in plan.node.exprs() {
                if let Op::JoinKeys(slot) = filter.op
                    && !own_slots.contains(&slot)
                {
                    join_keys.extend(self.join_keys.lock().get(&slot).map(|keys| (slot, keys.clone())));
                }
            }
        }
        let mut sent = self.sent(top)?;
        match &mut sent {
            Operator::Other(Node::Aggregate(aggregate), _) if !aggregate.per_slice => aggregate.phase = Phase::Partial,
            Operator::Other(Node::Limit { offset, count }, _) => {
                (*offset, *count) = (0, count.map(|count| count.saturating_add(*offset)));
            }
            _ => {}
        }
        Some(Job { top: sent, outputs: outputs.into(), join_keys })
    }

    fn sent(&self, plan: &Plan) -> Option<Operator> {
        Some(match (plan.node.clone(), span::broadcast_side(plan)) {
            (Node::Scan(scan), _) => {
                Operator::Scan { is_external: scan.is_external(), columns: scan.columns, filters: scan.filters }
            }
            (Node::Join(join), Some(side)) => {
                let (Shared::InMemory { batches, .. }, columns) = self.prepared.lock().get(&address(side))?.clone()
                else {
                    return None;
                };
                let join = Node::Join(plan::Join { movement: Movement::Broadcast, ..join });
                Operator::Other(join, vec![self.sent(&plan.inputs[0])?, Operator::Broadcast(columns, batches)])
            }
            (node, _) => {
                Operator::Other(node, plan.inputs.iter().map(|input| self.sent(input)).collect::<Option<_>>()?)
            }
        })
    }
}

/// What the scans of some hot tables read in all.
fn slice_bytes(sources: &[Arc<dyn Source>]) -> Result<u64> {
    let bytes =
        |source: &Arc<dyn Source>| Ok(source.shares(Cut::Partitions)?.iter().map(|share| share.bytes).sum::<u64>());
    sources.iter().map(bytes).sum()
}

/// Reading a morsel takes the next reply, whichever fragment that is of.
struct Replies {
    crew: Box<dyn Crew>,
    fragments: usize,
    /// Where the workers' counts go, in the order of [`span::nodes`].
    steps: Vec<Option<Arc<Mutex<StepReport>>>>,
    scans: Vec<Arc<ScanReport>>,
    is_external: bool,
}

impl Replies {
    fn count(&self, Arrival { worker, bytes, retries, reply, .. }: &Arrival) {
        for (report, rows) in
            self.steps.iter().zip(&reply.steps).filter_map(|(report, rows)| report.as_ref().zip(rows.as_ref()))
        {
            report.lock().add(rows, Instant::now());
        }
        for (report, counts) in self.scans.iter().zip(&reply.scans) {
            counts.rows.iter().for_each(|(&slice, rows)| report.add_rows(slice, rows));
            report.source.splits.add(counts.splits as usize);
            report.source.bytes.add(counts.bytes as usize);
            report.source.skipped_blocks.add(if self.is_external { 0 } else { counts.skipped_blocks as usize });
        }
        let (Some(report), Some(counts)) = (self.scans.last(), reply.scans.last()) else { return };
        let rows = reply.batches.iter().map(|batch| batch.rows).sum();
        report.shipped_rows.add(rows);
        report.shipped_bytes.add(*bytes);
        let mut workers = report.workers.lock();
        let own: &mut WorkerReport = workers.entry(worker.clone()).or_default();
        own.fragments += 1;
        own.retries += retries;
        own.files += counts.files;
        own.splits += counts.splits;
        own.scanned_rows += counts.rows.values().map(|rows| rows.scanned).sum::<u64>();
        own.scanned_bytes += counts.bytes;
        own.shipped_rows += rows as u64;
        own.shipped_bytes += *bytes as u64;
    }
}

impl Source for Replies {
    fn morsels(&self) -> usize {
        self.fragments
    }

    fn read(&self, _: usize, consume: &mut Consumer<'_>) -> Result<()> {
        let arrival = self.crew.next()?;
        self.count(&arrival);
        for block in arrival.reply.batches.iter().flat_map(Batch::blocks) {
            if !consume(&mut Displaced(block, |origin| Origin { morsel: arrival.index, ..origin }))? {
                break;
            }
        }
        Ok(())
    }
}
