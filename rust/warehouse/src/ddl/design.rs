//! Distribution and sort keys.

use columnar::{Result, bail};
use sql::statement::{Design, DistStyle, Sorting};
use storage::{Distribution, SortKey};

use crate::catalog::{TableDefinition, position};
use crate::write::AUTO_ALL_ROWS;

const COMPOUND_LIMIT: usize = 400;
const INTERLEAVED_LIMIT: usize = 8;

/// Applies the clauses that were given. `rows` is how many the table has.
pub(super) fn apply_design(table: &mut TableDefinition, name: &str, design: &Design, rows: usize) -> Result<()> {
    let numbered =
        |column: &str| column.parse::<usize>().ok().filter(|number| (1..=table.columns.len()).contains(number));
    let find = |column: &String| {
        position(&table.columns, column, name)
            .or_else(|missing| numbered(column).map(|number| number - 1).ok_or(missing))
    };
    let distribution = match (design.style, &design.dist_key) {
        (None, None) => None,
        (None | Some(DistStyle::Key), Some(column)) => Some(Distribution::Key(find(column)?)),
        (Some(DistStyle::Key), None) => bail!(Programming, "DISTSTYLE KEY needs a DISTKEY column"),
        (Some(_), Some(_)) => bail!(Programming, "a DISTKEY goes only with DISTSTYLE KEY"),
        (Some(DistStyle::All), None) => Some(Distribution::All),
        (Some(DistStyle::Even), None) => Some(Distribution::Even),
        (Some(DistStyle::Auto), None) if rows <= AUTO_ALL_ROWS => Some(Distribution::All),
        (Some(DistStyle::Auto), None) => {
            Some(if table.distribution == Distribution::All { Distribution::Even } else { table.distribution })
        }
    };
    if let Some(Sorting::Key { columns, interleaved }) = &design.sort {
        let limit = if *interleaved { INTERLEAVED_LIMIT } else { COMPOUND_LIMIT };
        let positions = columns.iter().map(find).collect::<Result<Vec<_>>>()?;
        if positions.len() > limit {
            bail!(
                Programming,
                "{} sort key can have at most {limit} columns",
                if *interleaved { "an interleaved" } else { "a compound" }
            );
        }
        super::check_columns(positions.iter().map(|&position| &table.columns[position].field))?;
        table.sort_key = SortKey { columns: positions, interleaved: *interleaved };
    }
    if let Some(distribution) = distribution {
        (table.distribution, table.auto_distribution) = (distribution, design.style == Some(DistStyle::Auto));
    }
    table.auto_sort_key = design.sort.as_ref().map_or(table.auto_sort_key, |sorting| matches!(sorting, Sorting::Auto));
    table.backup = design.backup.unwrap_or(table.backup);
    table.auto_encoding |= design.encode_auto;
    Ok(())
}
