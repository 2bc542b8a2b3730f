use std::fmt;

use serde::{Deserialize, Serialize};

/// How values are held. Kernels are written once per layout, not once per SQL type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Layout {
    Int,
    Wide,
    Float,
    Text,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SqlType {
    /// A string literal or NULL, which takes its type from where it is used.
    Unknown,
    /// 0 or 1.
    Boolean,
    SmallInt,
    Integer,
    BigInt,
    /// Precision and scale; held unscaled.
    Decimal(u8, u8),
    Real,
    Double,
    /// Held without its padding.
    Char(u32),
    Varchar(u32),
    /// Held as lower-case hex digits, which sort as the bytes do.
    Varbyte(u32),
    /// Days since 1970.
    Date,
    /// Microseconds since midnight.
    Time,
    TimeTz,
    /// Microseconds since 1970.
    Timestamp,
    TimestampTz,
    Interval,
    /// Only in PostgreSQL's catalog, for the columns of a key. It is held as its text, `{1,2}`.
    SmallIntArray,
}

impl SqlType {
    pub const MAX_PRECISION: u8 = 38;
    /// Decimals up to this precision are 64-bit, as in Redshift.
    pub const NARROW_PRECISION: u8 = 19;
    pub const MAX_CHAR: u32 = 4096;
    pub const MAX_VARCHAR: u32 = 65535;
    pub const MAX_VARBYTE: u32 = 1_024_000;
    /// Text of any length: what a string function returns when its size is not known.
    pub const TEXT: Self = Self::Varchar(Self::MAX_VARCHAR);

    pub fn layout(self) -> Layout {
        match self {
            Self::Decimal(precision, _) if precision > Self::NARROW_PRECISION => Layout::Wide,
            Self::Interval => Layout::Wide,
            Self::Real | Self::Double => Layout::Float,
            Self::Unknown | Self::Char(_) | Self::Varchar(_) | Self::Varbyte(_) | Self::SmallIntArray => Layout::Text,
            _ => Layout::Int,
        }
    }

    pub fn is_integer(self) -> bool {
        matches!(self, Self::SmallInt | Self::Integer | Self::BigInt)
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::Real | Self::Double)
    }

    pub fn is_numeric(self) -> bool {
        self.digits().is_some() || self.is_float()
    }

    pub fn is_text(self) -> bool {
        matches!(self, Self::Unknown | Self::Char(_) | Self::Varchar(_))
    }

    pub fn is_time(self) -> bool {
        matches!(self, Self::Time | Self::TimeTz)
    }

    /// DATE, TIMESTAMP or TIMESTAMPTZ.
    pub fn has_date(self) -> bool {
        matches!(self, Self::Date | Self::Timestamp | Self::TimestampTz)
    }

    /// Precision and scale of an integer or decimal type.
    pub fn digits(self) -> Option<(u8, u8)> {
        match self {
            Self::SmallInt => Some((5, 0)),
            Self::Integer => Some((10, 0)),
            Self::BigInt => Some((19, 0)),
            Self::Decimal(precision, scale) => Some((precision, scale)),
            _ => None,
        }
    }

    pub fn scale(self) -> u8 {
        self.digits().map_or(0, |(_, scale)| scale)
    }

    /// The declared length in bytes of a character or binary type.
    pub fn length(self) -> Option<u32> {
        match self {
            Self::Char(length) | Self::Varchar(length) | Self::Varbyte(length) => Some(length),
            _ => None,
        }
    }

    /// The least and greatest unscaled value of a type held as an integer.
    pub fn range(self) -> (i128, i128) {
        let (least, greatest) = (i64::MIN.into(), i64::MAX.into());
        match self {
            Self::SmallInt => (i16::MIN.into(), i16::MAX.into()),
            Self::Integer => (i32::MIN.into(), i32::MAX.into()),
            Self::Decimal(Self::NARROW_PRECISION, _) => (least, greatest),
            Self::Decimal(precision, _) => {
                let limit = 10i128.pow(precision.into()) - 1;
                (-limit, limit)
            }
            Self::Interval => (i128::MIN, i128::MAX),
            _ => (least, greatest),
        }
    }

    /// Bytes per value in Redshift's accounting of row widths.
    pub fn width(self) -> usize {
        match self {
            Self::Boolean => 1,
            Self::SmallInt => 2,
            Self::Integer | Self::Real | Self::Date => 4,
            _ => match self.layout() {
                Layout::Int | Layout::Float => 8,
                Layout::Wide => 16,
                Layout::Text => 4 + self.length().unwrap_or(0).min(28) as usize,
            },
        }
    }

    /// PostgreSQL's short name.
    pub fn internal_name(self) -> &'static str {
        match self {
            Self::Boolean => "bool",
            Self::SmallInt => "int2",
            Self::Integer => "int4",
            Self::BigInt => "int8",
            Self::Real => "float4",
            Self::Double => "float8",
            Self::Char(_) => "bpchar",
            Self::Varchar(_) => "varchar",
            Self::Varbyte(_) => "varbyte",
            Self::SmallIntArray => "_int2",
            Self::Time => "time",
            Self::TimeTz => "timetz",
            Self::Timestamp => "timestamp",
            Self::TimestampTz => "timestamptz",
            _ => self.name(),
        }
    }

    /// The name without a length or precision, as `information_schema` spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Unknown => "unknown",
            Self::SmallIntArray => "smallint[]",
            Self::Boolean => "boolean",
            Self::SmallInt => "smallint",
            Self::Integer => "integer",
            Self::BigInt => "bigint",
            Self::Decimal(..) => "numeric",
            Self::Real => "real",
            Self::Double => "double precision",
            Self::Char(_) => "character",
            Self::Varchar(_) => "character varying",
            Self::Varbyte(_) => "binary varying",
            Self::Date => "date",
            Self::Time => "time without time zone",
            Self::TimeTz => "time with time zone",
            Self::Timestamp => "timestamp without time zone",
            Self::TimestampTz => "timestamp with time zone",
            Self::Interval => "interval",
        }
    }
}

impl fmt::Display for SqlType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())?;
        match (self, self.length()) {
            (Self::Decimal(precision, scale), _) => write!(f, "({precision},{scale})"),
            (_, Some(length)) => write!(f, "({length})"),
            _ => Ok(()),
        }
    }
}

/// A named column of a table or a result.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    #[serde(rename = "type")]
    pub ty: SqlType,
    /// `COLLATE CASE_INSENSITIVE`.
    #[serde(default)]
    pub caseless: bool,
    /// For a struct, array or map, whose `ty` is that of its JSON text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shape: Option<std::sync::Arc<crate::Shape>>,
}

impl Field {
    pub fn new(name: impl Into<String>, ty: SqlType) -> Self {
        Self { name: name.into(), ty, caseless: false, shape: None }
    }
}
