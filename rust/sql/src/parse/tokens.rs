//! Turns text into tokens as Redshift reads them: names folded, escapes resolved, placeholders numbered.

use columnar::{Error, Result, bail, error};
use sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer, Whitespace, Word};

use super::ParseOptions;
use crate::dialect::Redshift;

/// Redshift's own limit.
const SCRIPT_BYTES: usize = 16 << 20;
const NAME_BYTES: usize = 127;
/// The parser nests a chain of operators one level for each, and a tree that deep must still be dropped.
const OPERATOR_LIMIT: usize = 30_000;
/// Checked here too, since sqlparser reports some overruns of its own limit as syntax errors.
pub(super) const NESTING_LIMIT: usize = 500;
const SECRET_WORDS: [&str; 6] =
    ["credentials", "access_key_id", "secret_access_key", "session_token", "password", "master_symmetric_key"];

const HARMLESS_WORDS: [&str; 9] =
    ["from", "to", "iam_role", "region", "delimiter", "quote", "null", "dateformat", "timeformat"];

/// The text of a script with its credentials blanked out, for logs and error messages.
pub(super) struct Script {
    text: String,
    /// The same number of characters on each line, with nothing blanked out, if anything is.
    original: Option<Box<Script>>,
    line_starts: Vec<usize>,
    /// The location last asked for and its offset, since locations are asked for in order.
    last: std::cell::Cell<(Location, usize)>,
}

pub(super) fn too_deep() -> Error {
    error!(Programming, "the statement is nested too deeply: the limit is {NESTING_LIMIT} levels")
}

fn check_nesting(tokens: &[TokenWithSpan]) -> Result<()> {
    let (mut depth, mut negations) = (0usize, 0);
    for TokenWithSpan { token, .. } in tokens.iter().filter(|token| !matches!(token.token, Token::Whitespace(_))) {
        let word =
            if let Token::Word(word @ Word { quote_style: None, .. }) = token { word.value.as_str() } else { "" };
        depth = (depth + usize::from(*token == Token::LParen || word == "case"))
            .saturating_sub(usize::from(*token == Token::RParen || word == "end"));
        negations = if word == "not" { negations + 1 } else { 0 };
        if depth + negations > NESTING_LIMIT {
            return Err(too_deep());
        }
    }
    Ok(())
}

