//! Renders the plan that runs, under Redshift's node names.

use columnar::Result;
use columnar::source::Placement;
use expr::{Expr, Op};
use plan::{JoinKind, Movement, Node, Plan, Scan, SortKey};

use crate::Estimator;

/// What an operator did when the plan ran. The last three are of the scan that its pipeline starts with.
#[derive(Clone, Copy)]
pub struct Actual {
    pub rows: u64,
    /// From its start to its last row, which includes its inputs.
    pub time: std::time::Duration,
    pub blocks_read: u64,
    pub blocks_skipped: u64,
    pub shipped_rows: u64,
}

/// What the executor knows of a plan's operators.
pub trait Facts {
    /// `None` for one that has not run.
    fn actual(&self, plan: &Plan) -> Option<Actual>;

    /// Lines about the partitions and the files of an external scan.
    fn scan_details(&self, plan: &Plan) -> Vec<String>;
}

pub fn explain(plan: &Plan, facts: &dyn Facts) -> Result<Vec<String>> {
    let renderer = Renderer { estimator: Estimator::new(plan)?, facts };
    let mut lines = Vec::new();
    renderer.step(plan, "XN").write(0, &mut lines);
    Ok(lines)
}

/// One line of the plan, with its details and inputs.
#[derive(Clone)]
struct Step {
    title: String,
    details: Vec<String>,
    inputs: Vec<Step>,
    /// Work before the first row, and in all, in hundredths of a row handled.
    cost: (f64, f64),
    rows: f64,
    width: usize,
    actual: Option<Actual>,
}

impl Step {
    fn write(&self, depth: usize, lines: &mut Vec<String>) {
        let arrow = if depth == 0 { String::new() } else { format!("{:1$}->  ", "", depth * 6 - 4) };
        let actual = self
            .actual
            .map(|Actual { rows, time, .. }| format!(" (actual rows={rows} time={:.3} ms)", time.as_secs_f64() * 1e3))
            .unwrap_or_default();
        let Self { title, cost: (first, total), rows, width, .. } = self;
        lines.push(format!("{arrow}{title}  (cost={first:.2}..{total:.2} rows={rows:.0} width={width}){actual}"));
        lines.extend(self.details.iter().map(|detail| format!("{:1$}{detail}", "", depth * 6 + 2)));
        self.inputs.iter().for_each(|input| input.write(depth + 1, lines));
    }

    /// A step that passes on all of this one's rows.
    fn under(self, title: &str) -> Self {
        Self { title: title.into(), details: Vec::new(), inputs: vec![self.clone()], ..self }
    }
}

fn detail(label: &str, conditions: &[Expr]) -> Option<String> {
    (!conditions.is_empty()).then(|| format!("{label}: {}", Expr::all(conditions.iter().cloned())))
}

fn key_list(keys: &[SortKey]) -> String {
    keys.iter()
        .map(|key| format!("{}{}", key.expr, if key.direction.descending { " DESC" } else { "" }))
        .collect::<Vec<_>>()
        .join(", ")
}

struct Renderer<'a> {
    estimator: Estimator,
    facts: &'a dyn Facts,
}

