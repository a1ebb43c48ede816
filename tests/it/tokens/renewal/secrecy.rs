//! A renewed token reaches its own cluster, and nothing else.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::*;
use crate::rig::Refusal;

const SECOND_CLUSTER: &str = r#"
resource "aws_eks_cluster" "other" {
  name = "other"
}
ephemeral "aws_eks_cluster_auth" "other" {
  name = "other"
}
provider "kubernetes" {
  alias                  = "other"
  host                   = aws_eks_cluster.other.endpoint
  cluster_ca_certificate = base64decode(aws_eks_cluster.other.certificate_authority[0].data)
  token                  = ephemeral.aws_eks_cluster_auth.other.token
}
resource "kubernetes_config_map_v1" "other" {
  provider = kubernetes.other
  metadata { name = "late" }
  depends_on = [kubernetes_config_map_v1.early]
}"#;

/// All that lies below a folder and is no folder itself. Links are not followed, and what
/// disappears meanwhile is passed over.
fn files_below(folder: &Path) -> Vec<(PathBuf, fs::Metadata)> {
    let mut files = Vec::new();
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        match entry.metadata() {
            Ok(metadata) if metadata.is_dir() => files.extend(files_below(&entry.path())),
            Ok(metadata) => files.push((entry.path(), metadata)),
            Err(_) => {}
        }
    }
    files
}

/// Each token that is now in a recent file, a command line or an environment, with its place.
fn exposed(workspace: &Workspace, cloud: &Cloud, since: SystemTime) -> Vec<(String, PathBuf)> {
    let mut places = vec![workspace.beside("calls")];
    for folder in ["workspace", "home", "tmp"] {
        for (path, metadata) in files_below(&workspace.beside(folder)) {
            if metadata.is_file() && metadata.modified().unwrap() >= since {
                places.push(path);
            }
        }
    }
    for process in super::processes::started_in(workspace) {
        places.push(format!("/proc/{process}/cmdline").into());
        places.push(format!("/proc/{process}/environ").into());
    }
    let mut found = Vec::new();
    for place in places {
        let content = fs::read(&place).unwrap_or_default();
        for token in cloud.secrets_in(&String::from_utf8_lossy(&content)) {
            found.push((token, place.clone()));
        }
    }
    found
}

#[track_caller]
fn assert_the_relay_s_sockets_are_private(workspace: &Workspace) {
    let temporary = workspace.beside("tmp");
    let mut sockets = files_below(&temporary);
    sockets.retain(|(path, metadata)| {
        metadata.file_type().is_socket() && path.to_string_lossy().contains("/relay-")
    });
    assert!(!sockets.is_empty());
    for (socket, _) in sockets {
        let mut folders = socket
            .ancestors()
            .skip(1)
            .take_while(|folder| *folder != temporary);
        let is_private = |folder: &Path| {
            fs::metadata(folder).is_ok_and(|found| found.permissions().mode() & 0o077 == 0)
        };
        assert!(folders.any(is_private), "{socket:?}");
    }
}

#[test]
fn a_renewed_token_reaches_no_other_cluster_and_no_output_file_or_command_line() {
    with_held_apply(|workspace, cloud| {
        workspace.write("other.tf", SECOND_CLUSTER);
        let mut up = start_held(workspace, &format!("{UP} -vvv"));
        let since = SystemTime::now();
        // The plan and the state rightly hold the tokens that were read before the apply.
        let earlier = cloud.tokens();
        assert_the_relay_s_sockets_are_private(workspace);

        let mut found = BTreeSet::new();
        up.wait_until("both clusters have seen a renewed token", |_| {
            found.extend(exposed(workspace, cloud, since));
            let is_renewed = |cluster| !cloud.tokens_shown_to(cluster).is_subset(&earlier);
            is_renewed("main") && is_renewed("other")
        });
        cloud.outlast_short_tokens();
        found.extend(exposed(workspace, cloud, since));
        let renewed = &cloud.tokens() - &earlier;

        let up = finish_held(workspace, cloud, up);
        assert_eq!(cloud.cluster("other").objects(), [LATE]);
        assert!(!cloud.refusals().contains(&Refusal::TokenOfAnotherCluster));
        assert_eq!(cloud.secrets_in(&up.output()), [""; 0]);
        found.extend(exposed(workspace, cloud, since));
        found.retain(|(token, _)| renewed.contains(token));
        assert_eq!(found, BTreeSet::new());
    });
}
