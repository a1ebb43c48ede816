//! The same edits by `up` and by plain `apply`, each in a cloud of its own.

use super::*;
use crate::rig::Action::Delete;
use crate::rig::{Cloud, isolated, with_cloud};

const CHAINS: [&str; 4] = ["removed", "keyed", "swapped", "triggered"];

/// Each round deletes one copy of these blocks from the code.
const REMOVED: &str = r#"
resource "aws_iam_role" "removed_N" {
  name       = "removed-N"
  depends_on = [aws_iam_role.narrowed]
}
resource "kubernetes_config_map_v1" "removed_N" {
  metadata { name = aws_iam_role.removed_N.name }
}
resource "aws_s3_bucket" "removed_N" {
  name       = "removed-N"
  depends_on = [kubernetes_config_map_v1.removed_N]
}
"#;

/// A token that depends on the cluster is unknown while the cluster has a change pending.
const LATE_TOKEN: &str =
    r#"data "aws_eks_cluster_auth" "main" { name = aws_eks_cluster.main.name }"#;

struct Side {
    cloud: Cloud,
    workspace: Workspace,
}

impl Side {
    fn built() -> Self {
        let mut workspace = Workspace::fixture("gate-token");
        let cloud = Cloud::attach(&mut workspace);
        workspace.copy_in("tests/fixtures/edits", "");
        workspace.write("provider.tf", PROVIDER);
        for round in ["1", "2", "3"] {
            workspace.write(&format!("removed{round}.tf"), REMOVED.replace('N', round));
        }
        workspace.write("terraform.tfvars", "generation = 0");
        workspace.terraform("apply -auto-approve").exits(0);
        Self { cloud, workspace }
    }

    /// Makes a round's edits, has them applied, and tells what happened and what is left.
    fn after(&self, round: usize, apply: impl FnOnce(&Workspace)) -> Vec<Vec<String>> {
        let Self { cloud, workspace } = self;
        workspace.remove(&format!("removed{round}.tf"));
        workspace.write("terraform.tfvars", format!("generation = {round}"));
        let earlier = cloud.ledger().0.len();
        apply(workspace);

        let ledger = cloud.ledger();
        // Chains run side by side, so only the order within each is defined.
        let story = |chain: &str| {
            let entries = ledger.0[earlier..].iter();
            let own = entries.filter(|entry| entry.resource.contains(chain));
            // The old key's delete and the new key's create also run side by side, so only the
            // delete is compared.
            let ordered = own.filter(|entry| chain != "keyed" || entry.action == Delete);
            let lines = ordered.map(|entry| {
                let (_, name) = entry.resource.split_once('.').unwrap();
                let object = format!("configmap/default/{name}");
                let beside = if entry.objects_left.contains(&object) {
                    " before its object"
                } else {
                    ""
                };
                format!("{:?} {}{beside}", entry.action, entry.resource)
            });
            lines.collect()
        };
        let cluster = cloud.cluster("main");
        let swapped = cluster.get("/api/v1/namespaces/default/configmaps/swapped");
        let mut outcome = CHAINS.map(story).to_vec();
        outcome.extend([
            workspace.state().addresses(),
            cloud.resources(),
            cluster.objects(),
            vec![swapped.unwrap()["data"].to_string()],
        ]);
        outcome
    }
}

#[test]
fn edits_end_as_by_plain_apply_and_delete_in_the_same_order_on_every_route() {
    isolated(|| {
        let ours = Side::built();
        let plain = Side::built();
        let apply =
            |workspace: &Workspace| drop(workspace.terraform("apply -auto-approve").exits(0));

        let expected = plain.after(1, apply);
        assert_eq!(
            expected[..CHAINS.len()].concat(),
            [
                "Delete aws_s3_bucket.removed-1 before its object",
                "Delete aws_iam_role.removed-1",
                "Update aws_iam_role.used-by-removed",
                "Delete aws_s3_bucket.keyed-0 before its object",
                "Delete aws_iam_role.keyed-0",
                "Create aws_iam_role.swapped-1",
                "Update aws_s3_bucket.swapped",
                "Delete aws_iam_role.swapped-0",
                "Delete aws_s3_bucket.triggered before its object",
                "Update aws_iam_role.triggered",
                "Create aws_s3_bucket.triggered",
            ]
        );
        let in_one_apply = ours.after(1, |workspace| {
            up(workspace, "");
            assert_eq!(plans_and_applies(workspace), (1, 1));
        });
        assert_eq!(in_one_apply, expected, "in one apply");

        let walk = |workspace: &Workspace| {
            up(workspace, "");
            assert!(went_step_by_step(workspace));
        };
        for side in [&ours, &plain] {
            upgrade_cluster(&side.workspace, "2");
        }
        assert_eq!(ours.after(2, walk), plain.after(2, apply), "on a walk");

        // No plan reaches the objects, so plain Terraform needs a targeted apply first.
        for side in [&ours, &plain] {
            upgrade_cluster(&side.workspace, "3");
            side.workspace.write("token_override.tf", LATE_TOKEN);
        }
        let expected = plain.after(3, |workspace| {
            workspace.terraform("plan").exits(1);
            let cluster_first = "apply -auto-approve -target=aws_eks_cluster.main";
            workspace.terraform(cluster_first).exits(0);
            apply(workspace);
        });
        assert_eq!(ours.after(3, walk), expected, "after a failed survey");
        assert_settled(&ours.workspace);
    });
}

/// The manifest comes a step after the release that it depends on, since its kind is computed.
const OPERATOR: &str = r#"
variable "enabled" { default = true }
resource "helm_release" "operator" {
  count = var.enabled ? 1 : 0
  name  = "operator"
  chart = "./chart"
}
resource "kubernetes_manifest" "operand" {
  count      = var.enabled ? 1 : 0
  manifest   = { apiVersion = "v1", kind = tostring("ConfigMap"), metadata = { name = "operand", namespace = "default" } }
  depends_on = [helm_release.operator]
}
"#;

#[test]
#[ignore = "slow: a variant of another test"]
fn deletes_that_the_survey_cannot_see_keep_their_order_too() {
    with_cloud("gate-token", |workspace, cloud| {
        workspace.copy_in("tests/fixtures/eks/chart", "chart");
        workspace.write("app.tf", [PROVIDER, HELM, OPERATOR].concat());
        workspace.write("token_override.tf", LATE_TOKEN);
        up(workspace, "");
        assert_eq!(cloud.cluster("main").objects().len(), 3);

        upgrade_cluster(workspace, "2");
        let events = up(workspace, "--var enabled=false");
        assert_eq!(
            events.of("resource_finished", "address"),
            [
                "aws_eks_cluster.main",
                "kubernetes_manifest.operand[0]",
                "helm_release.operator[0]"
            ]
        );
        assert_eq!(cloud.cluster("main").objects(), [""; 0]);
    });
}
