//! UNLOAD, and what every statement that writes files shares.

use std::collections::HashSet;

use columnar::{Batch, Field, Result, SqlType, bail, error};
use expr::cast::to_varchar;
use plan::{Node, Plan};
use serde_json::json;
use spectrum::write::{
    Destination, Export, Naming, OutputFormat, TextLayout, TextOutput, Written, existing_files, remove_file, write_file,
};
use spectrum::{Compression, Lake, with_slash};
use sql::bind::Relation;
use sql::statement::{Options, Unload};

use super::access_of;
use super::copy::{compression_of, delimiter_of, fixed_widths};
use super::formats::ROW_GROUP_BYTES;
use crate::Outcome;
use crate::statement::Context;

const MEGABYTE: usize = 1 << 20;
/// 6.2 GB.
pub(super) const FILE_BYTES: usize = 6349 * MEGABYTE;
const CLASHES: [(&str, &str); 8] = [
    ("parquet", "csv json delimiter fixedwidth addquotes escape null header gzip bzip2 zstd"),
    ("json", "csv delimiter header fixedwidth addquotes escape null"),
    ("csv", "fixedwidth addquotes escape"),
    ("fixedwidth", "delimiter header addquotes escape"),
    ("allowoverwrite", "cleanpath"),
    ("gzip", "bzip2 zstd"),
    ("bzip2", "zstd"),
    ("rowgroupsize", "csv json delimiter fixedwidth"),
];

fn is_ordered(plan: &Plan) -> bool {
    match plan.node {
        Node::Project(_) | Node::Limit { .. } => is_ordered(&plan.inputs[0]),
        _ => matches!(plan.node, Node::Sort(..)),
    }
}

/// The positions of the named columns, and of the columns to write.
pub(super) fn split_keys(fields: &[Field], names: &[String], includes_keys: bool) -> Result<(Vec<usize>, Vec<usize>)> {
    let position = |name: &String| {
        let position = fields.iter().position(|field| field.name == *name);
        position.ok_or_else(|| error!(Programming, "the partition column \"{name}\" is not among the query's columns"))
    };
    let keys = names.iter().map(position).collect::<Result<Vec<_>>>()?;
    crate::ddl::check_columns(keys.iter().map(|&key| &fields[key]))?;
    if keys.len() == fields.len() {
        bail!(Programming, "at least one column must remain that is not a partition column");
    }
    Ok((keys.clone(), (0..fields.len()).filter(|column| includes_keys || !keys.contains(column)).collect()))
}

/// No format that is written has a type for intervals.
pub(super) fn with_intervals_as_text(mut rows: Relation) -> Result<Relation> {
    for (_, column) in rows.columns.iter_mut().filter(|(_, column)| column.ty == SqlType::Interval) {
        let text = to_varchar(column.expr())?;
        *column = expr::Column::for_expr(&column.name, &text);
        rows.plan = std::mem::replace(&mut rows.plan, Plan::one_row()).extend(vec![(column.clone(), text)]);
    }
    Ok(rows)
}

fn size(options: &Options, name: &str, least: usize, greatest: usize) -> Result<Option<usize>> {
    match options.number(name) {
        Some(bytes) if !(least..=greatest).contains(&bytes) => {
            bail!(
                Programming,
                "{} must be from {} MB to {} MB",
                name.to_uppercase(),
                least / MEGABYTE,
                greatest / MEGABYTE
            )
        }
        bytes => Ok(bytes),
    }
}

/// With the files' usual extension.
fn output_format(options: &Options, written: &[&Field]) -> Result<(OutputFormat, String)> {
    if options.has("parquet") || options.has("json") {
        crate::ddl::check_columns(written.iter().copied())
            .map_err(|cause| cause.reworded(|text| format!("{text}; give each column a name of its own")))?;
    }
    if options.has("parquet") {
        let group_bytes = size(options, "rowgroupsize", ROW_GROUP_BYTES, 128 * MEGABYTE)?.unwrap_or(ROW_GROUP_BYTES);
        return Ok((OutputFormat::Parquet { compressed: true, group_bytes }, ".parquet".into()));
    } else if options.has("rowgroupsize") {
        bail!(Programming, "the UNLOAD option ROWGROUPSIZE needs PARQUET");
    }
    let layout = match options.get("fixedwidth") {
        Some(spec) => TextLayout::FixedWidth(fixed_widths(spec, written.len())?),
        None if options.has("csv") => TextLayout::Csv,
        None if options.has("json") => TextLayout::Json,
        None => {
            TextLayout::Delimited { quotes: options.has("addquotes"), escape: options.has("escape").then_some(b'\\') }
        }
    };
    let compression = compression_of(options).unwrap_or(Compression::None);
    let (null, header, remedy) =
        (options.get("null").unwrap_or_default().into(), options.has("header"), "ESCAPE, or use CSV".into());
    Ok((
        OutputFormat::Text(TextOutput { layout, delimiter: delimiter_of(options)?, null, header, compression, remedy }),
        compression.extension().into(),
    ))
}

