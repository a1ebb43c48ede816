//! `drift` exits 0 only when it has compared everything, and everything matches.

use super::{SETTINGS, WEB, add_provider, throttling};
use crate::rig::{Action, Cloud, Finished, Program, Workspace, tool, with_cloud};

const UP: &str = "up --auto-approve";
const OUTSIDE: &str = "changed outside Terraform";

/// Adds arguments to the fixture's release.
fn give_release(workspace: &Workspace, arguments: &str) {
    workspace.edit("main.tf", "  wait ", &format!("{arguments}\n  wait "));
}

/// Runs the real Helm, as a person would.
fn helm(workspace: &Workspace, cloud: &Cloud, arguments: &str) -> Finished {
    workspace.install("helm", &format!("exec {:?} \"$@\"", tool("helm")));
    workspace.write("../admin.json", cloud.cluster("main").kubeconfig());
    let command = format!("helm --kubeconfig ../admin.json {arguments}");
    workspace.run(&command).exits(0)
}

/// Applies a change that has nothing to do with the release, and so stores a refresh of it.
fn apply_something_else(workspace: &Workspace) {
    workspace.write("else.tf", r#"resource "terraform_data" "else" {}"#);
    workspace.stagectl(UP).exits(0);
}

#[test]
fn other_values_of_a_release_are_named_by_their_keys_even_after_an_apply() {
    with_cloud("drift", |workspace, _| {
        give_release(
            workspace,
            r#"set_sensitive = [{ name = "login.password", value = "word-of-the-code" }]"#,
        );
        workspace.stagectl(UP).exits(0);
        // The state is put back after the upgrade, so the upgrade is someone else's.
        let state = workspace.read("terraform.tfstate");
        workspace.edit("main.tf", "word-of-the-code", "word-of-another");
        workspace.stagectl(UP).exits(0);
        workspace.edit("main.tf", "word-of-another", "word-of-the-code");
        workspace.write("terraform.tfstate", state);
        apply_something_else(workspace);

        workspace.stagectl("drift").exits(2);
        workspace
            .stagectl("drift --ignore-pending --report report.json")
            .exits(2)
            .says("edited helm_release.app\n    values.login.password\n")
            .never_says("word-of");
        assert!(!workspace.read("report.json").contains("word-of"));
    });
}

/// The release has each kind of value, and someone edits an object and then upgrades it by hand.
fn edit_and_upgrade_by_hand(workspace: &Workspace, cloud: &Cloud, sets: &str) {
    let values = r#"values = [
        "---\nauth: oidc\nmode: 0644\nflags: {enabled: yes, size: 1e3, day: 2030-01-01}\nunset: null",
        yamlencode({ flags = { big = 123456789012 }, hosts = [{ name = "a" }] }),
    ]"#;
    give_release(workspace, &format!("{values}\n{sets}"));
    workspace.stagectl(UP).exits(0);
    workspace.stagectl("drift").exits(0);

    let cluster = cloud.cluster("main");
    cluster.kubectl("set image deployment/web web=web:2");
    cluster.kubectl("delete configmap/settings");
    workspace
        .stagectl("drift")
        .exits(2)
        .says("edited Deployment default/web")
        .says("deleted ConfigMap default/settings");
    workspace.stagectl("up --repair --auto-approve").exits(0);
    assert!(cluster.get(WEB).unwrap().to_string().contains("web:1"));
    assert!(cluster.get(SETTINGS).is_some());
    workspace.stagectl("drift").exits(0);

    let upgrade = "upgrade app chart --reuse-values --set auth=none --disable-openapi-validation";
    helm(workspace, cloud, upgrade);
    apply_something_else(workspace);
    workspace.stagectl("drift").exits(2);
    workspace
        .stagectl("drift --ignore-pending")
        .exits(2)
        .says("edited helm_release.app\n    values.auth\n    only named")
        .never_says("none");

    // Once the hotfix is in the code, it only waits for its apply.
    workspace.edit("main.tf", "auth: oidc", "auth: none");
    workspace.stagectl("drift").exits(2).never_says(OUTSIDE);
}

