//! Deletes what is in no state: writes one with only types and IDs, and destroys that.

use std::io;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::Driver;
use super::arguments::{with_path, words};
use super::scratch::Scratch;
use crate::model::problem::Problem;
use crate::ports::cloud::{CloudProvider, Doomed};
use crate::ports::terraform::{Applied, Plan, PlanMode, PlanRequest, Scope};

impl Driver<'_> {
    pub(super) async fn plan_deletes(
        &self,
        provider: &CloudProvider,
        doomed: &[Doomed],
    ) -> Result<Plan, Problem> {
        let cannot =
            |error: io::Error| Problem::failed(format!("cannot prepare the sweep: {error}"));
        let scratch = self.scratch(provider).map_err(cannot)?;
        let source = self.source_of(provider).map_err(cannot)?;
        scratch
            .write("terraform.tfstate", &state(&source, doomed))
            .map_err(cannot)?;
        let file = scratch.path().join("sweep.tfplan");
        let made = Instant::now();
        let mut arguments = words(&["plan", "-json", "-input=false", "-destroy"]);
        arguments.push(with_path("-out=", &file));
        self.relay.keep_types(doomed.iter().map(|it| &it.r#type));
        let prepare = || self.prepare_in(&scratch, &arguments);
        let (status, heard) = self.stream_plan(prepare).await?;
        if status.success() && (!heard.is_whole_plan() || heard.unknown_change.is_some()) {
            return Err(Problem::failed(
                "the sweep's plan cannot be checked, so it is not applied",
            ));
        }
        scratch.keep_for_apply();
        Ok(Plan {
            request: PlanRequest {
                mode: PlanMode::Destroy { refresh: true },
                scope: Scope::Whole,
                replace: Vec::new(),
            },
            file,
            made,
            took: made.elapsed(),
            based_on: None,
            has_changes: !heard.changes.is_empty(),
            changes: heard.changes,
            invocations: heard.invocations,
            vanished: heard.vanished,
            errors: without_code(heard.applied).errors,
        })
    }

    pub(super) async fn apply_deletes(&self, plan: &Plan) -> Result<Applied, Problem> {
        let scratch = Scratch::around(&plan.file);
        let mut arguments = words(&["apply", "-json", "-input=false"]);
        arguments.push(plan.file.clone().into());
        let command = self.prepare_in(&scratch, &arguments);
        let (status, mut heard) = self.stream_command(command).await?;
        heard.expect_success(status.success(), status);
        Ok(without_code(heard.applied))
    }
}

/// The only code is the provider's block, with its credentials.
fn without_code(mut applied: Applied) -> Applied {
    for error in &mut applied.errors {
        (error.code, error.location) = (None, None);
    }
    applied
}

/// Each type depends on those after it, so Terraform deletes it before them.
fn state(source: &str, doomed: &[Doomed]) -> Value {
    let groups = Vec::from_iter(doomed.chunk_by(|one, next| one.r#type == next.r#type));
    let resources = groups.iter().enumerate().map(|(index, group)| {
        let later = groups[index + 1..].iter();
        let later = Vec::from_iter(later.map(|it| it[0].address().block().to_string()));
        let instance = |it: &Doomed| {
            let mut attributes = json!({"id": it.id});
            it.switches
                .iter()
                .for_each(|name| attributes[name] = true.into());
            json!({"index_key": it.id, "attributes": attributes, "dependencies": later})
        };
        json!({
            "mode": "managed",
            "type": group[0].r#type,
            "name": group[0].address().resource.name,
            "provider": format!("provider[\"{source}\"]"),
            "instances": Vec::from_iter(group.iter().map(instance)),
        })
    });
    json!({"version": 4, "lineage": "sweep", "serial": 1, "resources": Vec::from_iter(resources)})
}
