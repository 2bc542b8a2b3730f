//! Hive's `key=value` folders.

use std::collections::BTreeMap;

use columnar::{Array, Field, Layout, Result, SqlType, Value, Vector};
use expr::text::format::Writer;
use percent_encoding::percent_decode_str;

use crate::File;
use crate::lake::with_slash;
use crate::stored::Converter;

pub const NULL: &str = "__HIVE_DEFAULT_PARTITION__";

/// Escapes what Hive does, and what Windows forbids. No name can then hold a separator.
fn escape(text: &str) -> String {
    let escaped = |letter: char| match letter {
        _ if letter.is_ascii_control() || "\"#%'*/:=?\\{[]^<>|".contains(letter) => format!("%{:02X}", letter as u8),
        _ => letter.into(),
    };
    text.chars().map(escaped).collect()
}

/// The folders of a partition, with a final slash.
pub fn folders(keys: &[Field], values: &[Option<String>]) -> String {
    let folder = |(key, value): (&Field, &Option<String>)| {
        let value = match value.as_deref() {
            None => NULL.into(),
            Some(NULL) => NULL.replacen('_', "%5F", 1),
            Some(text) => escape(text),
        };
        format!("{}={value}/", escape(&key.name))
    };
    keys.iter().zip(values).map(folder).collect()
}

/// A partition's value as the catalog and a folder's name have it.
pub fn text_of(value: &Value, ty: SqlType) -> Option<String> {
    let mut text = String::new();
    match (value, ty) {
        (Value::Null, _) => return None,
        (_, SqlType::Boolean) => Writer::new(ty).json(&Array::single(ty.layout(), value), 0, &mut text),
        _ => Writer::new(ty).text(&Array::single(ty.layout(), value), 0, &mut text),
    }
    Some(text)
}

pub fn values_of<'a>(texts: impl Iterator<Item = Option<&'a str>>, key: &Field) -> Result<Array> {
    let texts = Array::from_values(Layout::Text, &texts.map(Value::from).collect::<Vec<_>>());
    if let SqlType::Varbyte(_) = key.ty {
        return Ok(texts);
    }
    let values = Converter::new(SqlType::TEXT, key.ty).and_then(|mut converter| converter.apply(Vector::Flat(texts)));
    Ok(values.map_err(|cause| cause.within(format_args!("partition column \"{}\"", key.name)))?.flat())
}

pub fn value_of(text: Option<&str>, key: &Field) -> Result<Value> {
    Ok(values_of([text].into_iter(), key)?.value(0))
}

/// A partition found among files: its keys in lower case, with their values.
pub type Keys = Vec<(String, Option<String>)>;

/// The folders under `root` that hold the files, each ending at its last `key=value`; and those keys.
pub fn discover(root: &str, files: &[File]) -> BTreeMap<String, (Keys, Vec<File>)> {
    let (root, mut found) = (with_slash(root), BTreeMap::<_, (Keys, Vec<File>)>::new());
    let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    for file in files {
        let folders =
            file.url.strip_prefix(&root).unwrap_or_default().split_inclusive('/').filter(|name| name.ends_with('/'));
        let (mut keys, mut length, mut end) = (Keys::new(), root.len(), root.len());
        for folder in folders {
            length += folder.len();
            if let Some((key, value)) = folder.trim_end_matches('/').split_once('=').filter(|(key, _)| !key.is_empty())
            {
                keys.push((decoded(key).to_lowercase(), (value != NULL).then(|| decoded(value))));
                end = length;
            }
        }
        let folder = if keys.is_empty() { root.clone() } else { file.url[..end].to_owned() };
        found.entry(folder).or_insert((keys, Vec::new())).1.push(file.clone());
    }
    found
}
