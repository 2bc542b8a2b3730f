//! Text in Arrow's view layout: 16 bytes per value, holding up to 12 bytes inline or pointing into a buffer.

mod builder;

use std::hash::{BuildHasher, Hasher};
use std::hint::select_unpredictable;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::StringViewArray;
use arrow::buffer::{Buffer, NullBuffer, ScalarBuffer};
pub use builder::StringsBuilder;
use foldhash::HashMap;
use memchr::memmem::Finder;

use crate::select::{gather, map, positions, prefetch};

pub(crate) const INLINE_BYTES: usize = 12;

/// Every view refers to valid UTF-8: each constructor either checks that or is given `str`s.
#[derive(Clone, Debug)]
pub struct Strings {
    views: ScalarBuffer<u128>,
    buffers: Arc<[Buffer]>,
    known: Known,
}

/// What was seen to hold for every value while its bytes were at hand. False says nothing.
#[derive(Clone, Copy, Debug, Default)]
struct Known {
    ascii: bool,
    no_trailing_blanks: bool,
}

impl Known {
    fn of_all<'a>(parts: impl Iterator<Item = &'a Strings> + Clone) -> Self {
        let all = |holds: fn(Known) -> bool| parts.clone().all(|part| holds(part.known));
        Self { ascii: all(|known| known.ascii), no_trailing_blanks: all(|known| known.no_trailing_blanks) }
    }
}

#[inline]
pub fn trim_blanks(text: &str) -> &str {
    let blanks = text.bytes().rev().take_while(|&byte| byte == b' ').count();
    &text[..text.len() - blanks]
}

#[inline]
fn view_length(view: u128) -> usize {
    view as u32 as usize
}

/// The view of `bytes[start..start + length]`, where `bytes` is buffer number `buffer`.
#[inline]
fn view_of(bytes: &[u8], start: usize, length: usize, buffer: usize) -> u128 {
    let head = match bytes[start..].first_chunk::<16>() {
        Some(head) => u128::from_le_bytes(*head),
        None => short_head(&bytes[start..]),
    };
    static KEPT_BYTES: [u128; INLINE_BYTES + 1] = {
        let mut masks = [0; INLINE_BYTES + 1];
        let mut length = 1;
        while length <= INLINE_BYTES {
            masks[length] = (1 << (length * 8)) - 1;
            length += 1;
        }
        masks
    };
    let pointer = u128::from(head as u32) | (buffer as u128) << 32 | (start as u128) << 64;
    let body = select_unpredictable(length > INLINE_BYTES, pointer, head & KEPT_BYTES[length.min(INLINE_BYTES)]);
    body << 32 | length as u128
}

/// Up to 15 bytes as a little-endian number, from overlapping loads instead of a call to `memcpy`.
#[inline]
fn short_head(bytes: &[u8]) -> u128 {
    let length = bytes.len();
    if let (Some(first), Some(last)) = (bytes.first_chunk(), bytes.last_chunk()) {
        u128::from(u64::from_le_bytes(*first)) | u128::from(u64::from_le_bytes(*last)) << ((length - 8) * 8)
    } else if let (Some(first), Some(last)) = (bytes.first_chunk(), bytes.last_chunk()) {
        (u64::from(u32::from_le_bytes(*first)) | u64::from(u32::from_le_bytes(*last)) << ((length - 4) * 8)).into()
    } else {
        bytes.iter().rev().fold(0u32, |head, &byte| head << 8 | u32::from(byte)).into()
    }
}

#[inline]
fn view_bytes<'a>(view: &'a u128, buffer: impl FnOnce(usize) -> &'a [u8]) -> &'a [u8] {
    let length = view_length(*view);
    if length <= INLINE_BYTES {
        &bytemuck::bytes_of(view)[4..4 + length]
    } else {
        let start = (view >> 96) as usize;
        &buffer((view >> 64) as u32 as usize)[start..start + length]
    }
}

