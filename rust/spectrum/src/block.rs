//! Makes blocks of the rows that a format decodes, and deals with the values that do not fit their columns.

use std::sync::Arc;

use columnar::source::{Block, Consumer, Origin};
use columnar::{Array, Error, ErrorKind, Field, Misfit, Result, SqlType, Value, Vector, error};
use expr::cast::{CastMode, fit_text};

use crate::scan::{DataFile, Reading};
use crate::{Fault, Remedy};

/// As much of a line or a value as Redshift logs.
const LOGGED_BYTES: usize = 1024;

/// Up to a block of a file's rows.
pub(crate) trait Rows {
    fn len(&self) -> usize;

    /// Reads a column as the file has it. A failure is the file's, and not a value's.
    fn fetch(&mut self, _slot: usize) -> Result<()> {
        Ok(())
    }

    /// A fetched column in its declared type. It may be asked for again, to find the rows at fault.
    fn values(&mut self, slot: usize, selection: Option<&[u32]>) -> Result<Vector>;

    fn raw_value(&self, slot: usize, row: usize) -> Vec<u8>;

    /// How many bytes of its line come before a value, where that can be told.
    fn position(&self, _slot: usize, _row: usize) -> Option<usize> {
        None
    }

    /// The number and the text of a row's line, in a format that has lines.
    fn line(&self, _row: usize) -> Result<Option<(usize, &[u8])>> {
        Ok(None)
    }
}

/// Where a piece's rows go.
pub(crate) struct Delivery<'a, 'c> {
    pub reading: &'a Arc<Reading>,
    pub data: &'a DataFile,
    /// The morsel and the piece by which the rows are ordered.
    pub place: (usize, usize),
    pub consume: &'a mut Consumer<'c>,
}

/// A fault, and where it is.
pub(crate) struct Found<'a> {
    pub line: Option<(usize, &'a [u8])>,
    pub value: Option<(&'a Field, &'a [u8])>,
    pub position: Option<usize>,
    pub code: u16,
    pub cause: Error,
}

impl Delivery<'_, '_> {
    /// Says whether more are wanted.
    pub fn rows(&mut self, rows: &mut dyn Rows) -> Result<bool> {
        let mut block =
            FileBlock { reading: self.reading, data: self.data, place: self.place, rows, checked: Vec::new() };
        (self.consume)(&mut block)
    }
}

impl Reading {
    /// Logs a fault, and fails unless it is forgiven. `describe` is called only if need be.
    pub fn report<'a>(
        &self,
        data: &DataFile,
        remedy: Remedy,
        describe: impl FnOnce() -> Result<Found<'a>>,
    ) -> Result<()> {
        let tolerance = &self.table.tolerance;
        let counts = remedy != Remedy::Fail && (!tolerance.for_copy || remedy == Remedy::DropRow);
        let reached = tolerance.limit.filter(|&limit| counts && self.journal.reaches(limit));
        let fails = remedy == Remedy::Fail || reached.is_some();
        if !fails && self.journal.is_full() {
            return Ok(());
        }
        let Found { line, value, position, code, cause } = describe()?;
        let logged = |bytes: &[u8]| String::from_utf8_lossy(&bytes[..bytes.len().min(LOGGED_BYTES)]).into_owned();
        self.journal.log(Fault {
            file: data.file.url.clone(),
            line: line.map(|(number, _)| number),
            raw_line: line.map(|(_, text)| logged(text)).unwrap_or_default(),
            value: value.map(|(field, raw)| (field.clone(), logged(raw))),
            code,
            position,
            reason: cause.to_string(),
            remedy,
        });
        if !fails {
            return Ok(());
        }
        let mut advice = match cause.misfit() {
            Some(Misfit::TooLong) if value.is_some_and(|(field, _)| field.ty.is_text()) => {
                let option = tolerance.option("TRUNCATECOLUMNS", "the table property 'surplus_char_handling'='TRUNCATE'");
                format!("; widen the column or add {option}")
            }
            Some(Misfit::NotUtf8) => format!("; save the file as UTF-8, or add {}", self.table.encoding_option()),
            _ if self.table.is_inferred() && value.is_some() => {
                "; the column's type was inferred from the first rows: declare it, or add (all_text => true) after the path".into()
            }
            _ if let crate::Format::RcFile { binary: false, .. } = self.table.format => {
                "; if Hive's binary SerDe wrote the file, add ROW FORMAT SERDE 'org.apache.hadoop.hive.serde2.columnar.LazyBinaryColumnarSerDe'".into()
            }
            _ if let Some(((field, raw), (number, _))) = value.zip(line) && (number == 1 || raw.eq_ignore_ascii_case(field.name.as_bytes())) && self.table.format.name() == "TEXT" => {
let options = [format!("IGNOREHEADER {number}"), format!("the table property 'skip.header.line.count'='{number}'")];
format!("; if this line is a header, add {}", tolerance.option(&options[0], &options[1]))
}
            _ => String::new(),
        };
        let option = tolerance.option("MAXERROR", "spectrum_query_maxerror");
        advice.extend(reached.map(|limit| format!("; the errors have reached the {option} of {limit}")));
        let line = line.map(|(number, _)| format!(", line {number}")).unwrap_or_default();
        let column = value.map(|(field, _)| format!(", column \"{}\"", field.name)).unwrap_or_default();
        Err(cause.reworded(|message| format!("file {}{line}{column}: {message}{advice}", data.file.url)))
    }
}

