//! A stretch of text, and where its fields are.

use std::ops::Range;

use arrow::buffer::Buffer;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    Bare,
    /// Quoted or escaped, and so never the NULL marker.
    Quoted,
    /// Past the end of a short line, or absent from a document.
    Missing,
}

/// A field's start and length.
pub(crate) type Span = (u32, u32);

enum Fields {
    /// Where each field's separator is. The field starts after the separator before.
    Separated { ends: Vec<u32>, strips_returns: bool },
    /// With each record's own bytes.
    Listed(Vec<(Span, Origin)>, Vec<Range<u32>>),
}

pub(crate) enum LineFault {
    /// It has this many fields, which is not as many as there are columns.
    Width(usize),
    /// It does not match the table's pattern.
    Unmatched,
    Other(String),
}

pub(crate) struct Records {
    pub text: Buffer,
    pub width: usize,
    fields: Fields,
    /// The lines that are wrong as a whole, by their bytes.
    pub faults: Vec<(Range<u32>, LineFault)>,
}

/// Gathers records whose fields are anywhere in a text, or had to be rewritten.
pub(crate) struct Builder {
    width: usize,
    /// How long the text is. The rewritten fields will follow it.
    length: usize,
    pub rewritten: Vec<u8>,
    pub fields: Vec<(Span, Origin)>,
    records: Vec<Range<u32>>,
    pub faults: Vec<(Range<u32>, LineFault)>,
}

impl Builder {
    pub fn new(text: &[u8], width: usize) -> Self {
        let (rewritten, fields, records, faults) = Default::default();
        Self { width, length: text.len(), rewritten, fields, records, faults }
    }

    /// The span of what has been rewritten since there were `start` bytes of that.
    pub fn rewritten_from(&self, start: usize) -> Span {
        ((self.length + start) as u32, (self.rewritten.len() - start) as u32)
    }

    /// The fields of the record that is being read.
    pub fn current(&mut self) -> &mut [(Span, Origin)] {
        &mut self.fields[self.records.len() * self.width..]
    }

    pub fn is_short(&self) -> bool {
        self.fields.len() < (self.records.len() + 1) * self.width
    }

    /// Gives the current record as many fields as there are columns.
    #[inline]
    pub fn fill(&mut self) {
        self.fields.resize((self.records.len() + 1) * self.width, ((0, 0), Origin::Missing));
    }

    #[inline]
    pub fn keep(&mut self, bytes: Range<usize>) {
        self.fill();
        self.records.push(bytes.start as u32..bytes.end as u32);
    }

    pub fn discard(&mut self) {
        self.fields.truncate(self.records.len() * self.width);
    }

    pub fn blame(&mut self, bytes: &Range<usize>, fault: LineFault) {
        self.faults.push((bytes.start as u32..bytes.end as u32, fault));
    }

    pub fn finish(self, mut text: Vec<u8>) -> Records {
        text.extend(self.rewritten);
        Records { faults: self.faults, ..Records::of_fields(text, self.fields, self.width, self.records) }
    }
}

impl Records {
    pub fn of_fields(text: Vec<u8>, fields: Vec<(Span, Origin)>, width: usize, records: Vec<Range<u32>>) -> Self {
        Self { text: Buffer::from_vec(text), width, fields: Fields::Listed(fields, records), faults: Vec::new() }
    }

    pub fn separated(text: Vec<u8>, ends: Vec<u32>, width: usize, strips_returns: bool) -> Self {
        Self {
            text: Buffer::from_vec(text),
            width,
            fields: Fields::Separated { ends, strips_returns },
            faults: Vec::new(),
        }
    }

    pub fn rows(&self) -> usize {
        match &self.fields {
            Fields::Separated { ends, .. } => ends.len() / self.width,
            Fields::Listed(_, records) => records.len(),
        }
    }

    /// A column's field in each of `rows`.
    pub fn spans(&self, column: usize, rows: impl Iterator<Item = usize>) -> Vec<Span> {
        let width = self.width;
        let (ends, strips_returns) = match &self.fields {
            Fields::Separated { ends, strips_returns } => (ends.as_slice(), *strips_returns),
            Fields::Listed(fields, _) => return rows.map(|row| fields[row * width + column].0).collect(),
        };
        let span = |row: usize| {
            let field = row * width + column;
            let start = ends.get(field.wrapping_sub(1)).map_or(0, |end| end + 1);
            (start, ends[field] - start)
        };
        let mut spans: Vec<_> = rows.map(span).collect();
        if strips_returns && column + 1 == width {
            let text = self.text.as_slice();
            for (start, length) in &mut spans {
                *length -= u32::from(*length > 0 && text[(*start + *length - 1) as usize] == b'\r');
            }
        }
        spans
    }

    pub fn field(&self, row: usize, column: usize) -> &[u8] {
        let (start, length) = self.spans(column, [row].into_iter())[0];
        &self.text[start as usize..][..length as usize]
    }

    #[inline]
    pub fn origin(&self, row: usize, column: usize) -> Origin {
        if let Fields::Listed(fields, _) = &self.fields { fields[row * self.width + column].1 } else { Origin::Bare }
    }

    /// A record's bytes, without its line end.
    pub fn bounds(&self, row: usize) -> Range<u32> {
        match &self.fields {
            Fields::Separated { ends, .. } => self.spans(0, [row].into_iter())[0].0..ends[(row + 1) * self.width - 1],
            Fields::Listed(_, records) => records[row].clone(),
        }
    }
}
