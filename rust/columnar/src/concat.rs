//! Joins vectors end to end. Text that came as codes stays so, which later steps then work on by entry.

use std::sync::Arc;

use foldhash::HashMap;

use crate::select::gather;
use crate::{Array, Dictionary, Interner, Layout, Vector};

/// One dictionary of the entries of several, and for each of those what its codes become.
fn merged(dictionaries: &[&Array]) -> (Arc<Dictionary>, Vec<Vec<u32>>) {
    let mut interner = Interner::default();
    let mut codes: Vec<_> = dictionaries.iter().map(|entries| interner.insert(entries.strings())).collect();
    let (null, entries) = (interner.len() as u32, Array::from(interner.finish()));
    for (codes, entries) in codes.iter_mut().zip(dictionaries) {
        entries.null_rows().into_iter().for_each(|entry| codes[entry as usize] = null);
    }
    let has_nulls = dictionaries.iter().any(|entries| entries.nulls.is_some());
    (Dictionary::new(if has_nulls { entries.with_null_entry() } else { entries }), codes)
}

fn coded(parts: &[Vector]) -> Option<Vector> {
    let (mut dictionaries, mut places) = (Vec::new(), HashMap::default());
    let place = |part| {
        let mut add = || (dictionaries.push(Vector::entries(part)), dictionaries.len() - 1).1;
        match part {
            Vector::Coded(_, dictionary) => Some(*places.entry(dictionary.id()).or_insert_with(add)),
            Vector::Constant(..) => Some(add()),
            Vector::Flat(_) => None,
        }
    };
    let places = parts.iter().map(place).collect::<Option<Vec<_>>>()?;
    let mut all = Vec::with_capacity(parts.iter().map(Vector::len).sum());
    if let ([_], Some(Vector::Coded(_, dictionary))) = (dictionaries.as_slice(), parts.first()) {
        parts
            .iter()
            .for_each(|part| all.extend_from_slice(if let Vector::Coded(codes, _) = part { codes } else { &[] }));
        return Some(Vector::Coded(all.into(), dictionary.clone()));
    } else if dictionaries.iter().map(|entries| entries.len()).sum::<usize>() * 2 >= all.capacity() {
        return None;
    }
    let (dictionary, translations) = merged(&dictionaries);
    for (part, place) in parts.iter().zip(places) {
        match part {
            Vector::Coded(codes, _) => all.extend(gather(&translations[place], codes)),
            _ => all.resize(all.len() + part.len(), translations[place][0]),
        }
    }
    Some(Vector::Coded(all.into(), dictionary))
}

impl Vector {
    pub fn concat(layout: Layout, parts: &[Self]) -> Self {
        let flat = || Self::Flat(Array::concat(layout, &parts.iter().map(Self::flat).collect::<Vec<_>>()));
        (layout == Layout::Text).then(|| coded(parts)).flatten().unwrap_or_else(flat)
    }
}
