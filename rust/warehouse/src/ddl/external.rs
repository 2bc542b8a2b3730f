//! External tables: their definitions, and the readers that those describe.

use std::sync::Arc;

use columnar::{Field, Result, bail, error, unsupported};
use spectrum::{Compression, ExternalTable, Files, Format, Mismatch, Quoting, TextFormat};
use sql::statement::{Alteration, CreateExternalTable};

use crate::catalog::{ColumnDefinition, Definition, ExternalDefinition, Kind, Object};
use crate::resolve::split_name;
use crate::statement::Context;

/// One ASCII character, which may be written `\t` or in octal.
pub fn single_byte(text: &str, option: &str) -> Result<u8> {
    match text.as_bytes() {
        [byte] => Ok(*byte),
        b"\\t" => Ok(b'\t'),
        b"\\n" => Ok(b'\n'),
        [b'\\', ..] if let Ok(byte @ ..128) = u8::from_str_radix(&text[1..], 8) => Ok(byte),
        _ => bail!(Programming, "{option} must be a single ASCII character"),
    }
}

fn lookup<'a>(pairs: &'a [(String, String)], key: &str) -> Option<&'a str> {
    pairs.iter().rfind(|(known, _)| known == key).map(|(_, value)| value.as_str())
}

/// A relative path is fixed now, so that the table means the same from any working folder.
fn anchored(location: &str) -> Result<String> {
    if location.contains("://") {
        Ok(location.into())
    } else {
        Ok(std::path::absolute(location)?.to_string_lossy().into())
    }
}

impl ExternalDefinition {
    fn property<T: std::str::FromStr>(&self, key: &str) -> Result<Option<T>> {
        let parse = |value: &str| {
            value
                .trim()
                .parse()
                .map_err(|_| error!(Programming, "the table property '{key}' takes a whole number, not '{value}'"))
        };
        lookup(&self.properties, key).map(parse).transpose()
    }

    /// A `*_handling` property, unless it asks for the error that is the default.
    fn handling(&self, key: &str) -> Option<String> {
        let enabled = lookup(&self.properties, "data_cleansing_enabled")
            .is_none_or(|enabled| !enabled.eq_ignore_ascii_case("false"));
        lookup(&self.properties, key)
            .map(str::to_ascii_uppercase)
            .filter(|value| enabled && value != "FAIL" && value != "DISABLED")
    }

    fn format(&self) -> Result<Format> {
        let is_text = self.stored_as == "textfile";
        for key in
            ["surplus_char_handling", "surplus_bytes_handling", "invalid_char_handling", "numeric_overflow_handling"]
        {
            if let Some(value) =
                self.handling(key).filter(|value| !(is_text && key == "surplus_char_handling" && value == "TRUNCATE"))
            {
                unsupported!("the table property '{key}'='{value}'");
            }
        }
        match (self.stored_as.as_str(), self.serde.as_deref().and_then(|class| class.rsplit('.').next())) {
            ("parquet", None | Some("ParquetHiveSerDe")) => Ok(Format::Parquet { by_position: false }),
            ("textfile", None | Some("LazySimpleSerDe")) => self.text_format(false),
            ("textfile", Some("OpenCSVSerde")) => self.text_format(true),
            ("parquet" | "textfile", Some(serde)) => unsupported!("the SerDe {serde}"),
            (other, _) => unsupported!("STORED AS {}", other.to_uppercase()),
        }
    }

