//! Writes rows to files, for UNLOAD, external tables and offloading.
//!
//! Rows wait in memory by partition. When one has a row group's worth, or all together pass the budget, the thread
//! that brought them encodes the largest into one of its partition's open files. Memory therefore depends neither on
//! the rows nor on the partitions. If anything fails, every file written so far is removed.

mod output;
mod parquet;
mod text;

use std::collections::{BTreeMap, HashMap};

use columnar::sort::{Direction, sorted_rows};
use columnar::{Batch, Field, Result, Value, Workers};
use output::Output;
pub use output::{existing_files, remove_file};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
pub use text::{TextLayout, TextOutput};

use crate::{Lake, hive};

/// An open file holds a descriptor, or a part of an upload.
const OPEN_FILES: usize = 16;
const TEXT_CHUNK_BYTES: usize = 2 << 20;

#[derive(Clone, Serialize, Deserialize)]
pub enum OutputFormat {
    Parquet { compressed: bool, group_bytes: usize },
    Text(TextOutput),
}

/// How files are named within their partition's folder.
#[derive(Clone, Serialize, Deserialize)]
pub struct Naming {
    pub stem: String,
    /// The number of the first slice; `None` for names without one.
    pub first_slice: Option<usize>,
    pub extension: String,
}

impl Naming {
    /// Such as `{stem}0000_part_00{extension}`.
    pub fn by_slice(stem: String, extension: String) -> Self {
        Self { stem, first_slice: Some(0), extension }
    }

