//! Turns a failure into a problem with its cause and the next command. It changes nothing.

pub mod failed_upgrades;
pub mod workloads;

mod stuck;

use std::collections::BTreeSet;

use crate::engine::access::releases::{self, Presence};
use crate::engine::access::{Access, kubeconfig_writers};
use crate::engine::dangers;
use crate::engine::facts::errors;
use crate::engine::facts::releases::is_unfinished_install;
use crate::model::address::InstanceAddress;
use crate::model::change::Diagnostic;
use crate::model::problem::Problem;
use crate::model::quoted;
use crate::ports::terraform::Plan;
use crate::project::catalog::{Class, Lookup};

/// Only the first few errors are looked into: each costs calls, and they tend to share a cause.
const MAX_LOOKED_UP: usize = 5;

/// `plan` is the plan whose apply has failed. It is None if the planning itself failed.
pub async fn explain(
    access: &mut Access<'_>,
    title: String,
    errors: &[Diagnostic],
    plan: Option<&Plan>,
) -> Problem {
    if plan.is_none()
        && let Some(problem) = kubeconfig_writers::explain(access, &title, errors)
    {
        return problem;
    }
    let mut problem = Problem::failed(title);
    let mut unfit_advice = Vec::new();
    for error in errors.iter().take(MAX_LOOKED_UP) {
        let lookup = access.project().catalog.classify(error).lookup;
        match lookup {
            Some(Lookup::StuckNamespaces) => stuck::namespaces(access, &mut problem).await,
            Some(Lookup::Uninstall) => stuck::releases(access, error, plan, &mut problem).await,
            Some(Lookup::Webhooks) => stuck::webhooks(access, &mut problem).await,
            _ => {}
        }
        let (Some(address), Some(plan)) = (&error.address, plan) else {
            continue;
        };
        if let Some(values) = values_that_matter(access, plan, address).await {
            problem.notes.push(values);
        }
        if access.project().class_of(error) == Class::Permanent {
            let unready = workloads::unready(access, plan, address).await;
            problem.notes.extend(unready.unwrap_or_default());
        }
        if matches!(lookup, Some(Lookup::Import | Lookup::ReleaseStatus))
            && let Some(advice) = dangers::advice_against_import(access, plan, address).await
        {
            problem.hints.push(advice);
            let known = access.project().catalog.classify(error);
            unfit_advice.extend(known.causes.into_iter().chain(known.advice));
            continue;
        }
        match lookup {
            Some(Lookup::Import) => {
                let import = import_command(access, address, "ID");
                problem
                    .hints
                    .push(format!("to keep it, fill in its ID: {import}"));
            }
            Some(Lookup::ReleaseStatus) => {
                release_status(access, plan, address, &mut problem).await;
            }
            Some(Lookup::Troubles) => {
                problem
                    .notes
                    .extend(troubles(access, plan, address).await.unwrap_or_default());
            }
            Some(Lookup::StuckNamespaces | Lookup::Uninstall | Lookup::Webhooks) | None => {}
        }
    }
    let terraform = access.terraform().command();
    let mut problem = errors::explain(access.project(), problem, errors, &terraform);
    for lines in [&mut problem.notes, &mut problem.hints] {
        lines.retain(|line| !unfit_advice.contains(line));
    }
    problem
}

pub fn unsaved_state(access: &Access<'_>, errors: Vec<Diagnostic>) -> Problem {
    let terraform = access.terraform();
    let known = errors
        .iter()
        .map(|error| access.project().catalog.classify(error));
    let others = known.filter(|known| known.class != Class::StateNotSaved);
    let mut problem = Problem::failed("Terraform could not save its state")
        .note("what it did is recorded only in errored.tfstate, in the root module's folder")
        .note(format!(
            "if that file could not be written either, the state is in the last log in {}",
            terraform.keep_files().display()
        ))
        .note("apply nothing before it is saved: Terraform would do the same work again")
        .notes(BTreeSet::from_iter(others.flat_map(|known| known.causes)));
    let unlock = |error| errors::unlock_advice(error, &terraform.command());
    problem.hints.extend(errors.iter().filter_map(unlock));
    problem.diagnostics = errors;
    let save = terraform.command_to_save_errored_state();
    problem
        .hint(format!("once the backend works again, save it: {save}"))
        .hint("then run this command again")
}

async fn release_status(
    access: &mut Access<'_>,
    plan: &Plan,
    address: &InstanceAddress,
    problem: &mut Problem,
) -> Option<()> {
    let planned = releases::planned_name(access, plan, address).await?;
    let Presence::Installed(release, _) = releases::presence(access, &planned).await else {
        return None;
    };
    let namespace = &planned.namespace;
    let name = &planned.name;
    let since = match release.created {
        Some(time) => format!(" since {time}"),
        None => String::new(),
    };
    problem.notes.push(format!(
        "release {namespace}/{name} is {}{since}, at revision {}",
        release.status, release.revision
    ));
    let is_unknown = access.state().find(address).is_none();
    if is_unknown && !releases::has_secret_values(access, plan, address).await {
        let import = import_command(access, address, &planned.id());
        problem.hints.push(format!("to keep it: {import}"));
    }
    // No hint advises an uninstall, which would delete the objects that the release has adopted.
    if is_unfinished_install(&release) {
        problem.hints.push(planned.advice_to_install_anew(access));
    } else if is_unknown {
        let hint = "to take it over without an import, set `upgrade_install = true` on it";
        problem.hints.push(hint.to_owned());
    } else if release.revision > 1 {
        let rollback = planned.rollback_command(access, &release);
        problem.hints.push(format!(
            "if no Helm is at work on it, roll it back: {rollback}"
        ));
    }
    Some(())
}

fn import_command(access: &Access<'_>, address: &InstanceAddress, id: &str) -> String {
    let import = access.terraform().command_with_variables("import");
    format!("{import} {} {id}", quoted(address))
}

/// Lists the planned values that the catalogue shows when a resource of this type fails.
async fn values_that_matter(
    access: &Access<'_>,
    plan: &Plan,
    address: &InstanceAddress,
) -> Option<String> {
    let names = access
        .project()
        .catalog
        .values_to_show(&address.resource.r#type);
    if names.is_empty() {
        return None;
    }
    let values = access.terraform().planned_values(plan, address).await?;
    let shown = names.iter().filter(|name| !values[name].is_null());
    let lines = String::from_iter(shown.map(|name| format!("\n  {name} = {}", values[name])));
    (!lines.is_empty()).then(|| format!("{address} has:{lines}"))
}

async fn troubles(
    access: &mut Access<'_>,
    plan: &Plan,
    address: &InstanceAddress,
) -> Option<Vec<String>> {
    let values = access.terraform().planned_values(plan, address).await?;
    let provider = access
        .project()
        .certain_cluster_provider(access.state(), address)?
        .clone();
    let cluster = access.verified(&provider).await.ok()?;
    let namespace = values["namespace"].as_str().unwrap_or("default");
    cluster.troubles(namespace).await.ok()
}
