//! Statements as they were written. Queries and expressions are sqlparser's.

use columnar::{Field, Result, SqlType, bail};

use crate::ast;

/// `[[database.]schema.]name`.
pub type Name = Vec<String>;

pub enum Statement {
    Named(Named),
    Query(Box<ast::Query>),
    Explain {
        analyze: bool,
        statement: Box<Statement>,
    },
    Insert(Insert),
    Change(Box<Change>),
    Copy(Box<Copy>),
    Unload(Box<Unload>),
    Offload(Box<Offload>),
    Truncate(Name),
    CreateSchema {
        name: String,
        if_not_exists: bool,
        external: Option<ExternalSchema>,
    },
    RenameSchema {
        name: String,
        to: String,
    },
    CreateTable(Box<CreateTable>),
    CreateExternalTable(Box<CreateExternalTable>),
    CreateView(CreateView),
    AlterTable(Name, Vec<Alteration>),
    Drop {
        kind: ObjectKind,
        names: Vec<Name>,
        if_exists: bool,
        cascade: bool,
        /// DROP EXTERNAL DATABASE.
        with_database: bool,
    },
    Comment {
        kind: ObjectKind,
        name: Name,
        text: Option<String>,
    },
    Begin {
        read_only: bool,
    },
    Commit,
    Rollback,
    Lock(Vec<Name>),
    /// No values resets the setting.
    Set {
        name: String,
        values: Vec<String>,
        local: bool,
    },
    Show(String),
    Vacuum {
        kind: VacuumKind,
        table: Option<Name>,
        threshold: Option<u64>,
    },
    Analyze {
        table: Option<Name>,
        columns: Vec<String>,
    },
    AnalyzeCompression {
        table: Option<Name>,
        columns: Vec<String>,
        rows: Option<u64>,
    },
    /// GRANT and its kin, with their command tag. Permissions are not enforced.
    Permissions(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ObjectKind {
    Schema,
    Table,
    View,
    Column,
    Constraint,
    Database,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum VacuumKind {
    Full,
    SortOnly,
    DeleteOnly,
    Reindex,
    Recluster,
}

pub struct Insert {
    pub table: Name,
    pub columns: Vec<String>,
    /// `None` for DEFAULT VALUES.
    pub source: Option<Box<ast::Query>>,
}

/// UPDATE, DELETE or MERGE.
pub struct Change {
    pub with: Option<ast::With>,
    pub table: Name,
    pub alias: Option<String>,
    pub from: Vec<ast::TableWithJoins>,
    pub condition: Option<ast::Expr>,
    pub action: Action,
}

pub type Assignments = Vec<(String, ast::Expr)>;

pub enum Action {
    Update(Assignments),
    Delete,
    /// Matched rows are updated, or deleted for `None`.
    Merge {
        update: Option<Assignments>,
        columns: Vec<String>,
        values: Vec<ast::Expr>,
    },
    /// MERGE ... REMOVE DUPLICATES: the source has the target's columns.
    Replace,
}

/// Of a COPY or an UNLOAD. Has no `Debug`: they may hold credentials.
pub struct Options {
    pub verb: &'static str,
    /// Each option's lower-case name and its value, which is empty for a switch.
    pub values: Vec<(&'static str, String)>,
}

impl Options {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.values.iter().find(|(known, _)| *known == name).map(|(_, value)| value.as_str())
    }

    pub fn has(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    pub fn number(&self, name: &str) -> Option<usize> {
        self.get(name).map(|digits| digits.parse().unwrap_or(0))
    }

    /// Refuses each first option beside any of the others, which are between blanks.
    pub fn forbid(&self, clashes: &[(&str, &str)]) -> Result<()> {
        for (first, others) in clashes.iter().filter(|(first, _)| self.has(first)) {
            if let Some(other) = others.split_whitespace().find(|other| self.has(other)) {
                bail!(
                    Programming,
                    "the {} options {} and {} cannot be used together",
                    self.verb,
                    first.to_uppercase(),
                    other.to_uppercase()
                );
            }
        }
        Ok(())
    }
}

pub struct Copy {
    pub table: Name,
    pub columns: Vec<String>,
    pub source: String,
    pub options: Options,
}

pub struct Unload {
    /// The query's text.
    pub query: String,
    pub prefix: String,
    pub partition_by: Vec<String>,
    pub includes_keys: bool,
    pub options: Options,
}

pub struct Offload {
    pub table: Name,
    pub location: String,
    pub partition_by: Vec<(String, ast::Expr)>,
    pub condition: Option<ast::Expr>,
}

#[derive(Clone, Default)]
pub struct ExternalSchema {
    pub database: String,
    pub region: Option<String>,
    pub role: Option<String>,
    pub catalog_role: Option<String>,
    pub catalog_id: Option<String>,
    pub creates_database: bool,
}

#[derive(Default)]
pub struct CreateTable {
    pub name: Name,
    pub temporary: bool,
    pub if_not_exists: bool,
    pub elements: Vec<Element>,
    pub design: Design,
    /// For CREATE TABLE AS: the column names, if given, and the query.
    pub query: Option<(Vec<String>, Box<ast::Query>)>,
}

pub enum Element {
    Column(ColumnDefinition),
    Constraint(Constraint),
    Like { parent: Name, defaults: bool },
}

#[derive(Clone, Default)]
pub struct Design {
    pub style: Option<DistStyle>,
    /// A name, or in CREATE TABLE AS a position.
    pub dist_key: Option<String>,
    pub sort: Option<Sorting>,
    pub backup: Option<bool>,
    pub encode_auto: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DistStyle {
    Auto,
    Even,
    Key,
    All,
}

#[derive(Clone)]
pub enum Sorting {
    Auto,
    /// No columns is SORTKEY NONE.
    Key {
        columns: Vec<String>,
        interleaved: bool,
    },
}

#[derive(Clone)]
pub struct ColumnDefinition {
    pub name: String,
    pub ty: SqlType,
    /// The expression's text.
    pub default: Option<String>,
    pub identity: Option<Identity>,
    pub encoding: Option<String>,
    pub dist_key: bool,
    pub sort_key: bool,
    pub caseless: bool,
    pub not_null: bool,
    pub constraints: Vec<Constraint>,
}

impl ColumnDefinition {
    /// Whether it is a name and a type alone.
    pub fn is_plain(&self) -> bool {
        self.default.is_none()
            && self.identity.is_none()
            && self.encoding.is_none()
            && self.constraints.is_empty()
            && !(self.dist_key || self.sort_key || self.caseless || self.not_null)
    }
}

#[derive(Clone, Copy)]
pub struct Identity {
    pub seed: i64,
    pub step: i64,
    /// GENERATED BY DEFAULT.
    pub accepts_values: bool,
}

#[derive(Clone)]
pub struct Constraint {
    pub name: Option<String>,
    pub columns: Vec<String>,
    pub kind: ConstraintKind,
}

#[derive(Clone)]
pub enum ConstraintKind {
    PrimaryKey,
    Unique,
    ForeignKey(Name, Vec<String>),
}

pub enum Storage {
    /// `parquet`, `textfile` and so on.
    Named(String),
    Classes {
        input: String,
        output: String,
    },
}

#[derive(Default)]
pub struct CreateExternalTable {
    pub name: Name,
    pub if_not_exists: bool,
    /// None if they come from the query or from the files.
    pub columns: Vec<Field>,
    /// PARTITIONED BY, with types or without.
    pub keys: Vec<Field>,
    pub key_names: Vec<String>,
    pub storage: Option<Storage>,
    pub serde: Option<String>,
    pub serde_properties: Vec<(String, String)>,
    pub location: String,
    pub properties: Vec<(String, String)>,
    pub query: Option<Box<ast::Query>>,
}

/// Partition keys and their values.
pub type PartitionSpec = Vec<(String, ast::Expr)>;

pub struct CreateView {
    pub name: Name,
    pub or_replace: bool,
    pub temporary: bool,
    pub columns: Vec<String>,
    /// The query's text.
    pub query: String,
    pub late_binding: bool,
}

pub enum Alteration {
    Rename(String),
    RenameColumn(String, String),
    Owner,
    AddColumn(Box<ColumnDefinition>),
    DropColumn {
        name: String,
        cascade: bool,
    },
    ColumnType(String, SqlType),
    ColumnEncoding(String, String),
    Design(Design),
    AddConstraint(Constraint),
    DropConstraint {
        name: String,
        cascade: bool,
    },
    Append {
        source: Name,
        ignore_extra: bool,
        fill_target: bool,
    },
    SetLocation(String),
    SetProperties(Vec<(String, String)>),
    SetFormat(Storage),
    AddExternalColumn(Field),
    /// Each with its location, unless that is the usual one.
    AddPartitions {
        if_not_exists: bool,
        partitions: Vec<(PartitionSpec, Option<String>)>,
    },
    DropPartitions {
        if_exists: bool,
        partitions: Vec<PartitionSpec>,
    },
    MovePartition(PartitionSpec, String),
    /// MSCK REPAIR TABLE.
    DiscoverPartitions,
}

/// What is done with a prepared statement or a cursor. No name stands for ALL.
pub enum Named {
    Prepare { name: String, types: Vec<columnar::SqlType>, body: std::sync::Arc<crate::parse::Parsed> },
    Execute(String, Vec<ast::Expr>),
    Deallocate(Option<String>),
    Declare(String, std::sync::Arc<crate::parse::Parsed>),
    Fetch(String, usize),
    Close(Option<String>),
}