    fn text_format(&self, csv: bool) -> Result<Format> {
        let byte = |key: &str, option: &str, default: u8| {
            lookup(&self.serde_properties, key).map_or(Ok(default), |text| single_byte(text, option))
        };
        let delimiter = if csv {
            byte("separatorChar", "separatorChar", b',')?
        } else {
            byte("field.delim", "FIELDS TERMINATED BY", 1)?
        };
        let escape = byte(if csv { "escapeChar" } else { "escape.delim" }, "the escape character", 0)?;
        let quote = byte("quoteChar", "quoteChar", b'"')?;
        if ![0, b'\\', quote].contains(&escape) {
            unsupported!("an escape character other than a backslash");
        }
        let compression =
            lookup(&self.properties, "compression_type").map(|name| match name.to_ascii_lowercase().as_str() {
                "none" => Ok(Compression::None),
                "gzip" => Ok(Compression::Gzip),
                "bzip2" => Ok(Compression::Bzip2),
                "zstd" => Ok(Compression::Zstd),
                _ => unsupported!("text with the compression_type '{name}'"),
            });
        let mismatch = match self.handling("column_count_mismatch_handling").as_deref() {
            None => Mismatch::Fail,
            Some("SET_TO_NULL") => Mismatch::SetToNull,
            Some("DROP_ROW") => Mismatch::DropRow,
            Some(other) => bail!(
                Programming,
                "'column_count_mismatch_handling' takes SET_TO_NULL, DROP_ROW, FAIL or DISABLED, not '{other}'"
            ),
        };
        let null = [&self.properties, &self.serde_properties]
            .into_iter()
            .find_map(|pairs| lookup(pairs, "serialization.null.format"));
        Ok(Format::Text(Arc::new(TextFormat {
            line_end: byte("line.delim", "LINES TERMINATED BY", b'\n')?,
            quoting: if csv { Quoting::Csv(quote) } else { Quoting::None },
            escape: escape == b'\\',
            compression: compression.transpose()?,
            header_lines: self.property("skip.header.line.count")?.unwrap_or(0),
            mismatch,
            null: null.unwrap_or("\\N").into(),
            truncate: self.handling("surplus_char_handling").is_some(),
            ..TextFormat::delimited_by(delimiter)
        })))
    }

    fn check(&self) -> Result<()> {
        super::check_columns(self.columns.iter().map(|column| &column.field))?;
        self.property::<u64>("numRows").and(self.format()).map(drop)
    }
}

impl Context<'_> {
    pub fn create_external_table(&mut self, create: &CreateExternalTable) -> Result<()> {
        self.outside_block("CREATE EXTERNAL TABLE")?;
        let (schema, name) = split_name(&create.name)?;
        let schema = schema
            .map(|schema| self.schema(schema))
            .transpose()?
            .filter(|schema| matches!(schema.definition.kind, Kind::ExternalSchema { .. }));
        let schema = schema.ok_or_else(|| {
            error!(
                Programming,
                "an external table must be named with an external schema; make one with CREATE EXTERNAL SCHEMA"
            )
        })?;
        let external = ExternalDefinition {
            columns: ColumnDefinition::all_plain(create.columns.iter().map(|(name, ty)| Field::new(name, *ty))),
            stored_as: create.stored_as.clone(),
            serde: create.serde.clone(),
            serde_properties: create.serde_properties.clone(),
            location: anchored(&create.location)?,
            properties: create.properties.clone(),
        };
        external.check()?;
        self.transaction.create(Definition::new(Some(schema.id), name, Kind::ExternalTable(external))).map(drop)
    }

    pub(super) fn alter_external_table(&mut self, object: &Object, alteration: &Alteration) -> Result<()> {
        self.outside_block("ALTER TABLE of an external table")?;
        if let Alteration::RenameColumn(old, new) = alteration {
            return self.rename_column(object, old, new);
        }
        let changed = self.transaction.redefine(object, |definition| {
            let Kind::ExternalTable(external) = &mut definition.kind else { unreachable!("the caller checked") };
            match alteration {
                Alteration::SetLocation(location) => external.location = anchored(location)?,
                Alteration::SetProperties(properties) => {
                    external.properties.retain(|(key, _)| lookup(properties, key).is_none());
                    external.properties.extend_from_slice(properties);
                }
                Alteration::AddColumn(column) if column.is_plain() => {
                    external.columns.push(ColumnDefinition::plain(
                        external.columns.len() as u32,
                        Field::new(&column.name, column.ty),
                    ));
                }
                Alteration::DropColumn { name, .. } if external.columns.len() > 1 => {
                    drop(external.columns.remove(object.definition.position(name)?))
                }
                _ => bail!(Programming, "\"{}\" is an external table, which cannot be altered that way", object.name()),
            }
            external.check()
        });
        changed.map(drop)
    }

    pub fn external_table(&self, object: &Object, external: &ExternalDefinition) -> Result<ExternalTable> {
        let name = format!("{}.{}", self.schema_name(object), object.name());
        let fields = external.columns.iter().map(|column| column.field.clone()).collect();
        let rows = external.property::<u64>("numRows")?.map(|rows| rows as f64);
        Ok(ExternalTable::new(
            &name,
            &external.location,
            fields,
            external.format()?,
            Files::Location(self.environment.lake.clone()),
            rows,
        ))
    }
}
