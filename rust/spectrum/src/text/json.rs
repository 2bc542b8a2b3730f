//! Finds the wanted values in JSON documents, in one pass that skips the rest. They then parse as text fields do.

use jiter::{Jiter, JiterError, Peek};

use super::records::{Builder, LineFault, Origin, Records};
use crate::scan::Reading;
use crate::{Matching, Step};

/// The paths of the wanted values, as a tree.
#[derive(Default)]
struct Node {
    /// Those that take this value.
    slots: Vec<usize>,
    members: Vec<(String, Node)>,
    elements: Vec<(usize, Node)>,
}

fn child<K: PartialEq>(children: &mut Vec<(K, Node)>, key: K) -> &mut Node {
    let at = children.iter().position(|(known, _)| *known == key).unwrap_or(children.len());
    children.extend((at == children.len()).then(|| (key, Node::default())));
    &mut children[at].1
}

pub(super) struct Extractor {
    root: Node,
    width: usize,
    matching: Matching,
    outer_array: bool,
    dots_in_keys: bool,
    /// The declared columns' names, where each document is to have some of them.
    names: Vec<String>,
}

/// Why a document is refused.
enum Refusal {
    Syntax(JiterError),
    Content(String),
}

impl From<JiterError> for Refusal {
    fn from(cause: JiterError) -> Self {
        Self::Syntax(cause)
    }
}

/// Where the next document starts. Commas and an outer array's brackets may lie between documents.
fn next_document(text: &[u8], mut at: usize, outer_array: bool) -> Option<usize> {
    while text.get(at)?.is_ascii_whitespace() || outer_array && b"[,]".contains(&text[at]) {
        at += 1;
    }
    Some(at)
}

/// How many bytes the whole documents at the start of `text` take.
pub(crate) fn whole_documents(text: &[u8], outer_array: bool) -> usize {
    // No string holds a line end, and only between documents does one bracket follow another without a comma.
    let between =
        |&at: &usize| text[..at].trim_ascii_end().ends_with(b"}") && text[at..].trim_ascii_start().starts_with(b"{");
    if let Some(at) = memchr::memrchr_iter(b'\n', text).take(256).find(between) {
        return at + 1;
    }
    let mut end = 0;
    while let Some(start) = next_document(text, end, outer_array) {
        let mut json = Jiter::new(&text[start..]).with_allow_inf_nan();
        end = match json.next_skip() {
            Ok(()) if start + json.current_index() < text.len() => start + json.current_index(),
            // A fault well before the end is no matter of more text to come.
            Err(cause)
                if start + cause.index + 16 < text.len()
                    && let Some(line) = memchr::memchr(b'\n', &text[start + cause.index..]) =>
            {
                start + cause.index + line + 1
            }
            _ => break,
        };
    }
    end
}

impl Extractor {
    pub fn new(reading: &Reading, outer_array: bool, dots_in_keys: bool) -> Self {
        let (mut root, table) = (Node::default(), &reading.table);
        for (slot, wanted) in reading.wanted.iter().enumerate() {
            let path = match &table.matching {
                Matching::Paths(paths) => paths[wanted.root].clone(),
                _ => {
                    [&table.columns[wanted.root].name].into_iter().chain(&wanted.path).cloned().map(Step::Key).collect()
                }
            };
            let node = path.into_iter().fold(&mut root, |node, step| match step {
                Step::Key(key) => child(&mut node.members, key),
                Step::Index(index) => child(&mut node.elements, index),
            });
            node.slots.push(slot);
        }
        let names = table.columns.iter().map(|column| column.name.clone()).collect();
        Self { root, width: reading.wanted.len(), matching: table.matching.clone(), outer_array, dots_in_keys, names }
    }

    pub fn records(&self, text: Vec<u8>) -> Records {
        let (mut records, mut end) = (Builder::new(&text, self.width), 0);
        let has_escapes = memchr::memchr(b'\\', &text).is_some();
        while let Some(start) = next_document(&text, end, self.outer_array) {
            let mut walk = Walk {
                extractor: self,
                json: Jiter::new(&text[start..]).with_allow_inf_nan(),
                text: &text,
                start,
                has_escapes,
                records: &mut records,
            };
            let outcome = walk.document();
            end = start + walk.json.current_index();
            let Err(refusal) = outcome else {
                records.keep(start..end);
                continue;
            };
            let mut whole = Jiter::new(&text[start..]);
            let line = memchr::memchr(b'\n', &text[start..]).unwrap_or(text.len() - start);
            end = start + whole.next_skip().map_or(line.max(1), |()| whole.current_index());
            let shown = expr::text::excerpt(&text[start..end]);
            let fault = match refusal {
                Refusal::Syntax(cause) => format!("invalid JSON in {shown}: {}", cause.error_type),
                Refusal::Content(fault) => format!("{fault}, in {shown}"),
            };
            records.discard();
            records.blame(&(start..end), LineFault::Other(fault));
        }
        records.finish(text)
    }

