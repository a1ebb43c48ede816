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

/// Like [`closest`], for the address of a module or a resource.
///
/// A common mistake is to leave out the modules around a resource, so `aws_vpc.this` also finds
/// `module.network.aws_vpc.this`. Another is to cut a name short, as in `module.net`.
pub fn closest_address(written: &str, addresses: &[String]) -> Option<String> {
    let suffix = format!(".{written}");
    if let Some(nested) = addresses.iter().find(|address| address.ends_with(&suffix)) {
        return Some(nested.clone());
    }

    // The shared `module.` is not compared, or `module.dns` would count as close to `module.eks`.
    let shorten = |address: &str| address.replace("module.", "");
    let shortened: Vec<String> = addresses.iter().map(|address| shorten(address)).collect();
    let found = match closest(&shorten(written), shortened.iter().map(String::as_str)) {
        Some(found) => addresses.iter().find(|address| shorten(address) == found),
        None => addresses
            .iter()
            .filter(|address| address.starts_with(written))
            .min_by_key(|address| address.len()),
    };
    found.cloned()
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
    let closest = closest(word, candidates.iter().map(String::as_str));
    suggest(closest.as_deref(), otherwise)
}

/// A hint that names `closest`. If there is nothing to suggest, the hint is `otherwise`.
pub fn suggest(closest: Option<&str>, otherwise: impl Into<String>) -> String {
    match closest {
        Some(closest) => format!("did you mean `{closest}`?"),
        None => otherwise.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_suggested_for_a_typo_a_missing_module_or_a_shortened_name() {
        let addresses = [
            "module.eks",
            "module.networking.aws_vpc.this",
            "module.networking",
        ]
        .map(String::from);
        for (written, expected) in [
            ("module.ekz", Some("module.eks")),
            ("aws_vpc.this", Some("module.networking.aws_vpc.this")),
            ("module.network", Some("module.networking")),
            ("module.dns", None),
        ] {
            assert_eq!(
                closest_address(written, &addresses).as_deref(),
                expected,
                "{written}"
            );
        }
    }
}