impl Renderer<'_> {
    /// `layer` is `XN` in the cluster and `S3` in the spectrum layer.
    fn step(&self, plan: &Plan, layer: &str) -> Step {
        let layer_of = |index| {
            if matches!(plan.node, Node::Ship) {
                "S3"
            } else if index == 0 {
                layer
            } else {
                "XN"
            }
        };
        let mut inputs: Vec<_> =
            plan.inputs.iter().enumerate().map(|(index, input)| self.step(input, layer_of(index))).collect();
        let (rows, width, actual) = (self.estimator.rows(plan), plan.width(), self.facts.actual(plan));
        let mut details = Vec::new();
        let title = match &plan.node {
            Node::Project(_) => return Step { width, ..inputs.remove(0) },
            Node::Filter(conditions) => {
                inputs[0].details.extend(detail("Filter", conditions));
                return Step { rows, actual, ..inputs.remove(0) };
            }
            Node::Scan(scan) => {
                let title = scan_title(scan, &mut details);
                let blocks =
                    |actual: Actual| format!("Blocks: {} read, {} skipped", actual.blocks_read, actual.blocks_skipped);
                details.extend(actual.filter(|_| scan.table.id().is_some()).map(blocks));
                details.extend(self.facts.scan_details(plan));
                title
            }
            Node::Values(..) => "Result".into(),
            Node::Join(_) => join_title(plan, &mut inputs, &mut details),
            Node::Aggregate(aggregate) => {
                let keys: Vec<_> = aggregate.keys.iter().map(|(_, key)| key.to_string()).collect();
                details.extend((!keys.is_empty()).then(|| format!("Group Key: {}", keys.join(", "))));
                details.extend(aggregate.per_slice.then(|| "Steps: one, within each slice".into()));
                if keys.is_empty() {
                    "Aggregate"
                } else if aggregate.calls.is_empty() && layer == "XN" {
                    "Unique"
                } else {
                    "HashAggregate"
                }
                .into()
            }
            Node::Window(calls) => {
                for (_, call) in calls {
                    details.extend((!call.partition.is_empty()).then(|| {
                        format!(
                            "Partition: {}",
                            call.partition.iter().map(Expr::to_string).collect::<Vec<_>>().join(", ")
                        )
                    }));
                    details.extend((!call.order.is_empty()).then(|| format!("Order: {}", key_list(&call.order))));
                }
                "Window".into()
            }
            Node::Sort(keys, _) => {
                details.push(format!("Sort Key: {}", key_list(keys)));
                "Sort".into()
            }
            Node::Unnest(unnest) => format!("Nested Subquery {}", unnest.element.name),
            Node::Limit { .. } => "Limit".into(),
            Node::Union(_) => "Append".into(),
            Node::Recursive(..) => "Recursive Union".into(),
            Node::WorkTable(..) => "WorkTable Scan".into(),
            Node::Shared(shared, _) => {
                inputs.push(self.step(shared, "XN"));
                "Subquery Scan".into()
            }
            Node::Ship => {
                let table = plan.leftmost();
                let name = if let Node::Scan(scan) = &table.node { scan.table.name() } else { "" };
                let mut partial = inputs.remove(0);
                let merged = matches!(plan.inputs[0].node, Node::Aggregate(_) | Node::Sort(..) | Node::Limit { .. })
                    .then(|| partial.clone());
                partial.actual = actual.map(|actual| Actual { rows: actual.shipped_rows, ..actual });
                let shipped = partial.under(&format!("XN S3 Query Scan {name}"));
                // The cluster merges the partial results.
                return merged.map_or(shipped.clone(), |merged| Step {
                    title: merged.title.replace("S3", "XN"),
                    inputs: vec![shipped],
                    ..merged
                });
            }
        };
        let total = inputs.iter().map(|input| input.cost.1 + input.rows / 100.0).sum::<f64>() + rows / 100.0;
        let first = match plan.node {
            Node::Aggregate(_) | Node::Sort(..) | Node::Window(_) => total - rows / 100.0,
            _ => inputs
                .iter()
                .enumerate()
                .map(|(index, input)| if index == 0 { input.cost.0 } else { input.cost.1 })
                .fold(0.0, |sum, cost| sum + cost),
        };
        Step { title: format!("{layer} {title}"), details, inputs, cost: (first, total), rows, width, actual }
    }
}

fn scan_title(scan: &Scan, details: &mut Vec<String>) -> String {
    let (from_joins, own): (Vec<_>, Vec<_>) =
        scan.filters.iter().cloned().partition(|filter| matches!(filter.op, Op::JoinKeys(_)));
    details.extend(detail("Filter", &own).into_iter().chain(detail("Runtime Filter", &from_joins)));
    match scan.table.placement() {
        Placement::External { location, format } => {
            format!("Seq Scan {} location:\"{location}\" format:{format}", scan.table.name())
        }
        _ => format!("Seq Scan on {}", scan.table.name()),
    }
}

fn join_title(plan: &Plan, inputs: &mut Vec<Step>, details: &mut Vec<String>) -> String {
    let Node::Join(join) = &plan.node else { unreachable!("the caller matched it") };
    let (keys, others) = join.split(&plan.inputs[0].columns(), &plan.inputs[1].columns());
    let hashed: Vec<_> = join.conditions.iter().filter(|condition| !others.contains(condition)).cloned().collect();
    let merges = matches!(join.movement, Movement::Collocated { merge: true, .. });
    details.extend(
        detail(if merges { "Merge Cond" } else { "Hash Cond" }, &hashed)
            .into_iter()
            .chain(detail("Join Filter", &others)),
    );
    let (movement, moved) = match join.movement {
        Movement::Broadcast => ("DS_BCAST_INNER", [false, true]),
        Movement::Replicated => ("DS_DIST_ALL_NONE", [false, false]),
        Movement::Collocated { .. } => ("DS_DIST_NONE", [false, false]),
        Movement::Rehash { left: false, .. } => ("DS_DIST_INNER", [false, true]),
        Movement::Rehash { right: false, .. } => ("DS_DIST_OUTER", [true, false]),
        Movement::Rehash { .. } => ("DS_DIST_BOTH", [true, true]),
    };
    let rows_moved =
        inputs.iter().zip(moved).map(|(input, moved)| input.actual.map(|actual| actual.rows * u64::from(moved)));
    details.extend(rows_moved.flatten().reduce(|a, b| a + b).map(|rows| format!("Rows moved: {rows}")));
    if !merges {
        let right = inputs.remove(1).under(if keys.is_empty() { "XN Materialize" } else { "XN Hash" });
        inputs.push(right);
    }
    let kind = match join.kind {
        JoinKind::Inner if keys.is_empty() => "",
        JoinKind::Inner => " Join",
        JoinKind::Left | JoinKind::Single => " Left Join",
        JoinKind::Right => " Right Join",
        JoinKind::Full => " Full Join",
        JoinKind::Semi | JoinKind::Mark(_) => " IN Join",
        JoinKind::Anti => " NOT IN Join",
        JoinKind::RightSemi => " Right IN Join",
        JoinKind::RightAnti => " Right NOT IN Join",
    };
    format!(
        "{}{kind} {movement}",
        if keys.is_empty() {
            "Nested Loop"
        } else if merges {
            "Merge"
        } else {
            "Hash"
        }
    )
}
