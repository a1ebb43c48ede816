//! A renewal works wherever the state and the provider's block are.

use super::*;
use crate::rig::{Program, StateServer};

const ENCRYPTION: &str = r#"
    key_provider "pbkdf2" "main" {
      passphrase = "only for these tests"
      iterations = 200000
    }
    method "aes_gcm" "main" { keys = key_provider.pbkdf2.main }
    state {
      method   = method.aes_gcm.main
      enforced = true
    }
    plan {
      method   = method.aes_gcm.main
      enforced = true
    }"#;

fn renewals_ask_nothing_of_the_backend(workspace: &mut Workspace, cloud: &Cloud) {
    let server = StateServer::attach(workspace);
    let up = start_held(workspace, UP);
    let reads = server.reads();
    cloud.outlast_short_tokens();
    assert_eq!(server.reads(), reads);
    assert_eq!(server.conflicts(), 0);
    finish_held(workspace, cloud, up).never_says("cannot be renewed");
    assert!(!server.is_locked());
}

#[test]
#[ignore = "slow: waits until a token has ended"]
fn a_child_module_s_provider_is_renewed_without_a_request_to_the_backend() {
    with_held_apply(|workspace, cloud| {
        workspace.write("site/main.tf", workspace.read("main.tf"));
        workspace.write("main.tf", "module \"site\" { source = \"./site\" }\n");
        renewals_ask_nothing_of_the_backend(workspace, cloud);
    });
}

#[test]
#[ignore = "slow: waits until a token has ended"]
fn a_token_is_renewed_beside_an_encrypted_remote_state() {
    with_held_apply(|workspace, cloud| {
        workspace.use_program(Program::Tofu);
        let block = format!("terraform {{\nencryption {{{ENCRYPTION}\n}}\n}}");
        workspace.write("encryption.tf", block);
        renewals_ask_nothing_of_the_backend(workspace, cloud);
    });
}

#[test]
#[ignore = "slow: waits until a token has ended"]
fn a_token_is_renewed_beside_a_local_state_that_the_environment_encrypts() {
    with_held_apply(|workspace, cloud| {
        workspace.use_program(Program::Tofu);
        workspace.set_env("TF_ENCRYPTION", ENCRYPTION);
        up_outlasts_its_token(workspace, cloud);
        assert!(
            workspace
                .read("terraform.tfstate")
                .contains("encrypted_data")
        );
    });
}
