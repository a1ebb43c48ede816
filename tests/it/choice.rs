//! `--only` and `--target`, and the order that `stages --destroy` shows.

use serde_json::Value;

use crate::rig::{Workspace, isolated, with_cloud};

const UP: &str = "up --auto-approve";
const DOWN: &str = "down --auto-approve";

const STAGES: &str = r#"
[[stage]]
name = "data"
targets = ["terraform_data.store", "terraform_data.cache"]

[[stage]]
name = "apps"
after_up = [["touch", "hooked"]]
"#;

const CODE: &str = r#"
variable "store" { default = 1 }
variable "cache" { default = 1 }
variable "web" { default = 1 }
resource "terraform_data" "store" { input = var.store }
resource "terraform_data" "cache" { input = var.cache }
resource "terraform_data" "web" {
  count      = 2
  input      = var.web
  depends_on = [terraform_data.store]
}
"#;

fn built() -> Workspace {
    let workspace = Workspace::empty();
    workspace.write("main.tf", CODE);
    workspace.write("stages.toml", STAGES);
    workspace.terraform("apply -auto-approve").exits(0);
    workspace
}

/// The inputs of `cache`, `store`, `web[0]` and `web[1]`.
fn inputs(workspace: &Workspace) -> Vec<Value> {
    let state = workspace.state();
    let input = |address: &String| state.instance(address)["attributes"]["input"]["value"].clone();
    state.addresses().iter().map(input).collect()
}

#[test]
fn only_and_target_apply_one_change_and_leave_the_others_pending() {
    isolated(|| {
        let workspace = built();
        workspace.write("terraform.tfvars", "cache = 2\nweb = 2");
        workspace
            .stagectl(&format!("{UP} -target=terraform_data.web[1]"))
            .exits(0)
            .says("--target leaves out after_up of stage apps");
        assert_eq!(inputs(&workspace), [1, 1, 1, 2]);
        assert!(!workspace.path("hooked").exists());

        workspace
            .stagectl(&format!("{UP} --only apps"))
            .exits(0)
            .says("changes stay pending in earlier stages: data");
        assert_eq!(inputs(&workspace), [1, 1, 2, 2]);
        assert!(workspace.path("hooked").exists());

        workspace.write("terraform.tfvars", "cache = 2\nstore = 3\nweb = 3");
        workspace
            .stagectl(&format!("{UP} --only apps"))
            .exits(4)
            .says("also have to update terraform_data.store")
            .says("add: --only data");
        workspace
            .stagectl(&format!("{UP} --target terraform_data.stor"))
            .exits(3)
            .says("did you mean `terraform_data.store`?");
        assert_eq!(inputs(&workspace), [1, 1, 2, 2]);
        workspace.stagectl(&format!("{UP} --only data")).exits(0);
        assert_eq!(inputs(&workspace), [2, 3, 2, 2]);
    });
}

#[test]
fn an_approval_binds_the_selection_and_down_spares_what_is_needed() {
    isolated(|| {
        let workspace = built();
        let target = "--target terraform_data.web[0]";
        let save = format!("plan --destroy {target} --save-approval a.json");
        workspace.stagectl(&save).exits(0).never_says("web[1]");
        workspace
            .stagectl("down --approval a.json")
            .exits(4)
            .says("for a run with --target");
        workspace
            .stagectl(&format!("down --approval a.json {target}"))
            .exits(0);
        workspace
            .stagectl(&format!("{DOWN} --only data"))
            .exits(4)
            .says("still needed by terraform_data.web[1]");
        workspace
            .stagectl(&format!("{DOWN} --target terraform_data.cache"))
            .exits(0);
        let left = ["terraform_data.store", "terraform_data.web[1]"];
        assert_eq!(workspace.state().addresses(), left);
    });
}

