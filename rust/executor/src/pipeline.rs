//! Pipelines, and how threads share their morsels.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use columnar::source::{Batches, Origin, Source};
use columnar::task::{self, checkpoint};
use columnar::{Batch, Result};
use parking_lot::Mutex;

use crate::Executor;
use crate::memory::Reservation;
use crate::scan::BlockReader;

/// Passes a batch on, and says whether more are wanted.
pub(crate) type Emit<'a> = dyn FnMut(Batch) -> Result<bool> + 'a;

/// An operator that turns each batch into any number of batches.
pub(crate) trait Step: Send + Sync {
    /// A copy for one thread, which may keep caches in it.
    fn fork(&self) -> Box<dyn Step>;

    /// Returns false once `emit` has. `slice` holds the batch's rows.
    fn push(&mut self, batch: Batch, slice: usize, emit: &mut Emit) -> Result<bool>;
}

/// Where one thread's batches end up.
pub(crate) trait Sink: Send {
    /// Returns whether the rest of the morsel is wanted.
    fn push(&mut self, batch: Batch, origin: Origin) -> Result<bool>;

    fn end_morsel(&mut self) -> Result<()> {
        Ok(())
    }

    /// Whether no more morsels are wanted.
    fn is_satisfied(&self) -> bool {
        false
    }
}

/// A source and the steps after it.
pub(crate) struct Leg {
    pub source: Arc<dyn Source>,
    pub reader: BlockReader,
    pub steps: Vec<Box<dyn Step>>,
    /// The memory of the tables and rows that it reads.
    held: Vec<Arc<Reservation>>,
}

impl Leg {
    pub fn begin_stage(&self) {
        task::begin_stage(
            self.reader.table_name().map_or("Computing".into(), |name| format!("Scanning {name}")),
            self.source.steps(),
        );
    }
}

/// Legs run one after another: the branches of a union, or an outer join's probe and then its unmatched rows.
pub(crate) struct Pipeline {
    pub legs: Vec<Leg>,
}

impl Pipeline {
    pub fn new(source: Arc<dyn Source>, reader: BlockReader) -> Self {
        Self { legs: vec![Leg { source, reader, steps: Vec::new(), held: Vec::new() }] }
    }

    pub fn of_batches(batches: &[Batch], columns: usize, threads: usize) -> Self {
        Self::of_source(Batches::new(batches, threads), columns)
    }

    pub fn of_source(source: impl Source + 'static, columns: usize) -> Self {
        Self::new(Arc::new(source), BlockReader::unfiltered(columns))
    }

    pub fn holding(mut self, reservation: Reservation) -> Self {
        let reservation = Arc::new(reservation);
        self.legs.iter_mut().for_each(|leg| leg.held.push(reservation.clone()));
        self
    }

    pub fn then(mut self, step: impl Step) -> Self {
        self.legs.iter_mut().for_each(|leg| leg.steps.push(step.fork()));
        self
    }
}

fn push_through(steps: &mut [Box<dyn Step>], batch: Batch, origin: Origin, sink: &mut dyn Sink) -> Result<bool> {
    match steps.split_first_mut() {
        _ if batch.rows == 0 => checkpoint().map(|()| true),
        Some((step, rest)) => step.push(batch, origin.slice, &mut |batch| push_through(rest, batch, origin, sink)),
        None => checkpoint().and_then(|()| sink.push(batch, origin)),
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
            leg.begin_stage();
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

    pub(crate) fn threads_for(&self, leg: &Leg) -> usize {
        self.workers.for_rows(leg.source.expected_rows()).threads().min(leg.source.morsels()).max(1)
    }

    pub(crate) fn run_leg(
        &self,
        index: usize,
        leg: &Leg,
        morsels: Range<usize>,
        sinks: Vec<&mut dyn Sink>,
    ) -> Result<()> {
        let (stretches, failed) = (Stretches::new(morsels, sinks.len()), AtomicBool::new(false));
        let work = |(thread, sink): (usize, &mut dyn Sink)| {
            let (mut reader, mut steps) =
                (leg.reader.clone(), leg.steps.iter().map(|step| step.fork()).collect::<Vec<_>>());
            while let Some(morsel) =
                stretches.next(thread).filter(|_| !failed.load(Ordering::Relaxed) && !sink.is_satisfied())
            {
                let origin = Origin { leg: index, morsel, piece: 0, slice: leg.source.slice_of(morsel) };
                let read = leg.source.read(morsel, &mut |block| {
                    push_through(&mut steps, reader.read(block)?, block.origin(origin), sink)
                });
                reader.report(origin.slice);
                task::advance(leg.source.steps_of(morsel));
                read.and_then(|()| sink.end_morsel()).inspect_err(|_| failed.store(true, Ordering::Relaxed))?;
            }
            Ok(())
        };
        self.workers.map(sinks.into_iter().enumerate(), work).map(drop)
    }
}
