//! String functions. Positions start at 1 and count characters.

use columnar::SqlType::{BigInt, Integer, Varchar};
use columnar::arrow_io::{hex, unhex};
use columnar::select::byte_positions;
use columnar::{Result, SqlType, Vector, bail, error, trim_blanks};
use memchr::memmem::{self, Finder};

use super::Bound;
use crate::function::{Call, Row};
use crate::text::format::put;

const TEXT: SqlType = SqlType::TEXT;
const BYTES: SqlType = SqlType::Varbyte(SqlType::MAX_VARBYTE);

pub(super) fn bind(mut call: Call) -> Result<Bound> {
    let name = call.name.clone();
    let caseless = call.args.iter().any(|arg| arg.caseless);
    if caseless && ["strpos", "position", "charindex"].contains(&&*name) {
        call.args = call.args.into_iter().map(|arg| super::call("lower", vec![arg])).collect::<Result<_>>()?;
    }
    let binary = matches!(call.ty(0), Ok(SqlType::Varbyte(_)));
    let length = |arg: usize| call.args.get(arg).and_then(|arg| crate::cast::varchar_for(arg).length()).unwrap_or(0);
    let sized = |bytes: u32| Varchar(bytes.clamp(1, SqlType::MAX_VARCHAR));
    let (same_size, joined_size) = (sized(length(0)), sized(length(0) + length(1)));
    Ok(Bound::Call(match &*name.clone() {
        "len" | "length" | "octet_length" if binary => {
            call.takes(&[BYTES])?.ints(Integer, |row| Ok(row.text(0).len() as i64 / 2))
        }
        "len" | "length" | "char_length" | "character_length" | "textlen" => {
            let shortcut = |args: &[Vector]| {
                let texts = args[0].flat();
                texts
                    .strings()
                    .is_known_ascii()
                    .then(|| Vec::from_iter(texts.strings().lengths().map(|length| length as i64)).into())
            };
            call.takes(&[TEXT])?.never_fails().shortcut(shortcut).ints(Integer, |row| Ok(characters(row.text(0))))
        }
        "octet_length" => call.takes(&[TEXT])?.never_fails().ints(Integer, |row| Ok(row.text(0).len() as i64)),
        "concat" | "||" => {
            let (takes, returns) = if binary { (BYTES, BYTES) } else { (TEXT, joined_size) };
            call.named("||").takes(&[takes, takes])?.texts(returns, move |row, out| {
                out.extend([row.text(0), row.text(1)]);
                if binary { Ok(()) } else { check_size(out.len()) }
            })
        }
        "substring" | "substr" => {
            let step = if binary { 2 } else { 1 };
            call.named("substring").takes_optional(&[if binary { BYTES } else { TEXT }, BigInt], &[BigInt])?.substrings(
                move |text, row| {
                    let (start, count) = (row.int(1).saturating_sub(1), row.int_or(2, i64::MAX));
                    if count < 0 {
                        bail!(Data, "negative substring length not allowed");
                    }
                    let rest = &text[offset(text, start.saturating_mul(step))..];
                    Ok(&rest[..offset(rest, count.saturating_add(start.min(0)).saturating_mul(step))])
                },
            )
        }
        "left" => call.takes(&[TEXT, BigInt])?.substrings(|text, row| Ok(&text[..offset(text, count(row)?)])),
        "right" => call
            .takes(&[TEXT, BigInt])?
            .substrings(|text, row| Ok(&text[offset(text, characters(text) - count(row)?)..])),
        "strpos" | "position" | "charindex" | "octetindex" => {
            let (text, part) = if &*name == "strpos" { (0, 1) } else { (1, 0) };
            let (call, in_bytes) = (call.takes(&[TEXT, TEXT])?, &*name == "octetindex");
            let needle = Needle::of(&call, part);
            call.ints(Integer, move |row| {
                let before = |at: usize| if in_bytes { at as i64 } else { characters(&row.text(text)[..at]) };
                Ok(needle.find(row.text(text), row).map_or(0, |at| before(at) + 1))
            })
        }
        "lpad" | "rpad" => {
            let left = &*name == "lpad";
            call.takes_optional(&[TEXT, BigInt], &[TEXT])?.texts(TEXT, move |row, out| {
                let text = &row.text(0)[..offset(row.text(0), row.int(1))];
                let missing = (row.int(1).max(0) - characters(text)) as usize;
                check_size(missing)?;
                out.extend(row.text_or(2, " ").chars().cycle().take(missing));
                out.insert_str(if left { out.len() } else { 0 }, text);
                check_size(out.len())
            })
        }
        "btrim" | "trim" | "ltrim" | "rtrim" => {
            let (start, end) = (&*name != "rtrim", &*name != "ltrim");
            call.takes_optional(&[TEXT], &[TEXT])?.never_fails().substrings(move |text, row| {
                let unwanted = |c: char| row.text_or(1, " ").contains(c);
                let text = if start { text.trim_start_matches(unwanted) } else { text };
                Ok(if end { text.trim_end_matches(unwanted) } else { text })
            })
        }
        "split_part" | "replace" if caseless => {
            call.takes(&[TEXT, TEXT, if &*name == "replace" { TEXT } else { BigInt }])?.texts(TEXT, move |row, out| {
                let (folded, sought) = (row.text(0).to_ascii_lowercase(), row.text(1).to_ascii_lowercase());
                let mut starts = 0;
                let ends = folded
                    .match_indices(&sought)
                    .take_while(|_| !sought.is_empty())
                    .map(|(at, _)| at)
                    .chain([folded.len()]);
                let mut parts = ends.map(|end| &row.text(0)[std::mem::replace(&mut starts, end + sought.len())..end]);
                match &*name {
                    "replace" => out.push_str(&parts.collect::<Vec<_>>().join(row.text(2))),
                    _ if row.int(2) <= 0 => bail!(Data, "field position must be greater than zero"),
                    _ => out.extend(parts.nth(row.int(2) as usize - 1)),
                }
                check_size(out.len())
            })
        }
        "split_part" => {
            let call = call.takes(&[TEXT, TEXT, BigInt])?;
            let needle = Needle::of(&call, 1);
            call.substrings(move |text, row| match row.int(2) {
                ..=0 => bail!(Data, "field position must be greater than zero"),
                part => Ok(needle.field(text, part as usize - 1, row).unwrap_or("")),
            })
        }
        "replace" => {
            let call = call.takes(&[TEXT; 3])?;
            let needle = Needle::of(&call, 1);
            call.texts(TEXT, move |row, out| {
                let mut parts = needle.split(row.text(0), row);
                out.extend(parts.next());
                parts.try_for_each(|part| {
                    out.extend([row.text(2), part]);
                    check_size(out.len())
                })
            })
        }
        "translate" => call.takes(&[TEXT; 3])?.texts(TEXT, |row, out| {
            let partner = |c: char| {
                row.text(1).chars().position(|from| from == c).map_or(Some(c), |at| row.text(2).chars().nth(at))
            };
            out.extend(row.text(0).chars().filter_map(partner));
            Ok(())
        }),
        "upper" | "lower" => {
            let upper = &*name == "upper";
            let shortcut = move |args: &[Vector]| {
                let texts = args[0].flat();
                texts.strings().is_known_ascii().then(|| texts.strings().with_ascii_case(upper).into())
            };
            call.takes(&[TEXT])?.never_fails().shortcut(shortcut).texts(same_size, move |row, out| {
                if row.text(0).is_ascii() {
                    out.push_str(row.text(0));
                    if upper { out.make_ascii_uppercase() } else { out.make_ascii_lowercase() }
                } else {
                    out.extend(row.text(0).chars().map(|c| recase(c, upper)));
                }
                Ok(())
            })
        }
        "initcap" => call.takes(&[TEXT])?.texts(same_size, |row, out| {
            let mut starts_word = true;
            out.extend(
                row.text(0).chars().map(|c| recase(c, std::mem::replace(&mut starts_word, !c.is_alphanumeric()))),
            );
            Ok(())
        }),
        "reverse" => call.takes(&[TEXT])?.texts(same_size, |row, out| {
            out.extend(row.text(0).chars().rev());
            Ok(())
        }),
        "repeat" | "replicate" => call.takes(&[TEXT, BigInt])?.texts(TEXT, |row, out| {
            let times = row.int(1).max(0) as usize;
            check_size(row.text(0).len().saturating_mul(times)).map(|()| out.push_str(&row.text(0).repeat(times)))
        }),
        "ascii" => call
            .takes(&[TEXT])?
            .ints(Integer, |row| Ok(row.text(0).chars().next().map_or(0, |c| i64::from(u32::from(c))))),
        "chr" => call.takes(&[BigInt])?.texts(Varchar(4), |row, out| {
            let character = u32::try_from(row.int(0)).ok().and_then(char::from_u32);
            character
                .map(|c| out.extend((c != '\0').then_some(c)))
                .ok_or_else(|| error!(Data, "{} is not a character's code", row.int(0)))
        }),
        "quote_ident" => call.takes(&[TEXT])?.texts(TEXT, |row, out| {
            let text = row.text(0);
            let plain = text.starts_with(|c: char| !c.is_ascii_digit())
                && text.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '_'));
            if plain {
                out.push_str(text)
            } else {
                put!(out, "\"{}\"", text.replace('"', "\"\""))
            }
            Ok(())
        }),
        "quote_literal" => call.takes(&[TEXT])?.texts(TEXT, |row, out| {
            put!(out, "'{}'", row.text(0).replace('\'', "''").replace('\\', "\\\\"));
            Ok(())
        }),
        "strtol" => call.takes(&[TEXT, BigInt])?.ints(BigInt, |row| strtol(row.text(0), row.int(1))),
        "to_hex" if binary => call.takes(&[BYTES])?.substrings(|text, _| Ok(text)).retyped(TEXT),
        "to_hex" => {
            let mask = if matches!(call.ty(0)?, SqlType::SmallInt | Integer) { u32::MAX.into() } else { u64::MAX };
            call.takes(&[BigInt])?.texts(Varchar(16), move |row, out| {
                put!(out, "{:x}", row.int(0) as u64 & mask);
                Ok(())
            })
        }
        "from_hex" => call.takes(&[TEXT])?.texts(BYTES, |row, out| {
            let bytes =
                unhex(row.text(0)).ok_or_else(|| error!(Data, "invalid hexadecimal digits: \"{}\"", row.text(0)));
            bytes.map(|bytes| out.push_str(&hex(&bytes)))
        }),
        "bpcharcmp" | "bttext_pattern_cmp" => call
            .takes(&[TEXT, TEXT])?
            .ints(Integer, |row| Ok(trim_blanks(row.text(0)).cmp(trim_blanks(row.text(1))) as i64)),
        "soundex" => call.takes(&[TEXT])?.texts(Varchar(4), |row, out| {
            out.push_str(&soundex(row.text(0)));
            Ok(())
        }),
        "difference" => call.takes(&[TEXT, TEXT])?.ints(Integer, |row| {
            let (a, b) = (soundex(row.text(0)), soundex(row.text(1)));
            Ok(if a == b { 4 } else { a.chars().zip(b.chars()).filter(|(a, b)| a == b).count() as i64 })
        }),
        _ => return Ok(Bound::Other(call)),
    }))
}

