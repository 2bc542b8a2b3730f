use std::sync::Arc;

use columnar::source::{Consumer, Placement, ScanRequest, Source, Table};
use columnar::{BLOCK_ROWS, Batch, Field, Result, SqlType};

/// The integers of `generate_series`.
#[derive(Clone, Debug)]
pub(super) struct Series {
    fields: [Field; 1],
    first: i64,
    step: i64,
    rows: usize,
}

impl Series {
    const MORSEL_ROWS: usize = 1 << 18;

    pub fn new(name: &str, first: i64, last: i64, step: i64) -> Self {
        let ty = if i32::try_from(first).and(i32::try_from(last)).is_ok() { SqlType::Integer } else { SqlType::BigInt };
        let rows = (i128::from(last) - i128::from(first) + i128::from(step)) / i128::from(step);
        Self { fields: [Field::new(name, ty)], first, step, rows: rows.clamp(0, i64::MAX.into()) as usize }
    }
}

impl Table for Series {
    fn name(&self) -> &str {
        "generate_series"
    }

    fn fields(&self) -> &[Field] {
        &self.fields
    }

    fn placement(&self) -> Placement {
        Placement::Leader
    }

    fn estimated_rows(&self) -> Result<f64> {
        Ok(self.rows as f64)
    }

    fn scan(&self, _request: ScanRequest) -> Result<Arc<dyn Source>> {
        Ok(Arc::new(self.clone()))
    }
}

impl Source for Series {
    fn morsels(&self) -> usize {
        self.rows.div_ceil(Self::MORSEL_ROWS)
    }

    fn read(&self, morsel: usize, consume: &mut Consumer<'_>) -> Result<()> {
        let end = self.rows.min((morsel + 1) * Self::MORSEL_ROWS);
        for start in (morsel * Self::MORSEL_ROWS..end).step_by(BLOCK_ROWS) {
            let rows = start..end.min(start + BLOCK_ROWS);
            let values: Vec<_> =
                rows.clone().map(|row| self.first.wrapping_add(self.step.wrapping_mul(row as i64))).collect();
            if !consume(&mut Batch::from_arrays([values.into()], rows.len()))? {
                break;
            }
        }
        Ok(())
    }
}
