//! The elements of an array as rows, each with the columns of the row that it is in.

use std::ops::Range;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::DataType;
use columnar::{BLOCK_ROWS, Result, error};
use expr::nested::{descend, member_position};

use super::Footer;
use crate::block::Delivery;
use crate::columns::Wanted;
use crate::scan::Reading;
use crate::stored::{Stored, deliver, from_arrow};

fn leaf_count(data_type: &DataType) -> usize {
    match data_type {
        DataType::Struct(members) => members.iter().map(|member| leaf_count(member.data_type())).sum(),
        DataType::List(element) | DataType::Map(element, _) => leaf_count(element.data_type()),
        _ => 1,
    }
}

/// The leaves of what `path` leads to, counted from the type's first.
fn leaves_at(data_type: &DataType, path: &[String]) -> Range<usize> {
    let (DataType::Struct(members), Some((name, rest))) = (data_type, path.split_first()) else {
        return 0..leaf_count(data_type);
    };
    let Some(at) = member_position(members, name) else {
        return 0..0;
    };
    let (before, own) = (
        members[..at].iter().map(|member| leaf_count(member.data_type())).sum::<usize>(),
        leaves_at(members[at].data_type(), rest),
    );
    before + own.start..before + own.end
}

/// The leaves of an array that a scan reads; at least one, for the lengths. None if the file lacks the array.
pub(super) fn wanted_leaves(footer: &Footer, reading: &Reading, array: &Wanted) -> Result<Vec<usize>> {
    let table = &reading.table;
    let position = footer.schema.position(&table.columns, array.root, &table.matching);
    let Some((position, found)) =
        position.and_then(|position| Some((position, footer.schema.data_type(position, &array.path)?)))
    else {
        return Ok(Vec::new());
    };
    let DataType::List(element) = found else {
        return Err(error!(Data, "the file holds {found}, which is not an array"));
    };
    let first =
        footer.leaves[position].start + leaves_at(footer.schema.arrow.field(position).data_type(), &array.path).start;
    let members = reading.wanted.iter().filter_map(|wanted| wanted.in_element.as_ref());
    let mut leaves: Vec<_> =
        members.flat_map(|path| leaves_at(element.data_type(), path)).map(|leaf| first + leaf).collect();
    leaves.extend(leaves.is_empty().then_some(first));
    leaves.sort_unstable();
    leaves.dedup();
    Ok(leaves)
}

/// Delivers the elements of one block. `root` is the column with the array, and `outer` reads the block's other slots.
pub(super) fn deliver_elements(
    root: &ArrayRef,
    array: &Wanted,
    delivery: &mut Delivery,
    mut outer: impl FnMut(usize) -> Result<Stored>,
) -> Result<bool> {
    let (wanted, lists) = (&delivery.reading.wanted, descend(root, &array.path)?);
    let Some(lists) = lists.as_ref().and_then(|lists| lists.as_list_opt::<i32>()) else { return Ok(true) };
    // The reader gives a NULL list no elements.
    let parents: Vec<u32> =
        (0..).zip(lists.offsets().lengths()).flat_map(|(row, length)| std::iter::repeat_n(row, length)).collect();
    let (first, mut fetched) = (lists.offsets()[0] as usize, vec![None; wanted.len()]);
    deliver(delivery, (0..parents.len()).step_by(BLOCK_ROWS), parents.len(), |slot, rows| {
        if let Some(path) = &wanted[slot].in_element {
            return from_arrow(&lists.values().slice(first + rows.start, rows.len()), path);
        } else if fetched[slot].is_none() {
            fetched[slot] = outer(slot)?;
        }
        Ok(fetched[slot].as_ref().map(|(values, ty)| (values.take(&parents[rows]), *ty)))
    })
}
