use expr::{Column, Comparison, Expr, Op};
use serde::{Deserialize, Serialize};

/// The right input is the one that is hashed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Join {
    pub kind: JoinKind,
    pub conditions: Vec<Expr>,
    pub movement: Movement,
    /// Expressions of the right input whose values scans of the left are waiting for, as [`Op::JoinKeys`].
    pub publishes: Vec<(u64, Expr)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum JoinKind {
    Inner,
    Left,
    Right,
    Full,
    /// The left rows that have a match, or that have none.
    Semi,
    Anti,
    /// The right rows that have a match, or that have none.
    RightSemi,
    RightAnti,
    /// Every left row, and whether it has a match.
    Mark(Column),
    /// A left join in which a second match is an error: a scalar subquery.
    Single,
}

impl JoinKind {
    pub fn yields_left(&self) -> bool {
        !matches!(self, Self::RightSemi | Self::RightAnti)
    }

    pub fn yields_right(&self) -> bool {
        !matches!(self, Self::Semi | Self::Anti | Self::Mark(_))
    }

    /// Whether a left row that matches nothing still shows in the result.
    pub fn keeps_unmatched_left(&self) -> bool {
        matches!(self, Self::Left | Self::Full | Self::Anti | Self::Mark(_) | Self::Single)
    }

    pub fn keeps_unmatched_right(&self) -> bool {
        matches!(self, Self::Right | Self::Full | Self::RightAnti)
    }

    /// Whether each left row can be joined on its own, wherever a copy of the right rows is.
    pub fn streams_left(&self) -> bool {
        self.yields_left() && !self.keeps_unmatched_right()
    }

    /// The same join with its inputs exchanged.
    pub fn flipped(&self) -> Option<Self> {
        Some(match self {
            Self::Inner => Self::Inner,
            Self::Full => Self::Full,
            Self::Left => Self::Right,
            Self::Right => Self::Left,
            Self::Semi => Self::RightSemi,
            Self::RightSemi => Self::Semi,
            Self::Anti => Self::RightAnti,
            Self::RightAnti => Self::Anti,
            Self::Mark(_) | Self::Single => return None,
        })
    }
}

/// How matching rows come together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Movement {
    /// One table of the whole right input, which every slice probes.
    Broadcast,
    /// The same, where the right input is DISTSTYLE ALL and so has nowhere to move.
    Replicated,
    /// A table per slice, both inputs being distributed on a key. With `merge` they are sorted on it too, and it is
    /// the only key, so nothing is hashed.
    Collocated { slices: usize, merge: bool },
    /// A table per slice, with one input or both sent to the slices by the hash of the key at this position.
    Rehash { key: usize, slices: usize, left: bool, right: bool },
}

#[derive(Clone, Debug)]
pub struct JoinKey {
    pub left: Expr,
    pub right: Expr,
    pub nulls_match: bool,
}

impl JoinKey {
    /// The condition as a key, if it equates something of the left input with something of the right.
    pub fn of(condition: &Expr, left: &[Column], right: &[Column]) -> Option<Self> {
        let (Op::Compare(comparison @ (Comparison::Eq | Comparison::Same)), [a, b]) =
            (&condition.op, condition.args.as_slice())
        else {
            return None;
        };
        let (left, right) =
            [(a, b), (b, a)].into_iter().find(|(a, b)| a.is_of(left) && b.is_of(right) && !condition.is_volatile())?;
        Some(Self { left: left.clone(), right: right.clone(), nulls_match: *comparison == Comparison::Same })
    }
}

impl Join {
    /// The keys, and the other conditions.
    pub fn split(&self, left: &[Column], right: &[Column]) -> (Vec<JoinKey>, Vec<Expr>) {
        let (mut keys, mut others) = (Vec::new(), Vec::new());
        for condition in &self.conditions {
            match JoinKey::of(condition, left, right) {
                Some(key) => keys.push(key),
                None => others.push(condition.clone()),
            }
        }
        (keys, others)
    }
}
