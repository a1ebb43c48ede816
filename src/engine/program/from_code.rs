//! The order of teardown as far as the code alone tells it, for `stages --destroy`.

use serde_json::Value;

use super::teardown;
use crate::engine::drain::rules::Round;
use crate::engine::facts::request::Request;
use crate::engine::facts::{Done, Facts};
use crate::model::address::InstanceAddress;
use crate::model::state::{Instance, State};
use crate::project::Project;
use crate::project::split::TeardownStep;

pub fn teardown(project: &Project) -> Vec<TeardownStep> {
    let built = project.workspace.resources.iter();
    let built = built.filter(|(block, resource)| block.is_managed() && !resource.disabled);
    let instances = built.map(|(block, resource)| Instance {
        address: InstanceAddress {
            module: block.module.unkeyed(),
            resource: block.resource.clone(),
            key: None,
        },
        provider: resource.provider.clone(),
        dependencies: Vec::new(),
        tainted: false,
        deposed: false,
        create_before_destroy: false,
        attributes: Value::Null,
    });
    let state = State {
        instances: instances.collect(),
        ..State::default()
    };
    let facts = Facts {
        project,
        request: &Request::default(),
        state: &state,
        done: &Done::default(),
    };
    let steps = teardown::order(facts, false);
    let has_cluster = project.cluster_providers().next().is_some()
        && !crate::engine::safety::guard::clusters(project, &state).is_empty();
    let drained_at = [Round::First, Round::Second].map(|round| {
        let last = steps.iter().rposition(|(part, ..)| part.precedes(round));
        last.map_or(0, |index| index + 1)
    });
    let steps = steps.into_iter().enumerate();
    Vec::from_iter(steps.map(|(index, (part, stage, resources))| TeardownStep {
        stage: project.split.stages[stage].name.clone(),
        purpose: part.purpose(),
        follows_drain: has_cluster && drained_at.contains(&index),
        resources,
    }))
}
