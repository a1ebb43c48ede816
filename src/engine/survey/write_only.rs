//! Finds the updates that do not use the ephemeral value which their resource reads.

use serde_json::Value;

use crate::engine::access::Access;
use crate::engine::facts::{made_up, plans};
use crate::engine::writer::{Writer, edits_so_far};
use crate::model::address::Blocks;
use crate::model::change::Action;
use crate::model::edits::{Edit, Edited};
use crate::model::problem::Result;
use crate::ports::terraform::Plan;

pub async fn review(access: &Access<'_>, writer: &mut Writer<'_>, plan: &Plan) -> Result<()> {
    let project = access.project();
    let mut readers = Blocks::new();
    for (source, blocks) in made_up::readers_by_code(project) {
        if source.is_ephemeral {
            readers.extend(blocks);
        }
    }
    let mut updates = Vec::from_iter(&plan.changes);
    updates.retain(|change| {
        change.action == Action::Update && readers.contains(&change.address.block())
    });
    if updates.is_empty() {
        return Ok(());
    }
    let edits = edits_so_far(access, plan).await?.unwrap_or_default();
    let with_argument = made_up::with_ephemeral_argument(project, readers);
    for change in updates {
        let edit = edits.get(&Edited::Resource(change.address.clone()));
        // An upgrade hands Helm all the values of the release.
        let keeps_value = edit.is_some_and(keeps_versions) && !plans::is_release(&change.address);
        let is_plain = keeps_value || !with_argument.contains(&change.address.block());
        writer.note_plain_update(&change.address, is_plain);
    }
    Ok(())
}

/// A provider sends a write-only argument again only if the version beside it has changed.
fn keeps_versions(edit: &Edit) -> bool {
    let before = versions(&edit.before);
    let has_unknown = versions(&edit.after_unknown).contains(&&Value::Bool(true));
    !before.is_empty() && before == versions(&edit.after) && !has_unknown
}

fn versions(value: &Value) -> Vec<&Value> {
    let mut found = Vec::new();
    for (name, member) in value.as_object().into_iter().flatten() {
        let is_version = name.ends_with("_wo_version") || name.ends_with("_wo_revision");
        if is_version && !member.is_null() {
            found.push(member);
        }
        found.extend(versions(member));
    }
    found.extend(value.as_array().into_iter().flatten().flat_map(versions));
    found
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_update_keeps_a_write_only_value_only_if_its_version_is_set_and_stays() {
        for (before, after, keeps) in [
            (json!(1), json!(1), true),
            (json!(1), json!(2), false),
            (json!(null), json!(1), false),
            (json!(null), json!(null), false),
        ] {
            let edit = Edit {
                before: json!({"login": [{"password_wo_version": before}], "tag": "old"}),
                after: json!({"login": [{"password_wo_version": after}], "tag": "new"}),
                ..Edit::default()
            };
            assert_eq!(keeps_versions(&edit), keeps, "{before} {after}");
        }
    }
}
