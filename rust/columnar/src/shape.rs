//! The types of nested columns. A nested value is held as JSON text, so no kernel has to know of them.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};

use crate::arrow_io::sql_type;
use crate::{Field, SqlType};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Shape {
    Struct(Vec<Field>),
    Array(Field),
    /// A struct of `key` and `value`.
    Map(Field),
}

impl Field {
    pub fn nested(name: impl Into<String>, shape: Shape) -> Self {
        Self { shape: Some(Arc::new(shape)), ..Self::new(name, SqlType::TEXT) }
    }

    pub fn map(name: impl Into<String>, key: Self, value: Self) -> Self {
        let entry = Shape::Struct(vec![key.named("key"), value.named("value")]);
        Self::nested(name, Shape::Map(Self::nested("", entry)))
    }

    pub fn named(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// The type is unknown where Arrow's holds only NULL or has no SQL counterpart.
    pub fn of_arrow(name: &str, data_type: &DataType) -> Self {
        use DataType::*;
        let member =
            |field: &Arc<arrow::datatypes::Field>| Self::of_arrow(&field.name().to_lowercase(), field.data_type());
        match data_type {
            Struct(members) => Self::nested(name, Shape::Struct(members.iter().map(member).collect())),
            List(element) | LargeList(element) | FixedSizeList(element, _) => {
                Self::nested(name, Shape::Array(member(element).named("")))
            }
            Map(entry, _)
                if let Struct(parts) = entry.data_type()
                    && parts.len() == 2 =>
            {
                Self::map(name, member(&parts[0]), member(&parts[1]))
            }
            Null => Self::new(name, SqlType::Unknown),
            _ => Self::new(name, sql_type(data_type).unwrap_or(SqlType::Unknown)),
        }
    }

    /// With text wherever the type is unknown.
    pub fn resolved(self) -> Self {
        let shape = match self.shape.as_deref().cloned() {
            None if self.ty == SqlType::Unknown => return Self { ty: SqlType::TEXT, ..self },
            None => return self,
            Some(Shape::Struct(members)) => Shape::Struct(members.into_iter().map(Self::resolved).collect()),
            Some(Shape::Array(element)) => Shape::Array(element.resolved()),
            Some(Shape::Map(entry)) => Shape::Map(entry.resolved()),
        };
        Self::nested(self.name, shape)
    }

    /// Whatever dots reach from a struct: each member with the names that lead to it.
    pub fn members(&self) -> Vec<(Vec<String>, Self)> {
        let Some(Shape::Struct(members)) = self.shape.as_deref() else { return Vec::new() };
        let reach = |member: &Self| {
            let own = [(Vec::new(), member.clone())].into_iter().chain(member.members());
            own.map(|(path, field)| ([vec![member.name.clone()], path].concat(), field)).collect::<Vec<_>>()
        };
        members.iter().flat_map(reach).collect()
    }

    /// The type as Hive and Glue spell it.
    pub fn hive_type(&self) -> impl fmt::Display {
        fmt::from_fn(|f| self.write_hive_type(f))
    }

    fn write_hive_type(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |f: &mut fmt::Formatter<'_>, kind: &str, members: &[Self]| {
            for (index, member) in members.iter().enumerate() {
                if index == 0 { write!(f, "{kind}<") } else { f.write_str(",") }?;
                match kind {
                    "struct" if member.name.chars().all(|c| c.is_alphanumeric() || c == '_') => {
                        write!(f, "{}:", member.name)
                    }
                    "struct" => write!(f, "`{}`:", member.name),
                    _ => Ok(()),
                }?;
                member.write_hive_type(f)?;
            }
            f.write_str(if members.is_empty() { "struct<>" } else { ">" })
        };
        match (self.shape.as_deref(), self.ty) {
            (Some(Shape::Struct(members)), _) => list(f, "struct", members),
            (Some(Shape::Array(element)), _) => list(f, "array", std::slice::from_ref(element)),
            (Some(Shape::Map(entry)), _) if let Some(Shape::Struct(parts)) = entry.shape.as_deref() => {
                list(f, "map", parts)
            }
            (_, SqlType::Integer) => f.write_str("int"),
            (_, SqlType::Real) => f.write_str("float"),
            (_, SqlType::Double) => f.write_str("double"),
            (_, SqlType::Decimal(precision, scale)) => write!(f, "decimal({precision},{scale})"),
            (_, SqlType::Char(length)) => write!(f, "char({length})"),
            (_, SqlType::Varchar(length)) => write!(f, "varchar({length})"),
            (_, SqlType::Varbyte(_)) => f.write_str("binary"),
            (_, ty) if ty.has_date() || ty.is_time() => f.write_str(ty.internal_name()),
            (_, ty) => write!(f, "{ty}"),
        }
    }
}
