//! Splits a script into statements and parses them. sqlparser reads queries and expressions; the rest is read here.

mod alter;
mod control;
mod create;
mod cursor;
mod dml;
mod external;
mod named;
mod outline;
mod tokens;
mod transfer;

use columnar::{Error, Result, bail, unsupported};
use cursor::Cursor;
pub use outline::{Outline, outline, split_script};
use sqlparser::tokenizer::{Location, Token};
use tokens::Script;

use crate::ast;
use crate::statement::{CreateTable, Statement};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct ParseOptions {
    /// Whether quoted names keep their case.
    pub case_sensitive: bool,
    /// How many parameters were given. `%s` is a placeholder only when some list was.
    pub parameters: Option<usize>,
}

pub struct Parsed {
    pub statement: Statement,
    /// Its text, with any credentials blanked out.
    pub text: String,
    /// Of its text as it was written.
    pub fingerprint: u128,
}

pub fn parse_script(sql: &str, options: ParseOptions) -> Result<Vec<Parsed>> {
    let (script, tokens) = Script::tokenize(sql, options)?;
    let mut cursor = Cursor::new(&script, tokens);
    let mut statements = Vec::new();
    loop {
        while cursor.token(&Token::SemiColon) {}
        if cursor.peek() == &Token::EOF {
            return Ok(statements);
        }
        statements.push(cursor.parsed()?);
    }
}

/// Parses a name that is given in a string.
pub fn parse_name(sql: &str) -> Result<Vec<String>> {
    let (script, tokens) = Script::tokenize(sql, ParseOptions::default())?;
    Cursor::new(&script, tokens).name()
}

/// Parses the stored text of a view, or the query of an UNLOAD.
pub fn parse_query(sql: &str, case_sensitive: bool) -> Result<Box<ast::Query>> {
    let (script, tokens) = Script::tokenize(sql, ParseOptions { case_sensitive, parameters: None })?;
    let mut cursor = Cursor::new(&script, tokens);
    let query = cursor.query()?;
    while cursor.token(&Token::SemiColon) {}
    if cursor.at_end() { Ok(query) } else { cursor.expected("the end of the query") }
}

/// Shows the place in `sql` that an error is about, if it is about one.
pub fn point_out(mut cause: Error, sql: &str) -> Error {
    let Some((line, column)) = cause.take_position() else { return cause };
    let Ok((script, _)) = Script::tokenize(sql, ParseOptions::default()) else { return cause };
    let (place, excerpt) = script.point_at(Location::new(line, column));
    cause.reworded(|message| match message.split_once("; did you mean") {
        Some((fault, near)) => format!("{fault} ({place}); did you mean{near}{excerpt}"),
        None => format!("{message} ({place}){excerpt}"),
    })
}

/// Parses the stored text of a default.
pub fn parse_expression(sql: &str) -> Result<ast::Expr> {
    let (script, tokens) = Script::tokenize(sql, ParseOptions::default())?;
    Cursor::new(&script, tokens).expr()
}

impl Cursor<'_> {
    fn parsed(&mut self) -> Result<Parsed> {
        let start = self.location();
        let ((statement, written), text) = (self.with_text(Self::statement)?, self.loggable_text(start));
        if !self.at_end() {
            return self.expected("the end of the statement");
        }
        Ok(Parsed { statement, text, fingerprint: xxhash_rust::xxh3::xxh3_128(written.as_bytes()) })
    }

    fn statement(&mut self) -> Result<Statement> {
        match self.peek_word() {
            "with" => self.with_statement(),
            "select" | "values" => self.select(),
            "" if self.peek() == &Token::LParen => self.select(),
            "explain" => self.explain(),
            "insert" => self.insert(),
            "update" | "delete" | "merge" => self.change(None),
            "copy" => self.copy(),
            "unload" => self.unload(),
            "offload" => self.offload(),
            "msck" => self.repair(),
            "create" => self.create(),
            "alter" => self.alter(),
            "drop" => self.drop(),
            "declare" | "fetch" | "close" | "prepare" | "execute" | "deallocate" => self.named(),
            word @ ("call" | "cancel" | "refresh" | "savepoint" | "release" | "attach" | "detach" | "desc" | "use") => {
                unsupported!("the statement {}", word.to_uppercase())
            }
            _ => self.control(),
        }
    }

    /// A query, or SELECT INTO, which is a CREATE TABLE AS.
    fn select(&mut self) -> Result<Statement> {
        let mut query = self.query()?;
        let mut first = &mut *query.body;
        while let ast::SetExpr::SetOperation { left, .. } = first {
            first = left;
        }
        let ast::SetExpr::Select(select) = first else { return Ok(Statement::Query(query)) };
        let Some(into) = select.into.take() else { return Ok(Statement::Query(query)) };
        let name = match into.targets.as_slice() {
            [ast::Expr::Identifier(name)] => vec![name.value.clone()],
            [ast::Expr::CompoundIdentifier(parts)] => parts.iter().map(|part| part.value.clone()).collect(),
            _ => bail!(Programming, "SELECT INTO takes one table name"),
        };
        Ok(Statement::CreateTable(Box::new(CreateTable {
            name,
            temporary: into.temporary,
            query: Some((Vec::new(), query)),
            ..CreateTable::default()
        })))
    }

    fn explain(&mut self) -> Result<Statement> {
        self.expect("explain")?;
        let analyze = self.words("analyze");
        self.words("verbose");
        if self.peek_word() == "explain" {
            return self.expected("a statement to explain");
        }
        Ok(Statement::Explain { analyze, statement: Box::new(self.statement()?) })
    }
}
