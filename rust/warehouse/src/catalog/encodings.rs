//! Redshift's encoding names, and what each is stored as.

use columnar::{Result, SqlType, bail};
use storage::Encoding;

pub fn stored_encoding(name: &str) -> Encoding {
    match name {
        "raw" => Encoding::Raw,
        "bytedict" | "text255" | "text32k" => Encoding::Dictionary,
        "delta" | "delta32k" => Encoding::Delta,
        "mostly8" | "mostly16" | "mostly32" => Encoding::Packed,
        "runlength" => Encoding::RunLength,
        "lzo" => Encoding::Lz4,
        "zstd" => Encoding::Zstd,
        // AZ64 is itself a mix of packing, deltas and runs.
        _ => Encoding::Auto,
    }
}

/// The encoding's usual name, if a column of this type may have it.
pub fn check_encoding(name: &str, ty: SqlType) -> Result<String> {
    let exact = ty.digits().is_some();
    let allowed = match name {
        "none" => return Ok("raw".into()),
        "raw" | "zstd" | "runlength" => true,
        "bytedict" => ty != SqlType::Boolean,
        "lzo" => ty != SqlType::Boolean && !ty.is_float(),
        "az64" => exact || ty.has_date() || ty.is_time(),
        "delta" | "delta32k" => {
            (exact || matches!(ty, SqlType::Date | SqlType::Timestamp)) && (name, ty) != ("delta32k", SqlType::SmallInt)
        }
        "mostly8" => exact,
        "mostly16" => exact && ty.width() > 2,
        "mostly32" => exact && ty.width() > 4,
        "text255" | "text32k" => matches!(ty, SqlType::Varchar(_)),
        _ => bail!(Programming, "the encoding \"{name}\" does not exist"),
    };
    if !allowed {
        bail!(Programming, "the encoding {name} is invalid for a column of type {}", ty.name());
    }
    Ok(name.into())
}
