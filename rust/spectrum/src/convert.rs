use columnar::{Batch, Result, SqlType, Vector};
use expr::cast::cast_exactly;
use expr::{Column, Evaluator};

/// Turns values of the type that a file has into the type that a table declares, which must hold them exactly.
#[derive(Clone)]
pub struct Converter(Evaluator);

impl Converter {
    pub fn new(from: SqlType, to: SqlType) -> Result<Self> {
        let column = Column::new("", from);
        Evaluator::new(&cast_exactly(column.expr(), to)?, &[column]).map(Self)
    }

    pub fn apply(&mut self, values: Vector) -> Result<Vector> {
        self.0.evaluate(&Batch { rows: values.len(), columns: vec![values] })
    }
}
