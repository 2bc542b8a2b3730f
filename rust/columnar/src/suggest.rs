//! Help with a mistyped name.

/// `; did you mean "x"?`, or nothing if no known name is near.
pub fn suggestion(written: &str, known: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let distance = |name: &str| strsim::damerau_levenshtein(&written.to_lowercase(), &name.to_lowercase());
    let nearest = known.into_iter().map(|name| (distance(name.as_ref()), name)).min_by_key(|(distance, _)| *distance);
    let near = nearest.filter(|(distance, name)| {
        *distance <= written.len().div_ceil(3).min(written.len().saturating_sub(1)) && name.as_ref() != written
    });
    near.map(|(_, name)| format!("; did you mean \"{}\"?", name.as_ref())).unwrap_or_default()
}
