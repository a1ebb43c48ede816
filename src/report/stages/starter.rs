//! Writes a `stages.toml` that declares the stages of a split.

use std::collections::BTreeSet;

use crate::model::address::{ResourceAddress, Target};
use crate::project::split::{self, Split};
use crate::project::workspace::Workspace;

const HEADER: &str = "\
# A resource belongs to the first stage whose targets cover it or depend on it.
# The last stage has no targets, so it takes all the rest.
";

pub fn render(workspace: &Workspace, split: &Split) -> String {
    let mut file = HEADER.to_owned();
    let mut so_far = BTreeSet::new();
    for (index, stage) in split.stages.iter().enumerate() {
        let name = quoted(&stage.name);
        let steps = stage.steps.iter();
        let members: BTreeSet<_> = steps.flat_map(|step| step.resources.clone()).collect();
        so_far.extend(members.iter().cloned());

        let targets = if index + 1 == split.stages.len() {
            String::new()
        } else {
            match fewest_targets(workspace, &members, &so_far).as_slice() {
                [] => {
                    file += &format!("\n# The stage {:?} has nothing to build.\n", stage.name);
                    continue;
                }
                [only] => format!("targets = [{only}]\n"),
                several => format!("targets = [\n  {},\n]\n", several.join(",\n  ")),
            }
        };
        file += &format!("\n[[stage]]\nname = {name}\n{targets}");
        if stage.single_step {
            file += "single_step = true\n";
        }
    }
    file
}

/// Returns targets that cover the members. `-target` includes a resource's dependencies, so those
/// are left out.
fn fewest_targets(
    workspace: &Workspace,
    members: &BTreeSet<ResourceAddress>,
    so_far: &BTreeSet<ResourceAddress>,
) -> Vec<String> {
    let allowed = |address: &ResourceAddress| so_far.contains(address);
    let outline = |wanted| split::outline(workspace, wanted, &allowed, &BTreeSet::new());
    let parents = members
        .iter()
        .filter(|member| member.is_managed())
        .filter_map(|member| workspace.resources.get(member))
        .flat_map(|resource| &resource.parents);
    let implied = workspace.with_ancestors(parents);
    let mut leaves: BTreeSet<_> = members.difference(&implied).cloned().collect();
    // The members of a cycle depend on each other, so all of them may have been left out.
    let reached = workspace.with_ancestors(&leaves);
    leaves.extend(members.difference(&reached).cloned());

    let mut targets = outline(&leaves);
    // Top-level modules are named even if they are implied, because a reader looks for them.
    let is_top_level =
        |target: &Target| matches!(target, Target::Module(module) if module.0.len() == 1);
    targets.extend(outline(members).into_iter().filter(is_top_level));
    targets
        .iter()
        .map(|target| quoted(&target.to_string()))
        .collect()
}

fn quoted(text: &str) -> String {
    toml::Value::from(text).to_string()
}
