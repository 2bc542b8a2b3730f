//! CREATE EXTERNAL TABLE AS, and INSERT into an external table.

use columnar::{Result, bail};
use expr::Expr;
use spectrum::write::{Destination, Naming, Written};
use spectrum::{Access, Lake, Listing, with_slash};
use sql::ast;
use sql::bind::{Relation, Target, TargetColumn};
use sql::statement::Insert;

use super::unload::{split_keys, with_intervals_as_text};
use crate::Outcome;
use crate::catalog::{ExternalDefinition, Object};
use crate::statement::Context;

impl ExternalDefinition {
    /// Registers the partitions of new files, and counts their rows if the table has a count. Returns how many they have.
    pub(super) fn take_in(&mut self, files: Vec<Written>) -> Result<usize> {
        let rows = files.iter().map(|file| file.rows).sum::<usize>();
        files.into_iter().filter(|file| !file.values.is_empty()).for_each(|file| self.add_usual(file.values));
        if let Some(known) = self.number("numRows")?.filter(|&known| known >= 0) {
            self.set_property("numRows", (known + rows as i64).to_string());
        }
        Ok(rows)
    }
}

impl Context<'_> {
    /// Where the table's new files go. `stem` starts their names, and `keys` are its partition keys among `fields`.
    pub(super) fn table_destination(
        &self,
        external: &ExternalDefinition,
        stem: String,
        fields: Vec<columnar::Field>,
        written: Vec<usize>,
        keys: Vec<usize>,
    ) -> Result<Destination> {
        let (format, extension) = external.output_format()?;
        let megabytes = external.number("write.maxfilesize.mb")?.unwrap_or(6200);
        if !(5..=6200).contains(&megabytes) {
            bail!(Programming, "the table property 'write.maxfilesize.mb' takes a number from 5 to 6200");
        }
        let naming = Naming::by_slice(format!("{stem}_"), extension);
        let usual = self.destination_at(with_slash(&external.location), naming, format, fields);
        let folders = external
            .partitions
            .iter()
            .map(|partition| (partition.values.clone(), with_slash(&partition.location)))
            .collect();
        let slices = if external.property("write.parallel").is_some_and(|parallel| parallel.eq_ignore_ascii_case("off"))
        {
            1
        } else {
            usual.slices
        };
        Ok(Destination { folders, written, keys, file_bytes: (megabytes as u64) << 20, slices, durable: true, ..usual })
    }

    fn write_to_table(
        &mut self,
        lake: Lake,
        external: &mut ExternalDefinition,
        rows: Relation,
        written: Vec<usize>,
        keys: Vec<usize>,
    ) -> Result<usize> {
        self.check_writable()?;
        if lake.is_file(&external.location)? {
            bail!(
                Programming,
                "the table's location {} is a file or a manifest, and rows can be added only to a folder",
                external.location
            );
        }
        let moment = expr::text::format::value_text(
            &(self.started_at - self.started_at % 1_000_000).into(),
            columnar::SqlType::Timestamp,
        )
        .unwrap_or_default();
        let stem = format!(
            "{}_{:06}_{}",
            moment.replace(['-', ':'], "").replace(' ', "_"),
            self.started_at % 1_000_000,
            rand::random::<u32>()
        );
        let to = self.table_destination(external, stem, rows.fields(), written, keys)?;
        let lake = lake.with_access(Access {
            kms_key: external.property("write.kms.key.id").filter(|key| *key != "auto").map(String::from),
            ..lake.access.clone()
        });
        external.take_in(self.export(&lake, rows, to, &|_| {})?.finish(false)?)
    }

    /// Gives a new table a query's columns and rows. Returns how many rows that is.
    pub(super) fn fill_new_table(
        &mut self,
        external: &mut ExternalDefinition,
        schema: &Object,
        query: &ast::Query,
        key_names: &[String],
    ) -> Result<usize> {
        let (rows, lake) =
            (with_intervals_as_text(self.bind(|binder| binder.query(query))?)?, self.lake_of(Some(schema)));
        let fields = rows.fields();
        crate::ddl::check_columns(fields.iter())?;
        let (keys, written) = split_keys(&fields, key_names, false)?;
        let [stored, key_fields] =
            [&written, &keys].map(|columns| columns.iter().map(|&column| fields[column].clone()).collect());
        external.set_columns(stored, key_fields);
        external.set_property("numRows", "0".into());
        if let Some(file) = lake.files(&Listing::Partition(with_slash(&external.location)))?.first() {
            bail!(
                Operational,
                "the location of a new external table must be empty, and {} has {}",
                external.location,
                file.url
            );
        }
        lake.make_folder(&external.location)?;
        self.write_to_table(lake, external, rows, written, keys)
    }

    pub fn insert_external(
        &mut self,
        object: &Object,
        mut external: ExternalDefinition,
        insert: &Insert,
    ) -> Result<Outcome> {
        self.outside_block("writing to an external table")?;
        let column = |column: &crate::catalog::ColumnDefinition| TargetColumn {
            field: column.field.clone(),
            default: Expr::null(column.field.ty),
            accepts_values: true,
        };
        let target = Target { name: object.name().into(), columns: external.columns.iter().map(column).collect() };
        // Left to fill the first columns alone, a query that forgot the partition keys would write them as NULL.
        let columns = if insert.columns.is_empty() {
            target.columns.iter().map(|column| column.field.name.clone()).collect()
        } else {
            insert.columns.clone()
        };
        let rows = self.bind(|binder| {
            binder.insert(&Insert { table: Vec::new(), columns, source: insert.source.clone() }, &target)
        })?;
        let rows = Relation {
            columns: target.columns.iter().map(|column| column.field.name.clone()).zip(rows.outputs()).collect(),
            ..rows
        };
        let (stored, all) = (external.stored().len(), external.columns.len());
        let count = self.write_to_table(
            self.lake_for(object),
            &mut external,
            rows,
            (0..stored).collect(),
            (stored..all).collect(),
        )?;
        self.replace_external(object, external).map(|()| Outcome::command("INSERT", count))
    }
}
