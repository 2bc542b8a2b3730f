//! An external table's columns, and where in a file or its path each is found.

use std::collections::HashMap;

use arrow::datatypes::{DataType, SchemaRef};
use columnar::{Field, Result, Shape, SqlType, bail};
use expr::nested::member_position;
use serde::{Deserialize, Serialize};

use crate::File;

/// One step of a JSONPath.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    Key(String),
    Index(usize),
}

impl Step {
    /// Reads `$.a.b[0]` or `$['a']['b']`.
    pub fn parse_path(path: &str) -> Result<Vec<Self>> {
        let mut steps = Vec::new();
        let mut rest = path.trim().strip_prefix('$');
        while let Some(text) = rest.filter(|text| !text.is_empty()) {
            let quoted = |quote| text.strip_prefix('[')?.strip_prefix(quote)?.split_once(&format!("{quote}]"));
            let step = if let Some((key, after)) = quoted('\'').or_else(|| quoted('"')) {
                Some((Self::Key(key.into()), after))
            } else if let Some(text) = text.strip_prefix('.') {
                let (key, after) = text.split_at(text.find(['.', '[']).unwrap_or(text.len()));
                (!key.is_empty() && key != "*").then(|| (Self::Key(key.into()), after))
            } else {
                let index = text.strip_prefix('[').and_then(|text| text.split_once(']'));
                index.and_then(|(index, after)| Some((Self::Index(index.parse().ok()?), after)))
            };
            rest = step.as_ref().map(|(_, after)| *after);
            steps.extend(step.map(|(step, _)| step));
        }
        if rest.is_none() {
            bail!(
                Programming,
                "invalid JSONPath {path}: write it as $.a.b[0] or $['a']['b'], without wildcards or filters"
            );
        }
        Ok(steps)
    }
}

/// How columns are found in a file that names its own.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Matching {
    /// By name, ignoring case. One that the file lacks is NULL.
    #[default]
    Name,
    ExactName,
    /// The file may have fewer columns, or more, only as these allow.
    Position {
        fewer: bool,
        more: bool,
    },
    /// A JSONPath for each column.
    Paths(Vec<Vec<Step>>),
}

/// A column that is read from the files.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Wanted {
    pub field: Field,
    /// The declared column that it is, or that it is a member of.
    pub root: usize,
    pub path: Vec<String>,
    /// For a part of the elements of that array, the names that lead to it.
    pub in_element: Option<Vec<String>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Source {
    Stored(Wanted),
    PartitionKey(usize),
    Path,
    Size,
}

/// The declared columns, the partition keys, and what `*` leaves out: `$path`, `$size` and the members of structs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Columns {
    /// The array whose elements are the rows, if any.
    pub unnested: Option<Wanted>,
    pub fields: Vec<Field>,
    pub sources: Vec<Source>,
    declared: usize,
    keys: usize,
}

impl Columns {
    pub fn new(declared: &[Field], keys: &[Field]) -> Self {
        let stored =
            |field: Field, root, path| (field.clone(), Source::Stored(Wanted { field, root, path, in_element: None }));
        let members = declared.iter().enumerate().flat_map(|(root, whole)| {
            let member = move |(path, field): (Vec<String>, Field)| {
                stored(field.named(format!("{}.{}", whole.name, path.join("."))), root, path)
            };
            whole.members().into_iter().map(member)
        });
        let (fields, sources) =
            (declared.iter().enumerate().map(|(root, field)| stored(field.clone(), root, Vec::new())))
                .chain(keys.iter().enumerate().map(|(index, key)| (key.clone(), Source::PartitionKey(index))))
                .chain([
                    (Field::new("$path", SqlType::TEXT), Source::Path),
                    (Field::new("$size", SqlType::BigInt), Source::Size),
                ])
                .chain(members)
                .unzip();
        Self { unnested: None, fields, sources, declared: declared.len(), keys: keys.len() }
    }

    /// With an array's element, and then each of its members, as further columns.
    pub fn unnesting(&self, column: usize) -> Option<Self> {
        let (Source::Stored(array), None) = (&self.sources[column], &self.unnested) else { return None };
        let Some(Shape::Array(element)) = array.field.shape.as_deref() else { return None };
        let mut columns = Self { unnested: Some(array.clone()), ..self.clone() };
        for (path, field) in [(Vec::new(), element.clone())].into_iter().chain(element.members()) {
            let field = field.named([std::slice::from_ref(&array.field.name), &path].concat().join("."));
            columns.fields.push(field.clone());
            columns.sources.push(Source::Stored(Wanted { field, in_element: Some(path), ..array.clone() }));
        }
        Some(columns)
    }

    pub fn declared(&self) -> &[Field] {
        &self.fields[..self.declared]
    }

    pub fn keys(&self) -> std::ops::Range<usize> {
        self.declared..self.declared + self.keys
    }
}

/// The columns that a Parquet, ORC or Avro file says it has.
#[derive(Debug)]
pub(crate) struct FileSchema {
    pub arrow: SchemaRef,
    /// Positions by lower-case name.
    by_name: HashMap<String, Vec<usize>>,
}

impl FileSchema {
    pub fn new(arrow: SchemaRef) -> Self {
        let mut by_name: HashMap<_, Vec<_>> = HashMap::new();
        for (position, field) in arrow.fields().iter().enumerate() {
            by_name.entry(field.name().to_lowercase()).or_default().push(position);
        }
        Self { arrow, by_name }
    }

    /// The position in the file of a declared column.
    pub fn position(&self, declared: &[Field], root: usize, matching: &Matching) -> Option<usize> {
        if let Matching::Position { .. } = matching {
            return Some(root).filter(|&root| root < self.arrow.fields().len());
        }
        let name = &declared[root].name;
        let alike = self.by_name.get(&name.to_lowercase())?;
        let exact = alike.iter().find(|&&position| self.arrow.field(position).name() == name);
        exact.or(alike.first().filter(|_| *matching == Matching::Name)).copied()
    }

    /// The type of what `path` leads to, unless the file lacks it or has nothing but NULL there.
    pub fn data_type(&self, position: usize, path: &[String]) -> Option<&DataType> {
        let found = path.iter().try_fold(self.arrow.field(position).data_type(), |outer, name| match outer {
            DataType::Struct(members) => Some(members[member_position(members, name)?].data_type()),
            // Reading it will say what is wrong.
            other => Some(other),
        });
        found.filter(|found| **found != DataType::Null)
    }

    /// Refuses a file that cannot be meant for these columns. `advice` follows the list of its own.
    pub fn check(&self, file: &File, declared: &[Field], matching: &Matching, advice: &str) -> Result<()> {
        let (own, wanted) = (self.arrow.fields().len(), declared.len());
        match *matching {
            Matching::Position { fewer, more } if own < wanted && !fewer || own > wanted && !more => {
                Err(file.invalid(format_args!("it has {own} columns, and {wanted} are being loaded")))
            }
            Matching::Name | Matching::ExactName
                if (0..wanted).all(|root| self.position(declared, root, matching).is_none()) =>
            {
                let names: Vec<_> = self.arrow.fields().iter().map(|field| field.name().as_str()).collect();
                Err(file.invalid(format_args!(
                    "it has none of the table's columns; its own are: {}{advice}",
                    names.join(", ")
                )))
            }
            _ => Ok(()),
        }
    }

    pub fn fields(&self) -> Vec<Field> {
        self.arrow.fields().iter().map(|field| Field::of_arrow(field.name(), field.data_type())).collect()
    }
}
