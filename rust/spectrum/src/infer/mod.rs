//! Finds out what files hold, for a path or a table without a list of columns.

mod heading;
mod hints;
mod values;

use std::collections::HashMap;
use std::sync::Arc;

use columnar::{Field, Result, Shape, SqlType, bail, error};
use expr::Expr;
pub(crate) use heading::Heading;
pub use hints::{Hints, time_format};
use jiter::{Jiter, JsonValue};
use values::{Dialect, plain_type};

use crate::listing::glob_root;
use crate::{
    Compression, File, Format, Lake, Layout, Listing, Partition, Quoting, TextFormat, avro, footers, hive, orc,
    parquet, text,
};

/// Of files without a footer, so many are looked at, from the first to the last.
const SAMPLED_FILES: usize = 8;
const SAMPLE_BYTES: usize = 512 << 10;
/// An object with more keys than this is taken for text and not for a struct.
const MEMBER_LIMIT: usize = 1000;

pub struct Inferred {
    pub columns: Vec<Field>,
    pub keys: Vec<Field>,
    pub format: Format,
    /// One without values if there are no keys.
    pub partitions: Vec<Partition>,
}

pub fn infer(lake: &Lake, location: &str, hints: &Hints, fold_names: bool) -> Result<Inferred> {
    let files = lake.files(&Listing::Glob(location.into()))?;
    let step = (files.len() - 1).div_ceil(SAMPLED_FILES - 1).max(1);
    let sampled: Vec<_> = files[..files.len() - 1].iter().step_by(step).chain(files.last()).collect();
    let all = || files.iter().collect::<Vec<_>>();
    let (format, each): (_, Vec<_>) = match hints.format.as_deref().map_or_else(|| format_of(&files[0], hints), Ok)? {
        "parquet" => (
            Format::Parquet,
            footers::read::<parquet::Footer>(&all(), lake.workers())?
                .iter()
                .map(|footer| footer.schema.fields())
                .zip(all())
                .collect(),
        ),
        "orc" => (
            Format::Orc,
            footers::read::<orc::Footer>(&all(), lake.workers())?
                .iter()
                .map(|footer| footer.schema.fields())
                .zip(all())
                .collect(),
        ),
        "avro" => (
            Format::Avro { schema: None, as_text: None },
            sampled.into_iter().map(|file| Ok((avro::schema(file)?.fields(), file))).collect::<Result<_>>()?,
        ),
        "json" => json(&sampled, hints)?,
        _ => delimited(&sampled, hints)?,
    };
    let mut columns = Vec::new();
    for (fields, file) in each {
        let mut names = std::collections::HashSet::new();
        if let Some(twice) = fields.iter().find(|field| !names.insert(field.name.to_lowercase())) {
            return Err(
                file.blame(&twice.name, error!(Data, "the file has more than one column of this name, ignoring case"))
            );
        }
        merge(&mut columns, fields, matches!(format, Format::Text(_)))
            .map_err(|(name, cause)| file.blame(&name, cause))?;
    }
    if columns.is_empty() {
        return Err(files[0].invalid("it has no columns"));
    }
    let folded = |field: Field| if fold_names { field.clone().named(field.name.to_ascii_lowercase()) } else { field };
    let columns: Vec<_> = columns.into_iter().map(Field::resolved).map(folded).collect();
    let (keys, partitions) = partitions(glob_root(location), &files, &columns)?;
    Ok(Inferred { columns, keys, format, partitions })
}

fn format_of(file: &File, hints: &Hints) -> Result<&'static str> {
    let name = file.url.to_ascii_lowercase();
    let endings = [
        ("parquet", "parquet"),
        ("parq", "parquet"),
        ("pq", "parquet"),
        ("orc", "orc"),
        ("avro", "avro"),
        ("csv", "csv"),
        ("tsv", "csv"),
        ("json", "json"),
        ("jsonl", "json"),
        ("ndjson", "json"),
    ];
    if let Some((_, format)) = endings.iter().find(|(ending, _)| name.rsplit('.').next() == Some(ending)) {
        return Ok(format);
    }
    let (head, _) = text::head(file, &base_format(hints), 4096)?;
    Ok(match head.trim_ascii_start() {
        [b'P', b'A', b'R', b'1', ..] => "parquet",
        [b'O', b'R', b'C', ..] if head.contains(&0) => "orc",
        [b'O', b'b', b'j', 1, ..] => "avro",
        [b'S', b'E', b'Q', ..=6, ..] | [b'R', b'C', b'F', 1, ..] => {
            bail!(
                Programming,
                "{} is a SequenceFile or an RCFile, which does not name its columns; list them in CREATE EXTERNAL TABLE",
                file.url
            )
        }
        [b'{', ..] => "json",
        [b'[', rest @ ..] if rest.trim_ascii_start().starts_with(b"{") => "json",
        _ => "csv",
    })
}

