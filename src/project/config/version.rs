//! Checks `required_version`. This check comes first, because a file for a later release may have
//! keys that this release does not know.

use semver::{Version, VersionReq};
use toml::de::DeTable;

use super::Source;
use super::checks::Checked;

const OURS: &str = env!("CARGO_PKG_VERSION");

pub fn check(source: &Source, document: &DeTable<'_>) -> Checked<()> {
    let Some(at) = document.get("required_version") else {
        return Ok(());
    };
    let fail = |message: String, hint| Err(source.error(at.span(), message).hint(hint));
    let Some(Ok(required)) = at.get_ref().as_str().map(VersionReq::parse) else {
        let hint = "write comparisons, as in \">= 0.1\" or \">= 0.1, < 0.3\"";
        return fail("this is not a range of versions".to_owned(), hint);
    };
    if Version::parse(OURS).is_ok_and(|ours| required.matches(&ours)) {
        return Ok(());
    }
    let message = format!("this file needs stagectl {required}, and this is {OURS}");
    fail(message, "install a version in that range")
}

#[cfg(test)]
mod tests {
    use super::OURS;
    use crate::project::config::tests::{read, refusal};

    #[test]
    fn a_version_that_does_not_fit_is_named_before_any_unknown_key() {
        read(format!("required_version = '>= {OURS}, < 99'")).unwrap();
        let later = refusal("required_version = '>= 99'\n[future]\nkey = 1");
        assert!(
            later.contains("1: this file needs stagectl >=99"),
            "{later}"
        );
        for written in ["'~> 0.1'", "0.1", "''"] {
            let said = refusal(format!("required_version = {written}"));
            assert!(said.contains("not a range"), "{said}");
        }
    }
}
