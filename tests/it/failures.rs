//! A failure is healed within the run, or tried once and explained.

use std::time::Duration;

use crate::rig::Action::{Create, Delete};
use crate::rig::{Refusal, with_cloud};
use crate::samples::unready_webhook;

const UP: &str = "up --auto-approve --report report.json";
const SUBNET: &str = "aws_subnet.private";
const MADE_BY_HELM: &str = "app.kubernetes.io/managed-by: Helm";

const INSTALL_HOOK: &str = "
apiVersion: v1
kind: ConfigMap
metadata: {name: seeded, annotations: {helm.sh/hook: post-install}}
";

#[test]
fn an_expired_token_a_missing_aws_auth_and_an_unready_webhook_heal_in_one_run() {
    with_cloud("eks", |workspace, cloud| {
        workspace.copy_in("tests/fixtures/healing", "");
        workspace.write("chart/templates/hook.yaml", INSTALL_HOOK);
        cloud
            .on(Create, "aws_s3_bucket.slow")
            .take(Duration::from_mins(16));
        let hold = cloud.on(Create, "aws_eks_addon.storage").hold();
        let mut up = workspace.start(UP);
        hold.wait_for(&mut up);
        let cluster = cloud.cluster("main");
        cluster.apply(&unready_webhook("CREATE", MADE_BY_HELM));
        hold.release();

        up.wait_for(r#""aws-auth" does not exist"#);
        cluster.kubectl("create configmap aws-auth --namespace=kube-system");
        up.wait_for("failed calling webhook");
        cluster.kubectl("delete validatingwebhookconfiguration policy");
        up.finish().exits(0).says("imported helm_release.app");

        assert!(cloud.refusals().contains(&Refusal::ExpiredToken));
        let report = workspace.read_json("report.json");
        for stage in 1..=3 {
            assert!(
                report["stages"][stage]["retries"].as_u64() > Some(0),
                "{report}"
            );
        }
        assert!(cluster.objects().contains(&"configmap/default/app".into()));
        assert!(
            cluster
                .objects()
                .contains(&"configmap/default/seeded".into())
        );
        let state = workspace.state();
        assert_eq!(
            state.instance("helm_release.app")["attributes"]["status"],
            "deployed"
        );
        workspace.terraform("plan -detailed-exitcode").exits(0);
    });
}

#[test]
#[ignore = "slow: a variant of another test"]
fn a_token_that_expires_within_a_first_helm_install_heals() {
    with_cloud("eks", |workspace, cloud| {
        // This leaves the release's ConfigMap as the only one in its namespace.
        let name = r#"name = "settings""#;
        workspace.edit(
            "main.tf",
            name,
            &format!("{name}\nnamespace = \"kube-public\""),
        );
        let fault = cloud.on(Create, "configmaps.default").times(1);
        fault.take(Duration::from_mins(16));

        workspace.stagectl(UP).exits(0).says("pending-install");
        assert!(cloud.refusals().contains(&Refusal::ExpiredToken));
        workspace.terraform("plan -detailed-exitcode").exits(0);
    });
}

#[test]
#[ignore = "slow: a variant of another test"]
fn a_failed_install_with_secret_values_heals_or_is_explained_without_an_import() {
    with_cloud("eks", |workspace, cloud| {
        let account = "apiVersion: v1\nkind: ServiceAccount\nmetadata: {name: app}";
        workspace.write("chart/templates/account.yaml", account);
        workspace.write("chart/templates/hook.yaml", INSTALL_HOOK);
        let configure = |values: &str| {
            let release = format!("resource \"helm_release\" \"app\" {{\n{values}\n}}");
            workspace.write("values_override.tf", release);
        };
        let password = r#"[{ name = "password", value = "correct-horse" }]"#;
        configure(&format!("set_sensitive = {password}"));
        workspace
            .stagectl(&format!("{UP} --through cluster"))
            .exits(0);
        let cluster = cloud.cluster("main");
        cluster.apply(&unready_webhook("CREATE", MADE_BY_HELM));
        let mut up = workspace.start(UP);
        up.wait_for("failed calling webhook");
        cluster.kubectl("delete validatingwebhookconfiguration policy");
        up.finish()
            .exits(0)
            .says("deleted Helm's record")
            .never_says("correct-horse");
        assert!(
            cluster
                .objects()
                .contains(&"configmap/default/seeded".into())
        );
        workspace.terraform("plan -detailed-exitcode").exits(0);

        workspace.remove("chart/templates/account.yaml");
        let invalid = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: Not_Valid}";
        workspace.write("chart/templates/invalid.yaml", invalid);
        for (name, values) in [
            (
                "marked",
                r#"values = [sensitive("password: correct-horse")]"#.to_owned(),
            ),
            (
                "write-only",
                format!("set_wo = {password}\nset_wo_revision = 1"),
            ),
        ] {
            configure(&format!("name = \"{name}\"\n{values}"));
            let failed = workspace.stagectl(UP).exits(1);
            let note = format!("the failed release default/{name} is not in the state");
            failed.says(&note).says("deleted Helm's record");
            assert!(
                !workspace
                    .read("terraform.tfstate")
                    .contains("correct-horse")
            );
        }
    });
}

