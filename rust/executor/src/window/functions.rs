//! The value of each window function over a stretch of sorted rows.

use std::ops::Range;

use columnar::{Array, Batch, Result, SqlType, Value};
use plan::{Frame, WindowCall, WindowFunction as Function};

use super::boundaries::Runs;
use super::frames::{Frames, Seed};

/// Sorted rows. The first partition may have begun before them, and the last may go on.
pub(super) struct Stretch<'a> {
    pub rows: &'a Batch,
    pub partitions: &'a Runs,
    pub peers: &'a dyn Fn() -> &'a Runs,
    /// How many rows of the first partition came before.
    pub skipped: usize,
    /// The rows that the next stretch leaves out of its first partition. It starts where they end.
    pub carried: Range<usize>,
}

/// What a call remembers from one stretch for the next.
#[derive(Default)]
pub(super) struct Carry {
    /// The rank of the first row, less one.
    rank: i64,
    seed: Seed,
}

/// How many rows around a row decide its value, given a [`Carry`].
#[derive(Clone, Copy, Default)]
pub(super) struct Reach {
    pub behind: usize,
    pub ahead: usize,
    pub through_peers: bool,
}

impl Reach {
    pub fn and(self, other: Self) -> Self {
        Self {
            behind: self.behind.max(other.behind),
            ahead: self.ahead.max(other.ahead),
            through_peers: self.through_peers || other.through_peers,
        }
    }
}

pub(super) struct Call {
    call: WindowCall,
    ty: SqlType,
    /// The positions of its arguments.
    args: Vec<usize>,
}

/// For each row, and for the end, how many rows before it are not NULL.
pub(super) fn counts_before(values: Option<&Array>, rows: usize) -> Vec<u32> {
    let Some(nulls) = values.and_then(|values| values.nulls.as_ref()) else { return (0..=rows as u32).collect() };
    let mut count = 0;
    [false].into_iter().chain(nulls).map(|valid| (count += u32::from(valid), count).1).collect()
}

/// The bucket, from 1, of a row among `rows`. The first buckets take one more row each where the division is not even.
fn tile(row: usize, rows: usize, buckets: usize) -> i64 {
    let (size, larger) = (rows / buckets, rows % buckets);
    let bucket = if row < larger * (size + 1) { row / (size + 1) } else { (row - larger) / size };
    bucket as i64 + 1
}

impl Stretch<'_> {
    fn each<T>(&self, mut value: impl FnMut(usize, &Range<usize>) -> T) -> Vec<T> {
        let mut values = Vec::with_capacity(self.rows.rows);
        self.partitions.iter().for_each(|partition| values.extend(partition.clone().map(|row| value(row, &partition))));
        values
    }

    fn row_number(&self, row: usize, partition: &Range<usize>) -> i64 {
        (row - partition.start + if partition.start == 0 { self.skipped } else { 0 }) as i64 + 1
    }

    fn ranks(&self, dense: bool, carry: &mut Carry) -> Vec<i64> {
        let (mut peers, mut rank) = ((self.peers)().iter().map(|peers| peers.start).peekable(), 0);
        let ranks = self.each(|row, partition| {
            rank = match peers.next_if_eq(&row) {
                None => rank,
                Some(0) => carry.rank + 1,
                Some(_) if dense && row > partition.start => rank + 1,
                Some(_) => self.row_number(row, partition),
            };
            rank
        });
        carry.rank = ranks.get(self.carried.end).map_or(0, |rank| rank - 1);
        ranks
    }

    fn frames(&self, frame: Frame) -> Vec<Range<u32>> {
        let Frame::Rows(start, end) = frame else {
            let mut ends = (self.peers)().ends();
            return self.each(|_, partition| partition.start as u32..ends.next().unwrap_or_default() as u32);
        };
        let (start, end) = (start.unwrap_or(i64::MIN), end.map_or(i64::MAX, |end| end.saturating_add(1)));
        self.each(|row, partition| {
            let bound = |offset: i64| {
                offset.saturating_add(row as i64).clamp(partition.start as i64, partition.end as i64) as u32
            };
            bound(start)..bound(end)
        })
    }
}

impl Call {
    pub fn new(call: &WindowCall, ty: SqlType, args: Vec<usize>) -> Self {
        Self { call: call.clone(), ty, args }
    }

