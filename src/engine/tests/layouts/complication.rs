//! What makes a layout's clusters hard to tell apart. Only the fakes can have all of these cheaply.

use serde_json::{Value, json};

use super::layout::{Layout, Wiring};
use crate::engine::tests::decisions::certificate;

/// The name of a cluster that is in no state.
pub const OUTSIDE: &str = "outside";
/// The name in the address and the CA of a cluster behind a front.
pub const INNER: &str = "inner";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Complication {
    None,
    /// All clusters have one CA.
    SharedCa,
    /// The chosen cluster is reached through a front, with another address and CA than the state's.
    Front,
    /// The objects are of the type `kubernetes_manifest`, which has no UID.
    OnlyManifests,
    /// The chosen cluster's provider has no objects.
    NoObjects,
    /// The chosen cluster's provider has 30 more objects, which no other cluster has.
    ManyObjects,
    /// A switched kubeconfig leads to a cluster outside the state.
    Outside,
    /// Like `Outside`, and that cluster has the CA of the declared ones.
    OutsideWithSharedCa,
}

impl Complication {
    /// Chooses a complication, and adapts the layout to it.
    pub fn of_seed(seed: u64, layout: &mut Layout) -> Self {
        let all = [
            Self::None,
            Self::SharedCa,
            Self::Front,
            Self::OnlyManifests,
            Self::NoObjects,
            Self::ManyObjects,
            Self::Outside,
            Self::OutsideWithSharedCa,
        ];
        let chosen = match all[seed as usize % all.len()] {
            Self::OutsideWithSharedCa if !layout.is_declared => Self::Outside,
            Self::Front if layout.is_declared => Self::None,
            other => other,
        };
        if chosen == Self::OnlyManifests {
            layout.object_type = "kubernetes_manifest";
        }
        // With no CA in the state and no UID to compare, a wrong server looks like an emptied
        // cluster. The manual names that limit.
        if matches!(chosen, Self::OnlyManifests | Self::Outside) && !has_stored_ca(layout) {
            layout.has_namesakes = true;
        }
        chosen
    }

    pub fn leads_outside(self) -> bool {
        matches!(self, Self::Outside | Self::OutsideWithSharedCa)
    }

    fn shares_ca(self) -> bool {
        matches!(self, Self::SharedCa | Self::OutsideWithSharedCa)
    }

    /// The address and the CA that the state has for a cluster. Each fake server has a CA of its
    /// own, so a bundle of them all stands for a shared one.
    pub fn stored_server(self, layout: &Layout, index: usize) -> (String, String) {
        let mut name = layout.names()[index];
        if self == Self::Front && index == layout.chosen {
            name = INNER;
        }
        let mut names = vec![name];
        if self.shares_ca() {
            names = [layout.names(), &[OUTSIDE]].concat();
        }
        let bundle = String::from_iter(names.into_iter().map(certificate));
        (format!("https://{name}.example"), bundle)
    }

    pub fn cluster_attributes(self, layout: &Layout, index: usize) -> Value {
        let mut attributes = json!({"id": layout.names()[index]});
        if !layout.is_declared || self.shares_ca() {
            let (host, ca) = self.stored_server(layout, index);
            attributes["kube_config"] = json!([{"host": host, "ca": ca}]);
        }
        attributes
    }

    /// Whether the state and the code show which cluster the chosen provider leads to.
    pub fn leaves_proof(self, layout: &Layout) -> bool {
        let is_tied = layout.wirings[layout.chosen] != Wiring::Untied;
        match self {
            Self::Front => false,
            Self::OnlyManifests | Self::NoObjects => is_tied && has_stored_ca(layout),
            _ => layout.has_computed_address() || !layout.is_declared,
        }
    }
}

pub fn has_stored_ca(layout: &Layout) -> bool {
    !layout.is_declared || layout.stores_kubeconfigs
}
