//! The numbers by which PostgreSQL's catalog and protocol know the types.

use columnar::SqlType::{self, *};

/// With any length or precision.
pub(super) const TYPES: [(u32, SqlType); 17] = [
    (16, Boolean),
    (20, BigInt),
    (21, SmallInt),
    (23, Integer),
    (700, Real),
    (701, Double),
    (1005, SmallIntArray),
    (1042, Char(1)),
    (1043, SqlType::TEXT),
    (1082, Date),
    (1083, Time),
    (1114, Timestamp),
    (1184, TimestampTz),
    (1186, Interval),
    (1266, TimeTz),
    (1700, Decimal(18, 0)),
    (6551, Varbyte(SqlType::MAX_VARBYTE)),
];

/// A modifier counts the four bytes of a value's length too.
const HEADER: i32 = 4;

pub fn type_id(ty: SqlType) -> u32 {
    let known = TYPES.iter().find(|(_, known)| known.name() == ty.name());
    known.map_or_else(|| type_id(SqlType::TEXT), |(id, _)| *id)
}

pub fn type_with_id(id: u32) -> Option<SqlType> {
    TYPES.iter().find(|(known, _)| *known == id).map(|(_, ty)| *ty)
}

/// -1 where values differ in size.
pub fn type_size(ty: SqlType) -> i16 {
    match ty {
        TimeTz => 12,
        Decimal(..) => -1,
        _ if ty.layout() == columnar::Layout::Text => -1,
        _ => ty.width() as i16,
    }
}

pub fn type_modifier(ty: SqlType) -> i32 {
    match ty {
        Decimal(precision, scale) => (i32::from(precision) << 16 | i32::from(scale)) + HEADER,
        _ => ty.length().map_or(-1, |length| length as i32 + HEADER),
    }
}

pub(super) fn format_type(id: i64, modifier: i64) -> Option<String> {
    let (ty, size) = (type_with_id(id.try_into().ok()?)?, u32::try_from(modifier - i64::from(HEADER)));
    Some(match (ty, size) {
        (Decimal(..), Ok(size)) => Decimal((size >> 16) as u8, size as u8).to_string(),
        (Char(_) | Varchar(_) | Varbyte(_), Ok(size)) => format!("{}({size})", ty.name()),
        _ => ty.name().into(),
    })
}
