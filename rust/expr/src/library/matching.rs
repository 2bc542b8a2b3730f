//! The conditions on text: LIKE, SIMILAR TO and POSIX operators.

use columnar::{Array, Result, SqlType, error};
use fancy_regex::Regex;
use memchr::memmem::Finder;
use serde::{Deserialize, Serialize};

use super::Compiled;
use super::regexp::{Lanes, regex, regex_failed};
use crate::Expr;
use crate::function::Call;
use crate::recipe::Binder;

const TEXT: SqlType = SqlType::TEXT;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MatchKind {
    Like,
    /// Folds ASCII letters only.
    Ilike,
    Similar,
    Posix,
    PosixCaseless,
}

/// Whether `text` matches `pattern`. A CHAR is matched with its padding.
pub fn text_match(text: Expr, kind: MatchKind, pattern: Expr, escape: Option<char>) -> Result<Expr> {
    let width = if let SqlType::Char(width) = text.ty { width as usize } else { 0 };
    if kind == MatchKind::Similar && (text.caseless || pattern.caseless) {
        let lower = |arg: Expr| super::call("lower", vec![arg]).map(|lower| Expr { caseless: false, ..lower });
        return text_match(lower(text)?, kind, lower(pattern)?, escape);
    }
    let kind = match kind {
        MatchKind::Like if text.caseless || pattern.caseless => MatchKind::Ilike,
        MatchKind::Posix if text.caseless || pattern.caseless => MatchKind::PosixCaseless,
        kind => kind,
    };
    let symbol = ["~~", "~~*", "similar", "~", "~*"][kind as usize];
    let name = if escape == Some('\\') { symbol.into() } else { format!("{symbol} escape {escape:?}") };
    let compile = move |pattern: &str| Matcher::new(pattern, kind, escape);
    let matchers = Compiled::new();
    let call = Call::new(&name, Binder::Match(kind, escape), vec![text, pattern]).takes(&[TEXT, TEXT])?;
    let Ok(pattern) = call.constant_text(1).map(String::from) else {
        return Ok(call.booleans(move |row| {
            matchers.with(row.text(1), compile, |matcher| match row.text(0) {
                text if matcher.folds() => matcher.matches_padded(&text.to_ascii_lowercase(), width),
                text => matcher.matches_padded(text, width),
            })
        }));
    };
    matchers.with(&pattern, compile, |_| Ok(()))?;
    Ok(call.never_fails().kernel(SqlType::Boolean, move |args, _| {
        matchers.with(&pattern, compile, |matcher| matcher.matches_all(&args[0].flat(), width))
    }))
}

enum Matcher {
    /// A LIKE pattern without `_`: the parts between its `%` signs. Without a `%`, there is no `last`.
    Parts {
        first: String,
        middle: Vec<Finder<'static>>,
        last: Option<String>,
        /// Whether the parts are in lower case, and text is to be too.
        folds: bool,
    },
    Regex(Regex, Lanes),
}