pub(super) fn check_size(bytes: usize) -> Result<()> {
    if bytes > SqlType::MAX_VARCHAR as usize {
        bail!(Data, "the result is too long: a string holds at most {} bytes", SqlType::MAX_VARCHAR);
    }
    Ok(())
}

#[inline]
pub(super) fn characters(text: &str) -> i64 {
    (if text.is_ascii() { text.len() } else { text.chars().count() }) as i64
}

/// The byte at which the first `count` characters end.
#[inline]
pub(super) fn offset(text: &str, count: i64) -> usize {
    let count = count.clamp(0, text.len() as i64) as usize;
    if count == text.len() || text.as_bytes()[..count].is_ascii() {
        return count;
    }
    text.char_indices().nth(count).map_or(text.len(), |(at, _)| at)
}

fn count(row: &Row) -> Result<i64> {
    if row.int(1) < 0 { Err(error!(Data, "negative substring length not allowed")) } else { Ok(row.int(1)) }
}

/// An argument that is searched for, and its searcher if it is constant.
struct Needle(usize, Option<Finder<'static>>);

impl Needle {
    fn of(call: &Call, arg: usize) -> Self {
        Self(arg, call.constant_text(arg).ok().map(|text| Finder::new(text).into_owned()))
    }

    #[inline]
    fn find(&self, text: &str, row: &Row) -> Option<usize> {
        match &self.1 {
            Some(finder) => finder.find(text.as_bytes()),
            None => memmem::find(text.as_bytes(), row.text(self.0).as_bytes()),
        }
    }

    /// The part that comes after so many needles.
    #[inline(always)]
    fn field<'a>(&self, text: &'a str, skipped: usize, row: &Row) -> Option<&'a str> {
        let Some(&[byte]) = self.1.as_ref().map(Finder::needle) else { return self.split(text, row).nth(skipped) };
        let (mut separators, mut start) = (byte_positions(text.as_bytes(), byte), 0);
        for _ in 0..skipped {
            start = separators.next()? + 1;
        }
        Some(&text[start..separators.next().unwrap_or(text.len())])
    }

    /// An empty needle splits nothing.
    #[inline]
    fn split<'a>(&self, text: &'a str, row: &Row) -> impl Iterator<Item = &'a str> {
        let (mut rest, length) = (Some(text), row.text(self.0).len());
        std::iter::from_fn(move || {
            let (text, found) = (rest?, self.find(rest?, row).filter(|_| length > 0));
            rest = found.map(|at| &text[at + length..]);
            Some(found.map_or(text, |at| &text[..at]))
        })
    }
}

