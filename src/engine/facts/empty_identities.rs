//! Finds the objects that cannot be refreshed because their stored identity is empty.
//!
//! When a creation fails half-way, a provider on an older plugin SDK stores an identity of nulls.
//! The next refresh reads the real identity and fails with "Unexpected Identity Change". If the
//! state has no identity at all, the provider accepts the real one.

use std::collections::BTreeSet;

use super::Facts;
use super::step::Step;
use crate::model::address::InstanceAddress;
use crate::model::change::{Action, Change, Diagnostic};

/// The objects that these errors blame for an empty identity.
pub fn among(errors: &[Diagnostic]) -> BTreeSet<InstanceAddress> {
    let errors = errors.iter().filter(|error| is_about_empty_identity(error));
    errors.filter_map(|error| error.address.clone()).collect()
}

/// An identity with any value in it does not count. If such an identity changes, the provider has
/// reached another account or another object.
fn is_about_empty_identity(error: &Diagnostic) -> bool {
    let text = error.text();
    if !text.contains("Unexpected Identity Change") {
        return false;
    }
    let Some((_, rest)) = text.split_once("Current Identity:") else {
        return false;
    };
    let Some((stored, _)) = rest.split_once("New Identity:") else {
        return false;
    };
    let nulls = stored.matches("\":cty.NullVal(").count();
    let members = stored.matches("\":").count();
    nulls > 0 && nulls == members
}

/// The replacements that are missing from a plan because of such errors. They are certain, because
/// the object is tainted or named by `--replace`.
pub fn replacements(facts: Facts<'_>, errors: &[Diagnostic]) -> Vec<Change> {
    let is_replaced = |address: &InstanceAddress| {
        let is_tainted = facts
            .state
            .find(address)
            .is_some_and(|instance| instance.tainted);
        facts.project.is_configured(&address.block())
            && (is_tainted || facts.request.replace.contains(address))
    };
    let replaced = among(errors).into_iter().filter(is_replaced);
    replaced
        .map(|address| Change::new(address, Action::Replace))
        .collect()
}

/// The objects with such an error that these steps have to plan.
pub fn in_steps(errors: &[Diagnostic], steps: &[Step]) -> BTreeSet<InstanceAddress> {
    let mut addresses = among(errors);
    addresses.retain(|address| {
        steps
            .iter()
            .any(|step| step.allowed.contains(&address.block()))
    });
    addresses
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_identity_of_nulls_counts_as_empty() {
        let null = "cty.NullVal(cty.String)";
        let text = "cty.StringVal(\"a\")";
        for (kind, name, count) in [(null, null, 1), (null, text, 0), (text, text, 0)] {
            let error = Diagnostic {
                summary: format!(
                    "Unexpected Identity Change: …\n\nCurrent Identity: \
                     cty.ObjectVal(map[string]cty.Value{{\"kind\":{kind}, \"name\":{name}}})\n\n\
                     New Identity: cty.ObjectVal(map[string]cty.Value{{\"kind\":{null}}})"
                ),
                address: "a.b".parse().ok(),
                ..Diagnostic::default()
            };
            assert_eq!(among(&[error]).len(), count, "{kind} {name}");
        }
    }
}
