//! COPY: an INSERT from an external table made for the purpose.

use std::sync::Arc;

use columnar::{Field, Result, bail, error, unsupported};
use expr::text::TimeFormat;
use serde::Deserialize;
use spectrum::{
    Compression, Description, ExternalTable, Format, Lake, Layout, Listing, Matching, Mismatch, Quoting, Remedy, Step,
    TextFormat, Tolerance, single_byte,
};
use sql::bind::Relation;
use sql::statement::{Copy, Options};

use super::access_of;
use crate::Outcome;
use crate::statement::Context;

const MAXERROR_LIMIT: usize = 100_000;
const NOT_FOR_DOCUMENTS: &str = "csv delimiter quote escape fillrecord fixedwidth ignoreblanklines null removequotes";
const NOT_FOR_COLUMNAR: &str = "csv json avro delimiter quote escape fixedwidth ignoreheader ignoreblanklines null removequotes gzip bzip2 zstd
    emptyasnull blanksasnull truncatecolumns trimblanks roundec dateformat timeformat acceptanydate encoding maxerror ignoreallerrors";
const CLASHES: [(&str, &str); 11] = [
    ("parquet", "orc"),
    ("parquet", NOT_FOR_COLUMNAR),
    ("orc", NOT_FOR_COLUMNAR),
    ("json", NOT_FOR_DOCUMENTS),
    ("avro", NOT_FOR_DOCUMENTS),
    ("avro", "json ignoreheader encoding"),
    ("csv", "removequotes escape fixedwidth"),
    ("fixedwidth", "delimiter escape removequotes"),
    ("gzip", "bzip2 zstd"),
    ("bzip2", "zstd"),
    ("maxerror", "ignoreallerrors"),
];

pub(super) fn compression_of(options: &Options) -> Option<Compression> {
    ["gzip", "bzip2", "zstd"]
        .into_iter()
        .find(|name| options.has(name))
        .and_then(|name| Compression::named(name).ok()?)
}

pub(super) fn delimiter_of(options: &Options) -> Result<u8> {
    options
        .get("delimiter")
        .map_or(Ok(if options.has("csv") { b',' } else { b'|' }), |text| single_byte(text, "DELIMITER"))
}

/// Reads `label:width,...`.
pub(super) fn fixed_widths(spec: &str, columns: usize) -> Result<Vec<usize>> {
    let width = |part: &str| part.rsplit_once(':')?.1.trim().parse().ok().filter(|width| (1..=4 << 20).contains(width));
    let widths: Option<Vec<_>> = spec.split(',').map(width).collect();
    widths.filter(|widths| widths.len() == columns).ok_or_else(|| {
        error!(
            Programming,
            "FIXEDWIDTH takes 'label:width,...' with a positive width for each of the {columns} columns"
        )
    })
}

fn text_format(options: &Options, columns: usize) -> Result<TextFormat> {
    if options.has("quote") && !options.has("csv") {
        bail!(Programming, "the COPY option QUOTE needs CSV");
    }
    let quoting = match options.has("csv") {
        true => Quoting::Csv(options.get("quote").map_or(Ok(b'"'), |text| single_byte(text, "QUOTE"))?),
        false if options.has("removequotes") => Quoting::Either,
        false => Quoting::None,
    };
    let layout = match options.get("fixedwidth") {
        Some(spec) => Layout::FixedWidth(fixed_widths(spec, columns)?),
        None if options.has("json") || options.has("avro") => Layout::Json { outer_array: false, dots_in_keys: false },
        None => Layout::Delimited,
    };
    let time_format = |option| {
        options.get(option).map_or(TimeFormat::Unambiguous { dashed_month_first: false }, spectrum::time_format)
    };
    Ok(TextFormat {
        layout,
        quoting,
        escape: options.has("escape").then_some(b'\\'),
        compression: compression_of(options),
        encoding: options.get("encoding").map_or(Ok(None), spectrum::encoding_named)?,
        header_lines: options.number("ignoreheader").unwrap_or(0),
        ignore_blank_lines: options.has("ignoreblanklines"),
        mismatch: if options.has("fillrecord") { Mismatch::Fill } else { Mismatch::Fail },
        null: options.get("null").unwrap_or("\\N").into(),
        empty_as_null: options.has("emptyasnull"),
        blanks_as_null: options.has("blanksasnull"),
        trim_blanks: options.has("trimblanks"),
        truncate: options.has("truncatecolumns"),
        round: options.has("roundec"),
        date_format: time_format("dateformat"),
        time_format: time_format("timeformat"),
        accept_any_date: options.has("acceptanydate"),
        ..TextFormat::delimited_by(delimiter_of(options)?)
    })
}

