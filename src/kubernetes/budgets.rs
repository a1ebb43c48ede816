//! Finds the PodDisruptionBudgets that keep a node from being drained.

use serde_json::Value;

use super::api::{ApiClient, JSON};
use super::json::Fields;
use crate::ports::cluster::Fault;

pub async fn exhausted(api: &ApiClient) -> Result<Vec<String>, Fault> {
    let path = "/apis/policy/v1/poddisruptionbudgets";
    let mut found = Vec::new();
    for budget in api.list(path, JSON, &[]).await? {
        if is_exhausted(&budget) {
            let namespace = budget.text("/metadata/namespace");
            let name = budget.text("/metadata/name");
            found.push(format!("PodDisruptionBudget {namespace}/{name}"));
        }
    }
    Ok(found)
}

fn is_exhausted(budget: &Value) -> bool {
    let count = |name: &str| budget["status"][name].as_i64().unwrap_or(0);
    // A budget that selects no pod allows no disruption either, but it holds nothing up.
    if count("observedGeneration") > 0 || count("expectedPods") > 0 {
        return count("expectedPods") > 0 && count("disruptionsAllowed") == 0;
    }
    // No controller has counted its pods yet, so only its own terms can tell.
    let spec = &budget["spec"];
    spec["maxUnavailable"] == 0 || spec["maxUnavailable"] == "0%" || spec["minAvailable"] == "100%"
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_budget_counts_only_if_it_protects_pods_and_lets_none_go() {
        let counted = |pods: u32, allowed: u32| json!({"observedGeneration": 1, "expectedPods": pods, "disruptionsAllowed": allowed});
        for (spec, status, expected) in [
            (json!({"minAvailable": 2}), counted(2, 0), true),
            (json!({"minAvailable": 2}), counted(3, 1), false),
            (json!({"maxUnavailable": 0}), counted(0, 0), false),
            (json!({"maxUnavailable": 0}), json!({}), true),
            (json!({"maxUnavailable": 1}), json!({}), false),
        ] {
            let budget = json!({"spec": spec, "status": status});
            assert_eq!(is_exhausted(&budget), expected, "{budget}");
        }
    }
}
