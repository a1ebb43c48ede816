//! Decides which providers have nothing to do in an apply, so that the relay may serve their schemas.
//!
//! It goes by the plan's own list of changes and by the types in a provider's schema, and not by
//! which block a resource names. So aliases, deposed objects and resources that have left the code
//! need no rule of their own. Two providers that share a type, as `google` and `google-beta` do,
//! both count as changing it.

use std::collections::BTreeSet;

use crate::model::change::{Action, Change};
use crate::project::workspace::Provisioners;

/// Whether this type runs a program of the user's choice. The type decides and not the block, since
/// a `shell_script` that has left the code still runs the delete command that is in its state.
fn runs_program(r#type: &str) -> bool {
    matches!(r#type, "external" | "local_command") || r#type.starts_with("shell_")
}

/// Whether a provider with these resource types is idle in the apply of these changes and `action`
/// invocations.
///
/// An idle provider may still read a data source, open an ephemeral resource or compute a function,
/// as it does through the relay in every plan. If that fails, nothing is missing from the state.
pub fn is_idle(
    resource_types: &BTreeSet<String>,
    changes: &[Change],
    invocations: &[String],
    provisioners: &Provisioners,
) -> bool {
    let has_change = changes.iter().any(|change| {
        // An import, a move or forgetting writes to no cloud, but is a change all the same.
        let mut addresses = [&change.address].into_iter().chain(&change.moved_from);
        change.action != Action::Read
            && addresses.any(|address| resource_types.contains(&address.resource.r#type))
    });
    // An action may write to a cloud, or start a program.
    let invokes_action = !invocations.is_empty();
    // A program may start a Terraform by its full path, which would then find the relay in place of
    // its own provider, and write through it.
    let starts_program = changes.iter().any(|change| {
        provisioners.may_run_for(change) || runs_program(&change.address.resource.r#type)
    });
    !has_change && !invokes_action && !starts_program
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::project::workspace::from_files;

    const CODE: &str = r#"
        resource "aws_vpc" "main" {}
        resource "terraform_data" "script" {
          provisioner "local-exec" { command = "true" }
        }
        resource "null_resource" "validate" {}
        resource "time_sleep" "this" {}
        data "tls_certificate" "this" {}
        data "external" "program" {}
    "#;

    fn is_aws_idle(code: &str, changes: &[Change], invocations: &[String]) -> bool {
        let provisioners = Provisioners::of(&from_files(&[("main.tf", code)]));
        let types = ["aws_vpc".to_owned()].into();
        is_idle(&types, changes, invocations, &provisioners)
    }

    fn change(address: &str, action: Action) -> Change {
        Change::new(address.parse().unwrap(), action)
    }

    #[test]
    fn a_provider_is_idle_only_without_a_change_of_its_own_and_without_a_program() {
        assert!(is_aws_idle(CODE, &[], &[]));
        for (address, action, expected) in [
            ("helm_release.app", Action::Create, true),
            ("helm_release.app", Action::Delete, true),
            ("data.aws_vpc.other", Action::Read, true),
            ("aws_vpc.main", Action::Create, false),
            ("aws_vpc.main", Action::Update, false),
            ("aws_vpc.main", Action::Replace, false),
            ("module.gone[0].aws_vpc.old[\"a\"]", Action::Delete, false),
            ("aws_vpc.main", Action::Forget, false),
            ("aws_vpc.main", Action::Import, false),
            ("aws_vpc.main", Action::Move, false),
            ("terraform_data.script", Action::Replace, false),
            ("data.external.program", Action::Read, false),
            ("data.local_command.program", Action::Read, false),
            ("shell_script.left_the_code", Action::Delete, false),
            // terraform-aws-modules/eks has these three, and they start no program.
            ("null_resource.validate", Action::Create, true),
            ("time_sleep.this", Action::Replace, true),
            ("data.tls_certificate.this", Action::Read, true),
        ] {
            let other = change("helm_release.other", Action::Update);
            let is_idle = is_aws_idle(CODE, &[other, change(address, action)], &[]);
            assert_eq!(is_idle, expected, "{action:?} {address}");
        }
    }

    #[test]
    fn a_provider_that_hands_an_object_to_another_is_not_idle() {
        let mut moved = change("awscc_ec2_vpc.main", Action::Move);
        moved.moved_from = "aws_vpc.main".parse().ok();
        assert!(!is_aws_idle(CODE, &[moved], &[]));
    }

    #[test]
    fn no_provider_is_idle_beside_an_action_or_the_provisioner_of_a_removed_block() {
        let invocations = ["action.local_command.tell".to_owned()];
        assert!(!is_aws_idle(CODE, &[], &invocations));
        let removed = r#"
            removed {
              from = terraform_data.old
              provisioner "local-exec" { when = destroy }
            }"#;
        let changes = [change("terraform_data.old", Action::Delete)];
        assert!(!is_aws_idle(removed, &changes, &[]));
    }
}
