//! Keeps the resources that a plan would replace because their state has an old `path.module`.

use crate::engine::access::Access;
use crate::engine::safety::module_paths::{self, OldPaths, SecondPlan};
use crate::engine::writer::{StateEdit, Writer};
use crate::model::problem::Result;
use crate::model::some_of;
use crate::ports::terraform::{Plan, Scope};

/// Stops an unattended run at such a plan, and warns in any other. With `--update-module-paths` it
/// edits the state instead, and returns true: the plan must then be made again.
pub async fn settle(access: &mut Access<'_>, writer: &mut Writer<'_>, plan: &Plan) -> Result<bool> {
    let request = writer.request();
    let found = find(access, writer, plan).await?;
    // An edit removes the evidence against the other replacements, so those are decided first.
    if request.updates_module_paths && !found.edits.is_empty() && found.undecided.is_empty() {
        let names = some_of(found.edits.keys());
        let question = format!("Write the new `path.module` of {names} into the state?");
        writer.agree(access, &[], Some(&question)).await?;
        let edit = StateEdit::UpdateModulePaths(&found.edits);
        let backup = writer.perform(access, edit, &[]).await?;
        access.note(format!(
            "updated `path.module` in {names}; the state from before is in {}",
            backup.display()
        ));
        access.read_state().await?;
        return Ok(true);
    }
    let Some(refusal) = found.refusal(&request.command) else {
        return Ok(false);
    };
    if !request.only_plans && !request.prompts() {
        return Err(refusal);
    }
    access.warn(format!("{}; {}", refusal.title, refusal.hints.join("; ")));
    Ok(false)
}

async fn find(access: &Access<'_>, writer: &Writer<'_>, plan: &Plan) -> Result<OldPaths> {
    let request = writer.request();
    let mut changes = Vec::from_iter(&plan.changes);
    // An untargeted plan also has the changes that `--through`, `--only` and `--target` leave out.
    if plan.request.scope == Scope::Whole {
        changes.retain(|change| {
            let block = change.address.block();
            let stage = writer.journal().stage_of(access.project(), &block);
            request.covers_block(stage, &block)
        });
    }
    if request.destroys || !changes.iter().any(|change| change.action.deletes()) {
        return Ok(OldPaths::default());
    }
    let terraform = access.terraform();
    let used = terraform.module_path_use();
    let suspects = module_paths::suspects(writer.facts(access), &changes, &used);
    let mut with_old_paths = None;
    if !suspects.is_empty() && plan.errors.is_empty() {
        let tokens = access.tokens(None);
        with_old_paths = terraform
            .plan_with_old_module_paths(plan, &suspects, &tokens)
            .await?;
    }
    let second = SecondPlan {
        suspects: &suspects,
        changes: with_old_paths.as_deref(),
    };
    if !used.is_old_path_stored && !suspects.iter().any(|suspect| second.keeps(suspect)) {
        return Ok(OldPaths::default());
    }
    match terraform.module_path_edits(plan).await {
        Ok(planned) => {
            let mut found = module_paths::find(writer.facts(access), &changes, &planned, &second);
            // Those files, and not the path, may be why the two plans differ.
            if used.has_written_files && !used.is_old_path_stored {
                found.edits.clear();
                found.undecided.append(&mut found.replaced);
            }
            Ok(found)
        }
        // A failed survey may have saved no plan. Each step's plan comes here too.
        Err(_) if !plan.errors.is_empty() => Ok(OldPaths::default()),
        Err(problem) => Err(problem),
    }
}
