//! Proposes distribution and sort keys, from the session's queries and from the data.

use columnar::Result;
use columnar::source::Table;
use storage::{Distribution, HotTable};

use super::storage::{hot_tables, slice_rows};
use super::{Rows, View, row};
use crate::DATABASE;
use crate::catalog::{Object, TableDefinition, quoted};
use crate::history::Use;
use crate::statement::Context;
use crate::write::AUTO_ALL_ROWS;

/// A distribution key needs this many values per slice to fill the slices evenly.
const VALUES_PER_SLICE: f64 = 50.0;
/// The fullest slice's rows over the mean, from which a key counts as skewed.
const SKEWED: f64 = 1.5;
const REINDEX_SKEW: f64 = 1.4;

pub(super) const VIEWS: &[View] = &[View {
    name: "svv_alter_table_recommendations",
    columns: "type database table_id:int group_id:int ddl auto_eligible table_name reason",
    rows: recommendations,
}];

/// What follows `ALTER TABLE name`, and why.
type Advice = Option<(String, String)>;

fn recommendations(context: &Context) -> Result<Rows> {
    let mut rows = Vec::new();
    for (schema, object, definition, table) in
        hot_tables(context).filter(|(.., table)| table.live_rows() > AUTO_ALL_ROWS)
    {
        let advisor = Advisor { context, object, definition, table };
        for (kind, advice) in [("diststyle", advisor.distribution()?), ("sortkey", advisor.sort_key()?)] {
            rows.extend(advice.map(|(clause, reason)| {
                let ddl = format!("ALTER TABLE {}.{} {clause}", quoted(&schema), quoted(object.name()));
                row![kind, DATABASE, object.id, 0i64, ddl, "f", object.name(), reason]
            }));
        }
    }
    Ok(rows)
}

struct Advisor<'a> {
    context: &'a Context<'a>,
    object: &'a Object,
    definition: &'a TableDefinition,
    table: &'a HotTable,
}

impl Advisor<'_> {
    fn name(&self, column: usize) -> &str {
        &self.definition.columns[column].field.name
    }

    /// How many logged queries used a column in one of these ways.
    fn uses(&self, column: usize, kinds: &[Use]) -> usize {
        let is_it = |(table, name, kind): &(_, String, Use)| {
            *table == self.object.id && name == self.name(column) && kinds.contains(kind)
        };
        self.context
            .environment
            .history
            .lock()
            .queries
            .iter()
            .filter(|query| query.profile.uses.iter().any(is_it))
            .count()
    }

    /// The columns that were used more than `current` was, the most used first.
    fn rivals(&self, current: Option<usize>, kinds: &[Use]) -> Vec<(usize, usize)> {
        let bar = current.map_or(0, |current| self.uses(current, kinds));
        let mut rivals: Vec<_> = (0..self.definition.columns.len())
            .map(|column| (column, self.uses(column, kinds)))
            .filter(|&(_, uses)| uses > bar)
            .collect();
        rivals.sort_by_key(|&(_, uses)| std::cmp::Reverse(uses));
        rivals
    }

    fn distribution(&self) -> Result<Advice> {
        // Redshift cannot redistribute these.
        if self.definition.sort_key.interleaved || self.object.is_temporary() {
            return Ok(None);
        }
        let current = if let Distribution::Key(column) = self.definition.distribution { Some(column) } else { None };
        let (rows, slices) = (slice_rows(self.table), self.table.layout.slices as f64);
        let skew = rows.iter().max().map_or(0.0, |&fullest| fullest as f64) * slices
            / self.table.contents.stored_rows() as f64;
        let skewed = current.filter(|_| skew > SKEWED).map(|column| {
            format!(
                "the DISTKEY {} is skewed: its fullest slice has {skew:.1} times its share of the rows",
                self.name(column)
            )
        });
        for (column, uses) in self.rivals(current.filter(|_| skewed.is_none()), &[Use::Join, Use::Group]) {
            let enough_values = self
                .table
                .column_statistics(column)?
                .distinct
                .is_some_and(|distinct| distinct >= VALUES_PER_SLICE * slices);
            if Some(column) != current && enough_values && self.table.skew_under(column)? <= SKEWED {
                let reason = format!(
                    "{uses} logged queries join or group on {}, which would fill the slices evenly",
                    self.name(column)
                );
                return Ok(Some((
                    format!("ALTER DISTSTYLE KEY DISTKEY {}", quoted(self.name(column))),
                    skewed.into_iter().chain([reason]).collect::<Vec<_>>().join("; "),
                )));
            }
        }
        Ok(skewed.map(|reason| ("ALTER DISTSTYLE EVEN".into(), reason)))
    }

    fn sort_key(&self) -> Result<Advice> {
        let key = &self.definition.sort_key;
        let compound = |columns: &[usize]| {
            format!(
                "ALTER COMPOUND SORTKEY ({})",
                columns.iter().map(|&column| quoted(self.name(column))).collect::<Vec<_>>().join(", ")
            )
        };
        if key.interleaved {
            for (&column, skew) in key.columns.iter().zip(self.table.interleaved_skew()?) {
                if skew > REINDEX_SKEW && self.table.only_grows(column)? {
                    let columns: Vec<_> = [column]
                        .into_iter()
                        .chain(key.columns.iter().copied().filter(|&other| other != column))
                        .collect();
                    let reason = format!(
                        "{} only grows, so each load skews the interleaved key (now {skew:.1}); as the first of a compound key it stays sorted",
                        self.name(column)
                    );
                    return Ok(Some((compound(&columns), reason)));
                }
            }
            return Ok(None);
        }
        let history = self.context.environment.history.lock();
        let scans = history
            .queries
            .iter()
            .flat_map(|query| query.profile.scans())
            .filter(|(_, scan)| scan.table_id == Some(self.object.id));
        let wasteful = scans
            .map(|(_, scan)| scan.total())
            .any(|rows| rows.kept * 2 < rows.live && rows.scanned as usize * 4 > self.table.live_rows());
        drop(history);
        let best = self.rivals(key.columns.first().copied(), &[Use::Filter]).into_iter().next().filter(|_| wasteful);
        Ok(best.map(|(column, uses)| {
            (
                compound(&[column]),
                format!(
                    "{uses} logged queries filter on {}, and read blocks that a sort on it would skip",
                    self.name(column)
                ),
            )
        }))
    }
}
