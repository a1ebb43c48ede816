//! The text of the `stages.toml` that `stagectl init` writes.

use super::clusters::Clusters;
use super::starter;
use crate::project::Project;
use crate::project::catalog::Basis;
use crate::project::config::starter::Suggestion;

const HEADER: &str = "\
# Made by `stagectl init`. Every key is optional, and `stagectl schema` describes them all.
";

const PRESUMED: &str = "
# A provider gets its address from these resources, so they seem to be clusters. `down` drains
# only those that are listed here. Take out any that is not a cluster.
";

const NOT_FOUND: &str = "
# There are in-cluster objects, but no cluster was found. If this root module builds it, name it
# here, so that `up` guards it and `down` drains it.
# [catalog]
# clusters = [\"module.cluster\"]
";

const STAGES: &str = "
# stagectl finds the stages by itself. Declare them only to rename them, or to add hooks and waits.
";

pub fn first_file(project: &Project, environments: &Suggestion) -> String {
    let mut text = HEADER.to_owned();
    let clusters = Clusters::of(&project.workspace, &project.catalog);
    let mut presumed = Vec::new();
    for (block, basis) in &clusters.found {
        if *basis == Basis::Presumed {
            presumed.push(block.to_string());
        }
    }
    if !presumed.is_empty() {
        text += PRESUMED;
        text += &format!("[catalog]\nclusters = {}\n", toml::Value::from(presumed));
    } else if clusters.is_missing {
        text += NOT_FOUND;
    }
    text += &environments.render();

    text += STAGES;
    for line in starter::render(&project.workspace, &project.split).lines() {
        if line.is_empty() || line.starts_with('#') {
            text += &format!("{line}\n");
        } else {
            text += &format!("# {line}\n");
        }
    }
    text
}
