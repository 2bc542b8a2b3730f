//! Pipelines, and how threads share their morsels.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use columnar::source::{Batches, Source};
use columnar::{Batch, Result, Vector};
use expr::Column;
use parking_lot::Mutex;

use crate::scan::BlockReader;
use crate::{Executor, Limits};

/// Small batches are joined up to this many rows before they are kept.
const KEPT_ROWS: usize = 1 << 16;

/// Passes a batch on, and says whether more are wanted.
pub(crate) type Emit<'a> = dyn FnMut(Batch) -> Result<bool> + 'a;

/// An operator that turns each batch into any number of batches.
pub(crate) trait Step: Send + Sync {
    /// A copy for one thread, which may keep caches in it.
    fn fork(&self) -> Box<dyn Step>;

    /// Returns false once `emit` has. `slice` holds the batch's rows.
    fn push(&mut self, batch: Batch, slice: usize, emit: &mut Emit) -> Result<bool>;
}

/// Where a batch came from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Origin {
    pub leg: usize,
    pub morsel: usize,
    pub slice: usize,
}

/// Where one thread's batches end up.
pub(crate) trait Sink: Send {
    /// Returns whether the rest of the morsel is wanted.
    fn push(&mut self, batch: Batch, origin: Origin) -> Result<bool>;

    fn end_morsel(&mut self) -> Result<()> {
        Ok(())
    }
}

/// A source and the steps after it.
pub(crate) struct Leg {
    pub source: Arc<dyn Source>,
    pub reader: BlockReader,
    pub steps: Vec<Box<dyn Step>>,
}

/// Legs run one after another: the branches of a union, or an outer join's probe and then its unmatched rows.
pub(crate) struct Pipeline {
    pub legs: Vec<Leg>,
}

impl Pipeline {
    pub fn new(source: Arc<dyn Source>, reader: BlockReader) -> Self {
        Self { legs: vec![Leg { source, reader, steps: Vec::new() }] }
    }

    pub fn of_batches(batches: &[Batch], columns: usize, threads: usize) -> Self {
        Self::new(Arc::new(Batches::new(batches, threads)), BlockReader::unfiltered(columns))
    }

    pub fn then(mut self, step: impl Step) -> Self {
        self.legs.iter_mut().for_each(|leg| leg.steps.push(step.fork()));
        self
    }
}

fn push_through(
    steps: &mut [Box<dyn Step>],
    batch: Batch,
    origin: Origin,
    sink: &mut dyn Sink,
    limits: &Limits,
) -> Result<bool> {
    match steps.split_first_mut() {
        _ if batch.rows == 0 => limits.check_time().map(|()| true),
        Some((step, rest)) => {
            step.push(batch, origin.slice, &mut |batch| push_through(rest, batch, origin, sink, limits))
        }
        None => limits.check_time().and_then(|()| sink.push(batch, origin)),
    }
}

/// Each thread works through a stretch of its own, which keeps it on one slice and one dictionary for long.
/// When that is done it takes half of the longest that is left, so skew idles no thread.
struct Stretches(Mutex<Vec<Range<usize>>>);

impl Stretches {
    fn new(morsels: Range<usize>, threads: usize) -> Self {
        let bound = |thread| morsels.start + morsels.len() * thread / threads;
        Self(Mutex::new((0..threads).map(|thread| bound(thread)..bound(thread + 1)).collect()))
    }

    fn next(&self, thread: usize) -> Option<usize> {
        let mut stretches = self.0.lock();
        if stretches[thread].is_empty() {
            let longest = stretches.iter_mut().max_by_key(|stretch| stretch.len())?;
            let taken = longest.start + longest.len() / 2..longest.end;
            longest.end = taken.start;
            stretches[thread] = taken;
        }
        stretches[thread].next()
    }
}

