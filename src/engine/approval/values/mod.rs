//! The one rule for whether a plan sets the values that were agreed, be it at a terminal or in an
//! approval file.
//!
//! Each known part that an agreed change sets or alters is bound by a salted digest. A later plan
//! must give those parts the same values, and must leave all other parts alone. Parts that were
//! unknown are free, and so are those that `exemptions` names.

mod binding;
mod exemptions;
mod pairing;
mod part;
mod recurring;
#[cfg(test)]
mod tests;
mod unsettled;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display, Formatter};

use serde::{Deserialize, Serialize};

use self::binding::{Binder, Binding};
pub use self::exemptions::{Exemptions, Horizon};
use self::part::Part;
pub use self::recurring::{is_in_every_plan, sets_other_values, sets_same_values};
pub use self::unsettled::{FreshParts, only_unsettled};
use crate::model::address::Blocks;
use crate::model::edits::{Edit, Edited, Edits};

/// Digests of the values that were agreed, never the values themselves. A resource that is not
/// listed, such as a deferred one, is not bound.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AgreedValues {
    salt: String,
    /// By the address of a resource, or by `output.NAME`.
    bound: BTreeMap<String, Binding>,
}

/// An attribute to which a plan gives another value than was agreed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Difference {
    pub edited: Edited,
    pub attribute: String,
}

/// The Helm provider always plans `deployed`, so the status is a change only after an attempt has
/// failed. Nobody can choose another value, and the next attempt must not be refused for it.
fn is_release_status(edited: &Edited, attribute: &str) -> bool {
    let is_release =
        matches!(edited, Edited::Resource(address) if address.resource.r#type == "helm_release");
    is_release && attribute == "status"
}

impl AgreedValues {
    pub fn new(salt: String, edits: &Edits, exemptions: &mut Exemptions<'_>) -> Self {
        let bound = BTreeMap::new();
        let mut agreed = Self { salt, bound };
        for (edited, edit) in edits {
            let binding = agreed.binder(edited, exemptions).bind(edit);
            agreed.bound.insert(edited.to_string(), binding);
        }
        agreed
    }

    pub fn is_empty(&self) -> bool {
        self.bound.is_empty()
    }

    pub fn differences(
        &self,
        edits: &Edits,
        exemptions: &mut Exemptions<'_>,
        applied: &Blocks,
    ) -> BTreeSet<Difference> {
        let mut differences = BTreeSet::new();
        for (edited, edit) in edits {
            let Some(binding) = self.bound.get(&edited.to_string()) else {
                continue;
            };
            let was_applied = match edited {
                Edited::Resource(address) => applied.contains(&address.block()),
                Edited::Output(_) => false,
            };
            let binder = self.binder(edited, exemptions);
            for attribute in binder.differences(binding, edit, was_applied) {
                if is_release_status(edited, &attribute) {
                    continue;
                }
                let edited = edited.clone();
                differences.insert(Difference { edited, attribute });
            }
        }
        differences
    }

    /// From now on, the value that `edit` gives this attribute is the agreed one.
    pub fn accept(
        &mut self,
        difference: &Difference,
        edit: &Edit,
        exemptions: &mut Exemptions<'_>,
    ) {
        let binder = self.binder(&difference.edited, exemptions);
        if let Some(binding) = self.bound.get_mut(&difference.edited.to_string()) {
            binder.rebind(binding, edit, &difference.attribute);
        }
    }

    /// A line for each known value that these edits set and that is not bound, with the reason.
    pub fn unbound(&self, edits: &Edits, exemptions: &mut Exemptions<'_>) -> Vec<String> {
        let mut lines = Vec::new();
        for (edited, edit) in edits {
            for (path, reason) in self.binder(edited, exemptions).unbound(edit) {
                lines.push(format!("{edited}.{path} ({reason})"));
            }
        }
        lines
    }

    /// The address is part of the salt, so the digests do not show which resources share a value.
    fn binder(&self, edited: &Edited, exemptions: &mut Exemptions<'_>) -> Binder {
        Binder::new(format!("{} {edited}", self.salt), exemptions.of(edited))
    }
}

/// Whether the plan knows the whole of this attribute's new value.
pub fn is_known(edit: &Edit, attribute: &str) -> bool {
    !Part::of(edit).at(attribute).has_unknown()
}

/// Whether these edits give an output another value that is wholly known.
pub fn changes_a_known_output(edits: &Edits) -> bool {
    edits.iter().any(|(edited, edit)| {
        let value = Part::of(edit);
        matches!(edited, Edited::Output(_)) && !value.is_untouched() && !value.has_unknown()
    })
}

impl Display for Difference {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.edited, self.attribute)
    }
}
