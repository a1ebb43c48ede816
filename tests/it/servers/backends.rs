//! A cluster and its contents come up and go down wherever the state is kept.

use super::daemon::{Daemon, Postgresql, free_ports, request};
use crate::rig::{Cloud, Program, Workspace, isolated, tool, with_cloud};

/// Runs `up` and `down`. After each, `stored` checks the backend, and is told whether the state
/// should hold the resources.
fn up_and_down(workspace: &Workspace, cloud: &Cloud, flags: &str, stored: impl Fn(bool)) {
    let run = |command: &str| workspace.stagectl(&format!("{command} {flags}")).exits(0);
    run("up --auto-approve");
    let objects = cloud.cluster("main").objects();
    assert!(objects.iter().any(|name| name.starts_with("release/")));
    stored(true);

    run("up --auto-approve");
    assert_eq!(workspace.costly_calls()[0], "plan");
    assert_eq!(workspace.count_calls("apply"), 0);

    run("down --auto-approve");
    assert_eq!(cloud.resources(), [""; 0]);
    stored(false);
}

#[test]
#[ignore = "slow: starts moto and a cluster"]
fn up_and_down_work_with_the_state_in_s3_and_a_lock_file() {
    with_cloud("eks", |workspace, cloud| {
        let [port] = free_ports();
        let mut moto = workspace.command(tool("moto_server"));
        moto.args(["--host=127.0.0.1", &format!("--port={port}")]);
        let moto = Daemon::start(&mut moto, port);
        let signed = "Authorization: AWS4-HMAC-SHA256 \
                      Credential=testing/20260101/us-east-1/s3/aws4_request\r\n";
        let s3 = |line: &str, body: &str| request(port, line, signed, body);
        assert_eq!(s3("PUT /states", "").0, 200);
        workspace.set_env("AWS_ENDPOINT_URL", format!("http://127.0.0.1:{port}"));
        workspace.set_env("AWS_ACCESS_KEY_ID", "testing");
        workspace.set_env("AWS_SECRET_ACCESS_KEY", "testing");
        let backend = r#"
terraform {
  backend "s3" {
    bucket         = "states"
    key            = "main"
    region         = "us-east-1"
    use_lockfile   = true
    use_path_style = true
  }
}"#;
        workspace.write("backend.tf", backend);

        up_and_down(workspace, cloud, "", |is_up| {
            let (status, state) = s3("GET /states/main", "");
            assert_eq!((status, state.contains("helm_release")), (200, is_up));
            assert_eq!(s3("GET /states/main.tflock", "").0, 404);
        });
        assert!(moto.log().contains("PUT /states/main.tflock"));

        s3("PUT /states/main.tflock", r#"{"ID": "of-another-run"}"#);
        let locked = workspace.stagectl("up --auto-approve --lock-timeout 1s");
        locked.says("Another run holds").says("of-another-run");
        assert_eq!(cloud.resources(), [""; 0]);
    });
}

#[test]
#[ignore = "slow: starts PostgreSQL and a cluster"]
fn up_and_down_work_with_the_state_in_postgresql() {
    with_cloud("eks", |workspace, cloud| {
        let [port] = free_ports();
        let server = Postgresql::start(port);
        let url = format!("postgres://postgres@127.0.0.1:{port}/postgres?sslmode=disable");
        workspace.set_env("PG_CONN_STR", url);
        workspace.write("backend.tf", "terraform {\n  backend \"pg\" {}\n}\n");
        up_and_down(workspace, cloud, "", |is_up| {
            let state = server.query("select data from terraform_remote_state.states");
            assert!(state.contains("lineage"));
            assert_eq!(state.contains("helm_release"), is_up);
        });
    });
}

/// This backend creates a workspace as soon as its state is read.
#[test]
#[ignore = "slow: starts PostgreSQL"]
fn review_workspaces_on_pg_are_listed_removed_and_not_made_again() {
    isolated(|| {
        let [port] = free_ports();
        let server = Postgresql::start(port);
        let mut workspace = Workspace::empty();
        let url = format!("postgres://postgres@127.0.0.1:{port}/postgres?sslmode=disable");
        workspace.set_env("PG_CONN_STR", url);
        let main = "terraform {\n  backend \"pg\" {}\n}\nresource \"terraform_data\" \"app\" {}";
        workspace.write("main.tf", main);
        workspace.write("stages.toml", "[env.'review-*']\nworkspace = '${env}'");
        let run = |line: &str| workspace.stagectl(line).exits(0);
        run("up --auto-approve --env review-1");
        run("up --auto-approve --env review-2");
        run("up --auto-approve --env review-2");
        assert_eq!(workspace.count_calls("workspace"), 0);
        run("down --auto-approve --env review-1").says("removed the empty state");
        for line in [
            "down --auto-approve --env review-1",
            "status --env review-3",
        ] {
            run(line).says("these exist: default, review-2");
        }
        assert_eq!(run("envs").stdout, "review-*\n  review-2\n");
        let names = server.query("select name from terraform_remote_state.states");
        assert_eq!(names.matches("review-").count(), 1, "{names}");
        run("status --env review-2")
            .says("1 resource")
            .says("lock: unknown");
        run("up --auto-approve --env review-1").says("1 created");
    });
}

#[test]
#[ignore = "slow: starts a cluster, and derives a key in every call"]
fn up_and_down_work_under_opentofus_encryption_of_state_and_plan() {
    with_cloud("eks", |workspace, cloud| {
        workspace.use_program(Program::Tofu);
        workspace.copy_in("tests/fixtures/servers/encryption", "");
        let flags = "--var passphrase=one-that-is-long-enough";
        up_and_down(workspace, cloud, flags, |_| {
            let state = workspace.read("terraform.tfstate");
            assert!(state.contains("encrypted_data") && !state.contains("helm_release"));
        });
    });
}
