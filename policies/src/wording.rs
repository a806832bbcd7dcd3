//! The parts of error messages that repeat what the user wrote.

/// Quotes untrusted text so that it stays on one short line and cannot drive a terminal.
pub(crate) fn quote(text: &str) -> String {
    match text.char_indices().nth(100) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// Suggests the known word that `word` is a misspelling of, or else lists them all.
pub(crate) fn suggest(word: &str, known: &[&str]) -> String {
    let word: String = word.chars().take(64).flat_map(char::to_lowercase).collect();
    let nearest = known
        .iter()
        .map(|known| (strsim::damerau_levenshtein(&word, known), known))
        .filter(|(distance, known)| {
            *distance <= known.len().div_ceil(3) || word.starts_with(*known)
        })
        .min();
    match nearest {
        Some((_, known)) => format!("did you mean {known:?}?"),
        None => format!("use one of: {}", known.join(", ")),
    }
}
