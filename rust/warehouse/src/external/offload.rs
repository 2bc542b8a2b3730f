//! OFFLOAD: moves rows of a hot table into Parquet files, and keeps a view over both.
//!
//! The files of a run carry its number, and the external table reads only those of the runs that it lists. One commit
//! lists the run and deletes the rows, so whenever the work stops, each row is in exactly one place.

use columnar::sort::Direction;
use columnar::{Field, Result, SqlType, Value, bail};
use expr::coerce::sort_key;
use parking_lot::Mutex;
use plan::{Node, SortKey};
use spectrum::write::{existing_files, remove_file};
use spectrum::{Listing, with_slash};
use sql::statement::{CreateView, Offload, Storage};
use storage::Deletions;

use super::anchored;
use super::unload::split_keys;
use crate::Outcome;
use crate::catalog::{
    Definition, ExternalDefinition, ExternalSource, Kind, Object, Offloaded, PUBLIC_SCHEMA, TableDefinition, quoted,
};
use crate::resolve::Resolver;
use crate::statement::Context;

const COLD_SCHEMA: &str = "cold";

pub fn offload_fields() -> [Field; 5] {
    let (count, name) = (|name| Field::new(name, SqlType::BigInt), |name| Field::new(name, SqlType::TEXT));
    [count("rows"), count("files"), count("bytes"), name("external_table"), name("view")]
}

