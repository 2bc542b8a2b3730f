//! Expressions as EXPLAIN shows them.

use std::fmt::{self, Display, Formatter};

use columnar::{SqlType, Value};

use crate::text::format::value_text;
use crate::{Comparison, Expr, Op};

/// How many values of an IN list are spelled out.
const LISTED_VALUES: usize = 8;

impl Display for Comparison {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Eq => "=",
            Self::NotEq => "<>",
            Self::Lt => "<",
            Self::LtEq => "<=",
            Self::Gt => ">",
            Self::GtEq => ">=",
            Self::Same => "IS NOT DISTINCT FROM",
        })
    }
}

fn literal(value: &Value, ty: SqlType) -> String {
    match value_text(value, ty) {
        None => "NULL".into(),
        Some(text) if ty.is_numeric() || ty == SqlType::Boolean => text,
        Some(text) => format!("'{}'", text.replace('\'', "''").replace('\n', "\\n")),
    }
}

impl Display for Expr {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let args = &self.args;
        let joined = |separator: &str| args.iter().map(Self::to_string).collect::<Vec<_>>().join(separator);
        match &self.op {
            Op::Column(column) => f.write_str(&column.name),
            Op::Literal(value) => f.write_str(&literal(value, self.ty)),
            Op::Compare(comparison) => write!(f, "({} {comparison} {})", args[0], args[1]),
            Op::And => write!(f, "({})", joined(" AND ")),
            Op::Or => write!(f, "({})", joined(" OR ")),
            Op::Not if args[0].op == Op::IsNull => write!(f, "({} IS NOT NULL)", args[0].args[0]),
            Op::Not => write!(f, "(NOT {})", args[0]),
            Op::IsNull => write!(f, "({} IS NULL)", args[0]),
            Op::In(set) => {
                let listed = set.listed().filter(|values| values.len() <= LISTED_VALUES);
                let values =
                    listed.map(|values| values.iter().map(|value| literal(value, args[0].ty)).collect::<Vec<_>>());
                write!(
                    f,
                    "({} IN ({}))",
                    args[0],
                    values.map_or_else(|| format!("{} values", set.size()), |values| values.join(", "))
                )
            }
            Op::Case => {
                f.write_str("CASE")?;
                let (branches, otherwise) = args.as_chunks();
                branches.iter().try_for_each(|[condition, result]| write!(f, " WHEN {condition} THEN {result}"))?;
                write!(f, " ELSE {} END", otherwise[0])
            }
            Op::Coalesce => write!(f, "COALESCE({})", joined(", ")),
            Op::Unpadded => args[0].fmt(f),
            Op::JoinKeys(_) => write!(f, "({} IN (join keys))", args[0]),
            Op::Call(function) => match function.name() {
                "cast" | "assign" | "load" => write!(f, "({})::{}", args[0], self.ty),
                name if args.len() == 2 && !name.starts_with(char::is_alphabetic) => {
                    write!(f, "({} {name} {})", args[0], args[1])
                }
                name => write!(f, "{name}({})", joined(", ")),
            },
        }
    }
}
