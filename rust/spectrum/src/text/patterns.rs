//! Lines whose fields are found by their widths or by a regular expression.

use std::ops::Range;

use super::TextFormat;
use super::records::{Builder, LineFault, Origin, Records};

#[derive(Debug)]
pub struct LinePattern {
    full: fancy_regex::Regex,
    /// Most patterns need no backtracking, and then the engine beneath can reuse its memory from line to line.
    simple: Option<regex::Regex>,
}

impl From<fancy_regex::Regex> for LinePattern {
    fn from(full: fancy_regex::Regex) -> Self {
        Self { simple: regex::Regex::new(full.as_str()).ok(), full }
    }
}

columnar::packed_as!(LinePattern, String, |pattern| pattern.full.as_str().into(), |text| {
    fancy_regex::Regex::new(&text).map(Into::into).map_err(|cause| columnar::error!(Internal, "{cause}"))
});

/// The lines that are not empty.
fn lines<'a>(text: &'a [u8], format: &TextFormat) -> impl Iterator<Item = Range<usize>> + 'a {
    let mut next = 0;
    let line = move |end: usize| std::mem::replace(&mut next, end + 1)..end - usize::from(text[..end].ends_with(b"\r"));
    memchr::memchr_iter(format.line_end, text).map(line).filter(|line| !line.is_empty())
}

fn field(bytes: Range<usize>) -> ((u32, u32), Origin) {
    ((bytes.start as u32, bytes.len() as u32), Origin::Bare)
}

/// The last field may be short, since editors drop trailing blanks.
pub(super) fn by_widths(text: Vec<u8>, widths: &[usize], format: &TextFormat) -> Records {
    let mut records = Builder::new(&text, widths.len());
    for line in lines(&text, format) {
        let (mut start, is_ascii) = (line.start, text[line.clone()].is_ascii());
        for &width in widths {
            let mut letters = (start..line.end).filter(|&at| text[at] & 0xC0 != 0x80);
            let end = if is_ascii { line.end.min(start + width) } else { letters.nth(width).unwrap_or(line.end) };
            records.fields.extend((start < line.end).then(|| field(start..end)));
            start = end;
        }
        match records.current().len() + usize::from(!text[start..line.end].trim_ascii().is_empty()) {
            found if found == widths.len() => records.keep(line),
            found => records.uneven(line, LineFault::Width(found), format.mismatch),
        }
    }
    records.finish(text)
}

pub(super) fn by_regex(text: Vec<u8>, pattern: &LinePattern, format: &TextFormat) -> Records {
    let regex = &pattern.full;
    let (mut records, groups) = (Builder::new(&text, regex.captures_len() - 1), 1..regex.captures_len());
    // A clone shares the compiled pattern, but not that memory, which threads would contend for.
    let mut simple = pattern.simple.clone().map(|regex| (regex.capture_locations(), regex));
    for line in lines(&text, format) {
        let span = |group: Option<(usize, usize)>| {
            group.map_or(((0, 0), Origin::Missing), |(start, end)| field(line.start + start..line.start + end))
        };
        let matched = simdutf8::basic::from_utf8(&text[line.clone()]).ok().and_then(|line| match &mut simple {
            Some((found, regex)) => regex
                .captures_read(found, line)
                .map(|_| records.fields.extend(groups.clone().map(|group| span(found.get(group))))),
            None => regex.captures(line).ok()?.map(|found| {
                records.fields.extend(
                    groups.clone().map(|group| span(found.get(group).map(|group| (group.start(), group.end())))),
                )
            }),
        });
        if matched.is_some() { records.keep(line) } else { records.uneven(line, LineFault::Unmatched, format.mismatch) }
    }
    records.finish(text)
}