#[test]
#[ignore = "slow: a whole cluster for one decision"]
fn a_failed_install_is_imported_untainted_unless_it_may_have_secret_values() {
    with_cloud("eks", |workspace, _| {
        let invalid = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: Not_Valid}";
        workspace.write("chart/templates/invalid.yaml", invalid);
        let release = |name: &str, more: &str| {
            format!(
                "resource \"helm_release\" \"{name}\" {{\nname = \"{name}\"\nchart = \"./chart\"\n{more}\n}}\n"
            )
        };
        let password = r#"resource "terraform_data" "password" { input = kubernetes_config_map_v1.settings.id }
            resource "terraform_data" "user" {
              input = helm_release.swapped.id
              lifecycle { create_before_destroy = true }
            }"#;
        let unknown = r#"set_sensitive = [{ name = "a", value = terraform_data.password.id }]"#;
        let more = [
            release("owner", "take_ownership = true"),
            release("protected", "lifecycle { prevent_destroy = true }"),
            release("swapped", ""),
            release("unknown", unknown),
        ];
        workspace.write("more.tf", more.concat() + password);

        let failed = workspace.stagectl(UP).exits(1);
        failed.says("the failed release default/unknown is not in the state");
        let state = workspace.state();
        assert!(!state.holds("helm_release.unknown"));
        for name in ["app", "owner", "protected", "swapped"] {
            let status = &state.instance(&format!("helm_release.{name}"))["status"];
            assert!(status.is_null(), "{name}");
        }
    });
}

#[test]
#[ignore = "slow: a whole cluster for one decision"]
fn a_release_that_was_there_before_is_not_adopted() {
    with_cloud("eks", |workspace, _| {
        workspace.remove("stages.toml");
        workspace.stagectl(UP).exits(0);
        workspace.terraform("state rm helm_release.app").exits(0);

        let failed = workspace
            .stagectl(UP)
            .exits(1)
            .says("release default/app is deployed");
        assert_eq!(workspace.count_calls("import"), 0);
        assert!(!workspace.state().holds("helm_release.app"));
        workspace.paste(&failed.advice());
        assert!(workspace.state().holds("helm_release.app"));

        // Two releases have the same name, so the second meets a release that this very apply has
        // made.
        let twins = r#"resource "helm_release" "twin" {
              count = 2
              name  = "twin"
              chart = "./chart"
            }"#;
        workspace.write("twins.tf", twins);
        workspace.stagectl(UP).exits(1);
        assert_eq!(workspace.count_calls("import"), 0);
    });
}

