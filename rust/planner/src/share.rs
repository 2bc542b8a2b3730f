//! Decides which common subplans run once.
//!
//! One that is read once, or only scans and filters, is copied into its readers, where their filters can reach it.
//! The others are optimized on their own, and the executor keeps their rows.

use std::collections::HashMap;
use std::sync::Arc;

use columnar::Result;
use expr::Column;
use plan::{Node, Plan};

type Rules<'a> = dyn Fn(Plan, &[Column]) -> Result<Plan> + 'a;

pub fn optimize_all(plan: Plan, outputs: &[Column], rules: &Rules) -> Result<Plan> {
    let mut readers = HashMap::new();
    plan.visit(&mut |node| {
        if let Node::Shared(shared, _) = node {
            readers.entry(Arc::as_ptr(shared)).or_insert((shared.clone(), 0)).1 += 1;
        }
    });
    rules(Sharing { readers, optimized: HashMap::new(), rules }.resolve(plan)?, outputs)
}

struct Sharing<'a> {
    /// Holds each plan too, so that its address stays its own.
    readers: HashMap<*const Plan, (Arc<Plan>, usize)>,
    optimized: HashMap<*const Plan, Arc<Plan>>,
    rules: &'a Rules<'a>,
}

fn is_cheap(plan: &Plan) -> bool {
    !plan.is_volatile()
        && !plan
            .exists(&mut |node| !matches!(node, Node::Scan(_) | Node::Filter(_) | Node::Project(_) | Node::Values(..)))
}

impl Sharing<'_> {
    fn resolve(&mut self, mut plan: Plan) -> Result<Plan> {
        let Node::Shared(shared, mapping) = &mut plan.node else {
            return plan.try_map_inputs(|input| self.resolve(input));
        };
        let address = Arc::as_ptr(shared);
        if self.readers[&address].1 == 1 || is_cheap(shared) {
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
