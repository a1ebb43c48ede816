//! Cuts a workspace into ordered stages and steps. No I/O.

use std::collections::BTreeSet;

use crate::model::address::{ProviderAddress, ResourceAddress};

/// Every resource of the workspace is in exactly one step, and no step depends on a later one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Split {
    /// Never empty.
    pub stages: Vec<Stage>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stage {
    pub name: String,
    /// Empty for a declared stage that earlier ones left nothing to.
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    /// The cluster providers that its resources use, and that can be reached before it starts.
    pub gates: BTreeSet<ProviderAddress>,
    pub resources: BTreeSet<ResourceAddress>,
    /// Why this step is cut from the one before it in its stage. None for a stage's first.
    pub reason: Option<String>,
}