impl Matcher {
    fn new(pattern: &str, kind: MatchKind, escape: Option<char>) -> Result<Self> {
        if matches!(kind, MatchKind::Posix | MatchKind::PosixCaseless) {
            return regex(pattern, if kind == MatchKind::Posix { "" } else { "i" })
                .map(|regex| Self::Regex(regex, Lanes::default()));
        }
        let mut parts = vec![String::new()];
        let mut translated = String::new();
        let (mut plain, mut in_brackets) = (kind != MatchKind::Similar, false);
        let mut letters = pattern.chars();
        while let Some(mut letter) = letters.next() {
            let escaped = Some(letter) == escape;
            if escaped {
                letter = letters
                    .next()
                    .ok_or_else(|| error!(Data, "the pattern \"{pattern}\" must not end with its escape character"))?;
            }
            match letter {
                _ if kind == MatchKind::Similar && !escaped && (in_brackets || "|*+?{}()[".contains(letter)) => {
                    in_brackets = (in_brackets || letter == '[') && (letter != ']' || translated.ends_with(':'));
                    translated.push(letter);
                }
                '%' if !escaped => {
                    parts.push(String::new());
                    translated.push_str(".*");
                }
                '_' if !escaped => {
                    plain = false;
                    translated.push('.');
                }
                _ if kind == MatchKind::Ilike && letter.is_ascii_alphabetic() => {
                    parts.last_mut().expect("there is always one").push(letter.to_ascii_lowercase());
                    translated.extend(['[', letter.to_ascii_lowercase(), letter.to_ascii_uppercase(), ']']);
                }
                _ => {
                    parts.last_mut().expect("there is always one").push(letter);
                    translated.push_str(&fancy_regex::escape(letter.encode_utf8(&mut [0; 4])));
                }
            }
        }
        if !plain {
            // Without its anchors, a pattern that is open at both ends can stop at the first match.
            let inner = translated
                .strip_prefix(".*")
                .and_then(|rest| rest.strip_suffix(".*"))
                .filter(|_| kind != MatchKind::Similar);
            return regex(&inner.map_or_else(|| format!("^(?:{translated})$"), String::from), "")
                .map(|regex| Self::Regex(regex, Lanes::default()));
        }
        let first = parts.remove(0);
        let last = parts.pop();
        Ok(Self::Parts {
            first,
            middle: parts.iter().map(|part| Finder::new(part).into_owned()).collect(),
            last,
            folds: kind == MatchKind::Ilike,
        })
    }

    fn folds(&self) -> bool {
        matches!(self, Self::Parts { folds: true, .. })
    }

    fn matches_all(&self, texts: &Array, width: usize) -> Result<Array> {
        let rarest = match self {
            Self::Parts { middle, .. } if width == 0 || !self.sees_padding() => {
                middle.iter().max_by_key(|part| part.needle().len())
            }
            _ => None,
        };
        let strings = if self.folds() { &texts.strings().with_ascii_case(false) } else { texts.strings() };
        let mut flags = vec![0i64; texts.len()];
        let rows = rarest.map_or_else(|| texts.valid_rows(), |part| strings.may_contain(part));
        let decided = match self {
            Self::Regex(regex, lanes)
                if width == 0
                    && let Some(lanes) = lanes.for_texts(regex, strings) =>
            {
                lanes.matches(strings, &rows)
            }
            _ => vec![None; rows.len()],
        };
        for (row, decided) in rows.into_iter().map(|row| row as usize).zip(decided) {
            flags[row] = decided.map_or_else(|| self.matches_padded(strings.get(row), width), Ok)?.into();
        }
        Ok(Array::from(flags).with_nulls(texts.nulls.clone()))
    }

    #[inline]
    fn matches_padded(&self, text: &str, width: usize) -> Result<bool> {
        if text.len() < width && self.sees_padding() {
            self.matches(&format!("{text:width$}"))
        } else {
            self.matches(text)
        }
    }

    fn sees_padding(&self) -> bool {
        match self {
            Self::Parts { first, middle, last: Some(last), .. } if last.is_empty() => {
                first.ends_with(' ') || middle.iter().any(|part| part.needle().ends_with(b" "))
            }
            _ => true,
        }
    }

    #[inline]
    fn matches(&self, text: &str) -> Result<bool> {
        match self {
            Self::Regex(regex, _) => regex.is_match(text).map_err(regex_failed),
            Self::Parts { first, last: None, .. } => Ok(text == first),
            Self::Parts { first, middle, last: Some(last), .. } => {
                let between = if first.is_empty() { Some(text) } else { text.strip_prefix(first.as_str()) };
                let between = between
                    .and_then(|rest| if last.is_empty() { Some(rest) } else { rest.strip_suffix(last.as_str()) });
                let after = |rest: &'_ [u8], part: &Finder| part.find(rest).map(|at| at + part.needle().len());
                Ok(between
                    .and_then(|rest| {
                        middle.iter().try_fold(rest.as_bytes(), |rest, part| Some(&rest[after(rest, part)?..]))
                    })
                    .is_some())
            }
        }
    }
}