const SETS: &str = r#"
  set = [
    { name = "replicas", value = "3" },
    { name = "notes.example\\.com/a", value = "x\\,y" },
    { name = "hosts[1].tls", value = "true", type = "string" },
  ]
  set_list      = [{ name = "zones", value = ["a", "1"] }]
  set_sensitive = [{ name = "login.password", value = "007" }]
"#;

#[test]
#[ignore = "slow: needs a cluster and Helm"]
fn an_edit_is_repaired_and_an_upgrade_by_hand_is_named_on_opentofu() {
    with_cloud("drift", |workspace, cloud| {
        workspace.use_program(Program::Tofu);
        edit_and_upgrade_by_hand(workspace, cloud, SETS);
    });
}

#[test]
#[ignore = "slow: needs a cluster and Helm"]
fn an_edit_is_repaired_and_an_upgrade_by_hand_is_named_with_helm_provider_2() {
    with_cloud("drift", |workspace, cloud| {
        workspace.edit("main.tf", "3.1.2", "2.17.0");
        let block = "kubernetes {\n host = local.access.host\n token = local.access.token\n \
                     cluster_ca_certificate = local.access.cluster_ca_certificate\n}";
        workspace.edit("main.tf", "kubernetes = local.access", block);
        let sets = "set {\n name = \"replicas\"\n value = 3\n}\n\
                    set_list {\n name = \"zones\"\n value = [\"a\", \"1\"]\n}\n\
                    set_sensitive {\n name = \"login.password\"\n value = \"007\"\n}";
        edit_and_upgrade_by_hand(workspace, cloud, sets);
    });
}

#[test]
#[ignore = "slow: needs a cluster and Helm"]
fn an_uninstalled_release_still_counts_after_an_up_that_fails_before_it() {
    with_cloud("drift", |workspace, cloud| {
        let user = r#"resource "terraform_data" "user" { depends_on = [helm_release.app] }"#;
        workspace.write("user.tf", user);
        workspace.stagectl(UP).exits(0);
        helm(workspace, cloud, "uninstall app --keep-history");
        let kept = workspace.stagectl("drift --ignore-pending");
        cloud.cluster("main").kubectl("delete secrets --all");

        let code = workspace.read("main.tf");
        add_provider(workspace, "kubernetes", "");
        let first = "resource \"kubernetes_config_map_v1\" \"first\" {\n\
                     metadata { name = \"first\" }\n}";
        workspace.write("first.tf", first);
        give_release(workspace, "depends_on = [kubernetes_config_map_v1.first]");
        cloud
            .on(Action::Create, "configmaps.default")
            .fail("not today");
        workspace.stagectl(UP).exits(1).says("not today");
        assert!(!workspace.read("terraform.tfstate").contains("\"chart\""));
        workspace.remove("first.tf");
        workspace.write("main.tf", code);

        workspace.stagectl("drift").exits(2);
        workspace
            .stagectl("drift --ignore-pending")
            .exits(2)
            .says("depend on it:\n  helm_release.app\n");
        kept.exits(2).says("deleted helm_release.app");
    });
}

#[test]
#[ignore = "slow: needs a cluster"]
fn a_lost_state_or_a_mistyped_workspace_is_not_called_sound() {
    with_cloud("drift", |workspace, _| {
        workspace.stagectl(UP).exits(0);
        workspace.set_env("TF_WORKSPACE", "mistyped");
        workspace
            .stagectl("drift")
            .exits(1)
            .says("the state: it is empty")
            .never_says("no drift");

        workspace.set_env("TF_WORKSPACE", "default");
        for file in ["terraform.tfstate", "terraform.tfstate.backup"] {
            workspace.write(file, "");
            workspace.remove(file);
        }
        for command in ["drift", "drift --ignore-pending"] {
            workspace
                .stagectl(command)
                .exits(1)
                .says("the state: it is empty")
                .never_says("no drift");
        }
    });
}

