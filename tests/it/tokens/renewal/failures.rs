//! When a renewal brings no token that works, the last good one stays.

use super::*;
use crate::rig::Action::{Delete, Read};

#[test]
#[ignore = "slow: waits until a token has ended"]
fn a_failed_renewal_is_reported_at_once_and_the_old_token_stays() {
    with_held_apply(|workspace, cloud| {
        cloud.accept_ended_tokens();
        let mut up = start_held(workspace, UP);
        let error = "InvalidGrantException: the SSO session has ended";
        cloud.on(Read, "data.aws_eks_cluster_auth").fail(error);
        up.wait_for("InvalidGrantException");

        cloud.outlast_short_tokens();
        let up = finish_held(workspace, cloud, up);
        let up = up
            .says("the token of provider kubernetes cannot be renewed")
            .says(error);
        assert_eq!(cloud.secrets_in(&up.output()), [""; 0]);
    });
}

#[test]
#[ignore = "slow: waits until a token has ended"]
fn a_leased_token_neither_closes_the_gate_nor_replaces_a_working_one() {
    with_held_apply(|workspace, cloud| {
        cloud.accept_ended_tokens();
        use_ephemeral_token(workspace, "aws_unheard_of_lease");
        workspace.write(
            "stages.toml",
            "[retry]\nmax_attempts = 1\n[gate]\ntimeout = \"1m\"\n",
        );
        let mut up = start_held(workspace, UP);
        let closed = || cloud.attempts(Delete, "ephemeral.aws_unheard_of_lease");
        let closed_before = closed();
        up.wait_until("a renewal's lease has ended", |_| closed() > closed_before);

        cloud.outlast_short_tokens();
        finish_held(workspace, cloud, up);
    });
}
