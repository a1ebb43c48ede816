//! The warnings before a change of a cluster's version or of a node pool.

use super::UP;
use crate::rig::Action::Update;
use crate::rig::{Cloud, with_cloud};

const POOL: &str = r#"
provider "kubernetes" {
  host                   = local.endpoint
  cluster_ca_certificate = local.authority
  token                  = local.token
}
resource "aws_eks_node_group" "workers" {
  name           = "workers"
  cluster_name   = aws_eks_cluster.main.name
  instance_types = ["small"]
  desired_size   = 3
}
"#;

fn add_budget(cloud: &Cloud, name: &str, allowed: u32) {
    let cluster = cloud.cluster("main");
    cluster.apply(&format!(
        "apiVersion: policy/v1\nkind: PodDisruptionBudget\n\
         metadata: {{name: {name}, namespace: default}}\n\
         spec: {{minAvailable: 2, selector: {{matchLabels: {{app: {name}}}}}}}\n"
    ));
    // No controller counts pods here.
    let status = format!(r#"{{"status":{{"expectedPods":3,"disruptionsAllowed":{allowed}}}}}"#);
    cluster.kubectl(&format!(
        "patch pdb {name} --namespace=default --type=merge --subresource=status -p '{status}'"
    ));
}

#[test]
#[ignore = "slow: these only warn"]
fn an_upgrade_is_warned_of_a_budget_a_forbidden_step_and_a_pool_without_successor() {
    const BUDGET: &str = "PodDisruptionBudget default/db allows no disruption";
    const STEP: &str = "one minor version at a time";
    const GAP: &str = "before its successor exists";
    with_cloud("gate-token", |workspace, cloud| {
        let cluster = workspace.read("main.tf");
        let write = |version: &str, pool: &str| {
            let versioned = format!("name = \"main\"\nversion = \"{version}\"");
            workspace.write(
                "main.tf",
                cluster.replacen("name = \"main\"", &versioned, 1),
            );
            workspace.write("pool.tf", pool);
        };
        let plan = || workspace.stagectl("plan").exits(0);
        write("1.30", POOL);
        workspace.stagectl(UP).exits(0);
        add_budget(cloud, "web", 1);

        let larger = POOL.replace("small", "large");
        let first = "= 3\nlifecycle { create_before_destroy = true }";
        write("1.31", &larger.replace("= 3", first));
        plan()
            .never_says("PodDisruptionBudget")
            .never_says(STEP)
            .never_says(GAP);

        add_budget(cloud, "db", 0);
        write("1.32", &larger);
        plan()
            .says(BUDGET)
            .says("aws_eks_cluster.main goes from version 1.30 to 1.32")
            .says(GAP)
            .never_says("default/web");
        write("1.30", &POOL.replace("workers", "others"));
        plan().says(BUDGET).says(GAP);
        write("1.30", &POOL.replace("= 3", "= 4"));
        plan().never_says("PodDisruptionBudget");

        write("1.30", &POOL.replace("= 3", "= 2"));
        let hold = cloud.on(Update, "aws_eks_node_group.workers").hold();
        let mut run = workspace.start(UP);
        hold.wait_for(&mut run);
        run.wait_for("node drains for aws_eks_node_group.workers");
        hold.release();
        let said = run.finish().exits(0).output();
        let is_named = |line: &str| line.contains("node drains") && line.contains(BUDGET);
        assert!(said.lines().any(is_named), "{said}");

        cloud.cluster("main").kill();
        write("1.30", &POOL.replace("= 3", "= 1"));
        workspace
            .stagectl(UP)
            .exits(0)
            .says("PodDisruptionBudgets were not checked");
    });
}