impl Strings {
    /// Views of `(start, length)` spans, without copying. Fails with the index of the first span that is not UTF-8.
    #[inline(always)]
    pub fn from_spans(buffer: Buffer, spans: impl ExactSizeIterator<Item = (usize, usize)>) -> Result<Self, usize> {
        assert!(buffer.len() <= i32::MAX as usize);
        let (bytes, mut views) = (buffer.as_slice(), vec![0; spans.len()]);
        let (mut first, mut last, mut has_blanks) = (bytes.len(), 0, false);
        for (view, (start, length)) in views.iter_mut().zip(spans) {
            // Whether a value is empty may be as good as random.
            let end = select_unpredictable(length == 0, 0, start + length);
            (first, last) = (first.min(select_unpredictable(length == 0, first, start)), last.max(end));
            has_blanks |= bytes.get(end.max(1) - 1) == Some(&b' ');
            *view = view_of(bytes, start, length, 0);
        }
        Self::checked(buffer, views, first.min(last)..last, has_blanks)
    }

    /// As [`Self::from_spans`], of values of one `length` that each end a `step` of the stretch.
    pub fn from_steps(buffer: Buffer, stretch: Range<usize>, step: usize, length: usize) -> Result<Self, usize> {
        assert!(buffer.len() <= i32::MAX as usize && length <= step && stretch.len().is_multiple_of(step));
        let (bytes, first) = (buffer.as_slice(), stretch.start + step - length);
        let has_blanks =
            bytes[stretch.clone()].chunks_exact(step).fold(false, |has, value| has | (value[step - 1] == b' '));
        let views =
            (0..stretch.len() / step).map(move |index| view_of(bytes, first + index * step, length, 0)).collect();
        Self::checked(buffer, views, stretch, has_blanks)
    }

    /// Every view must lie in the `stretch` of the buffer.
    fn checked(buffer: Buffer, views: Vec<u128>, stretch: Range<usize>, has_blanks: bool) -> Result<Self, usize> {
        // One pass over the whole stretch is cheapest, unless the spans are few and far between.
        let (bytes, stretch) = (buffer.as_slice(), &buffer[stretch]);
        let ascii = stretch.len() <= views.len() * 256 && stretch.is_ascii();
        if !ascii {
            let invalid = |view| {
                let text = view_bytes(view, |_| bytes);
                !text.is_ascii() && simdutf8::basic::from_utf8(text).is_err()
            };
            if let Some(index) = views.iter().position(invalid) {
                return Err(index);
            }
        }
        Ok(Self {
            views: views.into(),
            buffers: Arc::new([buffer]),
            known: Known { ascii, no_trailing_blanks: !has_blanks },
        })
    }

    pub fn len(&self) -> usize {
        self.views.len()
    }

