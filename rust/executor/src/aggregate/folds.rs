//! The aggregates whose state is one number, for groups and for window frames alike.

use columnar::{Array, Layout, Result, SqlType, float_order};
use expr::decimal::out_of_range;
use plan::AggregateFunction as Function;

/// A state that an array can hold.
pub(crate) trait State: Copy + Send + 'static {
    fn slice(array: &Array) -> &[Self];
    fn array(states: Vec<Self>) -> Array;
}

macro_rules! state {
    ($($ty:ty => $slice:ident),*) => {$(
        impl State for $ty {
            fn slice(array: &Array) -> &[Self] {
                array.$slice()
            }

            fn array(states: Vec<Self>) -> Array {
                states.into()
            }
        }
    )*};
}

state!(i64 => ints, i128 => wides, f64 => floats);

pub(crate) trait Folder {
    type Output;

    /// Values of type `V` become states of type `S`; `combine` gives `None` on overflow.
    fn fold<S: State + From<V>, V: State>(
        self,
        identity: S,
        combine: impl Fn(S, S) -> Option<S> + Send + 'static,
    ) -> Self::Output;
}

/// `None` on overflow.
pub(super) fn add_floats(a: f64, b: f64) -> Option<f64> {
    Some(a + b).filter(|sum| !sum.is_infinite() || a.is_infinite() || b.is_infinite())
}

/// `None` if the function of such an `input` is not a fold. `ty` is its result's.
pub(crate) fn with_fold<F: Folder>(function: &Function, input: SqlType, ty: SqlType, folder: F) -> Option<F::Output> {
    Some(match (function, input.layout()) {
        (Function::Sum, Layout::Float) => folder.fold::<_, f64>(0.0, add_floats),
        (Function::Sum, Layout::Wide) => folder.fold::<_, i128>(0, i128::checked_add),
        (Function::Sum, _) if ty.layout() == Layout::Int && input != SqlType::BigInt => {
            folder.fold::<_, i64>(0, i64::checked_add)
        }
        // What might overflow 64 bits is summed in 128, so that only the total decides.
        (Function::Sum, _) => folder.fold::<_, i64>(0, i128::checked_add),
        (Function::Min, Layout::Int) => folder.fold::<_, i64>(i64::MAX, |a, b| Some(a.min(b))),
        (Function::Max, Layout::Int) => folder.fold::<_, i64>(i64::MIN, |a, b| Some(a.max(b))),
        (Function::Min, Layout::Wide) => folder.fold::<_, i128>(i128::MAX, |a, b| Some(a.min(b))),
        (Function::Max, Layout::Wide) => folder.fold::<_, i128>(i128::MIN, |a, b| Some(a.max(b))),
        (Function::Min, Layout::Float) => {
            folder.fold::<_, f64>(f64::NAN, |a, b| Some(if float_order(b) < float_order(a) { b } else { a }))
        }
        (Function::Max, Layout::Float) => {
            folder.fold::<_, f64>(f64::NEG_INFINITY, |a, b| Some(if float_order(b) > float_order(a) { b } else { a }))
        }
        (Function::BitAnd, _) => folder.fold::<i64, i64>(-1, |a, b| Some(a & b)),
        (Function::BitOr, _) => folder.fold::<i64, i64>(0, |a, b| Some(a | b)),
        _ => return None,
    })
}

/// Final states as values of a type.
pub(crate) fn fit(states: Array, ty: SqlType) -> Result<Array> {
    if states.layout() != Layout::Wide {
        return Ok(states);
    }
    let (least, greatest) = ty.range();
    if states.wides().iter().enumerate().any(|(row, state)| !(least..=greatest).contains(state) && states.is_valid(row))
    {
        return Err(out_of_range(ty));
    }
    if ty.layout() == Layout::Wide { Ok(states) } else { columnar::arrow_io::narrow(&states, ty) }
}
