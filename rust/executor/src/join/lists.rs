//! The rows that share each key of a join's hashed side.

use columnar::ABSENT;
use columnar::select::gather;

/// The rows of key `id` are `rows[starts[id]..starts[id + 1]]`.
pub(super) struct Lists {
    pub starts: Vec<u32>,
    pub rows: Vec<u32>,
}

impl Lists {
    /// A counting sort of the rows by key, which keeps their `order` within each.
    pub fn new(ids: &[u32], keys: usize, order: impl DoubleEndedIterator<Item = u32>) -> Self {
        let mut starts = vec![0; keys + 1];
        ids.iter().filter(|&&id| id != ABSENT).for_each(|&id| starts[id as usize] += 1);
        let mut end = 0;
        for start in &mut starts {
            end += *start;
            *start = end;
        }
        let mut rows = vec![0; end as usize];
        for (id, row) in order.rev().map(|row| (ids[row as usize], row)).filter(|&(id, _)| id != ABSENT) {
            starts[id as usize] -= 1;
            rows[starts[id as usize] as usize] = row;
        }
        Self { starts, rows }
    }

    /// Where each id's list starts, and where it ends.
    pub fn stretches(&self, ids: &[u32]) -> [Vec<u32>; 2] {
        [gather(&self.starts, ids), gather(&self.starts[1..], ids)]
    }

    /// Each of `rows` with each row of its stretch; `None` if that makes more than `limit` pairs.
    pub fn pairs(&self, rows: &[u32], [starts, ends]: &[Vec<u32>; 2], limit: usize) -> Option<(Vec<u32>, Vec<u32>)> {
        let total = starts.iter().zip(ends).map(|(start, end)| (end - start) as usize).sum();
        if total > limit {
            return None;
        }
        // Writing whole strides whatever the length spares most lists a mispredicted loop.
        const STRIDE: usize = 8;
        let (mut left, mut places, mut count) = (vec![0; total + STRIDE], vec![0; total + STRIDE], 0);
        for ((&row, &start), &end) in rows.iter().zip(starts).zip(ends) {
            for (first, at) in (start..end).step_by(STRIDE).zip((count..).step_by(STRIDE)) {
                left[at..at + STRIDE].fill(row);
                places[at..at + STRIDE]
                    .copy_from_slice(&std::array::from_fn::<_, STRIDE, _>(|lane| first + lane as u32));
            }
            count += (end - start) as usize;
        }
        left.truncate(total);
        Some((left, gather(&self.rows, &places[..total])))
    }
}
