//! Help with a mistyped name.

/// The lower-case names that are one slip of the finger away.
pub fn near_spellings(name: &str) -> impl Iterator<Item = String> + use<> {
    let letters: Vec<char> = name.chars().take(40).collect();
    (0..=letters.len()).flat_map(move |at| {
        let edit = |removed: usize, added: &[char]| {
            Some(letters[..at].iter().chain(added).chain(letters.get(at + removed..)?).collect())
        };
        let swapped = letters.get(at..at + 2).and_then(|pair| edit(2, &[pair[1], pair[0]]));
        let typed = ('a'..='z').chain(['_']).flat_map(|letter| [edit(0, &[letter]), edit(1, &[letter])]);
        [swapped, edit(1, &[])].into_iter().chain(typed).flatten().collect::<Vec<_>>()
    })
}

/// `; did you mean "x"?`, or nothing if no known name is near.
pub fn suggestion(written: &str, known: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let distance = |name: &str| strsim::damerau_levenshtein(&written.to_lowercase(), &name.to_lowercase());
    let nearest = known.into_iter().map(|name| (distance(name.as_ref()), name)).min_by_key(|(distance, _)| *distance);
    let near = nearest.filter(|(distance, name)| {
        *distance <= written.len().div_ceil(3).min(written.len().saturating_sub(1)) && name.as_ref() != written
    });
    near.map(|(_, name)| format!("; did you mean \"{}\"?", name.as_ref())).unwrap_or_default()
}
