//! Type names.

use columnar::{Field, Result, Shape, SqlType, bail, unsupported};

/// Bare VARCHAR is 256 bytes as a column, and as long as it needs to be in a cast.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TypeUse {
    Column,
    Cast,
}

/// Reads a name such as `character varying(20)`.
pub fn parse_type(text: &str, usage: TypeUse) -> Result<SqlType> {
    let text = text.to_ascii_lowercase().replace('"', "");
    let (name, rest) = text.split_once('(').unwrap_or((&text, ")"));
    let (sizes, suffix) = rest.split_once(')').unwrap_or((rest, ""));
    let name = format!("{}{suffix}", name.trim().trim_start_matches("pg_catalog."));
    let sizes: Vec<_> = sizes.split(',').map(str::trim).filter(|size| !size.is_empty()).collect();
    let size = |index: usize, default: u32, least: u32, greatest: u32| match sizes.get(index) {
        None => Ok(default),
        Some(&"max") => Ok(greatest),
        Some(size) => match size.parse() {
            Ok(size) if (least..=greatest).contains(&size) => Ok(size),
            _ => bail!(Programming, "invalid type {text}: the size {size} must be between {least} and {greatest}"),
        },
    };
    Ok(match name.as_str() {
        "smallint" | "int2" => SqlType::SmallInt,
        "integer" | "int" | "int4" | "oid" => SqlType::Integer,
        "bigint" | "int8" => SqlType::BigInt,
        "decimal" | "numeric" | "dec" => {
            let precision = size(0, 18, 1, SqlType::MAX_PRECISION.into())?;
            SqlType::Decimal(precision as u8, size(1, 0, 0, precision.min(37))? as u8)
        }
        "real" | "float4" => SqlType::Real,
        "float" if size(0, 53, 1, 53)? <= 24 => SqlType::Real,
        "double precision" | "double" | "float8" | "float" => SqlType::Double,
        "boolean" | "bool" => SqlType::Boolean,
        "char" | "character" | "nchar" => SqlType::Char(size(0, 1, 1, SqlType::MAX_CHAR)?),
        "bpchar" => SqlType::Char(size(0, 256, 1, SqlType::MAX_CHAR)?),
        "varchar" | "character varying" | "char varying" | "nvarchar" | "text" | "name" => SqlType::Varchar(size(
            0,
            if usage == TypeUse::Cast { SqlType::MAX_VARCHAR } else { 256 },
            1,
            SqlType::MAX_VARCHAR,
        )?),
        "varbyte" | "varbinary" | "binary varying" => SqlType::Varbyte(size(0, 64_000, 1, SqlType::MAX_VARBYTE)?),
        "date" => SqlType::Date,
        "time" | "time without time zone" => SqlType::Time,
        "timetz" | "time with time zone" => SqlType::TimeTz,
        "timestamp" | "timestamp without time zone" | "datetime" => SqlType::Timestamp,
        "timestamptz" | "timestamp with time zone" => SqlType::TimestampTz,
        "interval" if usage == TypeUse::Cast => SqlType::Interval,
        "super" | "hllsketch" | "geometry" | "geography" | "regclass" => {
            unsupported!("the type {}", name.to_uppercase())
        }
        _ if ["interval", "struct", "array", "map"].iter().any(|start| name.starts_with(start)) => {
            unsupported!("a column of type {text}")
        }
        _ => bail!(Programming, "type \"{text}\" does not exist"),
    })
}

/// Redshift's limit on structs within structs.
const NESTING_LIMIT: usize = 100;

/// Reads the type of an external column, such as `array<struct<a:int,b:string>>`. FLOAT is 32 bits only `in_hive`.
pub fn parse_external_type(name: &str, text: &str, in_hive: bool) -> Result<Field> {
    external_type(name, text.to_lowercase().trim(), in_hive, 0)
}

fn external_type(name: &str, text: &str, in_hive: bool, depth: usize) -> Result<Field> {
    let Some((kind, inner)) = text.strip_suffix('>').and_then(|text| text.split_once('<')) else {
        let ty = match text.split_whitespace().collect::<Vec<_>>().join(" ").as_str() {
            "string" => SqlType::TEXT,
            "tinyint" => SqlType::SmallInt,
            "binary" => SqlType::Varbyte(SqlType::MAX_VARBYTE),
            "float" if in_hive => SqlType::Real,
            "decimal" if in_hive => SqlType::Decimal(10, 0),
            other => parse_type(other, TypeUse::Column)?,
        };
        return Ok(Field::new(name, ty));
    };
    if depth >= NESTING_LIMIT {
        bail!(Programming, "a type is nested more than {NESTING_LIMIT} levels deep");
    }
    let mut level = 0;
    let separates = |letter: char| {
        level += i32::from("<(".contains(letter)) - i32::from(">)".contains(letter));
        letter == ',' && level == 0
    };
    let parts: Vec<_> = inner.split(separates).map(str::trim).collect();
    let part =
        |name: &str, text: &str| external_type(name.trim().trim_matches(['"', '`']), text.trim(), in_hive, depth + 1);
    let member = |member: &&str| match member.split_once(':') {
        Some((name, ty)) => part(name, ty),
        None => bail!(Programming, "a member of a struct is written name:type, not {member}"),
    };
    Ok(match (kind.trim(), parts.as_slice()) {
        ("array", [element]) => Field::nested(name, Shape::Array(part("", element)?)),
        ("map", [key, value]) => Field::map(name, part("", key)?, part("", value)?),
        ("struct", [""]) => Field::nested(name, Shape::Struct(Vec::new())),
        ("struct", members) => Field::nested(name, Shape::Struct(members.iter().map(member).collect::<Result<_>>()?)),
        _ => unsupported!("the type {text}"),
    })
}
