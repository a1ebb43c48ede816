//! Checks the `[[tunnel]]` tables. `project::tunnelled` checks later that their providers exist.

use std::collections::BTreeSet;

use super::checks::{Checked, text};
use super::values::At;
use super::{Source, Tunnel, file};

pub fn tunnels(source: &Source, written: Vec<file::Tunnel>) -> Checked<Vec<Tunnel>> {
    let mut seen = BTreeSet::new();
    let mut tunnels = Vec::new();
    for file::Tunnel { providers, command } in written {
        let mut names = Vec::new();
        for at in &providers.value.0 {
            let name = provider(source, at)?;
            if !seen.insert(name.clone()) {
                let error = source.error(at.span.clone(), format!("`{name}` has a tunnel already"));
                return Err(error.hint("name each provider once: it has only one address"));
            }
            names.push(name);
        }
        if names.is_empty() {
            let error = source.error(providers.span, "this tunnel names no provider");
            return Err(
                error.hint("name the providers that connect through it: providers = [\"vault\"]")
            );
        }
        tunnels.push(Tunnel {
            providers: names,
            command: command.0,
            at: source.snippet(providers.span),
        });
    }
    Ok(tunnels)
}

pub fn provider(source: &Source, at: &At<String>) -> Checked<String> {
    let name = text(source, at)?;
    let is_word = |word: &str| {
        let is_allowed = |c: char| c.is_alphanumeric() || matches!(c, '_' | '-');
        !word.is_empty() && word.chars().all(is_allowed)
    };
    if name.split('.').all(is_word) {
        return Ok(name);
    }
    let error = source.error(at.span.clone(), format!("`{name}` names no provider"));
    Err(error.hint("give each provider its own string, as in \"vault\" or \"kubernetes.blue\""))
}