fn code_of(cause: &Error, ty: SqlType) -> u16 {
    match (cause.misfit(), ty) {
        _ if cause.kind() == ErrorKind::Integrity => 1213,
        (Some(Misfit::NotUtf8), _) => 1220,
        (Some(Misfit::OutOfRange), _) if ty.is_integer() => 1222,
        (Some(_), _) => 1204,
        (_, SqlType::Date) => 1205,
        _ if ty.has_date() || ty.is_time() => 1206,
        _ if ty.is_integer() => 1207,
        _ if ty.is_float() => 1208,
        (_, SqlType::Decimal(..)) => 1209,
        (_, SqlType::Boolean) => 1210,
        (_, SqlType::Char(_)) => 1215,
        _ => 1216,
    }
}

/// The value that a remedy makes of text.
fn repaired(raw: &[u8], ty: SqlType, remedy: Remedy, truncates: bool) -> Result<Value> {
    let mut text = String::new();
    for chunk in raw.utf8_chunks() {
        text.push_str(chunk.valid());
        if let Remedy::Replace(letter) = remedy {
            text.extend(chunk.invalid().iter().map(|_| letter));
        }
    }
    if let SqlType::Varbyte(length) = ty {
        return Ok(text.to_ascii_lowercase().get(..length as usize * 2).into());
    }
    let mode = if truncates { CastMode::Explicit } else { CastMode::Assign };
    Ok(fit_text(&Array::single(ty.layout(), &text.into()), ty, mode)?.value(0))
}

struct FileBlock<'a> {
    reading: &'a Reading,
    data: &'a DataFile,
    place: (usize, usize),
    rows: &'a mut dyn Rows,
    /// Where rows may be dropped: every slot, decoded beforehand.
    checked: Vec<Vector>,
}

