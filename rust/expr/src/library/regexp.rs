//! Regular expressions, and the REGEXP functions.

use std::sync::OnceLock;

use columnar::SqlType::{BigInt, Integer};
use columnar::{Array, Result, SqlType, Strings, Vector, bail, error};
use fancy_regex::Regex;

use super::automaton::Automaton;
use super::letters::Letters;
use super::strings::{characters, check_size, offset};
use super::{Bound, Compiled};
use crate::function::{Call, Row};

const TEXT: SqlType = SqlType::TEXT;

/// A regex's automaton, made when texts first suit it.
#[derive(Default)]
pub(super) struct Lanes(OnceLock<Option<Automaton>>);

impl Lanes {
    pub fn for_texts(&self, regex: &Regex, texts: &Strings) -> Option<&Automaton> {
        Automaton::suits(texts).then(|| self.0.get_or_init(|| Automaton::new(regex.as_str())))?.as_ref()
    }
}

pub(super) fn regex_failed(cause: fancy_regex::Error) -> columnar::Error {
    error!(Data, "regular expression failed: {cause}")
}

/// Escapes what is plain in a POSIX bracket expression but has a meaning to the regex crate.
fn from_posix(pattern: &str) -> String {
    let mut out = String::new();
    // How many members the open bracket expression has so far.
    let mut members: Option<usize> = None;
    let mut rest = pattern;
    while let Some(letter) = rest.chars().next() {
        let class_end = rest.strip_prefix("[:").and_then(|name| name.find(":]")).filter(|_| members.is_some());
        let length = match letter {
            '\\' => 1 + rest[1..].chars().next().map_or(0, char::len_utf8),
            '[' if members.is_none() && rest.starts_with("[^") => 2,
            _ => class_end.map_or(letter.len_utf8(), |end| end + 4),
        };
        let token = rest.split_at(length).0;
        rest = &rest[length..];
        let plain = members.is_some_and(|count| {
            matches!(token, "[" | "&" | "~") || token == "]" && count == 0 || token == "-" && out.ends_with('-')
        });
        out.extend([if plain { "\\" } else { "" }, if token == "\\y" { "\\b" } else { token }]);
        members = match members {
            None => token.starts_with('[').then_some(0),
            Some(count) => (plain || token != "]").then_some(count + 1),
        };
    }
    out
}

pub(super) fn regex(pattern: &str, flags: &str) -> Result<Regex> {
    if let Some(flag) = flags.chars().find(|&flag| !"cipe".contains(flag)) {
        bail!(Data, "invalid regular expression flag \"{flag}\"; use c, i, p or e");
    }
    let caseless = flags.chars().rfind(|&flag| flag == 'c' || flag == 'i') == Some('i');
    Regex::new(&format!("(?s{}){}", if caseless { "i" } else { "" }, from_posix(pattern)))
        .map_err(|cause| error!(Data, "invalid regular expression \"{pattern}\": {cause}"))
}

/// The REGEXP functions take the text, then the pattern, and end with flags.
struct Search {
    flags: String,
    regexes: Compiled<Regex>,
}

impl Search {
    fn new(call: &Call, flags_at: usize) -> Result<Self> {
        let flags = if flags_at < call.args.len() { call.constant_text(flags_at)? } else { "" };
        Ok(Self {
            flags: format!("{}{flags}", if call.args.iter().any(|arg| arg.caseless) { "i" } else { "" }),
            regexes: Compiled::new(),
        })
    }

    /// The regex of a call that has a constant one, and at most so many arguments.
    fn constant(&self, call: &Call, args: usize) -> Option<Regex> {
        regex(call.constant_text(1).ok().filter(|_| call.args.len() <= args)?, &self.flags).ok()
    }

    /// Gives `job` the regex, and the byte at which the search starts.
    fn run<R>(&self, row: &Row, position_at: usize, job: impl FnOnce(&Regex, usize) -> Result<R>) -> Result<R> {
        let start = offset(row.text(0), row.int_or(position_at, 1).saturating_sub(1));
        self.regexes.with(row.text(1), |pattern| regex(pattern, &self.flags), |regex| job(regex, start))
    }

    /// The bytes of match number `nth`, or of its first group under the flag `e`.
    fn find(&self, row: &Row, nth: i64) -> Result<Option<std::ops::Range<usize>>> {
        self.run(row, 2, |regex, start| {
            let (text, skipped) = (&row.text(0)[start..], nth as usize - 1);
            let wants_group = self.flags.contains('e') && regex.captures_len() > 1;
            let found = if wants_group && skipped == 0 {
                regex.captures(text).map_err(regex_failed)?.and_then(|groups| groups.get(1))
            } else if wants_group {
                regex
                    .captures_iter(text)
                    .nth(skipped)
                    .transpose()
                    .map_err(regex_failed)?
                    .and_then(|groups| groups.get(1))
            } else if skipped == 0 {
                regex.find(text).map_err(regex_failed)?
            } else {
                regex.find_iter(text).nth(skipped).transpose().map_err(regex_failed)?
            };
            Ok(found.map(|found| start + found.start()..start + found.end()))
        })
    }
}

