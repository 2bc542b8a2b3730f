//! What Hive's classes and properties say about an external table's files.

use std::sync::Arc;

use columnar::{Result, bail, error, suggestion, unsupported};
use spectrum::write::{OutputFormat, TextLayout, TextOutput};
use spectrum::{
    Compression, Description, Format, Layout, Matching, Mismatch, Quoting, Remedy, TextFormat, Tolerance, single_byte,
};
use sql::statement::Storage;

use crate::catalog::{ExternalDefinition, lookup};

const HADOOP: &str = "org.apache.hadoop.";
pub(super) const CSV_SERDE: &str = "org.apache.hadoop.hive.serde2.OpenCSVSerde";
pub(super) const JSON_SERDE: &str = "org.openx.data.jsonserde.JsonSerDe";
pub(super) const ROW_GROUP_BYTES: usize = 32 << 20;

/// What each STORED AS stands for: the input format, the output format and the usual SerDe.
const CLASSES: [(&str, [&str; 3]); 6] = [
    (
        "textfile",
        ["mapred.TextInputFormat", "hive.ql.io.HiveIgnoreKeyTextOutputFormat", "hive.serde2.lazy.LazySimpleSerDe"],
    ),
    (
        "parquet",
        [
            "hive.ql.io.parquet.MapredParquetInputFormat",
            "hive.ql.io.parquet.MapredParquetOutputFormat",
            "hive.ql.io.parquet.serde.ParquetHiveSerDe",
        ],
    ),
    ("orc", ["hive.ql.io.orc.OrcInputFormat", "hive.ql.io.orc.OrcOutputFormat", "hive.ql.io.orc.OrcSerde"]),
    (
        "avro",
        [
            "hive.ql.io.avro.AvroContainerInputFormat",
            "hive.ql.io.avro.AvroContainerOutputFormat",
            "hive.serde2.avro.AvroSerDe",
        ],
    ),
    (
        "sequencefile",
        [
            "mapred.SequenceFileInputFormat",
            "hive.ql.io.HiveSequenceFileOutputFormat",
            "hive.serde2.lazy.LazySimpleSerDe",
        ],
    ),
    ("rcfile", ["hive.ql.io.RCFileInputFormat", "hive.ql.io.RCFileOutputFormat", "hive.serde2.columnar.ColumnarSerDe"]),
];

const PROPERTIES: [&str; 17] = [
    "numRows",
    "skip.header.line.count",
    "serialization.null.format",
    "serialization.encoding",
    "compression_type",
    "orc.schema.resolution",
    "avro.schema.literal",
    "write.parallel",
    "write.maxfilesize.mb",
    "write.kms.key.id",
    "data_cleansing_enabled",
    "surplus_char_handling",
    "surplus_bytes_handling",
    "invalid_char_handling",
    "replacement_char",
    "numeric_overflow_handling",
    "column_count_mismatch_handling",
];

fn short(class: &str) -> &str {
    class.rsplit('.').next().unwrap_or_default()
}

/// Catalogs hold many properties that mean nothing here, so only what is nearly one of ours is taken for a mistake.
pub(super) fn check_spelling(properties: &[(String, String)]) -> Result<()> {
    for (key, _) in properties.iter().filter(|(key, _)| {
        !PROPERTIES.contains(&key.as_str())
            && !["compressionType", "avro.schema.url", "numFiles"].contains(&key.as_str())
    }) {
        if key == "skip.footer.line.count" {
            unsupported!("the table property '{key}'");
        }
        let is_close = |known: &&&str| known.len().abs_diff(key.len()) <= 2 || key.starts_with(**known);
        let near = suggestion(key, PROPERTIES.iter().filter(is_close));
        if !near.is_empty() {
            bail!(Programming, "there is no table property '{key}'{near}");
        }
    }
    Ok(())
}

impl ExternalDefinition {
    /// Takes the format's usual SerDe, unless one is given.
    pub(super) fn store_as(&mut self, storage: &Storage, serde: Option<&str>) -> Result<()> {
        let usual = CLASSES.iter().find(|(name, [input, ..])| match storage {
            Storage::Named(own) => own == name,
            Storage::Classes { input: own, .. } => short(own) == short(input),
        });
        [self.input_format, self.output_format, self.serde] = match (storage, usual) {
            (Storage::Named(name), None) => unsupported!("STORED AS {}", name.to_uppercase()),
            _ => usual.unwrap_or(&CLASSES[0]).1.map(|class| format!("{HADOOP}{class}")),
        };
        if let Storage::Classes { input, output } = storage {
            (self.input_format, self.output_format) = (input.clone(), output.clone());
        }
        self.serde = serde.map_or_else(|| self.serde.clone(), String::from);
        Ok(())
    }

