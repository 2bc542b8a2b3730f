//! INSERT, UPDATE, DELETE and MERGE.

use columnar::{Result, bail, unsupported};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use super::cursor::Cursor;
use crate::ast::{self, helpers::attached_token::AttachedToken};
use crate::statement::{Action, Assignments, Change, Insert, Statement};

impl Cursor<'_> {
    pub(super) fn with_statement(&mut self) -> Result<Statement> {
        if !self.with_clause_precedes(&["update", "delete", "merge"]) {
            return self.select();
        }
        self.expect("with")?;
        let recursive = self.words("recursive");
        let cte_tables = self.list(|cursor| cursor.delegate(Parser::parse_cte))?;
        self.change(Some(ast::With { with_token: AttachedToken::empty(), recursive, cte_tables }))
    }

    pub(super) fn insert(&mut self) -> Result<Statement> {
        self.expect("insert into")?;
        let (table, columns) = (self.name()?, self.optional_columns()?);
        let source = if self.words("default values") { None } else { Some(self.query()?) };
        Ok(Statement::Insert(Insert { table, columns, source }))
    }

    pub(super) fn change(&mut self, with: Option<ast::With>) -> Result<Statement> {
        let verb = self.expect_one_of(&[
            ("update", "update"),
            ("delete from", "delete"),
            ("delete", "delete"),
            ("merge into", "merge"),
        ])?;
        let table = self.name()?;
        let aliased = self.words("as")
            || matches!(self.peek(), Token::Word(_)) && !["set", "using", "where"].contains(&self.peek_word());
        let alias = aliased.then(|| self.identifier()).transpose()?;
        let assignments = (verb == "update").then(|| self.assignments()).transpose()?;
        let (from, condition, action) = if verb == "merge" {
            self.expect("using")?;
            let relation = self.delegate(Parser::parse_table_factor)?;
            self.expect("on")?;
            (vec![ast::TableWithJoins { relation, joins: Vec::new() }], Some(self.expr()?), self.merge_action()?)
        } else {
            let joined = self.words(if verb == "update" { "from" } else { "using" });
            let from =
                if joined { self.list(|cursor| cursor.delegate(Parser::parse_table_and_joins))? } else { Vec::new() };
            (
                from,
                self.words("where").then(|| self.expr()).transpose()?,
                assignments.map_or(Action::Delete, Action::Update),
            )
        };
        Ok(Statement::Change(Box::new(Change { with, table, alias, from, condition, action })))
    }

    fn assignments(&mut self) -> Result<Assignments> {
        self.expect("set")?;
        self.list(|cursor| {
            let column = cursor.identifier()?;
            if cursor.peek() == &Token::Period {
                bail!(Programming, "the target of SET is a column of the table, without \"{column}.\" before it");
            }
            cursor.expect_token(&Token::Eq)?;
            Ok((column, cursor.expr()?))
        })
    }

    fn merge_action(&mut self) -> Result<Action> {
        if self.words("remove duplicates") {
            return Ok(Action::Replace);
        }
        let (mut matched, mut unmatched) = (None, None);
        while matched.is_none() || unmatched.is_none() {
            if matched.is_none() && self.words("when matched then") {
                let updates = self.expect_one_of(&[("update", true), ("delete", false)])?;
                matched = Some(updates.then(|| self.assignments()).transpose()?);
            } else if unmatched.is_none() && self.words("when not matched then insert") {
                let columns = self.optional_columns()?;
                self.expect("values")?;
                unmatched = Some((columns, self.parenthesized(Self::expr)?));
            } else if self.words("when matched and") || self.words("when not matched and") {
                unsupported!("a condition on a branch of MERGE");
            } else {
                return self.expected(if matched.is_none() {
                    "WHEN MATCHED THEN"
                } else {
                    "WHEN NOT MATCHED THEN INSERT"
                });
            }
        }
        let (columns, values) = unmatched.unwrap_or_default();
        Ok(Action::Merge { update: matched.flatten(), columns, values })
    }
}
