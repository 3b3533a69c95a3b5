//! Suggestions for mistyped names.

/// The name that was most likely meant, if any is close.
pub fn nearest<'a>(given: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let given = given.to_lowercase();
    // The first measure finds a name with something added or left out, and the second a slip in a short one.
    let slip = |name| if strsim::osa_distance(&given, name) <= 1 { 0.99 } else { 0.0 };
    let scored = known.map(|name| (strsim::jaro_winkler(&given, name).max(slip(name)), name));
    scored.filter(|(score, _)| *score > 0.7).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}
