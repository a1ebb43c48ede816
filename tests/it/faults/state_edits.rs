//! An edit of the state changes nothing else in it, and is never made without a backup.

use std::fs;
use std::time::Duration;

use super::failed_install::HELM;
use super::{DOWN, STATE, UP, stops};
use crate::rig::Action::Delete;
use crate::rig::{Cloud, Program, StateServer, Workspace, with_cloud};
use crate::samples::CONFIG_MAP;

const BACKUPS: &str = ".terraform/stagectl/backups";

const ENCRYPTION: &str = r#"
variable "passphrase" {
  default = "only for these tests"
}
terraform {
  encryption {
    key_provider "pbkdf2" "main" {
      passphrase    = var.passphrase
      iterations    = 200000
      hash_function = "sha256"
    }
    method "aes_gcm" "main" { keys = key_provider.pbkdf2.main }
    state { method = method.aes_gcm.main }
    plan { method = method.aes_gcm.main }
  }
}"#;

fn backups(workspace: &Workspace) -> Vec<String> {
    let files = fs::read_dir(workspace.path(BACKUPS)).into_iter().flatten();
    Vec::from_iter(files.map(|file| fs::read_to_string(file.unwrap().path()).unwrap()))
}

/// Removes a release while the token expires, so that the provider drops it and leaves it running.
/// stagectl must put it back, and then uninstall it.
fn remove_a_release_under_an_expired_token(workspace: &Workspace, cloud: &Cloud) {
    let third = r#"resource "terraform_data" "third" { triggers_replace = 1 / 3 }"#;
    workspace.write("other/main.tf", third);
    workspace.write("other.tf", r#"module "other" { source = "./other" }"#);
    workspace.copy_in("tests/fixtures/eks/chart", "chart");
    // The bucket is deleted just before the release, and outlasts the token.
    let bucket = r#"resource "aws_s3_bucket" "slow" { name = helm_release.app.name }"#;
    workspace.write("helm.tf", format!("{HELM}\n{bucket}"));
    // One apply costs less than the steps of `up`.
    let apply = workspace.stagectl("terraform -- apply -auto-approve");
    apply.exits(0);

    let (provider, _) = HELM.split_once("resource ").unwrap();
    workspace.write("helm.tf", provider);
    let slow_delete = cloud.on(Delete, "aws_s3_bucket.app");
    slow_delete.take(Duration::from_mins(16));
    let up = workspace.stagectl(UP).exits(0);
    up.says("put back into the state");
    assert_eq!(cloud.cluster("main").objects(), [""; 0]);
}

#[test]
fn putting_a_release_back_rounds_no_number_and_makes_a_backup() {
    with_cloud("gate-token", |workspace, cloud| {
        remove_a_release_under_an_expired_token(workspace, cloud);
        let digits = format!("0.{}", "3".repeat(100));
        assert!(workspace.read(STATE).contains(&digits), "1 / 3 was rounded");
        workspace.terraform("plan -detailed-exitcode").exits(0);
        let [backup] = &backups(workspace)[..] else {
            panic!("there is not one backup");
        };
        assert!(backup.contains(&digits));
    });
}

#[test]
fn a_release_is_put_back_under_encryption_and_the_backup_of_a_remote_state_is_encrypted() {
    with_cloud("gate-token", |workspace, cloud| {
        let _server = StateServer::attach(workspace);
        workspace.use_program(Program::Tofu);
        workspace.write("encryption.tf", ENCRYPTION);
        remove_a_release_under_an_expired_token(workspace, cloud);
        let [backup] = &backups(workspace)[..] else {
            panic!("there is not one backup");
        };
        assert!(backup.contains("encrypted_data") && !backup.contains("third"));

        let mut reader = Workspace::empty();
        reader.use_program(Program::Tofu);
        reader.write("encryption.tf", ENCRYPTION);
        // `init` comes first, or it would look for the providers that the backup names.
        reader.terraform("init").exits(0);
        reader.write(STATE, backup);
        let listed = reader.terraform("state list").exits(0);
        listed.says("module.other.terraform_data.third");
    });
}

#[test]
fn the_state_is_not_edited_where_no_backup_can_be_made() {
    with_cloud("gate-token", |workspace, cloud| {
        workspace.write("app.tf", CONFIG_MAP);
        workspace.stagectl(UP).exits(0);
        cloud.delete("aws_eks_cluster.main");
        workspace.write(BACKUPS, "a file is in the way");
        stops(workspace, DOWN, 1).says("cannot back up the state");

        workspace.remove(BACKUPS);
        workspace.stagectl(DOWN).exits(0).says("1 forgotten");
    });
}
