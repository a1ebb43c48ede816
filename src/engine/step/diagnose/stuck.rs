//! Finds what keeps a delete from finishing. The error of a delete often has no address, so every
//! cluster is asked.

use std::rc::Rc;

use crate::engine::access::Access;
use crate::engine::access::releases::{ReleaseName, stored_name};
use crate::engine::drain::rules::held_by;
use crate::engine::facts::plans::is_release;
use crate::model::change::Diagnostic;
use crate::model::problem::Problem;
use crate::ports::cluster::{Cluster, Object, ObjectClass, Obstacle};
use crate::ports::terraform::Plan;

pub async fn namespaces(access: &Access<'_>, problem: &mut Problem) {
    for (exec, cluster) in clusters(access) {
        let stuck = cluster.stuck_in_namespaces().await.unwrap_or_default();
        problem.notes.extend(stuck.iter().map(held_by));
        if stuck.iter().any(|object| !object.finalizers.is_empty()) {
            let hint = "bring back that finalizer's controller, or delete the cloud resource \
             behind the object yourself";
            problem.hints.push(hint.to_owned());
        }
        let obstacles = cluster.namespace_obstacles().await.unwrap_or_default();
        for Obstacle { object, trouble } in obstacles {
            problem.notes.push(format!("{object}: {trouble}"));
            if object.kind == "APIService" {
                problem.hints.push(removal(&exec, &object));
            }
        }
    }
    webhooks(access, problem).await;
}

pub async fn webhooks(access: &Access<'_>, problem: &mut Problem) {
    for (exec, cluster) in clusters(access) {
        let dead = cluster.list(ObjectClass::DeadWebhook).await;
        for webhook in dead.unwrap_or_default() {
            problem.notes.push(format!(
                "{webhook} has outlived its Service, so the cluster refuses every request that \
                 the webhook should check"
            ));
            problem.hints.push(removal(&exec, &webhook));
        }
    }
}

pub async fn releases(
    access: &Access<'_>,
    error: &Diagnostic,
    plan: Option<&Plan>,
    problem: &mut Problem,
) {
    let deleted = plan
        .iter()
        .flat_map(|plan| &plan.changes)
        .filter(|change| change.action.deletes());
    let left = deleted.filter_map(|change| access.state().find(&change.address));
    for release in left.filter(|instance| is_release(&instance.address)) {
        let ReleaseName {
            provider,
            namespace,
            name,
        } = stored_name(access, release);
        // Version 2 of the provider does not say which release it means.
        let is_meant = match (&error.address, error.detail.contains("Helm release ")) {
            (Some(address), _) => *address == release.address,
            (None, true) => error.detail.contains(&format!("Helm release {name}:")),
            (None, false) => true,
        };
        if !is_meant {
            continue;
        }
        let Some(cluster) = access.connections().verified(&provider) else {
            continue;
        };
        let hooks = cluster.hook_obstacles(&namespace).await.unwrap_or_default();
        if hooks.is_empty() {
            problem
                .notes
                .extend(cluster.troubles(&namespace).await.unwrap_or_default());
        }
        for Obstacle { object, trouble } in hooks {
            problem.notes.push(format!(
                "the delete hook {object} has not succeeded; {trouble}"
            ));
            let job = &object.name;
            let place = format!("--namespace {namespace}");
            let exec = access.exec_command(&provider);
            problem.hints.extend([
                format!("see its log: {exec} kubectl logs job/{job} {place}"),
                format!(
                    "to let the next run start it anew: {exec} kubectl delete job {job} {place}"
                ),
                format!(
                    "or uninstall the release without its delete hooks: {exec} helm \
                 uninstall {name} {place} --no-hooks"
                ),
            ]);
        }
    }
    webhooks(access, problem).await;
}

/// Returns the connected clusters, each with the `stagectl exec` that runs a command in it.
fn clusters(access: &Access<'_>) -> Vec<(String, Rc<dyn Cluster>)> {
    let mut clusters = Vec::new();
    for provider in access.project().providers_of(access.state().managed()) {
        if let Some(cluster) = access.connections().verified(&provider) {
            clusters.push((access.exec_command(&provider), cluster));
        }
    }
    clusters
}

fn removal(exec: &str, object: &Object) -> String {
    let Object { plural, name, .. } = object;
    format!("if what served it is gone for good: {exec} kubectl delete {plural} {name}")
}
