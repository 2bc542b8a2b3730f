//! Orders joins by cost, and hashes the smaller side of each.
//!
//! A tree of inner joins is flattened into relations and conditions. The right side of a left, semi, anti or mark
//! join takes part as a dependent relation, which may be joined once the relations that its conditions read are.
//! Few relations are ordered exactly, by dynamic programming over their subsets, and many greedily.

use std::rc::Rc;

use expr::{Column, Comparison, Expr, Op};
use plan::{JoinKind, Node, Plan};

use crate::estimate::{Estimator, KeyFacts, join_divisor, join_rows};

const EXACT_LIMIT: usize = 10;
/// Relations are the bits of a word; a larger join is ordered in parts.
type Set = u64;
/// Per row, next to 1 for each row that a join gives.
const BUILD_COST: f64 = 2.0;
/// For each byte of text that a hashed row carries.
const TEXT_COST: f64 = 0.05;
const PROBE_COST: f64 = 0.25;
/// A cross product makes the keys of later joins composite, and those are slow to look up.
const CROSS_COST: f64 = 4.0;

pub fn apply(mut plan: Plan, estimator: &Estimator) -> Plan {
    match &mut plan.node {
        Node::Join(join) if !matches!(join.kind, JoinKind::Full | JoinKind::Single) => {}
        Node::Join(join)
            if join.kind == JoinKind::Full && estimator.rows(&plan.inputs[0]) < estimator.rows(&plan.inputs[1]) =>
        {
            plan.inputs.swap(0, 1);
            return apply(plan, estimator);
        }
        _ => return plan.map_inputs(|input| apply(input, estimator)),
    }
    let mut graph = Graph { estimator, relations: Vec::new(), classes: Vec::new(), conditions: Vec::new() };
    let mut conditions = Vec::new();
    graph.flatten(plan, &mut conditions, Set::BITS as usize);
    graph.classify(conditions);
    let tree = if graph.relations.len() <= EXACT_LIMIT { graph.exact() } else { graph.greedy() };
    graph.build(&tree)
}

struct Relation {
    plan: Option<Plan>,
    columns: Vec<Column>,
    rows: f64,
    text_bytes: f64,
    dependence: Option<Dependence>,
}

struct Dependence {
    kind: JoinKind,
    conditions: Vec<Expr>,
    needs: Set,
    /// The share of pairs that match.
    share: f64,
}

/// One of several expressions that are all equal.
struct Member {
    relation: Set,
    value: Expr,
    facts: KeyFacts,
}

struct Tree {
    set: Set,
    rows: f64,
    cost: f64,
    /// Of the text that its rows pass on.
    text_bytes: f64,
    /// The second is the dependent relation, if either is.
    sides: Option<[Rc<Tree>; 2]>,
}

impl Tree {
    fn build_cost(&self) -> f64 {
        self.rows * (BUILD_COST + self.text_bytes * TEXT_COST)
    }
}

struct Graph<'a> {
    estimator: &'a Estimator,
    relations: Vec<Relation>,
    classes: Vec<Vec<Member>>,
    /// The other conditions, each with the relations that it reads and its selectivity.
    conditions: Vec<(Expr, Set, f64)>,
}

fn joined_relations(plan: &Plan) -> usize {
    match &plan.node {
        Node::Join(join) if join.kind == JoinKind::Inner => plan.inputs.iter().map(joined_relations).sum(),
        Node::Join(_) => joined_relations(&plan.inputs[0]) + 1,
        _ => 1,
    }
}

