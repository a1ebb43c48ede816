//! Two workspaces of one GitLab project, whose states would have the same name by default.

use crate::rig::{StateServer, Workspace, isolated};

const THEIRS: [&str; 1] = ["terraform_data.network"];

/// Two workspaces that share a state server. The second is in the folder `apps`, as a separate
/// checkout, such as one of another branch.
fn two_workspaces(stages_toml: &str) -> (Workspace, StateServer) {
    let mut workspace = Workspace::empty();
    let server = StateServer::attach(&mut workspace);
    workspace.write("main.tf", r#"resource "terraform_data" "network" {}"#);
    workspace.write("apps/main.tf", r#"resource "terraform_data" "shop" {}"#);
    workspace.write("apps/.git/HEAD", "");
    workspace.write("apps/backend.tf", workspace.read("backend.tf"));
    for file in ["stages.toml", "apps/stages.toml"] {
        workspace.write(file, stages_toml);
    }
    (workspace, server)
}

#[test]
fn a_run_leaves_another_workspace_s_state_alone_until_it_has_one_of_its_own() {
    isolated(|| {
        let (workspace, server) = two_workspaces("[env.dev]");
        workspace.stagectl("up --auto-approve --env dev").exits(0);
        let before = server.state_named("dev").unwrap().0;

        for command in ["up --auto-approve", "down --auto-approve", "plan"] {
            let refused = workspace.stagectl(&format!("-C apps --env dev {command}"));
            refused
                .exits(3)
                .says("the state `dev` has resources")
                .says("it holds terraform_data.network")
                .says("state_name = \"NAME-dev\" under [env.dev]");
            assert_eq!(workspace.costly_calls(), [""; 0]);
        }

        workspace.write("apps/stages.toml", "[env.dev]\nstate_name = 'apps-dev'");
        workspace
            .stagectl("-C apps --env dev up --auto-approve")
            .exits(0);
        let [theirs, ours] = ["dev", "apps-dev"].map(|name| server.state_named(name).unwrap());
        assert_eq!(ours.addresses(), ["terraform_data.shop"]);
        assert_eq!(theirs.addresses(), THEIRS);
        assert_eq!(theirs.0, before);

        workspace.write("apps/stages.toml", "[env.dev]\nstate_name = 'dev'");
        let named = workspace.stagectl("-C apps --env dev plan");
        named.exits(0).says("1 to delete");
    });
}

#[test]
fn without_environments_a_moved_block_or_a_name_shows_whose_the_state_is() {
    isolated(|| {
        let (workspace, server) = two_workspaces("");
        workspace.stagectl("up --auto-approve").exits(0);
        let refused = workspace.stagectl("-C apps up --auto-approve").exits(3);
        refused.says("set state_name = \"default\" under [terraform]");
        assert_eq!(server.state().addresses(), THEIRS);

        let moved = "moved {\n  from = terraform_data.network\n  to = terraform_data.shop\n}";
        workspace.write("apps/moved.tf", moved);
        workspace.stagectl("-C apps plan").exits(0);
        workspace.remove("apps/moved.tf");

        workspace.write("apps/stages.toml", "[terraform]\nstate_name = 'default'");
        let named = workspace.stagectl("-C apps plan");
        named.exits(0).says("1 to delete");
    });
}
