//! Bad input and missing consent stop a run with a clear error, before anything changes.

use crate::rig::{Cloud, STAGECTL, Workspace, with_cloud};

const UP: &str = "up --auto-approve";

fn assert_nothing_changed(workspace: &Workspace, cloud: &Cloud) {
    assert_eq!(cloud.resources(), [""; 0]);
    assert_eq!(workspace.state().addresses(), [""; 0]);
}

#[test]
fn a_mistyped_target_is_shown_at_its_line_with_a_suggestion() {
    with_cloud("cloud-only", |workspace, cloud| {
        workspace.edit(
            "stages.toml",
            "aws_security_group.nodes",
            "aws_security_group.nods",
        );
        workspace
            .stagectl(UP)
            .exits(3)
            .says("stages.toml:7")
            .says("aws_security_group.nodes");
        assert_nothing_changed(workspace, cloud);
    });
}

#[test]
fn a_mistyped_key_is_shown_at_its_line_with_a_suggestion() {
    with_cloud("cloud-only", |workspace, cloud| {
        workspace.write(
            "stages.toml",
            "[[stage]]\nname = \"network\"\ntagrets = [\"aws_vpc.main\"]\n",
        );
        workspace
            .stagectl(UP)
            .exits(3)
            .says("stages.toml:3")
            .says("targets");
        assert_nothing_changed(workspace, cloud);
    });
}

#[test]
fn a_mistyped_stage_is_refused() {
    with_cloud("cloud-only", |workspace, cloud| {
        workspace
            .stagectl("up --auto-approve --through firewal")
            .exits(3)
            .says("firewall");
        assert_nothing_changed(workspace, cloud);
    });
}

#[test]
fn without_a_terminal_or_consent_nothing_goes_up_or_down() {
    with_cloud("cloud-only", |workspace, cloud| {
        workspace.stagectl("up").exits(4).says("--auto-approve");
        assert_nothing_changed(workspace, cloud);

        workspace.terraform("apply -auto-approve").exits(0);
        let built = cloud.resources();
        workspace.stagectl("down").exits(4).says("--auto-approve");
        assert_eq!(cloud.resources(), built);
    });
}

#[test]
fn a_missing_binary_is_named() {
    with_cloud("cloud-only", |workspace, cloud| {
        workspace
            .stagectl("up --auto-approve --terraform terrafrom")
            .exits(3)
            .says("terrafrom");
        assert_nothing_changed(workspace, cloud);
    });
}

#[test]
fn unparsable_hcl_is_shown_at_its_line() {
    with_cloud("cloud-only", |workspace, cloud| {
        workspace.write("broken.tf", "locals {\n  size = = 3\n}\n");
        workspace
            .stagectl(UP)
            .exits(3)
            .says("broken.tf")
            .says("size = = 3");
        assert_nothing_changed(workspace, cloud);
    });
}

#[test]
fn a_missing_variable_is_named() {
    with_cloud("cloud-only", |workspace, cloud| {
        workspace.write("variables.tf", "variable \"bucket_name\" {}\n");
        workspace.edit("main.tf", "name = \"logs\"", "name = var.bucket_name");
        workspace.stagectl(UP).exits(3).says("bucket_name");
        assert_nothing_changed(workspace, cloud);
    });
}

/// A wrapper stands in for a dependency that Terraform sees and stagectl does not.
#[test]
fn a_plan_that_differs_from_its_step_is_not_applied() {
    with_cloud("eks", |workspace, cloud| {
        let meddled = |command: &str, edit: &str| {
            workspace.install(
                "meddler",
                &format!("[ \"$1\" != plan ] || {{ {edit}; }}\nexec terraform \"$@\""),
            );
            workspace
                .run(&format!(
                    "'{STAGECTL}' {command} --auto-approve --terraform meddler"
                ))
                .exits(1)
        };
        let add_role = r#"set -- "$@" -target=module.eks.aws_iam_role.cluster"#;
        meddled("up", add_role).says("beyond its step: create module.eks.aws_iam_role.cluster");
        assert_nothing_changed(workspace, cloud);

        workspace.stagectl(UP).exits(0);
        let built = workspace.state().addresses();
        meddled("down", add_role).says("beyond its step: delete module.eks.");
        let drop_release = r#"for word; do shift; [ "$word" = -target=helm_release.app ] || set -- "$@" "$word"; done"#;
        meddled("down", drop_release).says("no delete for helm_release.app");
        assert_eq!(workspace.state().addresses(), built);
    });
}
