//! The small steps that statements are read in.

use columnar::{Result, SqlType};
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Location, Token, TokenWithSpan};

use super::tokens::{NESTING_LIMIT, Script, too_deep};
use crate::ast;
use crate::dialect::Redshift;
use crate::statement::Name;
use crate::types::{TypeUse, parse_type};

pub(super) struct Cursor<'a> {
    script: &'a Script,
    parser: Parser<'static>,
}

impl<'a> Cursor<'a> {
    pub fn new(script: &'a Script, tokens: Vec<TokenWithSpan>) -> Self {
        Self {
            script,
            parser: Parser::new(&Redshift).with_recursion_limit(NESTING_LIMIT * 5).with_tokens_with_locations(tokens),
        }
    }

    /// Lets sqlparser read something.
    pub fn delegate<T>(&mut self, parse: impl FnOnce(&mut Parser<'static>) -> Result<T, ParserError>) -> Result<T> {
        parse(&mut self.parser).map_err(|cause| {
            let (ParserError::ParserError(message) | ParserError::TokenizerError(message)) = cause else {
                return too_deep();
            };
            let (message, place) = message.rsplit_once(" at Line: ").unwrap_or((&message, ""));
            let location = place
                .split_once(", Column: ")
                .and_then(|(line, column)| Some(Location::new(line.parse().ok()?, column.parse().ok()?)));
            self.script.syntax_error(
                location.unwrap_or(self.location()),
                &message.replace("Expected: ", "expected ").replace("found: ", "found "),
            )
        })
    }

    pub fn location(&self) -> Location {
        self.parser.peek_token_ref().span.start
    }

    pub fn expected<T>(&self, what: &str) -> Result<T> {
        Err(self.script.syntax_error(self.location(), &format!("expected {what}, found {}", self.peek())))
    }

    /// The text from `start` to here, with any credentials blanked out.
    pub fn loggable_text(&self, start: Location) -> String {
        self.script.between(start, self.location()).into()
    }

    /// Reads something, and returns its text too.
    pub fn with_text<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<(T, String)> {
        let start = self.location();
        let parsed = parse(self)?;
        Ok((parsed, self.script.written().between(start, self.location()).into()))
    }

    pub fn peek(&self) -> &Token {
        &self.parser.peek_token_ref().token
    }

    pub fn peek_nth(&self, ahead: usize) -> &Token {
        &self.parser.peek_nth_token_ref(ahead).token
    }

    /// The unquoted word so many tokens ahead, or `""`.
    pub fn word_at(&self, ahead: usize) -> &str {
        match self.peek_nth(ahead) {
            Token::Word(word) if word.quote_style.is_none() => &word.value,
            _ => "",
        }
    }

    pub fn peek_word(&self) -> &str {
        self.word_at(0)
    }

    pub fn at_end(&self) -> bool {
        matches!(self.peek(), Token::EOF | Token::SemiColon)
    }

    pub fn skip(&mut self) {
        self.parser.advance_token();
    }

    pub fn skip_statement(&mut self) {
        while !self.at_end() {
            self.skip();
        }
    }

    pub fn token(&mut self, token: &Token) -> bool {
        self.parser.consume_token(token)
    }

    pub fn expect_token(&mut self, token: &Token) -> Result<()> {
        if self.token(token) { Ok(()) } else { self.expected(&token.to_string()) }
    }

    /// Takes a phrase such as `if not exists`, if all of it comes next.
    pub fn words(&mut self, phrase: &str) -> bool {
        let found = phrase.split(' ').enumerate().all(|(ahead, word)| self.word_at(ahead) == word);
        phrase.split(' ').filter(|_| found).for_each(|_| self.skip());
        found
    }

    pub fn expect(&mut self, phrase: &str) -> Result<()> {
        if self.words(phrase) { Ok(()) } else { self.expected(&phrase.to_uppercase()) }
    }

    /// Takes the first of the phrases that comes next, and returns what it stands for.
    pub fn one_of<T: Clone>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        choices.iter().find(|(phrase, _)| self.words(phrase)).map(|(_, meaning)| meaning.clone())
    }

