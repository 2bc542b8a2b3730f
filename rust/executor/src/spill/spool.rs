//! Rows on disk that are read back as they are, any number of times.

use std::sync::Arc;

use columnar::source::{Consumer, Source, consume_batch};
use columnar::{BLOCK_ROWS, Batch, Result};
use parking_lot::Mutex;

use super::file::{Extent, SpillFile};
use crate::collect::Kept;
use crate::memory::Budget;

#[derive(Clone)]
pub(crate) struct Spool {
    file: Arc<SpillFile>,
    /// A morsel each.
    extents: Arc<Mutex<Vec<Vec<Extent>>>>,
}

impl Spool {
    pub fn new(budget: &Arc<Budget>) -> Self {
        Self { file: Arc::new(SpillFile::new(budget)), extents: Arc::default() }
    }

    pub fn add(&self, batches: Kept<Batch>) -> Result<()> {
        let write = |(_, batch): (usize, Batch)| {
            self.file.write(&batch, Vec::from_iter(0..batch.rows as u32).chunks(BLOCK_ROWS))
        };
        let written = batches.into_iter().map(write).collect::<Result<Vec<_>>>()?;
        self.extents.lock().push(written.concat());
        Ok(())
    }
}

impl Source for Spool {
    fn morsels(&self) -> usize {
        self.extents.lock().len()
    }

    fn read(&self, morsel: usize, consume: &mut Consumer<'_>) -> Result<()> {
        let extents = self.extents.lock()[morsel].clone();
        extents
            .iter()
            .try_fold(true, |wants_more, extent| Ok(wants_more && consume_batch(&self.file.read(extent)?, consume)?))
            .map(drop)
    }
}
