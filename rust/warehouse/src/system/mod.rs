//! System views. Each is computed when a statement names it.

mod advice;
mod catalog;
mod external;
mod faults;
mod functions;
mod logs;
mod postgres;
mod storage;
mod types;

use std::sync::Arc;

use columnar::source::{Batches, Placement, ScanRequest, Source, Table};
use columnar::{Batch, Field, Result, SqlType, Value, unsupported};

pub use self::functions::function;
pub use self::types::{type_id, type_modifier, type_size, type_with_id};
use crate::statement::Context;

type Rows = Vec<Vec<Value>>;

/// A row of values of mixed types.
macro_rules! row {
    ($($value:expr),* $(,)?) => {
        vec![$(columnar::Value::from($value)),*]
    };
}
use row;

struct View {
    name: &'static str,
    /// `name` for text, else `name:type`, between blanks. A `?` marks a column that has no meaning here: it is
    /// NULL, and the rows leave it out.
    columns: &'static str,
    rows: fn(&Context) -> Result<Rows>,
}

fn views() -> impl Iterator<Item = &'static View> {
    catalog::VIEWS
        .iter()
        .chain(postgres::VIEWS)
        .chain(storage::VIEWS)
        .chain(logs::VIEWS)
        .chain(advice::VIEWS)
        .chain(external::VIEWS)
        .chain(faults::VIEWS)
}

/// `None` if the name is not a system view's.
pub fn view(context: &Context, schema: Option<&str>, name: &str) -> Result<Option<Arc<dyn Table>>> {
    let name = match schema {
        None | Some("pg_catalog") => name.to_owned(),
        Some("information_schema") => format!("information_schema.{name}"),
        Some(_) => return Ok(None),
    };
    let Some(view) = views().find(|view| view.name == name) else {
        if ["pg_", "stl_", "stv_", "svl_", "svv_", "sys_", "information_schema."]
            .iter()
            .any(|start| name.starts_with(start))
        {
            unsupported!("the system view {name}");
        }
        return Ok(None);
    };
    let field = |column: &str| match column.split_once(':') {
        Some((name, "int2[]")) => Ok(Field::new(name, SqlType::SmallIntArray)),
        Some((name, ty)) => Ok(Field::new(name, sql::types::parse_type(ty, sql::types::TypeUse::Column)?)),
        None => Ok(Field::new(column, SqlType::TEXT)),
    };
    let fields = view
        .columns
        .split_whitespace()
        .map(|column| field(column.trim_start_matches('?')))
        .collect::<Result<Vec<_>>>()?;
    // Finding a view's columns reads no rows, and must not make the transaction conflict with whoever changes them.
    let mut rows = context.transaction.unnoted(|| (view.rows)(context))?;
    for (position, _) in view.columns.split_whitespace().enumerate().filter(|(_, column)| column.starts_with('?')) {
        rows.iter_mut().for_each(|row| row.insert(position, Value::Null));
    }
    let rows = Batch::from_rows(fields.iter().map(|field| field.ty.layout()), &rows);
    Ok(Some(Arc::new(Computed { name: view.name, fields, rows })))
}

#[derive(Debug)]
struct Computed {
    name: &'static str,
    fields: Vec<Field>,
    rows: Batch,
}

impl Table for Computed {
    fn name(&self) -> &str {
        self.name
    }

    fn fields(&self) -> &[Field] {
        &self.fields
    }

    fn placement(&self) -> Placement {
        Placement::Leader
    }

    fn estimated_rows(&self) -> Result<f64> {
        Ok(self.rows.rows as f64)
    }

    fn scan(&self, request: ScanRequest) -> Result<Arc<dyn Source>> {
        Ok(Arc::new(Batches::new(&[self.rows.project(&request.columns)], request.threads)))
    }
}
