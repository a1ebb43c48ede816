//! Says how to give the variables that Terraform has found missing or wrong.

use std::collections::BTreeSet;

use super::change::Diagnostic;

/// `secret` names the sensitive and ephemeral variables. Their values belong neither on a command
/// line, which other users can see, nor in `stages.toml`, which is committed.
pub fn advice(errors: &[Diagnostic], secret: &BTreeSet<String>) -> Vec<String> {
    let mut hints = Vec::new();
    for name in secret {
        if errors.iter().any(|error| is_about(error, name)) {
            hints.push(format!(
                "`{name}` is a secret, so set it in the environment as TF_VAR_{name}; in CI, use a \
                 masked variable"
            ));
        }
    }
    let is_about_secret = |error: &Diagnostic| secret.iter().any(|name| is_about(error, name));
    if !errors.iter().all(is_about_secret) {
        let which = if hints.is_empty() {
            "them"
        } else {
            "the others"
        };
        hints.push(format!(
            "give {which} with --var or --var-file, or under [terraform] in stages.toml"
        ));
    }
    hints
}

fn is_about(error: &Diagnostic, name: &str) -> bool {
    let text = format!(
        "{} {}",
        error.detail,
        error.code.as_deref().unwrap_or_default()
    );
    let reference = format!("var.{name}");
    let mut words = text.split(|c: char| !c.is_alphanumeric() && !"._-".contains(c));
    text.contains(&format!("variable \"{name}\"")) || words.any(|word| word == reference)
}