pub(super) fn bind(call: Call) -> Result<Bound> {
    Ok(Bound::Call(match &*call.name.clone() {
        "regexp_count" => {
            let search = Search::new(&call, 3)?;
            let letters = search.constant(&call, 2).as_ref().and_then(Letters::of);
            call.takes_optional(&[TEXT, TEXT], &[BigInt, TEXT])?.ints(Integer, move |row| {
                if let Some(count) = letters.as_ref().and_then(|letters| letters.count(row.text(0))) {
                    return Ok(count);
                }
                search.run(row, 2, |regex, start| {
                    regex
                        .find_iter(&row.text(0)[start..])
                        .try_fold(0, |count, found| found.map(|_| count + 1))
                        .map_err(regex_failed)
                })
            })
        }
        "regexp_instr" => {
            let search = Search::new(&call, 5)?;
            call.takes_optional(&[TEXT, TEXT], &[BigInt, BigInt, BigInt, TEXT])?.ints(Integer, move |row| {
                let found = search.find(row, row.int_or(3, 1).max(1))?;
                Ok(found.map_or(0, |found| {
                    characters(&row.text(0)[..if row.int_or(4, 0) == 0 { found.start } else { found.end }]) + 1
                }))
            })
        }
        "regexp_substr" => {
            let search = Search::new(&call, 4)?;
            let call = call.takes_optional(&[TEXT, TEXT], &[BigInt, BigInt, TEXT])?;
            let (returns, lanes) = (call.ty(0)?, Lanes::default());
            let constant = search.constant(&call, 2);
            call.shortcut(move |args: &[Vector]| first_matches(constant.as_ref()?, &lanes, &args[0].flat())).texts(
                returns,
                move |row, out| match row.int_or(3, 1) {
                    ..=0 => Ok(false),
                    nth => search
                        .find(row, nth)
                        .map(|found| out.extend(found.map(|found| &row.text(0)[found])))
                        .map(|()| true),
                },
            )
        }
        "regexp_replace" => {
            let search = Search::new(&call, 4)?;
            let letters = search.constant(&call, 3).as_ref().and_then(Letters::of);
            call.takes_optional(&[TEXT, TEXT], &[TEXT, BigInt, TEXT])?.texts(TEXT, move |row, out| {
                if letters.as_ref().is_some_and(|letters| letters.replace(row.text(0), row.text_or(2, ""), out)) {
                    return Ok(());
                }
                search.run(row, 3, |regex, start| {
                    out.push_str(&row.text(0)[..start]);
                    replace_all(regex, &row.text(0)[start..], row.text_or(2, ""), out)
                })
            })
        }
        _ => return Ok(Bound::Other(call)),
    }))
}

/// The text of each row's first match, or else an empty one.
fn first_matches(regex: &Regex, lanes: &Lanes, texts: &Array) -> Option<Array> {
    let (strings, rows) = (texts.strings(), texts.valid_rows());
    let mut spans = vec![0..0; texts.len()];
    for (&row, decided) in rows.iter().zip(lanes.for_texts(regex, strings)?.first_matches(strings, &rows)) {
        let alone = || Some(regex.find(strings.get(row as usize)).ok()?.map(|found| found.range()));
        spans[row as usize] = decided.or_else(alone)?.unwrap_or_default();
    }
    let mut spans = spans.into_iter();
    Some(strings.parts(|text| &text[spans.next().unwrap_or_default()]).into())
}

/// In `replacement`, `\1` or `$1` stands for a group.
fn replace_all(regex: &Regex, text: &str, replacement: &str, out: &mut String) -> Result<()> {
    let mut done = 0;
    let mut copy_up_to = |found: fancy_regex::Match, out: &mut String| {
        out.push_str(&text[std::mem::replace(&mut done, found.end())..found.start()]);
        check_size(out.len())
    };
    if replacement.contains(['\\', '$']) {
        for groups in regex.captures_iter(text) {
            let groups = groups.map_err(regex_failed)?;
            copy_up_to(groups.get(0).expect("a match has group 0"), out)?;
            let mut letters = replacement.chars().peekable();
            while let Some(letter) = letters.next() {
                match letters.next_if(|&next| "\\$".contains(letter) && (next.is_ascii_digit() || next == letter)) {
                    Some(digit @ '0'..='9') => {
                        out.extend(groups.get(digit as usize - '0' as usize).map(|group| group.as_str()))
                    }
                    _ => out.push(letter),
                }
            }
        }
    } else {
        for found in regex.find_iter(text) {
            copy_up_to(found.map_err(regex_failed)?, out)?;
            out.push_str(replacement);
        }
    }
    out.push_str(&text[done..]);
    Ok(())
}
