//! Gathers a pipeline's rows in order: in memory, or as far as they fit there.

use std::sync::atomic::{AtomicBool, Ordering};

use columnar::source::Origin;
use columnar::{Batch, Result, Vector};
use expr::Column;

use crate::Executor;
use crate::memory::Reservation;
use crate::pipeline::{Pipeline, Sink};

/// Small batches are joined up to this many rows before they are kept.
const KEPT_ROWS: usize = 1 << 16;
const RESULT: &str = "its result; read that with stream(), or write it with UNLOAD or CREATE TABLE AS";

/// Batches, each with the slice that it came from.
pub(crate) type Kept<T> = Vec<(usize, T)>;

/// What an operator needs for rows: the batches, a copy in one piece, and an index or an order.
pub(crate) fn working_size(bytes: usize, rows: usize) -> usize {
    bytes * 2 + rows * 40
}

/// What becomes of rows that do not fit.
#[derive(Clone, Copy)]
pub(crate) enum Overflow<'a, T> {
    /// An error, in which this names them.
    Refuse(&'a str),
    /// An error too. These are copied as they are converted, so they need no copy of their own first.
    Result,
    /// From then on all are handed over, a good many at a time.
    Spill(&'a (dyn Fn(Kept<T>) -> Result<()> + Sync)),
}

/// What the threads that gather share.
struct Gathering<'a, T> {
    columns: &'a [Column],
    convert: &'a (dyn Fn(Batch) -> Result<T> + Sync),
    overflow: Overflow<'a, T>,
    reservation: &'a Reservation,
    has_spilled: AtomicBool,
    working_bytes: usize,
}

struct Collector<'a, T> {
    shared: &'a Gathering<'a, T>,
    morsel_limit: usize,
    morsel_rows: usize,
    origin: Origin,
    pending: Vec<Batch>,
    pending_rows: usize,
    kept: Vec<(Origin, T)>,
    /// The working size of what is kept, and how much of that is reserved.
    size: usize,
    reserved: usize,
}

fn in_order<T>(mut kept: Vec<(Origin, T)>) -> Kept<T> {
    kept.sort_by_key(|(origin, _)| *origin);
    kept.into_iter().map(|(origin, converted)| (origin.slice, converted)).collect()
}

impl<'a, T> Gathering<'a, T> {
    fn collector(&'a self, morsel_limit: usize) -> Collector<'a, T> {
        let (morsel_rows, origin, pending, pending_rows, kept, size, reserved) = Default::default();
        Collector { shared: self, morsel_limit, morsel_rows, origin, pending, pending_rows, kept, size, reserved }
    }
}

impl<T> Collector<'_, T> {
    fn flush(&mut self) -> Result<()> {
        if self.pending.is_empty() {
            return Ok(());
        }
        let Gathering { columns, convert, overflow, reservation, has_spilled, working_bytes } = self.shared;
        let (pending, layouts) = (std::mem::take(&mut self.pending), columns.iter().map(|column| column.ty.layout()));
        let batch = match overflow {
            Overflow::Result => Batch::concat(&pending, layouts),
            _ => Batch::concat_coded(&pending, layouts).kept(),
        };
        let (bytes, size) = (batch.memory(), working_size(batch.memory(), std::mem::take(&mut self.pending_rows)));
        self.kept.push((self.origin, convert(batch)?));
        self.size += size;
        match overflow {
            Overflow::Refuse(what) => reservation.require(bytes, what)?,
            Overflow::Result => reservation.require(bytes, RESULT)?,
            Overflow::Spill(_) if !has_spilled.load(Ordering::Relaxed) && reservation.try_grow(size) => {
                self.reserved += size
            }
            Overflow::Spill(_) => {
                has_spilled.store(true, Ordering::Relaxed);
                (self.size >= *working_bytes).then(|| self.spill()).transpose()?;
            }
        }
        Ok(())
    }

    fn spill(&mut self) -> Result<()> {
        if let (Overflow::Spill(spill), false) = (&self.shared.overflow, self.kept.is_empty()) {
            spill(in_order(std::mem::take(&mut self.kept)))?;
        }
        self.size = 0;
        self.shared.reservation.release(std::mem::take(&mut self.reserved));
        Ok(())
    }
}

