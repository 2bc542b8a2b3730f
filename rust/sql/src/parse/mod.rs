//! Splits a script into statements and parses them. sqlparser reads queries and expressions; the rest is read here.

mod alter;
mod control;
mod copy;
mod create;
mod cursor;
mod dml;
mod tokens;

use columnar::{Result, bail, unsupported};
use cursor::Cursor;
use sqlparser::tokenizer::Token;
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
        let start = cursor.location();
        let (statement, text) = (cursor.statement()?, cursor.loggable_text(start));
        if !cursor.at_end() {
            return cursor.expected("the end of the statement");
        }
        statements.push(Parsed { statement, text });
    }
}

/// Parses the stored text of a view.
pub fn parse_query(sql: &str, case_sensitive: bool) -> Result<Box<ast::Query>> {
    let (script, tokens) = Script::tokenize(sql, ParseOptions { case_sensitive, parameters: None })?;
    Cursor::new(&script, tokens).query()
}

/// Parses the stored text of a default.
pub fn parse_expression(sql: &str) -> Result<ast::Expr> {
    let (script, tokens) = Script::tokenize(sql, ParseOptions::default())?;
    Cursor::new(&script, tokens).expr()
}

impl Cursor<'_> {
    fn statement(&mut self) -> Result<Statement> {
        match self.peek_word() {
            "with" => self.with_statement(),
            "select" | "values" => self.select(),
            "" if self.peek() == &Token::LParen => self.select(),
            "explain" => self.explain(),
            "insert" => self.insert(),
            "update" | "delete" | "merge" => self.change(None),
            "copy" => self.copy(),
            "create" => self.create(),
            "alter" => self.alter(),
            "drop" => self.drop(),
            word @ ("unload" | "call" | "declare" | "fetch" | "close" | "prepare" | "execute" | "deallocate"
            | "cancel" | "refresh" | "msck" | "savepoint" | "release" | "attach" | "detach" | "desc"
            | "use") => unsupported!("the statement {}", word.to_uppercase()),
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