fn manifest(files: &[Written], fields: &[&Field], options: &Options) -> Vec<u8> {
    let (verbose, header) = (options.get("manifest") == Some("verbose"), usize::from(options.has("header")));
    let meta = |files: &[Written]| {
        let mut meta = json!({ "content_length": files.iter().map(|file| file.bytes).sum::<u64>() });
        if verbose {
            meta["record_count"] = files.iter().map(|file| file.rows + header).sum::<usize>().into();
        }
        meta
    };
    let entries: Vec<_> = files.chunks(1).map(|file| json!({ "url": file[0].url, "meta": meta(file) })).collect();
    let mut text = format!("{{\n  \"entries\": {}", json!(entries));
    if verbose {
        let element = |field: &&Field| {
            let mut ty = json!({ "base": field.ty.name() });
            match field.ty {
                SqlType::Decimal(precision, scale) => (ty["precision"], ty["scale"]) = (precision.into(), scale.into()),
                other if let Some(length) = other.length() => ty["max_length"] = length.into(),
                _ => {}
            }
            json!({ "name": field.name, "type": ty })
        };
        let (schema, author) = (
            json!({ "elements": fields.iter().map(element).collect::<Vec<_>>() }),
            json!({ "name": "slicehouse", "version": env!("CARGO_PKG_VERSION") }),
        );
        text += &format!(",\n  \"schema\": {schema},\n  \"meta\": {},\n  \"author\": {author}", meta(files));
    }
    (text + "\n}\n").into_bytes()
}

