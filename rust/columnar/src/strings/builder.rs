//! Copies text into buffers of its own.

use arrow::buffer::Buffer;

use super::{INLINE_BYTES, Known, Strings, view_bytes, view_length, view_of};

/// A view's offset is a signed 32-bit number.
const BUFFER_LIMIT: usize = 1 << 30;

impl Strings {
    /// The values end to end, in buffers of their own.
    pub(super) fn concat<'a>(parts: impl Iterator<Item = &'a Self> + Clone) -> Self {
        let mut builder = StringsBuilder::with_capacity(parts.clone().map(Self::len).sum());
        builder.current.reserve(parts.clone().map(Self::spilled_bytes).sum::<usize>().min(BUFFER_LIMIT));
        for part in parts.clone() {
            if part.lengths().all(|length| length <= INLINE_BYTES) {
                builder.views.extend_from_slice(&part.views);
            } else {
                (0..part.len()).for_each(|index| builder.push_from(part, index));
            }
        }
        Self { known: Known::of_all(parts), ..builder.finish() }
    }
}

impl<S: AsRef<str>> FromIterator<S> for Strings {
    fn from_iter<I: IntoIterator<Item = S>>(texts: I) -> Self {
        let texts = texts.into_iter();
        let mut builder = StringsBuilder::with_capacity(texts.size_hint().0);
        texts.for_each(|text| builder.push(text.as_ref()));
        builder.finish()
    }
}

#[derive(Default, Debug)]
pub struct StringsBuilder {
    views: Vec<u128>,
    full: Vec<Buffer>,
    current: Vec<u8>,
}

impl StringsBuilder {
    pub fn with_capacity(values: usize) -> Self {
        Self { views: Vec::with_capacity(values), ..Self::default() }
    }

    #[inline]
    pub fn push(&mut self, text: &str) {
        let mut view = view_of(text.as_bytes(), 0, text.len(), self.full.len());
        if text.len() > INLINE_BYTES {
            view |= (self.current.len() as u128) << 96;
            self.current.extend_from_slice(text.as_bytes());
            if self.current.len() >= BUFFER_LIMIT {
                self.full.push(Buffer::from_vec(std::mem::take(&mut self.current)));
            }
        }
        self.views.push(view);
    }

    #[inline]
    pub fn push_from(&mut self, source: &Strings, index: usize) {
        let view = source.views[index];
        if view_length(view) <= INLINE_BYTES { self.views.push(view) } else { self.push(source.get(index)) }
    }

    pub(crate) fn views(&self) -> &[u128] {
        &self.views
    }

    #[inline]
    pub(crate) fn bytes(&self, index: usize) -> &[u8] {
        view_bytes(&self.views[index], |buffer| self.full.get(buffer).map_or(&self.current, Buffer::as_slice))
    }

    /// Whether the value at `index` is the same as a row of `other`.
    #[inline]
    pub fn equals(&self, index: usize, other: &Strings, row: usize) -> bool {
        match other.views[row] {
            view if view_length(view) <= INLINE_BYTES => self.views[index] == view,
            _ => self.bytes(index) == other.get(row).as_bytes(),
        }
    }

    pub fn truncate(&mut self, values: usize) {
        self.views.truncate(values);
    }

    pub fn memory(&self) -> usize {
        self.views.len() * 16 + self.full.len() * BUFFER_LIMIT + self.current.len()
    }

    pub fn finish(mut self) -> Strings {
        let is_blank = self.views.iter().all(|&view| view == 0);
        self.full.push(Buffer::from_vec(self.current));
        Strings {
            views: self.views.into(),
            buffers: self.full.into(),
            known: Known { ascii: is_blank, no_trailing_blanks: is_blank },
        }
    }
}