impl Script {
    pub fn tokenize(sql: &str, options: ParseOptions) -> Result<(Self, Vec<TokenWithSpan>)> {
        if sql.len() > SCRIPT_BYTES {
            bail!(Programming, "the SQL is too long: the limit is 16 MB");
        }
        let script = Self::new(sql.into());
        let tokens = Tokenizer::new(&Redshift, sql).with_unescape(false).tokenize_with_location().map_err(|cause| {
            error!(
                Programming,
                "syntax error at line {}, column {}: {}", cause.location.line, cause.location.column, cause.message
            )
        })?;
        let (mut kept, mut placeholders, mut operators): (Vec<TokenWithSpan>, _, _) =
            (Vec::with_capacity(tokens.len()), 0, 0);
        let hidden = script.secrets(&tokens);
        let mut tokens = tokens.into_iter().peekable();
        while let Some(mut current) = tokens.next() {
            let is_word = |token: &TokenWithSpan, wanted: &str| matches!(&token.token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(wanted));
            if is_word(&current, "e")
                && tokens.peek().is_some_and(|next| matches!(next.token, Token::SingleQuotedString(_)))
            {
                continue;
            }
            if is_word(&current, "count") || is_word(&current, "percentile_disc") {
                // An exact answer is a valid approximate one.
                let before = kept.iter().rposition(|token| !matches!(token.token, Token::Whitespace(_)));
                if let Some(before) = before.filter(|&before| is_word(&kept[before], "approximate")) {
                    kept.remove(before);
                }
            }
            if current.token == Token::RParen
                && let [.., word, open, schema, dot, _] = kept.as_slice()
                && is_word(word, "operator")
                && is_word(schema, "pg_catalog")
                && (&open.token, &dot.token) == (&Token::LParen, &Token::Period)
            {
                // psql writes `~` as OPERATOR(pg_catalog.~).
                kept.drain(kept.len() - 5..kept.len() - 1);
                continue;
            }
            if is_word(&current, "from") {
                // sqlparser wants the characters to trim spelled out.
                let before = kept.iter().rev().filter(|token| !matches!(token.token, Token::Whitespace(_))).take(3);
                if let [side, _, trim] = before.collect::<Vec<_>>().as_slice()
                    && is_word(trim, "trim")
                    && ["both", "leading", "trailing"].iter().any(|word| is_word(side, word))
                {
                    kept.push(TokenWithSpan::new(Token::SingleQuotedString(" ".into()), current.span));
                }
            }
            match &mut current.token {
                Token::Whitespace(_) | Token::Eq | Token::Number(..) => {}
                Token::Word(word) if word.value == "#" && word.quote_style.is_none() => current.token = Token::Sharp,
                Token::Word(word) => {
                    if word.quote_style.is_some() {
                        word.value = word.value.replace("\"\"", "\"");
                    }
                    if word.quote_style.is_none() || !options.case_sensitive {
                        word.value.make_ascii_lowercase();
                    }
                    word.value.truncate(word.value.floor_char_boundary(NAME_BYTES));
                    operators += usize::from(matches!(word.value.as_str(), "and" | "or" | "union"));
                }
                Token::SingleQuotedString(text) => *text = unescape(text)?,
                Token::DollarQuotedString(quoted) => {
                    current.token = Token::SingleQuotedString(std::mem::take(&mut quoted.value))
                }
                Token::Mod if options.parameters.is_some() => {
                    if tokens.next_if(|next| is_word(next, "s")).is_some() {
                        placeholders += 1;
                        current.token = Token::Placeholder(format!("${placeholders}"));
                    } else {
                        tokens.next_if(|next| next.token == Token::Mod);
                    }
                }
                Token::SemiColon | Token::Comma => operators = 0,
                _ => operators += 1,
            }
            if operators > OPERATOR_LIMIT {
                bail!(Programming, "an expression is too long: the limit is {OPERATOR_LIMIT} operators");
            }
            kept.push(current);
        }
        if let Some(given) = options.parameters.filter(|&given| given != placeholders) {
            bail!(Programming, "the SQL has {placeholders} %s placeholders, but {given} parameters were given");
        }
        check_nesting(&kept).map(|()| (script.blanked_out(&hidden), kept))
    }

    /// The stretches that may hold a credential. In a statement that takes some, that is every literal or comment
    /// not known to be harmless, so that a mistyped option leaks nothing either.
    fn secrets(&self, tokens: &[TokenWithSpan]) -> Vec<std::ops::Range<usize>> {
        let (mut secrets, mut first, mut previous) = (Vec::new(), String::new(), String::new());
        for TokenWithSpan { token, span } in tokens {
            let takes_secrets = first == "copy" || first == "unload";
            let is_secret = match token {
                Token::Whitespace(
                    Whitespace::SingleLineComment { comment, .. } | Whitespace::MultiLineComment(comment),
                ) => takes_secrets || SECRET_WORDS.iter().any(|word| comment.to_ascii_lowercase().contains(word)),
                Token::Whitespace(_) | Token::Eq => continue,
                Token::Word(word) if word.value.eq_ignore_ascii_case("as") => continue,
                Token::SingleQuotedString(text) if takes_secrets => {
                    !HARMLESS_WORDS.contains(&previous.as_str()) || text.contains("://") && text.contains('@')
                }
                Token::DollarQuotedString(_) if takes_secrets => true,
                _ => {
                    SECRET_WORDS.contains(&previous.as_str())
                        && (takes_secrets || matches!(token, Token::SingleQuotedString(_)))
                }
            };
            secrets.extend(is_secret.then(|| self.offset(span.start)..self.offset(span.end)));
            if !matches!(token, Token::Whitespace(_)) {
                previous = if let Token::Word(word) = token { word.value.to_ascii_lowercase() } else { String::new() };
                if first.is_empty() || *token == Token::SemiColon {
                    first.clone_from(&previous);
                }
            }
        }
        secrets
    }