#[test]
#[ignore = "slow: needs a cluster"]
fn terraforms_own_failed_upgrade_is_not_called_drift() {
    with_cloud("drift", |workspace, _| {
        give_release(workspace, r#"set = [{ name = "replicas", value = "1" }]"#);
        workspace.stagectl(UP).exits(0);
        workspace.edit("main.tf", r#""1" }]"#, r#""-1" }]"#);
        workspace.stagectl(UP).exits(1);
        workspace
            .stagectl("drift")
            .never_says(OUTSIDE)
            .exits(1)
            .says("Terraform's own revision 2 is failed")
            .says("not applied yet:\n  update helm_release.app");

        // An atomic upgrade rolls back, with a revision of which the state does not learn.
        workspace.edit("main.tf", r#""-1" }]"#, "\"0\" }]\n atomic = false");
        workspace.edit("chart/Chart.yaml", "0.1.0", "0.1.1");
        workspace.remove("chart/templates/rest.yaml");
        workspace.write(
            "chart/templates/web.yaml",
            "{apiVersion: v1, kind: ConfigMap, \
             metadata: {name: one, labels: {size: '{{ .Values.replicas }}'} } }",
        );
        workspace.stagectl(UP).exits(0);
        let code = workspace.read("main.tf");
        workspace.edit(
            "main.tf",
            "\"0\" }]\n atomic = false",
            "\"%\" }]\n atomic = true",
        );
        workspace.stagectl(UP).exits(1).says("rolled back");
        workspace.write("main.tf", code);
        workspace.stagectl("drift").exits(0);
    });
}

#[test]
#[ignore = "slow: needs a cluster"]
fn a_registry_password_that_is_new_in_every_plan_does_not_count_and_hides_nothing() {
    with_cloud("drift", |workspace, cloud| {
        give_release(
            workspace,
            "repository_password = data.aws_eks_cluster_auth.main.token\n max_history = 5",
        );
        workspace.stagectl(UP).exits(0);
        let sound = workspace
            .stagectl("drift")
            .exits(0)
            .never_says("not applied yet")
            .says(
                "in every plan, and not counted:\n  update helm_release.app: repository_password",
            );
        assert_eq!(cloud.secrets_in(&sound.output()), [""; 0]);

        for (file, old, new) in [
            ("main.tf", "max_history = 5", "max_history = 6"),
            ("chart/Chart.yaml", "0.1.0", "0.1.1"),
            ("chart/templates/rest.yaml", "blue", "green"),
        ] {
            workspace.edit(file, old, new);
            workspace
                .stagectl("drift")
                .exits(2)
                .says("not applied yet:\n  update helm_release.app")
                .never_says("in every plan");
            workspace.edit(file, new, old);
        }
    });
}

#[test]
fn pending_code_counts_unless_it_is_ignored_or_in_every_plan() {
    let workspace = Workspace::empty();
    let code = r#"
        resource "terraform_data" "always" {
          triggers_replace = timestamp()
          input            = "first"
        }
        resource "terraform_data" "follower" { input = terraform_data.always.id }
        output "time" { value = timestamp() }
        output "word" { value = "old" }
    "#;
    workspace.write("main.tf", code);
    workspace.stagectl(UP).exits(0);
    workspace
        .stagectl("drift")
        .exits(0)
        .never_says("not applied yet")
        .says("replace terraform_data.always: triggers_replace (from a function")
        .says("update terraform_data.follower: it follows terraform_data.always");

    workspace.edit("main.tf", "first", "second");
    workspace.edit("main.tf", "\"old\"", "\"new\"");
    workspace
        .stagectl("drift")
        .exits(2)
        .says("change output.word")
        .says("3 pending changes")
        .never_says("in every plan");
    workspace
        .stagectl("drift --ignore-pending")
        .exits(0)
        .says("no drift in 2 resources, ignoring 3 pending changes");
}

#[test]
#[ignore = "slow: needs a cluster, and waits"]
fn a_request_that_gets_a_429_is_sent_again() {
    with_cloud("drift", |workspace, cloud| {
        workspace.stagectl(UP).exits(0);
        let front = throttling::Front::before(&cloud.cluster("main").kubeconfig());
        workspace.write("front.pem", &front.certificate);
        let host = format!("\"https://{}\"", front.address);
        workspace.edit("main.tf", "aws_eks_cluster.main.endpoint", &host);
        workspace.edit(
            "main.tf",
            "base64decode(aws_eks_cluster.main.certificate_authority[0].data)",
            "file(\"front.pem\")",
        );
        workspace.stagectl("drift").exits(0);
        assert!(front.refusals() > 0);
    });
}

#[test]
fn check_plan_can_veto_a_repair_before_it_is_made() {
    with_cloud("drift", |workspace, cloud| {
        workspace.stagectl(UP).exits(0);
        let cluster = cloud.cluster("main");
        cluster.kubectl("delete configmap/settings");
        let stages = r#"
            [[stage]]
            name = "base"
            targets = ["aws_eks_cluster.main", "aws_vpc.spare"]
            [[stage]]
            name = "apps"
            check_plan = [["sh", "-c", "cat > seen.json; test -e allowed"]]
        "#;
        workspace.write("stages.toml", stages);
        for command in ["up --repair --auto-approve", "plan --repair"] {
            workspace.stagectl(command).exits(4).says("vetoed");
        }
        assert_eq!(cluster.get(SETTINGS), None);
        let seen = &workspace.read_json("seen.json")["resource_changes"][0];
        assert_eq!(seen["address"], "helm_release.app");
        assert_eq!(seen["change"]["actions"][0], "create");
        assert_eq!(
            seen["change"]["after"]["manifest"]["data"]["colour"],
            "blue"
        );

        workspace.write("allowed", "");
        workspace.stagectl("up --repair --auto-approve").exits(0);
        assert!(cluster.get(SETTINGS).is_some());
    });
}

#[test]
#[ignore = "slow: needs a cluster and Helm"]
fn a_rollback_to_what_terraform_has_deployed_ends_the_drift() {
    with_cloud("drift", |workspace, cloud| {
        workspace.stagectl(UP).exits(0);
        let upgrade = "upgrade app chart --set auth=none --disable-openapi-validation";
        helm(workspace, cloud, upgrade);
        apply_something_else(workspace);
        helm(workspace, cloud, "rollback app 1");
        workspace.stagectl("drift").exits(0);
        helm(workspace, cloud, "rollback app 2");
        workspace
            .stagectl("drift")
            .exits(2)
            .says("revision is 4, not 2");
    });
}

#[test]
fn a_rotated_secret_counts_and_one_that_is_made_up_in_each_plan_does_not() {
    let workspace = Workspace::empty();
    let code = r#"
        data "external" "stored" { program = ["cat", "secret.json"] }
        data "external" "made" {
          program = ["sh", "-c", "printf '{\"word\": \"made-%s\"}' $$"]
        }
        resource "terraform_data" "stored" { input = sensitive(data.external.stored.result.word) }
        resource "terraform_data" "made" { input = sensitive(data.external.made.result.word) }
    "#;
    workspace.write("main.tf", code);
    workspace.write("secret.json", r#"{"word": "first-word"}"#);
    workspace.stagectl(UP).exits(0);
    workspace.write("secret.json", r#"{"word": "second-word"}"#);
    workspace
        .stagectl("drift")
        .exits(2)
        .says("not applied yet:\n  update terraform_data.stored\n")
        .says("not counted:\n  update terraform_data.made");
}
