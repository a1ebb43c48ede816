//! Finds the objects that cannot be refreshed because their stored identity is empty.
//!
//! A provider on an older plugin SDK stores an identity of nulls when a creation fails half-way, and
//! then takes the real one for a change. Without any stored identity it accepts the real one.

use std::collections::BTreeSet;

use super::Facts;
use super::step::Step;
use crate::model::address::InstanceAddress;
use crate::model::change::{Action, Change, Diagnostic};

/// An identity that has any value is never among them: its change means another account or object.
pub fn among(errors: &[Diagnostic]) -> BTreeSet<InstanceAddress> {
    let is_empty = |error: &&Diagnostic| {
        let text = error.text();
        let stored = text.split_once("Current Identity:");
        let stored = stored.and_then(|(_, rest)| rest.split_once("New Identity:"));
        text.contains("Unexpected Identity Change")
            && stored.is_some_and(|(stored, _)| {
                let nulls = stored.matches("\":cty.NullVal(").count();
                nulls > 0 && nulls == stored.matches("\":").count()
            })
    };
    let errors = errors.iter().filter(is_empty);
    errors.filter_map(|error| error.address.clone()).collect()
}

/// The replacements that such errors have kept out of a plan, and that are certain all the same.
pub fn replacements(facts: Facts<'_>, errors: &[Diagnostic]) -> Vec<Change> {
    let is_replaced = |address: &InstanceAddress| {
        let is_tainted = facts.state.find(address).is_some_and(|it| it.tainted);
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