impl FileBlock<'_> {
    fn attempt(&mut self, slot: usize, selection: Option<&[u32]>) -> Result<Vector> {
        let values = self.rows.values(slot, selection)?;
        let has_nulls = || values.entries().nulls.is_some() && values.flat().null_count() > 0;
        if self.reading.table.required.contains(&self.reading.wanted[slot].root) && has_nulls() {
            columnar::bail!(Integrity, "the value is NULL, and the column is NOT NULL");
        }
        Ok(values)
    }

    /// The selected rows. Those to drop are added to `dropped`, and are NULL.
    fn decode(&mut self, slot: usize, selection: Option<&[u32]>, dropped: &mut Vec<u32>) -> Result<Vector> {
        let field = &self.reading.wanted[slot].field;
        self.rows.fetch(slot).map_err(|cause| self.data.file.blame(&field.name, cause))?;
        if let Ok(values) = self.attempt(slot, selection) {
            return Ok(values);
        }
        let rows = selection.map_or_else(|| (0..self.rows.len() as u32).collect(), Vec::from);
        let (mut pending, mut parts) = (vec![rows.as_slice()], Vec::new());
        // Halving finds the rows at fault, in order, without any help from the format.
        while let Some(rows) = pending.pop() {
            match (self.attempt(slot, Some(rows)), rows) {
                (Ok(values), _) => parts.push(values.flat()),
                (Err(cause), []) => return Err(self.data.file.blame(&field.name, cause)),
                (Err(cause), &[row]) => {
                    let value =
                        if dropped.binary_search(&row).is_ok() { None } else { self.mend(slot, row as usize, cause)? };
                    if let (None, Err(at)) = (&value, dropped.binary_search(&row)) {
                        dropped.insert(at, row);
                    }
                    parts.push(Array::single(field.ty.layout(), &value.unwrap_or_default()));
                }
                _ => pending.extend([&rows[rows.len() / 2..], &rows[..rows.len() / 2]]),
            }
        }
        Ok(Vector::Flat(Array::concat(field.ty.layout(), &parts)))
    }

    /// What stands for a value that does not fit; `None` if its row is dropped.
    fn mend(&self, slot: usize, row: usize, mut cause: Error) -> Result<Option<Value>> {
        let (field, table, raw) =
            (&self.reading.wanted[slot].field, &self.reading.table, self.rows.raw_value(slot, row));
        loop {
            let remedy = table.tolerance.remedy(&cause, field);
            let value = match remedy {
                Remedy::Replace(_) | Remedy::Truncate => match repaired(&raw, field.ty, remedy, table.truncates()) {
                    Ok(value) => Some(value),
                    Err(other) if table.tolerance.remedy(&other, field) != remedy => {
                        cause = other;
                        continue;
                    }
                    Err(other) => return Err(self.data.file.blame(&field.name, other)),
                },
                Remedy::SetToNull => Some(Value::Null),
                Remedy::Fail | Remedy::DropRow => None,
            };
            if cause.misfit() == Some(Misfit::TooLong) {
                cause = error!(Data, "{cause}: {}", expr::text::excerpt(&raw)).because(Misfit::TooLong);
            }
            let describe = || {
                Ok(Found {
                    line: self.rows.line(row)?,
                    value: Some((field, raw.as_slice())),
                    position: self.rows.position(slot, row),
                    code: code_of(&cause, field.ty),
                    cause,
                })
            };
            return self.reading.report(self.data, remedy, describe).map(|()| value);
        }
    }
}

impl Block for FileBlock<'_> {
    fn rows(&self) -> usize {
        self.rows.len()
    }

    fn origin(&self, of_morsel: Origin) -> Origin {
        Origin { morsel: self.place.0, piece: self.place.1, ..of_morsel }
    }

    fn live_rows(&mut self) -> Result<Option<Vec<u32>>> {
        let mut dropped = Vec::new();
        if self.reading.table.tolerance.drops_rows() {
            self.checked = (0..self.reading.wanted.len())
                .map(|slot| self.decode(slot, None, &mut dropped))
                .collect::<Result<_>>()?;
        }
        Ok((!dropped.is_empty()).then(|| columnar::select::complement(&dropped, self.rows.len())))
    }

    fn column(&mut self, position: usize, selection: Option<&[u32]>) -> Result<Vector> {
        match self.reading.locate(position, self.data) {
            Ok(value) => {
                let layout = self.reading.requested[position].0.ty.layout();
                Ok(Vector::constant(layout, &value, selection.map_or(self.rows.len(), <[u32]>::len)))
            }
            Err(slot) if slot < self.checked.len() => Ok(self.checked[slot].clone().select(selection)),
            Err(slot) => self.decode(slot, selection, &mut Vec::new()),
        }
    }
}
