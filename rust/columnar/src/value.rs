use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// One value in its layout. NULL sorts highest.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Value {
    Int(i64),
    Wide(i128),
    Float(#[serde(with = "float_bits")] f64),
    Text(Arc<str>),
    #[default]
    Null,
}

/// An integer that orders floats as SQL does: -0 equals 0, and every NaN is the same, greatest value.
#[inline]
pub fn float_order(value: f64) -> i64 {
    let bits = (value + 0.0).to_bits() as i64;
    if value.is_nan() { i64::MAX } else { bits ^ (((bits >> 63) as u64) >> 1) as i64 }
}

/// The float that has this [`float_order`].
pub fn float_at(order: i64) -> f64 {
    f64::from_bits((order ^ (((order >> 63) as u64) >> 1) as i64) as u64)
}

impl Value {
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn as_int(&self) -> Option<i64> {
        self.as_exact()?.try_into().ok()
    }

    pub fn as_exact(&self) -> Option<i128> {
        match self {
            Self::Int(value) => Some((*value).into()),
            Self::Wide(value) => Some(*value),
            _ => None,
        }
    }

    /// The value's place on a number line, ignoring any scale.
    pub fn as_float(&self) -> Option<f64> {
        match self {
            Self::Float(value) => Some(*value),
            _ => self.as_exact().map(|value| value as f64),
        }
    }

    pub fn as_text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    fn order(&self) -> (u8, i128, &str) {
        match self {
            Self::Int(value) => (0, (*value).into(), ""),
            Self::Wide(value) => (0, *value, ""),
            Self::Float(value) => (1, float_order(*value).into(), ""),
            Self::Text(text) => (2, 0, text),
            Self::Null => (3, 0, ""),
        }
    }
}

impl Ord for Value {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        if let (Self::Int(a), Self::Int(b)) = (self, other) { a.cmp(b) } else { self.order().cmp(&other.order()) }
    }
}

impl PartialOrd for Value {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        self.order() == other.order()
    }
}

impl Eq for Value {}

impl Hash for Value {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.order().hash(state);
    }
}

macro_rules! value_from {
    ($($source:ty => $convert:expr),* $(,)?) => {$(
        impl From<$source> for Value {
            fn from(value: $source) -> Self {
                $convert(value)
            }
        }
    )*};
}

value_from! {
    i64 => Self::Int,
    f64 => Self::Float,
    i32 => |value| Self::Int(i64::from(value)),
    u32 => |value| Self::Int(i64::from(value)),
    bool => |value| Self::Int(i64::from(value)),
    u64 => |value| Self::Int(value as i64),
    usize => |value| Self::Int(value as i64),
    &str => |value| Self::Text(Arc::from(value)),
    String => |value| Self::Text(Arc::from(value)),
    &String => |value: &String| Self::from(value.as_str()),
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

/// JSON has no NaN or infinity.
mod float_bits {
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(value: &f64, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u64(value.to_bits())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
        u64::deserialize(deserializer).map(f64::from_bits)
    }
}
