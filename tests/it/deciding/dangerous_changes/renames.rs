//! A run that would delete an object, and create it again under another address.

use super::UP;
use crate::rig::Action::Delete;
use crate::rig::{Cloud, Finished, Workspace, with_cloud};

const RENAMED: &str = "create them again under other addresses";
const WARNED: &str = "created under another";
const SETTINGS: &str = "/api/v1/namespaces/shop/configmaps/settings";

/// The arguments of a provider for the cluster `azurerm_kubernetes_cluster.NAME`.
fn login(cluster: &str) -> String {
    let admin = format!("azurerm_kubernetes_cluster.{cluster}.kube_config[0]");
    format!(
        "host = {admin}.host
         cluster_ca_certificate = base64decode({admin}.cluster_ca_certificate)
         client_certificate = base64decode({admin}.client_certificate)
         client_key = base64decode({admin}.client_key)\n"
    )
}

fn add_provider(workspace: &Workspace) {
    let block = format!("provider \"kubernetes\" {{\n{}}}", login("main"));
    workspace.write("provider.tf", block);
}

/// Its ConfigMap's namespace is unknown to a plan that creates the module.
const SHOP: &str = r#"
resource "kubernetes_namespace_v1" "this" {
  metadata { name = "shop" }
}
resource "kubernetes_config_map_v1" "this" {
  metadata {
    name      = "settings"
    namespace = kubernetes_namespace_v1.this.id
  }
}
resource "terraform_data" "database" {}
"#;

/// `header` is a resource's type and name, and `more` is any further line of it.
fn config_map(header: &str, namespace: &str, name: &str, more: &str) -> String {
    format!(
        "resource {header} {{\n{more}\nmetadata {{\nname = \"{name}\"\nnamespace = \"{namespace}\"\n}}\n}}\n"
    )
}

fn manifest(label: &str, name: &str, more: &str) -> String {
    format!(
        r#"resource "kubernetes_manifest" "{label}" {{
          {more}
          manifest = {{
            apiVersion = "v1"
            kind       = "ConfigMap"
            metadata   = {{ name = "{name}", namespace = "default" }}
          }}
        }}
        "#
    )
}

/// Copies the printed blocks into the workspace, as a user would.
fn paste_blocks(workspace: &Workspace, printed: &Finished) {
    let mut code = String::new();
    let mut depth = 0;
    for line in printed.output().lines().map(str::trim) {
        if depth > 0 || ["moved {", "removed {", "import {"].contains(&line) {
            code += &format!("{line}\n");
            depth += line.matches('{').count();
            depth -= line.matches('}').count();
        }
    }
    workspace.write("pasted.tf", code);
}

fn uids(cloud: &Cloud) -> Vec<String> {
    let all = cloud.cluster("main").list("/api/v1/configmaps");
    let own = all.iter().map(|object| &object["metadata"]);
    let own = own.filter(|metadata| !metadata["namespace"].to_string().contains("kube-"));
    own.map(|metadata| metadata["uid"].to_string()).collect()
}

