//! Functions on JSON text. Values are returned as they were written.

use std::collections::HashMap;

use columnar::SqlType::{BigInt, Boolean, Integer};
use columnar::{Result, SqlType, bail};
use jiter::Jiter;
use serde_json::value::RawValue;

use super::Bound;
use crate::function::Call;
use crate::text::excerpt;

const TEXT: SqlType = SqlType::TEXT;

type Object<'a> = HashMap<String, &'a RawValue>;

fn parse_array(text: &str) -> Option<Vec<&RawValue>> {
    serde_json::from_str(text).ok()
}

/// An object's last value under a key, or an array's element with that number. The JSON must be valid.
fn member<'a>(json: &'a str, key: &str) -> Option<&'a str> {
    if !json.starts_with('{') {
        return parse_array(json)?.get(key.parse::<usize>().ok()?).map(|element| element.get());
    }
    let (mut reader, mut found) = (Jiter::new(json.as_bytes()), None);
    let mut is_wanted = reader.next_object().ok()?.map(|own| own == key);
    while let Some(wanted) = is_wanted {
        let start = reader.current_index();
        reader.next_skip().ok()?;
        found = wanted.then(|| json[start..reader.current_index()].trim_ascii_start()).or(found);
        is_wanted = reader.next_key().ok()?.map(|own| own == key);
    }
    found
}

/// Turns invalid JSON into an error, unless the caller asked for NULL.
fn valid<T>(parsed: Option<T>, text: &str, null_if_invalid: bool) -> Result<Option<T>> {
    if parsed.is_none() && !null_if_invalid {
        bail!(Data, "JSON parsing error: invalid json {}", excerpt(text.as_bytes()));
    }
    Ok(parsed)
}

/// Strings lose their quotes, and JSON's null is NULL.
fn write_value(json: &str, out: &mut String) -> bool {
    out.push_str(Jiter::new(json.as_bytes()).next_str().unwrap_or(json));
    json != "null"
}

pub(super) fn bind(call: Call) -> Result<Bound> {
    Ok(Bound::Call(match &*call.name.clone() {
        "json_extract_path_text" => {
            let flagged = call.args.last().is_some_and(|last| last.ty == Boolean);
            let keys = call.args.len().saturating_sub(1 + usize::from(flagged)).max(1);
            call.takes_optional(&vec![TEXT; keys + 1], &[Boolean])?.texts(TEXT, move |row, out| {
                let root = if row.text(0).is_empty() {
                    Some("{}")
                } else {
                    serde_json::from_str(row.text(0)).ok().map(RawValue::get)
                };
                let Some(root) = valid(root, row.text(0), row.int_or(keys + 1, 0) != 0)? else { return Ok(false) };
                let found = (1..=keys).map(|key| row.text(key)).try_fold(root, member);
                Ok(found.is_none_or(|json| write_value(json, out)))
            })
        }
        "json_extract_array_element_text" => {
            call.takes_optional(&[TEXT, BigInt], &[Boolean])?.texts(TEXT, |row, out| {
                let Some(elements) = valid(parse_array(row.text(0)), row.text(0), row.int_or(2, 0) != 0)? else {
                    return Ok(false);
                };
                Ok(elements.get(row.int(1) as usize).is_none_or(|element| write_value(element.get(), out)))
            })
        }
        "json_array_length" => call.takes_optional(&[TEXT], &[Boolean])?.ints(Integer, |row| {
            valid(parse_array(row.text(0)).map(|elements| elements.len() as i64), row.text(0), row.int_or(1, 0) != 0)
        }),
        "is_valid_json" => call.takes(&[TEXT])?.booleans(|row| Ok(serde_json::from_str::<Object>(row.text(0)).is_ok())),
        "is_valid_json_array" => call.takes(&[TEXT])?.booleans(|row| Ok(parse_array(row.text(0)).is_some())),
        _ => return Ok(Bound::Other(call)),
    }))
}
