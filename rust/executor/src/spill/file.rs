//! A file of batches. It never has a name, so it is gone when it is dropped or the process dies.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::sync::Arc;

use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, ScalarBuffer};
use columnar::{Array, Batch, Layout, Result, Strings, Values, error};
use parking_lot::Mutex;

use crate::memory::Budget;

/// Sections start at multiples of this, so that they can be used where they are read.
const ALIGNMENT: usize = 16;

/// Where a batch is.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    start: u64,
    pub bytes: usize,
    pub rows: usize,
}

pub(super) struct SpillFile {
    /// Made on first use.
    file: Mutex<Option<File>>,
    layouts: Mutex<Vec<Layout>>,
    budget: Arc<Budget>,
}

fn failed(cause: std::io::Error) -> columnar::Error {
    error!(
        Operational,
        "cannot spill to {}: {cause}; free some space there, set TMPDIR, or raise the memory_limit",
        std::env::temp_dir().display()
    )
}

fn put(out: &mut Vec<u8>, bytes: &[u8]) {
    out.extend_from_slice(bytes);
    out.resize(out.len().next_multiple_of(ALIGNMENT), 0);
}

/// A flag for each column that has NULLs; then each column's validity, its values or their lengths, and its text.
fn encode(columns: &[Array], out: &mut Vec<u8>) {
    put(out, &columns.iter().map(|column| u8::from(column.nulls.is_some())).collect::<Vec<_>>());
    for column in columns {
        column.nulls.iter().for_each(|nulls| put(out, &nulls.inner().sliced()[..column.len().div_ceil(8)]));
        match &column.values {
            Values::Int(values) => put(out, values.inner()),
            Values::Wide(values) => put(out, values.inner()),
            Values::Float(values) => put(out, values.inner()),
            Values::Text(texts) => {
                put(out, &Buffer::from_iter(texts.lengths().map(|length| length as u32)));
                texts.iter().for_each(|text| out.extend_from_slice(text.as_bytes()));
                put(out, &[]);
            }
        }
    }
}

fn decode(bytes: &Buffer, layouts: &[Layout], rows: usize) -> Result<Batch> {
    let mut at = 0;
    let mut take = |length: usize| {
        let section = bytes.slice_with_length(at, length);
        at = (at + length).next_multiple_of(ALIGNMENT);
        section
    };
    let mut columns = Vec::new();
    for (layout, &has_nulls) in layouts.iter().zip(take(layouts.len()).iter()) {
        let nulls = (has_nulls != 0).then(|| NullBuffer::new(BooleanBuffer::new(take(rows.div_ceil(8)), 0, rows)));
        let values = match layout {
            Layout::Int => Values::Int(take(rows * 8).into()),
            Layout::Wide => Values::Wide(take(rows * 16).into()),
            Layout::Float => Values::Float(take(rows * 8).into()),
            Layout::Text => {
                let lengths = ScalarBuffer::<u32>::from(take(rows * 4));
                let text = take(lengths.iter().map(|&length| length as usize).sum());
                let mut end = 0;
                let spans = lengths.iter().map(|&length| {
                    end += length as usize;
                    (end - length as usize, length as usize)
                });
                Values::Text(
                    Strings::from_spans(text, spans).map_err(|_| error!(Operational, "a spill file is damaged"))?,
                )
            }
        };
        columns.push(Array { values, nulls });
    }
    Ok(Batch::from_arrays(columns, rows))
}

impl SpillFile {
    pub fn new(budget: &Arc<Budget>) -> Self {
        Self { file: Mutex::default(), layouts: Mutex::default(), budget: budget.clone() }
    }

    /// Writes some rows of a batch as one batch for each list.
    pub fn write<'a>(&self, batch: &Batch, lists: impl Iterator<Item = &'a [u32]>) -> Result<Vec<Extent>> {
        const BUFFER_BYTES: usize = 1 << 20;
        *self.layouts.lock() = batch.columns.iter().map(|column| column.entries().layout()).collect();
        let (mut lists, mut extents, mut bytes) = (lists.peekable(), Vec::<Extent>::new(), Vec::new());
        while lists.peek().is_some() {
            columnar::task::checkpoint()?;
            let first = extents.len();
            while bytes.len() < BUFFER_BYTES
                && let Some(rows) = lists.next()
            {
                let start = bytes.len();
                encode(&batch.columns.iter().map(|column| column.take(rows).flat()).collect::<Vec<_>>(), &mut bytes);
                extents.push(Extent { start: start as u64, bytes: bytes.len() - start, rows: rows.len() });
            }
            let start = self.append(&bytes).map_err(failed)?;
            extents[first..].iter_mut().for_each(|extent| extent.start += start);
            self.budget.note_spill(bytes.len());
            bytes.clear();
        }
        Ok(extents)
    }

    fn append(&self, bytes: &[u8]) -> std::io::Result<u64> {
        let mut file = self.file.lock();
        let file = match &mut *file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile()?),
        };
        let start = file.seek(SeekFrom::End(0))?;
        file.write_all(bytes).map(|()| start)
    }

    pub fn read(&self, extent: &Extent) -> Result<Batch> {
        columnar::task::checkpoint()?;
        let mut bytes = arrow::buffer::MutableBuffer::from_len_zeroed(extent.bytes);
        let read = |file: &mut File| file.seek(SeekFrom::Start(extent.start)).and_then(|_| file.read_exact(&mut bytes));
        self.file.lock().as_mut().map_or(Ok(()), read).map_err(failed)?;
        let layouts = self.layouts.lock().clone();
        decode(&bytes.into(), &layouts, extent.rows)
    }
}
