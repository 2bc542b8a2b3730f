//! ALTER and DROP.

use columnar::{Result, unsupported};

use super::cursor::Cursor;
use crate::statement::{Alteration, Design, ObjectKind, Statement};

impl Cursor<'_> {
    pub(super) fn alter(&mut self) -> Result<Statement> {
        self.expect("alter")?;
        if self.words("table") {
            return Ok(Statement::AlterTable(self.name()?, self.list(Self::alteration)?));
        }
        if self.words("view") {
            let name = self.name()?;
            if !matches!(self.peek_word(), "rename" | "owner") {
                return self.expected("RENAME or OWNER TO");
            }
            return Ok(Statement::AlterTable(name, vec![self.alteration()?]));
        }
        if self.words("schema") {
            let name = self.identifier()?;
            if self.words("rename to") {
                return Ok(Statement::RenameSchema { name, to: self.identifier()? });
            }
            if self.peek_word() == "quota" {
                unsupported!("a schema QUOTA");
            }
            self.expect("owner to")?;
            return self.identifier().map(|_| Statement::Permissions("ALTER SCHEMA"));
        }
        match self.one_of(&[
            ("user", "ALTER USER"),
            ("group", "ALTER GROUP"),
            ("role", "ALTER ROLE"),
            ("default privileges", "ALTER DEFAULT PRIVILEGES"),
        ]) {
            Some(tag) => {
                self.skip_statement();
                Ok(Statement::Permissions(tag))
            }
            None => self.other_object("ALTER"),
        }
    }

    fn cascade(&mut self) -> bool {
        self.one_of(&[("cascade", true), ("restrict", false)]).unwrap_or(false)
    }

    fn alteration(&mut self) -> Result<Alteration> {
        if let Some(alteration) = self.external_alteration()? {
            return Ok(alteration);
        }
        Ok(if self.words("rename to") {
            Alteration::Rename(self.identifier()?)
        } else if self.words("rename column") || self.words("rename") {
            let old = self.identifier()?;
            self.expect("to")?;
            Alteration::RenameColumn(old, self.identifier()?)
        } else if self.words("owner to") {
            self.identifier().map(|_| Alteration::Owner)?
        } else if self.words("add") {
            match if self.words("column") { None } else { self.constraint(None)? } {
                Some(constraint) => Alteration::AddConstraint(constraint),
                None => Alteration::AddColumn(Box::new(self.column_definition()?)),
            }
        } else if self.words("drop constraint") {
            Alteration::DropConstraint { name: self.identifier()?, cascade: self.cascade() }
        } else if self.words("drop column") || self.words("drop") {
            Alteration::DropColumn { name: self.identifier()?, cascade: self.cascade() }
        } else if self.words("append from") {
            Alteration::Append {
                source: self.name()?,
                ignore_extra: self.words("ignoreextra"),
                fill_target: self.words("filltarget"),
            }
        } else if self.words("row level security") {
            unsupported!("ALTER TABLE ... ROW LEVEL SECURITY")
        } else {
            self.expect("alter")?;
            let mut design = Design::default();
            while self.design_clause(&mut design)? {}
            if design.style.is_some() || design.dist_key.is_some() || design.sort.is_some() || design.encode_auto {
                return Ok(Alteration::Design(design));
            }
            self.words("column");
            let column = self.identifier()?;
            match self.expect_one_of(&[("type", true), ("encode", false)])? {
                true => Alteration::ColumnType(column, self.column_type()?),
                false => Alteration::ColumnEncoding(column, self.encoding()?),
            }
        })
    }

    pub(super) fn drop(&mut self) -> Result<Statement> {
        self.expect("drop")?;
        if let Some(tag) = self.one_of(&[("user", "DROP USER"), ("group", "DROP GROUP"), ("role", "DROP ROLE")]) {
            self.skip_statement();
            return Ok(Statement::Permissions(tag));
        }
        let Some(kind) =
            self.one_of(&[("table", ObjectKind::Table), ("view", ObjectKind::View), ("schema", ObjectKind::Schema)])
        else {
            return self.other_object("DROP");
        };
        let (if_exists, names) = (self.words("if exists"), self.list(Self::name)?);
        let (cascade, with_database) = (self.cascade(), self.words("drop external database"));
        Ok(Statement::Drop { kind, names, if_exists, cascade: cascade | self.cascade(), with_database })
    }
}
