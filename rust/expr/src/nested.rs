//! Nested values, which are held as JSON text: making that from Arrow, and taking it apart.

use arrow::array::{Array as _, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Fields};
use columnar::arrow_io::{import, sql_type};
use columnar::{Array, Field, Result, SqlType, StringsBuilder, bail, error};
use jiter::{Jiter, JiterError, Peek};

use crate::Expr;
use crate::cast::{CastMode, cast};
use crate::function::Call;
use crate::recipe::Binder;
use crate::text::excerpt;
use crate::text::format::Writer;

/// Appends a row's JSON.
type Serializer<'a> = Box<dyn Fn(usize, &mut String) + 'a>;

fn enclose(
    out: &mut String,
    brackets: [char; 2],
    items: impl Iterator<Item = usize>,
    write: impl Fn(usize, &mut String),
) {
    out.push(brackets[0]);
    for (index, item) in items.enumerate() {
        out.extend((index > 0).then_some(','));
        write(item, out);
    }
    out.push(brackets[1]);
}

fn serializer(array: &ArrayRef) -> Result<Serializer<'static>> {
    let write: Serializer = match array.data_type() {
        DataType::Struct(fields) => {
            let keys: Vec<_> =
                fields.iter().map(|field| format!("{}:", serde_json::Value::from(field.name().as_str()))).collect();
            let members = array.as_struct().columns().iter().map(serializer).collect::<Result<Vec<_>>>()?;
            Box::new(move |row, out| {
                enclose(out, ['{', '}'], 0..members.len(), |member, out| {
                    out.push_str(&keys[member]);
                    members[member](row, out);
                })
            })
        }
        DataType::List(_) => {
            let (ends, elements) =
                (array.as_list::<i32>().offsets().clone(), serializer(array.as_list::<i32>().values())?);
            Box::new(move |row, out| enclose(out, ['[', ']'], ends[row] as usize..ends[row + 1] as usize, &elements))
        }
        DataType::LargeList(element) | DataType::FixedSizeList(element, _) => {
            return serializer(&arrow::compute::cast(array, &DataType::List(element.clone()))?);
        }
        DataType::Map(..) => {
            let map = array.as_map();
            let (ends, keys, values) = (map.offsets().clone(), serializer(map.keys())?, serializer(map.values())?);
            let entry = move |entry: usize, out: &mut String| {
                let start = out.len();
                keys(entry, out);
                if !out[start..].starts_with('"') {
                    let key = out.split_off(start);
                    crate::text::format::write_json_string(&key, out);
                }
                out.push(':');
                values(entry, out);
            };
            Box::new(move |row, out| enclose(out, ['{', '}'], ends[row] as usize..ends[row + 1] as usize, &entry))
        }
        scalar => {
            let (writer, values) = (Writer::new(sql_type(scalar)?), import(array)?);
            Box::new(move |row, out| writer.json(&values, row, out))
        }
    };
    let nulls = array.logical_nulls();
    Ok(Box::new(move |row, out| {
        if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) { out.push_str("null") } else { write(row, out) }
    }))
}

/// The type that [`import_any`] reads an Arrow type as.
pub fn imported_type(data_type: &DataType) -> Result<SqlType> {
    if Field::of_arrow("", data_type).shape.is_some() { Ok(SqlType::TEXT) } else { sql_type(data_type) }
}

/// Reads an Arrow array; a nested one as JSON text.
pub fn import_any(array: &ArrayRef) -> Result<Array> {
    if Field::of_arrow("", array.data_type()).shape.is_none() {
        return import(array);
    }
    // A slice of a list still has the whole list's elements.
    let array =
        &arrow::compute::take(array, &arrow::array::UInt32Array::from_iter_values(0..array.len() as u32), None)?;
    let (write, mut texts, mut text) = (serializer(array)?, StringsBuilder::with_capacity(array.len()), String::new());
    for row in 0..array.len() {
        text.clear();
        write(row, &mut text);
        texts.push(&text);
    }
    Ok(Array::from(texts.finish()).with_nulls(array.logical_nulls()))
}

