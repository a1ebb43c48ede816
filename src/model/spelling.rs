//! Suggests the name that the user may have meant.

/// The candidate that `word` is most likely a mistyping of, if any is close.
pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let word = word.to_lowercase();
    let length = word.chars().count();
    let allowed = (length / 3).clamp(1, 4);
    candidates
        .into_iter()
        .filter(|candidate| candidate.chars().count().abs_diff(length) <= allowed)
        .map(|candidate| {
            (
                strsim::osa_distance(&word, &candidate.to_lowercase()),
                candidate,
            )
        })
        .filter(|(distance, _)| *distance <= allowed)
        .min()
        .map(|(_, candidate)| candidate.to_owned())
}

/// A hint that names the closest candidate. If none is close, the hint is `otherwise`.
pub fn did_you_mean(
    word: &str,
    candidates: impl IntoIterator<Item = impl ToString>,
    otherwise: impl Into<String>,
) -> String {
    let candidates = Vec::from_iter(
        candidates
            .into_iter()
            .map(|candidate| candidate.to_string()),
    );
    match closest(word, candidates.iter().map(String::as_str)) {
        Some(closest) => format!("did you mean `{closest}`?"),
        None => otherwise.into(),
    }
}
