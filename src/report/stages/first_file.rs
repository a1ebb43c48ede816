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
# A provider gets its address from these resources, so they seem to be clusters. But one may only
# lead to a cluster that others use too, and a drain deletes every load balancer in that cluster.
# Keep those whose destruction destroys the cluster, and uncomment the lines, so that `down` drains it.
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

/// The resources that are taken for clusters only because a provider gets its address from them.
pub fn presumed_clusters(project: &Project) -> Vec<String> {
    let mut presumed = Vec::new();
    for (block, basis) in &Clusters::of(&project.workspace, &project.catalog).found {
        if *basis == Basis::Presumed {
            presumed.push(block.to_string());
        }
    }
    presumed
}

pub fn first_file(project: &Project, environments: &Suggestion) -> String {
    let mut text = HEADER.to_owned();
    let presumed = presumed_clusters(project);
    if !presumed.is_empty() {
        text += PRESUMED;
        text += &format!(
            "# [catalog]\n# clusters = {}\n",
            toml::Value::from(presumed)
        );
    } else if Clusters::of(&project.workspace, &project.catalog).is_missing {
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