impl Executor<'_> {
    /// Runs the pipeline into one sink per thread.
    pub(crate) fn run<S: Sink>(&self, pipeline: Pipeline, new_sink: impl Fn() -> Result<S>) -> Result<Vec<S>> {
        let mut sinks = vec![new_sink()?];
        for (index, leg) in pipeline.legs.iter().enumerate() {
            let threads = self.threads_for(leg);
            while sinks.len() < threads {
                sinks.push(new_sink()?);
            }
            self.run_leg(
                index,
                leg,
                0..leg.source.morsels(),
                sinks[..threads].iter_mut().map(|sink| sink as &mut dyn Sink).collect(),
            )?;
        }
        Ok(sinks)
    }

    fn threads_for(&self, leg: &Leg) -> usize {
        self.workers.for_rows(leg.source.expected_rows()).threads().min(leg.source.morsels()).max(1)
    }

    fn run_leg(&self, index: usize, leg: &Leg, morsels: Range<usize>, sinks: Vec<&mut dyn Sink>) -> Result<()> {
        let (stretches, failed) = (Stretches::new(morsels, sinks.len()), AtomicBool::new(false));
        let work = |(thread, sink): (usize, &mut dyn Sink)| {
            let (mut reader, mut steps) =
                (leg.reader.clone(), leg.steps.iter().map(|step| step.fork()).collect::<Vec<_>>());
            while let Some(morsel) = stretches.next(thread).filter(|_| !failed.load(Ordering::Relaxed)) {
                let origin = Origin { leg: index, morsel, slice: leg.source.slice_of(morsel) };
                let read = leg.source.read(morsel, &mut |block| {
                    push_through(&mut steps, reader.read(block)?, origin, sink, &self.limits)
                });
                reader.report(origin.slice);
                read.and_then(|()| sink.end_morsel()).inspect_err(|_| failed.store(true, Ordering::Relaxed))?;
            }
            Ok(())
        };
        self.workers.map(sinks.into_iter().enumerate(), work).map(drop)
    }

    /// The pipeline's rows in order, each batch with the slice that it came from.
    pub(crate) fn gather<T: Send>(
        &self,
        pipeline: Pipeline,
        columns: &[Column],
        convert: &(dyn Fn(Batch) -> Result<T> + Sync),
    ) -> Result<Vec<(usize, T)>> {
        let bytes = AtomicUsize::new(0);
        Ok(in_order(self.run(pipeline, || Ok(Collector::new(columns, convert, &bytes, self.limits, usize::MAX)))?))
    }

    pub(crate) fn batches(&self, pipeline: Pipeline, columns: &[Column]) -> Result<Vec<Batch>> {
        Ok(self.gather(pipeline, columns, &Ok)?.into_iter().map(|(_, batch)| batch).collect())
    }

    /// At least the first `rows` rows, if there are so many. Morsels run in ever larger waves, so few rows cost little.
    pub(crate) fn first_batches(&self, pipeline: Pipeline, columns: &[Column], rows: usize) -> Result<Vec<Batch>> {
        let (mut batches, mut missing, bytes) = (Vec::new(), rows, AtomicUsize::new(0));
        for leg in &pipeline.legs {
            let mut done = 0;
            while done < leg.source.morsels() && missing > 0 {
                let wave = done..leg.source.morsels().min(done * 3 + 1);
                let mut sinks: Vec<_> = (0..self.threads_for(leg).min(wave.len()))
                    .map(|_| Collector::new(columns, &Ok, &bytes, self.limits, missing))
                    .collect();
                done = wave.end;
                self.run_leg(0, leg, wave, sinks.iter_mut().map(|sink| sink as &mut dyn Sink).collect())?;
                for (_, batch) in in_order(sinks) {
                    missing = missing.saturating_sub(batch.rows);
                    batches.push(batch);
                }
            }
        }
        Ok(batches)
    }
}

struct Collector<'a, T> {
    columns: &'a [Column],
    convert: &'a (dyn Fn(Batch) -> Result<T> + Sync),
    /// Held by all the threads together.
    bytes: &'a AtomicUsize,
    limits: Limits,
    morsel_limit: usize,
    morsel_rows: usize,
    origin: Origin,
    pending: Vec<Batch>,
    pending_rows: usize,
    kept: Vec<(Origin, T)>,
}

fn in_order<T>(collectors: Vec<Collector<T>>) -> Vec<(usize, T)> {
    let mut kept: Vec<_> = collectors.into_iter().flat_map(|collector| collector.kept).collect();
    kept.sort_by_key(|(origin, _)| *origin);
    kept.into_iter().map(|(origin, converted)| (origin.slice, converted)).collect()
}

impl<'a, T> Collector<'a, T> {
    fn new(
        columns: &'a [Column],
        convert: &'a (dyn Fn(Batch) -> Result<T> + Sync),
        bytes: &'a AtomicUsize,
        limits: Limits,
        morsel_limit: usize,
    ) -> Self {
        Self {
            columns,
            convert,
            bytes,
            limits,
            morsel_limit,
            morsel_rows: 0,
            origin: Origin::default(),
            pending: Vec::new(),
            pending_rows: 0,
            kept: Vec::new(),
        }
    }

    fn flush(&mut self) -> Result<()> {
        if self.pending.is_empty() {
            return Ok(());
        }
        let batch = concat(&std::mem::take(&mut self.pending), self.columns).owned();
        self.pending_rows = 0;
        let bytes = batch.memory();
        self.limits.check_memory(self.bytes.fetch_add(bytes, Ordering::Relaxed) + bytes)?;
        self.kept.push((self.origin, (self.convert)(batch)?));
        Ok(())
    }
}

impl<T: Send> Sink for Collector<'_, T> {
    fn push(&mut self, batch: Batch, origin: Origin) -> Result<bool> {
        self.origin = origin;
        self.morsel_rows += batch.rows;
        self.pending_rows += batch.rows;
        // A nearly full block is not worth copying into a larger one.
        let stands_alone = self.pending.is_empty() && batch.rows >= columnar::BLOCK_ROWS / 2;
        self.pending.push(batch);
        if stands_alone || self.pending_rows >= KEPT_ROWS || self.pending.len() >= 64 {
            self.flush()?;
        }
        Ok(self.morsel_rows < self.morsel_limit)
    }

    fn end_morsel(&mut self) -> Result<()> {
        self.morsel_rows = 0;
        self.flush()
    }
}

/// The batches as one, decoded.
pub(crate) fn concat(batches: &[Batch], columns: &[Column]) -> Batch {
    let column =
        |(index, column): (usize, &Column)| Vector::Flat(Batch::concat_column(batches, index, column.ty.layout()));
    Batch {
        columns: columns.iter().enumerate().map(column).collect(),
        rows: batches.iter().map(|batch| batch.rows).sum(),
    }
}

impl Executor<'_> {
    /// [`concat`], with a thread per column. Rows are numbered in 32 bits from here on.
    pub(crate) fn concat(&self, batches: &[Batch], columns: &[Column]) -> Result<Batch> {
        let rows = batches.iter().map(|batch| batch.rows).sum();
        if rows >= columnar::ABSENT as usize {
            columnar::bail!(Operational, "a join, sort or window cannot hold more than 4 billion rows");
        }
        let column = |(index, column): (usize, &Column)| Ok(Batch::concat_column(batches, index, column.ty.layout()));
        Ok(Batch::from_arrays(self.workers.for_rows(rows).map(columns.iter().enumerate(), column)?, rows))
    }
}