/// Which of a struct's members has a name, ignoring case.
pub fn member_position(members: &Fields, name: &str) -> Option<usize> {
    let name = name.to_lowercase();
    members.iter().position(|member| member.name().to_lowercase() == name)
}

/// The member of a struct array that `path` leads to, ignoring case. It is NULL wherever a struct around it is.
pub fn descend(array: &ArrayRef, path: &[String]) -> Result<Option<ArrayRef>> {
    let Some((name, rest)) = path.split_first() else { return Ok(Some(array.clone())) };
    let Some(members) = array.as_struct_opt() else {
        bail!(Data, "the file holds {}, which is not a struct", array.data_type())
    };
    let Some(at) = member_position(members.fields(), name) else {
        return Ok(None);
    };
    descend(&arrow::compute::nullif(members.column(at), &arrow::compute::is_null(array)?)?, rest)
}

fn invalid(json: &str) -> impl Fn(JiterError) -> columnar::Error {
    move |cause| {
        error!(
            Data,
            "the nested value {} is not what its type declares: {}",
            excerpt(json.as_bytes()),
            cause.error_type
        )
    }
}

/// The value that comes next, as a field of a text file would have it. False for null.
fn write_scalar(json: &mut Jiter, peek: Peek, out: &mut String) -> Result<bool, JiterError> {
    let start = json.current_index();
    match peek {
        Peek::String => out.push_str(json.known_str()?),
        _ => json.known_skip(peek).map(|()| out.push_str(&String::from_utf8_lossy(json.slice_to_current(start))))?,
    }
    Ok(peek != Peek::Null)
}

/// What `path` leads to within JSON text, as a value of the field's type.
pub fn member(json: Expr, path: &[String], field: &Field) -> Result<Expr> {
    let names = path.to_vec();
    let find = move |text: &str, out: &mut String| {
        let mut json = Jiter::new(text.as_bytes()).with_allow_inf_nan();
        for name in &names {
            let mut key = if json.peek()? == Peek::Null { None } else { json.next_object()? };
            loop {
                match key {
                    None => return Ok(false),
                    Some(key) if key.eq_ignore_ascii_case(name) || !key.is_ascii() && key.to_lowercase() == *name => {
                        break;
                    }
                    Some(_) => key = json.next_skip().and_then(|()| json.next_key())?,
                }
            }
        }
        json.peek().and_then(|peek| write_scalar(&mut json, peek, out))
    };
    let text = Call::new(&format!("member {}", path.join(".")), Binder::Member(path.into()), vec![json])
        .texts(SqlType::TEXT, move |row, out| find(row.text(0), out).map_err(invalid(row.text(0))));
    match field.ty {
        SqlType::Varbyte(_) => crate::library::call("from_hex", vec![text]),
        ty => cast(text, ty, CastMode::Assign),
    }
}

/// The JSON of each element of an array, or of each entry of a map as a struct of `key` and `value`.
pub fn elements(text: &str, emit: &mut dyn FnMut(&str)) -> Result<()> {
    let mut json = Jiter::new(text.as_bytes()).with_allow_inf_nan();
    let raw = |json: &mut Jiter| {
        let (peek, start) = (json.peek()?, json.current_index());
        json.known_skip(peek).map(|()| &text[start..json.current_index()])
    };
    let mut walk = || {
        if json.peek()? != Peek::Object {
            let mut more = json.next_array()?;
            while more.is_some() {
                emit(raw(&mut json)?);
                more = json.array_step()?;
            }
            return Ok(());
        }
        let (mut key, mut entry) = (json.next_object()?, String::new());
        while let Some(name) = key {
            entry.replace_range(.., "{\"key\":");
            crate::text::format::write_json_string(name, &mut entry);
            entry.extend([",\"value\":", raw(&mut json)?, "}"]);
            emit(&entry);
            key = json.next_key()?;
        }
        Ok(())
    };
    walk().map_err(invalid(text))
}