    pub fn is_empty(&self) -> bool {
        self.views.is_empty()
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> &str {
        let bytes = view_bytes(&self.views[index], |buffer| self.buffers[buffer].as_slice());
        // SAFETY: views refer to valid UTF-8; see the type's invariant.
        unsafe { std::str::from_utf8_unchecked(bytes) }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &str> + Clone {
        (0..self.len()).map(|index| self.get(index))
    }

    /// Two values of up to 12 bytes are equal exactly when their views are.
    pub fn views(&self) -> &[u128] {
        &self.views
    }

    #[inline]
    pub(crate) fn hash(&self, row: usize, state: &impl BuildHasher) -> u64 {
        let (mut hasher, view) = (state.build_hasher(), self.views[row]);
        if view_length(view) <= INLINE_BYTES {
            hasher.write_u128(view)
        } else {
            hasher.write(self.get(row).as_bytes())
        }
        hasher.finish()
    }

    /// False only for the views of two equal values that they hold themselves.
    #[inline(always)]
    pub(crate) fn may_differ(a: u128, b: u128) -> bool {
        (a != b) | (view_length(a) > INLINE_BYTES)
    }

    /// Asks for the bytes of values that lie far apart, so that their cache misses overlap.
    fn warm(&self) {
        for row in positions(&self.views, |view| view_length(view) > INLINE_BYTES) {
            let bytes = self.get(row as usize).as_bytes();
            [&bytes[0], &bytes[bytes.len() - 1]].into_iter().for_each(prefetch);
        }
    }

    pub fn lengths(&self) -> impl ExactSizeIterator<Item = usize> + Clone {
        self.views.iter().map(|&view| view_length(view))
    }

    pub fn take(&self, indices: &[u32]) -> Self {
        let taken =
            Self { views: gather(&self.views, indices).into(), buffers: self.buffers.clone(), known: self.known };
        if self.len() > 1 << 15 && taken.len() <= crate::BLOCK_ROWS {
            taken.warm();
        }
        taken
    }

    pub fn slice(&self, start: usize, length: usize) -> Self {
        Self { views: self.views.slice(start, length), buffers: self.buffers.clone(), known: self.known }
    }

    /// Cuts each value, in turn, to the part of it that `keep` returns. The buffers are shared.
    #[inline]
    pub fn parts(&self, mut keep: impl FnMut(&str) -> &str) -> Self {
        let mut has_blanks = false;
        let cut = |(text, &view): (&str, &u128)| {
            let part = keep(text);
            has_blanks |= part.ends_with(' ');
            let skipped = part.as_ptr().addr().wrapping_sub(text.as_ptr().addr());
            if part.is_empty() {
                return 0;
            }
            assert!(skipped < text.len() && skipped + part.len() <= text.len(), "a part lies outside its text");
            let own = view_of(text.as_bytes(), skipped, part.len(), 0);
            own + select_unpredictable(part.len() > INLINE_BYTES, view >> 64 << 64, 0)
        };
        let views: Vec<u128> = self.iter().zip(self.views()).map(cut).collect();
        Self {
            views: views.into(),
            buffers: self.buffers.clone(),
            known: Known { no_trailing_blanks: !has_blanks, ..self.known },
        }
    }

    /// The rows that may hold the needle: all that do, and few others.
    ///
    /// Values that lie one after another, as a block or a page has them, are searched in one pass.
    pub fn may_contain(&self, finder: &Finder) -> Vec<u32> {
        let needle = finder.needle().len();
        let mut rows = positions(&self.views, |view| view_length(view) >= needle);
        let place = |view: u128| ((view >> 64) as u32 as usize, (view >> 96) as usize);
        let long = || self.views.iter().copied().filter(|&view| view_length(view) > INLINE_BYTES);
        let (Some(first), Some(last)) = (long().next(), long().next_back()) else { return rows };
        let ((buffer, mut searched), end) = (place(first), place(last).1 + view_length(last));
        if place(last).0 != buffer || end.wrapping_sub(searched) / 2 > self.spilled_bytes() {
            return rows;
        }
        let bytes = &self.buffers[buffer][..end];
        let find = |start: usize| finder.find(&bytes[start..]).map_or(end, |at| start + at);
        // No match starts from `searched` up to `found`.
        let mut found = find(searched);
        rows.retain(|&row| {
            let view = self.views[row as usize];
            let ((own, start), length) = (place(view), view_length(view));
            if length <= INLINE_BYTES || own != buffer || start < searched || start + length > end {
                return true;
            } else if found < start {
                (searched, found) = (start, find(start));
            }
            found + needle <= start + length
        });
        rows
    }

    /// With their ASCII letters in upper case, or else in lower.
    pub fn with_ascii_case(&self, upper: bool) -> Self {
        let (compact, first) = (self.compact(), if upper { b'a' } else { b'A' });
        let recased = |bytes: &[u8]| map(bytes, move |byte| byte ^ u8::from(byte.wrapping_sub(first) < 26) << 5);
        let restored = |(&view, recased): (&u128, &[u8; 16])| {
            let text = if view_length(view) <= INLINE_BYTES { u128::MAX << 32 } else { 0xFFFF_FFFF << 32 };
            u128::from_ne_bytes(*recased) & text | view & !text
        };
        let views = compact.views.iter().zip(recased(compact.views.inner()).as_chunks().0).map(restored).collect();
        Self {
            views,
            buffers: compact.buffers.iter().map(|buffer| recased(buffer).into()).collect(),
            known: self.known,
        }
    }

    /// False does not say that any value is not ASCII.
    pub fn is_known_ascii(&self) -> bool {
        self.known.ascii
    }

    pub fn has_trailing_blanks(&self) -> bool {
        // Shifting an empty value finds its length, which is no blank.
        let may_end_so = |view: u128| {
            (view_length(view) > INLINE_BYTES) | (view.wrapping_shr(24 + view as u32 % 16 * 8) as u8 == b' ')
        };
        !self.known.no_trailing_blanks
            && positions(&self.views, may_end_so).into_iter().any(|row| self.get(row as usize).ends_with(' '))
    }

    pub fn without_trailing_blanks(&self) -> Self {
        if self.has_trailing_blanks() { self.parts(trim_blanks) } else { self.clone() }
    }

    /// Bytes of the values that do not fit in their views.
    pub fn spilled_bytes(&self) -> usize {
        if self.buffers.iter().all(Buffer::is_empty) {
            return 0;
        }
        map(&self.views, |view| select_unpredictable(view_length(view) > INLINE_BYTES, view_length(view), 0))
            .into_iter()
            .sum()
    }

    /// Lets go of buffers that are mostly unused, before the values are kept for long.
    pub fn compact(&self) -> Self {
        if self.is_compact() { self.clone() } else { self.copied() }
    }

    pub(crate) fn is_compact(&self) -> bool {
        let held: usize = self.buffers.iter().map(Buffer::len).sum();
        held == 0 || held <= 2 * self.spilled_bytes() + self.len() * 16
    }

    /// The values end to end. Their bytes stay where they are, unless that is in too many buffers.
    pub fn joined<'a>(parts: impl Iterator<Item = &'a Self> + Clone) -> Self {
        let rows = parts.clone().map(Self::len).sum::<usize>();
        let (mut views, mut buffers, mut firsts) = (Vec::with_capacity(rows), Vec::new(), HashMap::default());
        for part in parts.clone() {
            let first = *firsts.entry(part.buffers.as_ptr()).or_insert_with(|| {
                let first = buffers.len();
                buffers.extend(
                    part.buffers.iter().filter(|_| part.buffers.iter().any(|buffer| !buffer.is_empty())).cloned(),
                );
                if buffers.len() > first { (first as u128) << 64 } else { 0 }
            });
            if buffers.len() > 16 + rows / 16 {
                return Self::concat(parts);
            }
            match first {
                0 => views.extend_from_slice(&part.views),
                _ => views.extend(
                    part.views
                        .iter()
                        .map(|&view| view + select_unpredictable(view_length(view) > INLINE_BYTES, first, 0)),
                ),
            }
        }
        Self { views: views.into(), buffers: buffers.into(), known: Known::of_all(parts) }
    }

    /// With their bytes in order, and apart from any others.
    pub fn copied(&self) -> Self {
        if self.spilled_bytes() == 0 {
            Self { buffers: Arc::new([]), ..self.clone() }
        } else {
            Self::concat([self].into_iter())
        }
    }

    pub(crate) fn to_arrow(&self, nulls: Option<NullBuffer>) -> StringViewArray {
        assert!(nulls.as_ref().is_none_or(|nulls| nulls.len() == self.len()));
        // SAFETY: the views are well formed and refer to valid UTF-8 inside the buffers.
        unsafe { StringViewArray::new_unchecked(self.views.clone(), self.buffers.clone(), nulls) }
    }
}

impl From<&StringViewArray> for Strings {
    fn from(array: &StringViewArray) -> Self {
        // The view under a NULL may hold anything.
        let views = match arrow::array::Array::nulls(array) {
            None => array.views().clone(),
            Some(nulls) => array.views().iter().zip(nulls).map(|(&view, valid)| if valid { view } else { 0 }).collect(),
        };
        Self { views, buffers: array.data_buffers().iter().cloned().collect(), known: Known::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn views_of_every_length_are_what_arrow_expects() {
        let texts: Vec<String> = (0..40).map(|length| "é0123456789".chars().cycle().take(length).collect()).collect();
        let strings: Strings = texts.iter().collect();
        let padded: Strings = texts.iter().map(|text| format!("{text}   ")).collect();
        for strings in [strings, padded.without_trailing_blanks()] {
            let array = strings.to_arrow(None);
            arrow::array::Array::to_data(&array).validate_full().unwrap();
            assert!(array.iter().flatten().eq(&texts));
            assert!(strings.iter().eq(&texts));
        }
    }

    #[test]
    fn a_span_that_splits_a_character_is_refused() {
        let buffer = Buffer::from("aé".as_bytes());
        assert_eq!(Strings::from_spans(buffer, [(0, 1), (0, 3), (0, 2)].into_iter()).unwrap_err(), 2);
    }
}