fn base_format(hints: &Hints) -> TextFormat {
    let (dates, times) = hints.time_formats();
    TextFormat {
        quoting: Quoting::Csv(hints.quote.unwrap_or(b'"')),
        compression: hints.compression,
        encoding: hints.encoding,
        inferred: Some(Arc::new(hints.clone())),
        null: hints.null.clone().unwrap_or("\\N".into()),
        decimal_mark: hints.decimal_mark,
        date_format: dates,
        time_format: times,
        ..TextFormat::delimited_by(b',')
    }
}

type Described<'a> = (Format, Vec<(Vec<Field>, &'a File)>);

fn sample(file: &File, format: &TextFormat, files: usize) -> Result<(Vec<u8>, bool)> {
    let (text, is_all) = text::head(file, format, SAMPLE_BYTES / files.min(4))?;
    if text[..text.len().min(4096)].contains(&0) {
        let advice = if format.compression.unwrap_or(Compression::None) == Compression::None {
            "format, compression or encoding"
        } else {
            "format"
        };
        return Err(file.invalid(format_args!(
            "it is not text, Parquet, ORC or Avro; give its {advice} after the path, such as (compression => 'gzip')"
        )));
    }
    Ok((text, is_all))
}

fn delimited<'a>(files: &[&'a File], hints: &Hints) -> Result<Described<'a>> {
    let (mut format, mut hints, mut dialect) = (base_format(hints), hints.clone(), Dialect::default());
    let mut samples = Vec::new();
    for &file in files {
        let (text, is_all) = sample(file, &format, files.len())?;
        let heading = Heading::of(&text, is_all, &format, &hints);
        heading.check(&hints).map_err(|cause| file.invalid(cause))?;
        hints.header = Some(heading.names.is_some());
        let columns = heading.columns(&text, is_all);
        columns
            .iter()
            .filter(|_| !hints.all_text)
            .for_each(|(name, values)| dialect.observe(file, name, values, heading.format.delimiter));
        samples.push((columns, file));
        (format.delimiter, format.header_lines) = (heading.format.delimiter, heading.format.header_lines);
    }
    dialect.settle(&mut format, &hints)?;
    let field = |(name, values): (String, Vec<String>)| {
        Field::new(name, if hints.all_text { SqlType::TEXT } else { values::type_of(&values, &format) })
    };
    let each = samples.into_iter().map(|(columns, file)| (columns.into_iter().map(field).collect(), file)).collect();
    Ok((Format::Text(Arc::new(TextFormat { inferred: Some(Arc::new(hints)), ..format })), each))
}

fn json<'a>(files: &[&'a File], hints: &Hints) -> Result<Described<'a>> {
    let (mut format, mut each, mut outer_array) =
        (TextFormat { quoting: Quoting::None, ..base_format(hints) }, Vec::new(), false);
    for &file in files {
        let (mut text, mut is_all) = sample(file, &format, files.len())?;
        outer_array = text.trim_ascii_start().starts_with(b"[");
        while !is_all && text::whole_documents(&text, outer_array) == 0 && text.len() < text::RECORD_LIMIT {
            (text, is_all) = text::head(file, &format, text.len() * 4)?;
        }
        let (mut rest, mut fields) = (text.as_slice(), Vec::new());
        while let Some(start) = rest.iter().position(|byte| !b" \t\r\n[,]".contains(byte)) {
            let mut json = Jiter::new(&rest[start..]).with_allow_inf_nan();
            match json.next_value() {
                Ok(JsonValue::Object(members)) => {
                    let own = members.iter().map(|(key, value)| json_field(key, value, hints.all_text)).collect();
                    merge(&mut fields, own, true).map_err(|(_, cause)| cause)?;
                }
                Err(cause) if fields.is_empty() => {
                    return Err(file.invalid(format_args!("invalid JSON: {}", cause.description(&json))));
                }
                Ok(_) if fields.is_empty() => return Err(file.invalid("its rows are not JSON objects")),
                // The scan will say what is wrong, unless this is only the end of the sample.
                _ => break,
            }
            rest = &rest[start + json.current_index()..];
        }
        each.push((fields, file));
    }
    format.layout = Layout::Json { outer_array, dots_in_keys: false };
    Ok((Format::Text(Arc::new(format)), each))
}