impl Graph<'_> {
    /// Adds at most `room` relations.
    fn flatten(&mut self, mut plan: Plan, conditions: &mut Vec<Expr>, room: usize) {
        let join = match plan.node {
            Node::Join(join) if room > 1 && !matches!(join.kind, JoinKind::Full | JoinKind::Single) => join,
            _ => return self.add(plan),
        };
        let (right, left) = (plan.inputs.remove(1), plan.inputs.remove(0));
        if join.kind == JoinKind::Inner {
            let right_room = joined_relations(&right).min(room - 1);
            self.flatten(left, conditions, room - right_room);
            self.flatten(right, conditions, right_room);
            return conditions.extend(join.conditions);
        }
        let (keys, others) = join.split(&left.columns(), &right.columns());
        let divisor = join_divisor(
            keys.iter()
                .map(|key| (self.estimator.key_facts(&key.left, &left), self.estimator.key_facts(&key.right, &right))),
        );
        self.flatten(left, conditions, room - 1);
        let needs = join.conditions.iter().fold(0, |needs, condition| needs | self.reads(condition));
        self.add(right);
        let relation = self.relations.last_mut().expect("it was added");
        if let JoinKind::Mark(mark) = &join.kind {
            relation.columns.push(mark.clone());
        }
        relation.dependence = Some(Dependence {
            kind: join.kind,
            conditions: join.conditions,
            needs,
            share: self.estimator.join_selectivity(&others) / divisor,
        });
    }

    fn add(&mut self, plan: Plan) {
        let plan = apply(plan, self.estimator);
        let filtered = if let Node::Scan(_) = plan.node { plan.node.reads() } else { Vec::new() };
        // Text that takes few values travels as codes.
        let is_bulky = |column: &Column| {
            column.ty.is_text()
                && !filtered.contains(column)
                && self.estimator.distinct(&column.expr()).is_none_or(|values| values > 4096.0)
        };
        self.relations.push(Relation {
            text_bytes: plan.columns().into_iter().filter(is_bulky).map(|column| column.ty.width() as f64).sum(),
            columns: plan.columns(),
            rows: self.estimator.rows(&plan),
            plan: Some(plan),
            dependence: None,
        });
    }

    fn reads(&self, expr: &Expr) -> Set {
        self.relations
            .iter()
            .enumerate()
            .filter(|(_, relation)| expr.reads_any(&relation.columns))
            .map(|(index, _)| 1 << index)
            .sum()
    }

    /// The relation, if the set is just one.
    fn only(&self, set: Set) -> Option<&Relation> {
        set.is_power_of_two().then(|| &self.relations[set.trailing_zeros() as usize])
    }

    fn dependence(&self, set: Set) -> Option<&Dependence> {
        self.only(set)?.dependence.as_ref()
    }

    fn member(&self, value: &Expr) -> Option<Member> {
        let relation = self.reads(value);
        let plan =
            self.only(relation).filter(|only| only.dependence.is_none() && !value.is_volatile())?.plan.as_ref()?;
        Some(Member { relation, value: value.clone(), facts: self.estimator.key_facts(value, plan) })
    }

    /// Gathers equalities into classes, so that `a = b AND b = c` lets `a` join `c`.
    fn classify(&mut self, conditions: Vec<Expr>) {
        for condition in conditions {
            let sides = (condition.op == Op::Compare(Comparison::Eq))
                .then(|| self.member(&condition.args[0]).zip(self.member(&condition.args[1])));
            if let Some((a, b)) = sides.flatten()
                && self.equate(a, b)
            {
                continue;
            }
            // A condition that reads nothing, or is volatile, waits for the last join.
            let reads = Some(self.reads(&condition)).filter(|reads| {
                reads.count_ones() > 1 && !condition.is_volatile() || self.dependence(*reads).is_some()
            });
            let share = self.estimator.join_selectivity(std::slice::from_ref(&condition));
            self.conditions.push((
                condition,
                reads.unwrap_or(Set::MAX >> (Set::BITS as usize - self.relations.len())),
                share,
            ));
        }
    }

    /// False if a class would then have two members in one relation, whose equality no join would test.
    fn equate(&mut self, a: Member, b: Member) -> bool {
        let [first, second] = [a, b].map(|member| {
            let known =
                self.classes.iter().position(|class| class.iter().any(|other| other.value.same_value(&member.value)));
            known.unwrap_or_else(|| {
                self.classes.push(vec![member]);
                self.classes.len() - 1
            })
        });
        let relations = |class: usize| self.classes[class].iter().fold(0, |set, member| set | member.relation);
        let apart = relations(first) & relations(second) == 0;
        if apart {
            let moved = std::mem::take(&mut self.classes[second]);
            self.classes[first].extend(moved);
        }
        apart || first == second
    }

    /// For each class that both sets have members of, the member with the fewest values on each side.
    fn keys(&self, a: Set, b: Set) -> impl Iterator<Item = (&Member, &Member)> {
        fn pick(class: &[Member], set: Set) -> Option<&Member> {
            let values = |member: &Member| member.facts.distinct.unwrap_or(member.facts.unfiltered_rows);
            class.iter().filter(|member| member.relation & set != 0).min_by(|x, y| values(x).total_cmp(&values(y)))
        }
        self.classes.iter().filter_map(move |class| pick(class, a).zip(pick(class, b)))
    }

    /// The conditions that can first be tested when the two sets are joined.
    fn conditions(&self, a: Set, b: Set) -> impl Iterator<Item = &(Expr, Set, f64)> {
        let dependent = self.dependence(b).is_some();
        self.conditions
            .iter()
            .filter(move |(_, reads, _)| reads & !(a | b) == 0 && reads & b != 0 && (reads & a != 0 || dependent))
    }

    fn leaves(&self) -> Vec<Rc<Tree>> {
        self.relations
            .iter()
            .enumerate()
            .map(|(index, relation)| {
                Rc::new(Tree {
                    set: 1 << index,
                    rows: relation.rows,
                    cost: 0.0,
                    text_bytes: relation.text_bytes,
                    sides: None,
                })
            })
            .collect()
    }

    fn hashes_first(&self, a: &Tree, b: &Tree) -> bool {
        a.build_cost() < b.build_cost()
            && self.dependence(b.set).is_none_or(|dependence| dependence.kind.flipped().is_some())
    }

    /// `None` if they cannot be joined in this order.
    fn join(&self, a: &Rc<Tree>, b: &Rc<Tree>) -> Option<Tree> {
        if self.dependence(a.set).is_some() {
            return None;
        }
        let filtered: f64 = self.conditions(a.set, b.set).map(|(.., share)| share).product();
        let (hashed, probing) = if self.hashes_first(a, b) { (a, b) } else { (b, a) };
        let (rows, compared) = match self.dependence(b.set) {
            Some(dependence) if dependence.needs & !a.set != 0 => return None,
            Some(Dependence { kind, share, .. }) => (join_rows(kind, a.rows, b.rows, *share), a.rows * b.rows * share),
            None => {
                let mut keys: Vec<_> = self.keys(a.set, b.set).collect();
                let pair = |(x, y): &(&Member, &Member)| x.relation | y.relation;
                keys.sort_by_key(pair);
                let divisors = keys.chunk_by(|x, y| pair(x) == pair(y)).map(|keys| {
                    join_divisor(keys.iter().map(|(x, y)| (x.facts.within(a.rows), y.facts.within(b.rows))))
                });
                // Equalities outside the classes are hashed too.
                let hashed_too: f64 = self
                    .conditions(a.set, b.set)
                    .filter(|(condition, ..)| matches!(condition.op, Op::Compare(Comparison::Eq | Comparison::Same)))
                    .map(|(.., share)| share)
                    .product();
                let pairs = a.rows * b.rows / divisors.product::<f64>();
                (pairs, pairs * if keys.is_empty() && hashed_too == 1.0 { CROSS_COST } else { hashed_too })
            }
        };
        let cost = a.cost + b.cost + compared + hashed.build_cost() + probing.rows * PROBE_COST;
        let text_bytes = a.text_bytes + b.text_bytes;
        Some(Tree {
            set: a.set | b.set,
            rows: (rows * filtered).max(1.0),
            cost,
            text_bytes,
            sides: Some([a.clone(), b.clone()]),
        })
    }

    fn exact(&self) -> Rc<Tree> {
        let mut best: Vec<Option<Rc<Tree>>> = vec![None; 1 << self.relations.len()];
        self.leaves().into_iter().enumerate().for_each(|(index, leaf)| best[1 << index] = Some(leaf));
        for set in 1..best.len() {
            let subsets = std::iter::successors(Some((set - 1) & set), |subset| Some(subset.checked_sub(1)? & set));
            for subset in
                subsets.filter(|&subset| subset > set ^ subset || self.dependence((set ^ subset) as Set).is_some())
            {
                if let (Some(a), Some(b)) = (&best[subset], &best[set ^ subset])
                    && best[set].as_ref().is_none_or(|known| a.cost + b.cost < known.cost)
                    && let Some(tree) =
                        self.join(a, b).filter(|tree| best[set].as_ref().is_none_or(|known| tree.cost < known.cost))
                {
                    best[set] = Some(Rc::new(tree));
                }
            }
        }
        best.pop().flatten().expect("the order as written is possible")
    }

    /// Makes the join that shrinks its larger side most, again and again. Cross products come last.
    fn greedy(&self) -> Rc<Tree> {
        let mut trees = self.leaves();
        while trees.len() > 1 {
            let pairs = trees.iter().flat_map(|a| trees.iter().filter(move |b| a.set != b.set).map(move |b| (a, b)));
            let score = |(a, b): (&Rc<Tree>, &Rc<Tree>)| {
                let tree = self.join(a, b)?;
                let linked = self.keys(a.set, b.set).next().is_some()
                    || self.conditions(a.set, b.set).next().is_some()
                    || self.dependence(b.set).is_some();
                Some(((!linked, tree.rows / a.rows.max(b.rows), tree.cost), tree))
            };
            let (_, tree) = pairs
                .filter_map(score)
                .min_by(|x, y| x.0.partial_cmp(&y.0).unwrap_or(std::cmp::Ordering::Equal))
                .expect("the order as written is possible");
            trees.retain(|known| known.set & tree.set == 0);
            trees.push(Rc::new(tree));
        }
        trees.remove(0)
    }

    fn build(&mut self, tree: &Tree) -> Plan {
        let Some([a, b]) = &tree.sides else {
            return self.relations[tree.set.trailing_zeros() as usize].plan.take().expect("each is used once");
        };
        let (left, right) = (self.build(a), self.build(b));
        let conditions = self.conditions(a.set, b.set).map(|(condition, ..)| condition.clone());
        let (kind, on, after) = match self.dependence(b.set) {
            Some(dependence) => (dependence.kind.clone(), dependence.conditions.clone(), conditions.collect()),
            None => {
                let keys =
                    self.keys(a.set, b.set).map(|(x, y)| x.value.clone().compare(Comparison::Eq, y.value.clone()));
                (JoinKind::Inner, keys.chain(conditions).collect(), Vec::new())
            }
        };
        match kind.flipped().filter(|_| self.hashes_first(a, b)) {
            Some(flipped) => right.join(flipped, left, on),
            None => left.join(kind, right, on),
        }
        .filter(after)
    }
}
