//! VACUUM and ANALYZE.

use std::sync::Arc;

use columnar::{Field, Result, SqlType, Value, bail};
use sql::statement::{Name, VacuumKind};
use storage::{Distribution, Encoding, Vacuum};

use crate::Outcome;
use crate::catalog::{Object, check_encoding, stored_encoding};
use crate::statement::Context;

const DEFAULT_THRESHOLD: u64 = 95;
const COMPRESSION_SAMPLE_ROWS: u64 = 100_000;
/// From the quickest to read; a slower one must save a tenth more to be advised.
const ADVISED_ENCODINGS: [&str; 7] = ["raw", "az64", "bytedict", "runlength", "delta", "lzo", "zstd"];

impl Context<'_> {
    /// The named table, or all.
    fn tables(&self, name: Option<&Name>) -> Result<Vec<Arc<Object>>> {
        name.map_or_else(
            || Ok(self.transaction.objects().filter(|object| object.table.is_some()).cloned().collect()),
            |name| Ok(vec![self.relation(name)?]),
        )
    }

    pub fn vacuum(&mut self, kind: VacuumKind, name: Option<&Name>, threshold: Option<u64>) -> Result<()> {
        self.outside_block("VACUUM")?;
        for object in self.tables(name)? {
            let (definition, table) = object.hot()?;
            let (kind, threshold) = match kind {
                VacuumKind::Full => (Vacuum::Full, threshold),
                VacuumKind::SortOnly => (Vacuum::SortOnly, threshold),
                VacuumKind::DeleteOnly => (Vacuum::DeleteOnly, threshold),
                VacuumKind::Reindex => (Vacuum::Reindex, None),
                VacuumKind::Recluster
                    if definition.sort_key.interleaved
                        || definition.distribution == Distribution::All && !definition.auto_distribution =>
                {
                    bail!(
                        Programming,
                        "VACUUM RECLUSTER is not for tables with an interleaved sort key or DISTSTYLE ALL"
                    )
                }
                VacuumKind::Recluster => (Vacuum::Recluster, None),
            };
            let contents =
                table.vacuum(kind, threshold.unwrap_or(DEFAULT_THRESHOLD) as usize, &self.load_settings(&object)?)?;
            // Leaving an untouched table alone spares other transactions a conflict.
            if !contents.parts.iter().map(|part| &part.segment.id).eq(table
                .contents
                .parts
                .iter()
                .map(|part| &part.segment.id))
            {
                self.transaction.refill(&object, contents);
            }
        }
        Ok(())
    }

    pub fn analyze(&mut self, name: Option<&Name>, columns: &[String]) -> Result<()> {
        for object in self.tables(name)? {
            let (table, positions) = (object.hot()?.1, positions(&object, columns)?);
            if table.stale_rows() > 0
                && table.stale_rows() * 100
                    >= table.contents.stored_rows() * self.settings.number("analyze_threshold_percent")
            {
                self.transaction.refill(&object, table.analyze(&positions, self.environment.workers)?);
            }
        }
        Ok(())
    }

    pub fn analyze_compression(
        &mut self,
        name: Option<&Name>,
        columns: &[String],
        rows: Option<u64>,
    ) -> Result<Outcome> {
        if rows.is_some_and(|rows| !(1000..=1_000_000_000).contains(&rows)) {
            bail!(Programming, "COMPROWS must be from 1000 to 1000000000");
        }
        let mut advice = Vec::new();
        for object in self.tables(name)? {
            let (definition, table) = object.hot()?;
            let sample =
                rows.unwrap_or(0).max(COMPRESSION_SAMPLE_ROWS * table.layout.slices as u64).min(1 << 22) as usize;
            let advise = |position: usize| {
                let (field, current) =
                    (&definition.columns[position].field, definition.encoding_name(position, object.is_temporary()));
                let keeps = definition.sort_key.columns.contains(&position);
                let names: Vec<_> = ADVISED_ENCODINGS
                    .into_iter()
                    .filter(|name| !keeps && check_encoding(name, field.ty).is_ok())
                    .collect();
                let encodings: Vec<Encoding> = [table.layout.columns[position].encoding]
                    .into_iter()
                    .chain(names.iter().map(|name| stored_encoding(name)))
                    .collect();
                let sizes = table.trial_sizes(position, sample, &encodings)?;
                let best = names
                    .into_iter()
                    .zip(sizes[1..].iter().copied())
                    .fold((current, sizes[0]), |best, other| if other.1 * 10 < best.1 * 9 { other } else { best });
                let hundredths = 10_000 - best.1 * 10_000 / sizes[0].max(1);
                Ok(vec![object.name().into(), Value::from(&field.name), best.0.into(), hundredths.into()])
            };
            let positions = positions(&object, columns)?.into_iter().filter(|_| table.live_rows() > 0);
            advice.extend(self.environment.workers.map(positions, advise)?);
        }
        Outcome::table("ANALYZE", &compression_fields(), &advice)
    }
}

/// Of the named columns, or all.
fn positions(object: &Object, columns: &[String]) -> Result<Vec<usize>> {
    if columns.is_empty() {
        Ok((0..object.definition.columns().len()).collect())
    } else {
        columns.iter().map(|name| object.definition.position(name)).collect()
    }
}

pub fn compression_fields() -> [Field; 4] {
    [
        ("Table", SqlType::TEXT),
        ("Column", SqlType::TEXT),
        ("Encoding", SqlType::TEXT),
        ("Est_reduction_pct", SqlType::Decimal(5, 2)),
    ]
    .map(|(name, ty)| Field::new(name, ty))
}