#[test]
fn renamed_objects_stop_an_unattended_run_and_the_printed_blocks_keep_them() {
    with_cloud("gate-certificate", |workspace, cloud| {
        add_provider(workspace);
        workspace.write("shop/main.tf", SHOP);
        workspace.write("wrapper/main.tf", r#"module "old" { source = "../shop" }"#);
        let with_volume = config_map("kubernetes_config_map_v1 inner", "default", "e", "")
            + "resource terraform_data volume {}\n";
        workspace.write("inner/main.tf", &with_volume);
        let unknown_namespace = |label: &str| {
            let header = format!("kubernetes_config_map_v1 {label}");
            config_map(&header, "${terraform_data.place.output[0]}", "d", "")
                + &format!(
                    "resource terraform_data place {{ input = [\"default\", \"{label}\"] }}\n"
                )
        };
        let keyed = |key: &str| {
            let each = format!("for_each = toset([\"{key}\"])");
            config_map("kubernetes_config_map_v1 keyed", "default", "a", &each)
        };
        let old = [
            "module \"old\" { source = \"./shop\" }\n",
            &keyed("x"),
            &config_map("kubernetes_config_map typed", "default", "b", ""),
            &config_map("kubernetes_config_map_v1 last", "default", "c", ""),
            &unknown_namespace("first"),
            &with_volume,
        ];
        workspace.write("app.tf", old.concat());
        workspace.write("gone.tf", "resource terraform_data gone {}");
        workspace.stagectl(UP).exits(0);
        let before = uids(cloud);

        let new = [
            "module \"new\" { source = \"./wrapper\" }\n",
            &keyed("y"),
            &config_map("kubernetes_config_map_v1 typed", "default", "b", ""),
            &manifest("last", "c", ""),
            &unknown_namespace("second"),
            "module \"inner\" { source = \"./inner\" }\n",
        ];
        workspace.write("app.tf", new.concat());
        workspace.write("gone.tf", "");
        let refused = workspace
            .stagectl(UP)
            .exits(4)
            .says(RENAMED)
            .says("configmap shop/settings goes from module.old.kubernetes_config_map_v1.this")
            .never_says("module.old.kubernetes_config_map_v1.this, as far as")
            .says("kubernetes_config_map_v1.second, as far as its name is known")
            .says("from = module.old\n")
            .says("to   = module.inner.terraform_data.volume")
            .says("still deletes terraform_data.gone")
            .says(r#"id = "apiVersion=v1,kind=ConfigMap,namespace=default,name=c""#)
            .says("--allow-recreate");
        assert_eq!(uids(cloud), before);

        // With a known namespace and no other delete, `--refuse-deletes` proves that all is kept.
        paste_blocks(workspace, &refused);
        workspace.edit("app.tf", "${terraform_data.place.output[0]}", "default");
        workspace.write("gone.tf", "resource terraform_data gone {}");
        workspace
            .stagectl("up --auto-approve --refuse-deletes")
            .exits(0);
        assert_eq!(uids(cloud), before);
        assert!(cloud.cluster("main").get(SETTINGS).is_some());

        // The code gives the imported object another name, which forces its replacement.
        cloud
            .cluster("main")
            .kubectl("create configmap by-hand --namespace=default");
        let before = uids(cloud);
        let import = "import {\nto = kubernetes_config_map_v1.taken\nid = \"default/by-hand\"\n}\n";
        let taken = config_map("kubernetes_config_map_v1 taken", "default", "other", "");
        workspace.write("import.tf", taken + import);
        workspace
            .stagectl(UP)
            .exits(4)
            .says("the import of kubernetes_config_map_v1.taken would delete the object");
        assert_eq!(uids(cloud), before);
    });
}

#[test]
#[ignore = "slow: the ways past a refused rename"]
fn a_flag_or_a_listed_block_lets_an_unattended_run_recreate_an_object() {
    with_cloud("gate-certificate", |workspace, cloud| {
        add_provider(workspace);
        let write = |label: &str| {
            let header = format!("kubernetes_config_map_v1 {label}");
            let place =
                format!("resource terraform_data place {{ input = [\"default\", \"{label}\"] }}\n");
            let object = config_map(&header, "${terraform_data.place.output[0]}", "a", "");
            workspace.write("app/main.tf", place + &object);
        };
        workspace.write("app.tf", r#"module "app" { source = "./app" }"#);
        write("one");
        workspace.stagectl(UP).exits(0);
        let before = uids(cloud);

        write("two");
        workspace.stagectl(UP).exits(4).says(RENAMED);
        workspace
            .stagectl("up --auto-approve --allow-recreate")
            .exits(0)
            .says(WARNED);
        assert_ne!(uids(cloud), before);

        write("three");
        workspace.write("stages.toml", r#"up.allow_recreate = "module.app""#);
        workspace.stagectl(UP).exits(0).never_says(WARNED);
    });
}

#[test]
#[ignore = "slow: a variant of refused deletes"]
fn a_certain_delete_in_a_deferred_block_is_on_the_last_screen_and_is_refused_at_once() {
    with_cloud("gate-certificate", |workspace, cloud| {
        add_provider(workspace);
        let kept = |more: &str| {
            config_map(
                "kubernetes_config_map_v1 kept",
                "default",
                "${each.key}",
                more,
            )
        };
        workspace.write("app.tf", kept(r#"for_each = toset(["k1", "k2"])"#));
        workspace.stagectl(UP).exits(0);

        let later = "for_each = toset([\"k1\"])\ndepends_on = [kubernetes_manifest.widget]";
        workspace.write("app.tf", kept(later) + WIDGET);
        workspace
            .stagectl("plan")
            .exits(0)
            .says(r#"delete kubernetes_config_map_v1.kept["k2"] (expected)"#)
            .says("with 1 delete expected so far");
        workspace
            .stagectl("up --auto-approve --refuse-deletes")
            .exits(4)
            .says(r#"delete kubernetes_config_map_v1.kept["k2"]"#);
        assert!(cloud.cluster("main").get("/apis/example.com/v1").is_none());
    });
}

/// A CRD and an object of its kind, which no plan can reach before the CRD exists.
const WIDGET: &str = r#"
resource "kubernetes_manifest" "definition" {
  manifest = {
    apiVersion = "apiextensions.k8s.io/v1"
    kind       = "CustomResourceDefinition"
    metadata   = { name = "widgets.example.com" }
    spec = {
      group    = "example.com"
      scope    = "Cluster"
      names    = { kind = "Widget", plural = "widgets" }
      versions = [{ name = "v1", served = true, storage = true, schema = { openAPIV3Schema = { type = "object" } } }]
    }
  }
}
resource "kubernetes_manifest" "widget" {
  manifest   = { apiVersion = "example.com/v1", kind = "Widget", metadata = { name = "one" } }
  depends_on = [kubernetes_manifest.definition]
}
"#;

#[test]
#[ignore = "slow: a variant of the renamed objects"]
fn a_create_that_only_a_later_step_can_plan_stops_the_run_under_an_approval_too() {
    with_cloud("gate-certificate", |workspace, cloud| {
        add_provider(workspace);
        let old = config_map("kubernetes_config_map_v1 old", "default", "a", "");
        workspace.write("app.tf", old);
        workspace.stagectl(UP).exits(0);
        let before = uids(cloud);

        let later = |keys: &str| {
            let more =
                format!("for_each = toset([{keys}])\ndepends_on = [kubernetes_manifest.widget]");
            [WIDGET, &manifest("new", "${each.key}", &more)].concat()
        };
        workspace.write("app.tf", later(r#""b""#));
        workspace.stagectl("plan").exits(0).never_says(WARNED);

        workspace.write("app.tf", later(r#""a", "b""#));
        workspace
            .stagectl("plan --save-approval approval.json")
            .exits(0)
            .says(WARNED)
            .says(r#"to = kubernetes_manifest.new["a"]"#);
        workspace
            .stagectl("up --approval approval.json")
            .exits(4)
            .says(RENAMED);
        assert_eq!(uids(cloud), before);
        assert!(cloud.cluster("main").get("/apis/example.com/v1").is_none());
    });
}

#[test]
#[ignore = "slow: a variant of the renamed objects"]
fn a_namesake_in_another_cluster_or_namespace_is_silent_and_another_alias_is_not() {
    with_cloud("gate-certificate", |workspace, _| {
        add_provider(workspace);
        let mut others =
            r#"resource "azurerm_kubernetes_cluster" "other" { name = "other" }"#.to_owned();
        for (alias, cluster) in [("other", "other"), ("same", "main")] {
            let login = login(cluster);
            others += &format!("\nprovider \"kubernetes\" {{\nalias = \"{alias}\"\n{login}}}");
        }
        workspace.write("others.tf", others);
        let write = |label: &str, namespace: &str, more: &str| {
            let header = format!("kubernetes_config_map_v1 {label}");
            workspace.write("app.tf", config_map(&header, namespace, "a", more));
        };
        write("old", "default", "");
        workspace.stagectl(UP).exits(0);

        write("new", "default", "provider = kubernetes.same");
        workspace.stagectl(UP).exits(4).says(RENAMED);
        write("new", "kube-public", "");
        workspace.stagectl("plan").exits(0).never_says(WARNED);
        write("new", "default", "provider = kubernetes.other");
        workspace.stagectl(UP).exits(0).never_says(WARNED);
    });
}

#[test]
#[ignore = "slow: a variant of the renamed objects"]
fn a_renamed_release_and_a_manifest_that_changes_its_provider_are_kept() {
    with_cloud("gate-certificate", |workspace, cloud| {
        add_provider(workspace);
        let login = login("main");
        workspace.write(
            "others.tf",
            format!(
                "terraform {{\nrequired_providers {{\nkubectl = {{ source = \"alekc/kubectl\" }}\n}}\n}}
                 provider \"helm\" {{\nkubernetes = {{\n{login}}}\n}}
                 provider \"kubectl\" {{\nload_config_file = false\n{login}}}\n"
            ),
        );
        workspace.write(
            "chart/Chart.yaml",
            "{apiVersion: v2, name: a, version: 1.0.0}",
        );
        let object =
            |name| format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}}}}}");
        workspace.write("chart/templates/object.yaml", object("of-release"));
        let release = |label: &str| {
            format!("resource helm_release {label} {{\nname = \"app\"\nchart = \"./chart\"\n}}\n")
        };
        let typed = config_map("kubernetes_config_map_v1 a", "default", "a", "");
        workspace.write("app.tf", release("old") + &typed);
        workspace.stagectl(UP).exits(0);
        let before = uids(cloud);

        let untyped = format!(
            "resource kubectl_manifest a {{ yaml_body = {:?} }}\n",
            object("a")
        );
        workspace.write("app.tf", release("new") + &untyped);
        let refused = workspace
            .stagectl(UP)
            .exits(4)
            .says("release default/app goes from helm_release.old to helm_release.new")
            .says(r#"id = "v1//ConfigMap//a//default""#)
            .says(r#"Give kubectl_manifest.a the namespace "default""#);
        workspace.edit("app.tf", "{name: a}", "{name: a, namespace: default}");
        paste_blocks(workspace, &refused);
        workspace
            .stagectl("up --auto-approve --refuse-deletes")
            .exits(0);
        assert_eq!(uids(cloud), before);
    });
}

#[test]
#[ignore = "slow: a variant of the renamed objects"]
fn at_a_terminal_a_rename_is_named_before_the_question_and_no_import_is_advised() {
    with_cloud("gate-certificate", |workspace, cloud| {
        add_provider(workspace);
        let write = |label: &str| {
            let header = format!("kubernetes_config_map_v1 {label}");
            workspace.write("app.tf", config_map(&header, "default", "a", ""));
        };
        write("old");
        workspace.stagectl(UP).exits(0);

        write("new");
        let hold = cloud.on(Delete, "configmaps.default").hold();
        let mut run = workspace.start_on_terminal("up");
        run.wait_for(WARNED);
        run.wait_for("Type yes");
        run.type_in("yes\n");
        hold.wait_for(&mut run);
        run.wait_for("to create kubernetes_config_map_v1.new");
        hold.release();
        run.finish()
            .exits(1)
            .says("from = kubernetes_config_map_v1.old")
            .says("this run has deleted the object")
            .never_says("Import it")
            .never_says("fill in its ID");
    });
}