impl Context<'_> {
    /// Where the warehouse notes that it has begun a run.
    fn run_note(&self, hot: &Object, run: u64) -> std::path::PathBuf {
        self.environment.segments.folder.join(format!("{}_{run}.offload", hot.id))
    }

    /// Whether a file is of a run that this warehouse began and did not commit. The files of a cold table that was
    /// dropped are not, nor are those that a copy of the warehouse wrote, or that it wrote before it was restored.
    fn is_leftover(&self, hot: &Object, url: &str) -> bool {
        let last = hot.definition.as_table().map_or(0, |table| table.last_offload);
        Offloaded::new(hot.id).run_of(url).is_some_and(|run| run > last && self.run_note(hot, run).exists())
    }

    fn begin_run(&self, hot: &Object, last: u64) -> std::io::Result<u64> {
        let run = (self.started_at as u64).max(last + 1);

        // The last run's note has done its work, and may be gone already.
        let _ = std::fs::remove_file(self.run_note(hot, last));
        std::fs::File::create(self.run_note(hot, run)).map(|_| run)
    }

    fn cold_schema(&mut self) -> Result<std::sync::Arc<Object>> {
        let source = ExternalSource { database: COLD_SCHEMA.into(), ..ExternalSource::default() };
        match self.transaction.find(None, COLD_SCHEMA) {
            None => self.transaction.create(Definition::new(None, COLD_SCHEMA, Kind::ExternalSchema(source))),
            Some(schema) if schema.external_source().is_some_and(|source| !source.in_glue) => Ok(schema),
            Some(_) => bail!(
                Programming,
                "offloaded tables go in an external schema \"{COLD_SCHEMA}\" of the warehouse's own catalog, and that name is taken"
            ),
        }
    }

    /// The external table as it is to be, but for this run's files.
    fn cold_table(
        &self,
        known: Option<&Object>,
        hot: &Object,
        location: String,
        stored: Vec<Field>,
        keys: Vec<Field>,
    ) -> Result<ExternalDefinition> {
        let Some(known) = known else {
            if let Some(file) = self
                .lake
                .files(&Listing::Partition(location.clone()))?
                .iter()
                .find(|file| !self.is_leftover(hot, &file.url))
            {
                bail!(Operational, "a table is first offloaded to an empty folder, and {location} has {}", file.url);
            }
            let mut external =
                ExternalDefinition { location, offloaded: Some(Offloaded::new(hot.id)), ..Default::default() };
            external.set_columns(stored, keys);
            external.set_property("numRows", "0".into());
            return external.store_as(&Storage::Named("parquet".into()), None).map(|()| external);
        };
        let (name, external) = (
            known.name(),
            known
                .external()
                .filter(|external| external.offloaded.as_ref().is_some_and(|offloaded| offloaded.table == hot.id)),
        );
        let Some(mut external) = external.cloned() else {
            bail!(
                Programming,
                "{COLD_SCHEMA}.{name} exists, and was not made by offloading this table; drop it, or rename the table"
            );
        };
        let names =
            |keys: &[Field]| keys.iter().map(|key| format!("{} {}", key.name, key.ty)).collect::<Vec<_>>().join(", ");
        if with_slash(&external.location) != location || names(&external.key_fields()) != names(&keys) {
            bail!(
                Programming,
                "{COLD_SCHEMA}.{name} is at {}, partitioned by ({}); a later offload must say the same",
                external.location,
                names(&external.key_fields())
            );
        } else if let Some(lost) =
            external.stored().iter().find(|old| !stored.iter().any(|new| new.name == old.field.name))
        {
            let lost = &lost.field.name;
            bail!(
                Programming,
                "the offloaded rows have a column \"{lost}\" that the table no longer has; give it that name again, or drop it from {COLD_SCHEMA}.{name}"
            );
        }
        // Older files may hold longer text than the column takes now.
        let widest = |new: Field| {
            external
                .stored()
                .iter()
                .map(|old| old.field.clone())
                .find(|old| old.name == new.name && old.ty.length() > new.ty.length())
                .unwrap_or(new)
        };
        external.set_columns(stored.into_iter().map(widest).collect(), keys);
        Ok(external)
    }

    pub fn offload(&mut self, offload: &Offload) -> Result<Outcome> {
        self.outside_block("OFFLOAD")?;
        self.check_writable()?;
        let hot = self.relation(&offload.table)?;
        let (design, table) = hot.hot()?;
        if hot.is_temporary() {
            bail!(Programming, "a temporary table cannot be offloaded");
        }
        let mut rows = self.bind(|binder| binder.offloaded(offload, hot.name(), Resolver::new(self).open(&hot)?))?;
        let (mut fields, outputs) = (rows.fields(), rows.outputs());
        let row_id = fields.len() - 1;
        fields.truncate(row_id);
        let (keys, written) =
            split_keys(&fields, &offload.partition_by.iter().map(|(name, _)| name.clone()).collect::<Vec<_>>(), false)?;
        let sort =
            |&column: &usize| Ok(SortKey { expr: sort_key(outputs[column].expr())?, direction: Direction::default() });
        let order = keys.iter().chain(&design.sort_key.columns).map(sort).collect::<Result<Vec<_>>>()?;
        if !order.is_empty() {
            rows.plan = rows.plan.under(Node::Sort(order, None));
        }

        let (schema, cold_schema) = (self.schema_name(&hot), self.cold_schema()?);
        let name = if hot.definition.schema == Some(PUBLIC_SCHEMA) {
            hot.name().into()
        } else {
            format!("{schema}_{}", hot.name())
        };
        let (known, lake) = (self.transaction.find(Some(cold_schema.id), &name), self.lake_of(Some(&cold_schema)));
        let [stored, key_fields] =
            [&written, &keys].map(|columns| columns.iter().map(|&column| fields[column].clone()).collect());
        let mut external =
            self.cold_table(known.as_deref(), &hot, with_slash(&anchored(&offload.location)?), stored, key_fields)?;
        let mut offloaded = external.offloaded.clone().expect("the table was made by offloading");
        let view = self.keep_view(&hot, &name, known.is_some())?;
        // Other writers wait meanwhile, so these are of no run that is still going.
        existing_files(&lake, &with_slash(&external.location))?
            .iter()
            .filter(|url| self.is_leftover(&hot, url))
            .try_for_each(|url| remove_file(&lake, url))?;

        let run = self.begin_run(&hot, design.last_offload)?;
        let to = self.table_destination(&external, offloaded.add_run(run), fields, written, keys)?;
        let deletions = Mutex::new(Deletions::new(&table.contents));
        let delete = |batch: &columnar::Batch| {
            let mut deletions = deletions.lock();
            batch.columns[row_id].flat().ints().iter().for_each(|&row| _ = deletions.mark(row));
        };
        let files = self.export(&lake, rows, to, &delete)?.finish(false)?;
        let (count, bytes) = (files.len(), files.iter().map(|file| file.bytes).sum::<u64>());
        external.offloaded = Some(offloaded);
        let moved = external.take_in(files)?;
        match known {
            Some(known) => self.replace_external(&known, external)?,
            None => self.add_external(&cold_schema, &name, external)?,
        }
        let mut contents = hot.contents();
        deletions.into_inner().apply(&mut contents);
        let remaining = storage::HotTable::new(table.layout.clone(), contents).vacuum(
            storage::Vacuum::DeleteOnly,
            95,
            &self.load_settings(&hot)?,
        )?;
        let kind = Kind::Table(TableDefinition { last_offload: run, ..design.clone() });
        self.transaction.put(hot.id, Definition { kind, ..hot.definition.clone() }, remaining);
        self.create_view(&view)?;

        let row: Vec<Value> = vec![
            moved.into(),
            count.into(),
            bytes.into(),
            format!("{COLD_SCHEMA}.{name}").into(),
            view.name.join(".").into(),
        ];
        Outcome::table("OFFLOAD", &offload_fields(), &[row])
    }

    /// The view over a table and its offloaded rows. Only one that an earlier run made is replaced.
    fn keep_view(&self, hot: &Object, cold: &str, is_later_run: bool) -> Result<CreateView> {
        let (schema, columns) = (
            self.schema_name(hot),
            Vec::from_iter(hot.definition.columns().iter().map(|column| quoted(&column.field.name))).join(", "),
        );
        let (name, cold) = (format!("{}_all", hot.name()), format!("{COLD_SCHEMA}.{}", quoted(cold)));
        let is_ours = |old: &Object| {
            is_later_run && matches!(&old.definition.kind, Kind::View(view) if view.query.ends_with(&cold))
        };
        if self.transaction.find(hot.definition.schema, &name).is_some_and(|old| !is_ours(&old)) {
            bail!(Programming, "the view over hot and cold rows is named {schema}.{name}, and that name is taken");
        }
        let query = format!(
            "select {columns} from {}.{} union all select {columns} from {cold}",
            quoted(&schema),
            quoted(hot.name())
        );
        Ok(CreateView {
            name: vec![schema, name],
            or_replace: true,
            temporary: false,
            columns: Vec::new(),
            query,
            late_binding: true,
        })
    }
}
