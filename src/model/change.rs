//! What a plan will do, and what Terraform says when it cannot.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use super::address::{InstanceAddress, ProviderAddress};
use super::problem::Location;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Create,
    Read,
    Update,
    Replace,
    Delete,
    /// The object leaves the state, but is not destroyed.
    Forget,
    Move,
    Import,
    /// Terraform invokes an `action` block. Only an approval lists this among the changes.
    Invoke,
}

impl Action {
    pub fn deletes(self) -> bool {
        matches!(self, Self::Delete | Self::Replace)
    }

    pub fn creates(self) -> bool {
        matches!(self, Self::Create | Self::Replace)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Change {
    pub address: InstanceAddress,
    pub action: Action,
    /// Moves and imports can come together with another action.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub moved_from: Option<InstanceAddress>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub importing: bool,
}

impl Change {
    pub fn new(address: InstanceAddress, action: Action) -> Self {
        Self {
            address,
            action,
            moved_from: None,
            importing: false,
        }
    }
}

/// Changes as GitLab counts them: a replacement is one create and one delete.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Counts {
    pub create: u64,
    pub update: u64,
    pub delete: u64,
}

impl Counts {
    pub fn of(actions: impl IntoIterator<Item = Action>) -> Self {
        let mut counts = Self::default();
        for action in actions {
            counts.create += u64::from(action.creates());
            counts.update += u64::from(action == Action::Update);
            counts.delete += u64::from(action.deletes());
        }
        counts
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.create += other.create;
        self.update += other.update;
        self.delete += other.delete;
    }
}

/// An error or a warning in Terraform's own words.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Diagnostic {
    pub summary: String,
    pub detail: String,
    pub address: Option<InstanceAddress>,
    /// The provider that has refused its configuration. An expression that fails within a
    /// provider's block has only a location.
    #[serde(skip)]
    pub provider: Option<ProviderAddress>,
    pub location: Option<Location>,
    /// The source text at that location.
    pub code: Option<String>,
    /// The error comes from a destroy plan, or from deleting a resource.
    #[serde(skip)]
    pub is_of_delete: bool,
}

impl Diagnostic {
    /// Whether it is about what the user passed in, rather than about the infrastructure.
    pub fn is_about_input(&self) -> bool {
        [
            "No value for required variable",
            "Invalid value for variable",
            "Invalid value for input variable",
            "Value for undeclared variable",
            "Failed to read variables file",
        ]
        .contains(&self.summary.as_str())
    }

    /// Summary and detail, for matching.
    pub fn text(&self) -> String {
        format!("{}\n{}", self.summary, self.detail)
    }

    /// Summary and detail, to be quoted within a sentence.
    pub fn one_line(&self) -> String {
        let text = format!("{}: {}", self.summary, self.detail);
        let words = Vec::from_iter(text.split_whitespace());
        words.join(" ").trim_end_matches(':').to_owned()
    }
}