    fn name(&self, slice: usize, part: usize) -> String {
        let Self { stem, first_slice, extension } = self;
        match first_slice {
            Some(first) => format!("{stem}{:04}_part_{part:02}{extension}", first + slice),
            None => format!("{stem}{part:03}{extension}"),
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Destination {
    /// What every file's location starts with.
    pub prefix: String,
    /// The folders of partitions that are not under the prefix in the usual way, by their values.
    pub folders: HashMap<Vec<Option<String>>, String>,
    pub naming: Naming,
    pub format: OutputFormat,
    /// The columns of the batches, and which of them are written and which name the folders.
    pub fields: Vec<Field>,
    pub written: Vec<usize>,
    pub keys: Vec<usize>,
    pub file_bytes: u64,
    /// How many files of one partition may be written at once.
    pub slices: usize,
    pub memory: usize,
    /// Whether local files must reach the disk before they count as written.
    pub durable: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Written {
    pub url: String,
    pub bytes: u64,
    pub rows: usize,
    /// Its partition's values.
    pub values: Vec<Option<String>>,
}

/// Turns rows into the bytes of one file.
trait Encoder: Send {
    fn encode(&mut self, batches: &[Batch], workers: Workers) -> Result<Vec<u8>>;

    fn finish(self: Box<Self>) -> Result<Vec<u8>>;
}

struct OpenFile {
    slice: usize,
    encoder: Box<dyn Encoder>,
    output: Output,
    written: Written,
}

#[derive(Default)]
struct Partition {
    batches: Vec<Batch>,
    bytes: usize,
    /// The slices whose files are open, and how many files each has had.
    slices: Vec<(bool, usize)>,
}

#[derive(Default)]
struct State {
    partitions: HashMap<Vec<Value>, Partition>,
    bytes: usize,
    /// The open files that no thread is writing, the least recently used first.
    idle: Vec<(Vec<Value>, OpenFile)>,
    closed: Vec<(Output, Written)>,
}

/// Any number of threads may push rows.
pub struct Export {
    lake: Lake,
    to: Destination,
    workers: Workers,
    state: Mutex<State>,
}

impl Export {
    pub fn new(lake: Lake, to: Destination, workers: Workers) -> Self {
        Self { lake, to, workers, state: Mutex::default() }
    }

    fn fields(&self, columns: &[usize]) -> Vec<Field> {
        columns.iter().map(|&column| self.to.fields[column].clone()).collect()
    }

    fn chunk_bytes(&self) -> usize {
        let whole =
            if let OutputFormat::Parquet { group_bytes, .. } = self.to.format { group_bytes } else { TEXT_CHUNK_BYTES };
        whole.min(self.to.memory / 4 / self.to.slices).min(self.to.file_bytes as usize / 4)
    }

    pub fn push(&self, batch: &Batch) -> Result<()> {
        let rows = batch.project(&self.to.written);
        if self.to.keys.is_empty() {
            return self.add(Vec::new(), rows);
        }
        let keys: Vec<_> = self.to.keys.iter().map(|&key| (batch.columns[key].flat(), Direction::default())).collect();
        let order = sorted_rows(&keys, batch.rows, Workers::ONE)?;
        let values = |row: u32| keys.iter().map(move |(key, _)| key.value(row as usize));
        let mut rest = order.as_slice();
        while let Some(&first) = rest.first() {
            let key: Vec<_> = values(first).collect();
            let own =
                rest.split_off(..rest.partition_point(|&row| values(row).eq(key.iter().cloned()))).unwrap_or_default();
            self.add(key, if own.len() == batch.rows { rows.clone() } else { rows.take(own) })?;
        }
        Ok(())
    }

    fn add(&self, key: Vec<Value>, batch: Batch) -> Result<()> {
        /// What a column of a batch takes besides its values.
        const OVERHEAD: usize = 256;
        let batch = batch.owned();
        let (bytes, mut state) = (batch.memory() + batch.columns.len() * OVERHEAD, self.state.lock());
        state.bytes += bytes;
        let partition = state.partitions.entry(key.clone()).or_default();
        partition.batches.push(batch);
        partition.bytes += bytes;
        let mut due = Vec::from_iter((partition.bytes >= self.chunk_bytes()).then_some(key));
        if due.is_empty() && state.bytes > self.to.memory / 2 {
            let mean = state.bytes / state.partitions.values().filter(|partition| partition.bytes > 0).count();
            due = state
                .partitions
                .iter()
                .filter(|(_, partition)| partition.bytes >= mean)
                .map(|(key, _)| key.clone())
                .collect();
        }
        drop(state);
        due.into_iter().try_for_each(|key| self.flush(key))
    }

    fn flush(&self, key: Vec<Value>) -> Result<()> {
        let mut state = self.state.lock();
        let partition = state.partitions.entry(key.clone()).or_default();
        let (batches, bytes) = (std::mem::take(&mut partition.batches), std::mem::take(&mut partition.bytes));
        let is_first = partition.slices.is_empty();
        state.bytes -= bytes;
        let idle = state
            .idle
            .iter()
            .position(|(own, _)| *own == key)
            .filter(|_| !batches.is_empty())
            .map(|at| state.idle.remove(at).1);
        drop(state);
        if batches.is_empty() && !is_first {
            return Ok(());
        }
        let mut file = idle.map_or_else(|| self.open(&key), Ok)?;
        let encoded = file.encoder.encode(&batches, if self.to.slices == 1 { self.workers } else { Workers::ONE })?;
        // The next rows will take about as much as these.
        let is_full = file.written.bytes + encoded.len() as u64 * 5 / 2 > self.to.file_bytes;
        file.written.rows += batches.iter().map(|batch| batch.rows).sum::<usize>();
        file.written.bytes += encoded.len() as u64;
        file.output.write(encoded)?;
        if is_full {
            return self.close(&key, file);
        }
        let mut state = self.state.lock();
        state.idle.push((key, file));
        let evicted = (state.idle.len() > OPEN_FILES.max(self.to.slices)).then(|| state.idle.remove(0));
        drop(state);
        evicted.map_or(Ok(()), |(key, file)| self.close(&key, file))
    }

    fn open(&self, key: &[Value]) -> Result<OpenFile> {
        let mut state = self.state.lock();
        let slices = &mut state.partitions.entry(key.into()).or_default().slices;
        let slice = slices.iter().position(|(is_open, _)| !is_open).unwrap_or(slices.len());
        slices.resize(slices.len().max(slice + 1), (false, 0));
        let part = slices[slice].1;
        slices[slice] = (true, part + 1);
        drop(state);
        let (keys, fields) = (self.fields(&self.to.keys), self.fields(&self.to.written));
        let values: Vec<_> = key.iter().zip(&keys).map(|(value, key)| hive::text_of(value, key.ty)).collect();
        let folder = self
            .to
            .folders
            .get(&values)
            .cloned()
            .unwrap_or_else(|| self.to.prefix.clone() + &hive::folders(&keys, &values));
        let url = folder + &self.to.naming.name(slice, part);
        let encoder = match &self.to.format {
            &OutputFormat::Parquet { compressed, .. } => parquet::encoder(fields, compressed)?,
            OutputFormat::Text(format) => text::encoder(fields, format.clone()),
        };
        let output = Output::create(&self.lake, &url, self.to.durable)?;
        Ok(OpenFile { slice, encoder, output, written: Written { url, bytes: 0, rows: 0, values } })
    }

    fn close(&self, key: &[Value], OpenFile { slice, encoder, mut output, mut written }: OpenFile) -> Result<()> {
        let last = encoder.finish()?;
        written.bytes += last.len() as u64;
        output.write(last).and_then(|()| output.close())?;
        let mut state = self.state.lock();
        state.partitions.entry(key.into()).or_default().slices[slice].0 = false;
        state.closed.push((output, written));
        Ok(())
    }

    /// Finishes the files, and shows them under their names. `even_empty` asks for a file although there are no rows.
    pub fn finish(self, even_empty: bool) -> Result<Vec<Written>> {
        let mut keys: Vec<_> = self.state.lock().partitions.keys().cloned().collect();
        keys.extend((keys.is_empty() && even_empty && self.to.keys.is_empty()).then(Vec::new));
        let is_remote = self.to.prefix.contains("://") && keys.len() > self.workers.threads();
        let workers = if is_remote { Workers::new(Some(OPEN_FILES)) } else { self.workers };
        workers.map(keys, |key| self.flush(key))?;
        let idle = std::mem::take(&mut self.state.lock().idle);
        workers.map(idle, |(key, file)| self.close(&key, file))?;
        let mut files: BTreeMap<_, _> =
            self.state.into_inner().closed.into_iter().map(|file| (file.1.url.clone(), file)).collect();

        files.values_mut().try_for_each(|(output, _)| output.publish())?;
        Ok(files.into_values().map(|(output, written)| (output.keep(), written).1).collect())
    }
}

/// Writes a small file whole.
pub fn write_file(lake: &Lake, url: &str, bytes: Vec<u8>) -> Result<()> {
    let mut output = Output::create(lake, url, false)?;
    output.write(bytes).and_then(|()| output.close()).and_then(|()| output.publish()).map(|()| output.keep())
}
