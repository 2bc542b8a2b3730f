//! External schemas, tables and partitions.

use columnar::{Field, Result, unsupported};
use sqlparser::tokenizer::Token;

use super::cursor::Cursor;
use crate::statement::{Alteration, CreateExternalTable, ExternalSchema, PartitionSpec, Statement, Storage};
use crate::types::parse_external_type;

impl Cursor<'_> {
    pub(super) fn external_schema(&mut self) -> Result<ExternalSchema> {
        self.expect("from")?;
        if !self.words("data catalog") && self.peek_word() != "database" {
            unsupported!("an external schema from {}", self.peek_word().to_uppercase());
        }
        self.expect("database")?;
        let mut schema = ExternalSchema { database: self.string()?, ..ExternalSchema::default() };
        let role = |cursor: &mut Self| if cursor.words("default") { Ok("default".into()) } else { cursor.string() };
        while !self.at_end() {
            if self.words("region") {
                schema.region = Some(self.string()?);
            } else if self.words("iam_role") {
                schema.role = Some(role(self)?);
            } else if self.words("catalog_role") {
                schema.catalog_role = Some(role(self)?);
            } else if self.words("catalog_id") {
                schema.catalog_id = Some(self.string()?);
            } else {
                self.expect("create external database if not exists")?;
                schema.creates_database = true;
            }
        }
        Ok(schema)
    }

    /// Whether a nested type, or one that only Hive has a name for, comes next.
    pub(super) fn has_external_type(&self, ahead: usize) -> bool {
        ["struct", "array", "map", "string", "tinyint"].contains(&self.word_at(ahead))
    }

    pub(super) fn external_column(&mut self) -> Result<Field> {
        let name = self.identifier()?;
        let skip_type = |cursor: &mut Self| {
            let mut depth = 0;
            while !cursor.at_end()
                && !(depth <= 0
                    && (matches!(cursor.peek(), Token::Comma | Token::RParen) || cursor.peek_word() == "comment"))
            {
                let text = cursor.peek().to_string();
                depth += text.matches(['(', '<']).count() as isize - text.matches([')', '>']).count() as isize;
                cursor.skip();
            }
            Ok(())
        };
        let field = parse_external_type(&name, &self.with_text(skip_type)?.1, false)?;
        self.words("comment").then(|| self.string()).transpose()?;
        Ok(field)
    }

    fn storage(&mut self) -> Result<Storage> {
        if !self.words("inputformat") {
            return self.identifier().map(Storage::Named);
        }
        let input = self.string()?;
        self.expect("outputformat")?;
        Ok(Storage::Classes { input, output: self.string()? })
    }

    pub(super) fn external_table(&mut self) -> Result<Statement> {
        let mut table = CreateExternalTable {
            if_not_exists: self.words("if not exists"),
            name: self.name()?,
            ..Default::default()
        };
        if self.peek() == &Token::LParen {
            table.columns = self.parenthesized(Self::external_column)?;
        }
        if self.words("partitioned by") {
            table.key_names = self.optional_columns()?;
            if table.key_names.is_empty() {
                table.keys = self.parenthesized(Self::external_column)?;
            }
        }
        if self.words("row format delimited") {
            let clauses = [
                ("fields terminated by", "field.delim"),
                ("lines terminated by", "line.delim"),
                ("escaped by", "escape.delim"),
                ("null defined as", "serialization.null.format"),
            ];
            while let Some(key) = self.one_of(&clauses) {
                table.serde_properties.push((key.into(), self.string()?));
            }
        } else if self.words("row format serde") {
            table.serde = Some(self.string()?);
            table.serde_properties =
                self.words("with serdeproperties").then(|| self.properties()).transpose()?.unwrap_or_default();
        }
        table.storage = self.words("stored as").then(|| self.storage()).transpose()?;
        self.expect("location")?;
        table.location = self.string()?;
        if self.words("table properties") || self.words("tblproperties") {
            table.properties = self.properties()?;
        }
        table.query = self.words("as").then(|| self.query()).transpose()?;
        Ok(Statement::CreateExternalTable(Box::new(table)))
    }

    fn partition_spec(&mut self) -> Result<PartitionSpec> {
        self.expect("partition")?;
        self.parenthesized(|cursor| {
            let key = cursor.identifier()?;
            cursor.expect_token(&Token::Eq)?;
            Ok((key, cursor.expr()?))
        })
    }

    /// A change that only an external table takes, if one comes next.
    pub(super) fn external_alteration(&mut self) -> Result<Option<Alteration>> {
        let is_partition =
            |cursor: &Self, ahead| cursor.word_at(ahead) == "partition" && cursor.peek_nth(ahead + 1) == &Token::LParen;
        Ok(Some(if (is_partition(self, 1) || is_partition(self, 4)) && self.words("add") {
            let (if_not_exists, mut partitions) = (self.words("if not exists"), Vec::new());
            while partitions.is_empty() || is_partition(self, 0) {
                partitions.push((self.partition_spec()?, self.words("location").then(|| self.string()).transpose()?));
            }
            Alteration::AddPartitions { if_not_exists, partitions }
        } else if (is_partition(self, 1) || is_partition(self, 3)) && self.words("drop") {
            Alteration::DropPartitions {
                if_exists: self.words("if exists"),
                partitions: self.list(Self::partition_spec)?,
            }
        } else if is_partition(self, 0) {
            let partition = self.partition_spec()?;
            self.expect("set location")?;
            Alteration::MovePartition(partition, self.string()?)
        } else if self.words("set location") {
            Alteration::SetLocation(self.string()?)
        } else if self.words("set table properties") {
            Alteration::SetProperties(self.properties()?)
        } else if self.words("set file format") {
            Alteration::SetFormat(self.storage()?)
        } else if self.word_at(1) == "column" && self.has_external_type(3) && self.words("add column")
            || self.has_external_type(2) && self.words("add")
        {
            Alteration::AddExternalColumn(self.external_column()?)
        } else {
            return Ok(None);
        }))
    }

    pub(super) fn repair(&mut self) -> Result<Statement> {
        self.expect("msck repair table")?;
        Ok(Statement::AlterTable(self.name()?, vec![Alteration::DiscoverPartitions]))
    }
}
