//! The start of a delimited file: its delimiter, any title, and its header.

use std::collections::HashMap;

use columnar::Field;

use super::Hints;
use super::values::looks_typed;
use crate::TextFormat;
use crate::text::delimited::{rows_of, whole_records};

/// Where two fit as well, the earlier is meant: commas also occur within numbers.
const DELIMITERS: &[u8] = b"\t\x01;|,";
const HEADING_ROWS: usize = 64;
const SAMPLED_ROWS: usize = 8192;

/// A row's first byte, and its fields.
type Row = (usize, Vec<String>);

pub(crate) struct Heading {
    /// With the delimiter, and the lines above the rows.
    pub format: TextFormat,
    pub width: usize,
    pub(super) names: Option<Vec<String>>,
    /// Where the rows start.
    start: usize,
    /// Whether lines were passed over as a title although nothing below them confirms that.
    doubtful: bool,
}

/// The rows that are not empty.
fn rows(text: &[u8], is_all: bool, format: &TextFormat, limit: usize) -> Vec<Row> {
    let whole = if is_all { [text, b"\n"].concat() } else { text[..whole_records(text, format)].to_vec() };
    let row = |(start, fields): (usize, Vec<Vec<u8>>)| {
        (start, fields.iter().map(|field| String::from_utf8_lossy(field).trim().to_owned()).collect())
    };
    rows_of(&whole, format, limit)
        .into_iter()
        .map(row)
        .filter(|(_, fields): &Row| fields.iter().any(|field| !field.is_empty()))
        .collect()
}

/// How many rows have the commonest number of fields, and that number.
fn usual_width(rows: &[Row]) -> (usize, usize) {
    let mut counts = HashMap::<_, usize>::new();
    rows.iter().for_each(|(_, fields)| *counts.entry(fields.len()).or_default() += 1);
    counts.into_iter().map(|(width, count)| (count, width)).max().unwrap_or((0, 1))
}

/// Whether the first row has a name above a column of numbers or dates.
fn names_values(rows: &[Row]) -> bool {
    let Some(((_, first), rest)) = rows.split_first() else { return false };
    first.iter().enumerate().any(|(column, name)| {
        let mut below = rest
            .iter()
            .filter_map(|(_, fields)| fields.get(column))
            .filter(|value| !value.is_empty() && *value != "\\N")
            .peekable();
        !name.is_empty()
            && name != "\\N"
            && !looks_typed(name)
            && below.peek().is_some()
            && below.all(|value| looks_typed(value))
    })
}