    /// The member that a key names. Keys mostly come in the same order, so `expected` is tried first.
    #[inline]
    fn member(&self, node: &Node, key: &[u8], expected: usize) -> Option<usize> {
        if node.members.get(expected).is_some_and(|(name, _)| name.as_bytes() == key) {
            return Some(expected);
        } else if key.is_ascii() && !key.contains(&b'\\') && !self.dots_in_keys {
            let is_it = |name: &[u8]| {
                if self.matching == Matching::Name { name.eq_ignore_ascii_case(key) } else { name == key }
            };
            return node.members.iter().position(|(name, _)| is_it(name.as_bytes()));
        }
        let key: String = serde_json::from_slice(&[b"\"", key, b"\""].concat()).ok()?;
        let key = if self.dots_in_keys { key.replace('.', "_") } else { key };
        node.members.iter().position(|(name, _)| {
            *name == key || self.matching == Matching::Name && name.to_lowercase() == key.to_lowercase()
        })
    }
}

struct Walk<'a> {
    extractor: &'a Extractor,
    json: Jiter<'a>,
    text: &'a [u8],
    /// Of the document within the text.
    start: usize,
    has_escapes: bool,
    records: &'a mut Builder,
}

impl Walk<'_> {
    fn document(&mut self) -> Result<(), Refusal> {
        let (extractor, peek) = (self.extractor, self.json.peek()?);
        if peek != Peek::Object && !matches!(extractor.matching, Matching::Paths(_)) {
            self.json.known_skip(peek)?;
            let advice = "; for an array of rows add the SerDe property 'strip.outer.array'='true', and for rows that are arrays use COPY with a JSONPaths file";
            return Err(Refusal::Content(format!(
                "a row must be a JSON object{}",
                if peek == Peek::Array { advice } else { "" }
            )));
        }
        self.records.fill();
        self.value(&extractor.root, peek)?;
        if extractor.matching == Matching::ExactName
            && self.records.current().iter().all(|(_, origin)| *origin == Origin::Missing)
        {
            self.check_case()?;
        }
        Ok(())
    }

    /// Refuses a document that would load as nothing but NULL only for the case of its keys.
    fn check_case(&self) -> Result<(), Refusal> {
        let mut json = Jiter::new(&self.text[self.start..]).with_allow_inf_nan();
        let mut key = json.next_object()?;
        while let Some(written) = key {
            if self.extractor.names.iter().any(|name| name != written && name.eq_ignore_ascii_case(written)) {
                return Err(Refusal::Content(format!(
                    "the key \"{written}\" differs in case from its column; use JSON 'auto ignorecase'"
                )));
            }
            key = json.next_skip().and_then(|()| json.next_key())?;
        }
        Ok(())
    }

    fn value(&mut self, node: &Node, peek: Peek) -> Result<(), Refusal> {
        let first = self.json.current_index();
        match peek {
            Peek::Object if !node.members.is_empty() => {
                let (extractor, mut expected) = (self.extractor, 0);
                let mut found = self.json.next_object_bytes()?.map(|key| extractor.member(node, key, expected));
                while let Some(member) = found {
                    match (member, self.json.peek()?) {
                        (Some(member), peek) => {
                            self.value(&node.members[member].1, peek).map(|()| expected = member + 1)?
                        }
                        (None, peek) => self.json.known_skip(peek)?,
                    }
                    found = self.json.next_key_bytes()?.map(|key| extractor.member(node, key, expected));
                }
            }
            Peek::Array if !node.elements.is_empty() => {
                let (mut next, mut count) = (self.json.known_array()?, 0);
                while let Some(peek) = next {
                    match node.elements.iter().find(|(index, _)| *index == count) {
                        Some((_, element)) => self.value(element, peek)?,
                        None => self.json.known_skip(peek)?,
                    }
                    (next, count) = (self.json.array_step()?, count + 1);
                }
                if let Some((index, _)) = node.elements.iter().find(|(index, _)| *index >= count) {
                    return Err(Refusal::Content(format!(
                        "a JSONPath asks for element {index} of an array of {count}"
                    )));
                }
            }
            _ => self.json.known_skip(peek)?,
        }
        if !node.slots.is_empty() && peek != Peek::Null {
            let (start, length, quotes) =
                (self.start + first, self.json.current_index() - first, usize::from(peek == Peek::String));
            let mut span = ((start + quotes) as u32, (length - 2 * quotes) as u32);
            if let written = &self.text[start..start + length]
                && self.has_escapes
                && peek == Peek::String
                && written.contains(&b'\\')
            {
                let before = self.records.rewritten.len();
                self.records.rewritten.extend(Jiter::new(written).next_str()?.as_bytes());
                span = self.records.rewritten_from(before);
            }
            let fields = self.records.current();
            node.slots.iter().for_each(|&slot| fields[slot] = (span, Origin::Quoted));
        }
        Ok(())
    }
}