    pub fn expect_one_of<T: Clone>(&mut self, choices: &[(&str, T)]) -> Result<T> {
        let spelled = || choices.iter().map(|(phrase, _)| phrase.to_uppercase()).collect::<Vec<_>>().join(" or ");
        self.one_of(choices).map_or_else(|| self.expected(&spelled()), Ok)
    }

    /// Takes the next token, if `read` makes something of it.
    pub fn take<T>(&mut self, read: impl FnOnce(&Token) -> Option<T>) -> Option<T> {
        read(self.peek()).inspect(|_| self.skip())
    }

    pub fn identifier(&mut self) -> Result<String> {
        let name = self.take(|token| {
            if let Token::Word(word) = token { Some(word.value.clone()).filter(|name| !name.is_empty()) } else { None }
        });
        name.map_or_else(|| self.expected("a name"), Ok)
    }

    pub fn name(&mut self) -> Result<Name> {
        self.separated(&Token::Period, Self::identifier)
    }

    pub fn optional_string(&mut self) -> Option<String> {
        let mut text = None::<String>;
        // Literals on consecutive lines are one.
        while let Some(more) =
            self.take(|token| if let Token::SingleQuotedString(text) = token { Some(text.clone()) } else { None })
        {
            text.get_or_insert_default().push_str(&more);
        }
        text
    }

    pub fn string(&mut self) -> Result<String> {
        self.optional_string().map_or_else(|| self.expected("a quoted string"), Ok)
    }

    pub fn number<T: std::str::FromStr>(&mut self) -> Result<T> {
        let sign = if self.token(&Token::Minus) { "-" } else { "" };
        let number =
            self.take(
                |token| {
                    if let Token::Number(digits, _) = token { format!("{sign}{digits}").parse().ok() } else { None }
                },
            );
        number.map_or_else(|| self.expected("a whole number"), Ok)
    }

    fn separated<T>(&mut self, separator: &Token, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.token(separator) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub fn list<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.separated(&Token::Comma, item)
    }

    pub fn parenthesized<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.expect_token(&Token::LParen)?;
        let items = self.list(item)?;
        self.expect_token(&Token::RParen)?;
        Ok(items)
    }

    /// `(a, b)`, unless a query in parentheses, or nothing of the kind, comes next.
    pub fn optional_columns(&mut self) -> Result<Vec<String>> {
        let is_list = self.peek() == &Token::LParen
            && matches!(self.peek_nth(1), Token::Word(_))
            && matches!(self.peek_nth(2), Token::Comma | Token::RParen);
        if is_list { self.parenthesized(Self::identifier) } else { Ok(Vec::new()) }
    }

    pub fn query(&mut self) -> Result<Box<ast::Query>> {
        self.delegate(Parser::parse_query)
    }

    pub fn expr(&mut self) -> Result<ast::Expr> {
        self.delegate(Parser::parse_expr)
    }

    pub fn column_type(&mut self) -> Result<SqlType> {
        let written = if ["struct", "array", "map"].contains(&self.peek_word()) {
            self.peek_word().to_owned()
        } else if self.word_at(1) == "varying" && self.words("binary") {
            format!("binary {}", self.delegate(Parser::parse_data_type)?)
        } else {
            self.delegate(Parser::parse_data_type)?.to_string()
        };
        parse_type(&written, TypeUse::Column)
    }

    /// Whether the token after the WITH clause that starts here is one of `words`.
    pub fn with_clause_precedes(&mut self, words: &[&str]) -> bool {
        let (mut depth, mut closed) = (0, false);
        for index in self.parser.index().. {
            match &self.parser.token_at(index).token {
                Token::EOF | Token::SemiColon => break,
                Token::Whitespace(_) => continue,
                Token::LParen => depth += 1,
                Token::RParen => depth -= 1,
                Token::Word(word) if depth == 0 && closed && word.value != "as" => {
                    return words.contains(&word.value.as_str());
                }
                _ => {}
            }
            closed = self.parser.token_at(index).token == Token::RParen;
        }
        false
    }

    /// A default's expression, which stops before a following NOT NULL or COLLATE.
    pub fn default_expr(&mut self) -> Result<ast::Expr> {
        self.delegate(|parser| parser.parse_subexpr(20))
    }
}
