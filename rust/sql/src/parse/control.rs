//! Transactions, settings, upkeep and other short statements.

use columnar::{Result, bail, unsupported};
use sqlparser::tokenizer::Token;

use super::cursor::Cursor;
use crate::statement::{Name, ObjectKind, Statement, VacuumKind};

impl Cursor<'_> {
    pub(super) fn control(&mut self) -> Result<Statement> {
        let verb = self.peek_word().to_owned();
        let parse = match verb.as_str() {
            "begin" | "start" => Self::begin,
            "commit" | "end" => |cursor: &mut Self| cursor.end_transaction(Statement::Commit),
            "rollback" | "abort" => |cursor: &mut Self| cursor.end_transaction(Statement::Rollback),
            "set" => Self::set,
            "reset" => {
                |cursor: &mut Self| Ok(Statement::Set { name: cursor.setting()?, values: Vec::new(), local: false })
            }
            "show" => Self::show,
            "truncate" => |cursor: &mut Self| Ok(Statement::Truncate((cursor.words("table"), cursor.name()?).1)),
            "lock" => |cursor: &mut Self| Ok(Statement::Lock((cursor.words("table"), cursor.list(Self::name)?).1)),
            "comment" => Self::comment,
            "vacuum" => Self::vacuum,
            "analyze" | "analyse" => Self::analyze,
            "grant" | "revoke" => {
                self.skip_statement();
                return Ok(Statement::Permissions(if verb == "grant" { "GRANT" } else { "REVOKE" }));
            }
            _ => return self.expected("a statement"),
        };
        self.skip();
        parse(self)
    }

    fn begin(&mut self) -> Result<Statement> {
        self.one_of(&[("work", ()), ("transaction", ())]);
        let mut read_only = false;
        while !self.at_end() {
            if self.words("isolation level") {
                // All four are serializable.
                self.expect_one_of(
                    &["serializable", "read uncommitted", "read committed", "repeatable read"].map(|level| (level, ())),
                )?;
            } else if !self.token(&Token::Comma) {
                read_only = self.expect_one_of(&[("read only", true), ("read write", false)])?;
            }
        }
        Ok(Statement::Begin { read_only })
    }

    fn end_transaction(&mut self, statement: Statement) -> Result<Statement> {
        self.one_of(&[("work", ()), ("transaction", ())]);
        Ok(statement)
    }

    fn setting(&mut self) -> Result<String> {
        match self.one_of(&[("time zone", "timezone"), ("transaction isolation level", "transaction_isolation")]) {
            Some(name) => Ok(name.into()),
            None => Ok(self.name()?.join(".")),
        }
    }

    fn set(&mut self) -> Result<Statement> {
        if self.words("session authorization") || self.words("local session authorization") {
            self.skip_statement();
            return Ok(Statement::Permissions("SET"));
        }
        if self.words("session characteristics as") || self.peek_word() == "transaction" {
            return match self.begin()? {
                Statement::Begin { read_only: false } => Ok(Statement::Permissions("SET")),
                _ => unsupported!("READ ONLY anywhere but in BEGIN"),
            };
        }
        let local = self.one_of(&[("local", true), ("session", false)]).unwrap_or(false);
        let name = self.setting()?;
        if !self.words("to") && !self.token(&Token::Eq) && name != "timezone" {
            return self.expected("TO or =");
        }
        let value = |cursor: &mut Self| {
            let sign = if cursor.token(&Token::Minus) { "-" } else { "" };
            let value = cursor.take(|token| match token {
                Token::Word(word) => Some(word.value.clone()),
                Token::SingleQuotedString(text) | Token::Number(text, _) => Some(format!("{sign}{text}")),
                _ => None,
            });
            value.map_or_else(|| cursor.expected("a value"), Ok)
        };
        let values = if self.words("default") { Vec::new() } else { self.list(value)? };
        Ok(Statement::Set { name, values, local })
    }

    fn show(&mut self) -> Result<Statement> {
        if ["table", "tables", "view", "columns", "schemas", "databases", "external", "procedure", "grants", "model"]
            .contains(&self.peek_word())
        {
            unsupported!("SHOW {}", self.peek_word().to_uppercase());
        }
        self.setting().map(Statement::Show)
    }

    fn comment(&mut self) -> Result<Statement> {
        use ObjectKind::*;
        self.expect("on")?;
        let kind = self.expect_one_of(&[
            ("table", Table),
            ("view", View),
            ("column", Column),
            ("schema", Schema),
            ("constraint", Constraint),
            ("database", Database),
        ])?;
        let mut name = self.name()?;
        if kind == Constraint {
            self.expect("on")?;
            name = [self.name()?, name].concat();
        }
        self.expect("is")?;
        Ok(Statement::Comment { kind, name, text: if self.words("null") { None } else { Some(self.string()?) } })
    }

    fn optional_table(&mut self, unless: &[&str]) -> Result<Option<Name>> {
        (!self.at_end() && !unless.contains(&self.peek_word())).then(|| self.name()).transpose()
    }

    fn vacuum(&mut self) -> Result<Statement> {
        use VacuumKind::*;
        let kinds = [
            ("full", Full),
            ("sort only", SortOnly),
            ("delete only", DeleteOnly),
            ("reindex", Reindex),
            ("recluster", Recluster),
        ];
        let (kind, table) = (self.one_of(&kinds).unwrap_or(Full), self.optional_table(&["to", "boost"])?);
        let threshold = self
            .words("to")
            .then(|| self.number().and_then(|percent| self.expect("percent").map(|()| percent)))
            .transpose()?;
        let boost = self.words("boost");
        if table.is_none() && (threshold.is_some() || boost || matches!(kind, Reindex | Recluster)) {
            bail!(Programming, "VACUUM needs a table name with REINDEX, RECLUSTER, TO ... PERCENT or BOOST");
        } else if threshold.is_some() && matches!(kind, Reindex | Recluster) || boost && kind == Reindex {
            bail!(
                Programming,
                "VACUUM REINDEX takes neither TO ... PERCENT nor BOOST, and VACUUM RECLUSTER takes no TO ... PERCENT"
            );
        } else if threshold.is_some_and(|percent| percent > 100) {
            bail!(Programming, "the threshold of VACUUM must be between 0 and 100 percent");
        }
        Ok(Statement::Vacuum { kind, table, threshold })
    }

    fn analyze(&mut self) -> Result<Statement> {
        let compression = self.words("compression");
        self.words("verbose");
        let (table, columns) = (self.optional_table(&["predicate", "all", "comprows"])?, self.optional_columns()?);
        if compression {
            return Ok(Statement::AnalyzeCompression {
                table,
                columns,
                rows: self.words("comprows").then(|| self.number()).transpose()?,
            });
        }
        // Analyzing every column covers the predicate columns.
        self.one_of(&[("predicate columns", ()), ("all columns", ())]);
        Ok(Statement::Analyze { table, columns })
    }
}