impl Heading {
    pub fn of(text: &[u8], is_all: bool, base: &TextFormat, hints: &Hints) -> Self {
        let skipped: usize =
            text.split_inclusive(|&byte| byte == b'\n').take(hints.skip.unwrap_or(0)).map(<[u8]>::len).sum();
        let enough = memchr::memchr_iter(b'\n', &text[skipped..])
            .nth(HEADING_ROWS * 4)
            .map_or(text.len(), |end| skipped + end + 1);
        let attempt = |&delimiter: &u8| {
            let format = TextFormat { delimiter, ..base.clone() };
            (rows(&text[skipped..enough], is_all && enough == text.len(), &format, HEADING_ROWS), format)
        };
        let fitness = |(rows, _): &(Vec<Row>, TextFormat)| match usual_width(rows) {
            (count, 1) => (false, count),
            (count, _) => (true, count),
        };
        let candidates = hints.delimiter.as_ref().map_or(DELIMITERS, std::slice::from_ref);
        let (rows, mut format) =
            candidates.iter().rev().map(attempt).max_by_key(fitness).expect("there are delimiters");

        let mut width = usual_width(&rows).1;
        let mut first =
            rows.iter().position(|(_, fields)| fields.len() == width).filter(|_| hints.skip.is_none()).unwrap_or(0);
        if first > 0
            && rows[first - 1].1.len() + 1 == width
            && width > 2
            && rows[first..].iter().all(|(_, fields)| fields.last().is_some_and(String::is_empty))
        {
            // Each row ends in the delimiter, and the header does not.
            (first, width) = (first - 1, width - 1);
        }
        // A spreadsheet pads its title with delimiters.
        let is_padded =
            |(_, fields): &&Row| width > 1 && fields[1..].iter().all(String::is_empty) && !looks_typed(&fields[0]);
        let below = first + rows[first..].iter().take_while(is_padded).count();
        let is_all_names =
            |row: usize| rows.get(row).is_some_and(|(_, fields)| !fields.iter().any(|field| looks_typed(field)));
        if hints.skip.is_none() && hints.header != Some(false) && (names_values(&rows[below..]) || is_all_names(below))
        {
            first = below;
        }
        let has_header = hints.header.unwrap_or_else(|| names_values(&rows[first..]) || is_all_names(first));
        let is_slight = |(_, fields): &Row| fields.iter().filter(|field| !field.is_empty()).count() == 1;
        let doubtful = first > 0
            && !(has_header && (names_values(&rows[first..]) || width > 2 && rows[..first].iter().all(is_slight)));

        let names = rows.get(first).filter(|_| has_header).map(|(_, names)| distinct_names(names));
        let start = rows.get(first + usize::from(has_header)).map_or(text.len(), |(start, _)| skipped + start);
        format.header_lines = memchr::memchr_iter(b'\n', &text[..start]).count()
            + usize::from(start == text.len() && !text.ends_with(b"\n"));
        Self { format, width: names.as_ref().map_or(width, Vec::len), names, start, doubtful }
    }

    pub(super) fn check(&self, hints: &Hints) -> Result<(), String> {
        if self.doubtful && hints.skip.is_none() {
            return Err(format!(
                "its first lines do not have the {} columns of the rest, separated by '{}'; say what they are after the path, such as (skip => 1, header => false) or (delimiter => ';')",
                self.width,
                self.format.delimiter.escape_ascii()
            ));
        }
        Ok(())
    }

    /// Each column's name, and those of its first values that are not NULL.
    pub(super) fn columns(&self, text: &[u8], is_all: bool) -> Vec<(String, Vec<String>)> {
        let names = self.names.clone().unwrap_or_else(|| distinct_names(&vec![String::new(); self.width]));
        let mut columns: Vec<_> = names.into_iter().map(|name| (name, Vec::new())).collect();
        for (_, fields) in rows(&text[self.start..], is_all, &self.format, SAMPLED_ROWS) {
            for ((_, values), field) in columns.iter_mut().zip(fields) {
                values.extend(Some(field).filter(|field| !field.is_empty() && *field != self.format.null));
            }
        }
        columns
    }

    /// Which of this file's fields each of a table's columns is.
    pub fn positions(&self, columns: &[Field]) -> Result<Vec<Option<usize>>, String> {
        self.format.inferred.iter().try_for_each(|hints| self.check(hints))?;
        let Some(names) = &self.names else {
            return Ok((0..columns.len()).map(|column| (column < self.width).then_some(column)).collect());
        };
        let own: HashMap<_, _> = names.iter().map(|name| name.to_lowercase()).zip(0..).collect();
        let positions: Vec<_> = columns.iter().map(|column| own.get(&column.name.to_lowercase()).copied()).collect();
        if positions.iter().all(Option::is_none) {
            return Err(format!("its header has none of the other files' columns; its own are: {}", names.join(", ")));
        }
        Ok(positions)
    }
}

/// Numbers the names that are empty or repeat.
fn distinct_names(written: &[String]) -> Vec<String> {
    let mut seen = std::collections::HashSet::new();
    let name = |(name, number): (&String, usize)| {
        if !name.is_empty() && seen.insert(name.to_lowercase()) { name.clone() } else { format!("{name}_{number}") }
    };
    written.iter().zip(1..).map(name).collect()
}
