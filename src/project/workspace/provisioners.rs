//! Decides whether applying a change may run a provisioner, which a `resource` block or a `removed`
//! block can have.

use super::Workspace;
use crate::model::address::{Blocks, ResourceAddress, Target};
use crate::model::change::Change;

/// Where the code has provisioners.
#[derive(Default)]
pub struct Provisioners {
    blocks: Blocks,
    /// The addresses in those `removed` blocks that have a provisioner.
    removed: Vec<Target>,
}

impl Provisioners {
    pub fn of(workspace: &Workspace) -> Self {
        let mut found = Self::default();
        for block in workspace.resources.keys() {
            if workspace.has_provisioner(block) {
                found.blocks.insert(block.clone());
            }
        }
        // A destroy plan deletes the objects even with `destroy = false`, so that is not asked.
        for removed in &workspace.removed {
            if removed.has_provisioner {
                found.removed.push(removed.from.clone());
            }
        }
        found
    }

    pub fn may_run_for(&self, change: &Change) -> bool {
        let block = change.address.block();
        let is_removed = self.removed.iter().any(|from| may_apply_to(from, &block));
        self.blocks.contains(&block) || (is_removed && change.action.deletes())
    }
}

/// A resource's module is not compared. For a `removed` block in a child module, OpenTofu starts the
/// address at that module, but Terraform may give the provisioner to the root module's resource.
fn may_apply_to(from: &Target, block: &ResourceAddress) -> bool {
    match from {
        Target::Module(_) => from.touches(block),
        Target::Resource(instance) => instance.resource == block.resource,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::change::Action;
    use crate::project::workspace::from_files;

    const MAIN: &str = r#"
        module "child" { source = "./child" }
        resource "terraform_data" "plain" {}
        resource "terraform_data" "script" {
          provisioner "local-exec" { command = "true" }
        }
        removed { from = terraform_data.silent }"#;

    const JSON: &str = r#"{"removed": [{
        "from": "terraform_data.json",
        "provisioner": [{"local-exec": {"when": "destroy", "command": "true"}}]
    }]}"#;

    fn removed(from: &str, destroy: bool) -> String {
        format!(
            "removed {{\nfrom = {from}\nlifecycle {{ destroy = {destroy} }}\n\
             provisioner \"local-exec\" {{\nwhen = destroy\ncommand = \"true\"\n}}\n}}\n"
        )
    }

    #[test]
    fn a_provisioner_counts_in_a_resource_and_in_a_removed_block() {
        let provisioners = Provisioners::of(&from_files(&[
            ("main.tf", MAIN),
            ("more.tf.json", JSON),
            ("old.tf", &removed("terraform_data.old", true)),
            ("kept.tf", &removed("terraform_data.kept", false)),
            ("gone.tf", &removed("module.gone", true)),
            ("child/main.tf", &removed("terraform_data.inner", true)),
        ]));
        for (address, action, expected) in [
            ("terraform_data.script", Action::Create, true),
            ("terraform_data.script", Action::Delete, true),
            ("terraform_data.plain", Action::Replace, false),
            ("terraform_data.silent", Action::Delete, false),
            ("terraform_data.old[0]", Action::Delete, true),
            ("terraform_data.json", Action::Delete, true),
            ("terraform_data.kept", Action::Forget, false),
            ("terraform_data.kept", Action::Delete, true),
            ("module.gone[0].aws_vpc.main", Action::Delete, true),
            ("module.child.terraform_data.inner", Action::Delete, true),
            ("terraform_data.inner", Action::Delete, true),
        ] {
            let change = Change::new(address.parse().unwrap(), action);
            let may_run = provisioners.may_run_for(&change);
            assert_eq!(may_run, expected, "{action:?} {address}");
        }
    }
}