    /// Keeps every line and column where it is.
    fn blanked_out(self, secrets: &[std::ops::Range<usize>]) -> Self {
        if secrets.is_empty() {
            return self;
        }
        let is_secret = |at: usize| {
            secrets.get(secrets.partition_point(|secret| secret.end <= at)).is_some_and(|secret| secret.start <= at)
        };
        let text = self
            .text
            .char_indices()
            .map(|(at, letter)| if letter != '\n' && is_secret(at) { '*' } else { letter })
            .collect();
        Self { original: Some(Box::new(self)), ..Self::new(text) }
    }

    fn new(text: String) -> Self {
        let line_starts = [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
        Self { text, original: None, line_starts, last: (Location::empty(), 0).into() }
    }

    /// The script as it was written, for text that is stored and parsed again.
    pub fn written(&self) -> &Self {
        self.original.as_deref().unwrap_or(self)
    }

    fn offset(&self, location: Location) -> usize {
        let (column, start) = match self.last.get() {
            (last, offset) if last.line == location.line && last.column <= location.column && last.line > 0 => {
                (last.column, offset)
            }
            _ => {
                (1, self.line_starts.get((location.line as usize).wrapping_sub(1)).copied().unwrap_or(self.text.len()))
            }
        };
        let offset = self.text[start..]
            .char_indices()
            .nth(location.column.saturating_sub(column) as usize)
            .map_or(self.text.len(), |(at, _)| start + at);
        self.last.set((location, offset));
        offset
    }

    /// An empty location is the end of the script.
    pub fn between(&self, start: Location, end: Location) -> &str {
        self.text[self.offset(start)..self.offset(end)].trim()
    }

    /// The line and the column of a place; and that line, with a caret under the place.
    pub fn point_at(&self, location: Location) -> (String, String) {
        const CONTEXT: usize = 60;
        let offset = if location.line == 0 { self.text.trim_end().len() } else { self.offset(location) };
        let line = self.line_starts.partition_point(|&start| start <= offset);
        let before: Vec<char> = self.text[self.line_starts[line - 1]..offset].replace('\t', " ").chars().collect();
        let shown: String = before[before.len().saturating_sub(CONTEXT)..].iter().collect();
        let after: String = self.text[offset..].lines().next().unwrap_or_default().chars().take(CONTEXT).collect();
        let indent = " ".repeat(shown.chars().count());
        (format!("line {line}, column {}", before.len() + 1), format!("\n  {shown}{after}\n  {indent}^"))
    }

    pub fn syntax_error(&self, location: Location, message: &str) -> Error {
        // What the parser found may be a credential.
        let is_blanked = location.line > 0 && self.text[self.offset(location)..].starts_with("**");
        let message = if is_blanked { message.split(", found").next().unwrap_or_default() } else { message };
        let (place, excerpt) = self.point_at(location);
        error!(Programming, "syntax error at {place}: {message}{excerpt}")
    }
}

/// Resolves doubled quotes, and backslashes as PostgreSQL's escape strings do.
fn unescape(text: &str) -> Result<String> {
    let mut bytes = Vec::with_capacity(text.len());
    let mut rest = text.as_bytes();
    while let Some((&byte, after)) = rest.split_first() {
        rest = after;
        let mut number = |skip: usize, radix: u32, most: usize| {
            let length = rest[skip..].iter().take(most).take_while(|&&digit| char::from(digit).is_digit(radix)).count();
            let value = u32::from_str_radix(str::from_utf8(&rest[skip..skip + length]).ok()?, radix).ok()?;
            rest = &rest[skip + length..];
            Some(value as u8)
        };
        bytes.push(match (byte, after.first()) {
            (b'\\', Some(b'0'..=b'7')) if let Some(value) = number(0, 8, 3) => value,
            (b'\\', Some(b'x')) if let Some(value) = number(1, 16, 2) => value,
            // COPY's usual NULL marker is commonly written with one backslash.
            (b'\\', Some(b'N')) if text.len() == 2 => byte,
            (b'\\' | b'\'', Some(&next)) => {
                rest = &after[1..];
                b"bfnrt".iter().position(|&letter| letter == next).map_or(next, |at| b"\x08\x0C\n\r\t"[at])
            }
            _ => byte,
        });
    }
    String::from_utf8(bytes).map_err(|_| error!(Data, "the escapes in a string literal do not spell valid UTF-8"))
}
