//! The scalar functions and operators, by name.

mod automaton;
mod conditional;
mod datetime;
mod digest;
mod formatting;
mod json;
mod letters;
mod matching;
mod math;
mod regexp;
mod strings;

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, OnceLock};

use columnar::{Result, SqlType, Workers, unsupported};
use parking_lot::Mutex;

use crate::Expr;
use crate::function::Call;
use crate::recipe::Binder;
pub use conditional::{with_fold, without_fold};
pub use matching::{MatchKind, text_match};

/// A family binds the calls that it knows, and hands the others back.
enum Bound {
    Call(Expr),
    Other(Call),
}

/// Redshift's functions that we lack, by the start of their names.
const ABSENT: [&str; 28] = [
    "width_bucket",
    "to_varbyte",
    "getbit",
    "slice_num",
    "is_integer",
    "current_user_id",
    "st_",
    "hll",
    "json_parse",
    "json_serialize",
    "json_typeof",
    "json_size",
    "can_json_parse",
    "array",
    "subarray",
    "split_to_array",
    "get_array_length",
    "object",
    "is_array",
    "is_object",
    "is_scalar",
    "decimal_precision",
    "decimal_scale",
    "geometrytype",
    "has_",
    "pg_",
    "text_to_",
    "h3_",
];

/// Binds a call, converting its arguments. Operators go by their symbols.
pub fn call(name: &str, args: Vec<Expr>) -> Result<Expr> {
    let mut call = Call::new(name, Binder::Library(name.into()), args);
    for family in [
        conditional::bind,
        math::bind,
        strings::bind,
        datetime::bind,
        regexp::bind,
        formatting::bind,
        json::bind,
        digest::bind,
    ] {
        match family(call)? {
            Bound::Call(expr) => return Ok(expr),
            Bound::Other(unbound) => call = unbound,
        }
    }
    if ABSENT.iter().any(|start| name.starts_with(start)) {
        unsupported!("the function {name}");
    }
    Err(call.mismatch())
}

/// Text that `find` gives for some integers. It is asked anew for each row.
pub fn lookup(
    name: &str,
    args: &[Expr],
    find: impl Fn(&[i64]) -> Option<String> + Send + Sync + 'static,
) -> Result<Expr> {
    let call = Call::new(name, Binder::Local, args.into()).volatile().takes(&vec![SqlType::BigInt; args.len()])?;
    Ok(call.texts(SqlType::TEXT, move |row, out| {
        Ok(find(&Vec::from_iter((0..row.arity()).map(|arg| row.int(arg)))).map(|text| out.push_str(&text)).is_some())
    }))
}

/// The values of an IDENTITY column. `issued` counts those given out so far.
pub fn identity(seed: i64, step: i64, issued: Arc<AtomicI64>, ty: SqlType) -> Result<Expr> {
    let values = Call::new("identity", Binder::Local, Vec::new()).volatile().kernel(
        SqlType::Decimal(SqlType::MAX_PRECISION, 0),
        move |_, rows| {
            let first = issued.fetch_add(rows as i64, Ordering::Relaxed);
            Ok((first..first + rows as i64)
                .map(|count| i128::from(seed) + i128::from(step) * i128::from(count))
                .collect::<Vec<_>>()
                .into())
        },
    );
    crate::cast::cast(values, ty, crate::cast::CastMode::Assign)
}

/// What a text argument compiles to. The first is kept without a lock, since the argument is nearly always constant;
/// and by thread, since threads that share a regular expression contend for its scratch space.
struct Compiled<T> {
    firsts: [OnceLock<Box<(String, T)>>; 32],
    others: Mutex<foldhash::HashMap<String, Arc<T>>>,
}

impl<T> Compiled<T> {
    const REMEMBERED: usize = 256;

    fn new() -> Self {
        Self { firsts: Default::default(), others: Mutex::default() }
    }

    fn with<R>(
        &self,
        source: &str,
        compile: impl Fn(&str) -> Result<T>,
        job: impl FnOnce(&T) -> Result<R>,
    ) -> Result<R> {
        let first = &self.firsts[Workers::current_thread() % self.firsts.len()];
        if first.get().is_none() {
            let compiled = compile(source)?;
            first.get_or_init(|| Box::new((source.into(), compiled)));
        }
        if let Some((_, compiled)) = first.get().map(Box::as_ref).filter(|(first, _)| first == source) {
            return job(compiled);
        }
        let known = self.others.lock().get(source).cloned();
        let compiled = match known {
            Some(compiled) => compiled,
            None => {
                let compiled = Arc::new(compile(source)?);
                let mut others = self.others.lock();
                if others.len() >= Self::REMEMBERED {
                    others.clear();
                }
                others.insert(source.into(), compiled.clone());
                compiled
            }
        };
        job(&compiled)
    }
}
