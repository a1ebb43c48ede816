//! A blue and a green cluster in one network, whose load balancer controllers both use the
//! cluster name `blue`.

use serde_json::{Value, json};

use super::{DOWN, UP, workspace_of};
use crate::rig::{Region, Workspace};

const BLUE: &str = r#"
resource "aws_eks_cluster" "blue" {
  id         = "blue"
  name       = "blue"
  arn        = "arn:aws:eks:here:1:cluster/blue"
  vpc_config = [{ vpc_id = "vpc-1" }]
}"#;

/// Two clusters: blue is in the state, and green is someone else's cluster in `network`.
fn blue_beside_green(network: &str) -> (Workspace, Region) {
    let mut workspace = workspace_of(&[("main.tf", BLUE)]);
    let region = Region::attach(&mut workspace);
    workspace.stagectl(&format!("{UP} --no-preflight")).exits(0);
    let green = json!({"id": "green", "vpc_config": [{"vpc_id": network}]});
    region.put("aws_eks_cluster", green);
    (workspace, region)
}

/// Makes the cloud resources that a controller would make for an Ingress, and returns their IDs.
fn add_ingress(region: &Region, name: &str, targets: &[&str]) -> Vec<String> {
    let balancer = format!("arn:aws:elasticloadbalancing:here:1:loadbalancer/app/{name}/1");
    let target_group = format!("arn:aws:elasticloadbalancing:here:1:targetgroup/{name}/1");
    let group = format!("sg-{name}");
    let more = json!({"security_groups": [group, "sg-backend"]});
    add(region, "aws_lb", &balancer, more);
    let more = json!({"load_balancer_arns": [balancer], "targets": targets});
    add(region, "aws_lb_target_group", &target_group, more);
    add(region, "aws_security_group", &group, json!({}));
    add(region, "aws_security_group", "sg-backend", json!({}));
    vec![balancer, target_group, group]
}

fn add(region: &Region, kind: &str, id: &str, mut attributes: Value) {
    attributes["id"] = id.into();
    attributes["arn"] = id
        .replace("sg-", "arn:aws:ec2:here:1:security-group/sg-")
        .into();
    attributes["vpc_id"] = "vpc-1".into();
    attributes["tags"] = json!({"elbv2.k8s.aws/cluster": "blue", "ingress.k8s.aws/stack": "web"});
    region.put(kind, attributes);
}

#[test]
fn a_sweep_keeps_and_names_all_that_a_live_cluster_with_the_same_tag_uses() {
    let (workspace, region) = blue_beside_green("vpc-1");
    let mut kept = add_ingress(&region, "of-green", &["10.0.0.7"]);
    kept.push("sg-backend".to_owned());
    add_ingress(&region, "of-blue", &["10.0.0.8"]);
    let plan = "plan --destroy --sweep --save-approval approval.json";
    workspace.stagectl(plan).exits(0);

    // Blue's load balancer has no targets, since they disappear with its nodes.
    add_ingress(&region, "of-blue", &[]);
    let down = "down --sweep --approval approval.json --report report.json";
    let down = workspace.stagectl(down).exits(0);

    let mut expected = [&kept[..], &["green".to_owned()]].concat();
    expected.sort();
    assert_eq!(region.ids(), expected);
    down.says("it may have healthy targets, and cluster green may share its tag");
    let left = workspace.read_json("report.json")["left"]["leftovers"].clone();
    let named = left.as_array().unwrap().iter().map(|found| &found["id"]);
    let mut named = Vec::from_iter(named.map(|id| id.as_str().unwrap()));
    named.sort_unstable();
    kept.sort();
    assert_eq!(named, kept);
}

#[test]
fn a_sweep_keeps_a_load_balancer_whose_use_the_cloud_does_not_tell() {
    for denied in ["aws_cloudcontrolapi_resource", "aws_lb_target_group"] {
        let (workspace, region) = blue_beside_green("vpc-1");
        add_ingress(&region, "idle", &[]);
        region.deny(denied);
        let mut expected = region.ids();
        expected.retain(|id| id != "blue");

        let down = workspace.stagectl(&format!("{DOWN} --sweep")).exits(0);
        assert_eq!(region.ids(), expected, "without {denied}");
        down.says("AccessDenied");
    }
}

#[test]
fn a_cluster_in_another_network_keeps_nothing_from_a_sweep() {
    let (workspace, region) = blue_beside_green("vpc-2");
    add_ingress(&region, "of-blue", &["10.0.0.8"]);
    workspace.stagectl(&format!("{DOWN} --sweep")).exits(0);
    assert_eq!(region.ids(), ["green"]);
}