/// Keeps a letter whose other case is longer, such as ß, so that the result fits the argument's type.
fn recase(letter: char, upper: bool) -> char {
    let only = |mut letters: Box<dyn Iterator<Item = char>>| letters.next().filter(|_| letters.next().is_none());
    let recased = match letter {
        _ if letter.is_ascii() => Some(if upper { letter.to_ascii_uppercase() } else { letter.to_ascii_lowercase() }),
        _ if upper => only(Box::new(letter.to_uppercase())),
        _ => only(Box::new(letter.to_lowercase())),
    };
    recased.filter(|recased| recased.len_utf8() <= letter.len_utf8()).unwrap_or(letter)
}

fn strtol(text: &str, base: i64) -> Result<i64> {
    if !(2..=36).contains(&base) {
        bail!(Data, "the base of strtol must be from 2 to 36, not {base}");
    }
    let trimmed = text.trim();
    let (sign, digits) = trimmed.split_at(usize::from(trimmed.starts_with(['+', '-'])));
    let digits = digits.strip_prefix("0x").or(digits.strip_prefix("0X")).filter(|_| base == 16).unwrap_or(digits);
    i64::from_str_radix(&format!("{sign}0{digits}"), base as u32).map_err(|cause| match cause.kind() {
        std::num::IntErrorKind::InvalidDigit => error!(Data, "invalid input for strtol in base {base}: \"{text}\""),
        _ => error!(Data, "overflow: \"{text}\" is out of range for bigint"),
    })
}

fn soundex(text: &str) -> String {
    let code = |letter: u8| char::from(b"01230120022455012623010202"[usize::from(letter - b'A')]);
    let letters: Vec<u8> =
        text.bytes().filter(u8::is_ascii_alphabetic).map(|letter| letter.to_ascii_uppercase()).collect();
    let Some(&first) = letters.first() else { return String::new() };
    let changes = letters.windows(2).filter(|pair| code(pair[0]) != code(pair[1])).map(|pair| code(pair[1]));
    [char::from(first)].into_iter().chain(changes.filter(|&digit| digit != '0')).chain(['0'; 3]).take(4).collect()
}
