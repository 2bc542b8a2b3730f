//! The functions that look things up in the catalog.

use std::collections::HashMap;

use columnar::{Result, SqlType, Value, error};
use expr::Expr;
use expr::cast::{CastMode, cast};
use expr::library::{call, lookup};

use super::catalog::relations;
use super::logs::USER_ID;
use super::postgres::{ENCODINGS, comments, is_visible, keys, relation_name};
use super::types::format_type;
use crate::USER;
use crate::catalog::{Id, Kind, Object};
use crate::statement::Context;

fn by_id(name: &str, id: &Expr, texts: impl Iterator<Item = (Id, String)>) -> Result<Expr> {
    let texts: HashMap<_, _> = texts.map(|(id, text)| (i64::from(id), text)).collect();
    lookup(name, std::slice::from_ref(id), move |ids| texts.get(&ids[0]).cloned())
}

fn pretty_size(bytes: i64) -> String {
    let unit = (0..4).take_while(|unit| bytes.unsigned_abs() >> (10 * unit) >= 10 << 10).count();
    format!("{} {}", (bytes as f64 / (1u64 << (10 * unit)) as f64).round(), ["bytes", "kB", "MB", "GB", "TB"][unit])
}

/// The id of a relation that is given by its id, or by its name in a literal.
fn relation_id(context: &Context, relation: &Expr) -> Result<Expr> {
    let Some(name) = relation.as_literal().and_then(Value::as_text).filter(|name| name.parse::<Id>().is_err()) else {
        return cast(relation.clone(), SqlType::Integer, CastMode::Assign);
    };
    Ok(Expr::literal(context.relation(&sql::parse::parse_name(name)?)?.id, SqlType::Integer))
}

/// `None` if it is not one of them.
pub fn function(context: &Context, name: &str, args: &[Expr]) -> Result<Option<Expr>> {
    let of_relations = |relation: &Expr, text: &dyn Fn(&Object) -> Option<String>| {
        by_id(
            name,
            &relation_id(context, relation)?,
            relations(context).filter_map(|(_, object)| Some((object.id, text(object)?))),
        )
    };
    Ok(Some(match (name, args) {
        ("regclass", [relation]) if relation.ty.is_text() => relation_id(context, relation)?,
        ("regclass", [id]) => of_relations(id, &|object| Some(relation_name(context, object)))?,
        ("regtype", [_]) => lookup(name, args, |ids| format_type(ids[0], -1))?,
        ("format_type", [id, modifier]) => {
            let modifier = call("coalesce", vec![modifier.clone(), Expr::bigint(-1)])?;
            lookup(name, &[id.clone(), modifier], |numbers| format_type(numbers[0], numbers[1]))?
        }
        ("format_encoding", [_]) => lookup(name, args, |numbers| {
            ENCODINGS.iter().find(|(number, _)| *number == numbers[0]).map(|(_, name)| (*name).into())
        })?,
        ("pg_encoding_to_char", [_]) => lookup(name, args, |numbers| (numbers[0] == 6).then(|| "UTF8".into()))?,
        ("pg_get_userbyid", [id]) => by_id(name, id, [(USER_ID, USER.into())].into_iter())?,
        ("pg_table_is_visible", [id]) => {
            of_relations(id, &|object| is_visible(context, object).then(String::new))?.is_not_null()
        }
        // Permissions are not enforced.
        ("has_table_privilege" | "has_schema_privilege" | "has_database_privilege", [_, _] | [_, _, _]) => {
            Expr::boolean(true)
        }
        ("pg_get_viewdef", [view] | [view, _]) => of_relations(view, &|object| {
            if let Kind::View(view) = &object.definition.kind { Some(format!("{};", view.query)) } else { None }
        })?,
        ("pg_table_size" | "pg_relation_size" | "pg_total_relation_size", [table]) => {
            let size = |object: &Object| {
                Some(object.contents().parts.iter().map(|part| part.segment.bytes).sum::<usize>().to_string())
            };
            cast(of_relations(table, &size)?, SqlType::BigInt, CastMode::Explicit)?
        }
        ("pg_size_pretty", [_]) => lookup(name, args, |bytes| Some(pretty_size(bytes[0])))?,
        ("pg_get_constraintdef", [id] | [id, _]) => {
            by_id(name, id, keys(context).map(|key| (key.id(), key.text(context))))?
        }
        ("pg_get_indexdef", [id, ..]) => by_id(name, id, keys(context).map(|key| (key.id(), key.index_text(context))))?,
        ("pg_get_triggerdef" | "pg_get_ruledef", [id, ..]) => by_id(name, id, std::iter::empty())?,
        // A default is stored as its text.
        ("pg_get_expr", [text, _] | [text, _, _]) => text.clone(),
        ("obj_description", [id] | [id, _]) => by_id(
            name,
            id,
            comments(context).into_iter().filter(|(.., column, _)| *column == 0).map(|(id, .., text)| (id, text)),
        )?,
        ("col_description", [_, _]) => {
            let texts: HashMap<_, _> = comments(context)
                .into_iter()
                .map(|(id, _, column, text)| (vec![i64::from(id), column as i64], text))
                .collect();
            lookup(name, args, move |key| texts.get(key).cloned())?
        }
        ("current_schemas", [implicit]) => {
            let catalog = (implicit.as_literal() == Some(&true.into())).then(|| "pg_catalog".to_owned());
            let names: Vec<_> =
                catalog.into_iter().chain(context.search_path().map(|schema| schema.name().into())).collect();
            Expr::literal(format!("{{{}}}", names.join(",")), SqlType::TEXT)
        }
        ("array_to_string", [array, separator]) => {
            let elements = sql::bind::array_elements(array.clone())?;
            call("replace", vec![elements, Expr::string(","), separator.clone()])?
        }
        ("pg_terminate_backend" | "pg_cancel_backend", [_]) => {
            let backends = context
                .environment
                .backends
                .clone()
                .ok_or_else(|| error!(NotSupported, "{name} is only for the clients of a server"))?;
            let disconnect = name == "pg_terminate_backend";
            lookup(name, args, move |pids| {
                i32::try_from(pids[0]).is_ok_and(|pid| backends.stop(pid, disconnect)).then(String::new)
            })?
            .is_not_null()
        }
        _ => return Ok(None),
    }))
}
