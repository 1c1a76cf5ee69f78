//! Which name a misspelt word was meant to be.

/// The choice that `word` was likely meant to be.
pub(crate) fn likely<'a>(
    word: &str,
    choices: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    let letters = |word: &str| word.to_lowercase().replace(['-', '_', ' '], "");
    let word = letters(word);
    let close = choices.into_iter().filter_map(|choice| {
        let other = letters(choice);
        let (shorter, longer) = (word.len().min(other.len()), word.len().max(other.len()));
        if shorter == 0 || longer > 3 * shorter {
            return None;
        }
        // Long names such as NQNs share most of their letters with others that were not meant.
        let slips = strsim::osa_distance(&word, &other);
        let is_cut = shorter >= 4 && (word.starts_with(&other) || other.starts_with(&word));
        (slips <= (longer / 3).clamp(1, 3) || is_cut).then_some((slips, choice))
    });
    close.min_by_key(|&(slips, _)| slips).map(|(_, choice)| choice)
}

/// `; did you mean ...?`, or nothing.
pub(crate) fn hint<'a>(word: &str, choices: impl IntoIterator<Item = &'a str>) -> String {
    likely(word, choices).map(|it| format!("; did you mean `{it}`?")).unwrap_or_default()
}