#[test]
fn a_failed_alibaba_node_pool_is_tried_once_and_shown_with_its_open_values() {
    with_cloud("failing-ack", |workspace, cloud| {
        let [gpu, private] = ["gpu", "private"].map(|name| {
            let pool = format!("alicloud_cs_kubernetes_node_pool.{name}");
            let error = "Failed to reach target status. Last status: failed. TaskID: T-6f1c";
            cloud.on(Create, &pool).fail(error);
            pool
        });
        workspace.set_env("TF_VAR_secret", "not-to-be-seen");
        let failed = workspace.stagectl(&format!("{UP} -vvv")).exits(1);

        assert_eq!(cloud.attempts(Create, &gpu), 1);
        let state = workspace.state();
        let vswitch = &state.instance("alicloud_vswitch.nodes")["attributes"]["id"];
        failed
            .says("TaskID: T-6f1c")
            .says(&format!("with {gpu} at main.tf:23"))
            .says("the instance type is not sold in the zone")
            .says(&format!(
                r#"{gpu} has:
                   instance_types = ["ecs.gn7i-c8g1.2xlarge"]
                   vswitch_ids = [{vswitch}]
                   system_disk_category = "cloud_efficiency"
                   key_name = "operators""#
            ))
            .says(&format!(
                r#"{private} has: instance_types = ["ecs.g7.large","(sensitive)"]"#
            ))
            .never_says("not-to-be-seen");
        assert!(!workspace.read("report.json").contains("not-to-be-seen"));
    });
}

#[test]
fn already_exists_on_gcp_points_at_the_earlier_deployment_and_gives_an_import_line() {
    with_cloud("cloud-only", |workspace, cloud| {
        workspace.remove("stages.toml");
        let cluster = "resource \"google_container_cluster\" \"this\" {\n\
                       for_each = toset([\"main\"])\nname = each.key\n}\n";
        workspace.write("main.tf", cluster);
        cloud.create("google_container_cluster.main");

        let failed = workspace.stagectl(UP).exits(1);
        let failed = failed
            .says("Error 409: Already exists")
            .says("An earlier deployment");
        assert_eq!(workspace.count_calls("apply"), 1);
        assert_eq!(workspace.state().addresses(), [""; 0]);

        let [import] = &failed.advice()[..] else {
            panic!("expected one command: {:?}", failed.advice());
        };
        workspace.paste(&[import.replace(" ID", " main")]);
        workspace.stagectl(UP).exits(0);
        assert_eq!(cloud.ledger().resources(Create).len(), 1);
    });
}

#[test]
fn an_unknown_error_is_retried_only_when_declared_transient_and_only_as_often_as_set() {
    with_cloud("cloud-only", |workspace, cloud| {
        cloud
            .on(Create, SUBNET)
            .times(4)
            .fail("Throttling: slow down");
        workspace.stagectl(UP).exits(1).says("stage network failed");
        assert_eq!(cloud.attempts(Create, SUBNET), 1);

        let settings =
            "[retry]\nmax_attempts = 2\n[catalog]\ntransient_errors = ['Throttl(ing|ed)']\n";
        workspace.write("stages.toml", workspace.read("stages.toml") + settings);
        workspace
            .stagectl(UP)
            .exits(1)
            .says("failed after 2 attempts");
        assert_eq!(cloud.attempts(Create, SUBNET), 3);

        workspace.stagectl(UP).exits(0);
        assert_eq!(
            workspace.read_json("report.json")["stages"][0]["retries"],
            1
        );
        assert_eq!(workspace.state().addresses(), cloud.resources());
    });
}

#[test]
fn a_tainted_resource_is_shown_and_replaced() {
    with_cloud("cloud-only", |workspace, cloud| {
        cloud
            .on(Create, SUBNET)
            .times(1)
            .fail_afterwards("it never became available");
        workspace
            .stagectl(UP)
            .exits(1)
            .says(&format!("tainted, and the next `up` replaces: {SUBNET}"));
        assert_eq!(workspace.state().instance(SUBNET)["status"], "tainted");

        workspace
            .stagectl(UP)
            .exits(0)
            .says(&format!("to be replaced: {SUBNET}"));
        assert_eq!(cloud.ledger().resources(Delete), [SUBNET]);
        assert!(workspace.state().instance(SUBNET)["status"].is_null());
        assert_eq!(workspace.state().addresses(), cloud.resources());
    });
}
