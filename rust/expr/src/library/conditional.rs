//! Functions that choose among their arguments.

use columnar::{Result, SqlType, bail};

use super::Bound;
use crate::cast::{CastMode, cast, resolve_unknown};
use crate::coerce::{case, compare, unify};
use crate::function::Call;
use crate::recipe::Binder;
use crate::{Comparison, Expr};

pub(super) fn bind(call: Call) -> Result<Bound> {
    Ok(Bound::Call(match (&*call.name, call.args.as_slice()) {
        ("nullif" | "decode", [operand, rest @ ..]) if crate::coerce::must_not_be_copied(operand) => {
            crate::coerce::reusing(operand.clone(), |operand| super::call(&call.name, [&[operand], rest].concat()))?
        }
        ("coalesce" | "nvl" | "isnull", [_, ..]) => Expr::coalesce(unify(call.args, "COALESCE")?),
        ("nvl2", [tested, present, absent]) => {
            let branches = vec![(tested.clone().is_not_null(), present.clone())];
            case(branches.clone(), Some(absent.clone())).or_else(|_| {
                let ty = if present.ty.is_text() { SqlType::TEXT } else { present.ty };
                case(branches, Some(cast(absent.clone(), ty, CastMode::Assign)?))
            })?
        }
        ("nullif", [value, other]) => {
            let value = if other.ty.is_text() { resolve_unknown(value.clone()) } else { value.clone() };
            let equal = compare(value.clone(), Comparison::Eq, other.clone())?;
            Expr::case([(equal, Expr::null(value.ty))], value)
        }
        ("decode", [operand, rest @ ..]) if rest.len() >= 2 => {
            let (pairs, default) = rest.as_chunks();
            let branch = |[search, result]: &[Expr; 2]| {
                Ok((compare(operand.clone(), Comparison::Same, search.clone())?, result.clone()))
            };
            case(pairs.iter().map(branch).collect::<Result<_>>()?, default.first().cloned())?
        }
        (name @ ("greatest" | "least"), [_, ..]) => {
            let comparison = if name == "greatest" { Comparison::Gt } else { Comparison::Lt };
            let args = unify(call.args.clone(), &name.to_uppercase())?;
            if args.iter().any(|arg| arg.caseless) {
                without_fold(extreme(args.into_iter().map(with_fold).collect::<Result<_>>()?, comparison, name))?
            } else {
                extreme(args, comparison, name)
            }
        }
        ("collate", [text, _]) if text.ty.is_text() => {
            let caseless = match call.constant_text(1)?.to_ascii_lowercase().as_str() {
                "case_insensitive" | "ci" => true,
                "case_sensitive" | "cs" => false,
                other => bail!(Programming, "unknown collation \"{other}\"; use case_sensitive or case_insensitive"),
            };
            Expr { caseless, ..resolve_unknown(text.clone()) }
        }
        _ => return Ok(Bound::Other(call)),
    }))
}

/// Text behind its own lower case, so that it sorts without regard to case and can be had back.
pub fn with_fold(text: Expr) -> Result<Expr> {
    let ty = text.ty;
    Ok(Call::new("fold", Binder::Fold, vec![super::call("lower", vec![text.clone()])?, text]).never_fails().texts(
        ty,
        |row, out| {
            out.extend([row.text(0), "\0", row.text(1)]);
            Ok(())
        },
    ))
}

/// The inverse of [`with_fold`].
pub fn without_fold(folded: Expr) -> Result<Expr> {
    Ok(Call::new("unfold", Binder::Unfold, vec![folded])
        .never_fails()
        .substrings(|folded, _| Ok(folded.split_once('\0').map_or("", |(_, text)| text))))
}

/// GREATEST or LEAST, which skip NULLs.
fn extreme(args: Vec<Expr>, comparison: Comparison, name: &str) -> Expr {
    let ty = args[0].ty;
    Call::new(name, Binder::Library(name.into()), args).never_fails().skips_nulls().kernel(ty, move |args, rows| {
        let mut best = args[0].flat();
        for candidate in args[1..].iter().map(columnar::Vector::flat) {
            let mut sources: Vec<u32> =
                (0..rows).map(|row| if best.is_valid(row) { row } else { row + rows } as u32).collect();
            let (left, right) = (columnar::Vector::Flat(candidate.clone()), columnar::Vector::Flat(best.clone()));
            crate::compare::select(comparison, &left, &right)
                .iter()
                .for_each(|&row| sources[row as usize] = row + rows as u32);
            best = columnar::Array::concat(ty.layout(), &[best, candidate]).take(&sources);
        }
        Ok(best)
    })
}
