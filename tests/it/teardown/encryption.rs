//! Under OpenTofu's state encryption, no backup is plain text, and the advice still works.

use std::fs;

use super::*;
use crate::rig::Action::Create;
use crate::rig::{Program, StateServer, with_cloud};

const ENCRYPTION: &str = r#"
    key_provider "pbkdf2" "main" {
      passphrase = "only for these tests"
      iterations = 200000
    }
    method "aes_gcm" "main" { keys = key_provider.pbkdf2.main }
    state { method = method.aes_gcm.main }"#;

fn backups(workspace: &Workspace) -> Vec<String> {
    let files = fs::read_dir(workspace.path(".terraform/stagectl/backups"));
    let read = |file: fs::DirEntry| fs::read_to_string(file.path()).unwrap();
    files.into_iter().flatten().flatten().map(read).collect()
}

fn forget(workspace: &mut Workspace, cloud: &Cloud) {
    workspace.use_program(Program::Tofu);
    workspace.write("apps.tf", KUBERNETES);
    workspace.stagectl(UP).exits(0);
    cloud.delete("aws_eks_cluster.main");
    workspace.stagectl(DOWN).exits(0).says("1 forgotten");
}

#[test]
#[ignore = "slow: a whole cluster for one decision"]
fn the_backup_of_a_local_state_stays_encrypted() {
    with_cloud("gate-token", |workspace, cloud| {
        workspace.set_env("TF_ENCRYPTION", ENCRYPTION);
        forget(workspace, cloud);
        let [backup] = &backups(workspace)[..] else {
            panic!("there is not one backup");
        };
        assert!(!backup.contains("settings"));
        workspace.write("terraform.tfstate", backup);
        workspace.terraform("state list").exits(0).says(SETTINGS);
    });
}

#[test]
#[ignore = "slow: a variant of another test"]
fn a_remote_state_is_not_backed_up_as_plain_text() {
    with_cloud("gate-token", |workspace, cloud| {
        let _server = StateServer::attach(workspace);
        let block = format!("terraform {{\nencryption {{{ENCRYPTION}\n}}\n}}");
        workspace.write("encryption.tf", block);
        forget(workspace, cloud);
        let [backup] = &backups(workspace)[..] else {
            panic!("there is not one backup");
        };
        assert!(backup.contains("encrypted_data") && !backup.contains("settings"));
    });
}

#[test]
fn the_advice_saves_an_encrypted_errored_state() {
    with_cloud("cloud-only", |workspace, cloud| {
        let server = StateServer::attach(workspace);
        workspace.use_program(Program::Tofu);
        workspace.set_env("TF_ENCRYPTION", ENCRYPTION);
        workspace.set_env("TF_HTTP_RETRY_MAX", "0");
        workspace.remove("stages.toml");
        server.refuse_writes(true);
        let failed = workspace.stagectl(UP).exits(1);
        assert!(workspace.read("errored.tfstate").contains("encrypted_data"));

        server.refuse_writes(false);
        workspace.paste(&failed.advice());
        workspace.stagectl(UP).exits(0);
        assert_eq!(cloud.attempts(Create, "aws_vpc.main"), 1);
    });
}
