//! Rules out rows within a row group by its page index and its Bloom filters.

use std::ops::Range;

use columnar::source::Zone;
use columnar::{BLOCK_ROWS, Result};
use parquet::bloom_filter::Sbbf;
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::file::page_index::index_reader::{decode_column_index, decode_offset_index};
use parquet::file::page_index::offset_index::PageLocation;

use super::scan::Group;
use crate::file::fetch_all;
use crate::scan::Reading;
use crate::stored::guarded;

/// With more wanted values than this, some would pass a Bloom filter by chance.
const BLOOM_VALUES: usize = 32;

fn span(offset: Option<i64>, length: Option<i32>, file_size: u64) -> Option<Range<u64>> {
    let start = u64::try_from(offset?).ok()?;
    Some(start..start + u64::try_from(length?).ok()?).filter(|range| !range.is_empty() && range.end <= file_size)
}

/// Reads one stretch of a file for each pair of a group and a slot that has it.
fn read_each(
    reading: &Reading,
    groups: &[Group],
    slots: impl Fn(&Group) -> Vec<usize>,
    locate: fn(&ColumnChunkMetaData) -> (Option<i64>, Option<i32>),
) -> Result<Vec<(usize, usize, bytes::Bytes)>> {
    let (mut owners, mut requests) = (Vec::new(), Vec::new());
    for (index, group) in groups.iter().enumerate() {
        for slot in slots(group) {
            let (file, place) = (&group.file.data.file, group.chunk(slot).map(locate));
            if let Some(range) = place.and_then(|(offset, length)| span(offset, length, file.size)) {
                owners.push((index, slot));
                requests.push((file, range));
            }
        }
    }
    let fetched = fetch_all(&requests)?;
    reading.request.counters.bytes.add(fetched.iter().map(bytes::Bytes::len).sum());
    Ok(owners.into_iter().zip(fetched).map(|((group, slot), bytes)| (group, slot, bytes)).collect())
}

/// Text is left out: values that differ in trailing blanks are equal, and a filter cannot be asked about them all.
pub(super) fn apply_bloom_filters(reading: &Reading, groups: &mut [Group]) -> Result<()> {
    let Some((pruner, first)) = reading.request.pruner.as_ref().zip(groups.first()) else { return Ok(()) };
    let wanted =
        |(slot, place)| Some((slot, pruner.wanted_values(place).filter(|values| values.len() <= BLOOM_VALUES)?));
    let wanted: Vec<_> = reading.pruned_slots(&first.file.data).into_iter().filter_map(wanted).collect();
    let stored = |group: &Group, slot: usize| {
        let (column, values) = (group.file.columns[slot].as_ref()?, &wanted.iter().find(|(own, _)| *own == slot)?.1);
        values.iter().map(|value| column.stored_bytes(value)).collect::<Option<Vec<_>>>()
    };
    let slots =
        |group: &Group| wanted.iter().map(|(slot, _)| *slot).filter(|&slot| stored(group, slot).is_some()).collect();
    for (group, slot, bytes) in
        read_each(reading, groups, slots, |chunk| (chunk.bloom_filter_offset(), chunk.bloom_filter_length()))?
    {
        let excludes = || {
            Ok(Sbbf::from_bytes(&bytes)
                .is_ok_and(|filter| stored(&groups[group], slot).iter().flatten().all(|value| !filter.check(value))))
        };
        if guarded(excludes).unwrap_or(false) {
            groups[group].blocks.clear();
        }
    }
    Ok(())
}

fn page_bounds(index: &ColumnIndexMetaData, page: usize) -> [Option<Vec<u8>>; 2] {
    match index {
        ColumnIndexMetaData::INT32(index) => {
            [index.min_value(page), index.max_value(page)].map(|bound| Some(bound?.to_le_bytes().into()))
        }
        ColumnIndexMetaData::INT64(index) => {
            [index.min_value(page), index.max_value(page)].map(|bound| Some(bound?.to_le_bytes().into()))
        }
        ColumnIndexMetaData::FLOAT(index) => {
            [index.min_value(page), index.max_value(page)].map(|bound| Some(bound?.to_le_bytes().into()))
        }
        ColumnIndexMetaData::DOUBLE(index) => {
            [index.min_value(page), index.max_value(page)].map(|bound| Some(bound?.to_le_bytes().into()))
        }
        ColumnIndexMetaData::BYTE_ARRAY(index) | ColumnIndexMetaData::FIXED_LEN_BYTE_ARRAY(index) => {
            [index.min_value(page), index.max_value(page)].map(|bound| bound.map(Vec::from))
        }
        _ => [None, None],
    }
}

