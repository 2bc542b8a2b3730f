//! Hash functions.

use std::borrow::Cow;

use columnar::SqlType::{BigInt, Integer, Varchar};
use columnar::arrow_io::{hex, unhex};
use columnar::{Layout, Result, SqlType, bail};
use sha2::Digest;

use super::Bound;
use crate::Expr;
use crate::function::{Call, Row};

/// Text as UTF-8, and anything else as its little-endian bytes.
fn bytes<'a>(row: &Row<'a>, ty: SqlType) -> Cow<'a, [u8]> {
    match ty.layout() {
        Layout::Text if ty.is_text() => row.text(0).as_bytes().into(),
        Layout::Text => unhex(row.text(0)).unwrap_or_default().into(),
        Layout::Float if ty == SqlType::Real => (row.float(0) as f32).to_le_bytes().to_vec().into(),
        Layout::Float => row.float(0).to_le_bytes().to_vec().into(),
        _ => row.exact(0).to_le_bytes()[..ty.width()].to_vec().into(),
    }
}

/// VARBYTE is hashed as it is, and anything else as text.
fn text_or_bytes(call: &Call) -> Result<SqlType> {
    Ok(Some(call.ty(0)?).filter(|ty| matches!(ty, SqlType::Varbyte(_))).unwrap_or(SqlType::TEXT))
}

fn hex_digest(call: Call, digits: u32, digest: fn(&[u8]) -> Vec<u8>) -> Result<Expr> {
    let ty = text_or_bytes(&call)?;
    Ok(call.takes(&[ty])?.texts(Varchar(digits), move |row, out| {
        out.push_str(&hex(&digest(&bytes(row, ty))));
        Ok(())
    }))
}

pub(super) fn bind(call: Call) -> Result<Bound> {
    Ok(Bound::Call(match &*call.name.clone() {
        "md5" => hex_digest(call, 32, |bytes| md5::Md5::digest(bytes).to_vec())?,
        "sha1" | "sha" | "func_sha1" => hex_digest(call, 40, |bytes| sha1::Sha1::digest(bytes).to_vec())?,
        "crc32" => hex_digest(call, 8, |bytes| crc32c::crc32c(bytes).to_be_bytes().to_vec())?,
        "sha2" => {
            let ty = text_or_bytes(&call)?;
            call.takes(&[ty, BigInt])?.texts(Varchar(128), move |row, out| {
                let bytes = bytes(row, ty);
                out.push_str(&match row.int(1) {
                    224 => hex(&sha2::Sha224::digest(bytes)),
                    0 | 256 => hex(&sha2::Sha256::digest(bytes)),
                    384 => hex(&sha2::Sha384::digest(bytes)),
                    512 => hex(&sha2::Sha512::digest(bytes)),
                    bits => bail!(Data, "sha2 takes 224, 256, 384 or 512 bits, not {bits}"),
                });
                Ok(())
            })
        }
        "checksum" => {
            let ty = call.ty(0)?;
            call.takes(&[ty])?.ints(Integer, move |row| Ok(i64::from(crc32c::crc32c(&bytes(row, ty)) as i32)))
        }
        "fnv_hash" => {
            let ty = call.ty(0)?;
            call.takes_optional(&[ty], &[BigInt])?.ints(BigInt, move |row| {
                let basis = row.int_or(1, 0xCBF2_9CE4_8422_2325_u64 as i64);
                Ok(bytes(row, ty)
                    .iter()
                    .fold(basis, |hash, &byte| (hash ^ i64::from(byte)).wrapping_mul(0x100_0000_01B3)))
            })
        }
        "murmur3_32_hash" => {
            let ty = call.ty(0)?;
            call.takes_optional(&[ty], &[Integer])?.ints(Integer, move |row| {
                Ok(i64::from(murmur3::murmur3_32(&mut &*bytes(row, ty), row.int_or(1, 0) as u32)? as i32))
            })
        }
        "farmfingerprint64" => {
            let ty = text_or_bytes(&call)?;
            call.takes(&[ty])?.ints(BigInt, move |row| Ok(farmhash::fingerprint64(&bytes(row, ty)) as i64))
        }
        _ => return Ok(Bound::Other(call)),
    }))
}
