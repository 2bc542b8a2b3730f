//! Prepared statements and cursors.

use columnar::{Result, bail, unsupported};
use sqlparser::tokenizer::Token;

use super::cursor::Cursor;
use crate::statement::{Named, Statement};

impl Cursor<'_> {
    pub(super) fn named(&mut self) -> Result<Statement> {
        let verb = self.peek_word().to_owned();
        self.skip();
        Ok(Statement::Named(match verb.as_str() {
            "prepare" => {
                let name = self.identifier()?;
                let types =
                    if self.peek() == &Token::LParen { self.parenthesized(Self::column_type)? } else { Vec::new() };
                self.expect("as")?;
                Named::Prepare { name, types, body: self.body(&["insert", "update", "delete", "merge"])? }
            }
            "execute" => {
                let name = self.identifier()?;
                Named::Execute(
                    name,
                    if self.peek() == &Token::LParen { self.parenthesized(Self::expr)? } else { Vec::new() },
                )
            }
            "deallocate" => Named::Deallocate((self.words("prepare"), self.name_or_all()?).1),
            "declare" => {
                let name = self.identifier()?;
                self.words("no scroll");
                self.expect("cursor")?;
                self.words("without hold");
                self.expect("for")?;
                Named::Declare(name, self.body(&[])?)
            }
            "fetch" => {
                if ["prior", "first", "last", "absolute", "relative", "backward"].contains(&self.peek_word()) {
                    unsupported!("FETCH {}", self.peek_word().to_uppercase());
                }
                self.one_of(&[("next", ()), ("forward", ())]);
                let rows = match self.peek() {
                    Token::Number(..) => self.number()?,
                    _ => self.one_of(&[("all", usize::MAX)]).unwrap_or(1),
                };
                self.one_of(&[("from", ()), ("in", ())]);
                Named::Fetch(self.identifier()?, rows)
            }
            _ => Named::Close(self.name_or_all()?),
        }))
    }

    fn name_or_all(&mut self) -> Result<Option<String>> {
        (!self.words("all")).then(|| self.identifier()).transpose()
    }

    /// A query, or a statement that starts with one of `verbs`.
    fn body(&mut self, verbs: &[&str]) -> Result<std::sync::Arc<super::Parsed>> {
        if !["", "select", "with", "values"].iter().chain(verbs).any(|verb| *verb == self.peek_word()) {
            return self.expected("a query");
        }
        let body = self.parsed()?;
        if verbs.is_empty() && !matches!(body.statement, Statement::Query(_)) {
            bail!(Programming, "a cursor is for a query");
        }
        Ok(body.into())
    }
}