/// The pages that hold some of the rows.
pub(super) fn pages_of(pages: &[PageLocation], rows: Range<usize>) -> Range<usize> {
    let up_to = |row: usize| pages.partition_point(|page| (page.first_row_index as usize) <= row);
    up_to(rows.start) - 1..up_to(rows.end - 1)
}

fn locate_pages(reading: &Reading, groups: &mut [Group], slots: impl Fn(&Group) -> Vec<usize>) -> Result<()> {
    let is_sound = |pages: &[PageLocation], chunk: &ColumnChunkMetaData, metadata: &RowGroupMetaData| {
        let (start, length) = chunk.byte_range();
        let lies_within = |page: &PageLocation| {
            span(Some(page.offset), Some(page.compressed_page_size), start + length)
                .is_some_and(|own| own.start >= start)
        };
        pages.first().is_some_and(|first| first.first_row_index == 0)
            && pages.is_sorted_by(|a, b| a.first_row_index < b.first_row_index)
            && pages.iter().all(|page| page.first_row_index < metadata.num_rows() && lies_within(page))
    };
    for (group, slot, bytes) in
        read_each(reading, groups, slots, |chunk| (chunk.offset_index_offset(), chunk.offset_index_length()))?
    {
        let (group, pages) =
            (&mut groups[group], decode_offset_index(&bytes).ok().map(|index| index.page_locations().clone()));
        group.pages[slot] =
            pages.filter(|pages| group.chunk(slot).is_some_and(|chunk| is_sound(pages, chunk, group.metadata())));
    }
    Ok(())
}

/// An index that cannot be read is passed over, as if the file had none.
pub(super) fn apply_page_indexes(reading: &Reading, groups: &mut [Group]) -> Result<()> {
    let pruned = |group: &Group| match group.blocks.len() {
        0 | 1 => Vec::new(),
        _ => reading.pruned_slots(&group.file.data).into_iter().map(|(slot, _)| slot).collect(),
    };
    locate_pages(reading, groups, pruned)?;
    let paged = |group: &Group| {
        (0..group.pages.len()).filter(|&slot| group.pages[slot].as_ref().is_some_and(|pages| pages.len() > 1)).collect()
    };
    let indexes =
        read_each(reading, groups, paged, |chunk| (chunk.column_index_offset(), chunk.column_index_length()))?;
    for indexes in indexes.chunk_by(|a, b| a.0 == b.0) {
        let group = &groups[indexes[0].0];
        let zones = |(_, slot, bytes): &(usize, usize, bytes::Bytes)| {
            let (column, pages) = (group.file.columns[*slot].as_ref()?, group.pages[*slot].as_ref()?);
            let index = decode_column_index(bytes, group.chunk(*slot)?.column_type())
                .ok()
                .filter(|index| index.num_pages() == pages.len() as u64)?;
            let zone = |page| {
                let (min, max) = column.bounds(page_bounds(&index, page).each_ref().map(Option::as_deref));
                Zone {
                    min,
                    max,
                    may_have_nulls: index.null_count(page) != Some(0),
                    may_have_values: !index.is_null_page(page),
                }
            };
            Some((*slot, pages, (0..pages.len()).map(zone).collect::<Vec<_>>()))
        };
        let zones: Vec<_> = indexes.iter().filter_map(zones).collect();
        let whole: Vec<_> = (0..group.pages.len()).map(|_| std::cell::OnceCell::new()).collect();
        let may_match = |&start: &usize| {
            reading.may_match(&group.file.data, |slot| {
                let Some((_, pages, zones)) = zones.iter().find(|(own, ..)| *own == slot) else {
                    return whole[slot].get_or_init(|| group.file.zone(group.index, slot)).clone();
                };
                let mut zone = Zone::EMPTY;
                zones[pages_of(pages, start..start + BLOCK_ROWS)].iter().for_each(|page| zone.include(page));
                zone
            })
        };
        groups[indexes[0].0].blocks = group.blocks.iter().copied().filter(may_match).collect();
    }
    // The other columns' pages need not be fetched either.
    locate_pages(reading, groups, |group| {
        let is_thinned = !group.blocks.is_empty() && group.is_thinned();
        (0..group.pages.len()).filter(|&slot| is_thinned && group.pages[slot].is_none()).collect()
    })
}
