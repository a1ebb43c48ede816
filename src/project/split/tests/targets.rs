//! The `-target` lists for parts of a workspace with plain, keyed and nested modules.

use std::collections::BTreeSet;

use crate::model::address::{InstanceAddress, ResourceAddress};
use crate::project::split::targets;
use crate::project::workspace::from_files;

const ROOT: &str = r#"
resource "aws_vpc" "early" {}
ephemeral "aws_secret" "early" {}
module "plain" { source = "./outer" }
module "keyed" {
  source   = "./outer"
  for_each = toset(["a", "b"])
}
module "whole" {
  source = "./whole"
  count  = 2
}
"#;
const OUTER: &str = r#"
module "whole" { source = "../whole" }
module "inner" {
  source = "../inner"
  count  = 1
}
"#;
const INNER: &str = r#"
resource "aws_iam_role" "early" {}
resource "helm_release" "late" {}
"#;

/// Lists the targets for the blocks named `early` whose address starts with `prefix`, whether they
/// are in the configuration or in `known`. The keyed modules that were entered come last.
fn early(prefix: &str, known: &[&str]) -> Vec<String> {
    let workspace = from_files(&[
        ("main.tf", ROOT),
        ("outer/main.tf", OUTER),
        ("inner/main.tf", INNER),
        ("whole/main.tf", r#"resource "aws_subnet" "early" {}"#),
    ]);
    let known: BTreeSet<InstanceAddress> = known.iter().map(|text| text.parse().unwrap()).collect();
    let allowed = |address: &ResourceAddress| address.resource.name == "early";
    let wanted = workspace
        .resources
        .keys()
        .cloned()
        .chain(known.iter().map(|instance| instance.block()))
        .filter(|address| allowed(address) && address.to_string().starts_with(prefix))
        .collect();
    let found = targets(&workspace, &wanted, &allowed, &known);
    let entered = found.unkeyed.iter().map(|path| format!("entered {path}"));
    let list = found.list.iter().map(ToString::to_string);
    list.chain(entered).collect()
}

#[test]
fn the_outermost_module_that_is_all_allowed_is_named_without_keys() {
    assert_eq!(early("aws_", &[]), ["aws_vpc.early"]);
    assert_eq!(early("module.whole", &[]), ["module.whole"]);
    let nested = early("module.plain.module.whole", &[]);
    assert_eq!(nested, ["module.plain.module.whole"]);
}

#[test]
fn an_ephemeral_resource_is_never_a_target() {
    assert!(early("ephemeral", &[]).is_empty());
}

#[test]
fn a_keyed_module_is_entered_by_the_keys_that_are_known() {
    let entered = ["entered module.keyed", "entered module.keyed.module.inner"];
    assert_eq!(early("module.keyed", &[]), entered);
    let known = [
        r#"module.keyed["a"].module.inner[0].helm_release.late"#,
        r#"module.keyed["b"].module.whole.aws_subnet.early"#,
    ];
    let expected = [
        r#"module.keyed["a"].module.whole"#,
        r#"module.keyed["b"].module.whole"#,
        r#"module.keyed["a"].module.inner[0].aws_iam_role.early"#,
        entered[0],
        entered[1],
    ];
    assert_eq!(early("module.keyed", &known), expected);
}

#[test]
fn a_resource_that_is_only_in_the_state_counts_as_a_member_of_its_module() {
    let known = [
        "module.whole[1].helm_release.removed",
        "module.gone[3].aws_vpc.early",
        "module.gone[3].helm_release.late",
    ];
    let expected = ["module.whole[1].aws_subnet.early", "entered module.whole"];
    assert_eq!(early("module.whole", &known), expected);
    let gone = early("module.gone", &known);
    assert_eq!(gone, ["module.gone[3].aws_vpc.early"]);
}