impl Context<'_> {
    /// A destination that takes every column, in files of the usual size.
    pub(super) fn destination_at(
        &self,
        prefix: String,
        naming: Naming,
        format: OutputFormat,
        fields: Vec<Field>,
    ) -> Destination {
        let (slices, memory) = (self.environment.workers.threads(), self.environment.memory.limit() / 2);
        let (written, keys, folders) = ((0..fields.len()).collect(), Vec::new(), Default::default());
        Destination {
            prefix,
            folders,
            naming,
            format,
            fields,
            written,
            keys,
            file_bytes: FILE_BYTES as u64,
            slices,
            memory: memory.min(1 << 30),
            durable: false,
        }
    }

    /// Writes the rows, which `watch` sees first. The files do not show until the export is finished.
    pub(super) fn export(
        &mut self,
        lake: &Lake,
        rows: Relation,
        mut to: Destination,
        watch: &(dyn Fn(&Batch) + Sync),
    ) -> Result<Export> {
        to.slices = if is_ordered(&rows.plan) { 1 } else { to.slices };
        let (outputs, in_order) = (rows.outputs(), to.slices == 1);
        let (plan, export) =
            (self.optimize(rows.plan, &outputs)?, Export::new(lake.clone(), to, self.environment.workers));
        let push = |batch: Batch| {
            watch(&batch);
            export.push(&batch)
        };
        self.execute(&plan, |executor| match in_order {
            true => executor.for_each_in_order(&plan, &outputs, &mut |batch| push(batch).map(|()| true)),
            false => executor.for_each(&plan, &outputs, &push),
        })?;
        Ok(export)
    }

    pub fn unload(&mut self, unload: &Unload) -> Result<Outcome> {
        let (options, is_partitioned) = (&unload.options, !unload.partition_by.is_empty());
        options.forbid(&CLASHES)?;
        if options.has("kms_key_id") && !unload.prefix.starts_with("s3://") {
            bail!(Programming, "KMS_KEY_ID needs an s3:// location");
        }
        let query = sql::parse::parse_query(&unload.query, self.settings.is_on("enable_case_sensitive_identifier"))?;
        let rows = with_intervals_as_text(
            self.bind(|binder| binder.query(&query)).map_err(|cause| sql::parse::point_out(cause, &unload.query))?,
        )?;
        let fields = rows.fields();
        let (keys, written) = split_keys(&fields, &unload.partition_by, unload.includes_keys)?;
        let written_fields: Vec<_> = written.iter().map(|&column| &fields[column]).collect();
        let (format, usual) = output_format(options, &written_fields)?;
        let extension = options.get("extension").map_or(usual, |own| format!(".{}", own.trim_start_matches('.')));
        if extension.contains(['/', '\\']) {
            bail!(Programming, "EXTENSION cannot hold a slash");
        }
        let parallel = !matches!(options.get("parallel"), Some("off" | "false"));
        let naming = Naming { stem: String::new(), first_slice: parallel.then_some(0), extension };
        let (lake, given) = (self.lake.with_access(access_of(options)?), super::anchored(&unload.prefix)?);
        let prefix = if is_partitioned || unload.prefix.ends_with('/') { with_slash(&given) } else { given.clone() };
        if options.has("cleanpath") && std::path::Path::new(prefix.trim_start_matches("file://")).parent().is_none() {
            bail!(Programming, "CLEANPATH cannot clean the root of a file system");
        }
        // A prefix that is no folder is shared with whatever else starts so, which is not ours to clean.
        let is_ours = |url: &String| {
            let rest = url.get(prefix.len()..).unwrap_or_default();
            prefix.ends_with('/')
                || !rest.contains('/')
                    && (rest == "manifest"
                        || rest.bytes().take_while(u8::is_ascii_digit).count() >= 3
                            && rest
                                .trim_start_matches(char::is_numeric)
                                .split('.')
                                .next()
                                .is_some_and(|tail| tail.is_empty() || tail.starts_with("_part_")))
        };
        let existing: Vec<_> = existing_files(&lake, &prefix)?.into_iter().filter(is_ours).collect();
        let manifest_url = format!("{given}manifest");
        let shown =
            existing.iter().find(|url| !url.rsplit('/').next().is_some_and(|name| name.starts_with(['.', '_'])));
        if let Some(url) = shown.filter(|_| !options.has("allowoverwrite") && !options.has("cleanpath")) {
            bail!(
                Operational,
                "the destination {} is not empty: it has {url}; add ALLOWOVERWRITE or CLEANPATH",
                unload.prefix
            );
        }

        let usual = self.destination_at(prefix.clone(), naming, format, fields.clone());
        let file_bytes = size(options, "maxfilesize", 5 * MEGABYTE, FILE_BYTES)?.unwrap_or(FILE_BYTES) as u64;
        let to = Destination {
            keys,
            written: written.clone(),
            file_bytes,
            slices: if parallel { usual.slices } else { 1 },
            ..usual
        };
        // Workers show their files one by one, so they could replace one that the query has yet to read.
        let delegated = if parallel && existing.is_empty() { self.export_on_fleet(&lake, &rows, &to)? } else { None };
        let files = match delegated {
            Some(files) if !files.is_empty() => files,
            Some(_) => Export::new(lake.clone(), to, self.environment.workers).finish(!options.has("json"))?,
            None => self.export(&lake, rows, to, &|_| {})?.finish(!options.has("json"))?,
        };
        // Only now, so that a failure loses nothing and the query may read what it replaces.
        if options.has("cleanpath") {
            let new: HashSet<_> = files.iter().map(|file| file.url.as_str()).collect();
            let folders: HashSet<_> = new.iter().filter_map(|url| Some(&url[..=url.rfind('/')?])).collect();
            let is_stale = |url: &&String| {
                !new.contains(url.as_str())
                    && (!is_partitioned || url.match_indices('/').any(|(at, _)| folders.contains(&url[..=at])))
            };
            existing.iter().filter(is_stale).try_for_each(|url| remove_file(&lake, url))?;
        }
        options
            .has("manifest")
            .then(|| write_file(&lake, &manifest_url, manifest(&files, &written_fields, options)))
            .transpose()?;
        Ok(Outcome::command("UNLOAD", files.iter().map(|file| file.rows).sum()))
    }
}
