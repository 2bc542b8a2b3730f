//! Window functions of our own, which DataFusion hands one sorted partition at a time.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::compute::{concat, take};
use arrow::datatypes::{Field, FieldRef, Int64Type};
use datafusion::error::Result;
use datafusion::logical_expr::function::{PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion::logical_expr::{PartitionEvaluator, Signature, Volatility, WindowUDF, WindowUDFImpl};

type Evaluate = dyn Fn(&[ArrayRef]) -> Result<ArrayRef> + Send + Sync;

/// Its result has the type of its first argument.
#[derive(Clone)]
pub struct Custom {
    name: String,
    signature: Signature,
    evaluate: Arc<Evaluate>,
}

impl Custom {
    /// The name must say all that the function depends on.
    pub fn function(
        name: String,
        evaluate: impl Fn(&[ArrayRef]) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Arc<WindowUDF> {
        Arc::new(
            Self { name, signature: Signature::variadic_any(Volatility::Immutable), evaluate: Arc::new(evaluate) }
                .into(),
        )
    }
}

impl std::fmt::Debug for Custom {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

impl PartialEq for Custom {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Custom {}

impl Hash for Custom {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl WindowUDFImpl for Custom {
    fn name(&self) -> &str {
        &self.name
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

impl PartitionEvaluator for Custom {
    fn evaluate_all(&mut self, args: &[ArrayRef], _: usize) -> Result<ArrayRef> {
        (self.evaluate)(args)
    }
}

/// LEAD and LAG, with an offset per row. Takes the value, how many rows ahead it is, and perhaps a default.
pub fn offset(args: &[ArrayRef], ignore_nulls: bool) -> Result<ArrayRef> {
    let rows = args[0].len() as u32;
    let counted: Vec<u32> = (0..rows).filter(|&row| !ignore_nulls || args[0].is_valid(row as usize)).collect();
    let mut before = 0;
    let source = |(row, offset): (u32, Option<i64>)| {
        let (earlier, own) = (before as i64, counted.get(before) == Some(&row));
        before += usize::from(own);
        let found = match offset? {
            0 => Some(&row),
            offset => counted.get(earlier.saturating_add(offset - i64::from(offset > 0 && !own)) as usize),
        };
        found.copied().or((args.len() > 2).then_some(rows + row))
    };
    let sources: UInt32Array = (0..).zip(args[1].as_primitive::<Int64Type>()).map(source).collect();
    let values = args.get(2).map_or_else(|| Ok(args[0].clone()), |defaults| concat(&[&args[0], defaults]))?;
    Ok(take(&values, &sources, None)?)
}