impl<T: Send> Sink for Collector<'_, T> {
    fn push(&mut self, batch: Batch, origin: Origin) -> Result<bool> {
        (origin != self.origin).then(|| self.flush()).transpose()?;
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

impl Executor<'_> {
    fn gathering<'a, T>(
        &self,
        columns: &'a [Column],
        convert: &'a (dyn Fn(Batch) -> Result<T> + Sync),
        overflow: Overflow<'a, T>,
        reservation: &'a Reservation,
    ) -> Gathering<'a, T> {
        Gathering {
            columns,
            convert,
            overflow,
            reservation,
            has_spilled: false.into(),
            working_bytes: self.working_bytes(),
        }
    }

    /// The pipeline's rows in order, each batch passed through `convert` by the thread that made it; and the memory that
    /// they take. `None` if they were spilled.
    pub(crate) fn gather<T: Send>(
        &self,
        pipeline: Pipeline,
        columns: &[Column],
        convert: &(dyn Fn(Batch) -> Result<T> + Sync),
        overflow: Overflow<T>,
    ) -> Result<Option<(Kept<T>, Reservation)>> {
        let reservation = self.budget.reservation();
        let shared = self.gathering(columns, convert, overflow, &reservation);
        let collectors = self.run(pipeline, || Ok(shared.collector(usize::MAX)))?;
        if shared.has_spilled.load(Ordering::Relaxed) {
            return self.workers.map(collectors, |mut collector| collector.spill()).map(|_| None);
        }
        let kept = in_order(collectors.into_iter().flat_map(|collector| collector.kept).collect());
        Ok(Some((kept, reservation)))
    }

    /// Hands all the rows to `spill`.
    pub(crate) fn spill_all(
        &self,
        pipeline: Pipeline,
        columns: &[Column],
        spill: &(dyn Fn(Kept<Batch>) -> Result<()> + Sync),
    ) -> Result<()> {
        let reservation = self.budget.reservation();
        let shared = Gathering {
            has_spilled: true.into(),
            ..self.gathering(columns, &Ok, Overflow::Spill(spill), &reservation)
        };
        self.workers
            .map(self.run(pipeline, || Ok(shared.collector(usize::MAX)))?, |mut collector| collector.spill())
            .map(drop)
    }

    /// All the rows, or an error.
    pub(crate) fn gather_all<T: Send>(
        &self,
        pipeline: Pipeline,
        columns: &[Column],
        convert: &(dyn Fn(Batch) -> Result<T> + Sync),
        refusal: Overflow<T>,
    ) -> Result<Vec<T>> {
        let (kept, _) = self.gather(pipeline, columns, convert, refusal)?.expect("nothing was spilled");
        Ok(kept.into_iter().map(|(_, converted)| converted).collect())
    }

    /// At least the first `rows` rows, if there are so many. Morsels run in ever larger waves, so few rows cost little.
    pub(crate) fn first_batches(&self, pipeline: Pipeline, columns: &[Column], rows: usize) -> Result<Vec<Batch>> {
        let (mut batches, mut missing, reservation) = (Vec::new(), rows, self.budget.reservation());
        let shared = self.gathering(columns, &Ok, Overflow::Refuse("the rows of a LIMIT"), &reservation);
        for leg in &pipeline.legs {
            let mut done = 0;
            leg.begin_stage();
            while done < leg.source.morsels() && missing > 0 {
                let wave = done..leg.source.morsels().min(done * 3 + 1);
                let mut sinks: Vec<_> =
                    (0..self.threads_for(leg).min(wave.len())).map(|_| shared.collector(missing)).collect();
                done = wave.end;
                self.run_leg(0, leg, wave, sinks.iter_mut().map(|sink| sink as &mut dyn Sink).collect())?;
                for (_, batch) in in_order(sinks.into_iter().flat_map(|sink| sink.kept).collect()) {
                    missing = missing.saturating_sub(batch.rows);
                    batches.push(batch);
                }
            }
        }
        Ok(batches)
    }
}

/// The batches as one, with a thread per column. Rows are numbered in 32 bits from here on.
pub(crate) fn concat(batches: Vec<Batch>, columns: &[Column], workers: columnar::Workers) -> Result<Batch> {
    let rows = batches.iter().map(|batch| batch.rows).sum();
    if rows >= columnar::ABSENT as usize {
        columnar::bail!(Operational, "a join, sort or window cannot hold more than 4 billion rows in memory");
    }
    // Each column's parts are freed as soon as it is whole.
    let mut parts = vec![Vec::with_capacity(batches.len()); columns.len()];
    batches
        .into_iter()
        .for_each(|batch| parts.iter_mut().zip(batch.columns).for_each(|(parts, part)| parts.push(part)));
    let column = |(parts, column): (Vec<Vector>, &Column)| Ok(Vector::concat(column.ty.layout(), &parts));
    Ok(Batch { columns: workers.for_rows(rows).map(parts.into_iter().zip(columns), column)?, rows })
}
