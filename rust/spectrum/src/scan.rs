//! The scan of every format. Files are cut into splits, and a split yields pieces that can be decoded apart.
//!
//! Where a file can be entered anywhere, it has many splits. Otherwise it is one, which several threads share: they
//! take turns to cut the next piece off, and decode their pieces at the same time.

use std::ops::Range;
use std::sync::Arc;

use columnar::source::{Consumer, Cut, ScanRequest, Share, Source, Zone};
use columnar::{BLOCK_ROWS, Field, Result, Value};
use parking_lot::Mutex;

use crate::block::Delivery;
use crate::codec::Input;
use crate::columns::{self, Columns, Wanted};
use crate::file::{REQUEST_BYTES, WHOLE};
use crate::read_ahead::{Fetched, Job, take_first};
use crate::share::{Portion, SharedTable};
use crate::{Description, File, Journal};

/// About how much of a shared split is cut off at a time.
pub(crate) const PIECE_BYTES: usize = 256 << 10;
/// Waiting for a server is worth a thread, however few the rows.
const REMOTE_ROWS: usize = 1 << 17;

/// Decodes some rows. Says whether more are wanted.
pub(crate) type Piece = Box<dyn FnOnce(&mut Delivery) -> Result<bool>>;
/// Gives a split's next piece.
pub(crate) type Pieces = Box<dyn FnMut() -> Result<Option<Piece>> + Send>;

/// The pieces of a split that is decoded as a whole.
pub(crate) fn one_piece(decode: impl FnOnce(&mut Delivery) -> Result<bool> + Send + 'static) -> Result<Pieces> {
    let mut only = Some(decode);
    Ok(Box::new(move || Ok(only.take().map(|decode| Box::new(decode) as Piece))))
}

#[derive(Debug)]
pub(crate) struct DataFile {
    pub file: File,
    /// Its partition's values.
    pub keys: Arc<[Value]>,
}

/// What one scan asks of the files.
pub(crate) struct Reading {
    pub table: Arc<Description>,
    pub request: ScanRequest,
    pub journal: Arc<Journal>,
    /// The columns to decode. A format knows each by its position here, its slot.
    pub wanted: Vec<Wanted>,
    /// The array whose elements are the rows, if any.
    pub unnested: Option<Wanted>,
    /// For each of the request's columns: its field, where it is found, and its slot if it has one.
    pub requested: Vec<(Field, columns::Source, usize)>,
}

impl Reading {
    pub fn new(table: Arc<Description>, columns: &Columns, request: ScanRequest, journal: Arc<Journal>) -> Self {
        let mut wanted = Vec::new();
        let mut enter = |&column: &usize| {
            let (source, slot) = (columns.sources[column].clone(), wanted.len());
            if let columns::Source::Stored(stored) = &source {
                wanted.push(stored.clone());
            }
            (columns.fields[column].clone(), source, slot)
        };
        let requested = request.columns.iter().map(&mut enter).collect();
        // Which rows a table has must not depend on the columns that a query reads.
        let unread = (0..columns.fields.len())
            .filter(|column| table.tolerance.drops_rows() && !request.columns.contains(column));
        unread.for_each(|column| drop(enter(&column)));
        Self { table, request, journal, wanted, unnested: columns.unnested.clone(), requested }
    }

    /// The value that one of the request's columns has throughout a file, or else its slot.
    pub fn locate(&self, position: usize, data: &DataFile) -> std::result::Result<Value, usize> {
        match &self.requested[position] {
            (_, columns::Source::Stored(_), slot) => Err(*slot),
            (_, columns::Source::PartitionKey(key), _) => Ok(data.keys[*key].clone()),
            (_, columns::Source::Path, _) => Ok((*data.file.url).into()),
            (_, columns::Source::Size, _) => Ok(data.file.size.into()),
        }
    }

    /// The slots that the pruner looks at, each with its place among the pruner's columns.
    pub fn pruned_slots(&self, data: &DataFile) -> Vec<(usize, usize)> {
        let columns = self.request.pruner.iter().flat_map(|pruner| pruner.columns()).enumerate();
        columns.filter_map(|(place, &position)| Some((self.locate(position, data).err()?, place))).collect()
    }

    /// Whether the pruner lets some rows of a file through, given the zone of each slot.
    pub fn may_match(&self, data: &DataFile, zone: impl Fn(usize) -> Zone) -> bool {
        self.request.pruner.as_ref().is_none_or(|pruner| {
            let zone = |&position: &usize| match self.locate(position, data) {
                Ok(value) => Zone::of_value(&value),
                // Statistics are of the values as they are stored.
                Err(_) if self.table.tolerance.changes_values() => Zone::default(),
                Err(slot) => zone(slot),
            };
            let zones: Vec<_> = pruner.columns().iter().map(zone).collect();
            pruner.may_match(&zones.iter().collect::<Vec<_>>())
        })
    }
}

pub(crate) struct Split {
    pub rows: usize,
    /// How many threads may share it.
    pub readers: usize,
    /// Is given what was read ahead.
    pub open: Box<dyn Fn(Fetched) -> Result<Pieces> + Send + Sync>,
}

enum Progress {
    Unopened,
    /// With the number of the next piece.
    Open(Pieces, usize),
    Ended,
}

