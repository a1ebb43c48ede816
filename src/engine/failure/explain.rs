//! Adds to Terraform's errors their likely causes, the values that matter and the next command.

use std::collections::BTreeSet;

use crate::catalog::{Class, Lookup};
use crate::engine::down::held_by;
use crate::engine::releases::Presence;
use crate::engine::{Run, some_of};
use crate::model::address::InstanceAddress;
use crate::model::change::Diagnostic;
use crate::model::problem::{Problem, ProblemKind};
use crate::model::quoted;
use crate::ports::terraform::Plan;

/// Looking up costs calls, and many errors of one apply tend to share their cause.
const MOST_LOOKED_UP: usize = 5;

/// Errors in what the user passed in, rather than in the infrastructure.
fn is_about_input(error: &Diagnostic) -> bool {
    [
        "No value for required variable",
        "Invalid value for variable",
        "Invalid value for input variable",
        "Value for undeclared variable",
        "Failed to read variables file",
    ]
    .contains(&error.summary.as_str())
}

/// The ID of the lock that is in the way.
fn lock_id(error: &Diagnostic) -> Option<&str> {
    // In older versions, the `http` backend's "Lock Info" describes the lock that was asked for.
    let (_, rest) = (error.detail.split_once("already locked: ID="))
        .or_else(|| error.detail.split_once("  ID:"))?;
    rest.split_whitespace().next()
}

