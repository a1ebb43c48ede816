//! The four formats, on a small workspace and a large one.

use serde_json::{Value, json};

use super::*;
use crate::project::catalog::Catalog;
use crate::project::{config, split, workspace};

const ROOT: &str = r#"
resource "aws_vpc" "main" {}
resource "aws_eks_cluster" "main" { vpc = aws_vpc.main.id }
ephemeral "aws_eks_cluster_auth" "main" { name = aws_eks_cluster.main.name }
provider "helm" { token = ephemeral.aws_eks_cluster_auth.main.token }
resource "aws_s3_bucket" "off" { count = 0 }
resource "kubernetes_manifest" "topic" { depends_on = [module.team] }
module "team" {
  source   = "./team"
  for_each = toset(["a"])
}
"#;
const TEAM: &str = r#"
resource "aws_iam_role" "this" {}
resource "helm_release" "this" { role = aws_iam_role.this.arn }
"#;

fn small() -> Workspace {
    workspace::from_files(&[("main.tf", ROOT), ("team/main.tf", TEAM)])
}

fn split_by(workspace: &Workspace, file: &str) -> Split {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("stages.toml"), file).unwrap();
    let config = config::load(folder.path(), None).unwrap();
    split::split(workspace, &Catalog::default(), &config.stages).unwrap()
}

fn shown(workspace: &Workspace, file: &str, format: Format) -> String {
    render(
        workspace,
        &Catalog::default(),
        &split_by(workspace, file),
        format,
        false,
    )
}

#[test]
fn text_gives_each_steps_reason_gates_and_contents() {
    insta::assert_snapshot!(shown(&small(), "", Format::Text), @r"
    Stage 1: network
      Step 1 of 1: 1 block
        - aws_vpc.main

    Stage 2: cluster
      Step 1 of 1: 2 blocks
        - module.team.aws_iam_role.this
        - aws_eks_cluster.main

    Stage 3: in-cluster
      Step 1 of 2: 2 blocks
        Gate: helm
        - module.team.helm_release.this
        - ephemeral.aws_eks_cluster_auth.main
      Step 2 of 2: 1 block
        Why:  kubernetes_manifest.topic cannot be planned before its CRD exists, and
              it depends on module.team.helm_release.this, which may install one; if
              it does not, drop that dependency to save a step.
        Gate: kubernetes
        - kubernetes_manifest.topic

    Cluster: aws_eks_cluster.main, known by its type

    3 stages, 4 steps. Not shown: 1 disabled block. To list every block, use -v.
    ");
}

#[test]
fn text_stays_short_and_narrow_with_five_hundred_resources() {
    let long = "a_name_that_is_long_enough_to_need_a_break";
    let mut root: String = (0..500)
        .map(|number| {
            format!(
                "resource \"aws_type_{}\" \"r{number}\" {{}}\n",
                number % 200
            )
        })
        .collect();
    root += &format!("module \"{long}\" {{ source = \"./team\" }}\n");
    let team = TEAM.replace("this", long);
    let workspace = workspace::from_files(&[("main.tf", &root), ("team/main.tf", &team)]);
    let text = shown(&workspace, "[[stage]]\nname = 'all'", Format::Text);
    assert!(text.lines().all(|line| line.len() <= 80), "{text}");
    assert!(text.lines().count() < 50, "{text}");
    let unbroken: String = text.split_whitespace().collect();
    assert!(unbroken.contains(&format!("module.{long}.helm_release.{long}")));
}

#[test]
fn json_marks_a_keyed_module_that_is_entered() {
    let document: Value = serde_json::from_str(&shown(&small(), "", Format::Json)).unwrap();
    assert_eq!(document["format_version"], 1);
    assert_eq!(
        document["stages"][1],
        json!({"name": "cluster", "steps": [{
            "gates": [],
            "targets": ["aws_eks_cluster.main", "module.team[*].aws_iam_role.this"],
            "resources": ["aws_eks_cluster.main", "module.team.aws_iam_role.this"],
        }]})
    );
    let inside = &document["stages"][2]["steps"][0];
    assert_eq!(inside["targets"], json!(["module.team"]));
    assert_eq!(inside["gates"], json!(["helm"]));
}

#[test]
fn the_starter_file_gives_the_same_split() {
    let workspace = small();
    for file in [
        "",
        "[[stage]]\nname = 'say \"all\"'\nsingle_step = true",
        "[[stage]]\nname = 'teams'\ntargets = ['module.team']",
        "[[stage]]\nname = 'a'\ntargets = ['aws_vpc.main']\nsingle_step = true\n\
         [[stage]]\nname = 'b'",
    ] {
        let starter = shown(&workspace, file, Format::Toml);
        let again = split_by(&workspace, &starter);
        assert_eq!(again, split_by(&workspace, file), "{starter}");
    }
}

#[test]
fn mermaid_chains_the_steps_and_keeps_names_plain() {
    let file = "[[stage]]\nname = '<b>\"all\"'";
    insta::assert_snapshot!(shown(&small(), file, Format::Mermaid), @r##"
    flowchart TD
      subgraph stage0["#60;b#62;#34;all#34;"]
        step1["3 blocks"]
        step2["2 blocks"]
        step3["2 blocks"]
      end
      step1 -->|"gate: helm"| step2
      step2 -->|"gate: kubernetes"| step3
    "##);
}
