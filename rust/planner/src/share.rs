//! Decides which common subplans run once.
//!
//! One that is read once, or only scans and filters, is copied into its readers, where their filters can reach it.
//! So is one whose readers each want a different part of it, and a join that gives far more rows than it reads.
//! The others are optimized on their own, and the executor keeps their rows.

use std::collections::HashMap;
use std::sync::Arc;

use columnar::Result;
use expr::{Column, Expr};
use plan::{Node, Plan};

use crate::simplify::equality;
use crate::{Estimator, decorrelate, push_filters};

/// With so many rows for each that is scanned, joining again costs less than keeping them.
const MULTIPLYING_JOIN: f64 = 3.0;

type Rules<'a> = dyn Fn(Plan, &[Column]) -> Result<Plan> + 'a;

pub fn optimize_all(plan: Plan, outputs: &[Column], rules: &Rules) -> Result<Plan> {
    let mut readers = HashMap::new();
    plan.visit(&mut |node| {
        if let Node::Shared(shared, _) = node {
            readers.entry(Arc::as_ptr(shared)).or_insert((shared.clone(), 0)).1 += 1;
        }
    });
    let mut wanted = HashMap::new();
    if readers.values().any(|(shared, count)| *count > 1 && may_split(shared))
        && let Ok(flat) = decorrelate::apply(plan.clone())
    {
        find_equalities(&push_filters::apply(flat), &mut wanted);
    }
    let is_copied = |address, shared: &Plan, count| {
        count == 1
            || is_cheap(shared)
            || wanted.get(address).is_some_and(|parts| parts.len() == count && splits(shared, parts))
            || multiplies(shared)
    };
    // `readers` holds each plan to the end, so that its address stays its own.
    let copied =
        readers.iter().map(|(address, (shared, count))| (*address, is_copied(address, shared, *count))).collect();
    rules(Sharing { copied, optimized: HashMap::new(), rules }.resolve(plan)?, outputs)
}

struct Sharing<'a> {
    copied: HashMap<*const Plan, bool>,
    optimized: HashMap<*const Plan, Arc<Plan>>,
    rules: &'a Rules<'a>,
}

fn is_cheap(plan: &Plan) -> bool {
    !plan.is_volatile()
        && !plan
            .exists(&mut |node| !matches!(node, Node::Scan(_) | Node::Filter(_) | Node::Project(_) | Node::Values(..)))
}

fn multiplies(shared: &Plan) -> bool {
    let is_estimable = |node: &Node| match node {
        // An estimate would list the partitions that are yet to be ruled out.
        Node::Scan(scan) => scan.table.partitions().is_none(),
        other => matches!(other, Node::Filter(_) | Node::Project(_) | Node::Join(_)),
    };
    let flat = (!shared.is_volatile() && !shared.exists(&mut |node| !is_estimable(node)))
        .then(|| decorrelate::apply(shared.clone()).map(push_filters::apply));
    let Some(Ok(flat)) = flat else { return false };
    let mut scanned = 0.0;
    flat.visit(&mut |node| {
        if let Node::Scan(scan) = node {
            scanned += scan.table.estimated_rows().unwrap_or(f64::INFINITY);
        }
    });
    Estimator::new(&flat).is_ok_and(|estimator| estimator.rows(&flat) > scanned * MULTIPLYING_JOIN)
}

/// Copies within copies could grow without bound, and copies of a limit or a window could break ties differently.
fn may_split(shared: &Plan) -> bool {
    !shared.is_volatile()
        && !shared.exists(&mut |node| {
            matches!(node, Node::Shared(..) | Node::Limit { .. } | Node::Window(_) | Node::Recursive(..))
        })
}

/// For each filtered reader of a shared plan, the equalities that it asks of that plan's columns.
fn find_equalities(plan: &Plan, wanted: &mut HashMap<*const Plan, Vec<Vec<Expr>>>) {
    if let Node::Filter(filters) = &plan.node
        && let Node::Shared(shared, mapping) = &plan.inputs[0].node
    {
        let equalities = filters.iter().filter(|filter| equality(filter).is_some());
        let part = equalities.map(|filter| filter.clone().substitute(&mapping.definitions(0))).collect();
        wanted.entry(Arc::as_ptr(shared)).or_default().push(part);
    }
    plan.inputs.iter().for_each(|input| find_equalities(input, wanted));
}

/// Whether no two parts share a row, and each part's conditions reach the scans, so that copies repeat little work.
fn splits(shared: &Plan, parts: &[Vec<Expr>]) -> bool {
    let filters_left = |plan: Plan| {
        let mut left = 0;
        push_filters::apply(plan)
            .visit(&mut |node| left += if let Node::Filter(filters) = node { filters.len() } else { 0 });
        left
    };
    let disjoint = |one: &[Expr], other: &[Expr]| {
        one.iter().filter_map(equality).any(|a| other.iter().filter_map(equality).any(|b| a.0 == b.0 && a.1 != b.1))
    };
    let Some(Ok(flat)) = may_split(shared).then(|| decorrelate::apply(shared.clone())) else { return false };
    let own = filters_left(flat.clone());
    parts.iter().enumerate().all(|(index, part)| {
        parts[..index].iter().all(|other| disjoint(part, other))
            && filters_left(flat.clone().filter(part.clone())) <= own
    })
}

impl Sharing<'_> {
    fn resolve(&mut self, mut plan: Plan) -> Result<Plan> {
        let Node::Shared(shared, mapping) = &mut plan.node else {
            return plan.try_map_inputs(|input| self.resolve(input));
        };
        let address = Arc::as_ptr(shared);
        if self.copied[&address] {
            let copy;
            (copy, mapping.sources[0]) = shared.duplicate(&mapping.sources[0]);
            return Ok(self.resolve(copy)?.project(mapping.definitions(0)));
        }
        if !self.optimized.contains_key(&address) {
            let resolved = self.resolve((**shared).clone())?;
            self.optimized.insert(address, Arc::new((self.rules)(resolved, &shared.columns())?));
        }
        *shared = self.optimized[&address].clone();
        Ok(plan)
    }
}
