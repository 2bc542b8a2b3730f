//! COPY, UNLOAD and OFFLOAD. What their options mean is the warehouse's concern.

use columnar::{Result, bail, suggestion, unsupported};
use sqlparser::tokenizer::Token;

use super::cursor::Cursor;
use crate::ast;
use crate::statement::{Copy, Offload, Options, Statement, Unload};

#[derive(Clone, Copy)]
enum Takes {
    Nothing,
    Text,
    /// Text, or else this.
    TextOr(&'static str),
    Number,
    /// One of these words, or else the first.
    Word(&'static [&'static str]),
    /// Megabytes, or a number with MB or GB; kept as bytes.
    Size,
    /// Not supported.
    Refused,
}

use Takes::*;

const SWITCH: Takes = Word(&["on", "true", "off", "false", "preset"]);

const SHARED: &[(&str, Takes)] = &[
    ("iam_role", Text),
    ("credentials", Text),
    ("access_key_id", Text),
    ("secret_access_key", Text),
    ("session_token", Text),
    ("region", Text),
    ("master_symmetric_key", Refused),
    ("csv", Nothing),
    ("parquet", Nothing),
    ("fixedwidth", Text),
    ("delimiter", Text),
    ("gzip", Nothing),
    ("bzip2", Nothing),
    ("zstd", Nothing),
    ("null", Text),
    ("escape", Nothing),
];

const COPY: &[(&str, Takes)] = &[
    ("manifest", Nothing),
    ("json", TextOr("auto")),
    ("avro", TextOr("auto")),
    ("orc", Nothing),
    ("quote", Text),
    ("emptyasnull", Nothing),
    ("blanksasnull", Nothing),
    ("ignoreheader", Number),
    ("ignoreblanklines", Nothing),
    ("fillrecord", Nothing),
    ("truncatecolumns", Nothing),
    ("trimblanks", Nothing),
    ("roundec", Nothing),
    ("removequotes", Nothing),
    ("acceptinvchars", TextOr("?")),
    ("dateformat", Text),
    ("timeformat", Text),
    ("acceptanydate", Nothing),
    ("encoding", Word(&["", "utf8", "utf16", "utf16le", "utf16be", "iso88591"])),
    ("explicit_ids", Nothing),
    ("maxerror", Number),
    ("ignoreallerrors", Nothing),
    ("noload", Nothing),
    ("compupdate", SWITCH),
    ("comprows", Number),
    ("statupdate", SWITCH),
    ("shapefile", Refused),
    ("lzop", Refused),
    ("encrypted", Refused),
    ("ssh", Refused),
    ("readratio", Refused),
];

const UNLOAD: &[(&str, Takes)] = &[
    ("manifest", Word(&["", "verbose"])),
    ("json", Nothing),
    ("header", Nothing),
    ("addquotes", Nothing),
    ("allowoverwrite", Nothing),
    ("cleanpath", Nothing),
    ("parallel", SWITCH),
    ("maxfilesize", Size),
    ("rowgroupsize", Size),
    ("extension", Text),
    ("encrypted", Word(&["", "auto"])),
    ("kms_key_id", Text),
];

impl Cursor<'_> {
    fn option(&mut self, options: &mut Options, own: &[(&'static str, Takes)]) -> Result<()> {
        // These say nothing that is not already so.
        if ["with", "format as", "format", "iam_role default"].iter().any(|phrase| self.words(phrase)) {
            return Ok(());
        }
        let (verb, known) = (options.verb, SHARED.iter().chain(own));
        let Some(&(name, takes)) = known.clone().find(|(name, _)| self.words(name)) else {
            let near = suggestion(self.peek_word(), known.map(|(name, _)| name.to_uppercase()));
            let article = if verb == "COPY" { "a" } else { "an" };
            return self
                .expected(&format!("{article} {verb} option"))
                .map_err(|cause| cause.reworded(|text| text.replacen('\n', &format!("{near}\n"), 1)));
        };
        if options.has(name) {
            bail!(Programming, "the {verb} option {} is given twice", name.to_uppercase());
        }
        self.words("as");
        let value = match takes {
            Nothing => String::new(),
            Text => self.string()?,
            TextOr(default) => self.optional_string().unwrap_or(default.into()),
            Number => self.number::<u32>()?.to_string(),
            Word(words) => {
                words.iter().find(|word| !word.is_empty() && self.words(word)).unwrap_or(&words[0]).to_string()
            }
            Size => (self.number::<f64>()?
                * self.one_of(&[("mb", 1.0), ("gb", 1024.0)]).unwrap_or(1.0)
                * f64::from(1 << 20))
            .round()
            .to_string(),
            Refused => unsupported!("the {verb} option {}", name.to_uppercase()),
        };
        options.values.push((name, value));
        Ok(())
    }

    pub(super) fn copy(&mut self) -> Result<Statement> {
        self.expect("copy")?;
        let named = (self.peek() != &Token::LParen)
            .then(|| Ok::<_, columnar::Error>((self.name()?, self.optional_columns()?)))
            .transpose()?;
        let Some((table, columns)) = named.filter(|_| self.peek_word() != "to" && self.word_at(1) != "stdin") else {
            columnar::unsupported!(
                "COPY FROM STDIN or COPY TO, which Redshift lacks too (load a file, or use INSERT or UNLOAD),"
            );
        };
        self.expect("from")?;
        let (source, mut options) = (self.string()?, Options { verb: "COPY", values: Vec::new() });
        while !self.at_end() {
            self.option(&mut options, COPY)?;
        }
        Ok(Statement::Copy(Box::new(Copy { table, columns, source, options })))
    }

    pub(super) fn unload(&mut self) -> Result<Statement> {
        self.expect("unload")?;
        self.expect_token(&Token::LParen)?;
        let query = self.string()?;
        self.expect_token(&Token::RParen)?;
        self.expect("to")?;
        let options = Options { verb: "UNLOAD", values: Vec::new() };
        let mut unload =
            Unload { query, prefix: self.string()?, partition_by: Vec::new(), includes_keys: false, options };
        while !self.at_end() {
            if unload.partition_by.is_empty() && self.words("partition by") {
                (unload.partition_by, unload.includes_keys) =
                    (self.parenthesized(Self::identifier)?, self.words("include"));
            } else {
                self.option(&mut unload.options, UNLOAD)?;
            }
        }
        Ok(Statement::Unload(Box::new(unload)))
    }

    pub(super) fn offload(&mut self) -> Result<Statement> {
        self.expect("offload")?;
        let table = self.name()?;
        self.expect("to")?;
        let location = self.string()?;
        let key = |cursor: &mut Self| match cursor.expr()? {
            value if cursor.words("as") => Ok((cursor.identifier()?, value)),
            ast::Expr::Identifier(column) => Ok((column.value.clone(), ast::Expr::Identifier(column))),
            _ => cursor.expected("AS and a name for the expression"),
        };
        let partition_by = self.words("partition by").then(|| self.parenthesized(key)).transpose()?.unwrap_or_default();
        let condition = self.words("where").then(|| self.expr()).transpose()?;
        Ok(Statement::Offload(Box::new(Offload { table, location, partition_by, condition })))
    }
}