#[test]
#[ignore = "slow: variants of the refusals"]
fn a_change_that_must_go_with_another_or_appears_late_is_refused() {
    isolated(|| {
        let workspace = built();
        let trigger = "lifecycle { replace_triggered_by = [terraform_data.cache] }\n  count ";
        workspace.edit("main.tf", "count ", trigger);
        workspace
            .stagectl(&format!("{UP} --only data --var cache=2"))
            .exits(4)
            .says("replace terraform_data.web[0]");

        // The survey sees no change to `store`. The step's own plan does.
        let hook = "before_up = [['sh', '-c', 'echo 5 > ../size']]\nafter_up";
        workspace.edit("stages.toml", "after_up", hook);
        workspace.write("../size", "1");
        let size = r#"tonumber(trimspace(file(join("/", ["..", "size"]))))"#;
        workspace.edit("main.tf", "var.store", size);
        workspace
            .stagectl(&format!("{UP} --only apps --var web=2"))
            .exits(4)
            .says("the plan also changes terraform_data.store");
        assert_eq!(inputs(&workspace), [1, 1, 1, 1]);
    });
}

#[test]
#[ignore = "slow: a variant with the keys of a module"]
fn one_instance_of_a_module_goes_up_and_down_across_stages() {
    isolated(|| {
        let workspace = Workspace::empty();
        let module = "resource \"terraform_data\" \"a\" {}\n\
                      resource \"terraform_data\" \"b\" { input = terraform_data.a.id }";
        workspace.write("m/main.tf", module);
        workspace.write("main.tf", "module \"m\" {\nsource = \"./m\"\ncount = 2\n}");
        let stages = "[[stage]]\nname = 'a'\ntargets = ['module.m.terraform_data.a']\n\
                      [[stage]]\nname = 'b'";
        workspace.write("stages.toml", stages);
        let own = |key| ["a", "b"].map(|name| format!("module.m[{key}].terraform_data.{name}"));
        workspace
            .stagectl(&format!("{UP} --target module.m[1]"))
            .exits(0);
        assert_eq!(workspace.state().addresses(), own(1));
        workspace.stagectl(UP).exits(0);
        workspace
            .stagectl(&format!("{DOWN} --target module.m[1]"))
            .exits(0);
        assert_eq!(workspace.state().addresses(), own(0));
    });
}

#[test]
fn a_target_that_needs_an_unbuilt_cluster_is_refused() {
    with_cloud("eks", |workspace, cloud| {
        workspace
            .stagectl(&format!("{UP} --target helm_release.app"))
            .exits(4)
            .says("needs the cluster module.eks.aws_eks_cluster")
            .says("first run: stagectl up --through cluster");
        assert_eq!(cloud.resources(), [""; 0]);
    });
}

#[test]
#[ignore = "slow: a whole cluster"]
fn objects_keep_their_add_ons_and_only_a_chosen_cluster_is_drained() {
    with_cloud("eks", |workspace, cloud| {
        workspace
            .stagectl(&format!("{UP} --through cluster"))
            .exits(0);
        let both = "--target helm_release.app --target aws_eks_addon.storage";
        workspace.stagectl(&format!("{UP} {both}")).exits(0);
        let settings = "kubernetes_config_map_v1.settings".to_owned();
        assert!(!workspace.state().addresses().contains(&settings));
        workspace.stagectl(&format!("{UP} --only apps")).exits(0);
        crate::teardown::add_balancer(cloud, "main", "web");

        workspace
            .stagectl(&format!("{DOWN} {both}"))
            .exits(4)
            .says(&format!("still needed by {settings}"));
        workspace
            .stagectl(&format!("{DOWN} --only cluster"))
            .exits(4);
        workspace.stagectl(&format!("{DOWN} --only apps")).exits(0);
        let service = cloud
            .cluster("main")
            .get("/api/v1/namespaces/default/services/web");
        assert!(service.unwrap()["metadata"]["deletionTimestamp"].is_null());
        workspace
            .stagectl(&format!("{DOWN} --only cluster"))
            .exits(0)
            .says("delete Service default/web");
        assert!(
            workspace
                .state()
                .addresses()
                .iter()
                .all(|address| address.contains("network"))
        );
    });
}

#[test]
fn stages_shows_the_order_of_teardown() {
    let workspace = Workspace::copy_of("examples/local");
    let shown = workspace.stagectl("stages --destroy").exits(0).stdout;
    let headings = shown
        .lines()
        .filter(|line| line.starts_with("Step") || line.starts_with("Drain"));
    let expected = [
        "Drain of what holds cloud resources outside the state",
        "Step 1, stage apps: in-cluster objects",
        "Drain of what holds cloud resources outside the state",
        "Step 2, stage cluster: cloud resources",
        "Step 3, stage network: cloud resources",
    ];
    assert_eq!(Vec::from_iter(headings), expected);
}