    pub(super) fn property(&self, key: &str) -> Option<&str> {
        lookup(&self.properties, key).or_else(|| lookup(&self.serde_properties, key))
    }

    pub(super) fn number(&self, key: &str) -> Result<Option<i64>> {
        let parse = |value: &str| {
            value
                .trim()
                .parse()
                .map_err(|_| error!(Programming, "the table property '{key}' takes a whole number, not '{value}'"))
        };
        self.property(key).map(parse).transpose()
    }

    fn is_true(&self, key: &str) -> bool {
        self.property(key).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    fn byte(&self, key: &str, option: &str) -> Result<Option<u8>> {
        self.property(key).map(|text| single_byte(text, option)).transpose()
    }

    fn handling(&self, key: &str) -> Result<Remedy> {
        let enabled = self.property("data_cleansing_enabled").is_none() || self.is_true("data_cleansing_enabled");
        let remedy = match self.property(key).unwrap_or("FAIL").to_ascii_uppercase().as_str() {
            "FAIL" | "DISABLED" => Remedy::Fail,
            "SET_TO_NULL" => Remedy::SetToNull,
            "DROP_ROW" => Remedy::DropRow,
            "TRUNCATE" if key.starts_with("surplus") => Remedy::Truncate,
            "REPLACE" if key.starts_with("invalid") => {
                let mut letters = self.property("replacement_char").unwrap_or("?").chars();
                let only = letters.next().filter(|_| letters.next().is_none());
                Remedy::Replace(only.ok_or_else(|| error!(Programming, "'replacement_char' takes one character"))?)
            }
            other => {
                let own = if key.starts_with("surplus") {
                    "TRUNCATE, "
                } else if key.starts_with("invalid") {
                    "REPLACE, "
                } else {
                    ""
                };
                bail!(Programming, "'{key}' takes {own}SET_TO_NULL, DROP_ROW, FAIL or DISABLED, not '{other}'")
            }
        };
        Ok(if enabled { remedy } else { Remedy::Fail })
    }

    fn compression(&self) -> Result<Option<Compression>> {
        let named = |name| Compression::named(name)?.map_or_else(|| unsupported!("the compression_type '{name}'"), Ok);
        self.property("compression_type").map(named).transpose()
    }

    fn text_format(&self) -> Result<Arc<TextFormat>> {
        let mut format = TextFormat {
            line_end: self.byte("line.delim", "LINES TERMINATED BY")?.unwrap_or(b'\n'),
            escape: self.byte("escape.delim", "ESCAPED BY")?,
            compression: self.compression()?,
            encoding: self.property("serialization.encoding").map_or(Ok(None), spectrum::encoding_named)?,
            header_lines: self.number("skip.header.line.count")?.unwrap_or(0).max(0) as usize,
            mismatch: match self.handling("column_count_mismatch_handling")? {
                Remedy::SetToNull => Mismatch::SetToNull,
                Remedy::DropRow => Mismatch::DropRow,
                _ => Mismatch::Fail,
            },
            null: self.property("serialization.null.format").unwrap_or("\\N").into(),
            ..TextFormat::delimited_by(self.byte("field.delim", "FIELDS TERMINATED BY")?.unwrap_or(1))
        };
        match short(&self.serde) {
            "LazySimpleSerDe" | "ColumnarSerDe" | "LazyBinaryColumnarSerDe" => {}
            "OpenCSVSerde" => {
                let quote = self.byte("quoteChar", "quoteChar")?.unwrap_or(b'"');
                format.delimiter = self.byte("separatorChar", "separatorChar")?.unwrap_or(b',');
                (format.quoting, format.escape) =
                    (Quoting::Csv(quote), self.byte("escapeChar", "escapeChar")?.filter(|&escape| escape != quote));
            }
            "JsonSerDe" | "JsonSerde" => {
                format.layout = Layout::Json {
                    outer_array: self.is_true("strip.outer.array"),
                    dots_in_keys: self.is_true("dots.in.keys"),
                }
            }
            "RegexSerDe" => {
                let pattern = self
                    .property("input.regex")
                    .ok_or_else(|| error!(Programming, "RegexSerDe needs the SerDe property 'input.regex'"))?;
                let flags = if self.is_true("input.regex.case.insensitive") { "(?i)" } else { "" };
                format.layout = Layout::regex(&format!("{flags}{pattern}"), self.stored().len())?;
            }
            other => unsupported!("the SerDe {other}"),
        }
        if let Some(nested) = self
            .stored()
            .iter()
            .find(|column| column.field.shape.is_some() && !matches!(format.layout, Layout::Json { .. }))
        {
            bail!(Programming, "the nested column \"{}\" needs Parquet, ORC, Avro or JSON files", nested.field.name);
        }
        Ok(Arc::new(format))
    }

    fn format(&self) -> Result<Format> {
        Ok(match (short(&self.input_format), short(&self.serde)) {
            ("MapredParquetInputFormat" | "SymlinkTextInputFormat", "ParquetHiveSerDe") => Format::Parquet,
            ("OrcInputFormat" | "SymlinkTextInputFormat", "OrcSerde") => Format::Orc,
            ("AvroContainerInputFormat" | "TextInputFormat", "AvroSerDe") => {
                Format::Avro { schema: self.property("avro.schema.literal").map(String::from), as_text: None }
            }
            ("TextInputFormat" | "SymlinkTextInputFormat", _) => Format::Text(self.text_format()?),
            ("SequenceFileInputFormat", _) => Format::SequenceFile(self.text_format()?),
            ("RCFileInputFormat", serde @ ("ColumnarSerDe" | "LazyBinaryColumnarSerDe")) => {
                Format::RcFile { text: self.text_format()?, binary: serde != "ColumnarSerDe" }
            }
            (input, serde) => unsupported!("the input format {input} with the SerDe {serde}"),
        })
    }

    pub(super) fn description(&self, name: &str) -> Result<Description> {
        let (columns, keys) = (self.stored_fields(), self.key_fields());
        let format = self.format()?;
        let by_position =
            matches!(format, Format::Orc) && self.property("orc.schema.resolution").is_some_and(|by| by != "name");
        let tolerance = Tolerance {
            too_long: self.handling("surplus_char_handling")?,
            too_many_bytes: self.handling("surplus_bytes_handling")?,
            not_utf8: self.handling("invalid_char_handling")?,
            out_of_range: self.handling("numeric_overflow_handling")?,
            ..Tolerance::default()
        };
        let admits = self
            .offloaded
            .clone()
            .map(|offloaded| Arc::new(move |file: &spectrum::File| !offloaded.ignores(&file.url)) as _);
        Ok(Description {
            keys,
            matching: if by_position { Matching::Position { fewer: true, more: true } } else { Matching::Name },
            tolerance,
            // Hive writes -1 for a count that it does not know.
            rows: self.number("numRows")?.filter(|&rows| rows >= 0).map(|rows| rows as f64),
            admits,
            ..Description::new(name, &self.location, columns, format)
        })
    }

    /// How to write files that this table reads back, and their extension.
    pub(super) fn output_format(&self) -> Result<(OutputFormat, String)> {
        let compression = self.compression()?;
        let text = match self.format()? {
            _ if self.input_format.ends_with("SymlinkTextInputFormat") => None,
            _ if self.columns.iter().any(|column| column.field.shape.is_some()) => {
                unsupported!("writing nested columns")
            }
            Format::Parquet if matches!(compression, None | Some(Compression::Snappy | Compression::None)) => {
                return Ok((
                    OutputFormat::Parquet {
                        compressed: compression != Some(Compression::None),
                        group_bytes: ROW_GROUP_BYTES,
                    },
                    ".parquet".into(),
                ));
            }
            Format::Parquet => bail!(Programming, "Parquet is written with the compression_type 'snappy' or 'none'"),
            Format::Text(text) => {
                Some(text).filter(|text| text.line_end == b'\n' && text.encoding.is_none() && text.header_lines <= 1)
            }
            _ => None,
        };
        let layout = text.as_ref().and_then(|text| match (&text.layout, text.quoting, text.escape) {
            (Layout::Delimited, Quoting::None, escape) => Some(TextLayout::Delimited { quotes: false, escape }),
            (Layout::Delimited, Quoting::Csv(b'"'), None) => Some(TextLayout::Csv),
            (Layout::Json { .. }, ..) if text.header_lines == 0 => Some(TextLayout::Json),
            _ => None,
        });
        let Some((text, layout)) = text.zip(layout) else {
            bail!(Programming, "only external tables of Parquet or plain text can be written to")
        };
        let (compression, remedy) = (
            compression.unwrap_or(Compression::None),
            "ESCAPED BY '\\\\' to the table's ROW FORMAT, or store it as PARQUET".into(),
        );
        let output = TextOutput {
            layout,
            delimiter: text.delimiter,
            null: text.null.clone(),
            header: text.header_lines == 1,
            compression,
            remedy,
        };
        Ok((OutputFormat::Text(output), format!(".text{}", compression.extension())))
    }
}
