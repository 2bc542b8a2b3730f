//! Definitions as the catalog stores them, in JSON. They are part of the stored format.

use columnar::{Field, Result, Value, error};
use serde::{Deserialize, Serialize};
use storage::{Distribution, Encoding, SortKey, StoredColumn, TableLayout};

use super::{ExternalDefinition, ExternalSource, Id};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Definition {
    /// `None` for a schema.
    pub schema: Option<Id>,
    pub name: String,
    pub comment: Option<String>,
    /// Microseconds since 1970.
    pub created: i64,
    pub kind: Kind,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Schema,
    ExternalSchema(ExternalSource),
    Table(TableDefinition),
    View(ViewDefinition),
    ExternalTable(ExternalDefinition),
}

impl Kind {
    pub fn described(&self) -> &'static str {
        match self {
            Self::Schema | Self::ExternalSchema(_) => "a schema",
            Self::Table(_) => "a table",
            Self::View(_) => "a view",
            Self::ExternalTable(_) => "an external table",
        }
    }
}

impl Definition {
    pub fn new(schema: Option<Id>, name: &str, kind: Kind) -> Self {
        Self { schema, name: name.into(), comment: None, created: expr::text::datetime::now(), kind }
    }

    pub fn as_table(&self) -> Option<&TableDefinition> {
        if let Kind::Table(table) = &self.kind { Some(table) } else { None }
    }

    pub fn columns(&self) -> &[ColumnDefinition] {
        match &self.kind {
            Kind::Table(TableDefinition { columns, .. })
            | Kind::View(ViewDefinition { columns, .. })
            | Kind::ExternalTable(ExternalDefinition { columns, .. }) => columns,
            _ => &[],
        }
    }

    pub fn columns_mut(&mut self) -> Option<&mut Vec<ColumnDefinition>> {
        match &mut self.kind {
            Kind::Table(TableDefinition { columns, .. })
            | Kind::View(ViewDefinition { columns, .. })
            | Kind::ExternalTable(ExternalDefinition { columns, .. }) => Some(columns),
            _ => None,
        }
    }

    pub fn position(&self, column: &str) -> Result<usize> {
        position(self.columns(), column, &self.name)
    }

    /// The tables and views that a view is bound to.
    pub fn bindings(&self) -> &[Binding] {
        if let Kind::View(view) = &self.kind { &view.bindings } else { &[] }
    }
}

pub fn position(columns: &[ColumnDefinition], column: &str, relation: &str) -> Result<usize> {
    let position = columns.iter().position(|known| known.field.name == column);
    let near = || columnar::suggestion(column, columns.iter().map(|known| &known.field.name));
    position
        .ok_or_else(|| error!(Programming, "column \"{column}\" of relation \"{relation}\" does not exist{}", near()))
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ColumnDefinition {
    /// Outlives renames, and is never given to another column of the table.
    pub id: u32,
    pub field: Field,
    pub not_null: bool,
    /// The expression's text.
    pub default: Option<String>,
    pub identity: Option<Identity>,
    /// As the user named it.
    pub encoding: Option<String>,
    /// Its value in rows that are older than it is.
    pub missing: Value,
    pub comment: Option<String>,
}

impl ColumnDefinition {
    pub fn plain(id: u32, field: Field) -> Self {
        Self {
            id,
            field,
            not_null: false,
            default: None,
            identity: None,
            encoding: None,
            missing: Value::Null,
            comment: None,
        }
    }

    pub fn all_plain(fields: impl IntoIterator<Item = Field>) -> Vec<Self> {
        fields.into_iter().zip(0..).map(|(field, id)| Self::plain(id, field)).collect()
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Identity {
    pub seed: i64,
    pub step: i64,
    pub accepts_values: bool,
    /// How many values have been given out.
    pub issued: i64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TableDefinition {
    pub columns: Vec<ColumnDefinition>,
    pub next_column_id: u32,
    pub distribution: Distribution,
    pub auto_distribution: bool,
    pub sort_key: SortKey,
    pub auto_sort_key: bool,
    pub auto_encoding: bool,
    pub backup: bool,
    pub constraints: Vec<Constraint>,
    /// The number of its last committed OFFLOAD, or 0.
    #[serde(default)]
    pub last_offload: u64,
}

impl TableDefinition {
    pub fn new(columns: Vec<ColumnDefinition>) -> Self {
        Self {
            next_column_id: columns.len() as u32,
            columns,
            distribution: Distribution::All,
            auto_distribution: true,
            sort_key: SortKey::default(),
            auto_sort_key: true,
            auto_encoding: true,
            backup: true,
            constraints: Vec::new(),
            last_offload: 0,
        }
    }

    pub fn layout(&self, id: Id, name: &str, slices: usize) -> TableLayout {
        let stored = |column: &ColumnDefinition| {
            let encoding = column
                .encoding
                .as_deref()
                .filter(|_| !self.auto_encoding)
                .map_or(Encoding::Auto, super::stored_encoding);
            StoredColumn { id: column.id, field: column.field.clone(), encoding, missing: column.missing.clone() }
        };
        TableLayout {
            id,
            name: name.into(),
            columns: self.columns.iter().map(stored).collect(),
            distribution: self.distribution,
            sort_key: self.sort_key.clone(),
            slices,
        }
    }

    /// The encoding that Redshift would show for a column.
    pub fn encoding_name(&self, position: usize, temporary: bool) -> &str {
        let column = &self.columns[position];
        column.encoding.as_deref().unwrap_or(match column.field.ty {
            ty if temporary
                || self.sort_key.columns.contains(&position)
                || ty.is_float()
                || ty == columnar::SqlType::Boolean =>
            {
                "raw"
            }
            ty if ty.length().is_some() => "lzo",
            _ => "az64",
        })
    }
}

/// Recorded and shown, but never enforced or trusted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Constraint {
    pub name: String,
    pub kind: ConstraintKind,
    /// Column ids.
    pub columns: Vec<u32>,
    pub comment: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ConstraintKind {
    PrimaryKey,
    Unique,
    ForeignKey { table: Id, columns: Vec<u32> },
}

impl ConstraintKind {
    pub fn words(&self) -> &'static str {
        match self {
            Self::PrimaryKey => "PRIMARY KEY",
            Self::Unique => "UNIQUE",
            Self::ForeignKey { .. } => "FOREIGN KEY",
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ViewDefinition {
    pub query: String,
    pub case_sensitive: bool,
    /// Of a late-binding view, only the names that its definition lists.
    pub columns: Vec<ColumnDefinition>,
    pub late_binding: bool,
    pub bindings: Vec<Binding>,
}

/// What a name in a view's query meant when the view was made. Renames and new columns do not change it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Binding {
    pub written: Vec<String>,
    pub object: Id,
    /// The names and ids that its columns had.
    pub columns: Vec<(String, u32)>,
    /// The ids of those that the view reads.
    pub used: Vec<u32>,
}

/// A name as SQL.
pub fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