fn matching(options: &Options, lake: &Lake, columns: usize) -> Result<Matching> {
    #[derive(Deserialize)]
    struct JsonPaths {
        jsonpaths: Vec<String>,
    }
    let Some(mapping) = options.get("json").or(options.get("avro")) else {
        return Ok(Matching::Position { fewer: options.has("fillrecord"), more: false });
    };
    Ok(match mapping.to_ascii_lowercase().as_str() {
        "auto" => Matching::ExactName,
        "auto ignorecase" => Matching::Name,
        "noshred" => unsupported!("JSON 'noshred', which needs the type SUPER,"),
        _ => {
            let (file, bytes) = lake.read_small(mapping, "JSONPaths file")?;
            let paths: JsonPaths = serde_json::from_slice(&bytes)
                .map_err(|cause| file.invalid(format_args!("invalid JSONPaths file: {cause}")))?;
            if paths.jsonpaths.len() != columns {
                return Err(file.invalid(format_args!(
                    "it has {} JSONPaths, and {columns} columns are being loaded",
                    paths.jsonpaths.len()
                )));
            }
            Matching::Paths(paths.jsonpaths.iter().map(|path| Step::parse_path(path)).collect::<Result<_>>()?)
        }
    })
}

fn tolerance(options: &Options) -> Result<Tolerance> {
    let limit = options.number("maxerror").filter(|&limit| limit > 1);
    if limit > Some(MAXERROR_LIMIT) {
        bail!(Programming, "MAXERROR can be at most {MAXERROR_LIMIT}");
    }
    let remedy = if limit.is_some() || options.has("ignoreallerrors") { Remedy::DropRow } else { Remedy::Fail };
    let replace = |text| single_byte(text, "ACCEPTINVCHARS").map(|byte| Remedy::Replace(byte.into()));
    let not_utf8 = options.get("acceptinvchars").map_or(Ok(remedy), replace)?;
    Ok(Tolerance {
        too_long: remedy,
        too_many_bytes: remedy,
        not_utf8,
        out_of_range: remedy,
        other: remedy,
        limit,
        for_copy: true,
    })
}

fn source(copy: &Copy, lake: Lake, fields: Vec<Field>, required: Vec<usize>) -> Result<ExternalTable> {
    let (options, columns) = (&copy.options, fields.len());
    options.forbid(&CLASHES)?;
    let format = match ["parquet", "orc", "avro"].into_iter().find(|name| options.has(name)) {
        Some("parquet") => Format::Parquet,
        Some("orc") => Format::Orc,
        Some(_) => Format::Avro { schema: None, as_text: Some(Arc::new(text_format(options, columns)?)) },
        None => Format::Text(Arc::new(text_format(options, columns)?)),
    };
    let (matching, tolerance) = (matching(options, &lake, columns)?, tolerance(options)?);
    let description =
        Description { matching, tolerance, required, ..Description::new(&copy.source, &copy.source, fields, format) };
    let listing = if options.has("manifest") { Listing::Manifest } else { Listing::Prefix };
    Ok(ExternalTable::unpartitioned(description, lake, listing(copy.source.clone())))
}

impl Context<'_> {
    pub fn copy(&mut self, copy: &Copy) -> Result<Outcome> {
        let options = &copy.options;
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
        let required = (0..positions.len()).filter(|&index| columns[positions[index]].not_null).collect();
        self.runner.profile.loaded_table = Some(destination.object.id);
        destination.target.columns.iter_mut().for_each(|column| column.accepts_values = true);

        let source = source(copy, self.lake.with_access(access_of(options)?), fields, required)?;
        let rows = destination.target.filled_from(&names, Relation::scan(Arc::new(source)))?;
        if !options.has("noload") {
            return Ok(Outcome::command("COPY", self.append(&destination, rows)?));
        }
        self.execute(&rows.plan, |executor| executor.for_each(&rows.plan, &rows.outputs(), &|_| Ok(())))?;
        Ok(Outcome::command("COPY", 0))
    }
}