    /// `None` if it takes the whole partition.
    pub fn reach(&self) -> Option<Reach> {
        let WindowCall { function, args, frame, ignore_nulls, .. } = &self.call;
        let around = |start: i64, end: i64| {
            Some(Reach {
                behind: start.min(0).unsigned_abs() as usize,
                ahead: end.max(0) as usize,
                through_peers: false,
            })
        };
        match (function, *frame) {
            (Function::RowNumber | Function::Rank | Function::DenseRank, _) => around(-1, 0),
            (Function::Offset, _) => args[1]
                .as_literal()
                .and_then(Value::as_int)
                .filter(|_| !ignore_nulls)
                .and_then(|rows| around(rows, rows)),
            (Function::FirstValue, Frame::WHOLE) if !ignore_nulls => around(0, 0),
            (_, Frame::Rows(Some(start), Some(end))) => around(start, end),
            (_, Frame::Rows(None, Some(end))) => around(end, end),
            (_, Frame::ThroughPeers) => Some(Reach { through_peers: true, ..Reach::default() }),
            _ => None,
        }
    }

    pub fn evaluate(&self, stretch: &Stretch, carry: &mut Carry) -> Result<Array> {
        let arg = |index: usize| self.args.get(index).map(|&position| stretch.rows.columns[position].flat());
        Ok(match &self.call.function {
            Function::RowNumber => stretch.each(|row, partition| stretch.row_number(row, partition)).into(),
            Function::Rank => stretch.ranks(false, carry).into(),
            Function::DenseRank => stretch.ranks(true, carry).into(),
            Function::PercentRank => {
                let ranks = stretch.ranks(false, carry);
                stretch.each(|row, partition| (ranks[row] - 1) as f64 / (partition.len() - 1).max(1) as f64).into()
            }
            Function::CumeDist => {
                let frames = stretch.frames(Frame::ThroughPeers);
                stretch.each(|row, partition| frames[row].len() as f64 / partition.len() as f64).into()
            }
            &Function::Ntile(buckets) => {
                stretch.each(|row, partition| tile(row - partition.start, partition.len(), buckets as usize)).into()
            }
            Function::Aggregate(function) => {
                let (frame, input) = (self.call.frame, self.call.args.first().map_or(SqlType::BigInt, |arg| arg.ty));
                Frames {
                    stretch,
                    frame,
                    bounds: stretch.frames(frame),
                    values: arg(0),
                    ty: self.ty,
                    seed: &mut carry.seed,
                }
                .aggregate(function, input)?
            }
            _ => self.picked(stretch, arg(0).expect("it has a value to pick"), arg(1), arg(2), &mut carry.seed),
        })
    }

    /// For the functions whose value is that of another row.
    fn picked(
        &self,
        stretch: &Stretch,
        values: Array,
        offsets: Option<Array>,
        defaults: Option<Array>,
        seed: &mut Seed,
    ) -> Array {
        let (rows, skipping) = (values.len(), self.call.ignore_nulls.then_some(&values));
        let (before, counted) = (counts_before(skipping, rows), skipping.map(Array::valid_rows));
        let among = |rows: Range<usize>| i64::from(before[rows.start])..i64::from(before[rows.end]);
        let find = |index: i64, among: Range<i64>| {
            among.contains(&index).then(|| counted.as_ref().map_or(index as u32, |counted| counted[index as usize]))
        };
        // After the values come NULL, and then the defaults or the value that was carried.
        let (null, has_defaults) = (rows as u32, defaults.is_some());
        let last = defaults.unwrap_or_else(|| Array::single(values.layout(), &seed.picked));
        let all = Array::concat(values.layout(), &[values.clone(), Array::single(values.layout(), &Value::Null), last]);
        let sources = match offsets {
            Some(offsets) => stretch.each(|row, partition| {
                let found = match offsets.ints()[row] {
                    _ if !offsets.is_valid(row) => Some(null),
                    0 => Some(row as u32),
                    ahead @ 1.. => find(i64::from(before[row + 1]).saturating_add(ahead - 1), among(partition.clone())),
                    ahead => find(i64::from(before[row]) + ahead, among(partition.clone())),
                };
                found.unwrap_or(if has_defaults { null + 1 + row as u32 } else { null })
            }),
            None => {
                let is_running = self.call.frame.is_running();
                let pick = |frame: Range<usize>| {
                    let earlier = if is_running && frame.start == 0 { seed.count as i64 } else { 0 };
                    let among = among(frame);
                    let index = match self.call.function {
                        Function::LastValue => among.end - 1,
                        Function::NthValue(nth) => (among.start - earlier).saturating_add(nth - 1),
                        _ => among.start - earlier,
                    };
                    if (-earlier..0).contains(&index) { null + 1 } else { find(index, among).unwrap_or(null) }
                };
                let sources = stretch
                    .frames(self.call.frame)
                    .into_iter()
                    .map(|frame| pick(frame.start as usize..frame.end as usize))
                    .collect();
                seed.picked = all.value(pick(stretch.carried.clone()) as usize);
                seed.count_in(&before, &stretch.carried);
                sources
            }
        };
        all.take(&sources)
    }
}