struct PlacedSplit {
    split: Split,
    data: Arc<DataFile>,
    job: usize,
    first_morsel: usize,
    /// Its share of the progress, unless that is reported as it is read.
    steps: usize,
    progress: Mutex<Progress>,
}

#[derive(Default)]
pub(crate) struct Splits {
    splits: Vec<PlacedSplit>,
    jobs: Vec<Job>,
    portions: Vec<Portion>,
    /// The split of each.
    morsels: Vec<usize>,
    files: usize,
    bytes: u64,
}

impl Splits {
    /// Adds splits that read `bytes` of a [`File::part`], and all need the ranges `ahead`.
    pub fn add(
        &mut self,
        data: &Arc<DataFile>,
        part: Range<u64>,
        bytes: u64,
        ahead: Vec<Range<u64>>,
        splits: Vec<Split>,
    ) {
        self.files += usize::from(self.splits.last().is_none_or(|last| !Arc::ptr_eq(&last.data, data)));
        self.bytes += bytes;
        self.portions.push(Portion { data: data.clone(), part, bytes });
        let (job, steps) = (self.jobs.len(), bytes as usize / splits.len());
        self.jobs.push(Job::new(&data.file, ahead, splits.len()));
        for split in splits {
            let first_morsel = self.morsels.len();
            self.morsels.extend(std::iter::repeat_n(self.splits.len(), split.readers));
            self.splits.push(PlacedSplit {
                split,
                data: data.clone(),
                job,
                first_morsel,
                steps,
                progress: Mutex::new(Progress::Unopened),
            });
        }
    }

    /// Adds files that must be read from their start.
    pub fn streams<T: Clone + Send + Sync + 'static>(
        &mut self,
        reading: &Arc<Reading>,
        files: &[Arc<DataFile>],
        format: &T,
        open: fn(&Arc<Reading>, &File, &T, Input) -> Result<Pieces>,
    ) {
        for data in files {
            let (file, size, reading, format) = (data.file.clone(), data.file.size, reading.clone(), format.clone());
            let readers = reading.request.threads.min(size as usize / PIECE_BYTES + 1);
            let open = Box::new(move |fetched: Fetched| {
                let input = file.stream(fetched, reading.request.counters.clone())?;
                open(&reading, &file, &format, input)
            });
            let head = Range { start: 0, end: size.min(REQUEST_BYTES) };
            self.add(data, WHOLE, size, vec![head], vec![Split { rows: size as usize / 16, readers, open }]);
            self.splits.iter_mut().next_back().into_iter().for_each(|streamed| streamed.steps = 0);
        }
    }
}

pub(crate) struct FileScan {
    reading: Arc<Reading>,
    splits: Splits,
    table: SharedTable,
}

impl FileScan {
    pub fn new(reading: Arc<Reading>, splits: Splits, table: SharedTable) -> Self {
        reading.request.counters.files.add(splits.files);
        Self { reading, splits, table }
    }

    fn next_piece(&self, placed: &PlacedSplit) -> Result<Option<(Piece, usize)>> {
        let mut progress = placed.progress.lock();
        let (mut pieces, number) = match std::mem::replace(&mut *progress, Progress::Ended) {
            Progress::Unopened => {
                self.reading.request.counters.splits.add(1);
                let memory = self.reading.request.memory / self.reading.request.threads;
                ((placed.split.open)(take_first(&self.splits.jobs[placed.job..], memory)?)?, 0)
            }
            Progress::Open(pieces, number) => (pieces, number),
            Progress::Ended => return Ok(None),
        };
        let piece = pieces()?;
        if piece.is_some() {
            *progress = Progress::Open(pieces, number + 1);
        }
        Ok(piece.map(|piece| (piece, number)))
    }
}

impl Source for FileScan {
    fn morsels(&self) -> usize {
        self.splits.morsels.len()
    }

    fn expected_rows(&self) -> usize {
        let least = |placed: &PlacedSplit| if placed.data.file.is_remote() { REMOTE_ROWS } else { BLOCK_ROWS };
        self.splits.splits.iter().map(|placed| placed.split.rows.max(least(placed))).sum()
    }

    /// A step is a byte.
    fn steps(&self) -> usize {
        self.splits.bytes as usize
    }

    fn steps_of(&self, morsel: usize) -> usize {
        self.splits.splits[self.splits.morsels[morsel]].steps
    }

    fn expected_input(&self) -> (usize, u64) {
        (self.splits.files, self.splits.bytes)
    }

    fn shares(&self, cut: Cut) -> Result<Vec<Share>> {
        self.table.shares(&self.splits.portions, cut)
    }

    fn read(&self, morsel: usize, consume: &mut Consumer<'_>) -> Result<()> {
        let placed = &self.splits.splits[self.splits.morsels[morsel]];
        let mut read = || {
            while let Some((piece, number)) = self.next_piece(placed)? {
                let place = (placed.first_morsel, if placed.split.readers > 1 { number } else { 0 });
                if !piece(&mut Delivery { reading: &self.reading, data: &placed.data, place, consume })? {
                    break;
                }
            }
            Ok(())
        };
        // A file that was overwritten in place may have given old and new bytes, or seemed damaged.
        let outcome = read();
        placed.data.file.check_unchanged().and(outcome)
    }
}
