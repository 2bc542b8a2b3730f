//! COPY: an INSERT from an external table made for the purpose.

use std::sync::Arc;

use columnar::{Result, bail, unsupported};
use expr::text::TimeFormat;
use expr::text::datetime_pattern::Pattern;
use spectrum::{Compression, Credentials, ExternalTable, Files, Format, Mismatch, Quoting, TextFormat};
use sql::bind::Relation;
use sql::statement::Copy;

use crate::Outcome;
use crate::ddl::single_byte;
use crate::statement::Context;

/// Every other option is for text.
const PARQUET_OPTIONS: [&str; 13] = [
    "parquet",
    "iam_role",
    "credentials",
    "access_key_id",
    "secret_access_key",
    "session_token",
    "region",
    "manifest",
    "explicit_ids",
    "noload",
    "compupdate",
    "comprows",
    "statupdate",
];

struct CopyOptions<'a>(&'a [(&'static str, String)]);

impl CopyOptions<'_> {
    fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(known, _)| *known == name).map(|(_, value)| value.as_str())
    }

    fn has(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    fn exclusive(&self, names: &[&str]) -> Result<()> {
        match names.iter().filter(|name| self.has(name)).collect::<Vec<_>>().as_slice() {
            [a, b, ..] => bail!(
                Programming,
                "the COPY options {} and {} cannot be used together",
                a.to_uppercase(),
                b.to_uppercase()
            ),
            _ => Ok(()),
        }
    }

    fn credentials(&self) -> Result<Option<Credentials>> {
        let listed = |key: &str| {
            self.get("credentials")?.split(';').find_map(|pair| pair.trim().strip_prefix(key)?.strip_prefix('='))
        };
        let part = |option, key| self.get(option).or_else(|| listed(key)).map(String::from);
        match (part("access_key_id", "aws_access_key_id"), part("secret_access_key", "aws_secret_access_key")) {
            (Some(key), Some(secret)) => Ok(Some(Credentials { key, secret, token: part("session_token", "token") })),
            (None, None) => Ok(None),
            _ => bail!(Programming, "COPY needs both an access key id and its secret access key"),
        }
    }

    fn format(&self) -> Result<Format> {
        if self.has("parquet") {
            if self.has("fillrecord") {
                unsupported!("FILLRECORD with PARQUET");
            }
            self.0
                .iter()
                .filter(|(name, _)| !PARQUET_OPTIONS.contains(name))
                .try_for_each(|(name, _)| self.exclusive(&["parquet", name]))?;
            return Ok(Format::Parquet { by_position: true });
        }
        [&["csv", "removequotes"][..], &["csv", "escape"], &["gzip", "bzip2", "zstd"]]
            .into_iter()
            .try_for_each(|names| self.exclusive(names))?;
        if self.get("maxerror").is_some_and(|limit| limit != "0" && limit != "1") {
            unsupported!("a MAXERROR above 1");
        } else if self.has("quote") && !self.has("csv") {
            bail!(Programming, "the COPY option QUOTE needs CSV");
        }
        let delimiter = self
            .get("delimiter")
            .map_or(Ok(if self.has("csv") { b',' } else { b'|' }), |text| single_byte(text, "DELIMITER"))?;
        let quoting = match self.has("csv") {
            true => Quoting::Csv(self.get("quote").map_or(Ok(b'"'), |text| single_byte(text, "QUOTE"))?),
            false if self.has("removequotes") => Quoting::Either,
            false => Quoting::None,
        };
        let time_format = |option| match self.get(option) {
            None => TimeFormat::Unambiguous { dashed_month_first: false },
            Some("auto") => TimeFormat::Auto,
            Some("epochsecs") => TimeFormat::Epoch(1_000_000),
            Some("epochmillisecs") => TimeFormat::Epoch(1000),
            Some(pattern) => TimeFormat::Pattern(Arc::new(Pattern::for_copy(pattern))),
        };
        let compressions = [("gzip", Compression::Gzip), ("bzip2", Compression::Bzip2), ("zstd", Compression::Zstd)];
        Ok(Format::Text(Arc::new(TextFormat {
            for_copy: true,
            quoting,
            escape: self.has("escape"),
            compression: compressions.into_iter().find(|(name, _)| self.has(name)).map(|(_, compression)| compression),
            header_lines: self.get("ignoreheader").and_then(|lines| lines.parse().ok()).unwrap_or(0),
            ignore_blank_lines: self.has("ignoreblanklines"),
            mismatch: if self.has("fillrecord") { Mismatch::Fill } else { Mismatch::Fail },
            null: self.get("null").unwrap_or("\\N").into(),
            empty_as_null: self.has("emptyasnull"),
            blanks_as_null: self.has("blanksasnull"),
            trim_blanks: self.has("trimblanks"),
            truncate: self.has("truncatecolumns"),
            round: self.has("roundec"),
            date_format: time_format("dateformat"),
            time_format: time_format("timeformat"),
            accept_any_date: self.has("acceptanydate"),
            ..TextFormat::delimited_by(delimiter)
        })))
    }
}

impl Context<'_> {
    pub fn copy(&mut self, copy: &Copy) -> Result<Outcome> {
        let options = CopyOptions(&copy.options);
        let mut destination = self.destination(self.relation(&copy.table)?)?;
        let (columns, explicit_ids) = (destination.object.definition.columns(), options.has("explicit_ids"));
        let positions = match copy.columns.is_empty() {
            true => (0..columns.len())
                .filter(|&position| explicit_ids || destination.target.columns[position].accepts_values)
                .collect(),
            false => destination.target.positions(&copy.columns)?,
        };
        if explicit_ids && !positions.iter().any(|&position| columns[position].identity.is_some()) {
            bail!(Programming, "EXPLICIT_IDS needs an IDENTITY column among those being loaded");
        } else if let Some(&position) =
            positions.iter().find(|&&position| !explicit_ids && !destination.target.columns[position].accepts_values)
        {
            bail!(Programming, "to load the identity column \"{}\", add EXPLICIT_IDS", columns[position].field.name);
        } else if positions.is_empty() {
            bail!(Programming, "table \"{}\" has no column that COPY may load", destination.target.name);
        }
        let fields: Vec<_> = positions.iter().map(|&position| columns[position].field.clone()).collect();
        let names: Vec<_> = fields.iter().map(|field| field.name.clone()).collect();
        let required = positions.iter().map(|&position| columns[position].not_null).collect();
        destination.target.columns.iter_mut().for_each(|column| column.accepts_values = true);

        let (format, lake) = (
            options.format()?,
            self.environment.lake.with_access(options.credentials()?, options.get("region").map(String::from)),
        );
        let files =
            if options.has("manifest") { lake.manifest_files(&copy.source)? } else { lake.prefix_files(&copy.source)? };
        let source = ExternalTable::new(&copy.source, &copy.source, fields, format, Files::Listed(files), None)
            .requiring(required);
        let rows = destination.target.filled_from(&names, Relation::scan(Arc::new(source)))?;
        if !options.has("noload") {
            return Ok(Outcome::command("COPY", self.append(&destination, rows)?));
        }
        self.execute(&rows.plan, |executor| executor.for_each(&rows.plan, &rows.outputs(), &|_| Ok(())))?;
        Ok(Outcome::command("COPY", 0))
    }
}
