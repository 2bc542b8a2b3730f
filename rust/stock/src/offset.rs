//! LEAD and LAG. DataFusion's take only a constant offset; Redshift's take one per row.

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::compute::{concat, take};
use arrow::datatypes::{Field, FieldRef, Int64Type};
use datafusion::error::Result;
use datafusion::logical_expr::function::{PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion::logical_expr::{PartitionEvaluator, Signature, Volatility, WindowUDFImpl};

/// Takes the value, how many rows ahead it is, and perhaps a default.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Offset {
    signature: Signature,
    ignore_nulls: bool,
}

impl Offset {
    pub fn new(ignore_nulls: bool) -> Self {
        Self { signature: Signature::variadic_any(Volatility::Immutable), ignore_nulls }
    }
}

impl WindowUDFImpl for Offset {
    fn name(&self) -> &str {
        "offset"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn partition_evaluator(&self, _: PartitionEvaluatorArgs) -> Result<Box<dyn PartitionEvaluator>> {
        Ok(Box::new(self.clone()))
    }

    fn field(&self, args: WindowUDFFieldArgs) -> Result<FieldRef> {
        Ok(Field::new(args.name(), args.input_fields()[0].data_type().clone(), true).into())
    }
}

impl PartitionEvaluator for Offset {
    fn evaluate_all(&mut self, args: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        let counted: Vec<u32> =
            (0..rows as u32).filter(|&row| !self.ignore_nulls || args[0].is_valid(row as usize)).collect();
        let mut before = 0;
        let source = |(row, offset): (u32, Option<i64>)| {
            let (earlier, own) = (before as i64, counted.get(before) == Some(&row));
            before += usize::from(own);
            let found = match offset? {
                0 => Some(&row),
                offset => counted.get(earlier.saturating_add(offset - i64::from(offset > 0 && !own)) as usize),
            };
            found.copied().or((args.len() > 2).then_some(rows as u32 + row))
        };
        let sources: UInt32Array = (0..).zip(args[1].as_primitive::<Int64Type>()).map(source).collect();
        let values = args.get(2).map_or_else(|| Ok(args[0].clone()), |defaults| concat(&[&args[0], defaults]))?;
        Ok(take(&values, &sources, None)?)
    }
}
