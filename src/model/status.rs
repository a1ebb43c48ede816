//! What `status` finds.

use serde::Serialize;

use super::address::{InstanceAddress, ProviderAddress};

#[derive(Clone, Debug, Default, Serialize)]
pub struct StageStatus {
    pub name: String,
    pub resources: Vec<InstanceAddress>,
    pub tainted: Vec<InstanceAddress>,
    pub gates: Vec<GateStatus>,
}

#[derive(Clone, Debug, Serialize)]
pub struct GateStatus {
    pub provider: ProviderAddress,
    pub state: GateState,
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum GateState {
    Open,
    Closed,
    Unverified,
}
