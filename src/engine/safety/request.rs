//! Finds the mistakes in a request that only the workspace or the state reveals.

use super::guard;
use crate::engine::facts::Facts;
use crate::engine::facts::request::Request;
use crate::engine::facts::survey::Survey;
use crate::model::address::{InstanceAddress, ProviderAddress, Providers, Target};
use crate::model::change::Action;
use crate::model::problem::{Problem, Result};
use crate::model::some_of;
use crate::model::spelling::did_you_mean;
use crate::project::Project;
use crate::project::catalog::Basis;
use crate::project::config::{Wait, WaitCondition};

pub fn check_up(facts: Facts<'_>) -> Result<()> {
    let Facts { project, state, .. } = facts;
    let positions = project.positions(state);
    for address in &facts.request.replace {
        // When a resource gains `count`, the state has it without a key until a plan moves it.
        let unkeyed = InstanceAddress {
            key: None,
            ..address.clone()
        };
        let mut moves = project.workspace.moved.iter();
        let is_moving = moves.any(|moved| moved.from.covers(address));
        if state.find(address).or(state.find(&unkeyed)).is_none() && !is_moving {
            return Err(not_in_state(facts, address));
        }
        let stage = project.stage_of(&positions, &address.block());
        let selection = &facts.request.selection;
        if !(selection.has_stage(stage) && selection.has_instance(address)) {
            let title = format!("--replace {address} is not within --only or --target");
            return Err(Problem::usage(title).hint("choose it too, or leave one of the flags out"));
        }
        if !facts.request.covers_stage(stage) && !is_moving {
            let name = &project.split.stages[stage].name;
            let title =
                format!("--replace {address} is in stage {name}, which --through leaves out");
            return Err(Problem::usage(title).hint("leave one of the two flags out"));
        }
    }
    let permission = &facts.request.allow_cluster_destroy;
    let mut clusters = guard::clusters(project, state);
    // Several machines that are each presumed to be a cluster may form a single one.
    clusters
        .retain(|cluster| project.catalog.basis(&cluster.address.block()) != Some(Basis::Presumed));
    if permission.unnamed && clusters.len() > 1 {
        let title = "with several clusters, --allow-cluster-destroy needs an address";
        return Err(Problem::usage(title).hint(format!(
            "write --allow-cluster-destroy=ADDRESS with one of: {}",
            some_of(clusters.iter().map(|cluster| &cluster.address))
        )));
    }
    for name in &permission.names {
        name.parse::<Target>()
            .map_err(|error| Problem::usage(format!("--allow-cluster-destroy: {error}")))?;
    }
    Ok(())
}

/// Refuses a `--replace` that would replace nothing, which Terraform lets pass.
pub fn check_replacements(facts: Facts<'_>, survey: &Survey) -> Result<()> {
    let changes = &survey.plan.changes;
    for address in &facts.request.replace {
        let mut own = changes.iter().filter(|change| change.address == *address);
        if own.any(|change| change.action.creates() || change.action == Action::Delete) {
            continue;
        }
        let mut all = changes.iter();
        if let Some(moved) = all.find(|change| change.moved_from.as_ref() == Some(address)) {
            return Err(
                Problem::usage(format!("--replace {address} is being moved"))
                    .hint(format!("name it by its new address, `{}`", moved.address)),
            );
        }
        if survey.is_complete() && facts.state.find(address).is_none() {
            return Err(not_in_state(facts, address));
        }
    }
    Ok(())
}

fn not_in_state(facts: Facts<'_>, address: &InstanceAddress) -> Problem {
    let known = Vec::from_iter(
        facts
            .state
            .managed()
            .map(|instance| instance.address.to_string()),
    );
    let hint = did_you_mean(
        &address.to_string(),
        known.iter().map(String::as_str),
        format!(
            "see what the state holds: {} state list",
            facts.request.command
        ),
    );
    Problem::usage(format!("--replace {address} is not in the state")).hint(hint)
}

/// `live` are the providers whose objects the teardown covers.
pub fn check_down(project: &Project, request: &Request, live: &Providers) -> Result<()> {
    let permission = &request.forget_unreachable;
    let known = || live.iter().chain(project.cluster_providers());
    let is_known = |name: &&String| {
        let is_shared = live
            .iter()
            .filter(|provider| provider.block().to_string() == **name)
            .count()
            > 1;
        !is_shared && known().any(|provider| project.is_named(provider, name))
    };
    let title = match permission.names.iter().find(|name| !is_known(name)) {
        Some(name) => format!("--forget-unreachable: there is no cluster provider `{name}`"),
        None if permission.unnamed && project.count_clusters(live) > 1 => {
            "with several clusters, --forget-unreachable needs a provider".to_owned()
        }
        None => return Ok(()),
    };
    Err(Problem::usage(title).hint(format!(
        "write --forget-unreachable=PROVIDER for each, out of: {}",
        some_of(live)
    )))
}

pub fn wait_provider(project: &Project, wait: &Wait) -> Result<Option<ProviderAddress>> {
    let (WaitCondition::Object { .. } | WaitCondition::Nodes { .. }) = wait.condition else {
        return Ok(None);
    };
    let chosen = project.choose_provider(wait.provider.as_deref(), "the wait's `provider` key");
    chosen
        .map(Some)
        .map_err(|problem| problem.at(wait.at.clone()))
}

/// Finds the mistakes that only the workspace reveals, before anything changes.
pub fn check_waits(project: &Project) -> Result<()> {
    let outputs = &project.workspace.outputs;
    for wait in project.config.stages.iter().flat_map(|stage| &stage.waits) {
        wait_provider(project, wait)?;
        if let Some(unknown) = wait
            .outputs()
            .iter()
            .find(|name| !outputs.contains_key(*name))
        {
            let hint = did_you_mean(
                unknown,
                outputs.keys().map(String::as_str),
                "declare that output in the root module".to_owned(),
            );
            let problem = Problem::usage(format!("the root module has no output `{unknown}`"));
            return Err(problem.at(wait.at.clone()).hint(hint));
        }
    }
    Ok(())
}