impl Run<'_> {
    pub(in crate::engine) fn explain_unsaved_state(&self, errors: Vec<Diagnostic>) -> Problem {
        let terraform = self.ports.terraform;
        let mut problem = Problem::failed("Terraform could not save its state")
            .note("what it did is recorded only in errored.tfstate, in the root module's folder")
            .note(format!(
                "if that file could not be written either, the state is in the last log in {}",
                terraform.keep_files().display()
            ))
            .note("apply nothing before it is saved: Terraform would do the same work again");
        let known = errors
            .iter()
            .map(|error| self.project.catalog.classify(error));
        let others = known.filter(|known| known.class != Class::StateNotSaved);
        problem.notes.extend(
            others
                .flat_map(|known| known.causes)
                .collect::<BTreeSet<_>>(),
        );
        let unlock = errors.iter().filter_map(|error| self.unlock_advice(error));
        problem.hints.extend(unlock);
        problem.hints.extend([
            format!(
                "once the backend works again, save it: {}",
                terraform.command_to_save_errored_state()
            ),
            "then run this command again".to_owned(),
        ]);
        problem.diagnostics = errors;
        problem
    }

    pub(in crate::engine) fn tainted_addresses(&self) -> Vec<InstanceAddress> {
        let state = self.state();
        let tainted = state.managed().filter(|instance| instance.tainted);
        tainted.map(|instance| instance.address.clone()).collect()
    }

    pub(super) fn tainted_remains(&self) -> Option<String> {
        let tainted = self.tainted_addresses();
        (!tainted.is_empty()).then(|| {
            format!(
                "what was left half made is tainted, and the next `up` replaces: {}",
                some_of(tainted)
            )
        })
    }

    fn unlock_advice(&self, error: &Diagnostic) -> Option<String> {
        let terraform = self.ports.terraform.command();
        Some(format!(
            "only if the lock's holder is no longer running: {terraform} force-unlock {}",
            lock_id(error)?
        ))
    }

    pub(in crate::engine) async fn explain(
        &self,
        title: String,
        errors: &[Diagnostic],
        plan: Option<&Plan>,
    ) -> Problem {
        let mut problem = Problem::failed(title);
        for (index, error) in errors.iter().enumerate() {
            let known = self.project.catalog.classify(error);
            problem.notes.extend(known.causes);
            problem.hints.extend(known.advice);
            if known.class == Class::Locked {
                problem.hints.extend(self.unlock_advice(error));
            }
            if index < MOST_LOOKED_UP {
                // Boxed, because a lookup may renew credentials, and a renewal can fail.
                Box::pin(self.look_up(known.lookup, error, plan, &mut problem)).await;
            }
        }
        if !errors.is_empty() && errors.iter().all(is_about_input) {
            problem.kind = ProblemKind::Usage;
            problem.title = "the variables are missing or wrong".to_owned();
            problem.hints.push(
                "give them with --var or --var-file, or under [terraform] in stages.toml"
                    .to_owned(),
            );
        } else {
            problem.hints.push(
                "once the cause is mended, run this command again; it goes on from here".to_owned(),
            );
        }
        for lines in [&mut problem.notes, &mut problem.hints] {
            let mut seen = BTreeSet::new();
            lines.retain(|line| seen.insert(line.clone()));
        }
        problem.diagnostics = errors.to_vec();
        problem
    }

    async fn look_up(
        &self,
        lookup: Option<Lookup>,
        error: &Diagnostic,
        plan: Option<&Plan>,
        problem: &mut Problem,
    ) {
        if lookup == Some(Lookup::StuckNamespaces) {
            problem.notes.extend(self.stuck_objects().await);
        }
        let (Some(address), Some(plan)) = (&error.address, plan) else {
            return;
        };
        problem
            .notes
            .extend(self.values_that_matter(plan, address).await);
        match lookup {
            Some(Lookup::Import) => problem.hints.push(format!(
                "to keep it, fill in its ID: {}",
                self.import_command(address, "ID")
            )),
            Some(Lookup::ReleaseStatus) => self.explain_release(plan, address, problem).await,
            Some(Lookup::Troubles) => problem
                .notes
                .extend(self.troubles(plan, address).await.into_iter().flatten()),
            Some(Lookup::StuckNamespaces) | None => {}
        }
    }

    async fn explain_release(&self, plan: &Plan, address: &InstanceAddress, problem: &mut Problem) {
        let Some((namespace, name, Presence::Installed(release))) =
            self.planned_release(plan, address).await
        else {
            return;
        };
        let since = release
            .created
            .map(|time| format!(" since {time}"))
            .unwrap_or_default();
        problem.notes.push(format!(
            "release {namespace}/{name} is {}{since}, at revision {}",
            release.status, release.revision
        ));
        let is_unknown = self.state().find(address).is_none();
        if is_unknown && !self.has_secret_values(plan, address).await {
            problem.hints.push(format!(
                "to keep it: {}",
                self.import_command(address, &format!("{namespace}/{name}"))
            ));
        }
        let verb = if is_unknown || release.revision == 1 {
            "uninstall"
        } else {
            "rollback"
        };
        problem.hints.push(format!(
            "to clear it: stagectl exec -- helm {verb} {name} --namespace {namespace}"
        ));
    }

    fn import_command(&self, address: &InstanceAddress, id: &str) -> String {
        let import = self.ports.terraform.command_with_variables("import");
        format!("{import} {} {id}", quoted(address))
    }

    async fn values_that_matter(&self, plan: &Plan, address: &InstanceAddress) -> Option<String> {
        let names = self
            .project
            .catalog
            .values_to_show(&address.resource.r#type);
        if names.is_empty() {
            return None;
        }
        let values = self.ports.terraform.planned_values(plan, address).await?;
        let shown = names.iter().filter(|name| !values[name].is_null());
        let lines: String = shown
            .map(|name| format!("\n  {name} = {}", values[name]))
            .collect();
        (!lines.is_empty()).then(|| format!("{address} has:{lines}"))
    }

    async fn troubles(&self, plan: &Plan, address: &InstanceAddress) -> Option<Vec<String>> {
        let values = self.ports.terraform.planned_values(plan, address).await?;
        let cluster = self
            .verified_cluster(self.project.cluster_provider(&address.block())?)
            .await
            .ok()?;
        cluster
            .troubles(values["namespace"].as_str().unwrap_or("default"))
            .await
            .ok()
    }

    /// The error for a namespace that does not go carries no address, so every cluster is asked.
    async fn stuck_objects(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for provider in self.live_providers() {
            if let Some(Ok(cluster)) = self.known_access(&provider).map(|access| access.verified())
            {
                let stuck = cluster.stuck_in_namespaces().await.unwrap_or_default();
                lines.extend(stuck.iter().map(held_by));
            }
        }
        lines
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_holder_s_lock_id_wins_over_our_own() {
        let info = "Lock Info:\n  ID:        described\n  Path:      \n";
        for (detail, expected) in [
            (
                format!("Error message: HTTP remote state already locked: ID=holder\n{info}"),
                Some("holder"),
            ),
            (
                format!("Error message: ConditionalCheckFailed, RequestID: 7\n{info}"),
                Some("described"),
            ),
            ("Error message: AccessDenied, RequestID: 7".to_owned(), None),
        ] {
            let error = Diagnostic {
                detail,
                ..Diagnostic::default()
            };
            assert_eq!(lock_id(&error), expected);
        }
    }
}
