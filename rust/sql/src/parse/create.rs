//! CREATE.

use columnar::{Result, bail, unsupported};
use sqlparser::tokenizer::Token;

use super::cursor::Cursor;
use crate::statement::*;

impl Cursor<'_> {
    pub(super) fn create(&mut self) -> Result<Statement> {
        self.expect("create")?;
        let or_replace = self.words("or replace");
        self.words("local");
        let temporary = self.words("temporary") || self.words("temp");
        if self.words("view") {
            let (name, columns) = (self.name()?, self.optional_columns()?);
            self.expect("as")?;
            let (_, query) = self.with_text(Self::query)?;
            Ok(Statement::CreateView(CreateView {
                name,
                or_replace,
                temporary,
                columns,
                query,
                late_binding: self.words("with no schema binding"),
            }))
        } else if !or_replace && self.words("table") {
            self.create_table(temporary)
        } else if (or_replace || temporary)
            && (matches!(self.peek_word(), "table" | "schema")
                || matches!((self.peek_word(), self.word_at(1)), ("external", "table" | "schema")))
        {
            self.expected(if or_replace { "VIEW" } else { "TABLE or VIEW" })
        } else if self.words("external table") {
            self.external_table()
        } else if let Some(external) = self.one_of(&[("schema", false), ("external schema", true)]) {
            self.create_schema(external)
        } else if let Some(tag) =
            self.one_of(&[("user", "CREATE USER"), ("group", "CREATE GROUP"), ("role", "CREATE ROLE")])
        {
            self.skip_statement();
            Ok(Statement::Permissions(tag))
        } else {
            self.other_object("CREATE")
        }
    }

    /// Refuses a statement about a kind of object that we lack.
    pub(super) fn other_object(&self, verb: &str) -> Result<Statement> {
        match self.peek_word() {
            kind @ ("materialized" | "external" | "masking" | "rls" | "identity") => {
                unsupported!("{verb} {} {}", kind.to_uppercase(), self.word_at(1).to_uppercase())
            }
            kind @ ("function" | "procedure" | "database" | "datashare" | "library" | "model" | "system" | "index"
            | "unique" | "sequence" | "trigger" | "type" | "domain" | "extension" | "rule") => {
                unsupported!("{verb} {}", kind.to_uppercase())
            }

            _ => self.expected("TABLE, VIEW or SCHEMA"),
        }
    }

    fn create_schema(&mut self, external: bool) -> Result<Statement> {
        let if_not_exists = self.words("if not exists");
        self.words("authorization");
        let name = self.identifier()?;
        if !external {
            self.words("authorization").then(|| self.identifier()).transpose()?;
            if self.words("quota") && !self.words("unlimited") {
                unsupported!("a schema QUOTA");
            }
            return Ok(Statement::CreateSchema { name, if_not_exists, external: None });
        }
        Ok(Statement::CreateSchema { name, if_not_exists, external: Some(self.external_schema()?) })
    }

    fn create_table(&mut self, temporary: bool) -> Result<Statement> {
        let mut table = CreateTable {
            temporary,
            if_not_exists: self.words("if not exists"),
            name: self.name()?,
            ..CreateTable::default()
        };
        let names = self.optional_columns()?;
        if names.is_empty() && self.peek() == &Token::LParen {
            table.elements = self.parenthesized(Self::element)?;
        }
        while self.design_clause(&mut table.design)? {}
        if table.elements.is_empty() {
            self.expect("as")?;
            table.query = Some((names, self.query()?));
        }
        Ok(Statement::CreateTable(Box::new(table)))
    }

    /// Reads one clause about distribution, sorting, encoding or backup, if one comes next.
    pub(super) fn design_clause(&mut self, design: &mut Design) -> Result<bool> {
        fn set<T>(slot: &mut Option<T>, value: T, clause: &str) -> Result<bool> {
            if slot.replace(value).is_some() {
                Err(columnar::error!(Programming, "{clause} is given more than once"))
            } else {
                Ok(true)
            }
        }
        let key_column = |cursor: &mut Self| {
            if let Token::Number(..) = cursor.peek() {
                Ok(cursor.number::<u32>()?.to_string())
            } else {
                cursor.identifier()
            }
        };
        if self.words("diststyle") {
            let styles = [
                ("auto", DistStyle::Auto),
                ("even", DistStyle::Even),
                ("key", DistStyle::Key),
                ("all", DistStyle::All),
            ];
            set(&mut design.style, self.expect_one_of(&styles)?, "DISTSTYLE")
        } else if self.words("distkey") {
            let columns =
                if self.peek() == &Token::LParen { self.parenthesized(key_column)? } else { vec![self.identifier()?] };
            columns.into_iter().try_fold(true, |_, column| set(&mut design.dist_key, column, "a DISTKEY column"))
        } else if let Some(interleaved) =
            self.one_of(&[("sortkey", false), ("compound sortkey", false), ("interleaved sortkey", true)])
        {
            let sorting = match self.one_of(&[("auto", true), ("none", false)]) {
                Some(true) => Sorting::Auto,
                Some(false) => Sorting::Key { columns: Vec::new(), interleaved: false },
                None => Sorting::Key { columns: self.parenthesized(key_column)?, interleaved },
            };
            set(&mut design.sort, sorting, "SORTKEY")
        } else if self.words("backup") {
            set(&mut design.backup, self.expect_one_of(&[("yes", true), ("no", false)])?, "BACKUP")
        } else {
            let found = self.words("encode auto");
            design.encode_auto |= found;
            Ok(found)
        }
    }

    fn element(&mut self) -> Result<Element> {
        if self.words("like") {
            let parent = self.name()?;
            return Ok(Element::Like {
                parent,
                defaults: self.one_of(&[("including defaults", true), ("excluding defaults", false)]).unwrap_or(false),
            });
        }
        Ok(match self.constraint(None)? {
            Some(constraint) => Element::Constraint(constraint),
            None => Element::Column(self.column_definition()?),
        })
    }

    /// A constraint of the table, or of `column`.
    pub(super) fn constraint(&mut self, column: Option<&str>) -> Result<Option<Constraint>> {
        let name = self.words("constraint").then(|| self.identifier()).transpose()?;
        let columns = |cursor: &mut Self| {
            column.map_or_else(|| cursor.parenthesized(Self::identifier), |column| Ok(vec![column.into()]))
        };
        if let Some(kind) =
            self.one_of(&[("primary key", ConstraintKind::PrimaryKey), ("unique", ConstraintKind::Unique)])
        {
            return Ok(Some(Constraint { name, columns: columns(self)?, kind }));
        }
        if self.words("foreign key") || column.is_some() && self.peek_word() == "references" {
            let columns = columns(self)?;
            self.expect("references")?;
            return Ok(Some(Constraint {
                name,
                columns,
                kind: ConstraintKind::ForeignKey(self.name()?, self.optional_columns()?),
            }));
        }
        if self.peek_word() == "check" {
            unsupported!("a CHECK constraint, which Redshift lacks too,");
        }
        Ok(None)
    }

    pub(super) fn column_definition(&mut self) -> Result<ColumnDefinition> {
        let (name, ty) = (self.identifier()?, self.column_type()?);
        let (default, identity, encoding, constraints) = Default::default();
        let mut column = ColumnDefinition {
            name,
            ty,
            default,
            identity,
            encoding,
            dist_key: false,
            sort_key: false,
            caseless: false,
            not_null: false,
            constraints,
        };
        loop {
            if let Some(constraint) = self.constraint(Some(&column.name))? {
                column.constraints.push(constraint);
            } else if self.words("default") {
                column.default = Some(self.with_text(Self::default_expr)?.1);
            } else if let Some(accepts_values) =
                self.one_of(&[("identity", false), ("generated by default as identity", true)])
            {
                let numbers =
                    if self.peek() == &Token::LParen { self.parenthesized(Self::number)? } else { vec![1, 1] };
                let &[seed, step] = numbers.as_slice() else { bail!(Programming, "IDENTITY takes a seed and a step") };
                column.identity = Some(Identity { seed, step, accepts_values });
            } else if self.words("encode") {
                column.encoding = Some(self.encoding()?);
            } else if self.words("distkey") {
                column.dist_key = true;
            } else if self.words("sortkey") {
                column.sort_key = true;
            } else if self.words("collate") {
                column.caseless = self.expect_one_of(&[
                    ("case_insensitive", true),
                    ("ci", true),
                    ("case_sensitive", false),
                    ("cs", false),
                ])?;
            } else if let Some(not_null) = self.one_of(&[("not null", true), ("null", false)]) {
                column.not_null = not_null;
            } else {
                return Ok(column);
            }
        }
    }

    pub(super) fn encoding(&mut self) -> Result<String> {
        self.optional_string().map_or_else(|| self.identifier(), |name| Ok(name.to_ascii_lowercase()))
    }

    pub(super) fn properties(&mut self) -> Result<Vec<(String, String)>> {
        self.parenthesized(|cursor| {
            let key = cursor.string()?;
            cursor.expect_token(&Token::Eq)?;
            Ok((key, cursor.string()?))
        })
    }
}
