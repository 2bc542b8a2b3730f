//! COPY. What its options mean is the warehouse's concern.

use columnar::{Result, bail, unsupported};

use super::cursor::Cursor;
use crate::statement::{Copy, Statement};

#[derive(Clone, Copy)]
enum Takes {
    Nothing,
    Text,
    Number,
    /// ON or OFF, or neither.
    Switch,
}

const OPTIONS: [(&str, Takes); 34] = {
    use Takes::*;
    [
        ("iam_role", Text),
        ("credentials", Text),
        ("access_key_id", Text),
        ("secret_access_key", Text),
        ("session_token", Text),
        ("region", Text),
        ("manifest", Nothing),
        ("csv", Nothing),
        ("parquet", Nothing),
        ("quote", Text),
        ("delimiter", Text),
        ("gzip", Nothing),
        ("bzip2", Nothing),
        ("zstd", Nothing),
        ("null", Text),
        ("emptyasnull", Nothing),
        ("blanksasnull", Nothing),
        ("ignoreheader", Number),
        ("ignoreblanklines", Nothing),
        ("fillrecord", Nothing),
        ("truncatecolumns", Nothing),
        ("trimblanks", Nothing),
        ("roundec", Nothing),
        ("removequotes", Nothing),
        ("escape", Nothing),
        ("dateformat", Text),
        ("timeformat", Text),
        ("acceptanydate", Nothing),
        ("explicit_ids", Nothing),
        ("maxerror", Number),
        ("noload", Nothing),
        ("compupdate", Switch),
        ("comprows", Number),
        ("statupdate", Switch),
    ]
};

const UNBUILT: [&str; 12] = [
    "json",
    "avro",
    "orc",
    "fixedwidth",
    "shapefile",
    "lzop",
    "encrypted",
    "encoding",
    "acceptinvchars",
    "ignoreallerrors",
    "ssh",
    "readratio",
];

impl Cursor<'_> {
    pub(super) fn copy(&mut self) -> Result<Statement> {
        self.expect("copy")?;
        let (table, columns) = (self.name()?, self.optional_columns()?);
        self.expect("from")?;
        let source = self.string()?;
        let mut options: Vec<(&str, String)> = Vec::new();
        while !self.at_end() {
            // These say nothing that is not already so.
            if ["with", "format as", "format", "iam_role default", "encoding as utf8", "encoding utf8"]
                .iter()
                .any(|phrase| self.words(phrase))
            {
                continue;
            }
            if UNBUILT.contains(&self.peek_word()) {
                unsupported!("the COPY option {}", self.peek_word().to_uppercase());
            }
            let Some(&(name, takes)) = OPTIONS.iter().find(|(name, _)| self.words(name)) else {
                return self.expected("a COPY option");
            };
            if options.iter().any(|(known, _)| *known == name) {
                bail!(Programming, "the COPY option {} is given twice", name.to_uppercase());
            }
            self.words("as");
            let value = match takes {
                Takes::Nothing => String::new(),
                Takes::Text => self.string()?,
                Takes::Number => self.number::<u32>()?.to_string(),
                Takes::Switch => self
                    .one_of(&["on", "true", "off", "false", "preset"].map(|word| (word, word)))
                    .unwrap_or("on")
                    .into(),
            };
            options.push((name, value));
        }
        Ok(Statement::Copy(Box::new(Copy { table, columns, source, options })))
    }
}
