//! Decides which changes are dangerous, and what to say of them.

pub mod blocks;
pub mod deletes;
pub mod expansion;
pub mod renames;
#[cfg(test)]
mod tests;
pub mod upgrades;

use std::collections::BTreeSet;
use std::rc::Rc;

use crate::model::address::{InstanceAddress, ProviderAddress};
use crate::model::change::Change;
use crate::ports::cluster::Cluster;

/// What the checks of a run have found so far, which spares its steps a second look.
#[derive(Default)]
pub struct Dangers {
    /// The deletes and replacements that the run is known to make.
    pub doomed: Vec<Change>,
    /// The new resources whose objects have been compared with all of those.
    pub identified: BTreeSet<InstanceAddress>,
    /// The old and new modules that a known name has shown to be two different ones.
    pub told_apart: BTreeSet<renames::ModulePair>,
    /// The addresses of the doomed objects that the user has been warned of.
    pub announced: BTreeSet<InstanceAddress>,
    /// The scripts that every plan replaces.
    pub always_replaced: BTreeSet<InstanceAddress>,
    pub disruptions: Vec<Disruption>,
}

/// The changes that may drain nodes of one cluster.
#[derive(Clone)]
pub struct Disruption {
    pub provider: ProviderAddress,
    pub cluster: Rc<dyn Cluster>,
    pub changed: Vec<InstanceAddress>,
    /// The budgets that allowed no disruption at the latest look.
    pub budgets: Vec<String>,
}