fn json_field(name: &str, value: &JsonValue, all_text: bool) -> Field {
    let ty = match value {
        JsonValue::Null => SqlType::Unknown,
        _ if all_text => SqlType::TEXT,
        JsonValue::Bool(_) => SqlType::Boolean,
        JsonValue::Int(_) => SqlType::BigInt,
        JsonValue::BigInt(number) => plain_type(&number.to_string()),
        JsonValue::Float(_) => SqlType::Double,
        JsonValue::Str(text) => Some(plain_type(text)).filter(|ty| ty.has_date()).unwrap_or(SqlType::TEXT),
        JsonValue::Array(elements) => {
            let mut element = vec![Field::new("", SqlType::Unknown)];
            let _ = merge(&mut element, elements.iter().map(|value| json_field("", value, false)).collect(), true);
            return Field::nested(name, Shape::Array(element.remove(0)));
        }
        JsonValue::Object(members) => {
            let mut fields = Vec::new();
            let _ = merge(
                &mut fields,
                members.iter().map(|(key, value)| json_field(&key.to_lowercase(), value, false)).collect(),
                true,
            );
            return Field::nested(name, Shape::Struct(fields));
        }
    };
    Field::new(name, ty)
}

/// Adds columns by name, ignoring case, widening those that are there. Whatever is `from_text` can fall back on text.
fn merge(known: &mut Vec<Field>, more: Vec<Field>, from_text: bool) -> Result<(), (String, columnar::Error)> {
    let mut positions = None::<HashMap<_, _>>;
    for (expected, field) in more.into_iter().enumerate() {
        let position = if known.get(expected).is_some_and(|known| known.name == field.name) {
            expected
        } else {
            let positions =
                positions.get_or_insert_with(|| known.iter().map(|known| known.name.to_lowercase()).zip(0..).collect());
            *positions.entry(field.name.to_lowercase()).or_insert(known.len())
        };
        match known.get_mut(position) {
            None => known.push(field),
            Some(known) if (known.ty, &known.shape) == (field.ty, &field.shape) => {}
            Some(known) => *known = widened(known, field, from_text).map_err(|cause| (known.name.clone(), cause))?,
        }
    }
    Ok(())
}

fn widened(known: &Field, other: Field, from_text: bool) -> Result<Field> {
    let name = &known.name;
    let shape = match (known.shape.as_deref().cloned(), other.shape.as_deref().cloned()) {
        _ if other.ty == SqlType::Unknown => return Ok(known.clone()),
        _ if known.ty == SqlType::Unknown => return Ok(other.named(name)),
        (Some(Shape::Struct(mut members)), Some(Shape::Struct(more))) if members.len() < MEMBER_LIMIT => {
            merge(&mut members, more, from_text).map_err(|(_, cause)| cause)?;
            Shape::Struct(members)
        }
        (Some(Shape::Array(element)), Some(Shape::Array(other))) => Shape::Array(widened(&element, other, from_text)?),
        (Some(Shape::Map(entry)), Some(Shape::Map(other))) => Shape::Map(widened(&entry, other, from_text)?),
        _ if known.ty == other.ty => return Ok(Field::new(name, known.ty)),
        _ if from_text => return Ok(Field::new(name, values::either(known.ty, other.ty))),
        _ => {
            return Ok(Field::new(
                name,
                expr::coerce::unify(vec![Expr::null(known.ty), Expr::null(other.ty)], "the files'")?[0].ty,
            ));
        }
    };
    Ok(Field::nested(name, shape))
}

/// The Hive partitions of the files. A key that the files have as a column too is read from them.
fn partitions(root: &str, files: &[File], columns: &[Field]) -> Result<(Vec<Field>, Vec<Partition>)> {
    let (found, mut keys) = (hive::discover(root, files), Vec::<Field>::new());
    for (name, value) in found.values().flat_map(|(keys, _)| keys) {
        let digits = value.as_deref().filter(|value| value.len() <= 2 && value.parse::<u8>().is_ok());
        let ty = digits.map_or_else(|| value.as_deref().map_or(SqlType::Unknown, plain_type), |_| SqlType::BigInt);
        let ty = if ty.is_float() || value.as_deref() == Some("") { SqlType::TEXT } else { ty };
        merge(&mut keys, vec![Field::new(name, ty)], true).map_err(|(_, cause)| cause)?;
    }
    keys.retain(|key| !columns.iter().any(|column| column.name.to_lowercase() == key.name));
    let keys: Vec<_> = keys.into_iter().map(Field::resolved).collect();
    if keys.is_empty() {
        return Ok((
            keys,
            vec![Partition { values: Vec::new(), listing: Listing::Glob(root.into()), files: Some(files.into()) }],
        ));
    }
    let partition = |(folder, (own, files)): (String, (hive::Keys, Vec<File>))| {
        let value = |key: &Field| {
            hive::value_of(own.iter().rfind(|(name, _)| *name == key.name).and_then(|(_, value)| value.as_deref()), key)
        };
        Ok(Partition {
            values: keys.iter().map(value).collect::<Result<_>>()?,
            listing: Listing::Partition(folder),
            files: Some(files.into()),
        })
    };
    let partitions = found.into_iter().map(partition).collect::<Result<_>>()?;
    Ok((keys, partitions))
}
